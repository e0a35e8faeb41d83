"""The `privacy` block."""

from typing import TYPE_CHECKING

from pydantic import Field

from steadfed_core.methods.base import Method
from steadfed_core.methods.values import RoundKind
from steadfed_core.settings.base import Section, SettingError
from steadfed_core.settings.model import Mlp, Model

if TYPE_CHECKING:
    from steadfed_core.settings.federation import Federation

LEAST_EPSILON, MOST_EPSILON = 0.05, 100
MOST_STEPS = 100_000  # the accountant's work grows with them
_SURE = 0.999  # that a sampled site is asked no more often than it allows for


class Privacy(Section):
    """All that leaves a site in one run is (`epsilon`, `delta`)-differentially private for any one of its rows."""

    epsilon: float = Field(ge=LEAST_EPSILON, le=MOST_EPSILON)
    delta: float = Field(default=1e-5, ge=1e-10, le=1e-3)
    clip: float = Field(default=1.0, ge=1e-3, le=1e6)  # the longest that one row's gradient may be

    def allowance(self, federation: "Federation") -> "Allowance":
        steps = _most_rounds(federation) * getattr(federation.method, "local_steps", 1)
        if steps > MOST_STEPS:
            raise SettingError(
                "rounds", f"a site would take {steps} private steps, but the most is {MOST_STEPS}.\nLower rounds."
            )
        scores = (federation.scored_round - 1) // (federation.evaluate_every or max(1, federation.rounds // 10))
        return Allowance(**self.plain(), steps=steps, scores=min(scores, MOST_STEPS))

    def check(self, model: Model, method: Method) -> None:
        """Raises SettingError for what no noise would cover. A site asks this too."""
        if not model.head.has_common:
            raise SettingError(
                "model.head",
                f"a {model.head.kind} head is fitted to a site's rows, so one row would move every other row's "
                "gradient, which privacy cannot bound.\n"
                "Set model.head to shrink, which each site fits after the private training.",
            )
        if isinstance(model.backbone, Mlp) and model.backbone.site_means:
            raise SettingError(
                "model.backbone.site_means",
                "site_means feeds the mean of a site's rows into every row's gradient, which privacy cannot bound.\n"
                "Remove it.",
            )
        if model.class_weights == "balanced":
            raise SettingError(
                "model.class_weights",
                "balanced class weights follow from a site's own labels, so one row would move every other row's "
                "gradient, which privacy cannot bound.\nGive the weights, as in {ill: 5}, or set model.threshold.",
            )
        if {RoundKind.FULL, RoundKind.DIFFERENCE} & set(method.kinds):
            raise SettingError(
                "method.kind",
                f"{method.kind} sends full gradients and differences on one batch, which the privacy account does not "
                "cover; and their noise would add up from one full round to the next.\nSet method.kind to momentum.",
            )


class Allowance(Privacy):
    """What a plan says of privacy. A site fits its noise to these counts, and answers no more than they allow."""

    steps: int = Field(ge=1, le=MOST_STEPS)  # noisy gradients
    scores: int = Field(ge=0, le=MOST_STEPS)  # evaluations before the last


def _most_rounds(federation: "Federation") -> int:
    """In which one site is asked: an opening round, and its share of the others."""
    groups, size = federation.cohort.groups, federation.usual_stage().size
    counts = [(groups[name], len(members)) for name, members in federation.roster.items()] if groups else []
    chance = max(count / members for count, members in counts or [(size, len(federation.names))])
    if chance >= 1:
        return federation.rounds
    from scipy.stats import binom

    return min(federation.rounds, 1 + int(binom.ppf(_SURE, federation.rounds, chance)))
