"""What a run learnt: the honest sites' diagnostics added up, and the columns that the model was given."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from steadfed_core.errors import InputError, listing
from steadfed_core.settings.schema import Schema
from steadfed_runtime.documents import Document
from steadfed_worker.diagnostics.record import Diagnostics
from steadfed_worker.report import plots
from steadfed_worker.report.confusion import Confusion
from steadfed_worker.site import folder_name


@dataclass(frozen=True)
class UsedColumn:
    """`rise` is how much the squared error grows when it is shuffled, as a share of the error."""

    name: str
    inputs: str
    rise: float | None


@dataclass(frozen=True)
class Learnt:
    schema: Schema
    sites: dict[str, Diagnostics]
    unread: list[str]  # honest sites whose file is missing or damaged
    left_out: dict[str, str]

    @classmethod
    def read(cls, folder: Path, schema: Schema, honest: Sequence[str]) -> Self:
        sites, left_out = {}, dict[str, str]()
        for name in honest:
            with contextlib.suppress(InputError):
                sites[name] = Diagnostics.load(folder / "sites" / folder_name(name))
        with contextlib.suppress(InputError):  # a coordinator alone has no such file
            left_out = Document.read(folder / "experiment.yaml").values.get("data", {}).get("left_out") or {}
        return cls(schema, sites, [name for name in honest if name not in sites], left_out)

    @property
    def classes(self) -> list[str]:
        return list(self.schema.classes or ())

    @property
    def constant_answer(self) -> str:
        """In words."""
        answers = sorted({site.constant for site in self.sites.values()})
        if self.classes:
            names = listing((f"“{name}”" for index, name in enumerate(self.classes) if index in answers), 4)
            return "each site's commonest class in its training rows" + f" ({names})" * bool(answers)
        span = " to ".join(dict.fromkeys(f"{answer:.5g}" for answer in answers[:1] + answers[-1:]))
        return "each site's mean over its training rows" + f" ({span})" * bool(answers)

    @cached_property
    def confusion(self) -> Confusion | None:
        counts = Counter[tuple[int, int]]()
        for site in self.sites.values():
            counts.update({(truth, answer): rows for truth, answer, rows in site.confusion})
        return Confusion(self.classes, counts) if counts else None

    @cached_property
    def calibration(self) -> plots.Plot | None:
        bands = [site.calibration for site in self.sites.values() if site.calibration]
        return plots.calibration(bands) if bands else None

    @cached_property
    def residuals(self) -> list[plots.Plot]:
        """A pair counts for as many test rows as it stands for."""
        pairs = [(*pair, site.test_rows / len(site.pairs)) for site in self.sites.values() for pair in site.pairs]
        return [plots.against_prediction(pairs), plots.residuals(pairs)] if pairs else []

    @cached_property
    def columns(self) -> list[UsedColumn]:
        """The one that matters most comes first. Each site weighs as its test rows do."""
        error, shuffled = 0.0, defaultdict[str, float](float)
        for site in self.sites.values():
            if site.importance is not None:
                error += site.test_rows * site.importance.error
                for name, worse in site.importance.shuffled.items():
                    shuffled[name] += site.test_rows * worse
        used = []
        for name, kind in self.schema.kinds.items():
            parts = listing((each.part or "number" for each in kind.describe_inputs(name)), 4)
            used.append(UsedColumn(name, parts, shuffled[name] / error - 1 if error and name in shuffled else None))
        return sorted(used, key=lambda column: -(column.rise or 0))
