"""Reads NumPy's NPZ files, after checking what their headers claim."""

import io
import math
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from steadfed_core.errors import InputError
from steadfed_core.settings.layout import Layout
from steadfed_runtime.text import read_bytes
from steadfed_worker.data import large
from steadfed_worker.data.arrays import MAX_VALUES, Arrays, Shape, as_arrays, in_one_shape

# Beyond this size, unpacked, a file may not be more than _MAX_INFLATION times its packed size.
_FREELY_INFLATED = 10**9
_MAX_INFLATION = 100
_MAX_HEADER = 10_012  # NumPy's own limit, which it checks only after reading whatever length is claimed


def read_npz(paths: Sequence[Path], shape: Shape | None, layout: Layout, *, with_labels: bool = True) -> list[Arrays]:
    return in_one_shape([as_arrays(path, _load(path), layout, with_labels=with_labels) for path in paths], shape)


def _load(path: Path) -> dict[str, NDArray[Any]]:
    try:
        plain = path.suffix.lower() != ".gz" and zipfile.is_zipfile(path)
        with zipfile.ZipFile(path if plain else io.BytesIO(read_bytes(path, _FREELY_INFLATED))) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            members = [member for member in members if not member.filename.startswith("__MACOSX/")]
            for member in members:
                _check_header(path, archive, member)
            _check_size(path, sum(member.file_size for member in members))
            return {member.filename.removesuffix(".npy"): _read(archive, member) for member in members}
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{path} does not fit in this machine's memory. Use fewer rows, or a smaller dtype.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, TokenError, OverflowError):
        raise InputError(f"{path} is not a whole NPZ file. Save it with numpy.savez(path, x=..., y=...).") from None


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether it is stored by columns, and the dtype."""
    return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as file:
        if large.fits(member.file_size):
            return large.counted(npy.read_array(file, allow_pickle=False), member.file_size)
        shape, by_columns, dtype = _header(file)
        values = large.empty(shape[::-1] if by_columns else shape, dtype)
        flat = values.reshape(-1)
        for block in large.blocks(flat):
            flat[block] = np.frombuffer(file.read(flat[block].nbytes), dtype).reshape(flat[block].shape)
        return values.T if by_columns else values


def _check_header(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # the others unpack without a bound
        raise InputError(f"{path} is packed in a way that NumPy never writes. Save it with numpy.savez_compressed.")
    with archive.open(member) as file:
        start = io.BytesIO(file.read(_MAX_HEADER))
    shape, _, dtype = _header(start)
    name, values = member.filename.removesuffix(".npy"), math.prod(shape)
    if dtype.hasobject:
        raise InputError(
            f"{path} cannot be read, since {name} holds Python objects, which are never loaded. "
            "Save numbers or fixed-width text with numpy.savez."
        )
    if max((*shape[:1], math.prod(shape[1:]))) > MAX_VALUES:
        raise InputError(
            f"{path}: {name} has {values:,} values, in more than {MAX_VALUES:,} rows or as many in a row. Use fewer."
        )
    if values * dtype.itemsize > member.file_size - start.tell():
        raise InputError(f"{path} is not a whole NPZ file: {name} has less data than its header says. Save it again.")


def _check_size(path: Path, unpacked: int) -> None:
    limit = max(_FREELY_INFLATED, _MAX_INFLATION * path.stat().st_size)
    if unpacked > limit:
        raise InputError(
            f"{path} unpacks to {unpacked / 1e6:,.0f} MB, over the limit of {limit / 1e6:,.0f} MB for a file of its "
            "size. Use fewer rows, or a smaller dtype."
        )
