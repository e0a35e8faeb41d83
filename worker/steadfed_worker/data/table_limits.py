"""How large a table may be."""

from pathlib import Path

from steadfed_core.errors import InputError

MAX_BYTES = 200_000_000
MAX_CELLS = 20_000_000


def too_large(path: Path, found: str) -> InputError:
    return InputError(
        f"{path} has {found}, but a table may have at most {MAX_BYTES / 1e6:.0f} MB and {MAX_CELLS:,} cells. "
        "Use fewer rows or columns, one table for each site, or an NPZ file."
    )


def check_cells(path: Path, count: int) -> None:
    if count > MAX_CELLS:
        raise too_large(path, f"{count:,} cells")


def check_text(path: Path, size: int) -> None:
    """A typed file stores a repeated text once, so its own size does not bound that of its cells."""
    if size > MAX_BYTES:
        raise too_large(path, f"{size / 1e6:,.0f} MB or more once unpacked")
