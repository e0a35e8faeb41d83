"""Which line is the header, which lines are records, and how they are split."""

import pytest

from steadfed import InputError
from steadfed_worker.data.table_formats import read_table
from support.tables import load, numeric_schema, to_predict, write


def read(tmp_path, *lines, anchor="y"):
    table = read_table(write(tmp_path / "t.data", *lines), anchor)
    return [table.names, *map(list, zip(*table.columns, strict=True))]


CLEAN = [["a", "b", "y"], ["1.5", "New York", "y"], ["2", "Bern", "n"], ["4", "Bern", "y"]]
BODY = ["1.5,New York,y", "2,Bern,n", "4,Bern,y"]
LAYOUTS = {
    "row numbers": [",a,b,y", *(f"{n},{line}" for n, line in enumerate(BODY))],
    "row names": [",,a,b,y", *(f"r,s,{line}" for line in BODY)],
    "R": ['"a" "b" "y"', '"1" 1.5 "New York" "y"', '"2" 2 "Bern" "n"', '"3" 4 "Bern" "y"'],
    "aligned": ["  a    b         y", '1.5\t "New York" y ', "  2    Bern      n", "  4    Bern      y"],
    "numpy": ["# a b y", '1.5 "New York" y', "2 Bern n", "4 Bern y"],
    "title with the name": ["Table of y by a and b and more", "y", "a,b,y", *BODY],
    "comment with the name": ["# columns: a, b, y", "a,b,y", BODY[0], "# checked, twice", *BODY[1:]],
    "group names": ["size,,y", "a,b,y", *BODY],
    "joined files": ["a,b,y", BODY[0], "\ufeffA, b ,Y", *BODY[1:]],
    "markdown": ["```", "| a | b | y |", "|---|:---|---:|", *(f"|{x.replace(',', '|')}|" for x in BODY), "```"],
    "total": ["a,b,y", *BODY, "Total,,"],
    "footnotes": ["a,b,y", *BODY, ",,", "Source: registry, 2024", "* estimated,,", "End of report"],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_table(tmp_path, layout):
    assert read(tmp_path, *LAYOUTS[layout]) == CLEAN


@pytest.mark.parametrize(
    ("lines", "anchor"),
    [
        (["0,1,2", "3,2,0", "2,2,1"], "2"),
        ([",0,1", "0,5.5,1", "1,4.5,0"], "0"),
        (["site,2010,2020", "a,3,4", "b,5,6"], "2020"),
        (["age,7", "30,7", "40,8"], "7"),
    ],
)
def test_a_header_may_have_numbers_for_names(tmp_path, lines, anchor):
    table = read(tmp_path, *lines, anchor=anchor)
    assert (table[0], len(table)) == (lines[0].lstrip(",").split(","), 3)


HEADLESS = ["63.5,4,145,p", "67.0,3,160,q", "37.5,4,130,p", "41.0,2,120,q"]


@pytest.mark.parametrize("anchor", ["4", "3", "p", "outcome"])
@pytest.mark.parametrize("separator", ", ")
def test_a_row_of_data_is_never_the_header(tmp_path, anchor, separator):
    with pytest.raises(InputError, match="Add a header line"):
        read(tmp_path, *(line.replace(",", separator) for line in HEADLESS), anchor=anchor)


def test_the_settings_can_name_the_columns(tmp_path):
    write(tmp_path / "d/bare.data", *(line.replace(",", " ") for line in HEADLESS))
    write(tmp_path / "d/headed.csv", "a,b,c,y", *HEADLESS)
    schema, rows = load(tmp_path / "d", notation={"header": ["a", "b", "c", "y"]})
    assert rows["bare"].x.tolist() == rows["headed"].x.tolist()
    assert rows["bare"].y.tolist() == [0, 1, 0, 1]
    for line in ("50,1,99", "50,1,99,p"):
        assert to_predict(write(tmp_path / "new.csv", line), schema) == [[50, 1, 99]]
    with pytest.raises(InputError, match="the 4 cells"):
        to_predict(write(tmp_path / "new.csv", "50,1"), schema)


FIRMS = ["firm,a,b,y", "Shell,10,1.5,p", "BP,20,2.5,q", "Eni,40,3,p", "OMV,5,1,q"]


@pytest.mark.parametrize(
    ("last", "kept"),
    [
        ("Total,30,2,p", True),
        ("Sum,12,2,q", True),
        ("mean,30,2,", True),
        ("Shell,,,", True),
        ("NA,,,", True),
        ("Total,75,8,", False),
        ("Total,75,8,p", False),
        ("TOTAL:,75,2,", False),
        ("Gesamt,75,8,", False),
        ("Average,18.75,2,", False),
        (",75,8,", False),
        ("Figures are in millions of euros,,,", False),
    ],
)
def test_the_last_row_is_a_record_unless_it_shows_otherwise(tmp_path, caplog, last, kept):
    assert len(read(tmp_path, *FIRMS, last)) == len(FIRMS) + kept
    assert ("line 6: left out" in caplog.text) != kept


def test_subtotals_go_and_a_level_named_total_stays(tmp_path):
    lines = [*FIRMS[:3], "Subtotal,30,4,p", *FIRMS[3:], "Subtotal,45,4,p", "Total,75,8,p"]
    assert read(tmp_path, *lines) == [line.split(",") for line in FIRMS]
    knees = ["kind,a,y", "total,61,p", "partial,70,q", "total,,p"]
    assert len(read(tmp_path, *knees)) == 4


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["a,b", "1,2", ",", "3,4"], [[1, 2], [None, None], [3, 4]]),
        (["a,b", "1,2", "", "a,b", "# later", "3,4", ",", ","], [[1, 2], [3, 4]]),
        (["a,b", "1,2", "3,"], [[1, 2], [3, None]]),
        (["who,a,b", "Ann,1,2", "Bob,,"], [[1, 2], [None, None]]),
        (["a,b", "1,2", ",", "Source: x,"], [[1, 2]]),
        (["a", "1", "", '""', "3"], [[1], [None], [None], [3]]),
    ],
)
def test_every_record_is_predicted_in_its_place(tmp_path, lines, expected):
    schema = numeric_schema(*"ab"[: len(expected[0])])
    assert to_predict(write(tmp_path / "t.csv", *lines), schema) == expected


def test_a_long_cell_is_read(tmp_path):
    assert read(tmp_path, "a,y", f"{'x' * 150_000},p", f'"{"x, " * 50_000}",q')[2] == ["x, " * 50_000, "q"]


def test_what_would_lose_or_mix_up_rows_is_said(tmp_path, caplog):
    read(tmp_path, "a,b,y", '1,"tall,p', "2,x,q", '3,short",p')
    assert "line 2: a quote joins 3 lines" in caplog.text
    with pytest.raises(InputError, match="line 3: the header comes again in another order"):
        read(tmp_path, "a,b,y", "1,2,p", "b,a,y", "2,1,q")


def test_no_file_of_a_folder_is_skipped_without_a_word(tmp_path, caplog):
    names = ["a.csv", "a.tsv", "Licensed-clinic.csv", "license-office.csv", "east.dat", "old/b.csv", "README.txt"]
    for name in [*names, "LICENSE", ".hidden.csv"]:
        write(tmp_path / name, "a,y", "1,p", "2,q")
    assert list(load(tmp_path)[1]) == ["a", "license-office", "Licensed-clinic"]
    assert "left out east.dat, old/." in caplog.text
    assert "several files are named a," in caplog.text
    assert list(load(write(tmp_path / "only/b.dat", "a y", "1 p", "2 q").parent)[1]) == ["b"]
