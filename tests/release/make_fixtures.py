"""Pins a release: runs its code, from `git archive`, and keeps what that stores in a folder named after the commit.

    cd tests && python -m release.make_fixtures COMMIT

`stored.py` lists the files. All rows are made up, and the certificates protect nothing.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from release import stored, surface
from release.launcher import CHECKOUT, Launcher, unpack
from release.stored import HALF, IN_PROCESS, ROUNDS, SITES

BACKBONE = '''"""A backbone with buffers: BatchNorm's, and a count of its own."""

import torch
from torch import nn


class Counting(nn.Sequential):
    def __init__(self, shape, width):
        super().__init__(nn.Linear(shape[0], width), nn.BatchNorm1d(width), nn.Tanh())
        self.register_buffer("batches", torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        if self.training:
            self.batches += 1
        return super().forward(x) * (1 + self.batches / 100)
'''

COLUMNS = {"age": "number", "dose": "number", "ward": ["a", "b", "c"]}
TABLES = {"kind": "table", "path": "tables", "partition": "file", "columns": COLUMNS}
COMMON = {
    "rounds": ROUNDS,
    "evaluate_every": 4,
    "data": TABLES | {"task": "classification", "target": "outcome"},
    "cohort": {"size": 4},
    "defence": {"f": 1, "pre": ["nnm"], "aggregator": "trimmed_mean"},
    "byzantine": [{"clients": 1, "knowledge": "all", "attack": "alie"}],
}
MLP = {"kind": "mlp", "widths": [6]}
MOMENTUM = {"kind": "momentum", "lr": 0.3, "batch_size": 8, "clip": 0.5}
EXPERIMENTS = {
    "momentum": {
        "model": {"backbone": MLP, "head": {"kind": "sgd", "lr": 0.1, "steps": 2}, "loss": "cross_entropy"},
        "method": MOMENTUM,
        "compression": {"kind": "randk", "ratio": 0.5, "shared_mask": True},
    },
    "marina": {
        "data": TABLES | {"task": "regression", "target": "stay"},
        "model": {"backbone": MLP, "head": "ridge"},
        "method": {"kind": "marina", "lr": 0.1, "p": 0.25, "batch_size": 8, "clip": 0.5},
    },
    "roster": {
        "model": {"backbone": MLP, "head": "shared"},
        "method": MOMENTUM,
        "defence": COMMON["defence"] | {"over": "roster"},
        "byzantine": [{"clients": 1, "attack": "backdoor"}],
    },
    "plugin": {
        "model": {"backbone": stored.PLUGIN, "head": "sgd", "loss": "logistic"},
        "method": MOMENTUM,
    },
}

# A cell's key holds the data's absolute path, so only a stress test of the embedded digits can be moved.
DIGITS = {"rounds": 2, "data": {"kind": "digits", "partition": {"kind": "dirichlet", "clients": 8}}, "cohort": {}}
RULES = (
    "mean,median,krum,multi_krum,mda,mean_around_median,bulyan,caf,smea,geometric_median,centered_clip,"
    "arc+median,equalize+median,bucketing+median,static_clip+median"
)
ATTACKS = (
    "alie,{kind: alie, z: -1},ipm,sign_flip,label_flip,noise,scaling,mimic,mimic_search,min_max,min_sum,fang_trim,"
    "fang_krum,rop,shift_back,adaptive_alie,adaptive_ipm,inside_radius,inflate_radius,full_rounds_only,majority_only,"
    "withhold,backdoor"
)
STRESS = {
    "momentum": ["--shares", "0.2", "--attacks", ATTACKS, "--set", "controls=true"],
    "marina": ["--shares", "0.2", "--attacks", "ipm", "--knowledge", "colluders", "--defences", RULES],
}

ALWAYS = datetime(2000, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)


def write_inputs(root):
    rng = np.random.default_rng(0)
    (root / "tables").mkdir()
    for path in [*(root / "tables" / f"{site}.csv" for site in SITES), root / "new.csv"]:
        shift = rng.normal()
        with path.open("w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow([*COLUMNS, "stay", "outcome"])
            for age, dose, ward, noise, luck in rng.normal(size=(40, 5)):
                risk = age - dose + (ward > 0.5) + shift / 2
                known = [round(55 + 12 * age), "" if luck > 1.5 else round(2 + dose / 2, 2)]
                told = [round(9 + 2 * risk + noise, 1), "ill" if risk + luck / 2 > 0 else "well"]
                rows.writerow([*known, "abc"[int(ward > -0.5) + int(ward > 0.5)], *told])
    (root / "pinned_backbone.py").write_text(BACKBONE)
    for name, settings in EXPERIMENTS.items():
        (root / f"{name}.yaml").write_text(yaml.safe_dump(COMMON | settings, sort_keys=False))


def make_runs(root, release):
    release.run(
        root, "init", "tables", "--target", "outcome", "--out", "study.yaml", "--coordinator", "study-server.yaml"
    )
    release.run(root, "run", "study.yaml", "--set", f"rounds={ROUNDS}", "--out", "finished/study", *IN_PROCESS)
    for name in stored.HALVED:
        release.run(root, "run", f"{name}.yaml", "--out", f"half/{name}", *IN_PROCESS, crash_after=HALF)
        shutil.copytree(root / "half" / name, root / "finished" / name)
        release.run(root, "run", "--resume", "--out", f"finished/{name}", *IN_PROCESS)
    (root / "predictions").mkdir()
    for name in stored.FINISHED:
        backbone = stored.backbone_flag(name)
        release.run(root, "personalize", f"finished/{name}", "new.csv", "--out", f"newcomer/{name}", *backbone)
        for who, folder in (("site", f"finished/{name}/sites/{SITES[0]}"), ("newcomer", f"newcomer/{name}")):
            release.run(root, "predict", folder, "new.csv", "--out", f"predictions/{name}-{who}.csv")
    for path in root.glob("*/*/experiment.yaml"):  # its data's path is absolute, but may be relative to it
        path.write_text(path.read_text().replace(str(root), "../.."))


def make_certificates(root, release):
    release.run(root, "certs", "init", "authority")
    for name in [*SITES, "revoked"]:
        release.run(root, "certs", "enrol", "authority", name, "--out", f"bundles/{name}")
    release.run(root, "certs", "revoke", "authority", "revoked")
    release.run(root, "certs", "request", "applicant", "--out", "bundles/applicant")
    key = serialization.load_pem_private_key((root / "authority/ca-key.pem").read_bytes(), None)
    for path in root.rglob("*.pem"):
        if signed := _undated(path.read_bytes()):
            path.write_bytes(signed.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))


def _undated(pem):
    """The same certificate or revocation list with other dates, since a release's last ten years at most."""
    if b"BEGIN X509 CRL" in pem:
        old = x509.load_pem_x509_crl(pem)
        return x509.CertificateRevocationListBuilder(old.issuer, *ALWAYS, list(old.extensions), list(old))
    if b"BEGIN CERTIFICATE" in pem:
        old = x509.load_pem_x509_certificate(pem)
        identity = old.issuer, old.subject, old.public_key(), old.serial_number
        return x509.CertificateBuilder(*identity, *ALWAYS, list(old.extensions))
    return None


def make_apart(root, release):
    for name in stored.APART:
        folder = Path("apart", name)
        release.run(root, "split", f"{name}.yaml", "--set", "byzantine=[]", "--out", folder)
        for rows in (root / folder).glob("*.npz"):  # the workers read the tables
            rows.unlink()
        server, workers = stored.start_apart(root, folder / "half", release, release, crash_after=HALF)
        server.wait()
        for worker in workers:
            worker.kill()
        shutil.copytree(root / folder / "half", root / folder / "finished")
        stored.finish_apart(root, folder / "finished", release, release)


def make_stress(root, release):
    (root / "stress").mkdir()
    for name in stored.STRESSED:
        (root / f"stress/{name}.yaml").write_text(yaml.safe_dump(COMMON | EXPERIMENTS[name] | DIGITS))
        arguments = ["stress", f"stress/{name}.yaml", "--out", f"stress/{name}", "--jobs", "1", *STRESS[name]]
        (root / f"stress/{name}.json").write_text(json.dumps(arguments))
        release.start(root, *arguments).wait(seconds=300)


def describe(root, release):
    environment = release.environment | {"PYTHONPATH": f"{release.environment['PYTHONPATH']}{os.pathsep}."}
    script = [sys.executable, "-m", "release.surface"]
    names = json.loads(subprocess.check_output(script, cwd=stored.HERE.parent, env=environment))
    return names | {"live": surface.live(root, release)}


def pack(root, archive, private):
    """Refuses a file that holds one of the `private` paths."""

    def anonymous(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "w:xz") as files:
        for path in sorted(path for path in root.rglob("*") if path.is_file() and path.suffix != ".pyc"):
            if found := [place for place in private if os.fsencode(place) in path.read_bytes()]:
                raise SystemExit(f"{path.relative_to(root)} holds the path {found[0]}")
            files.add(path, path.relative_to(root), filter=anonymous)


def main(commit):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        root, code = scratch / "stored", scratch / "code"
        root.mkdir()
        write_inputs(root)
        with Launcher(unpack(commit, code)) as release:
            assert all(file.is_relative_to(code) for file in release.run(root, "--version"))
            for make in (make_runs, make_certificates, make_apart, make_stress):
                make(root, release)
            described = describe(shutil.copytree(root, scratch / "live"), release)
        pack(root, scratch / "stored.tar.xz", [f"{scratch.parent}/", CHECKOUT, sys.prefix])
        out = stored.HERE / commit
        out.mkdir()
        shutil.copy(scratch / "stored.tar.xz", out)
        (out / "surface.json").write_text(json.dumps(described, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
