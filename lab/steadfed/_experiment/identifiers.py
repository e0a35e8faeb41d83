"""Guesses which columns name a row rather than describe it."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from steadfed_worker.data import cells
from steadfed_worker.data.table import Table

_IDENTIFIER = re.compile(r"(^|[\W_])(id|uuid|mrn|ssn|index|serial)([\W_]|$)|(^|[\W_])(no|nr|number|key)\.?$")


def is_identifier(tables: Sequence[Table], name: str, *, numeric: bool) -> bool:
    """Nearly every row has its own value; and for numbers, they are whole, and count up or are named so."""
    rows = sum(map(len, tables))
    distinct = sum(len(set(table.column(name))) for table in tables)
    named = bool(_IDENTIFIER.search(cells.fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))
    if rows < 10 or distinct < (0.5 if named else 0.95) * rows:
        return False
    if not numeric:
        return True
    parts = [values[~np.isnan(values)] for table in tables for values in [table.numbers(name)]]
    if not all((part == part.round()).all() for part in parts):
        return False
    steps = [b - a for part in parts for a, b in pairwise(np.sort(part).tolist())]
    return named or sum(step == 1 for step in steps) >= 0.9 * len(steps)
