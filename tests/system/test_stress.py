"""`steadfed stress` with its pools of processes."""

import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec

import psutil
import pytest

from support.experiments import read_csv, run_small, small, write_yaml
from support.processes import STEADFED, gone
from support.waiting import eventually

GRID = ("--attacks", "{kind: ipm, scale: 1000},mimic", "--shares", "0.15,50%", "--device", "cpu", "--out", "out")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interruption_leaves_no_process_and_loses_no_finished_cell(tmp_path, processes, how):
    arguments = ("stress", write_yaml(tmp_path / "e.yaml", small({"rounds": 60})), *GRID, "--jobs", 1)
    first = processes.start(*arguments, program=STEADFED)
    first.until(lambda: "2/5" in first.output)
    children = psutil.Process(first.process.pid).children(recursive=True)
    first.process.send_signal(how)
    first.wait(1 if how == signal.SIGINT else -how)
    eventually(lambda: all(map(gone, children)), 20)
    kept = {path: path.stat().st_mtime_ns for path in (tmp_path / "out/cells").glob("*.json")}
    assert f"{len(kept)} already done" in processes.start(*arguments, "--resume").wait()
    assert 2 <= len(kept) < len(read_csv(tmp_path / "out/results.csv"))
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


def test_a_network_profile_takes_it_to_grpc(tmp_path, processes):
    file = write_yaml(tmp_path / "e.yaml", small({"network": {"delay_ms": 2}}))
    output = processes.start(
        "stress", file, "--attacks", "not_finite", "--shares", 0.2, "--out", "out", "--processes", 1
    ).wait()
    assert "over grpc" in output
    assert [float(row["mean"]) > 0.5 for row in read_csv(tmp_path / "out/results.csv")] == [True, True]


@pytest.mark.skipif(not find_spec("ray"), reason="needs Ray: pip install 'steadfed[ray]'")
def test_a_ray_cluster_gives_the_same_cells(tmp_path, processes):
    """Ray's head probes cloud metadata addresses, so it gets a network of its own, with only loopback."""
    apart = ("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child", "bash", "-ec")
    if not shutil.which("unshare") or subprocess.run([*apart, "ip link set lo up"], capture_output=True).returncode:
        pytest.skip("needs network namespaces and iproute2")
    script = """
        ip link set lo up
        export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_USAGE_STATS_ENABLED=0 RAY_TMPDIR=$(mktemp -d)
        export RAY_AUTH_MODE=token RAY_AUTH_TOKEN=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \\n')
        trap 'rm -rf "$RAY_TMPDIR"' EXIT
        "$0" -m steadfed "$@" --ray 127.0.0.1:6379 || true
        "$0" -m ray.scripts.scripts start --head --port 6379 --num-cpus 2 --object-store-memory 100000000
        "$0" -m steadfed "$@" --ray 127.0.0.1:6379
    """
    file = write_yaml(tmp_path / "e.yaml", small())
    output = processes.start("stress", file, *GRID, program=(*apart, script, sys.executable)).wait()
    assert "no Ray cluster answers at 127.0.0.1:6379" in output
    found = {row["attack"]: row["mean"] for row in read_csv(tmp_path / "out/results.csv") if row["share"] == "0.15"}
    same = {"byzantine": [{"clients": 1, "knowledge": "all", "attack": "mimic"}]}
    assert float(found["mimic"]) == run_small(tmp_path / "run", same).summary["metric"]["mean"]
