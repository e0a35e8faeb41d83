from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from steadfed._cli import app
from support.docs import WITH_STEADFED, blocks
from support.experiments import summary
from support.namespaces import namespaces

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
    with namespaces(tmp_path, ["site-a", "site-b"]) as spaces:
        yield spaces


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
