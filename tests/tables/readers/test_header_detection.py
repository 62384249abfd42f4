"""Tests of header detection, and of delimiter detection in single-column files."""

from datetime import datetime

import pytest

ROWS = "1.5,2.5,0\n1.1,2.2,1\n0.7,2.9,1\n1.3,2.1,0\n0.9,2.6,1\n"


@pytest.mark.parametrize("row_count", [1, 2, 3, 10])
@pytest.mark.parametrize("column_count", [1, 2, 3])
@pytest.mark.parametrize("has_header", [True, False])
def test_small_numeric_table_keeps_every_row(read_table, row_count, column_count, has_header):
    rows = [(index + 1, 7 * index % 5 + 2, index % 2)[:column_count] for index in range(row_count)]
    names = ["a", "b", "y"][:column_count] if has_header else ["x1", "x2", "x3"][:column_count]
    lines = [names, *rows] if has_header else rows
    stored = read_table("".join(",".join(map(str, line)) + "\n" for line in lines))
    assert (stored.frame.rows(), stored.warnings) == (rows, [])
    assert stored.types == dict.fromkeys(names, "number")


@pytest.mark.parametrize(
    "text",
    [
        "0,1\n1,0\n",
        "0,0,0\n0,1,1\n1,0,1\n1,1,0\n",
        "0,1,2\n1,0,1\n1,1,0\n",
        "1,2,3\n4,5,6\n7,8,9\n",
        "1999,2004,a\n2001,2003,b\n1987,2010,a\n",
        "39, State-gov, no\n50, Private, yes\n",
        "?,2,a\n1,3,b\n",
        "red,yes\nblue,no\nred,no\n",
        "2024-01-31,1\n2024-02-01,0\n",
    ],
)
def test_first_row_similar_to_others_is_data(read_table, text):
    assert read_table(text).profile.row_count == text.count("\n")


@pytest.mark.parametrize(
    "header",
    ["0,1,2", "2019,2020,y", "2000,2010,2020", "400,410,425", "400,410,y", "1/22/20,1/23/20,y"],
)
def test_numbers_and_dates_can_be_column_names(read_table, header):
    stored = read_table(f"{header}\n{ROWS}")
    assert (list(stored.values), stored.profile.row_count) == (header.split(","), 5)


def test_years_next_to_text_column_are_column_names(read_table):
    assert read_table("country,2019,2020\nPeru,1.5,2.5\nChad,1.1,2.2\n").values["2019"] == [
        1.5,
        1.1,
    ]


@pytest.mark.parametrize("text", [f"0,1,2\n{ROWS}", "color,shape\nred,round\nblue,flat\n"])
def test_uncertain_header_gives_warning(read_table, text):
    assert read_table(text).warnings == ["header_guessed"]


def test_ambiguous_first_row_is_rejected(get_read_error):
    error = get_read_error(f"oops,2.4,1\n{ROWS}")
    assert (error.code, "header=" in error.detail) == ("ambiguous_header", True)


def test_single_text_column_is_not_split_at_spaces(read_table):
    assert read_table("home town\nNew York\nSan Diego\n").values == {
        "home town": ["New York", "San Diego"]
    }


@pytest.mark.parametrize("day", ["31 Jan 2024", "Jan 31, 2024", "2024-01-31 00:00"])
def test_single_date_column_is_not_split(read_table, day):
    assert read_table(f"day\n{day}\n{day}\n").values == {"day": [datetime(2024, 1, 31)] * 2}


def test_single_column_of_decimal_commas_is_read_with_decimal_option(read_table):
    assert read_table("x\n1,5\n1 234,25\n", decimal=",").values == {"x": [1.5, 1234.25]}
