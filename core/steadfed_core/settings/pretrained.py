"""A pretrained backbone, by its name on the Hugging Face Hub or by its folder."""

import re
from pathlib import PurePath
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from steadfed_core.errors import InputError
from steadfed_core.settings.base import Count, Positive, Section, added


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", name, re.ASCII)) and ".." not in name


class Lora(Section):
    """Source: Hu and others, ICLR 2022. An adapter's product counts `alpha / rank` times; by default twice."""

    rank: int = Field(default=8, ge=1, le=1024)
    alpha: Positive | None = added(None)
    layers: list[str] | None = added(None)


class Pretrained(Section):
    """Once a settings file is read, a folder's `name` is absolute. A plan has no name for one."""

    kind: str
    name: str = Field(max_length=4096)
    revision: str | None = Field(default=None, pattern=r"^\w[\w.-]{0,99}$", exclude_if=lambda value: value is None)
    lora: Lora | None = added(None)
    train: list[str] | None = added(None)  # the layers that train themselves; by default all, or under `lora` none
    frozen_type: Literal["float32", "bfloat16"] = added("float32")
    size: Count | None = added(None)  # the side of the images that it sees, if not its own
    white: Positive = added(255.0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.size is not None and not 8 <= self.size <= 2048:
            raise ValueError("size must be from 8 to 2048")
        return self

    @property
    def is_folder(self) -> bool:
        return PurePath(self.name).is_absolute()

    @property
    def can_be_fetched(self) -> bool:
        return is_hub_name(self.name)

    @property
    def repository(self) -> str:
        return self.name

    def for_sites(self) -> Self:
        """A site reads no path that the coordinator names."""
        return self.model_copy(update={"name": ""}) if self.is_folder else self

    def check_pixels(self, x: NDArray[Any], where: str, *, by_row: bool = False) -> None:
        """Images on another scale would train and predict without a word, and badly.

        `by_row` lets a narrow range pass: one image may well be flat, so only all of them together can show it.
        """
        if x.ndim != 4 or not x.size:
            return
        low, high, white = float(np.fmin.reduce(x, None)), float(np.fmax.reduce(x, None)), self.white
        is_narrow = not by_row and x.dtype.kind == "f" and 0 < high - low < white / 25
        if low < -white / 4 or high > 2 * white or is_narrow:
            raise InputError(
                f"{where} has pixels from {low:.3g} to {high:.3g}, but the backbone takes them from 0 to {white:g} "
                "and normalises them itself. Give it plain pixels, and set model.backbone.white to the value of white."
            )


class Timm(Pretrained):
    kind: Literal["timm"] = "timm"

    @property
    def repository(self) -> str:
        return self.name if "/" in self.name else f"timm/{self.name}"


class Transformer(Pretrained):
    kind: Literal["transformer"] = "transformer"
