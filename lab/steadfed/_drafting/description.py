"""What a hub asks of a site in order to draft a study, and what the site answers. Neither end trusts the other's."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from steadfed_core.columns.choice import ColumnSummary
from steadfed_core.columns.target import TargetSummary
from steadfed_core.settings.base import Count, Section
from steadfed_core.settings.notation import DecimalMark
from steadfed_core.settings.privacy import LEAST_EPSILON, MOST_EPSILON
from steadfed_core.settings.schema import Classes, TaskName
from steadfed_worker.data import cells

MAX_QUESTION_BYTES = 2**16
MAX_ANSWER_BYTES = 2_000_000


def is_plain(text: str) -> bool:
    """Whether a name can be printed as it is, and comes back unchanged from a YAML file, even as a key."""
    return 0 < len(text) <= (120 if "“" in text else 200) and text.isprintable() and not _needs_surrogates(text)


def _needs_surrogates(text: str) -> bool:
    return "“" in text and max(text) > "\uffff"


def _plain(text: str) -> str:
    if not is_plain(text):
        raise ValueError("it is not plain text")
    return text


Plain = Annotated[str, AfterValidator(_plain)]


def _labels(classes: Classes | None) -> list[str]:
    return [label for group in classes.values() for label in group] if isinstance(classes, dict) else classes or []


class Question(Section):
    format: Literal[1] = 1
    target: str = Field(min_length=1)
    task: TaskName | None = None
    classes: Classes | None = Field(default=None, min_length=2)
    epsilon: float | None = Field(default=None, ge=LEAST_EPSILON, le=MOST_EPSILON)  # of the study, if it is private

    @property
    def labels(self) -> list[str]:
        """Those of `classes`."""
        return _labels(self.classes)

    @field_validator("classes")
    @classmethod
    def _each_label_once(cls, classes: Classes | None) -> Classes | None:
        if len(set(map(cells.code, listed := _labels(classes)))) < len(listed):
            raise ValueError("a label is listed twice; remove one")
        return classes


class ColumnDescription(Section):
    summary: ColumnSummary
    spellings: dict[str, str] = Field(default_factory=dict)  # of those of its labels that are written otherwise
    identifier: bool = False
    few_levels: bool = False  # whether all would be listed, with those that are held back
    unit: Annotated[Plain, Field(max_length=12)] | None = None
    missing_test: tuple[Annotated[float, Field(ge=0, le=1e9)], Count] | None = None  # against the target


class Description(Section):
    """Every count in it is rounded down to a multiple of the site's `min_rows`."""

    rows: Count
    task: TaskName  # as asked, or else as its own target suggests
    target: ColumnDescription
    tails: TargetSummary | None = None  # of a target that is numbers
    columns: dict[Plain, ColumnDescription]
    decimal: DecimalMark | None = None
    unexplained: Annotated[float, Field(ge=0, le=1)] | None = None  # of the target's variance, by a linear model


# A `date` needs no order; `dmy` and `mdy` allow only that one; an `ambiguous` one allows several.
Look = Literal["missing", "number", "unit", "label", "text", "date", "dmy", "mdy", "ambiguous"]
NoisyCount = Annotated[int, Field(gt=-(2**31), lt=2**31)]


class NoisyColumn(Section):
    looks: dict[Look, NoisyCount]
    known: dict[str, NoisyCount] = Field(default_factory=dict)  # labels that were asked about
    labels: dict[Plain, NoisyCount] = Field(default_factory=dict)  # others that stand out of the noise


class NoisyDescription(Section):
    target: NoisyColumn
    columns: dict[Plain, NoisyColumn]


class Refusal(StrEnum):
    """All that a hub hears of why a site gave no description. The site's own log says more."""

    QUESTION = "it did not understand the question"
    FORBIDDEN = "its policy allows no description"
    TARGET = "its policy does not allow that target"
    PRIVACY = "its policy requires differential privacy, which this description would not have. Pass --epsilon"
    BUDGET = "its privacy budget has no room for another description"
    FEW_ROWS = "it has too few rows"
    UNREADABLE = "it has no table with that column, or could not read it"
    TOO_LARGE = "its table has too many columns to describe"


class Answer(Section):
    format: Literal[1] = 1
    description: Description | None = None
    noisy: NoisyDescription | None = None
    refusal: Refusal | None = None
