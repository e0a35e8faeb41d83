"""How long each client takes to answer, and who is persistently far slower than the rest."""

import heapq
import time
from collections import defaultdict, deque

WINDOW = 10  # replies
_OFTEN = 3  # of them make a habit
_NOTICEABLE_SECONDS = 0.1


def most_left_behind(clients: int) -> int:
    """A fifth. Attackers can be as fast as they like, so speed must never choose the cohort."""
    return max(1, clients // 5)


class Pace:
    """Times training tasks, from when one is queued for a client until the last byte of its reply."""

    def __init__(self) -> None:
        self._owed: dict[str, float | None] = {}
        self._recent: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=WINDOW))
        self._unreported: dict[str, float] = {}

    def asked(self, name: str, *, timed: bool) -> None:
        self._owed[name] = time.monotonic() if timed else None

    def owes(self, name: str) -> bool:
        return name in self._owed

    def answered(self, name: str) -> None:
        if (since := self._owed.pop(name, None)) is not None:
            self._unreported[name] = time.monotonic() - since
            self._recent[name].append(self._unreported[name])

    def take_seconds(self) -> dict[str, float]:
        """Of the replies since the last call, late ones included."""
        seconds, self._unreported = self._unreported, {}
        return seconds

    def slow(self, roster: list[str], factor: float, noticeable: float = _NOTICEABLE_SECONDS) -> set[str]:
        """Those who often take `factor` times as long as the slowest of the other four fifths of the roster."""
        habits = {name: sorted(seen)[-_OFTEN] for name in roster if len(seen := self._recent[name]) >= _OFTEN}
        if len(habits) < max(2, len(roster) // 2 + 1):
            return set()
        *slowest, yardstick = heapq.nlargest(most_left_behind(len(habits)) + 1, habits, key=habits.__getitem__)
        return {name for name in slowest if habits[name] > max(factor * habits[yardstick], noticeable)}
