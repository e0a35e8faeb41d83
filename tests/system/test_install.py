"""Installed outside the checkout. The dependencies are borrowed from this environment."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.experiments import summary

ROOT = Path(__file__).parents[2]


def call(*arguments, **options):
    return subprocess.run(list(map(str, arguments)), check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_once_installed(tmp_path, processes, monkeypatch, source):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
        assert "-linux_" not in requirement.name  # which PyPI refuses
    elif shutil.which("git") and (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs git and a git checkout")
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    packages = Path(call(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed", requirement)
    assert call(python, "-c", "import steadfed_core; print(steadfed_core.__file__)").startswith(str(packages))
    how = ("--processes", 1) if source == "wheel" else ("--transport", "inprocess")
    processes.start("run", "--set", "rounds=3", "--out", "run", *how, program=[python.with_name("steadfed")]).wait()
    assert summary(tmp_path / "run")["metric"]["mean"] > 0.8
