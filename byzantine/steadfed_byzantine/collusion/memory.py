"""What the attackers of one process have worked out: for this round only, and for the whole run."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Memory:
    """None of it is checkpointed."""

    def __init__(self) -> None:
        self._round: Hashable = None
        self._of_round: dict[Hashable, Any] = {}
        self._of_run: dict[Hashable, Any] = {}

    def once(self, this_round: Hashable, key: Hashable, work: Callable[[], T]) -> T:
        """The result of `work`, which is called again only in another round or under another key."""
        if this_round != self._round:
            self._round, self._of_round = this_round, {}
        if key not in self._of_round:
            self._of_round[key] = work()
        return cast(T, self._of_round[key])

    def kept(self, key: Hashable, start: Callable[[], T]) -> T:
        """A value that lasts, and that its user changes in place."""
        if key not in self._of_run:
            self._of_run[key] = start()
        return cast(T, self._of_run[key])
