"""Text files as editors and spreadsheets save them."""

import codecs
import gzip
import zlib
from pathlib import Path

from steadfed_core.errors import InputError


def read_bytes(path: Path) -> bytes:
    """The file's content, unzipped if it is gzip."""
    try:
        raw = path.read_bytes()
        return gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder, but a file is needed here.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def read_text(path: Path) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, with or without a byte-order mark; lines end in \\n."""
    raw = read_bytes(path)
    try:
        text = raw.decode(_encoding(raw))
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Check the path, or save it again as UTF-8 text.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _encoding(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    start = raw[:200]
    if start[1::2].count(0) > len(start) / 4 and not start[0::2].count(0):
        return "utf-16-le"
    if start[0::2].count(0) > len(start) / 4 and not start[1::2].count(0):
        return "utf-16-be"
    return "utf-8"
