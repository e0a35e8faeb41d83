"""A rate limit for each of many callers."""

import time

_MOST_CALLERS = 10_000


class Allowance:
    """Each caller may spend `burst` at once, and then one every `seconds`."""

    def __init__(self, burst: int, seconds: float) -> None:
        self._burst, self._seconds = burst, seconds
        self._busy_until: dict[str, float] = {}  # the most recent last

    def is_spent(self, caller: str) -> bool:
        return self._busy_until.get(caller, 0.0) - time.monotonic() > (self._burst - 1) * self._seconds

    def spend(self, caller: str) -> None:
        self._busy_until[caller] = max(time.monotonic(), self._busy_until.pop(caller, 0.0)) + self._seconds
        if len(self._busy_until) > _MOST_CALLERS:
            del self._busy_until[next(iter(self._busy_until))]
