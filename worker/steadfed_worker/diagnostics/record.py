"""The file diagnostics.json in a site's folder. Several sites' files add up, and reading one needs no torch."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt, PositiveInt, ValidationError

from steadfed_runtime import storage

DIAGNOSTICS = "diagnostics.json"


class Importance(BaseModel, frozen=True, allow_inf_nan=False, defer_build=True):
    """The mean squared error (for classes, of the probabilities): as it is, and with each column shuffled."""

    error: NonNegativeFloat
    shuffled: dict[str, NonNegativeFloat]


class Diagnostics(BaseModel, frozen=True, allow_inf_nan=False, defer_build=True):
    """Classes are given by their index."""

    train_rows: PositiveInt
    test_rows: NonNegativeInt
    constant: float  # the constant answer
    confusion: list[tuple[NonNegativeInt, NonNegativeInt, PositiveInt]] = []  # true class, answer, rows
    calibration: list[tuple[NonNegativeInt, float, float]] = []  # by band of probability: rows, expected, found
    pairs: list[tuple[float, float]] = []  # under regression, a sample of predictions with their targets
    importance: Importance | None = None

    def save(self, folder: Path, *, durable: bool) -> None:
        storage.write_json(folder / DIAGNOSTICS, self.model_dump(), durable=durable, private=True)

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            return cls.model_validate(storage.read_json(folder / DIAGNOSTICS))
        except ValidationError:
            raise storage.DamagedFileError(f"{folder / DIAGNOSTICS} is damaged.") from None
