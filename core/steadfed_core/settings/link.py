"""How good or bad one client's link is made to be."""

from typing import Self

from pydantic import Field, model_validator

from steadfed_core.settings.base import NonNegative, Positive, Section


class Outage(Section):
    """In seconds from the client's first connection."""

    at: NonNegative
    seconds: Positive
    every: Positive | None = None

    @model_validator(mode="after")
    def _ends(self) -> Self:
        if self.every is not None and self.every <= self.seconds:
            raise ValueError("every must be larger than seconds, or the outage never ends")
        return self

    def remaining(self, elapsed: float) -> float:
        into = elapsed - self.at
        return 0.0 if into < 0 else max(0.0, self.seconds - (into % self.every if self.every else into))


class LinkProfile(Section):
    """Delay, jitter and bandwidth apply to each direction."""

    delay_ms: NonNegative = 0.0
    jitter_ms: NonNegative = 0.0
    mbit_per_s: Positive | None = None
    outages: list[Outage] = Field(default_factory=list)
