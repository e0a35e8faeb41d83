"""How to fine-tune a pretrained backbone. docs/pretrained.md gives the reason for each choice."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadfed._experiment.draft_learning import REPUTATION, LearningDraft
from steadfed._experiment.yaml_text import flow
from steadfed_core.errors import InputError
from steadfed_core.settings.model import Model
from steadfed_core.settings.pretrained import Pretrained
from steadfed_core.settings.schema import Schema
from steadfed_runtime.documents import Document
from steadfed_runtime.pretrained.files import files_named, located

FOR_TEXT, FOR_IMAGES = "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"

Named = str | Mapping[str, Any]  # a model's name or folder, or a value for `model.backbone`

_PASSES = 4
_ROUNDS = range(100, 2001)
_ROWS_IN_A_ROUND = 80
_SMALLEST_BATCH = 8

_TEMPLATE = """\
evaluate_every: {rounds}  # each evaluation passes over all rows
metrics: [{metrics}]  # the first is the headline
final_fit: true  # once they are scored, the test rows train too
model:
  backbone: {backbone}
  head: shared
  loss: {loss}
  safety_net: true  # a site keeps the federated model only as far as it beats the frozen one on its own rows
{threshold}\
method:
  kind: momentum
  lr: {lr:g}
  beta: 0.5
  batch_size: {batch_size}
  update_norm: 1.0
  optimizer: {{kind: adam, beta1: 0.7}}
  schedule: {{kind: cosine, warmup: 10}}
cohort: {{{size}deadline: 3600}}  # seconds; on a CPU, scoring a site's rows takes long
defence:
  f: {f}  # {tolerance}
  pre: [{steps[0]}]
  aggregator: {{kind: {steps[1]}}}
{reputation}\
"""


def backbone_named(named: Named, *, for_text: bool) -> Pretrained:
    """A bare name gets LoRA for text, and trains whole for images."""
    if isinstance(named, str):
        name = located(named, Path())
        named = {"kind": files_named(name).kind, "name": name, **({"lora": {}} if for_text else {})}
    backbone = Document.of("the backbone", {"backbone": named}).validate(Model).backbone
    assert isinstance(backbone, Pretrained)
    return backbone.model_copy(update={"name": located(backbone.name, Path())})


@dataclass(frozen=True)
class PretrainedDraft(LearningDraft):
    """`home` is the file's folder, from which that of a model is found."""

    backbone: Pretrained
    home: Path

    @property
    def _batch_size(self) -> int:
        return max(_SMALLEST_BATCH, _ROWS_IN_A_ROUND // self.cohort)

    @property
    def rounds(self) -> int:
        needed = _PASSES * self.rows // (self.cohort * self._batch_size)
        return min(_ROUNDS[-1], max(_ROUNDS[0], round(needed, -1)))

    def text(self) -> str:
        backbone = self.backbone.plain()
        if self.backbone.is_folder:
            path = Path(os.path.relpath(self.backbone.name, self.home.resolve())).as_posix()
            backbone["name"] = path if path.startswith("../") else f"./{path}"  # never to be taken for a Hub's name
        own = {
            "backbone": flow(backbone),
            "lr": 3e-4 if self.backbone.lora is None and self.backbone.train != [] else 4e-3,
            "batch_size": self._batch_size,
            "rounds": self.rounds,
            "reputation": REPUTATION * (self.sites > 2),
            "size": f"size: {self.cohort}, " * (self.cohort < self.sites),
        }
        return _TEMPLATE.format(**self._choices() | own)


def reads_text(named: Named | None, epsilon: float | None) -> bool | None:
    """None leaves it to the columns."""
    if epsilon is not None and named is not None:
        raise InputError(
            "--epsilon chooses settings for a linear model, so it takes no --backbone. Leave it out, and add a privacy "
            "block to the file: see docs/pretrained.md."
        )
    return False if epsilon is not None else True if named is not None else None


def for_text(learning: LearningDraft, schema: Schema, named: Named | None, out: Path) -> LearningDraft:
    """As it is, unless a column is text."""
    if not schema.texts:
        return learning
    return PretrainedDraft(**vars(learning), backbone=backbone_named(named or FOR_TEXT, for_text=True), home=out.parent)
