"""Under privacy, a row neither stops its site nor changes how another row is read."""

import numpy as np
import pytest

from steadfed_core.settings.schema import Schema
from steadfed_worker.data.loading import read_site
from steadfed_worker.privacy.reading import read_what_fits
from support.tables import write


def schema(**notation):
    columns = {"dose": "number", "ward": ["1.5", "b"]}
    return Schema(task="classification", classes=["0", "1"], target="y", columns=columns, notation=notation)


def table(folder, doses, *more):
    return write(folder / "rows.csv", "dose;ward;y", *(f"{dose};1,5;1" for dose in doses), *more)


@pytest.mark.parametrize(
    ("doses", "extra", "notation"),
    [
        (["1.250", "2.500"], "3,5;b;0", {}),
        (["1,250", "2,500"], "3.5;b;0", {}),
        (["$1", "$2"], "€3;b;0", {}),
        (["0.5", "20"], "0.25;b;0", {"units": {"dose": "%"}}),
        (["1", "2"], "many;b;0", {}),
        (["1", "2"], "3;b;neither", {}),
    ],
    ids=str,
)
def test_one_more_row_changes_no_other(tmp_path, doses, extra, notation):
    before = read_what_fits(table(tmp_path, doses), schema(**notation), None)
    after = read_what_fits(table(tmp_path, doses, extra), schema(**notation), None)
    assert 0 < len(before) <= len(after) <= len(before) + 1
    np.testing.assert_array_equal(after.x[: len(before)], before.x)


@pytest.mark.parametrize("doses", [["1.5", "2.125", "", "-3e2"], ["1,5", "2,125", "1.000,5"], ["$1.50", "$2"]], ids=str)
def test_a_tidy_table_reads_as_it_does_without_privacy(tmp_path, doses):
    path = table(tmp_path, doses)
    np.testing.assert_array_equal(read_what_fits(path, schema(), None).x, read_site(path, schema()).x)


def test_a_table_with_no_labels_is_a_site_with_no_rows(tmp_path):
    assert len(read_what_fits(table(tmp_path, [], "1;b;"), schema(), None)) == 0
