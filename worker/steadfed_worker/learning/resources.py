"""What the clients of one process share: the plan, one model, and files that several of them read."""

from collections.abc import Callable, Collection
from functools import cache, cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from steadfed_core.errors import InputError
from steadfed_core.models.shared import SharedModel
from steadfed_core.settings.federation import Plan
from steadfed_core.settings.plugin import Plugin
from steadfed_core.settings.pretrained import Pretrained
from steadfed_core.settings.schema import Schema
from steadfed_runtime.documents import Document
from steadfed_runtime.models import shared_model
from steadfed_worker.data.loading import read_site
from steadfed_worker.data.rows import Rows
from steadfed_worker.learning.examples import Examples
from steadfed_worker.learning.own_copy import own_copy
from steadfed_worker.learning.replica import Latest
from steadfed_worker.site import OwnCode

Split = tuple[Rows, Rows]  # training and test

_NO_CODE = OwnCode()


def with_own_backbone(plan: Plan, backbone: Plugin | str | None) -> Plan:
    """Which code runs, and which pretrained model is read, is this site's own choice. A `str` names the latter."""
    if isinstance(asked := plan.model.backbone, Pretrained):
        return _with_backbone(plan, own_copy(asked, plan.fingerprint, backbone))
    if isinstance(backbone, str):
        raise InputError(f"--backbone names a pretrained model, but this federation's backbone is {asked.kind}.")
    if not isinstance(plan.model.backbone, Plugin):
        if backbone is not None:
            raise InputError(f"this federation uses the built-in {plan.model.backbone.kind}. Leave out --backbone.")
        return plan
    if backbone is None:
        raise InputError(
            "this federation uses a custom backbone, and a site runs only code that it names itself. "
            "Get the code from the federation's operator, and pass --backbone package.module:name."
        )
    return _with_backbone(plan, backbone)


def _with_backbone(plan: Plan, backbone: Plugin | Pretrained) -> Plan:
    return plan.model_copy(update={"model": plan.model.model_copy(update={"backbone": backbone})})


def with_plugins(plan: Plan, named: Collection[str]) -> Plan:
    """The plan with its plug-in classes imported, provided that this site has `named` each of them itself."""
    if not plan.plugins:
        return plan
    if unnamed := [plugin.name for plugin in plan.plugins if plugin.name not in named]:
        raise InputError(
            f"this federation uses the plug-in {unnamed[0][:200]!r}, and a site runs only code that it names itself. "
            "Get the code from the federation's operator, and pass its name as --plugin."
        )
    return Document("the coordinator's settings", plan.plain()).validate(Plan, load_plugins=True)


def build_shared_model(plan: Plan, device: torch.device) -> SharedModel:
    shared = shared_model(plan.model, plan.data, plan.seed, device)
    if shared.fingerprint != plan.fingerprint or (plan.frozen_hash and plan.frozen_hash != shared.frozen_hash):
        raise InputError(
            "this backbone differs from the federation's in its parameters' names, shapes or frozen values. "
            "Pass --backbone with the same code and options as the coordinator's."
        )
    return shared


def untrained_backbone(plan: Plan, shared: SharedModel) -> SharedModel | None:
    """A second copy of it as it was built, if it is the site's own code or is pretrained."""
    return None if shared.custom is None and shared.pretrained is None else build_shared_model(plan, shared.device)


class SharedResources:
    def __init__(self, plan: Plan, device: torch.device, code: OwnCode = _NO_CODE) -> None:
        self.plan, self.device = with_own_backbone(with_plugins(plan, code.plugins), code.backbone), device
        self.shared = build_shared_model(self.plan, device)
        self.latest = Latest.at_first(self.plan, self.shared.x)
        self.untrained = cache(partial(untrained_backbone, self.plan, self.shared))
        self._read: dict[Path, Split] = {}
        self._examples: dict[int, tuple[Split, Schema, tuple[Examples, Examples]]] = {}

    @cached_property
    def initial_x(self) -> Tensor:
        return build_shared_model(self.plan, self.device).x

    def rows(self, path: Path, loader: Plugin | None, split: Callable[[Rows, Schema], Split]) -> Split:
        if path in self._read:
            return self._read[path]
        rows = read_site(path, self.plan.data, loader, self.plan.model)
        parts = split(rows, self.plan.data)
        if rows.is_train is not None:  # then the split is the same for every client
            self._read[path] = parts
        return parts

    def examples(self, parts: Split, plan: Plan) -> tuple[Examples, Examples]:
        if id(parts) not in self._examples or self._examples[id(parts)][1] != plan.data:
            made = Examples.of(parts[0], plan.problem, self.device), Examples.of(parts[1], plan.problem, self.device)
            self._examples[id(parts)] = parts, plan.data, made
        return self._examples[id(parts)][2]
