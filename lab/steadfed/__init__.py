"""Federated learning that keeps working when some participants lie.

The names in `__all__`, here and in `steadfed.plugins`, are the whole public API. The `steadfed_*` packages are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from steadfed_core.errors import DivergedError, InputError, RunError

if TYPE_CHECKING:
    from steadfed._aggregate import aggregate
    from steadfed._python.estimators import load
    from steadfed._python.fit import fit
    from steadfed._python.stress import stress
    from steadfed._run import Result, run

__all__ = ["DivergedError", "InputError", "Result", "RunError", "aggregate", "fit", "load", "run", "stress"]

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "aggregate": "_aggregate",
    "run": "_run",
    "Result": "_run",
    "fit": "_python.fit",
    "load": "_python.estimators",
    "stress": "_python.stress",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'steadfed' has no attribute {name!r}")
    return getattr(import_module(f"steadfed.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
