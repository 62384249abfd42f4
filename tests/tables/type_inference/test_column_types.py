"""Tests of the inference of category, text and identifier columns."""

import polars as pl
import pytest


@pytest.mark.parametrize(
    "cells", [["Y", "N"], ["T", "F"], ["NA", "EU"], ["None", "unknown"], ["00601", "10001"]]
)
def test_two_level_category_keeps_original_values(read_column, cells):
    stored = read_column(cells * 3)
    assert (stored.values["x"], stored.types["x"]) == (cells * 3, "category")


def test_zero_and_one_are_integers(read_column):
    stored = read_column([0, 1, 1])
    assert (stored.frame["x"].dtype, stored.types["x"]) == (pl.Int64, "number")


def test_true_and_false_give_boolean_category(read_column):
    stored = read_column(["true", "FALSE", "", "True"])
    assert (stored.frame["x"].dtype, stored.values["x"]) == (pl.Boolean, [True, False, None, True])
    assert (stored.types["x"], stored.get_column("x").level_count) == ("category", 2)


def test_leading_zero_in_last_row_keeps_column_as_strings(read_column, small_batches):
    assert read_column(["10001"] * 200 + ["00601"]).values["x"] == ["10001"] * 200 + ["00601"]


@pytest.mark.parametrize("cells", [["yes", "Yes", " YES", "Yes"], ["Cafe\u0301", "Café", "Café"]])
def test_spellings_merge_into_most_frequent(read_column, cells):
    stored = read_column(cells)
    assert (stored.values["x"], stored.get_column("x").level_count) == ([cells[1]] * len(cells), 1)


def test_spellings_merge_across_batches(read_column, small_batches):
    assert read_column(["no"] * 100 + ["No"] * 101).values["x"] == ["No"] * 201


def test_unique_sentences_are_text(read_column):
    assert read_column([f"call me at {index}" for index in range(30)]).types["x"] == "text"


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("id", [3, 1, 2]),
        ("id", [1.0, 2.0, 3.0]),
        ("id", [*range(50), "A17"]),
        ("PassengerId", [17, 5, 99]),
        ("customerID", ["7590-VHVEG", "5575-GNVDE"]),
        ("", [0, 1, 2]),
        ("Unnamed: 0", [40, 7, 19]),
        ("No.", [1, 2, 3, 5]),
        ("ticket", [f"T{index}" for index in range(30)]),
    ],
)
def test_keys_and_row_counters_are_identifiers(read_column, name, cells):
    assert read_column(cells, name).profile.columns[0].type == "identifier"


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("x", range(1, 21)),
        ("tenure", range(100)),
        ("year", range(1950, 2025)),
        ("income", range(20_000, 90_000, 731)),
        ("created", range(1_700_000_000, 1_700_090_000, 977)),
        ("weight", [index / 7 for index in range(100)]),
        ("paid", [120, 85, 300]),
        ("index", [104, 98, 121]),
        ("rows", [14, 8, 22]),
        ("has_id", [0, 1, 1, 0]),
    ],
)
def test_measurements_are_never_identifiers(read_table, name, cells):
    rows = "".join(f"{cell},{index % 3},{index % 2}\n" for index, cell in enumerate(cells))
    assert read_table(f"{name},z,y\n{rows}").types[name] == "number"


def test_unnamed_column_after_first_is_not_identifier(read_table):
    assert read_table("a,,y\n1,45,0\n2,77,1\n").types["x2"] == "number"


def test_integer_identifier_is_stored_as_integer(read_column):
    assert read_column([3, 1, 2], "id").values["id"] == [3, 1, 2]


def test_multiword_levels_give_category_across_batches(read_column, small_batches):
    cells = [f"plan number {index % 12}" for index in range(1500)]
    assert read_column(cells).types["x"] == "category"


def test_tall_table_merges_levels_and_reports_invalid_cell(read_table):
    stored = read_table("plan,size\n" + "basic,1.5\n Basic,2\nbasic,NA\n" * 2000 + "pro,big\n")
    assert set(stored.values["plan"]) == {"basic", "pro"}
    assert stored.get_column("size").problem.startswith("Row 6001 ")


def test_numbers_with_units_give_warning(read_column):
    assert read_column([f"{index % 20}.5 mm" for index in range(60)]).warnings == ["unit_in_cells"]
