"""Refuses combinations of settings that cannot work, before anything starts. Each variant adds its own rules."""

from collections import Counter

from steadfed_core.defences.pipeline import describe, points_left, vectors_needed
from steadfed_core.errors import listing
from steadfed_core.methods.values import RoundKind
from steadfed_core.problems import problem_of
from steadfed_core.settings.base import SettingError, suggest
from steadfed_core.settings.defence import unfit_over_roster
from steadfed_core.settings.federation import Federation, Stage
from steadfed_core.settings.model import Model
from steadfed_core.settings.pretrained import Pretrained, Transformer
from steadfed_core.settings.schema import Schema


def check(federation: Federation) -> None:
    _check_model(federation.model, federation.data)
    _check_cohort(federation)
    _check_metrics(federation)
    federation.method.check(federation)
    if federation.defence.over == "roster" and federation.cohort.full_size is not None:
        raise unfit_over_roster("cohort.full_size leaves some out", "Remove cohort.full_size")
    roster = len(federation.names)
    _check_stage(federation.usual_stage(), roster, "defence.f", "cohort.size")
    if federation.has_full_rounds:
        _check_stage(federation.full_stage(), roster, "defence.full_f", "cohort.full_size")
    federation.compression.check(federation)
    _check_scattered_replies(federation)
    _check_patience(federation)
    if federation.privacy is not None:
        federation.privacy.check(federation.model, federation.method)
        federation.privacy.allowance(federation)


def _check_model(model: Model, data: Schema) -> None:
    model.head.check(model)
    problem_of(data, model).check()
    shape, backbone = data.input_shape, model.backbone
    if data.texts and not isinstance(backbone, Transformer):
        raise SettingError(
            "model.backbone",
            f"the column {data.texts[0]} is text, which model.backbone {backbone.kind} cannot read.\n"
            "Set it to {kind: transformer, name: NAME}, or leave the column out.",
        )
    if isinstance(backbone, Transformer) and not data.texts and len(shape) != 3:
        raise SettingError(
            "model.backbone",
            "a transformer reads text or images, and the data has neither.\n"
            "Make a column {kind: text} under data.columns, or set model.backbone to {kind: mlp}.",
        )
    if isinstance(backbone, Pretrained) and len(shape) == 3 and shape[0] > 4:
        raise SettingError(
            "model.backbone",
            f"a pretrained backbone takes images of 1 to 4 channels, but an example has shape {shape}.\n"
            "Check data.shape and data.channels.",
        )
    if model.needs_images and (len(shape) != 3 or min(shape[1:]) < 4):
        raise SettingError(
            "model.backbone",
            f"model.backbone {model.backbone.kind} needs images of at least 4×4, but an example has shape {shape}.\n"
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


def _check_metrics(federation: Federation) -> None:
    names, task = [metric.name for metric in federation.measured], federation.data.task
    for index, metric in enumerate(federation.measured):
        if task not in metric.tasks:
            raise SettingError(
                f"metrics.{index}",
                f"metrics lists {metric.name}, which is for {listing(metric.tasks)}, but the task is {task}.\n"
                f"Remove it, or use {federation.problem.default_metric.name}.",
            )
        if metric.name in names[:index]:
            raise SettingError(f"metrics.{index}", f"metrics lists {metric.name} twice.\nRemove one.")


def _check_patience(federation: Federation) -> None:
    if federation.patience is not None and federation.privacy is not None:
        raise SettingError(
            "patience",
            "patience needs each site's validation loss, which a private site does not give out.\nRemove patience.",
        )


def _check_stage(stage: Stage, roster: int, f_key: str, size_key: str) -> None:
    if stage.size >= stage.vectors_needed:
        if (most := stage.aggregator.largest_finishing_f(points_left(stage.pre, stage.size), stage.f)) < stage.f:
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


def _check_scattered_replies(federation: Federation) -> None:
    compression, stage = federation.compression, federation.aggregating_stage(RoundKind.MOMENTUM)
    if compression.is_scattered and stage.aggregator.votes_per_coordinate(stage.f):
        raise SettingError(
            "defence.aggregator",
            f"{stage.aggregator.kind} works per coordinate, but under {compression.kind} most replies are zero at any "
            "one coordinate, so it would return zero.\nSet defence.aggregator to a rule on whole vectors, such as caf.",
        )
