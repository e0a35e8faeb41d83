"""What all blocks of settings have in common."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

T = TypeVar("T")

Count = Annotated[int, Field(ge=1, lt=2**31)]
Positive = Annotated[float, Field(gt=0, le=1e30)]
NonNegative = Annotated[float, Field(ge=0, le=1e30)]


def expand_kind(value: Any) -> Any:
    """A bare word stands for {kind: word}, and a kind with a colon names a plug-in."""
    value = {"kind": value} if isinstance(value, str) else value
    if isinstance(value, dict) and ":" in str(value.get("kind")):
        return value | {"kind": "custom", "name": value["kind"]}
    return value


# A choice among variants is a mapping with a `kind`.
BY_KIND = Field(discriminator="kind")
BARE_KIND = BeforeValidator(expand_kind)


def added(default: T) -> T:
    """The default of a key that is newer than the first release. While it has that value, it is not written.

    So a run that uses nothing new has the plan that a released worker understands, and the same stress cells.
    """
    return Field(default=default, exclude_if=lambda value: bool(value == default))


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or all of them."""
    known = list(known)
    nearest = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Use one of: {', '.join(known)}."


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, populate_by_name=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and cls.model_config.get("extra") != "allow":
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in known and key not in cls.model_fields:
                    context = {"key": str(key), "advice": suggest(str(key), known)}
                    raise PydanticCustomError("unknown_key", "unknown key {key}. {advice}", context)
        return given

    def plain(self) -> dict[str, Any]:
        """The settings as JSON values, defaults included."""
        return self.model_dump(mode="json", by_alias=True)


class SettingError(Exception):
    """Settings that are each valid do not work together. `key` is the one to point at."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key
