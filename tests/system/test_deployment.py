from pathlib import Path

import pytest

from support.docs import WITH_STEADFED, blocks
from support.experiments import summary
from support.namespaces import namespaces

ROOT = Path(__file__).parents[2]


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
