"""What the reproductions share: their experiment files, seeds, tuning and tables."""

import math
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadfed import InputError
from steadfed._trials import Outcome, Trial, Trials
from steadfed_runtime.documents import Document

Settings = dict[str, Any]  # values by dotted key

SEEDS = (0, 1, 2)
ATTACK = "byzantine.0.attack"
RULE = "defence.aggregator"


@dataclass(frozen=True)
class Study:
    """`base` changes every run of the experiment file `name`."""

    trials: Trials
    data: Path
    device: str
    name: str = ""
    base: Settings | None = None

    def trial(self, settings: Settings, **how: Any) -> Trial:
        document = Document.read(Path(__file__).parent / "experiments" / f"{self.name}.yaml")
        for key, value in ({"evaluate_every": 10**6} | (self.base or {}) | settings).items():
            document.override(key, value)
        data = document.values["data"]
        for key in data.keys() & {"path", "test_path"}:
            if not (path := self.data / data[key]).exists():
                raise InputError(f"{path} does not exist. Check --data; docs/reproduction.md says how to fetch it.")
            data[key] = str(path)
        label = " ".join(f"{key}={value}" for key, value in (settings | how).items())
        return Trial(label=f"{self.name} {label}", experiment=document.values, device=self.device, **how)

    def _run(self, trials: Sequence[Trial]) -> list[Outcome]:
        def announce(trial: Trial, outcome: Outcome) -> None:
            print(f"{outcome.seconds:4.0f} s  {trial.label}: {outcome.mean}", file=sys.stderr, flush=True)

        return self.trials.run(trials, announce)

    def measure(self, cases: Sequence[Settings], **how: Any) -> list[list[Outcome]]:
        """Each case on every seed."""
        found = self._run([self.trial(case | {"seed": seed}, **how) for case in cases for seed in SEEDS])
        return [found[start : start + len(SEEDS)] for start in range(0, len(found), len(SEEDS))]

    def once(self, cases: Sequence[Settings], **how: Any) -> list[Outcome]:
        return self._run([self.trial(case | {"seed": SEEDS[0]}, **how) for case in cases])

    def climb(
        self, fixed: Settings, start: Settings, *, under: Sequence[Settings] = ({},), by: str = "accuracy"
    ) -> Settings:
        """Tunes each number of `start` in turn, by factors of 3, until neither neighbour is better.

        The score is the worst of the cases `under`, on the first seed's validation rows.
        """
        chosen, sign = dict(start), -1 if by == "accuracy" else 1
        for key in start:
            while True:
                near = [chosen | {key: _on_ladder(chosen[key] * factor, start[key])} for factor in (1, 1 / 3, 3)]
                found = self.once([fixed | case | each for each in near for case in under], validation=True)
                costs = [math.inf if each.mean is None else sign * each.mean for each in found]
                worst = [max(costs[first : first + len(under)]) for first in range(0, len(costs), len(under))]
                if (best := near[worst.index(min(worst))]) == chosen:
                    break
                chosen = best
        return chosen


def _on_ladder(value: float, start: float) -> float:
    """The nearest start·3^k, so that a step up and a step down lead back to the same run."""
    return float(f"{start * 3 ** round(math.log(value / start, 3)):.3g}")


def spread(values: Iterable[float | None], form: str) -> str:
    """The mean and the sample deviation over seeds."""
    values = list(values)
    finite = [value for value in values if value is not None]
    if len(finite) < len(values):
        return f"diverged on {len(values) - len(finite)} of {len(values)}"
    return f"{statistics.fmean(finite):{form}} ± {statistics.stdev(finite):{form}}"


def percent(outcomes: Sequence[Outcome]) -> str:
    return spread((None if each.mean is None else 100 * each.mean for each in outcomes), ".1f")


def table(title: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def show(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"`{key}` {value}" for key, value in settings.items())
