"""What the sites have decided about one study, and how far it has come. The hub keeps it across restarts."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal, Self, get_args

from pydantic import BaseModel, ValidationError

from steadfed_runtime import storage

Stance = Literal["pending", "approved", "refused", "withdrawn", "failed"]
STANCES = get_args(Stance)


class Decisions(BaseModel):
    revision: int
    stances: dict[str, Stance] = {}
    reasons: dict[str, str] = {}
    started: bool = False
    finished_at_round: int | None = None

    @classmethod
    def read(cls, path: Path, revision: int, *, carry_over: bool = False) -> Self:
        """Those about another revision do not count, unless they are to `carry_over`."""
        try:
            stored = cls.model_validate(storage.read_json(path)) if path.exists() else cls(revision=revision)
        except ValidationError:
            raise storage.DamagedFileError(f"{path} is damaged. Delete it, and the sites will tell again.") from None
        if stored.revision == revision:
            return stored
        return cls(revision=revision, **(stored.model_dump(include={"stances", "reasons"}) if carry_over else {}))

    def write(self, path: Path) -> None:
        storage.write_json(path, self.model_dump())

    def among(self, sites: Collection[str], stance: Stance) -> list[str]:
        return [site for site in sites if self.stances.get(site, "pending") == stance]
