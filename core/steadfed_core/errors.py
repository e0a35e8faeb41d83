"""The three kinds of fault that are not bugs: the user's, the run's, and a peer's."""

from collections.abc import Iterable
from itertools import islice


class InputError(ValueError):
    """A setting or file cannot be used. The message names the cause and the fix. Exit status 2."""


class RunError(RuntimeError):
    """A run that had started cannot go on. Exit status 1."""


class DivergedError(RunError):
    """The model or the aggregate is no longer finite, or has grown absurdly."""


class NothingTrainedError(RunError):
    """Every round failed."""


class CoordinatorStoppedError(RunError):
    """A worker was told that the coordinator has given up. The cause is the coordinator's own error."""


class ProtocolError(Exception):
    """The other end sent something that the protocol does not allow."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Items for a message: the first few, and a count of the rest."""
    rest = iter(items)
    shown = ", ".join(str(item) for item in islice(rest, most))
    more = sum(1 for _ in rest)
    return f"{shown} and {more} more" if more else shown
