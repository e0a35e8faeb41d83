"""Files that are either whole or absent, and tensor files that carry a version and a checksum."""

import contextlib
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from steadfed_core.errors import InputError, RunError

FORMAT = 1  # of every file that does not state its own among its facts

_MOST_RECYCLED = 2**23  # bytes
_CHECKPOINT = re.compile(r"checkpoint-(\d+)\.safetensors")

Array = NDArray[Any]
Arrays = Mapping[str, Array]


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explains a failure to write."""
    try:
        yield
    except (OSError, safetensors.SafetensorError) as error:
        raise RunError(
            f"cannot write {path}: {getattr(error, 'strerror', None) or error}. Earlier checkpoints are "
            "intact: free some space or fix the folder's permissions, then resume."
        ) from None


@contextlib.contextmanager
def _replacing(path: Path, *, durable: bool, private: bool) -> Iterator[Path]:
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            # Only if it must be: ext4 starts to flush a file that overwrites another, and deleting it then waits.
            if private:
                partial.touch(0o600)
            yield partial
            partial.chmod(0o600 if private else 0o644)
            if durable:
                _sync(partial)
            partial.replace(path)
        except BaseException:
            with contextlib.suppress(OSError):
                partial.unlink()
            raise
        if durable and os.name == "posix":
            _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_file(path: Path, content: str | bytes, *, durable: bool = True, private: bool = False) -> None:
    with _replacing(path, durable=durable, private=private) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, values: Mapping[str, Any], *, durable: bool = True, private: bool = False) -> None:
    text = json.dumps({"format": FORMAT, **values}, indent=2, allow_nan=False) + "\n"
    write_file(path, text, durable=durable, private=private)


class _Stored(dict[str, Any]):
    """A key that its reader needs, and that the file lacks, is damage."""

    path: Path

    def __missing__(self, key: str) -> NoReturn:
        raise DamagedFileError(f"{self.path} is damaged: it has no {key}. Restore it from a backup.")


def read_json(path: Path) -> dict[str, Any]:
    with _reading(path):
        values = _Stored(json.loads(path.read_bytes()))
        values.path = path
        _check_format(path, values)
    return values


def write_tensors(
    path: Path,
    arrays: Arrays,
    facts: Mapping[str, Any],
    *,
    durable: bool = True,
    private: bool = False,
    instead_of: Path | None = None,
) -> None:
    """`durable` also survives a power cut; without it, the file survives the death of the process.

    The file `instead_of` is deleted, even if the writing fails. If it can, the new one takes over its blocks.
    """
    arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    described = {"format": FORMAT, **facts}
    metadata = {"steadfed": json.dumps({**described, "checksum": _checksum(arrays, described)})}
    with _replacing(path, durable=durable, private=private) as partial:
        if instead_of is not None and _recycle(instead_of, partial):
            with partial.open("r+b") as file:
                file.write(safetensors.numpy.save(arrays, metadata))
                file.truncate()
        else:
            safetensors.numpy.save_file(arrays, partial, metadata)


def _recycle(old: Path, new: Path) -> bool:
    """Renames it, since overwriting takes half the time of making one file and deleting another. Or else deletes it.

    That is so for one that a backup links to, and for a large one, whose content would have to be copied in memory.
    """
    with contextlib.suppress(FileNotFoundError):
        found = old.lstat()
        if stat.S_ISREG(found.st_mode) and found.st_nlink == 1 and found.st_size <= _MOST_RECYCLED:
            old.replace(new)
            return True
        old.unlink()
    return False


def read_tensors(path: Path, newest: int = FORMAT) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    with _reading(path):
        with safetensors.safe_open(path, framework="numpy") as file:
            facts = json.loads(file.metadata()["steadfed"])
            _check_format(path, facts, newest)
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
        if facts.pop("checksum") != _checksum(arrays, facts):
            raise ValueError("its checksum does not match")
    return arrays, facts


class DamagedFileError(InputError):
    pass


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}.") from None
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise DamagedFileError(f"{path} is damaged ({error}).") from None


def _check_format(path: Path, facts: Mapping[str, Any], newest: int = FORMAT) -> None:
    if facts["format"] > newest:
        raise InputError(f"{path} has format {facts['format']}, from a later release. Upgrade steadfed.")


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return str(dtype)


def _checksum(arrays: Arrays, facts: Mapping[str, Any]) -> int:
    crc = crc32(json.dumps(facts).encode())
    for name in sorted(arrays):
        array = arrays[name]
        crc = crc32(f"{name} {_name_of(array.dtype)} {array.shape}".encode(), crc)
        crc = crc32(array.reshape(-1).view(np.uint8).data, crc)
    return crc


def checkpoint_path(folder: Path, round_number: int) -> Path:
    return folder / f"checkpoint-{round_number}.safetensors"


def checkpoint_rounds(folder: Path) -> list[int]:
    """The rounds that have a checkpoint in the folder, oldest first."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 (it is called in every round, and paths cost five times as much)
    except OSError:
        return []
    return sorted(int(found[1]) for found in map(_CHECKPOINT.fullmatch, names) if found)
