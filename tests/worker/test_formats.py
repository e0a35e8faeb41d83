"""Parquet and spreadsheets. CSV is in test_data.py."""

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from steadfed import InputError
from steadfed._run import load_setup
from support.experiments import small

HEADER = ["age", "smoker", "dose", "outcome"]
ROWS = [[61, "yes", 1.5, "ill"], [47, "no", None, "well"], [55, "no", 0.25, "well"], [39, "yes", 1200.75, "ill"]]


def load(path, kind="table", **keys):
    data = {"kind": kind, "path": str(path), "task": "classification", "partition": "file"} | keys
    return load_setup(small({"data": data | ({"target": "outcome"} if kind == "table" else {}), "defence.f": 0}), {})


def write_text(path, rows, separator=","):
    path.write_text("\n".join(separator.join("" if cell is None else str(cell) for cell in row) for row in rows))


def test_every_table_format_gives_the_same_rows(tmp_path):
    write_text(tmp_path / "a.csv", [HEADER, *ROWS])
    write_text(tmp_path / "b.tsv", [[name.upper() for name in HEADER[::-1]], *(row[::-1] for row in ROWS)], "\t")
    pyarrow.parquet.write_table(pyarrow.table(list(map(list, zip(*ROWS, strict=True))), HEADER), tmp_path / "c.parquet")
    book = openpyxl.Workbook()
    book.active.append(["Notes on this export"])
    sheet = book.create_sheet("data")
    for row in (["Trial 7"], [], HEADER, *ROWS[:2], [], *ROWS[2:]):
        sheet.append(row)
    book.save(tmp_path / "d.xlsx")
    (tmp_path / "~$d.xlsx").write_text("a lock file")
    setup = load(tmp_path)
    assert setup.honest == list("abcd")
    for rows in setup.rows.values():
        np.testing.assert_array_equal(
            rows.x, [[61, 1.5, 0, 1], [47, np.nan, 1, 0], [55, 0.25, 1, 0], [39, 1200.75, 0, 1]]
        )
        assert rows.y.tolist() == [0, 1, 1, 0]


def test_classes_merge_and_a_site_may_lack_a_level_or_a_class(tmp_path):
    write_text(tmp_path / "a.csv", [["kind", "outcome"], ["x", 0], ["y", "2.0"], ["z", 1]])
    write_text(tmp_path / "b.csv", [["kind", "outcome"], ["Z", 0], ["z", 0]])
    setup = load(tmp_path, classes={"well": [0], "ill": [1, 2]})
    assert [setup.rows[name].y.tolist() for name in "ab"] == [[0, 1, 1], [0, 0]]
    assert setup.rows["b"].x.tolist() == [[0, 0, 1]] * 2
    with pytest.raises(InputError, match=r"a\.csv, line 3: column outcome has '2\.0', which is not one of the classes"):
        load(tmp_path, classes={"well": [0], "ill": [1]})


@pytest.mark.parametrize(("name", "message"), [("a.parquet", "not a whole Parquet"), ("a.xlsx", "as a spreadsheet")])
def test_damaged_files_are_explained(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"PK\3\4 cut short")
    with pytest.raises(InputError, match=message):
        load(tmp_path)


def test_a_table_past_the_limit_is_refused_before_it_is_parsed(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(10**10)
    with pytest.raises(InputError, match="10,000 MB, but a table may have at most 200 MB"):
        load(tmp_path)
    (tmp_path / "a.csv").write_text("a,b,c,outcome\n" + "1,1,1,1\n" * 5_000_001)
    with pytest.raises(InputError, match="20,000,008 cells"):
        load(tmp_path)
