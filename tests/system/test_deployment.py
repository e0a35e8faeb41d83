import os
import secrets
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from steadfed._cli import app
from support.docs import WITH_STEADFED, blocks
from support.experiments import summary

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["coordinator.yaml", "site.yaml"])
def test_kubernetes_manifests_fit_the_schema_and_our_command_line(name):
    *others, job = yaml.safe_load_all((ROOT / "deploy/kubernetes" / name).read_text())
    for resource in (*others, job):
        kubernetes_validate.validate(resource, kubernetes_validate.utils.latest_version(), strict=True)
    _, command, *arguments = job["spec"]["template"]["spec"]["containers"][0]["args"]
    assert typer.main.get_command(app).commands[command].make_context(command, arguments).params["certs"]


@pytest.fixture
def machines(tmp_path):
    """Network namespaces `hub`, `site-a` and `site-b` on one bridge, where the hub is hub.example.org."""
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("needs root and iproute2")
    spaces = {name: f"steadfed-{secrets.token_hex(3)}" for name in ("hub", "site-a", "site-b")}
    hub = spaces["hub"]

    def ip(command):
        subprocess.run(["ip", *command.split()], check=True)

    if subprocess.run(["ip", "netns", "add", hub], capture_output=True).returncode:
        pytest.skip("cannot make network namespaces here")
    try:
        for command in ("link add lan type bridge", "address add 10.77.0.1/24 dev lan", "link set lan up"):
            ip(f"-n {hub} {command}")
        for number, (name, space) in enumerate(spaces.items(), start=1):
            (tmp_path / name).mkdir()
            Path("/etc/netns", space).mkdir(parents=True)
            Path("/etc/netns", space, "hosts").write_text("127.0.0.1 localhost\n10.77.0.1 hub.example.org\n")
            Path("/etc/netns", space, "resolv.conf").write_text("nameserver 127.0.0.1\n")
            if space != hub:
                ip(f"netns add {space}")
                ip(f"-n {hub} link add {name} type veth peer name eth0 netns {space}")
                ip(f"-n {hub} link set {name} master lan up")
                ip(f"-n {space} address add 10.77.0.{number}/24 dev eth0")
                ip(f"-n {space} link set eth0 up")
            ip(f"-n {space} link set lo up")
        yield spaces
    finally:
        for space in spaces.values():
            subprocess.run(["ip", "netns", "delete", space], capture_output=True)
            shutil.rmtree(Path("/etc/netns", space), ignore_errors=True)


def test_the_three_machine_guide(tmp_path, processes, machines):
    """Each machine has a folder of its own, and scp copies between those."""
    scp = f'scp() {{ cp -r $(echo " $*" | sed -E "s# ([a-z-]+):# {tmp_path}/\\1/#g"); }}\n'
    (tmp_path / "hub/experiments").symlink_to(ROOT / "experiments")
    roles = []
    for place, commands in blocks("three-machines.md"):
        for name in ["site-a", "site-b"] if place == "each site" else [place]:
            script = f"cd {name}\n{WITH_STEADFED}{scp}{commands.replace('site-a', name) if name != 'hub' else commands}"
            lasting = commands.startswith(("steadfed server", "steadfed worker"))
            script = script.replace("\nsteadfed ", "\nexec steadfed ") if lasting else script
            started = processes.start(script, program=["ip", "netns", "exec", machines[name], "bash", "-euc"])
            roles.append(started) if lasting else started.wait()
    assert len(roles) == 3
    for role in roles:
        role.wait()
    assert summary(tmp_path / "hub/run")["metric"]["median"] > 0.9
    assert (tmp_path / "site-b/state/model.safetensors").exists()
