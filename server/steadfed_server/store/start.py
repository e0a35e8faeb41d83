"""`start_from`: a finished run's weights and scaling, and whether they fit the new run."""

from pathlib import Path

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor

from steadfed_core.errors import InputError, listing
from steadfed_core.models.shared import SharedModel
from steadfed_core.scaling import Summary
from steadfed_core.settings.federation import Federation, Plan
from steadfed_core.settings.schema import Schema
from steadfed_runtime import events, storage
from steadfed_runtime.documents import changed_keys
from steadfed_runtime.models import shared_model

_ONLY_HOW_IT_IS_READ = ("notation", "test_fraction", "scaling")


def check_start(model: Path, federation: Federation) -> None:
    """Raises InputError if the model in that file does not fit."""
    folder, (weights, plan) = model.parent, _read(model)
    if differing := _differences(plan.data, federation.data):
        raise InputError(
            f"start_from: {folder} was trained on other data settings: {listing(differing)}.\n"
            "Give this run the columns and classes that are under settings.schema in its coordinator/run.json."
        )
    shared = shared_model(federation.model, federation.data, federation.seed, torch.device("cpu"))
    ours, theirs = ({name: tuple(each.shape) for name, each in of.items()} for of in (shared.named(shared.x), weights))
    if (unlike := changed_keys(theirs, ours)) or plan.model.backbone != federation.plan("").model.backbone:
        raise InputError(
            f"start_from: {folder} has another model: it differs in {listing(unlike or ['model.backbone'], 3)}.\n"
            "Give this run the same model.backbone, and a shared head only if that one had one."
        )
    if plan.fingerprint != shared.fingerprint or plan.frozen_hash not in (None, shared.frozen_hash):
        raise InputError(
            f"start_from: the backbone of {folder} has other frozen parameters.\nUse the same code, options and seed."
        )
    if why := _why_held_out_rows_may_be_known(plan, federation.plan("")):
        events.warn(
            "note",
            f"{folder} had {why}, so it may have trained on rows that this run holds out. If the sites have the same "
            "rows as then, those rows will flatter the model",
        )


def _why_held_out_rows_may_be_known(old: Plan, new: Plan) -> str | None:
    if old.test_rows_join_after is not None:
        return "final_fit"
    if (old.seed, old.data.test_fraction) != (new.seed, new.data.test_fraction):
        return "another seed or test_fraction"
    if (new.validates or new.model.safety_net) and not (old.validates or old.model.safety_net):
        return "neither patience nor the safety net"
    return None


def load_start(model: Path, shared: SharedModel, data: Schema) -> tuple[Tensor, Summary | None]:
    """The first `x`, and the scaling if the sites have to be sent it."""
    weights, plan = _read(model)
    x = torch.cat([torch.tensor(weights[name]).flatten() for name in shared.named(shared.x)]).to(shared.x)
    if (known := plan.data.scaling) is None or not data.awaits_scaling:
        return x, None
    return x, np.array([[*known.mean, known.target_mean], [*known.deviation, known.target_deviation]])


def _read(path: Path) -> tuple[dict[str, storage.Array], Plan]:
    weights, facts = storage.read_tensors(path)
    try:
        plan = Plan.model_validate(facts.get("plan"))
    except ValidationError:
        raise InputError(f"start_from: {path} is not a model that this release can read. Upgrade steadfed.") from None
    return weights, plan


def _differences(old: Schema, new: Schema) -> list[str]:
    """In what the model's inputs and outputs mean."""
    before, now = ({k: v for k, v in each.plain().items() if k not in _ONLY_HOW_IT_IS_READ} for each in (old, new))
    if not new.awaits_scaling and old.scaling != new.scaling:
        return [*changed_keys(before, now), "scaling"]
    is_reordered = (old.inputs, old.label_of_class) != (new.inputs, new.label_of_class)
    return changed_keys(before, now) or ["the order of the columns or classes"] * is_reordered
