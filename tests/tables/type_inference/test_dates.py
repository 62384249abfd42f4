"""Tests of date parsing and of the inference of the day/month order."""

from datetime import datetime

import pytest


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-01-31", "2024/1/31", "31.01.2024", "31/01/2024", "1/31/2024", "1/31/24"),
        *("31 Jan 2024", "31-Jan-24", "January 31, 2024"),
    ],
)
def test_supported_formats_parse_to_same_date(read_column, cell):
    stored = read_column([cell, ""])
    assert (stored.values["x"], stored.types["x"]) == ([datetime(2024, 1, 31), None], "date")


@pytest.mark.parametrize(
    "cell", ["2024-01-31T13:05:00Z", "2024-01-31 15:05+02:00", "1/31/2024 1:05 PM"]
)
def test_times_are_converted_to_utc(read_column, cell):
    assert read_column([cell]).values["x"] == [datetime(2024, 1, 31, 13, 5)]


@pytest.mark.parametrize(
    ("late_cell", "expected"),
    [("13/02/2024", datetime(2024, 2, 1)), ("02/13/2024", datetime(2024, 1, 2))],
)
def test_last_row_determines_day_month_order(read_column, small_batches, late_cell, expected):
    assert read_column(["01/02/2024"] * 60 + [late_cell]).values["x"][0] == expected


def test_ambiguous_day_month_order_problem_names_date_format_option(read_column):
    column = read_column(["01/02/2024", "03/04/2024"]).get_column("x")
    assert (column.type, "date_format=" in column.problem) == ("date", True)


@pytest.mark.parametrize(
    "cells", [["31/01/2024", "01/31/2024"], ["2024-01-31"] * 30 + ["2024-02-30"]]
)
def test_invalid_or_inconsistent_date_is_reported_as_problem(read_column, cells):
    column = read_column(cells).get_column("x")
    assert (column.type, f"'{cells[-1]}'" in column.problem) == ("date", True)


def test_year_zero_is_stored(read_column):
    assert read_column(["0000-01-01", "2024-01-31"]).frame["x"].dt.year().to_list() == [0, 2024]
