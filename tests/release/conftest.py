import sys

import pytest
from typer.testing import CliRunner

from release import stored
from release.launcher import Launcher
from steadfed._cli import app


@pytest.fixture(scope="package", params=stored.RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="package")
def extracted(release, tmp_path_factory):
    return stored.extract(release, tmp_path_factory.mktemp(release))


@pytest.fixture
def root(extracted, monkeypatch):
    """What the release stored, as the working folder. A test copies what it will change."""
    monkeypatch.chdir(extracted)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield extracted
    sys.modules.pop("pinned_backbone", None)


@pytest.fixture
def command():
    """Runs a steadfed command in this process, and returns what it printed."""

    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run


@pytest.fixture(scope="package")
def today():
    """For `server` and `worker`, which need a process each."""
    with Launcher() as launcher:
        yield launcher
