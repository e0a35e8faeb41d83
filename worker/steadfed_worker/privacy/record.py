"""privacy.json: what a site keeps for itself of a private study. Nothing here imports torch."""

from pathlib import Path
from typing import Self

from steadfed_core.errors import InputError
from steadfed_core.privacy.spent import REHEARSAL, Spent, sentence
from steadfed_core.settings.base import Section
from steadfed_runtime import storage

RECORD = "privacy.json"


class Record(Section):
    """`metrics`, `constant` and `train_loss` are exact, and are of the site's own model. They never leave it."""

    delta: float
    spent: Spent
    rehearsal: bool  # whether its secret follows from an experiment's seed
    metrics: dict[str, float] = {}  # noqa: RUF012
    constant: dict[str, float] = {}  # noqa: RUF012
    train_loss: float | None = None

    @property
    def statement(self) -> str:
        return sentence("In this study, this site", self.spent.epsilon, self.delta) + f" {REHEARSAL}" * self.rehearsal

    def save(self, folder: Path, *, durable: bool) -> None:
        storage.write_json(folder / RECORD, self.plain(), durable=durable)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (folder / RECORD).exists():
            return None
        return cls.model_validate({k: v for k, v in storage.read_json(folder / RECORD).items() if k != "format"})


def refuse_without_noise(folder: Path) -> None:
    """For a plan that has no privacy."""
    if (folder / RECORD).exists():
        raise InputError(
            f"{folder} joined this study with differential privacy, and the coordinator now asks for it without. "
            "Have it restore `privacy`, or start a new study."
        )
