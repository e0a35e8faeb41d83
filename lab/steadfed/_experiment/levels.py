"""Guesses whether a column that is mostly numbers holds levels all the same."""

import re
from collections import Counter
from collections.abc import Sequence

from steadfed_worker.data import cells
from steadfed_worker.data.header import value_of
from steadfed_worker.data.labels import has_leading_zero
from steadfed_worker.data.table import Table

_FEW_NUMBERS = 20
_CODE = re.compile(r"[a-z]{1,3}-?\d[\w.]*|\d+[a-z]{1,3}\d+|\d+[a-d]")
_CODE_SHARE = 0.02


def mixes_in_words(tables: Sequence[Table], name: str) -> bool:
    """Like 1, 2, 3+ and HIGH, or 250.1 and V58.6; unlike a measurement with a slip or a remark in it."""
    if not all(map(sum, zip(*(table.count_kinds(name) for table in tables), strict=True))):
        return False
    numbers: Counter[float] = Counter()
    words: Counter[str] = Counter()
    for table in tables:
        for cell, count in Counter(table.column(name)).items():
            if cells.split_unit(cell)[1] in ("", table.unit(name)) and (value := value_of(cell)) is not None:
                numbers[value] += count
            elif not cells.is_missing(cell, among_numbers=True):
                words[cells.fold(cell)] += count
    few = len(numbers) <= min(_FEW_NUMBERS, numbers.total() / 2) and words.total() > 1
    codes = [count for word, count in words.items() if _CODE.fullmatch(word)]
    return few or (len(codes) > 2 and sum(codes) >= _CODE_SHARE * numbers.total())


def has_codes(tables: Sequence[Table], name: str) -> bool:
    """Whether some table has one number both with and without leading zeros, like 038.9 and 38.9."""
    for table in tables:
        distinct = set(table.column(name))
        padded = {cells.label(cell, table.decimal) for cell in distinct if has_leading_zero(cell)}
        if padded and padded & {cells.code(cell, table.decimal) for cell in distinct}:
            return True
    return False
