"""How much noise a site adds in one study, and how often it answers. Nothing here imports torch."""

from enum import StrEnum
from typing import NamedTuple

from steadfed_core.settings.base import Section


class Release(StrEnum):
    """The kinds of noisy answer. The first two read only training rows, and the others only test rows."""

    SUMMARY = "summary"
    GRADIENT = "gradient"
    SCORE = "score"
    LAST_SCORE = "last_score"


class Share(Section):
    multiplier: float  # the noise's deviation, over the most that one row can move the answer
    answers: int  # how many may be given


class Cost(NamedTuple):
    epsilon: float = 0.0
    delta: float = 0.0


class Terms(Section):
    """They depend on a site's rows only through `rows`, the noisy count of those that train. So they may be told.

    `described` is the part of `epsilon` and `delta` that went on descriptions of the table, before the study began.
    """

    epsilon: float
    delta: float
    rows: int
    sample_rate: float
    shares: dict[Release, Share]
    described: Cost = Cost()

    @property
    def own(self) -> Cost:
        """What the study itself may spend."""
        return Cost(self.epsilon - self.described.epsilon, self.delta - self.described.delta)

    @property
    def expected_batch(self) -> float:
        return self.sample_rate * self.rows
