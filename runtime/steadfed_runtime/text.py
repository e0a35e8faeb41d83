"""A file's bytes or text, gzipped or not, up to a limit."""

import codecs
import gzip
import io
import math
import re
import zlib
from functools import partial
from pathlib import Path

from steadfed_core.errors import InputError

MAX_BYTES = 1_000_000_000

_PIECE = 2**24
# Beyond ASCII, and not what Windows-1252 spells by chance, as in `CAFÉ®` or `„Spaß“`.
_MEANT_AS_UTF8 = re.compile(r"[^\x00-\x7f\u0180-\u036f\u0700-\u083f\u9800-\u983f]")


class TooLargeError(InputError):
    """A file holds more bytes than its reader allows. `size` says how many, in words."""

    def __init__(self, path: Path, size: str, limit: int) -> None:
        super().__init__(
            f"{path} has {size}, but such a file may have at most {limit / 1e6:,.0f} MB. Use a smaller one."
        )
        self.size = size


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    """The file's content, unzipped if it is gzip. Past `limit` bytes it is refused, without being held in memory."""
    try:
        if (size := path.stat().st_size) > limit:
            raise TooLargeError(path, f"{size / 1e6:,.0f} MB", limit)
        content = io.BytesIO()
        with path.open("rb") as file:
            for piece in iter(partial(file.read, _PIECE), b""):
                content.write(piece)
                if content.tell() > limit:  # a pipe has no size
                    raise TooLargeError(path, f"over {limit / 1e6:,.0f} MB", limit)
        raw = content.getvalue()
        if not raw.startswith(b"\x1f\x8b"):
            return raw
        with gzip.open(io.BytesIO(raw)) as unzipped:
            if unzipped.seek(limit + 1) > limit:
                raise TooLargeError(path, f"over {limit / 1e6:,.0f} MB once unzipped", limit)
            unzipped.seek(0)
            return unzipped.read()
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder, but a file is needed here.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, with or without a byte-order mark; lines end in \\n."""
    from charset_normalizer import from_bytes

    raw = read_bytes(path, limit)
    # Tables are mostly digits and signs, which the library's default threshold takes for noise.
    match = from_bytes(raw, cp_isolation=_encodings(raw), threshold=math.inf, preemptive_behaviour=False).best()
    if match is None and b"\0" not in raw:
        line = raw.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise InputError(
            f"{path}, line {line}: a character here is not UTF-8, and the file is not in the encoding Windows-1252 "
            "either. Retype that character, or save the file again as UTF-8."
        )
    if match is None or "\0" in (text := str(match)):
        raise InputError(
            f"{path} is not a text file, since it has NUL bytes. Check the path, or save it again as UTF-8 text."
        )
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _encodings(raw: bytes) -> list[str]:
    """Those that the library may choose from. Left to itself, it takes damaged UTF-8 for Windows-1252."""
    if 8 * raw[:200].count(0) > len(raw[:200]) or raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
    valid = raw.decode(errors="ignore")
    return ["utf_8"] if len(valid.encode()) == len(raw) or _MEANT_AS_UTF8.search(valid) else ["cp1252"]
