"""Parquet and spreadsheets: their typed cells, and files that unpack to far more than their size."""

import datetime
import gzip
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from steadfed import InputError
from steadfed_worker.data import delimited, sheet_size, table_limits
from steadfed_worker.data.table_formats import read_table
from support.tables import load, numeric_schema, to_predict, write

COMMA = {"decimal": "comma"}


def parquet(path, options=None, **columns):
    pq.write_table(pa.table(columns), path, **options or {})
    return path


def workbook(path, *rows, merged=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if merged:
        book.active.merge_cells(merged)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "column",
    [
        *(pa.array(np.array([1.125, 2.0], dtype)) for dtype in ("f2", "f4", "f8")),
        pa.array([Decimal("1.125"), Decimal(2)], pa.decimal128(9, 3)),
        pa.array([Decimal("1.125"), Decimal(2)], pa.decimal256(50, 3)),
        pa.array([1.125, 2.0]).dictionary_encode(),
    ],
    ids=lambda column: str(column.type),
)
def test_no_decimal_mark_applies_to_a_stored_number(tmp_path, column):
    path = parquet(tmp_path / "t.parquet", a=column, b=["1,5", None])
    assert to_predict(path, numeric_schema("a", "b", notation=COMMA)) == [[1.125, 1.5], [2, None]]


def test_a_sheets_column_may_hold_numbers_text_and_errors(tmp_path):
    cells = [1.125, "1.125", "2,5", True, "#DIV/0!", datetime.timedelta(minutes=2), None, 3]
    path = workbook(tmp_path / "t.xlsx", ["a"], *([cell] for cell in cells))
    assert to_predict(path, numeric_schema("a")) == [[1.125], [1125], [2.5], [1], [None], [120], [None], [3]]


def test_a_sheets_percentages_are_those_of_its_csv(tmp_path):
    write(tmp_path / "a.csv", "a,y", *(f"{n}%,{n % 2}" for n in range(20, 40)))
    workbook(tmp_path / "b.xlsx", ["a", "y"], *([n / 100, n % 2] for n in range(20, 40)))
    rows = load(tmp_path)[1]
    assert rows["a"].x[:, 0].tolist() == rows["b"].x[:, 0].tolist() == list(range(20, 40))


def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path):
    path = workbook(tmp_path / "t.xlsx", ["a", "b"], [7, 1], [None, 2], [None, 3], merged="A2:A3")
    assert to_predict(path, numeric_schema("a", "b")) == [[7, 1], [7, 2], [None, 3]]


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (pa.array([0.1, 0.7], pa.float32()), ["0.1", "0.7"]),
        (pa.array(np.array([0.1, 0.7], "f2")), ["0.1", "0.7"]),
        (pa.array([Decimal("1.50"), Decimal("2.00")]), ["1.5", "2"]),
        (pa.array([2**64 - 2, 2**64 - 1], pa.uint64()), [str(2**64 - 2), str(2**64 - 1)]),
        (pa.array([False, True]), ["False", "True"]),
        (pa.array(["038.9", "38.9"]).dictionary_encode(), ["038.9", "38.9"]),
        (pa.array([b"a", b"b"], pa.binary(1)), ["a", "b"]),
        (pa.array(["a", "b"], pa.large_string()), ["a", "b"]),
        (pa.array([["a"], ["b"]]), ["['a']", "['b']"]),
        (pa.array([0, 1], pa.date32()), ["1970-01-01", "1970-01-02"]),
        (pa.array([0, 10**9 + 1], pa.timestamp("ns")), ["1970-01-01", "1970-01-01 00:00:01"]),
        (pa.array([1, 2], pa.timestamp("s", "+02:00")), ["1970-01-01 02:00:01+02:00", "1970-01-01 02:00:02+02:00"]),
        (pa.array([1, 10**9], pa.time64("ns")), ["00:00:00", "00:00:01"]),
    ],
    ids=lambda column: str(getattr(column, "type", "")),
)
def test_typed_labels_are_those_of_the_text_twin(tmp_path, column, labels):
    parquet(tmp_path / "a.parquet", a=[1, 2], y=column)
    write(tmp_path / "b.csv", "a,y", *(f"1,{label}" for label in labels))
    schema, rows = load(tmp_path)
    assert (schema.classes, rows["a"].y.tolist(), rows["b"].y.tolist()) == (labels, [0, 1], [0, 1])


def test_every_row_of_a_parquet_file_is_a_record(tmp_path):
    path = parquet(tmp_path / "t.parquet", name=["x", None, "y", "Total", None], a=[1, None, 2, 3, None])
    assert to_predict(path, numeric_schema("a")) == [[1], [None], [2], [3], [None]]


def long_texts(count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, "i4"), ["x" * 10**6])


@pytest.mark.parametrize(
    "make",
    [
        lambda path: parquet(path, y=long_texts(10**5)),
        lambda path: parquet(path, {"store_schema": False}, y=long_texts(10**5)),
        lambda path: parquet(path, y=pa.ListArray.from_arrays([0, 300], long_texts(300))),
        lambda path: parquet(path, y=[[1] * 200_001]),
    ],
    ids=["dictionary", "repeated text", "list of texts", "long list"],
)
def test_a_parquet_file_is_measured_before_it_is_unpacked(tmp_path, monkeypatch, make):
    monkeypatch.setattr(table_limits, "MAX_CELLS", 200_000)
    with pytest.raises(InputError, match="a table may have at most"):
        read_table(make(tmp_path / "t.parquet"), "y")


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_in_any_parquet_encoding_is_read_up_to_the_limit(tmp_path, monkeypatch, encoding):
    options = {"use_dictionary": False, "column_encoding": encoding}
    path = parquet(tmp_path / "t.parquet", options, y=["x" * 1000] * 100)
    assert read_table(path, "y").column("y") == ["x" * 1000] * 100
    monkeypatch.setattr(table_limits, "MAX_BYTES", 50_000)
    with pytest.raises(InputError, match="once unpacked"):
        read_table(path, "y")


def rezipped(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, change(content))
    return path


def open_document(path, rows):
    def cell(text, repeat=1):
        filled = f' office:value-type="string"><text:p>{text}</text:p></table:table-cell>' if text else "/>"
        return f'<table:table-cell table:number-columns-repeated="{repeat}"{filled}'

    body = "".join(
        f'<table:table-row table:number-rows-repeated="{repeat}">'
        f"{''.join(cell(*each) for each in row)}</table:table-row>"
        for repeat, row in rows
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<office:body><table:table table:name="s">{body}</table:table></office:body>')
    return path


def test_a_spreadsheet_is_measured_before_it_is_parsed(tmp_path, monkeypatch):
    def refused(path, found):
        with pytest.raises(InputError, match=f"{found}.*, but a table may have at most"):
            read_table(path, "y")

    far = workbook(tmp_path / "far.xlsx", ["y"], [5])
    refused(rezipped(far, lambda xml: xml.replace(b'r="A2"', b'r="XFD1048576"')), "17,179,869,184 cells")
    shared = workbook(tmp_path / "shared.xlsx", ["y"], *[["long"]] * 300)
    with zipfile.ZipFile(shared, "a") as archive:
        if "xl/sharedStrings.xml" not in archive.namelist():
            archive.writestr("xl/sharedStrings.xml", "<sst><si><t>y</t></si><si><t>long</t></si></sst>")
    uses = b't="inlineStr"><is><t>long</t></is>', b't="s"><v>1</v>'
    refused(rezipped(shared, lambda xml: xml.replace(*uses).replace(b">long<", b">%s<" % (b"x" * 10**6))), "MB or more")
    refused(open_document(tmp_path / "t.ods", [(1, [("y",)]), (10**6, [("1", 1000)])]), "cells")
    refused(open_document(tmp_path / "t.ods", [(1, [("y",)]), (10**6, [("x" * 1000,)])]), "MB or more")
    monkeypatch.setattr(sheet_size, "MAX_BYTES", 10**6)
    padded = rezipped(workbook(tmp_path / "padded.xlsx", ["y"], [5]), lambda xml: xml + b" " * 10**6)
    refused(padded, "MB of markup")


def test_the_empty_rest_of_a_sheet_does_not_count(tmp_path):
    path = open_document(tmp_path / "t.ods", [(1, [("y",), ("", 16383)]), (2, [("p",)]), (10**6, [("", 16384)])])
    assert read_table(path, "y").column("y") == ("p", "p")
    book = openpyxl.Workbook()
    book.active.append(["y"])
    book.active.append(["p"])
    book.active["XFD1048576"].number_format = "0.0"
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", "y").column("y") == ("p",)


def test_the_limit_holds_for_what_a_gzip_file_unzips_to(tmp_path, monkeypatch):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"y\n" + b"1\n" * 10**6))
    monkeypatch.setattr(delimited, "MAX_BYTES", 10**6)
    with pytest.raises(InputError, match="over 1 MB once unzipped, but a table may have at most"):
        read_table(tmp_path / "t.csv.gz", "y")


def test_a_comma_in_a_parquet_files_text_groups_thousands(tmp_path):
    assert to_predict(parquet(tmp_path / "t.parquet", a=["1,234"]), numeric_schema("a")) == [[1234]]
