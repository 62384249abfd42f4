"""Tests of number parsing, decimal mark inference and numeric column profiles."""

import polars as pl
import pytest


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("12,5", 12.5),
        ("1.234,5", 1234.5),
        ("1 234,5", 1234.5),
        ("1\u202f234,5", 1234.5),
        ("1,234.5", 1234.5),
        ("1'234.5", 1234.5),
        ("1,234,567", 1234567),
        ("12,34,567", 1234567),
        ("0,123", 0.123),
        ("1e3", 1000),
        ("1,5E-3", 0.0015),
        ("−2.5", -2.5),
        ("+.5", 0.5),
        (" 7 ", 7),
    ],
)
def test_localized_numbers_are_parsed(read_column, cell, expected):
    assert read_column([cell, "3"]).values["x"] == [expected, 3]


def test_currency_and_percent_signs_are_removed_with_warning(read_column):
    stored = read_column(["$1,200.50", "-$3", "5%"])
    assert (stored.values["x"], stored.warnings) == ([1200.5, -3, 5], ["unit_removed"])


@pytest.mark.parametrize("text", ["x;y\n1.234;0\n2.345;1\n", 'x,y\n"1,234",0\n"2,345",1\n'])
def test_ambiguous_decimal_mark_is_rejected(get_read_error, text):
    error = get_read_error(text)
    assert (error.code, "decimal=" in error.detail) == ("ambiguous_number", True)


def test_other_column_determines_decimal_mark(read_table):
    assert read_table("x;z\n1.234;0,5\n2.345;1,5\n").values["x"] == [1234, 2345]


def test_last_row_determines_decimal_mark(read_table, small_batches):
    assert read_table("x;y\n" + "1.234;0\n" * 300 + "2,5;1\n").values["x"] == [1234] * 300 + [2.5]


@pytest.mark.parametrize("null_token", ["", "  ", "NA", "N/A", "NaN", "null", "?", "#N/A"])
@pytest.mark.parametrize(("cell", "value"), [("1.5", 1.5), ("red", "red")])
def test_null_tokens_are_counted_as_missing_values(read_column, null_token, cell, value):
    stored = read_column([cell, null_token, cell])
    assert (stored.values["x"], stored.get_column("x").missing_count) == ([value, None, value], 1)


def test_float_after_100_000_integers_gives_float_column(read_table):
    column = read_table("x,y\n" + "1,0\n" * 100_000 + "2.5,1\n").frame["x"]
    assert (column.dtype, column.sum()) == (pl.Float64, 100_002.5)


def test_float_in_later_batch_widens_earlier_batches(read_table, small_batches):
    assert read_table("x,y\n" + "1,0\n" * 300 + "2.5,1\n").values["x"] == [1] * 300 + [2.5]


@pytest.mark.parametrize("invalid_cell", ["oops", "inf", "-Infinity", "1e999", "#DIV/0!"])
def test_invalid_cell_is_reported_as_problem_with_row_and_value(
    read_column, small_batches, invalid_cell
):
    stored = read_column([*range(150), invalid_cell, 7])
    column = stored.get_column("x")
    assert (column.type, stored.frame["x"].dtype) == ("number", pl.String)
    assert column.problem.startswith(f"Row 151 of column 'x' contains '{invalid_cell}'")


def test_frequent_placeholder_among_measurements_keeps_number_type(read_column):
    column = read_column([*range(1000, 9000, 100), *["unknown"] * 10]).get_column("x")
    assert (column.type, "'unknown'" in column.problem) == ("number", True)


def test_few_distinct_numbers_and_words_give_category_with_warning(read_column):
    stored = read_column(["0", "1", "2", "3+"] * 10)
    assert (stored.types["x"], stored.warnings) == ("category", ["mixed_column"])


def test_floats_round_trip_exactly(read_column):
    numbers = [0.1 + 0.2, 5e-324, 1.7976931348623157e308, 2.2250738585072014e-308, -1 / 3]
    assert read_column(numbers).values["x"] == numbers


def test_int64_values_round_trip_exactly(read_column):
    numbers = [2**63 - 1, -(2**63), 2**53 + 1]
    assert read_column(numbers).values["x"] == numbers


@pytest.mark.parametrize("large_integer", [2**63, -(2**63) - 1, 10**30 + 1])
def test_integers_overflowing_int64_are_stored_as_strings(read_column, large_integer):
    assert read_column([large_integer, 5]).values["x"] == [str(large_integer), "5"]


def test_profile_mean_and_range_cover_all_batches(read_column, small_batches):
    column = read_column([*range(201), ""]).get_column("x")
    assert (column.mean, column.min, column.max) == (pytest.approx(100), 0, 200)


def test_mean_of_largest_floats_does_not_overflow(read_column):
    assert read_column([1.7e308, 1.5e308]).get_column("x").mean == pytest.approx(1.6e308)


@pytest.mark.parametrize(
    ("cells", "is_constant"),
    [([1, 1], True), (["a", "A"], True), (["", ""], True), ([1, ""], False), ([1, 2], False)],
)
def test_column_is_constant_only_if_all_rows_are_equal(read_column, cells, is_constant):
    assert read_column(cells).get_column("x").is_constant is is_constant
