"""The files summary.json and report.html in a site's folder: did joining pay?"""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from steadfed_core.metrics import Metric
from steadfed_core.settings.federation import Plan
from steadfed_runtime import pages, storage
from steadfed_worker.diagnostics.record import Diagnostics
from steadfed_worker.privacy.record import Record
from steadfed_worker.report.learnt import Learnt

SUMMARY = "summary.json"
REPORT = "report.html"

Scores = dict[str, float]  # by metric, without those that the rows do not define or that are not finite


class Verdict(BaseModel, frozen=True, defer_build=True):
    """`metrics` are those of the model that the site keeps. `federated` differ from them only under the safety net."""

    round: int | None = None  # None unless the run's model was scored in it
    train_rows: int | None
    test_rows: int
    metrics: Scores
    federated: Scores
    alone: Scores
    constant: Scores
    margin: float | None  # two standard errors of the headline's difference between `metrics` and `alone`
    federated_weight: float | None  # None without the safety net
    held_out_rows: int = 0

    def standing(self, headline: Metric) -> Literal["better", "worse", "close"] | None:
        """The kept model's against training alone; None unless both were measured."""
        if headline.name not in self.metrics or headline.name not in self.alone:
            return None
        gain = headline.merit(self.metrics[headline.name] - self.alone[headline.name])
        return "close" if self.margin is None or abs(gain) <= self.margin else "better" if gain > 0 else "worse"

    def save(self, folder: Path, name: str, plan: Plan, diagnostics: Diagnostics, *, durable: bool) -> None:
        learnt = Learnt(plan.data, {name: diagnostics}, [], {})
        facts = {"name": name, "plan": plan, "verdict": self, "learnt": learnt, "privacy": Record.read(folder)}
        page = pages.render("steadfed_worker/report/site.html", **facts)
        storage.write_file(folder / REPORT, page, durable=durable, private=True)
        storage.write_json(folder / SUMMARY, self.model_dump(), durable=durable, private=True)
