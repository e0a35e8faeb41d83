"""What the cells' outcomes say of each defence: its worst case, and the share at which it breaks."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from steadfed._standing import beats
from steadfed._stress.grid import NO_ATTACK, Cell, format_share
from steadfed._trials import Outcome
from steadfed_core.metrics import Metric


@dataclass(frozen=True)
class Score:
    """One attack at one share, over the seeds. `mean` is None if any seed ended with no model."""

    metric: Metric
    attack: str
    share: float
    outcomes: Sequence[Outcome]

    @property
    def mean(self) -> float | None:
        values = [each.mean for each in self.outcomes if each.mean is not None]
        return statistics.fmean(values) if len(values) == len(self.outcomes) else None

    @property
    def constant(self) -> float | None:
        """What the constant answer scores on the same test rows. Cells of the first release do not say."""
        values = [each.constant for each in self.outcomes if each.constant is not None]
        return statistics.fmean(values) if len(values) == len(self.outcomes) else None

    @property
    def is_no_better_than_constant(self) -> bool:
        return self.mean is not None and self.constant is not None and not beats(self.metric, self.mean, self.constant)

    @property
    def merit(self) -> float:
        return -math.inf if self.mean is None else self.metric.merit(self.mean)

    @property
    def backdoor_success(self) -> float | None:
        rates = [each.backdoor_success for each in self.outcomes if each.backdoor_success is not None]
        return statistics.fmean(rates) if rates else None

    @property
    def text(self) -> str:
        if self.mean is None:
            if any(each.diverged for each in self.outcomes):
                return "diverged"
            if any(each.train_loss is None for each in self.outcomes):
                return "no model"
        return self.metric.show(self.mean)

    @property
    def cause(self) -> str:
        return "no attack" if self.attack == NO_ATTACK else f"{self.attack} at {format_share(self.share)}"


@dataclass(frozen=True)
class Finding:
    """`tolerance` is the loss, relative to `calm`, beyond which the defence counts as broken."""

    defence: str
    calm: Score
    scores: Sequence[Score]
    tolerance: float

    @property
    def worst(self) -> Score:
        return min(self.scores, key=lambda score: score.merit)

    @property
    def shares(self) -> list[float]:
        return sorted({score.share for score in self.scores})

    def at(self, share: float) -> list[Score]:
        return [score for score in self.scores if score.share == share]

    def worst_at(self, share: float) -> Score:
        return min(self.at(share), key=lambda score: score.merit)

    def loss(self, score: Score) -> float:
        if score.mean is None or self.calm.mean is None:
            return math.inf
        return (self.calm.merit - score.merit) / max(abs(self.calm.mean), 1e-12)

    @property
    def breaks_at(self) -> float | None:
        if self.calm.mean is None:
            return 0.0
        return next((share for share in self.shares if self.loss(self.worst_at(share)) > self.tolerance), None)

    @property
    def breaking(self) -> str:
        return f"not up to {format_share(self.shares[-1])}" if self.breaks_at is None else format_share(self.breaks_at)

    @property
    def backdoor_success(self) -> float | None:
        return max((rate for score in self.scores if (rate := score.backdoor_success) is not None), default=None)


def constant_of(findings: Sequence[Finding]) -> float | None:
    return next((each.calm.constant for each in findings if each.calm.constant is not None), None)


def beside_constant(findings: Sequence[Finding]) -> list[str]:
    """Sentences that give the constant answer's result, and name each defence that does not beat it."""
    if (constant := constant_of(findings)) is None:
        return []
    lines = [f"The constant answer scores {findings[0].calm.metric.show(constant)}."]
    for each in findings:
        if each.calm.is_no_better_than_constant:
            lines.append(f"With {each.defence}, the model does not beat it even with no attack.")
        elif each.worst.is_no_better_than_constant:
            lines.append(f"With {each.defence}, the model does not beat it under {each.worst.cause}.")
    return lines


def find(cells: Sequence[Cell], outcomes: Sequence[Outcome], metric: Metric, tolerance: float) -> list[Finding]:
    """The defence with the best worst case comes first."""
    grouped = defaultdict[str, dict[tuple[str, float], list[Outcome]]](dict)
    for cell, outcome in zip(cells, outcomes, strict=True):
        grouped[cell.defence].setdefault((cell.attack, cell.share), []).append(outcome)
    findings = []
    for defence, cases in grouped.items():
        scores = {key: Score(metric, *key, each) for key, each in cases.items()}
        findings.append(Finding(defence, scores.pop((NO_ATTACK, 0.0)), list(scores.values()), tolerance))
    return sorted(findings, key=lambda finding: finding.worst.merit, reverse=True)
