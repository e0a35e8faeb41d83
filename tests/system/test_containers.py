"""Real containers. The base image is built locally, so no registry is needed."""

import json
import os
import secrets
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from steadfed._launch.containers import build_image
from support.docs import WITH_STEADFED, blocks, script_of
from support.experiments import rounds, run_small, small, summary, write_yaml
from support.four_hospitals import SITES, accuracy_at_cleveland, all_connected, write_tables
from support.waiting import eventually

ROOT = Path(__file__).parents[2]


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def works(*command):
    return shutil.which(command[0]) and subprocess.run(command, capture_output=True).returncode == 0


pytestmark = [pytest.mark.skipif(not works("docker", "info"), reason="needs Docker"), pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def base():
    return os.environ.get("BASE_IMAGE") or call(ROOT / "deploy/local-base.sh").splitlines()[-1]


@pytest.fixture
def docker_has_a_proxy(tmp_path, monkeypatch):
    """From the call on, Docker tells each new container of a proxy: a closed port of that container's own."""
    proxies = {"default": {"httpProxy": "http://127.0.0.1:9", "httpsProxy": "http://127.0.0.1:9"}}
    plugins = [str(Path.home() / ".docker/cli-plugins")]
    (tmp_path / "config.json").write_text(json.dumps({"proxies": proxies, "cliPluginsExtraDirs": plugins}))
    return lambda: monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))


def compose_program():
    program = ["docker", "compose"] if works("docker", "compose", "version") else ["docker-compose"]
    if not works(*program, "version"):
        pytest.skip("needs Docker Compose")
    return program


@pytest.fixture
def compose(tmp_path, base):
    """Compose, in a copy of what it needs from the checkout."""
    program = compose_program()
    shutil.copytree(ROOT, tmp_path / "clone", ignore=shutil.ignore_patterns(".*_cache", ".venv*", ".git", "runs"))
    name = f"steadfed-test-{secrets.token_hex(4)}"
    variables = {"BASE_IMAGE": base, "STEADFED_IMAGE": name, "STEADFED_STATUS_PORT": "0"}

    def run(*arguments):
        return call(*program, "-p", name, *arguments, cwd=tmp_path / "clone", env=os.environ | variables)

    yield run
    run("down", "--volumes", "--rmi", "all", "--timeout", "1")


def test_compose_up_trains_through_a_real_partition_and_every_container_exits_0(tmp_path, compose, docker_has_a_proxy):
    experiment = tmp_path / "clone/deploy/compose/experiment.yaml"
    cohort = {"deadline": 3, "quorum": 5}  # so the run pauses while a site is cut off
    write_yaml(experiment, yaml.safe_load(experiment.read_text()) | {"rounds": 300, "cohort": cohort})
    compose("build")
    docker_has_a_proxy()
    compose("up", "--detach")
    names = ["coordinator", "site-0", "site-1", "site-2", "site-3", "adversary"]
    ids = {name: compose("ps", "-q", name) for name in names}
    (folder,) = (tmp_path / "clone/runs").iterdir()

    def inspect(name):
        return json.loads(call("docker", "inspect", ids[name]))[0]

    def latest():
        lines = (folder / "rounds.jsonl").read_text().split("\n")[:-1] if (folder / "rounds.jsonl").exists() else []
        return json.loads(lines[-1]) if lines else None

    assert "https_proxy=http://127.0.0.1:9" in inspect("site-0")["Config"]["Env"]
    eventually(latest, 180)
    (network,) = inspect("site-0")["NetworkSettings"]["Networks"]
    call("docker", "network", "disconnect", network, ids["site-0"])
    eventually(lambda: "paused: " in call("docker", "logs", ids["coordinator"]))
    call("docker", "network", "connect", network, ids["site-0"])
    assert call("docker", "wait", *ids.values()).split() == ["0"] * 6
    for name in names:
        facts = inspect(name)
        assert (facts["Config"]["User"], facts["RestartCount"]) == ("1000:1000", 0)
        assert any(check["ExitCode"] == 0 for check in facts["State"]["Health"]["Log"])
    assert len([mount for mount in inspect("adversary")["Mounts"] if mount["Type"] != "tmpfs"]) == 1
    assert summary(folder)["metric"]["median"] > 0.9
    assert not rounds(folder)[-1]["missing"]


def test_the_consortium_in_compose_as_documented(tmp_path, base, docker_has_a_proxy):
    program, name = " ".join(compose_program()), f"steadfed-test-{secrets.token_hex(4)}"
    variables = {"BASE_IMAGE": base, "STEADFED_IMAGE": name, "COMPOSE_PROJECT_NAME": name, "STEADFED_STATUS_PORT": "0"}
    start, offer, approve, fetch = (lines for place, lines in blocks("cluster.md") if "Compose" in place)
    exports = start.partition("\n")[0].replace("deploy/", f"{ROOT}/deploy/")

    def shell(script):
        script = f"{WITH_STEADFED}{exports}\n{script.replace('docker compose', program)}"
        return call("bash", "-euo", "pipefail", "-c", script, cwd=tmp_path, env=os.environ | variables)

    def until_connected():
        status = "docker compose exec -T hub steadfed hub status hub --json"
        eventually(lambda: all_connected(json.loads(shell(status))), 300)

    write_tables(tmp_path)
    try:
        shell("docker compose build")
        docker_has_a_proxy()
        shell(start.partition("\n")[2].replace(" --build", ""))
        assert "https_proxy=http://127.0.0.1:9" in shell("docker compose exec -T va env")
        until_connected()
        shell(offer)
        for site in SITES:
            eventually(lambda s=site: "heart" in shell(f"docker compose exec -T {s} steadfed site list state"))
        shell(approve)
        shell(fetch)
        assert accuracy_at_cleveland(tmp_path) > 0.75
        shell("docker compose down\ndocker compose up --detach")
        until_connected()
    finally:
        shell("docker compose down --volumes --rmi all --timeout 1")


def test_the_gpu_override_is_valid(compose):
    merged = yaml.safe_load(compose("-f", "docker-compose.yml", "-f", "docker-compose.gpu.yml", "config"))["services"]
    assert merged["site-0"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert merged["prepare"]["build"]["args"]["TORCH"] == "cuda"


def ours(kind):
    listing = ["ps", "--all"] if kind == "container" else ["network", "ls"]
    return set(call("docker", *listing, "--quiet", "--filter", "label=steadfed.run").split())


def test_the_docker_transport_trains_like_the_others_and_cleans_up(tmp_path, monkeypatch, base, docker_has_a_proxy):
    monkeypatch.setenv("BASE_IMAGE", base)
    build_image("auto")
    docker_has_a_proxy()
    settings = {
        "byzantine": [{"clients": 2, "knowledge": "all", "attack": "adaptive_alie"}],
        "network": {"delay_ms": 1},
    }
    before = ours("container"), ours("network")
    found = run_small(tmp_path / "docker", settings, "docker", processes=2).summary
    assert found["train_loss"] == pytest.approx(run_small(tmp_path / "here", settings).summary["train_loss"], rel=1e-4)
    assert ours("container") <= before[0]
    assert ours("network") <= before[1]
    assert {path.stat().st_uid for path in (tmp_path / "docker").rglob("*")} == {os.getuid()}


def test_stress_runs_its_cells_in_containers_after_one_attempt_at_the_image(tmp_path, processes, base):
    file, before = write_yaml(tmp_path / "e.yaml", small()), ours("container")
    stress = ("stress", file, "--transport", "docker", "--processes", 1, "--jobs", 2, "--out", "out", "--resume")
    stress += ("--attacks", "ipm", "--shares", 0.2)
    output = processes.start(*stress, env=os.environ | {"BASE_IMAGE": "Not A Tag"}).wait(1)
    assert output.count("building the image") == 1
    assert "cells over" not in output

    processes.start(*stress, env=os.environ | {"BASE_IMAGE": base}).wait(seconds=600)
    (found,) = summary(tmp_path / "out")["defences"]
    here = run_small(tmp_path / "here", {"byzantine": [{"clients": 1, "knowledge": "all", "attack": "ipm"}]})
    assert found["worst_case"] == pytest.approx(here.summary["metric"]["mean"], abs=0.01)
    assert ours("container") <= before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_container_outlives_the_launcher(tmp_path, processes, base, number):
    containers, networks = ours("container"), ours("network")
    file = write_yaml(tmp_path / "e.yaml", small({"rounds": 10**6, "evaluate_every": 5}))
    environment = os.environ | {"BASE_IMAGE": base, "TMPDIR": str(tmp_path)}
    command = processes.start("run", file, "--transport", "docker", "--processes", 1, env=environment)
    command.until(lambda: "round 5/" in command.output, 600)
    started = ours("container") - containers
    assert len(started) == 2
    assert not call("docker", "inspect", "--format", "{{.Config.User}}", *started).startswith("0")
    command.process.send_signal(number)
    command.wait(1 if number == signal.SIGINT else -number)
    eventually(lambda: ours("container") <= containers, 30)
    left = ours("network") - networks
    assert number == signal.SIGKILL or not left
    for network in left:
        call("docker", "network", "rm", network)


@pytest.mark.skipif(not os.environ.get("STEADFED_TEST_SWARM"), reason="makes a swarm; set STEADFED_TEST_SWARM=1")
def test_the_swarm_stack_as_documented(tmp_path, base):
    if call("docker", "info", "--format", "{{.Swarm.LocalNodeState}}") != "inactive":
        pytest.skip("this engine is already in a swarm")
    name = f"steadfed-test-{secrets.token_hex(4)}"
    call("docker", "build", "-f", "deploy/Dockerfile", "--build-arg", f"BASE_IMAGE={base}", "-t", name, ".", cwd=ROOT)
    for folder in ("deploy", "experiments"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    tmp_path.chmod(0o755)
    call("docker", "swarm", "init", "--advertise-addr", "127.0.0.1", "--listen-addr", "127.0.0.1:2377")
    try:
        script = script_of("cluster.md", "swarm").replace(" my-federation", f" {name}")
        call("bash", "-euc", script, cwd=tmp_path, env=os.environ | {"STEADFED_IMAGE": name})

        def states():
            return call("docker", "stack", "ps", name, "--format", "{{.CurrentState}}").splitlines()

        eventually(lambda: [state.split()[0] for state in states()] == ["Complete"] * 4, 300)
        text = call("docker", "run", "--rm", "-v", f"{name}_runs:/runs", name, "cat", "/runs/run/summary.json")
        assert json.loads(text)["metric"]["median"] > 0.9
    finally:
        call("docker", "swarm", "leave", "--force")
        volumes = call("docker", "volume", "ls", "--quiet", "--filter", f"name={name}_").split()
        eventually(lambda: works("docker", "volume", "rm", "--force", *volumes) or not volumes, 60)
        call("docker", "rmi", "--force", name)
