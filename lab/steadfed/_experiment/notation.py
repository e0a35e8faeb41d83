"""Settles once, for all of an experiment's tables, how their numbers are written."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from steadfed_core.settings.notation import Notation
from steadfed_worker.data import cells
from steadfed_worker.data.decimal_marks import Evidence, common_mark
from steadfed_worker.data.header import value_of
from steadfed_worker.data.table import Table
from steadfed_worker.data.table_formats import number_columns

_SAMPLE = 1000  # rows of each table
_MOST_LEVELS = 10


def settle(
    tables: Sequence[Table], given: Notation | None, numeric: Collection[str] | None, *, eager: bool = False
) -> list[Table]:
    """The tables, each with the one notation. `numeric` are the columns that hold numbers, if that is known.

    If it is not, a column of `5 mg` and `10 mg` stays a list of levels, unless the guess is to be `eager`.
    """
    given = given or Notation()
    tables = [replace(table, numeric=numeric) for table in tables]
    names = (
        {cells.fold(name): name for table in tables for name in table.names}.values() if numeric is None else numeric
    )
    settled = set(map(cells.fold, given.units))
    units = {
        name: unit
        for name in names
        if cells.fold(name) not in settled and (unit := _unit(tables, name, sure=numeric is not None, eager=eager))
    }
    decimal = given.decimal or common_mark((_evidence(table), table.separator) for table in tables)
    notation = Notation(decimal=decimal, units=units | given.units, header=given.header)
    return [replace(table, notation=notation) for table in tables]


def _evidence(table: Table) -> Evidence:
    """Columns that are not used count only where the others leave a doubt."""
    unclear = table.evidence.mark is None and table.evidence.doubt and table.separator != ","
    return table.all_evidence if unclear else table.evidence


def for_schema(tables: Sequence[Table], columns: Mapping[str, object], numeric_target: str | None) -> Notation | None:
    """What the sites need of the settled tables' notation; None if it is the plain one."""
    units = {name: unit for name in number_columns(columns, numeric_target) if (unit := tables[0].unit(name))}
    notation = tables[0].notation.model_copy(update={"units": units})
    return notation if notation.plain() else None


def _unit(tables: Sequence[Table], name: str, *, sure: bool, eager: bool) -> str:
    """The unit of most cells in some table, if the column is one of numbers."""
    units: Counter[str] = Counter()
    values: set[float] = set()
    strays = 0
    for table in (table for table in tables if table.has(name)):
        sample = table.column(name)[:_SAMPLE]
        if not "".join(sample).strip("0123456789.,+-"):
            continue
        found: Counter[str | None] = Counter()
        for cell, count in Counter(sample).items():
            if (value := value_of(cell)) is not None:
                found[cells.split_unit(cell)[1]] += count
                values.add(value)
            elif not cells.is_missing(cell, among_numbers=True):
                found[None] += count
        strays += found[None]
        units.update(
            {unit: n for unit, n in found.items() if unit and (2 * n > found.total() or cells.is_currency(unit))}
        )
        strays += sum(n for unit, n in found.items() if unit and unit not in units)
    if not units:
        return ""
    unit, count = units.most_common(1)[0]
    is_sign, clean = unit == "%" or cells.is_currency(unit), not strays and len(units) == 1
    if eager:
        return unit if len(values) > 2 and (clean or (is_sign and count > strays)) else ""
    return unit if sure or (is_sign and clean and len(values) > _MOST_LEVELS) else ""
