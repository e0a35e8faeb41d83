"""Measures a zipped spreadsheet before it is parsed, since a small one can stand for gigabytes of cells."""

import io
import re
import zipfile
import zlib
from array import array
from collections.abc import Iterator
from pathlib import Path

from steadfed_core.errors import InputError
from steadfed_worker.data.table_limits import MAX_BYTES, check_cells, check_text, too_large

# Markup takes far more room than the cells do, but in a real sheet it does not zip beyond all measure.
_MOST_MARKUP = 5 * MAX_BYTES
_MOST_RATIO = 100
_PIECE = 2**22

_COLUMN = re.compile(rb'\sr="([A-Z]{1,3})\d')
_ROW = re.compile(rb'\sr="[A-Z]{0,3}(\d{1,9})"')
_SHARED = re.compile(rb't="s"[^<]*<(?:\w+:)?v>(\d{1,9})<')
_SHARED_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")
_ODS_TAG = re.compile(rb"<table:(?:covered-)?table(-row|-cell|)[\s>/]")
_ODS_REPEAT = re.compile(rb'[^>]*?number-(?:rows|columns)-repeated="(\d{1,18})"')
_ODS_SPACES = re.compile(rb'text:c="(\d{1,18})"')


def check_archive(path: Path, raw: bytes) -> None:
    if not raw.startswith(b"PK"):
        return
    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            if unpacked > max(MAX_BYTES // 4, min(_MOST_MARKUP, _MOST_RATIO * len(raw))):
                raise too_large(path, f"{unpacked / 1e6:,.0f} MB of markup once unpacked")
            names = archive.namelist()
            if "content.xml" in names:
                _check_open_document(path, archive)
            else:
                _check_excel(path, archive, names)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise InputError(
            f"{path} cannot be read as a spreadsheet ({error}). Save it again, without a password."
        ) from None


def _pieces(archive: zipfile.ZipFile, name: str, boundary: bytes) -> Iterator[bytes]:
    """A member's content, cut only where `boundary` begins."""
    rest = b""
    with archive.open(name) as member:
        while piece := member.read(max(_PIECE, len(rest))):
            rest += piece
            cut = max(0, rest.rfind(boundary))
            yield rest[:cut]
            rest = rest[cut:]
    yield rest


def _check_excel(path: Path, archive: zipfile.ZipFile, names: list[str]) -> None:
    """The parser fills the whole rectangle up to the last cell, and copies a shared text for each use."""
    lengths = array("q")
    for name in (name for name in names if name.lower().endswith("sharedstrings.xml")):
        start = offset = 0
        for piece in _pieces(archive, name, b"<"):
            for end in _SHARED_END.finditer(piece):
                lengths.append(max(0, offset + end.start() - start - 40))  # less its tags
                start = offset + end.end()
            offset += len(piece)
    for name in (name for name in names if "worksheets/" in name and name.endswith(".xml")):
        height = width = text = 0
        for piece in _pieces(archive, name, b"row>"):
            piece = re.sub(rb"<(?:\w+:)?c [^<>]*/>", b"", piece)  # formatted, but empty
            piece = re.sub(rb"<(?:\w+:)?row [^<>]*>", b"", piece)
            height = max([height, *map(int, set(_ROW.findall(piece)))])
            width = max([width, *map(_column_number, set(_COLUMN.findall(piece)))])
            text += sum(lengths[index] for index in map(int, _SHARED.findall(piece)) if index < len(lengths))
            check_cells(path, height * width)
            check_text(path, text)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _check_open_document(path: Path, archive: zipfile.ZipFile) -> None:
    """Rows and cells say how often they repeat. Empty ones count only where a filled one follows."""
    row = rows = column = width = area = text = 0
    for piece in _pieces(archive, "content.xml", b"<table:table-row"):
        tags = list(_ODS_TAG.finditer(piece))
        for tag, end in zip(tags, [*(tag.start() for tag in tags[1:]), len(piece)], strict=False):
            repeat = int(found[1]) if (found := _ODS_REPEAT.match(piece, tag.end() - 1, end)) else 1
            if not tag[1]:
                row = width = 0
            elif tag[1] == b"-row":
                row, rows, column = row + repeat, repeat, 0
            else:
                column += repeat
                if piece.find(b"value-type", tag.end(), end) >= 0:
                    width = max(width, column)
                    area = max(area, row * width)
                    spaces = sum(map(int, _ODS_SPACES.findall(piece, tag.end(), end)))
                    text += (max(0, end - tag.end() - 250) + spaces) * repeat * rows  # less its tags
        check_cells(path, area)
        check_text(path, text)
