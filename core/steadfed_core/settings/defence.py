"""The `defence` block."""

from typing import Annotated, Literal

from pydantic import Field

from steadfed_core.defences.pre import AnyPreAggregator
from steadfed_core.defences.rules import AnyRule
from steadfed_core.defences.rules.trimmed_mean import TrimmedMean
from steadfed_core.settings.base import Section, SettingError, added

Tolerated = Annotated[int, Field(ge=0)]


class Defence(Section):
    f: Tolerated = 0
    pre: list[AnyPreAggregator] = Field(default_factory=list)
    aggregator: AnyRule = TrimmedMean()
    full_f: Tolerated | None = None
    full_pre: list[AnyPreAggregator] | None = None
    over: Literal["cohort", "roster"] = "cohort"  # `roster` aggregates every client's last momentum
    reputation: bool = added(False)


def unfit_over_roster(reason: str, fix: str) -> SettingError:
    """The refusal of a setting that does not work with `over: roster`."""
    return SettingError(
        "defence.over",
        f"defence.over is roster, which aggregates every client's last momentum, but {reason}.\n"
        f"{fix}, or set defence.over to cohort.",
    )
