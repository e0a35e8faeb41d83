"""The part of `init`'s file that says how to learn: the metrics, the model, the method and the defence.

docs/your-data.md gives the reason for each choice.
"""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from steadfed._experiment.site_tables import SiteTables
from steadfed_core import scaling
from steadfed_core.settings.schema import Schema
from steadfed_worker.data.rows import IGNORING_TEXTS, Rows, encode
from steadfed_worker.data.summaries import Sites
from steadfed_worker.data.table import Table

Figures = tuple[float | None, NDArray[np.float64]]  # a site's, as `fit_figures` gives them

_LARGEST_COHORT = 200
_FILTERED = range(20, 65)  # cohorts in which `caf` can spare the replies that it drops, and is still quick
_JUDGED = 65  # sites, from which a reputation pays; among fewer, honest kinds of site can pass for a camp
_REPLIES = 9000  # in a whole run, which sets its length
_RARE = 0.2  # a class is rare below this share of the rows; among k classes, below 2/k times it
_FEW_ROWS = 50_000  # over the rows, a floor on the precision of the weights' prior
_ROWS_FITTED = 2000
_FEWEST_ROWS_FITTED = 10

REPUTATION = "  reputation: true  # sites that keep pulling together against the rest are left out\n"
_TEMPLATE = """\
metrics: [{metrics}]  # the first is the headline
final_fit: true  # once they are scored, the test rows train too
model:
  backbone: {{kind: mlp, widths: [64, 16], skip: true, site_means: true}}
  head: {{kind: shrink, batch_size: 64}}  # each site departs from the common head as far as its rows justify
  loss: {loss}
  l2: {l2:.2g}
  safety_net: true  # a site keeps the federated model only as far as it beats training alone
{threshold}\
method:
  kind: momentum
  lr: {lr:.2g}
  beta: 0.9
  batch_size: {batch_size}
  update_norm: 1.0
  optimizer: {{kind: adam, beta1: 0, epsilon: 0.003}}  # the sites already average their gradients
  schedule: {{kind: cosine, warmup: 10}}
{cohort}\
defence:
  f: {f}  # {tolerance}
  pre: [{steps[0]}]
  aggregator: {{kind: {steps[1]}}}
{reputation}\
"""


@dataclass(frozen=True)
class LearningDraft:
    """At a typical site, a linear model leaves `unexplained` of the target's variance, and classes have `shares`."""

    sites: int
    rows: int
    inputs: int
    unexplained: float
    shares: list[float] | None

    @classmethod
    def of(cls, sites: int, rows: int, schema: Schema, figures: Iterable[Figures]) -> Self:
        """The median site's figures count."""
        errors, shares = zip(*figures, strict=True)
        unexplained = statistics.median([error for error in errors if error is not None] or [1.0])
        typical = None if schema.classes is None else np.median(shares, axis=0).tolist()
        return cls(sites, rows, schema.input_shape[0], unexplained, typical)

    @property
    def cohort(self) -> int:
        return min(self.sites, _LARGEST_COHORT)

    @property
    def rounds(self) -> int:
        return min(500, max(100, _REPLIES // self.cohort))

    @property
    def rare_class(self) -> int | None:
        if self.shares is None or min(self.shares) * len(self.shares) / 2 >= _RARE:
            return None
        return self.shares.index(min(self.shares))

    @property
    def _l2(self) -> float:
        """A Gaussian prior's: the noise, times the prior's precision, over the rows.

        The precision grows with the inputs, whose effects add up, and as rows get too few to afford the hidden layers.
        """
        precision = max(self.inputs, 8, _FEW_ROWS / self.rows) * (2 / len(self.shares) if self.shares else 1)
        return min(0.1, max(0.02, self.unexplained) * precision / self.rows)

    @property
    def _metrics(self) -> str:
        if self.shares is None:
            return "rmse, r2, mae, mse"
        if len(self.shares) > 2:
            first = "accuracy, balanced_accuracy" if self.rare_class is None else "balanced_accuracy, accuracy"
            return f"{first}, f1, auroc, log_loss"
        if self.rare_class is None:
            return "accuracy, auroc, brier, log_loss, balanced_accuracy, f1"
        return "auroc, average_precision, brier, log_loss, recall, precision, f1, balanced_accuracy, accuracy"

    @property
    def _defence(self) -> tuple[str, str]:
        """The pre-aggregator, if any, and the rule."""
        if self.cohort in (3, 4):  # among so few, the median alone follows one site too closely
            return "{kind: nnm}", "geometric_median"
        if self.cohort in _FILTERED:
            return "{kind: arc}", "caf"
        return "", "geometric_median"

    def text(self) -> str:
        return _TEMPLATE.format(**self._choices())

    def _choices(self) -> dict[str, object]:
        cohort, sites = self.cohort, self.sites
        # Enough for a fifth of all who may join. Sampling needs a wider margin, so it is only for large rosters.
        f = min((cohort - 1) // 2, -(-cohort // 4) if cohort == sites else cohort * 3 // 10)
        seeks_rare = self.rare_class is not None and len(self.shares or ()) == 2
        return dict(  # noqa: C408
            metrics=self._metrics,
            loss="squared" if self.shares is None else "cross_entropy",
            l2=self._l2,
            threshold="  threshold: f1  # each site's, for the second class; or a probability such as 0.5\n"
            * seeks_rare,
            lr=min(0.03, 3 / self.inputs),  # a step moves every weight by up to this, and their effects add up
            batch_size=128 if self.rare_class is None else 256,
            cohort=""
            if cohort == sites
            else f"cohort: {{size: {cohort}}}  # of {sites} sites, drawn anew each round\n",
            f=f,
            steps=self._defence,
            reputation=REPUTATION * (sites >= _JUDGED),
            tolerance="how many of a round's replies may be lies" if f else "it takes three sites to outvote a liar",
        )


def draft_learning(sites: SiteTables, count: int, schema: Schema) -> LearningDraft:
    """Each of the `count` sites gives a few figures of its own rows."""

    def figures(table: Table, parts: Sites) -> list[Figures]:
        encoded, rng = encode(table, schema, IGNORING_TEXTS), np.random.default_rng(0)
        return [fit_figures(encoded, part, schema, rng) for part in parts]

    return LearningDraft.of(count, sum(map(len, sites.tables)), schema, sites.ask(figures).values())


def fit_figures(encoded: Rows, part: NDArray[np.intp], schema: Schema, rng: np.random.Generator) -> Figures:
    """Ridge regression's leave-one-out error over the targets' variance, if the rows can tell; and their means."""
    from sklearn.linear_model import RidgeCV

    rows = encoded.take(rng.permutation(part)[:_ROWS_FITTED])
    if schema.classes is None:
        wanted = scaling.scaled_target(rows.y, schema).astype(np.float64)[:, None]
    else:
        wanted = (rows.y[:, None] == np.arange(len(schema.classes))).astype(np.float64)
    variance, means = wanted.var(axis=0).mean(), wanted.mean(axis=0)
    if len(rows) < _FEWEST_ROWS_FITTED or not 0 < variance < np.inf:
        return None, means
    own = scaling.as_scaling(scaling.combine(scaling.summarise(rows.x, None)[None], 0))
    x = scaling.scaled_inputs(rows.x, schema.with_scaling(own).input_scaling).astype(np.float64)
    return min(1.0, -RidgeCV(len(rows) * np.logspace(-3, 1, 5)).fit(x, wanted).best_score_ / variance), means
