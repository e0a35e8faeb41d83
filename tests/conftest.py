import logging
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

os.environ.setdefault("GRPC_VERBOSITY", "NONE")
settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)

SYSTEM = Path(__file__).parent / "system"


def pytest_addoption(parser):
    parser.addoption("--system", action="store_true", help="also run tests/system: processes, containers, browsers")


def pytest_ignore_collect(collection_path, config):
    """A path that is named on the command line never comes here."""
    return True if collection_path == SYSTEM and not config.getoption("--system") else None


def pytest_collection_modifyitems(items):
    """The slow files start first, so that the quick ones even out the load of parallel workers."""
    items.sort(key=lambda item: SYSTEM not in item.path.parents)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets and reference experiments, beside the checkout."""
    path = Path(__file__).parents[2] / "shared"
    if not (path / "data").is_dir():
        pytest.skip("needs the data sets in ../shared")
    return path


@pytest.fixture(autouse=True)
def _log_as_it_was():
    """Commands set up the log for a process of their own."""
    log = logging.getLogger("steadfed")
    handlers, level, propagate = list(log.handlers), log.level, log.propagate
    yield
    log.handlers, log.propagate = handlers, propagate
    log.setLevel(level)


@pytest.fixture
def roles(tmp_path, monkeypatch):
    """Starts coordinators, workers and adversaries inside this process, and ends those that are left."""
    from support.roles import Roles

    monkeypatch.chdir(tmp_path)
    started = Roles(monkeypatch)
    yield started
    started.close()


@pytest.fixture
def processes(tmp_path):
    """Starts steadfed commands as processes, and ends those that are left."""
    from support.processes import Processes

    started = Processes(tmp_path)
    yield started
    started.close()
