"""Commands that have no file of tests to themselves."""

import runpy
import signal
import sys

import numpy as np
import pytest

from steadfed import InputError, RunError
from steadfed._formats import format_bytes
from steadfed._launch.roles import read_federation
from steadfed._run import load_setup
from support.commands import command
from support.experiments import small, summary, write_yaml


def test_the_demo_contrasts_averaging_with_the_defence(tmp_path):
    output = command(tmp_path, "run", "--out", "run", "--set", "rounds=20", "--transport", "inprocess")
    (row,) = [line for line in output.splitlines() if "honest clients' accuracy" in line]
    plain, defended = (float(cell.strip(" %")) for cell in row.split("│")[2:4])
    assert plain < 70
    assert defended > 90
    assert 100 * summary(tmp_path / "run")["metric"]["mean"] == pytest.approx(defended, abs=0.05)


def test_split_gives_each_client_its_rows_and_the_coordinator_no_attackers(tmp_path):
    experiment = small({"byzantine": [{"clients": 1, "attack": "ipm"}]})
    command(tmp_path, "split", write_yaml(tmp_path / "e.yaml", experiment), "--out", "out")
    setup = load_setup(experiment, {})
    assert read_federation(tmp_path / "out/server.yaml", {}).names == [f"client-0{i}" for i in range(6)]
    np.testing.assert_array_equal(np.load(tmp_path / "out/client-03.npz")["x"], setup.rows["client-03"].x)


@pytest.mark.parametrize(("error", "status"), [(InputError, 2), (RunError, 1)])
def test_an_error_is_one_line_and_an_exit_status(monkeypatch, capsys, error, status):
    def fail(*_, **__):
        raise error("the cause")

    monkeypatch.setattr("steadfed._run.run", fail)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["steadfed", "run", "e.yaml"])
    with pytest.raises(SystemExit) as stop:
        runpy.run_module("steadfed", run_name="__main__")
    assert (stop.value.code, capsys.readouterr().err) == (status, "error: the cause\n")


def test_bytes_are_shown_in_powers_of_ten():
    assert [format_bytes(count) for count in (12.4, 1500, 2.5e6, 3e9)] == ["12 bytes", "1.5 kB", "2.5 MB", "3.0 GB"]
