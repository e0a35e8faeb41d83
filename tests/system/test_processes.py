"""`steadfed run` with its coordinator, workers and adversaries as real processes."""

import signal
import sys
from itertools import cycle

import psutil
import pytest

from support.experiments import rounds, run_small, small, write_yaml
from support.processes import gone
from support.waiting import eventually


def attackers(*attacks, knowledge="all"):
    return [{"clients": 1, "knowledge": knowledge, "attack": attack} for attack in attacks]


SCENARIOS = {
    "all six attacks": {
        "data.partition.clients": 7,
        "model": {"backbone": "mlp", "head": "sgd", "loss": "cross_entropy"},
        "defence": {"f": 6, "pre": ["nnm"], "aggregator": "geometric_median"},
        "compression": "quantize",
        "byzantine": attackers("alie", "ipm", "mimic", "sign_flip", "label_flip", "shift_back"),
    },
    "marina under a shared mask": {
        "rounds": 25,
        "method": {"kind": "marina", "lr": 0.1, "p": 0.2, "clip": 0.5},
        "cohort.size": 3,
        "defence": {"f": 0, "pre": ["bucketing"], "aggregator": "median", "full_f": 3, "full_pre": []},
        "compression": {"kind": "randk", "ratio": 0.1, "shared_mask": True},
        "byzantine": attackers("shift_back", "shift_back", "alie", knowledge="colluders"),
    },
    "attacks that remember, and aim at the defence": {
        "rounds": 20,
        "method.clip": 1,
        "cohort.size": 5,
        "byzantine": [
            *attackers("adaptive_alie", "adaptive_alie", "mimic_search", "withhold"),
            *attackers("inside_radius", knowledge="colluders"),
            *attackers("rop", knowledge="own"),
        ],
    },
    "buffers, dropout and frozen weights": {
        "model.backbone": "support.my_models:Awkward",
        "method": {"kind": "marina", "lr": 0.1, "p": 0.3},
        "cohort.size": 3,
    },
    "clipped momentum under independent masks": {
        "method.clip": 1,
        "cohort.groups": {"default": 3, "guests": 1},
        "defence.aggregator": "centered_clip",
        "compression": {"kind": "randk", "ratio": 0.5},
        "byzantine": [{"clients": 2, "group": "guests", "knowledge": "own", "attack": "alie"}],
    },
}


@pytest.mark.parametrize(("scenario", "count"), list(zip(SCENARIOS, cycle([3, 2, 2, 2, 1]))))
def test_transports_and_layouts_give_the_same_weights(tmp_path, scenario, count):
    settings = SCENARIOS[scenario]
    expected = run_small(tmp_path / "inprocess", settings).summary
    found = run_small(tmp_path / "grpc", settings, "grpc", processes=count).summary
    assert (found["weights_sha256"], found["metric"]) == (expected["weights_sha256"], expected["metric"])


def long_run(tmp_path, processes):
    settings = {"rounds": 100_000, "evaluate_every": 5, "byzantine": attackers("ipm")}
    command = processes.start("run", write_yaml(tmp_path / "e.yaml", small(settings)), "--out", "run", "--processes", 1)
    command.until(lambda: "round 5/" in command.output)
    children = psutil.Process(command.process.pid).children(recursive=True)
    assert sorted(child.cmdline()[-2] for child in children) == ["adversary", "server", "worker"]
    return command, children


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_launcher(tmp_path, processes, number):
    command, children = long_run(tmp_path, processes)
    command.process.send_signal(number)
    command.wait(-number if number == signal.SIGKILL else 1)
    eventually(lambda: all(map(gone, children)), 10)


@pytest.mark.parametrize("role", ["server", "worker"])
def test_a_crashed_child_stops_the_others(tmp_path, processes, role):
    command, children = long_run(tmp_path, processes)
    next(child for child in children if child.cmdline()[-2] == role).kill()
    assert f"the {role} process was killed" in command.wait(1)
    assert all(map(gone, children))


def test_exit_statuses(tmp_path, processes):
    file = write_yaml(tmp_path / "e.yaml", small({"model.head": "shared", "rounds": 50}))
    assert "diverged" in processes.start("run", file, "--set", "method.lr=1000", "--processes", 1).wait(1)
    assert "Did you mean rounds?" in processes.start("run", file, "--set", "round=3").wait(2)
    assert "does not exist" in processes.start("run", "nowhere.yaml").wait(2)


def test_help_loads_no_torch_and_the_loop_works_without_uvloop(processes):
    script = (
        "import sys, asyncio; sys.modules['uvloop'] = None; import steadfed._cli;"
        "from steadfed_runtime.process import run_loop;"
        "print(run_loop(asyncio.sleep(0, 'ran')), 'torch' in sys.modules)"
    )
    assert processes.start("-c", script, program=[sys.executable]).wait() == "ran False\n"


def test_an_outage_in_an_experiment_makes_that_client_miss_rounds_and_return(tmp_path):
    network = [{"delay_ms": 20}, {"clients": ["client-01"], "outages": [{"at": 4, "seconds": 2}]}]
    run_small(tmp_path, {"network": network, "cohort.deadline": 1, "rounds": 150}, "grpc", processes=1)
    log = rounds(tmp_path)
    assert {name for record in log for name in record["missing"]} == {"client-01"}
    assert not log[-1]["missing"]
    assert min(record["seconds"] for record in log) >= 0.035
