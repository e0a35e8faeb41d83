"""What every site's data looks like. The coordinator knows this much of the data, and no more."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from steadfed_core.columns import Written, column_of
from steadfed_core.columns.base import Column, Input
from steadfed_core.columns.text import Text
from steadfed_core.settings.base import Count, Section, added
from steadfed_core.settings.layout import Layout
from steadfed_core.settings.notation import Notation

TaskName = Literal["classification", "regression"]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Deviation = Annotated[float, Field(gt=0)]
Power = Annotated[float, Field(ge=0.1, le=1)]

# A table's feature columns in order.
Columns = dict[str, Written]

# The labels; or to merge some, each class with the labels that belong to it.
Classes = list[str] | dict[str, Annotated[list[str], Field(min_length=1)]]


class Scaling(Section):
    """One mean and deviation for each entry of the input's first axis: a column, or a channel."""

    mean: list[float]
    deviation: list[Deviation]
    target_mean: float = 0.0
    target_deviation: Deviation = 1.0
    limit: list[Deviation | None] | None = added(None)  # for inputs that are held closer than the others


class Schema(Layout):
    task: TaskName
    target: str | None = None
    target_min: float | None = added(None)
    target_power: Power = added(1.0)
    classes: Classes | None = Field(default=None, min_length=2)
    columns: Columns | None = Field(default=None, min_length=1)
    notation: Notation | None = added(None)
    shape: list[Count] | None = Field(default=None, min_length=1)
    test_fraction: Fraction = 0.2
    standardize: bool = True
    scaling: Scaling | None = None  # unless it is given, the sites' summaries decide it

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.columns is None) == (self.shape is None):
            raise ValueError("give either columns (for tables) or shape (for arrays)")
        if self.columns is not None and self.target is None:
            raise ValueError("a table needs target, the name of the column to predict")
        if self.columns is not None and self.target in self.columns:
            raise ValueError(f"the target {self.target} is also among columns; remove it there")
        if (self.task == "classification") != (self.classes is not None):
            raise ValueError("classification needs the list of classes, and regression takes none")
        if self.classes is not None and (self.target_min is not None or self.target_power != 1):
            raise ValueError("target_min and target_power are for regression; remove them")
        labels = [label for group in self._groups for label in group]
        if len(set(labels)) < len(labels):
            raise ValueError("a label is listed twice in classes; remove one")
        width = self.input_shape[0]
        if self.scaling is not None and not len(self.scaling.mean) == len(self.scaling.deviation) == width:
            raise ValueError(f"scaling needs {width} means and {width} deviations")
        if self.scaling is not None and self.scaling.limit is not None and len(self.scaling.limit) != width:
            raise ValueError(f"scaling needs {width} limits, or none")
        return self

    @property
    def kinds(self) -> dict[str, Column]:
        """A table's columns as objects, however they were written."""
        return {name: column_of(written) for name, written in (self.columns or {}).items()}

    @property
    def inputs(self) -> list[Input]:
        """A table's inputs in order, each with its `name` and the `column` that it comes from."""
        return [each for name, kind in self.kinds.items() for each in kind.describe_inputs(name)]

    def with_scaling(self, agreed: Scaling | None) -> Self:
        """An input that has a deviation or a limit of its own keeps it."""
        if agreed is not None and self.columns is not None and agreed != self.scaling:
            inputs = self.inputs
            deviation = [each.deviation or found for each, found in zip(inputs, agreed.deviation, strict=True)]
            limit = [each.limit for each in inputs] if any(each.limit for each in inputs) else None
            mean = [0.0 if each.is_id else found for each, found in zip(inputs, agreed.mean, strict=True)]
            agreed = agreed.model_copy(update={"mean": mean, "deviation": deviation, "limit": limit})
        return self.model_copy(update={"scaling": agreed})

    @property
    def texts(self) -> list[str]:
        """The names of the text columns."""
        return [name for name, written in (self.columns or {}).items() if isinstance(written, Text)]

    def without_ids(self, x: NDArray[Any]) -> NDArray[Any]:
        """Unscaled inputs with 0 for each token, for whatever takes inputs to be quantities."""
        return np.where([each.is_id for each in self.inputs], 0.0, x) if self.texts else x

    @property
    def input_shape(self) -> tuple[int, ...]:
        """One example's shape as the backbone sees it: levels one-hot, image channels first."""
        if self.columns is not None:
            return (len(self.inputs),)
        return tuple(self.shape or ())

    @property
    def _groups(self) -> list[list[str]]:
        return list(self.classes.values()) if isinstance(self.classes, dict) else [[c] for c in self.classes or ()]

    @property
    def class_of_label(self) -> dict[str, int]:
        return {label: index for index, group in enumerate(self._groups) for label in group}

    @property
    def label_of_class(self) -> list[str]:
        """For each class, one label that stands for it."""
        return [group[0] for group in self._groups]

    @property
    def input_scaling(self) -> Scaling | None:
        return None if self.raw_inputs else self.scaling

    @property
    def awaits_scaling(self) -> bool:
        return self.standardize and self.scaling is None
