"""`steadfed stress` with its pools of processes."""

import signal

import psutil
import pytest

from support.experiments import read_csv, small, write_yaml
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
