"""Guesses which columns name a row rather than describe it."""

import re
from collections.abc import Sequence

import numpy as np

from steadfed_worker.data import cells
from steadfed_worker.data.table import Table

# These words leave little doubt.
_CLEARLY = re.compile(r"(^|[\W_])(id|uuid|guid|mrn|ssn)([\W_]|$)|^(index|serial|key|row)$|(patient|customer|user)id$")
# So do these in `patient number`, but not in `body mass index` or `platelet number`.
_PERHAPS = re.compile(r"(^|[\W_])(index|serial|no|nr|num|number|key)\.?$|#$")
_SUBJECT = re.compile(
    r"(^|[\W_])(patient|pat|subject|participant|case|record|rec|row|line|serial|sample|study|customer|client|account|"
    r"member|employee|student|order|invoice|policy|ticket|booking|claim|phone|card|ref|reference|hospital|nhs)[\W_]"
)


def words_of(name: str) -> str:
    return cells.fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def is_named_as_identifier(name: str) -> bool:
    words = words_of(name)
    return bool(_CLEARLY.search(words) or (_PERHAPS.search(words) and _SUBJECT.search(words)))


def is_identifier(tables: Sequence[Table], name: str, *, numeric: bool) -> bool:
    """Nearly every row has its own value; and for numbers, they are whole, and count up or are named so."""
    rows = sum(map(len, tables))
    distinct = sum(len(set(table.column(name))) for table in tables)
    hinted = bool(_PERHAPS.search(words_of(name)))
    named = is_named_as_identifier(name) or (hinted and not numeric)
    if rows < 10 or distinct < (0.5 if named else 0.95) * rows:
        return False
    if not numeric:
        return True
    parts = [values[~np.isnan(values)] for table in tables for values in [table.numbers(name)]]
    if tables[0].unit(name) or not all((part == part.round()).all() for part in parts):
        return False
    steps = np.concatenate([np.diff(np.sort(part)) for part in parts])
    # A measurement's values collide, unless they are spread far wider than there are rows.
    crowded = hinted and rows >= 100 and not (steps == 0).any() and bool(np.median(steps) < len(steps) / 20)
    return named or crowded or bool((steps == 1).sum() >= 0.9 * len(steps))
