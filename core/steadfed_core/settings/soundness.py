"""Refuses combinations of settings that cannot work, before anything starts."""

from collections import Counter

from steadfed_core.errors import listing
from steadfed_core.settings.base import SettingError, suggest
from steadfed_core.settings.defence import describe, largest_finishing_f, points_left, vectors_needed
from steadfed_core.settings.federation import Federation, Stage
from steadfed_core.settings.method import Marina, RandK
from steadfed_core.settings.model import Model
from steadfed_core.settings.schema import Schema


def check(federation: Federation) -> None:
    _check_model(federation.model, federation.data)
    _check_cohort(federation)
    if federation.defence.over == "roster":
        _check_over_roster(federation)
    roster = len(federation.names)
    _check_stage(federation.usual_stage(), roster, "defence.f", "cohort.size")
    if federation.has_full_rounds:
        _check_stage(federation.full_stage(), roster, "defence.full_f", "cohort.full_size")
    _check_compression(federation)


def _check_model(model: Model, data: Schema) -> None:
    head, backbone = model.head.kind, model.backbone.kind
    if head in ("ridge", "shrink") and model.loss != "squared":
        raise SettingError(
            "model.loss",
            f"model.loss is {model.loss}, but a {head} head has a closed form only for the squared loss.\n"
            "Set model.loss to squared, or model.head to {kind: sgd}.",
        )
    if head in ("ridge", "sgd") and backbone == "identity":
        raise SettingError(
            "model.backbone",
            f"model.backbone is identity and a {head} head is private, so there is nothing to share.\n"
            "Set model.head to {kind: shared}, or model.backbone to {kind: linear} or {kind: mlp}.",
        )
    if data.classes is None and model.loss != "squared":
        raise SettingError(
            "model.loss",
            f"model.loss is {model.loss}, which needs classes, but the task is regression.\nSet model.loss to squared.",
        )
    if model.loss == "logistic" and len(data.classes or ()) != 2:
        raise SettingError(
            "model.loss",
            f"model.loss is logistic, which is for two classes, but the data has {len(data.classes or ())}.\n"
            "Set model.loss to cross_entropy.",
        )
    shape = data.input_shape
    if backbone in ("cnn", "mnist_cnn", "resnet18") and (len(shape) != 3 or min(shape[1:]) < 4):
        raise SettingError(
            "model.backbone",
            f"model.backbone {backbone} needs images of at least 4×4, but an example has shape {shape}.\n"
            "Set model.backbone to {kind: mlp}.",
        )


def _check_cohort(federation: Federation) -> None:
    cohort, names = federation.cohort, federation.names
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SettingError("roster", f"roster lists {listing(repeated)} twice.\nList each client once.")
    for key, size in (("cohort.size", cohort.size), ("cohort.full_size", cohort.full_size)):
        if size is not None and size > len(names):
            raise SettingError(
                key,
                f"{key} is {size}, but the roster has {len(names)} clients.\n"
                f"Lower it to {len(names)} or less, or add clients.",
            )
    for group, count in (cohort.groups or {}).items():
        key = f"cohort.groups.{group}"
        if group not in federation.roster:
            raise SettingError(key, f"{key}: no client is in that group.\n{suggest(group, federation.roster)}")
        if count > (members := len(federation.roster[group])):
            raise SettingError(key, f"{key} is {count}, but the group has {members} clients.\nLower it.")
    if cohort.groups and (unsampled := [group for group in federation.roster if group not in cohort.groups]):
        raise SettingError(
            "cohort.groups",
            f"cohort.groups leaves out {listing(unsampled)}, whose clients would never be sampled.\n"
            "Give every group a count.",
        )
    stage = federation.usual_stage()
    if cohort.size not in (None, stage.size):
        raise SettingError(
            "cohort.size",
            f"cohort.size is {cohort.size}, but cohort.groups adds up to {stage.size}.\nRemove cohort.size.",
        )
    if stage.quorum > stage.size:
        raise SettingError(
            "cohort.quorum",
            f"cohort.quorum is {stage.quorum}, but a cohort has {stage.size} clients.\n"
            f"Lower it to {stage.size} or less.",
        )


def _check_over_roster(federation: Federation) -> None:
    for unfit, reason, fix in (
        (isinstance(federation.method, Marina), "marina has no momenta", "Set method.kind to momentum"),
        (isinstance(federation.compression, RandK), "randk sends only a part of one", "Use quantize or no compression"),
        (federation.cohort.full_size is not None, "cohort.full_size leaves some out", "Remove cohort.full_size"),
    ):
        if unfit:
            raise SettingError(
                "defence.over",
                f"defence.over is roster, which aggregates every client's last momentum, but {reason}.\n"
                f"{fix}, or set defence.over to cohort.",
            )


def _check_stage(stage: Stage, roster: int, f_key: str, size_key: str) -> None:
    if stage.size >= stage.vectors_needed:
        if (most := largest_finishing_f(stage.pre, stage.aggregator, stage.size, stage.f)) < stage.f:
            raise SettingError(
                f_key,
                f"{stage.aggregator.kind} searches subsets, and would take too long with {f_key} = {stage.f} "
                f"among {stage.size} replies.\nLower {f_key} to {most}, or use caf.",
            )
        return
    possible = [f for f in range(stage.size) if vectors_needed(stage.pre, stage.aggregator, f) <= stage.size]
    fixes = [f"Lower {f_key} to {max(possible)}" if possible else "Use another defence.aggregator"]
    if stage.vectors_needed <= roster:
        fixes.append(f"raise {size_key} to {stage.vectors_needed} or more (the roster has {roster} clients)")
    buckets = points_left(stage.pre, stage.size)
    if buckets < stage.size:
        fixes.append(f"take bucketing out of {f_key.removesuffix('f')}pre")
    raise SettingError(
        f_key,
        f"{describe(stage.pre, stage.aggregator)} with {f_key} = {stage.f} needs at least "
        f"{stage.vectors_needed} replies a round, but {size_key} is {stage.size}"
        f"{f', which makes {buckets} buckets' if buckets < stage.size else ''}.\n{', or '.join(fixes)}.",
    )


def _check_compression(federation: Federation) -> None:
    compression, stage = federation.compression, federation.usual_stage()
    rule = stage.aggregator.kind
    independent = isinstance(compression, RandK) and compression.ratio < 1 and not compression.shared_mask
    if independent and (rule == "median" or (rule in ("trimmed_mean", "mean_around_median", "bulyan") and stage.f)):
        raise SettingError(
            "compression.shared_mask",
            f"{rule} works per coordinate, but with independent randk masks most replies are zero at any "
            "one coordinate, so it would return zero.\nSet compression.shared_mask to true, or set "
            "defence.aggregator to a rule on whole vectors, such as geometric_median.",
        )
