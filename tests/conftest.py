import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

os.environ.setdefault("GRPC_VERBOSITY", "NONE")
settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets and reference experiments, beside the checkout."""
    path = Path(__file__).parents[2] / "shared"
    if not (path / "data").is_dir():
        pytest.skip("needs the data sets in ../shared")
    return path


@pytest.fixture
def processes(tmp_path):
    """Starts steadfed commands, and ends those that are left."""
    from support.processes import Processes

    started = Processes(tmp_path)
    yield started
    started.close()
