"""A column of prose, as the ids that a pretrained model's own tokeniser gives it."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from steadfed_core.columns.base import Cells, Column, Input, Values

PADDING = -1


class Text(Column):
    kind: Literal["text"] = "text"
    tokens: int = Field(default=128, ge=4, le=8192)  # a longer text loses its end

    @property
    def raw_width(self) -> int:
        return self.tokens

    def read(self, cells: Cells) -> NDArray[np.float64]:
        return cells.tokens(self.tokens)

    def inputs(self, raw: Values, xp: Any) -> Values:
        return raw

    def describe_inputs(self, name: str) -> list[Input]:
        return [Input(name, f"token {place + 1}", 1.0, 2.0**24, is_id=True) for place in range(self.tokens)]

    @property
    def raw_form(self) -> str:
        return f"{self.tokens} values: the ids from the backbone's tokeniser, truncated, and then {PADDING}"
