"""From the user's choices to the cells of a stress test, each checked before any runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from steadfed._experiment.settings import Experiment
from steadfed._experiment.setup import Setup, prepare
from steadfed._stress.coverage import shortfall, within_reach
from steadfed_byzantine.strategy import ATTACKS, Strategy
from steadfed_core.errors import InputError
from steadfed_core.settings.base import SettingError
from steadfed_runtime.documents import Document

NO_ATTACK = "none"
AS_IN_FILE = "file"

# Every attack on the learning, in each form that it asks to be tried in.
DEFAULT_ATTACKS = [
    {"kind": kind, **options} if options else kind
    for kind, attack in ATTACKS.members.items()
    for options in attack.stress_options(kind)
]


@dataclass(frozen=True)
class Choices:
    """Attacks and defences as they were typed. With no attacks, all that fit the data."""

    attacks: Sequence[Any]
    knowledge: Sequence[str]
    defences: Sequence[Any]
    shares: Sequence[float]
    seeds: Sequence[int]


@dataclass(frozen=True)
class Cell:
    defence: str
    share: float
    attack: str
    knowledge: str
    seed: int
    attackers: int
    experiment: dict[str, Any]
    needs_network: bool
    shortfall: str | None = None  # of the defence's f and full_f, at this share

    @property
    def label(self) -> str:
        attack = "no attack" if self.attack == NO_ATTACK else f"{self.attack} at {format_share(self.share)}"
        return f"{self.defence}, {attack}, seed {self.seed}"


def format_share(share: float) -> str:
    return f"{100 * share:.4g}%"


def build(setup: Setup, choices: Choices) -> list[Cell]:
    """Each defence also runs with no attackers. A seed's cells come together, so early results are complete."""
    strategies = _strategies(setup, choices)
    defences = _unique([_defence(setup, each) for each in choices.defences], "--defences")
    cases = [(0.0, NO_ATTACK, None), *((s, *each) for s in choices.shares for each in strategies.items())]
    cells = []
    for (name, changes), (share, attack, strategy) in product(defences.items(), cases):
        against = "no attackers" if strategy is None else f"{format_share(share)} attackers"
        document = Document.of(f"the defence {name} with {against}", setup.experiment.plain())
        for key, value in (changes | _attackers(setup, share, strategy) | {"controls": False}).items():
            document.override(key, value)
        document.overridden.clear()
        with document.locating():
            checked = _prepared(document.validate(Experiment, load_plugins=True), setup, share < max(choices.shares))
        network = bool(checked.links) or (strategy is not None and strategy.attack.needs_network)
        knowledge, count = strategy.knowledge if strategy else "", len(checked.strategies)
        short = shortfall(checked)
        cells += [
            Cell(name, share, attack, knowledge, seed, count, _for_seed(checked.experiment, seed), network, short)
            for seed in choices.seeds
        ]
    return sorted(cells, key=lambda cell: choices.seeds.index(cell.seed))


def _prepared(experiment: Experiment, setup: Setup, is_smaller: bool) -> Setup:
    """A defence that is sized for the largest share can need more clients than a smaller share has."""
    try:
        return prepare(experiment, like=setup)
    except SettingError:
        if not is_smaller:
            raise
    clients = len(setup.honest) + sum(block.clients for block in experiment.byzantine or [])
    return prepare(within_reach(experiment, clients), like=setup)


def _for_seed(experiment: Experiment, seed: int) -> dict[str, Any]:
    """Only the last round is evaluated, unless the file asks for more."""
    every = experiment.evaluate_every or (None if experiment.patience else experiment.rounds)
    return experiment.plain() | {"seed": seed, "evaluate_every": every}


def _unique(named: list[tuple[str, Any]], flag: str) -> dict[str, Any]:
    found = dict(named)
    if clash := [name for name, value in named if found[name] != value]:
        raise InputError(f"{flag} has two different entries named {clash[0]}. Rename one.")
    return found


def _label(choice: Any) -> str:
    if not isinstance(choice, dict):
        return (
            f"[{', '.join(map(_label, choice))}]" if isinstance(choice, list) else str(choice).replace("None", "null")
        )
    options = (f"{key}={_label(value)}" for key, value in choice.items() if key != "kind")
    return " ".join([*([str(choice["kind"])] if "kind" in choice else []), *options])


def _strategies(setup: Setup, choices: Choices) -> dict[str, Strategy]:
    named, lies = [], [block.summary for block in setup.experiment.byzantine or []]
    for choice, knowledge in product(choices.attacks or DEFAULT_ATTACKS, choices.knowledge):
        values = {"attack": choice, "knowledge": knowledge, "summary": lies[0] if lies else "honest"}
        strategy = Document.of("--attacks", values).validate(Strategy)
        if problem := strategy.unfit_for(setup.federation.data):
            if choices.attacks:
                raise InputError(f"--attacks: {problem}")
            continue
        if not strategy.model_copy(update={"knowledge": "all"}).colludes:  # knowledge changes nothing
            named.append((_label(choice), strategy.model_copy(update={"knowledge": "own"})))
        else:
            named.append((_label(choice) + (f" ({knowledge})" if len(choices.knowledge) > 1 else ""), strategy))
    return _unique(named, "--attacks")


def _defence(setup: Setup, choice: Any) -> tuple[str, dict[str, Any]]:
    """Its name, and its changes by dotted key."""
    if choice == AS_IN_FILE:
        defence = setup.federation.defence
        steps = [*defence.pre, defence.aggregator]
        return "+".join(getattr(step, "name", step.kind) for step in steps) + " (file)", {}
    if isinstance(choice, str):
        *pre, rule = re.split(r"\s*\+\s*", choice)
        return choice, {"defence.pre": pre, "defence.full_pre": None, "defence.aggregator": rule}
    if not isinstance(choice, dict) or "kind" in choice:
        raise InputError(
            f"--defences has {_label(choice)}. Write steps such as nnm+krum, or keys of the defence block, "
            "such as {aggregator: {kind: centered_clip, tau: 1}, f: 2}."
        )
    keys = {key: value for key, value in choice.items() if key != "name"}
    changes = {"method.clip" if key == "clip" else f"defence.{key}": value for key, value in keys.items()}
    return str(choice.get("name") or _label(keys)), changes


def _attackers(setup: Setup, share: float, strategy: Strategy | None) -> dict[str, Any]:
    """The honest clients stay. A cohort of everyone stays everyone, and a group of attackers gets its share."""

    def beside(honest: int) -> int:
        return 0 if strategy is None else max(1, round(honest * share / (1 - share)))

    cohort, count, group = setup.experiment.cohort, beside(len(setup.honest)), "default"
    changes: dict[str, Any] = {}
    if cohort.groups and (own := [name for name in cohort.groups if name != "default"]):
        if len(own) > 1:
            raise InputError("a stress test has one group of attackers. In cohort.groups, keep one beside default.")
        group, sampled = own[0], beside(cohort.groups["default"])
        count = sampled and max(sampled, len(setup.strategies))
        changes["cohort.groups"] = {"default": cohort.groups["default"]} | ({group: sampled} if sampled else {})
        changes["cohort.size"] = None
    for key, size in (("cohort.size", cohort.size), ("cohort.full_size", cohort.full_size)):
        if size is not None and size >= min(len(setup.rows), len(setup.honest) + count):
            changes[key] = None
    blocks = [] if strategy is None else [strategy.plain() | {"clients": count, "group": group}]
    return changes | {"byzantine": blocks}
