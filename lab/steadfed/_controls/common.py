"""The common model: the same federation, attackers and defence, with one shared head."""

import math
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from steadfed._controls.validation import for_validation
from steadfed._experiment.own_scores import final_scores
from steadfed._experiment.setup import Setup
from steadfed._launch import inprocess
from steadfed_byzantine.strategy import Strategy
from steadfed_core.errors import DivergedError
from steadfed_core.heads import SharedHead
from steadfed_core.settings.federation import Plan
from steadfed_runtime import events
from steadfed_server.store.run_folder import RunFolder

_FIRST_RATES = (1.0, 1 / 3, 3.0)
_MOST_RATES = 6


def common_model(setup: Setup, plan: Plan, device: str) -> tuple[dict[str, float], float | None]:
    """Each honest client's metric, and the learning rate. The grid grows while its edge is best."""
    validation = for_validation(setup)
    merit: dict[float, float] = {}
    rates = [plan.method.lr * factor for factor in _FIRST_RATES]
    while rates and len(merit) < _MOST_RATES:
        scores = _train(validation, plan, lr := rates.pop(0), device)
        merit[lr] = plan.headline.merit(statistics.fmean(scores.values())) if scores else -math.inf
        best = max(sorted(merit), key=merit.__getitem__)
        if not rates and best in (min(merit), max(merit)):
            rates.append(best / 3 if best == min(merit) else best * 3)
    for lr in sorted(merit, key=merit.__getitem__, reverse=True):
        if scores := _train(setup, plan, lr, device):
            return scores, lr
    return {}, None


def _train(setup: Setup, plan: Plan, lr: float, device: str) -> dict[str, float]:
    """Empty if it diverges. With no network here, attacks on the protocol become sign flips."""
    old = setup.federation
    head = old.model.head if isinstance(old.model.head, SharedHead) else SharedHead()
    changes = {
        "data": plan.data,
        "evaluate_every": old.evaluate_every if old.patience else old.rounds,
        "start_from": None,
        "model": old.model.model_copy(update={"head": head, "safety_net": False}),
        "method": old.method.model_copy(update={"lr": lr}),
    }
    strategies = {
        name: Strategy.model_validate({"attack": "sign_flip"}) if each.attack.needs_network else each
        for name, each in setup.strategies.items()
    }
    control = replace(setup, federation=old.model_copy(update=changes), strategies=strategies, resumable=False)
    with tempfile.TemporaryDirectory(prefix="steadfed-") as scratch, events.muted():
        out = Path(scratch, "run")
        RunFolder.create(out, control.federation, control.coordinator_secret)
        try:
            inprocess.launch(control, out, Path(scratch), device)
        except DivergedError:
            return {}
        claims = final_scores(control, out)["metric"]
    return {name: claims[name] for name in setup.honest if name in claims}
