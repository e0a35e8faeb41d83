"""Dates and times in their usual spellings, against the standard library's arithmetic."""

import csv
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from steadfed_core.errors import InputError
from steadfed_worker.data.dates import DateColumn
from steadfed_worker.data.table_formats import read_table


def days(*moment):
    return (datetime(*moment) - datetime(1970, 1, 1)) / timedelta(days=1)


@pytest.fixture
def table(tmp_path):
    def of(*cells):
        with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["when", "y"], *([cell, 1] for cell in cells)])
        return read_table(tmp_path / "a.csv", "y")

    return of


DAY = ["2016-07-04", "2016/7/4", "2016.07.04", "20160704", "20160704.0", "4 July 2016", "04-JUL-16", "04Jul2016"]
DAY += ["Mon, Jul 4th, 2016", "July 4, 16", "2016-Jul-04", "4th of July 2016", "2016-07-04T00:00:00Z"]
MOMENT = ["2016-07-04 14:30", "2016-07-04T14:30:00.250+02:00", "2016-07-04 14:30:00-0500", "20160704T143000Z"]
MOMENT += ["201607041430", "July 4, 2016 at 2:30 p.m.", "Mon Jul  4 14:30:00 CEST 2016", "4 Jul 2016 02:30:00PM GMT"]


@pytest.mark.parametrize("order", [None, "dmy", "mdy"])
def test_spellings_that_need_no_order(table, order):
    column = DateColumn(table(*DAY, *MOMENT, "2016-07", "Sept 2016", "2016-07-04 12 am", "2016-07-04 24:00"), "when")
    expected = [days(2016, 7, 4)] * len(DAY) + [days(2016, 7, 4, 14, 30)] * len(MOMENT)
    expected += [days(2016, 7, 1), days(2016, 9, 1), days(2016, 7, 4), days(2016, 7, 5)]
    np.testing.assert_allclose(column.days(order, None, dated=True), expected, rtol=0, atol=1e-8)
    assert column.orders() is None


@pytest.mark.parametrize(
    ("form", "order"),
    [
        ("%d/%m/%Y", "dmy"),
        ("%d.%m.%y", "dmy"),
        ("%d. %m. %Y %H:%M", "dmy"),
        ("%m/%d/%Y %I:%M:%S %p", "mdy"),
        ("%m-%d-%y", "mdy"),
    ],
)
def test_the_values_settle_the_order(table, form, order):
    moments = [datetime(2016, 1, 1) + timedelta(hours=(173 if ":" in form else 168) * week) for week in range(60)]
    column = DateColumn.guess(table(*(moment.strftime(form) for moment in moments)), "when")
    assert column.orders() == [order]
    expected = [days(*moment.timetuple()[:5]) for moment in moments]
    np.testing.assert_allclose(column.days(order, column.likely_year(order), dated=True), expected, rtol=0, atol=1e-8)


def test_orders_that_stay_in_doubt(table):
    assert DateColumn(table("01/02/2016", "03/04/2016"), "when").orders() == ["dmy", "mdy"]
    assert DateColumn(table(*(f"16/07/{day:02}" for day in range(1, 29))), "when").orders() == ["dmy", "ymd"]


def test_two_digit_birth_years_stay_in_the_past(table):
    column = DateColumn(table(*(f"25/03/{year % 100:02}" for year in range(1925, 2005))), "when")
    found = column.days("dmy", column.likely_year("dmy"), dated=True)
    assert found.tolist() == [days(year, 3, 25) for year in range(1925, 2005)]


def test_times_alone_and_missing_values(table):
    column = DateColumn.guess(table("06:00", "6:00 PM", "", "NaT", "0000-00-00", "12:00:00"), "when")
    assert not column.dated
    np.testing.assert_array_equal(column.days(None, None, dated=False), [0.25, 0.75, np.nan, np.nan, np.nan, 0.5])


@pytest.mark.parametrize(
    ("cell", "order", "cause"),
    [
        ("07/25/2016", "dmy", "no day-first date"),
        ("25/07/2016", "mdy", "no month-first date"),
        ("04/07/2016", None, "day-first or month-first"),
        ("2016-02-30", None, "not a date"),
        ("2016-07-04 25:00", None, "not a date"),
        ("42555", None, "not a date"),
        ("14:30", None, "a time with no date"),
    ],
)
def test_a_cell_that_does_not_fit_is_named(table, cell, order, cause):
    with pytest.raises(InputError, match=f"line 3: column when has '{cell}'.*{cause}"):
        DateColumn(table("2016-07-04", cell), "when").days(order, None, dated=True)


@pytest.mark.parametrize(
    "cells",
    [
        ["2016.07", "2016.08"],
        ["1.2.3", "1.2.4"],
        ["10-20", "20-30"],
        ["May", "June"],
        ["120/80", "130/85"],
        ["45:10", "52:30"],
        ["10000101", "10000102"],
        [str(number) for number in range(20160101, 20160400)],
    ],
)
def test_look_alikes_are_not_dates(table, cells):
    assert DateColumn.guess(table(*cells), "when") is None


def test_typed_cells(tmp_path):
    values = {"day": date(2016, 7, 4), "moment": datetime(2016, 7, 4, 14, 30), "clock": time(6), "y": 1}
    book = openpyxl.Workbook()
    book.active.append(list(values))
    book.active.append(list(values.values()))
    book.save(tmp_path / "a.xlsx")
    values["moment"] = values["moment"].replace(tzinfo=UTC)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([values]), tmp_path / "a.parquet")
    for name in ("a.xlsx", "a.parquet"):
        read = read_table(tmp_path / name, "y")
        found = [DateColumn.guess(read, key).days(None, None, dated=key != "clock")[0] for key in list(values)[:3]]
        assert found == pytest.approx([days(2016, 7, 4), days(2016, 7, 4, 14, 30), 0.25], abs=1e-8)
