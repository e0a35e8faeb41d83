import pytest
import torch

from steadfed_core.native import library

_NARROWEST_FIRST = ["DEFAULT", "AVX2", "AVX512"]


@pytest.fixture(params=_NARROWEST_FIRST)
def each_build(request, monkeypatch):
    """The test runs with every build of the kernels that this processor can run."""
    found = torch.backends.cpu.get_cpu_capability()
    if request.param not in _NARROWEST_FIRST[: _NARROWEST_FIRST.index(found) + 1 if found in _NARROWEST_FIRST else 1]:
        pytest.skip(f"needs a processor with {request.param}")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: request.param)
    load = library.load
    load.cache_clear()
    yield
    load.cache_clear()
