"""How a run's results stand beside the constant answer, which ignores every column."""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from steadfed_core.metrics import Metric
from steadfed_core.privacy.spent import REHEARSAL, sentence
from steadfed_core.settings.federation import Federation
from steadfed_runtime import events

Claims = Mapping[str, Mapping[str, Mapping[str, float]]]  # `metrics` and `constant`, then by metric, then by site


def beats(metric: Metric, result: float, constant: float) -> bool:
    """A tie does not, nor a difference of rounding."""
    return metric.merit(result) > metric.merit(constant) and not math.isclose(result, constant, rel_tol=1e-6)


@dataclass(frozen=True)
class Standing:
    """One metric, over the sites at which it is defined. A run of the first release has no `constants`."""

    metric: Metric
    scores: Mapping[str, float]
    constants: Mapping[str, float]
    is_mean: bool  # of the honest sites. Where nobody knows who they are, results are the median of all claims

    def _centre(self, values: Collection[float]) -> float | None:
        return (statistics.fmean if self.is_mean else statistics.median)(values) if values else None

    @property
    def result(self) -> float | None:
        return self._centre(self.scores.values())

    @property
    def worst(self) -> float | None:
        return self.metric.worst(self.scores.values())

    @property
    def _compared(self) -> list[str]:
        return [site for site in self.scores if site in self.constants]

    @property
    def constant(self) -> float | None:
        return self._centre([self.constants[site] for site in self._compared])

    @property
    def beats_constant(self) -> bool | None:
        result, constant = self._centre([self.scores[site] for site in self._compared]), self.constant
        return None if result is None or constant is None else beats(self.metric, result, constant)

    @property
    def sites_ahead(self) -> str:
        """At how many sites it beats the constant answer."""
        ahead = sum(beats(self.metric, self.scores[site], self.constants[site]) for site in self._compared)
        return f"{ahead} of {len(self._compared)}" if self._compared else ""


@dataclass(frozen=True)
class Caution:
    reason: str  # for programs: `no_better_than_constant`, `undefined` or `partly_defined`
    message: str


def standings(federation: Federation, claims: Claims, attackers: Collection[str] | None) -> list[Standing]:
    """The headline comes first. `attackers` is None if nobody knows them."""

    def honest(key: str, metric: Metric) -> dict[str, float]:
        return {site: value for site, value in claims[key].get(metric.name, {}).items() if site not in left_out}

    left_out = set(attackers or ())
    return [
        Standing(metric, honest("metrics", metric), honest("constant", metric), is_mean=attackers is not None)
        for metric in federation.measured
    ]


def final_standings(federation: Federation, summary: Mapping[str, Any]) -> list[Standing]:
    described = {"metrics": {federation.headline.name: summary["metric"]}, "constant": {}} | dict(summary)
    claims = {
        key: {name: found["per_client"] for name, found in described[key].items()} for key in ("metrics", "constant")
    }
    return standings(federation, claims, summary.get("byzantine"))


def cautions(federation: Federation, summary: Mapping[str, Any]) -> list[Caution]:
    """What a reader of a finished run's headline must be told."""
    found, headline = [], final_standings(federation, summary)[0]
    name, show = headline.metric.name, headline.metric.show
    sites = len(federation.names) - len(summary.get("byzantine", ())) - len(summary["metric"].get("unreported", ()))
    varied = "class" if federation.data.classes else "value of the target"
    needs = f"A site needs test rows, and for some metrics more than one {varied} among them."
    if headline.beats_constant is False:
        answer = "always naming the commonest class" if federation.data.classes else "always giving the mean"
        message = (
            f"The model does not beat the constant answer: its {name} is {show(headline.result)}, and {answer} "
            f"scores {show(headline.constant)}. {_advice(headline.metric)}"
        )
        found.append(Caution("no_better_than_constant", message))
    if not headline.scores and sites:
        found.append(Caution("undefined", f"No site measured {name}, so the run has no headline result. {needs}"))
    elif len(headline.scores) < sites:
        message = f"Only {len(headline.scores)} of {sites} sites measured {name}, and the result is theirs. {needs}"
        found.append(Caution("partly_defined", message))
    return found


def privacy_spent(summary: Mapping[str, Any]) -> str | None:
    """For a data owner. Only the lab, which runs rehearsals, knows who attacked."""
    if (privacy := summary.get("privacy")) is None:
        return None
    said = sentence("Each honest site", privacy["epsilon"], privacy["delta"])
    noisy = "The scores here have noise; each site has its exact ones."
    return f"{said} {REHEARSAL if 'byzantine' in summary else noisy}"


def _advice(metric: Metric) -> str:
    if metric.name == "accuracy":
        return "If a class is rare, accuracy hides what was learnt of it: set metrics to [auroc, recall, accuracy]."
    return "Check that the columns say something about the target, or train for more rounds."


def warn(found: Sequence[Caution]) -> None:
    for caution in found:
        events.warn("caution", caution.message, reason=caution.reason)
