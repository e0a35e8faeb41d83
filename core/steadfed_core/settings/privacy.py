"""The `privacy` block."""

from typing import TYPE_CHECKING

from pydantic import Field

from steadfed_core.settings.base import Count, Section, SettingError

if TYPE_CHECKING:
    from steadfed_core.settings.federation import Federation


class Privacy(Section):
    """All that leaves a site in one run is (`epsilon`, `delta`)-differentially private for any one of its rows."""

    epsilon: float = Field(ge=0.01, le=1000)
    delta: float = Field(default=1e-5, ge=1e-12, le=0.01)
    clip: float = Field(default=1.0, ge=1e-6, le=1e6)  # the longest that one row's gradient may be

    def allowance(self, federation: "Federation") -> "Allowance":
        return Allowance(**self.plain(), steps=federation.rounds)

    def check(self, federation: "Federation") -> None:
        raise SettingError("privacy", "privacy is not available yet.\nRemove it.")


class Allowance(Privacy):
    """What a plan says of privacy. A site fits its noise to these counts, and answers no more than they allow."""

    steps: Count  # noisy gradients
