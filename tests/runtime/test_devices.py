"""Choosing a device, on made-up cards. tests/system/test_cuda.py needs real ones."""

import json
import logging
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from steadfed import InputError, RunError
from steadfed._launch import containers
from steadfed._trials import Trial, cluster, execute
from steadfed_runtime import cards
from steadfed_runtime.devices import choose_device, kept_flags
from steadfed_runtime.memory import explaining_memory
from support.commands import command
from support.experiments import run_small, small

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nFor debugging consider..."


@pytest.fixture
def machine(monkeypatch):
    def with_cards(*working):
        def try_card(number):
            if not working[number]:
                raise RuntimeError(NO_KERNEL)
            return f"card {number}"

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(working))
        monkeypatch.setattr(cards, "_try_card", try_card)

    with kept_flags():
        yield with_cards


@pytest.mark.parametrize(
    ("working", "chosen", "said"),
    [((), "cpu", "the CPU, since"), ((False,), "cpu", "the CPU"), ((False, True), "cuda:1", "card 1")],
)
def test_auto_passes_over_a_card_that_cannot_compute_and_says_what_it_chose(machine, caplog, working, chosen, said):
    machine(*working)
    caplog.set_level(logging.INFO, "steadfed")
    assert choose_device("auto") == torch.device(chosen)
    assert f"computing on {said}" in caplog.text
    assert ("cuda:0 cannot compute (CUDA error: no kernel image" in caplog.text) == bool(working)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("cuda:0", "no kernel image"), ("cuda:2", "sees cuda:0 to cuda:1"), ("mps", "no float64"), ("gpu", "cuda:1")],
)
def test_a_device_that_cannot_be_had_is_refused_before_anything_is_written(tmp_path, machine, name, complaint):
    machine(False, True)
    assert choose_device("cuda:1") == torch.device("cuda:1")
    assert complaint in command(tmp_path, "run", "--device", name, "--out", "run", status=2)
    assert not (tmp_path / "run").exists()


def test_a_card_sets_the_flags_and_the_callers_come_back(machine):
    def flags():
        backends = torch.backends
        return torch.are_deterministic_algorithms_enabled(), backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32

    machine(True)
    torch.backends.cuda.matmul.allow_tf32 = True
    with kept_flags():
        choose_device("cuda")
        assert flags() == (True, False, False)
    assert flags() == (False, True, True)


def test_trials_take_the_working_cards_in_turn(machine, monkeypatch):
    def refuse(trial, *_):
        raise RunError(trial.device)

    def devices(device):
        text = Trial(label="", experiment=small(), device=device).model_dump_json()
        return [json.loads(execute.execute(text, turn))["error"] for turn in range(4)]

    machine(True, False, True)
    monkeypatch.setattr(execute, "_outcome", refuse)
    assert devices("auto") == devices("cuda") == ["cuda:0", "cuda:2", "cuda:2", "cuda:0"]
    assert devices("cuda:2") == ["cuda:2"] * 4


def test_ray_is_asked_for_a_share_of_a_card_only_if_it_has_one():
    assert [cluster.gpu_share(device, 2) for device in ("auto", "cuda", "cpu")] == [0.25, 0.25, 0]
    assert cluster.gpu_share("auto", 0) == 0
    for device, gpus, complaint in (("cuda", 0, "has no GPU"), ("cuda:1", 2, "deals out the cards")):
        with pytest.raises(InputError, match=complaint):
            cluster.gpu_share(device, gpus)


def test_running_out_of_memory_is_a_message_and_other_errors_stay(tmp_path):
    gpu = r"^the GPU ran out of memory when asked for 2.00 GiB more"
    with pytest.raises(RunError, match=gpu), explaining_memory():
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of")
    with pytest.raises(RunError, match=r"^this machine ran out of memory when asked for \d+ bytes"):
        run_small(tmp_path, {"model.backbone": "support.gpu_modules:Greedy"})
    with pytest.raises(RuntimeError, match="something else"), explaining_memory():
        raise RuntimeError("something else")


def test_bfloat16_changes_the_weights_and_hardly_the_loss(tmp_path):
    exact, rounded = (run_small(tmp_path / p, {"model.precision": p}).summary for p in ("float32", "bfloat16"))
    assert rounded["weights_sha256"] != exact["weights_sha256"]
    assert rounded["train_loss"] == pytest.approx(exact["train_loss"], rel=0.05)


@pytest.mark.parametrize(
    ("system", "kernel", "listed", "offers"),
    [
        ("Ubuntu 24.04", "6.8.0", b"GPU 0: NVIDIA L4 (UUID: GPU-0)\n", True),
        ("Ubuntu 24.04", "6.8.0", b"No devices were found\n", False),
        ("Docker Desktop", "5.15.167.4-microsoft-standard-WSL2", b"GPU 0: NVIDIA L4 (UUID: GPU-0)\n", True),
        ("Docker Desktop", "5.15.167.4-microsoft-standard-WSL2", None, False),
        ("Docker Desktop", "6.10.14-linuxkit", b"GPU 0: NVIDIA L4 (UUID: GPU-0)\n", False),
    ],
)
def test_dockers_nvidia_runtime_is_not_taken_for_a_card(monkeypatch, system, kernel, listed, offers):
    def nvidia_smi(*_arguments, **_options):
        if listed is None:
            raise FileNotFoundError
        return SimpleNamespace(stdout=listed)

    monkeypatch.setattr(subprocess, "run", nvidia_smi)
    facts = {"Runtimes": {"nvidia": {}, "runc": {}}, "OperatingSystem": system, "KernelVersion": kernel}
    assert containers.offers_gpu(SimpleNamespace(info=lambda: facts)) == offers


def test_the_docker_transport_sends_windows_to_wsl(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError, match="in WSL"):  # noqa: PT012
        patch.setattr(sys, "platform", "win32")
        containers.connect()
