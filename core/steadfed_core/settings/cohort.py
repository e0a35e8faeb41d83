"""The `cohort` block: who is asked in a round, and for how long."""

from typing import Annotated

from pydantic import Field

from steadfed_core.settings.base import Count, Section, added


class Cohort(Section):
    size: Count | None = None
    groups: dict[str, Count] | None = Field(default=None, min_length=1)
    full_size: Count | None = None
    deadline: float = Field(default=60.0, gt=0, le=1e7)
    quorum: Count | None = None
    slow_factor: Annotated[float, Field(ge=2, le=1e6)] | None = added(None)
