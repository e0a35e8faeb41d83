"""A data owner's policy file, and what it rules out."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from steadfed_core.errors import listing
from steadfed_core.settings.base import Count, Positive, Section, added, suggest
from steadfed_core.settings.federation import Plan
from steadfed_core.settings.model import Backbone
from steadfed_core.settings.pretrained import Pretrained, is_hub_name
from steadfed_runtime.documents import Document
from steadfed_runtime.terminal import literal
from steadfed_worker.data.cells import fold

WEAKEST_EPSILON = 10.0  # without `max_epsilon`, noise for a larger one is not counted on to hide a row
_WILDCARDS = ("*", "all", "any", "none")


def _as_list(given: Any) -> Any:
    """One name needs no brackets, unless it could be taken for several or for a wildcard."""
    if isinstance(given, str) and (given.lower() in _WILDCARDS or set(given) & set(",;*")):
        raise ValueError("write a list of names, as in [age, sex]. To allow all, leave the key out; for none, write []")
    return [given] if isinstance(given, str) else given


def _known_model(kind: str) -> str:
    kinds = [each.model_fields["kind"].default for each in get_args(get_args(Backbone)[0])]
    if kind not in kinds and not ("/" in kind and is_hub_name(kind)):
        advice = f"{suggest(kind, kinds)} A pretrained one is written as timm/resnet18.a1_in1k"
        raise ValueError(f"there is no model {kind}. {advice}")
    return kind


Names = Annotated[list[str], BeforeValidator(_as_list)]
Models = Annotated[list[Annotated[str, AfterValidator(_known_model)]], BeforeValidator(_as_list)]


class Policy(Section):
    """A list that is left out sets no limit, and an empty one allows nothing."""

    format: Annotated[int, Field(ge=1, le=1)] = 1
    approve: Literal["manual", "auto"] = "manual"
    targets: Names | None = added(None)
    columns: Names | None = added(None)
    min_rows: Count = 5
    models: Models | None = added(None)
    max_epsilon: Positive | None = added(None)
    describe: bool = True  # whether it describes its table for `hub draft`

    @field_validator("targets", "columns", "models", "max_epsilon", mode="before")
    @classmethod
    def _not_blank(cls, given: Any) -> Any:
        if given is None:
            raise ValueError("it has no value, which could mean all or nothing. Fill it in, or remove the key")
        return given

    @field_validator("min_rows", mode="before")
    @classmethod
    def _plain_count(cls, given: Any) -> Any:
        if isinstance(given, str) and not given.isdecimal():  # 1.000 is a thousand to some
            raise ValueError("write a whole number in digits alone, such as 10")
        return given

    @classmethod
    def read(cls, path: Path) -> Self:
        return Document.read(path, example="approve: manual").validate(cls)

    def allows_column(self, name: str) -> bool:
        """Names match as they do when a table is read."""
        return self.columns is None or fold(name) in map(fold, self.columns)

    def allows_target(self, name: str) -> bool:
        """Without `targets`, only `columns` may be predicted; or any column could be had by making it the target."""
        return self.allows_column(name) if self.targets is None else fold(name) in map(fold, self.targets)

    @property
    def names_columns(self) -> bool:
        return self.targets is not None or self.columns is not None

    def names_model(self, plan: Plan) -> bool:
        """Whether it lists the plan's pretrained model by its own name."""
        backbone = plan.model.backbone
        return isinstance(backbone, Pretrained) and backbone.repository in (self.models or ())

    def objections(self, plan: Plan) -> Iterator[str]:
        """Each is made of the plan's words and a key's name, so that the coordinator may hear it."""
        data, backbone = plan.data, plan.model.backbone
        if self.names_columns and (data.columns is None or data.target is None):
            yield "it reads the data as arrays, so `targets` and `columns` could not be checked"
        if self.names_columns and data.notation is not None and data.notation.header is not None:
            yield "it names the table's columns itself, so `targets` and `columns` could not be checked"
        if data.target is not None and not self.allows_target(data.target):
            key = "columns" if self.targets is None else "targets"
            yield f"its target {literal(data.target)} is not among `{key}`"
        if outside := [literal(name) for name in data.columns or () if not self.allows_column(name)]:
            yield f"it reads {listing(outside)}, which `columns` does not list"
        if self.models is not None and backbone.kind not in self.models and not self.names_model(plan):
            name = literal(backbone.name) if isinstance(backbone, Pretrained) and backbone.name else backbone.kind
            yield f"its model, {name}, is not among `models`"
        yield from self._too_revealing(plan)

    def _too_revealing(self, plan: Plan) -> Iterator[str]:
        """Under privacy, noise takes the place of `min_rows`, whose checks would themselves tell of the rows."""
        if plan.privacy is None:
            if self.max_epsilon is not None:
                yield "it has no differential privacy, which `max_epsilon` requires"
            batch = min(plan.method.batch_size, getattr(plan.method, "full_batch_size", None) or self.min_rows)
            if batch < self.min_rows:
                yield f"it computes an update from {batch} row{'s' * (batch > 1)}, fewer than `min_rows`"
        elif self.max_epsilon is not None:
            if plan.privacy.epsilon > self.max_epsilon:
                yield f"its epsilon, {plan.privacy.epsilon:g}, is above `max_epsilon`"
        elif self.min_rows > 1 and plan.privacy.epsilon > WEAKEST_EPSILON:
            yield f"its epsilon is above {WEAKEST_EPSILON:g}, too weak for `min_rows` unless `max_epsilon` allows it"
