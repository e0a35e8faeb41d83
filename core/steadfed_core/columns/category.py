"""A column of labels that are rare, or too many to list.

Hashing's source: Weinberger, Dasgupta, Langford, Smola and Attenberg, ICML 2009.
"""

import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from steadfed_core.columns.base import INDICATOR_DEVIATION, Cells, Column, Input, Values, middle, one_hot
from steadfed_core.settings.base import Section

MOST_REPORTED = 200  # levels in one site's summary
_CODES = 2**23  # so that float32 holds a code exactly
_PRIME = 2**31 - 1
_MULTIPLIERS = (506_952_113, 377_911_069)  # times a code, they stay exact in float64

ALWAYS_LISTED = 16
_COMMON_SHARE = 0.02  # of the rows; a level this common can be standardised like a number
_LISTED_SHARE = 0.005
_COVERAGE = 0.9
_ROWS_FOR_AN_INPUT = 20
_MOST_INPUTS = 96
_FEWEST_HASHED = 8


def code(label: str, listed: int) -> int:
    """The raw value of a label that is not among the `listed` levels. It is the same on every machine."""
    return listed + zlib.crc32(label.encode(errors="replace")) % _CODES


class LabelSummary(Section):
    """One site's commonest levels, each with its number of rows."""

    counts: dict[str, Annotated[int, Field(ge=1)]] = Field(min_length=1, max_length=MOST_REPORTED)
    others: int = Field(ge=0)  # rows with any further level

    @property
    def rows(self) -> int:
        return sum(self.counts.values()) + self.others


def mean_shares(sites: Sequence[LabelSummary]) -> dict[str, float]:
    """Each level's share of a site's rows, averaged over the sites, the commonest first. Every site weighs the same."""
    shares: dict[str, float] = {}
    for site in sites:
        rows = site.rows
        for level, count in site.counts.items():
            shares[level] = shares.get(level, 0.0) + count / rows / len(sites)
    return dict(sorted(shares.items(), key=lambda item: (-item[1], item[0])))


class Category(Column):
    """An indicator for each listed level. Any other label adds ±1 to two of the `hashed` inputs."""

    kind: Literal["category"] = "category"
    levels: list[str] = Field(default_factory=list)
    hashed: int = Field(default=64, ge=0, le=4096)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.levels and not self.hashed:
            raise ValueError("a category needs levels, or hashed above 0")
        if twice := [level for level, count in Counter(self.levels).items() if count > 1]:
            raise ValueError(f"the level {twice[0]} is listed twice; remove one")
        return self

    @classmethod
    def chosen(cls, sites: Sequence[LabelSummary]) -> "Category | list[str]":
        """A plain list if the levels are few and all common. Otherwise the commonest, and hashes for the rest."""
        shares = mean_shares(sites)
        rows = len(sites) * middle(site.rows for site in sites)
        complete = not any(site.others for site in sites)
        if complete and len(shares) <= ALWAYS_LISTED:
            return list(shares) if min(shares.values()) >= _COMMON_SHARE else cls(levels=list(shares), hashed=0)
        # Where one level such as `none` has most rows, the others are weighed among themselves.
        whole = min(1.0, max(2 * (1 - max(shares.values())), 1 / rows))
        listed, rest = [], 1.0
        for level, share in islice(shares.items(), _MOST_INPUTS - _FEWEST_HASHED):
            if rest < (1 - _COVERAGE) * whole or share < max(_LISTED_SHARE * whole, _ROWS_FOR_AN_INPUT / rows):
                break
            listed.append(level)
            rest -= share
        affordable = min(_MOST_INPUTS / whole, rows / _ROWS_FOR_AN_INPUT)
        hashed = max(_FEWEST_HASHED, min(round(rest * affordable), _MOST_INPUTS - len(listed)))
        if complete and len(shares) <= len(listed) + hashed:
            return cls(levels=list(shares), hashed=0)
        return cls(levels=listed, hashed=hashed)

    def read(self, cells: Cells) -> NDArray[np.float64]:
        return cells.codes(self.levels, hashing=self.hashed > 0)

    def inputs(self, raw: Values, xp: Any) -> Values:
        listed = one_hot(raw, len(self.levels), xp)
        if not self.hashed:
            return listed
        key = xp.where(raw >= len(self.levels), raw - len(self.levels), xp.nan)
        slots = [(key * multiplier) % _PRIME % (2 * self.hashed) for multiplier in _MULTIPLIERS]
        signed = sum(one_hot(slot, self.hashed, xp) - one_hot(slot - self.hashed, self.hashed, xp) for slot in slots)
        return xp.concat([listed, signed], axis=1)

    def describe_inputs(self, name: str) -> list[Input]:
        listed = [Input(name, level, INDICATOR_DEVIATION) for level in self.levels]
        return listed + [Input(name, f"hash {slot + 1}", 2 * INDICATOR_DEVIATION) for slot in range(self.hashed)]

    @property
    def raw_form(self) -> str:
        if not self.hashed:
            return "the level's index, from 0; NaN if missing or not listed"
        return (
            f"a listed level's index, from 0; for any other, {len(self.levels)} + zlib.crc32(label.encode()) % 2**23, "
            "where label is NFKC-normalised, case-folded and single-spaced, and a whole number has no decimals or "
            "leading zeros; NaN if missing"
        )
