"""Tests of the xlsx reader."""

import csv
import io
from datetime import datetime, time

import pytest

from tests.support.file_writers import make_workbook, make_zip, read_zip_members

HEADER = ["weight", "height", "kind"]
BODY = [[60.5 + index, 170 + index * index, "ab"[index % 2]] for index in range(8)]
TABLE = [HEADER, *BODY]


def write_csv(rows):
    width = max(map(len, rows))
    csv.writer(text := io.StringIO()).writerows(row + [None] * (width - len(row)) for row in rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (TABLE, {}),
        (BODY, {}),
        ([[], ["Patients"], ["Exported:", "today"], [], *TABLE], {}),
        ([HEADER, ["kg", "cm", None], *BODY], {}),
        ([*TABLE, [], ["Total", 1500, None]], {}),
        ([*TABLE, [1.5, 2, "a", None, "a note"]], {}),
        ([*TABLE, ["heavy", "NA", " A"]], {}),
        ([["zip", "mixed"], ["00601", 1], ["10001", "x"], ["02134", 2.5]], {}),
        ([["price", "n"], ["1.234,5", 1], ["12,5", 2], ["1.234", 3]], {"decimal": ","}),
        ([["kind", 2023, 2024], ["a", 1.5, 2.5], ["b", 3.5, 4.5]], {}),
        (TABLE, {"header": False}),
        ([[], [1, 2, 3], *TABLE], {"skip_rows": 2}),
        (BODY, {"columns": ("a", "b", "c")}),
        (TABLE, {"missing_values": ("170", "b")}),
    ],
)
def test_sheet_matches_equivalent_csv(read_table, rows, options):
    sheet, text = read_table(make_workbook(rows), **options), read_table(write_csv(rows), **options)
    assert (sheet.values, sheet.profile.columns) == (text.values, text.profile.columns)
    assert sheet.warnings == text.warnings
    for option in ("header", "skip_rows"):
        assert sheet.profile.read_as[option] == text.profile.read_as[option]


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_cells_keep_type_and_precision(read_table, options):
    columns = {
        "size": [1.234, 1.234567890123e-12, 1e300],
        "count": [1, -2, 10**15 + 1],
        "flag": [True, False, None],
        "day": [datetime(2024, 1, 2), datetime(1999, 3, 4, 10, 30, 15), None],
    }
    rows = [list(columns), *map(list, zip(*columns.values(), strict=True))]
    assert read_table(make_workbook(rows, corner=(3, 2)), **options).values == columns


def test_error_cell_is_problem_and_na_is_missing(read_table):
    rows = [*TABLE, [("=1/0", "#DIV/0!"), ("=NA()", "#N/A"), ("=C2", "a")]]
    stored = read_table(make_workbook(rows, corner=(2, 25)))
    assert stored.get_column("weight").problem.startswith(
        "Row 9 of column 'weight' contains '#DIV/0!'"
    )
    assert stored.frame.row(-1)[1:] == (None, "a")


def test_unsupported_error_cell_is_rejected_by_value(get_read_error):
    files, name = (
        read_zip_members(make_workbook([*TABLE, [("=1/0", "#DIV/0!")]])),
        "xl/worksheets/sheet1.xml",
    )
    content = make_zip(files | {name: files[name].replace(b"#DIV/0!", b"#SPILL!")})
    assert "'Data' contains the error #SPILL!" in get_read_error(content).detail


def test_time_of_day_is_read_as_text(read_table):
    assert read_table(make_workbook([["at", "n"], [time(6, 30), 1]])).values["at"] == ["06:30:00"]


def test_uncalculated_formulas_give_warning(read_table):
    stored = read_table(make_workbook([["a", "b"], [1, ("=A2*2", 0)], [2, ("=A3*2", 0)]]))
    assert stored.warnings == ["formulas_not_calculated"]


@pytest.mark.parametrize(
    ("option", "name", "warnings"),
    [(None, "Train", ["sheet_guessed"]), ("train", "Train", []), ("5", "Test", []), ("1", "1", [])],
)
def test_sheet_is_selected_by_name_or_position(read_table, option, name, warnings):
    sheets = {"Empty": [], "Notes": [["Hello"]], "1": TABLE, "Train": TABLE, "Test": TABLE}
    stored = read_table(make_workbook(hidden=["1"], **sheets), sheet=option)
    assert (stored.profile.read_as["sheet"], stored.warnings) == (name, warnings)


def test_empty_sheets_give_no_warning(read_table):
    assert read_table(make_workbook(Empty=[], Data=TABLE)).warnings == []


@pytest.mark.parametrize(
    ("rows", "options", "code"),
    [
        (TABLE, {"sheet": "0"}, "invalid_option"),
        (TABLE, {"skip_rows": 10**30}, "no_rows"),
        ([], {}, "empty_file"),
        ([[" "]], {}, "no_rows"),
        ([HEADER], {}, "no_rows"),
        ([["a", "a"], [1, 2]], {}, "repeated_column"),
    ],
)
def test_sheet_without_valid_table_is_rejected(get_read_error, rows, options, code):
    assert get_read_error(make_workbook(rows), **options).code == code


def test_truncated_sheet_is_rejected(get_read_error):
    files, name = read_zip_members(make_workbook(TABLE)), "xl/worksheets/sheet1.xml"
    truncated = files[name][: files[name].index(b'<row r="7"')]
    assert get_read_error(make_zip(files | {name: truncated})).code == "damaged_file"


def test_sheet_option_is_ignored_for_other_formats(read_table):
    assert read_table(write_csv(TABLE), sheet="1").warnings == ["option_ignored"]
