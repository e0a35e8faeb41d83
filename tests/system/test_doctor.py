import json

from support.commands import command


def test_it_tries_this_machine(processes):
    report = json.loads(processes.start("doctor", "--device", "cpu", "--json").wait())
    assert report["ok"]
    checks = report["checks"]
    assert list(checks) == ["software", "device", "kernels", "docker", "cpu training", "processes"]
    assert checks["cpu training"]["accuracy"] > 0.8
    assert checks["processes"]["weights_sha256"] == checks["cpu training"]["weights_sha256"]


def test_it_names_what_fails_and_goes_on(tmp_path, monkeypatch):
    from steadfed import _doctor

    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no.sock")
    monkeypatch.setitem(_doctor._EXPERIMENT, "rounds", 1)
    monkeypatch.setattr(_doctor, "_LEAST_ACCURACY", 1.0)
    said = command(tmp_path, "doctor", "--device", "cuda:99", status=1)
    assert "docker        absent" in said
    assert said.endswith("these checks failed: device, cpu training.")
