"""Writing files for people."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from steadfed_core.errors import InputError
from steadfed_runtime import storage
from steadfed_worker.data import cells


def check_output(out: Path, *inputs: Path) -> None:
    """An earlier result may be replaced, but never an input."""
    if out.is_dir() or any(out.exists() and given.exists() and out.samefile(given) for given in inputs):
        raise InputError(f"--out {out} is a folder or one of the inputs. Choose a new file.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder of --out {out}: {error.strerror}.") from None


def write_csv(out: Path, rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""

    def inert(cell: object) -> object:
        risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) and cells.number(cell) is None
        return f"'{cell}" if risky else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in rows)
    storage.write_file(out, text.getvalue())
