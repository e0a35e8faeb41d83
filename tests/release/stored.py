"""The files that a release stored, and how its federations are started.

A release's `stored.tar.xz` holds:

    tables/, new.csv, NAME.yaml     made-up rows of five sites and of a newcomer, and the experiments on them
    study.yaml, study-server.yaml   what `init` wrote for those tables
    half/NAME, finished/NAME        a `run` that died halfway, and the same after the release had resumed it
    apart/NAME/half, .../finished   the same from `server` and `worker`, beside their server.yaml
    newcomer/NAME                   what `personalize` made of the finished run
    predictions/NAME-WHO.csv        what `predict` said of new.csv, for the first site and for the newcomer
    authority/, bundles/            throw-away certificates: the sites', a revoked one, and an unsigned request
    stress/NAME, stress/NAME.json   a stress test, and the arguments that made it
"""

import json
import shutil
import tarfile
from pathlib import Path

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/stored.tar.xz"))

SITES = ["east", "middle", "north", "south", "west"]
HALVED = ["momentum", "marina", "roster", "plugin"]
FINISHED = [*HALVED, "study"]
APART = ["momentum", "marina", "roster"]
STRESSED = ["momentum", "marina"]
PLUGIN = {"kind": "pinned_backbone:Counting", "options": {"width": 4}}
ROUNDS, HALF = 12, 6
IN_PROCESS = ["--transport", "inprocess", "--device", "cpu"]


def extract(release, folder):
    with tarfile.open(HERE / release / "stored.tar.xz") as files:
        files.extractall(folder, filter="data")
    return folder


def copy(folder, name):
    """A copy beside the folder, so that its relative paths still hold."""
    return Path(shutil.copytree(folder, f"{folder}-{name}"))


def backbone_flag(name):
    return ["--backbone", json.dumps(PLUGIN)] if name == "plugin" else []


def start_apart(root, folder, coordinator, sites, *more, crash_after=None):
    """Starts or resumes a federation over mutual TLS in `root / folder`, whose parent has its server.yaml.

    `coordinator` and `sites` are launchers, and `more` are arguments for the coordinator.
    """
    common = ["--device", "cpu", "--log", "json"]
    server = coordinator.start(
        root,
        *["server", folder.parent / "server.yaml", "--out", folder / "run", "--resume", "--listen", "127.0.0.1:0"],
        *["--certs", "authority/coordinator", *common, *more],
        crash_after=crash_after,
    )
    address = server.event("listening")["address"]
    workers = [
        sites.start(
            root,
            *["worker", "--server", address, "--data", f"tables/{site}.csv", "--state", folder / site],
            *["--certs", f"bundles/{site}", *common],
        )
        for site in SITES
    ]
    return server, workers


def finish_apart(root, folder, coordinator, sites):
    """Returns the modules that the coordinator imported, and those that the workers did."""
    server, workers = start_apart(root, folder, coordinator, sites)
    of_workers = [file for worker in workers for file in worker.wait()]
    return server.wait(), of_workers
