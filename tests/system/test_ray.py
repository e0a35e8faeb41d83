"""`steadfed stress --ray`. Ray probes cloud metadata addresses, so its nodes get a network with no route out."""

import contextlib
import os
import secrets
import shutil
import sys
import tempfile
from importlib.util import find_spec

import numpy as np
import pytest

from support.experiments import read_csv, small, stress_outcomes, write_yaml
from support.namespaces import namespaces

pytestmark = [
    pytest.mark.skipif(not find_spec("ray"), reason="needs Ray: pip install 'steadfed[ray]'"),
    pytest.mark.skipif(not shutil.which("unshare"), reason="needs unshare"),
]

# The doomed node finishes one cell of six rounds, and hangs in its second. The head starts work only then.
RULE = """
import os, pathlib, time

def median(vectors, f):
    if node := os.environ.get("NODE"):
        calls = pathlib.Path(os.environ["CALLS"])
        if node == "doomed":
            calls.write_text(calls.read_text() + ".")
        while (len(calls.read_text()) > 8) == (node == "doomed"):
            time.sleep(0.1)
    return vectors.median(dim=0).values
"""
# A node sees an empty folder in place of the study's.
START = """
    node() {
        NODE=$1 unshare --mount bash -ec 'mount -t tmpfs none "$STUDY"; exec "$@"' node \
            "$0" -m ray.scripts.scripts start --num-cpus 1 --object-store-memory 100000000 "${@:2}"
    }
"""
HEAD = """
    "$0" -m steadfed "$@" || true
    node head --head --port 6379 --node-ip-address 10.77.0.1 --include-dashboard false
    echo the head is up
    "$0" -m steadfed "$@"
"""
DOOMED = "node doomed --address 10.77.0.1:6379 --node-ip-address 10.77.0.2 --block"


def test_two_nodes_without_the_files_give_the_same_cells_though_one_is_lost(tmp_path, processes):
    study, calls = tmp_path / "study", tmp_path / "calls"
    study.mkdir()
    calls.touch()
    x = np.random.default_rng(0).normal(size=(400, 6))
    np.savez(study / "rows.npz", x=x, y=x.sum(axis=1))
    (study / "own_rule.py").write_text(RULE)
    data = {"kind": "arrays", "path": "rows.npz", "task": "regression", "partition": {"kind": "iid", "clients": 5}}
    file = write_yaml(study / "e.yaml", small({"data": data, "defence.aggregator": "own_rule:median"}))
    grid = ("--attacks", "mimic,ipm", "--shares", 0.2, "--device", "cpu", "--out", "out", "--ray", "10.77.0.1:6379")

    with (
        namespaces(tmp_path, ["doomed"]) as machines,
        tempfile.TemporaryDirectory() as short,  # for Ray's sockets
        contextlib.closing(processes),
    ):
        environment = os.environ | {"STUDY": str(study), "CALLS": str(calls), "TMPDIR": short, "RAY_TMPDIR": short}
        environment |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_health_check_period_ms": "500", "RAY_worker_niceness": "0"}
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(24)}

        def on(machine, script, *arguments):
            apart = ("ip", "netns", "exec", machines[machine], "unshare", "--pid", "--mount-proc", "--kill-child")
            program = (*apart, "bash", "-ec", START + script, sys.executable)
            return processes.start(*arguments, program=program, env=environment)

        head = on("hub", HEAD, "stress", file, *grid)
        head.until(lambda: "the head is up" in head.output)
        doomed = on("doomed", DOOMED)
        doomed.until(lambda: len(calls.read_text()) > 8 or head.ended)
        doomed.kill()
        assert "no Ray cluster answers at 10.77.0.1:6379" in head.wait()

    found = [float(row["mean"]) for row in read_csv(tmp_path / "out/results.csv")]
    assert found == [outcome.mean for outcome in stress_outcomes(file, ["mimic", "ipm"])]
    assert len(set(found)) == 3
