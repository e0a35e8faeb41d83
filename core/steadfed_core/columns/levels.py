"""A column written as the list of its levels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadfed_core.columns.base import Cells, Column, Input, Values, one_hot


class Levels(Column):
    """One indicator for each level, standardised like any number. A missing or unknown level sets none."""

    levels: list[str]

    def read(self, cells: Cells) -> NDArray[np.float64]:
        return cells.codes(self.levels, hashing=False)

    def inputs(self, raw: Values, xp: Any) -> Values:
        return one_hot(raw, len(self.levels), xp)

    def describe_inputs(self, name: str) -> list[Input]:
        return [Input(name, level) for level in self.levels]

    @property
    def raw_form(self) -> str:
        return "the level's index, from 0; NaN if missing or not listed"
