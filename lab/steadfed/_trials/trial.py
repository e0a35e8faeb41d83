"""What a throw-away run is asked to do, and what is kept of it."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

_NOT_ABOUT_ROWS = ("byzantine", "cohort", "compression", "defence", "method")


class Trial(BaseModel, frozen=True):
    label: str
    experiment: dict[str, Any]  # with absolute paths
    control: Literal["local_only", "frozen_backbone"] | None = None  # instead of the federation
    validation: bool = False  # score on some of the training rows, and never see the test rows
    transport: str = "inprocess"
    device: str = "auto"
    processes: int | None = None
    import_paths: list[Path] = []

    @cached_property
    def key(self) -> str:
        question = self.model_dump(mode="json", include={"experiment", "control", "validation", "transport"})
        return hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()[:24]

    @property
    def rows_key(self) -> str:
        """Trials that have the same deal out the same rows."""
        return json.dumps([self.experiment | dict.fromkeys(_NOT_ABOUT_ROWS), self.import_paths], default=str)


class Mark(BaseModel, frozen=True):
    """An evaluation. `replies` counts those asked for so far, by the kind of round."""

    round: int
    train_loss: float | None
    replies: dict[str, int]


class Outcome(BaseModel, frozen=True):
    """Over honest clients. `mean` is None if the run diverged, or ended with no score."""

    mean: float | None = None
    worst: float | None = None
    constant: float | None = None  # the mean that the constant answer gets
    train_loss: float | None = None
    backdoor_success: float | None = None
    diverged: bool = False
    failed_rounds: int | None = None
    bytes: int | None = None
    seconds: float = 0.0
    curve: list[Mark] = []
