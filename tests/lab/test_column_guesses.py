"""Which columns are taken for identifiers, and which for levels although they are mostly numbers."""

import numpy as np
import pytest

from steadfed import InputError
from steadfed._experiment.draft_columns import draft_columns
from steadfed._experiment.identifiers import is_identifier
from steadfed_worker.data.table_formats import read_table
from support.tables import load, write

RNG = np.random.default_rng(0)
MEASURED = RNG.integers(17, 45, 30).tolist()
SCATTERED = RNG.choice(10**6, 30, replace=False).tolist()


def table(tmp_path, name, cells):
    return read_table(write(tmp_path / "t.csv", f"{name},y", *(f"{c},{n % 2}" for n, c in enumerate(cells))), "y")


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        *((name, SCATTERED, True) for name in ("id", "PatientID", "patient no.", "Record_Number", "MRN", "index")),
        ("anything", range(100, 130), True),
        *((name, MEASURED, False) for name in ("body mass index", "platelet number", "index of risk", "lipid")),
        *((name, SCATTERED, False) for name in ("price index", "copy number", "number of orders", "income")),
    ],
)
def test_identifiers(tmp_path, name, cells, expected):
    assert is_identifier([table(tmp_path, name, cells)], name, numeric=True) == expected


@pytest.mark.parametrize(
    "levels",
    [
        ["1", "2", "3", "HIGH", "LOW"],
        ["0", "1", "2", "3+"],
        ["2", "4", "more"],
        [*map(str, range(30)), "E8", "V4", "V5"],
    ],
)
def test_digits_among_words_are_levels(tmp_path, levels):
    found = table(tmp_path, "a", levels * 25)
    assert load(found.path)[0].columns == {"a": levels}
    chosen = draft_columns([found], "y", None, None, regression=False).columns["a"]
    assert getattr(chosen, "levels", chosen) == levels


def test_words_at_one_site_make_levels_of_the_others_digits(tmp_path):
    sites = [table(tmp_path / str(n), "a", ["1", "2", last] * 5) for n, last in enumerate(["1", "2", "many"])]
    assert draft_columns(sites, "y", None, None, regression=False).columns == {"a": ["1", "2", "many"]}


def test_init_takes_numbers_that_differ_in_zeros_for_codes(tmp_path):
    found = table(tmp_path, "a", ["038.9", "38.9", "250.1"] * 5)
    assert draft_columns([found], "y", None, None, regression=False).columns == {"a": ["038.9", "38.9", "250.1"]}


@pytest.mark.parametrize("cells", [[*range(40), "refused", "refused"], [*[0, 1] * 20, "l"]])
def test_a_slip_among_numbers_is_still_an_error(tmp_path, cells):
    with pytest.raises(InputError, match=r"line 42: .* not a number like the others"):
        load(table(tmp_path, "a", cells).path)
