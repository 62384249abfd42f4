"""Tests of the JSON and JSON Lines readers."""

import json

import pytest

RECORDS = [{"age": 31, "rate": 0.1, "ok": True}, {"age": None, "rate": 2, "ok": False}]
EXPECTED_VALUES = {"age": [31, None], "rate": [0.1, 2.0], "ok": [True, False]}


def dump_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def dump_columns_and_rows(records):
    rows = [list(record.values()) for record in records]
    return json.dumps({"columns": list(records[0]), "rows": rows})


def dump_indented_with_bom(records):
    return "\ufeff" + json.dumps(records, indent=2)


@pytest.mark.parametrize(
    "dump", [json.dumps, dump_indented_with_bom, dump_columns_and_rows, dump_json_lines]
)
def test_every_json_shape_gives_same_table(read_table, dump):
    assert read_table(dump(RECORDS)).values == EXPECTED_VALUES


@pytest.mark.parametrize("dump", [json.dumps, dump_json_lines])
def test_absent_keys_are_missing_values(read_table, dump):
    assert read_table(dump([{"a": 1}, {"b": "x", "a": 2}, {}])).values == {
        "a": [1, 2, None],
        "b": [None, "x", None],
    }


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "12"], ["007", "12"]),
        ([1, "2", "n/a"], [1, 2, None]),
        ([1, "x", True], ["1", "x", "true"]),
        ([2**64 - 1, 1], [str(2**64 - 1), "1"]),
        ([0.1 + 0.2, float("nan")], [0.1 + 0.2, None]),
        (["NaN bread", 'say "Infinity"'], ["NaN bread", 'say "Infinity"']),
    ],
)
@pytest.mark.parametrize("dump", [json.dumps, dump_json_lines])
def test_cell_types_are_inferred_from_whole_column(read_table, dump, cells, expected):
    assert read_table(dump([{"x": cell} for cell in cells])).values["x"] == expected


@pytest.mark.parametrize("cell", [float("inf"), float("-inf")])
def test_infinity_is_reported_as_problem_with_row_number(read_table, cell):
    assert (
        read_table(json.dumps([{"x": 1.5}, {"x": cell}]))
        .get_column("x")
        .problem.startswith("Row 2 ")
    )


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
@pytest.mark.parametrize("row_count", [1, 120])
def test_decimal_commas_in_strings_do_not_affect_json_numbers(
    read_table, small_batches, options, row_count
):
    records = [{"a": 1.234, "b": "1,5"}] * row_count + [{"a": "2", "b": "2,5"}]
    assert read_table(json.dumps(records), **options).values["a"] == [1.234] * row_count + [2]


@pytest.mark.parametrize("dump", [json.dumps, dump_json_lines])
@pytest.mark.parametrize("cell", [[1], {"b": 1}])
def test_nested_value_is_rejected_with_column_name(get_read_error, dump, cell):
    error = get_read_error(dump([{"tags": cell}] * 2))
    assert (error.code, "'tags'" in error.detail) == ("nested_value", True)


@pytest.mark.parametrize(
    ("text", "line_number"),
    [('[{"a": 1},\n{"a": }]', 2), ('{"a": 1}\n\n{"a": 2', 3), ('// export\n[{"a": 1}]', 1)],
)
def test_malformed_json_is_rejected_with_line_number(get_read_error, text, line_number):
    error = get_read_error(text)
    assert (error.status, f"line {line_number}," in error.detail) == (400, True)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("[]", "no_rows"),
        ("[{}]", "no_rows"),
        ('{"columns": ["a"], "rows": []}', "no_rows"),
        ("[1, 2]", "not_a_table"),
        ('{"a": [1, 2]}', "not_a_table"),
        ('{"columns": ["a"], "rows": [[1], [1, 2]]}', "ragged_row"),
        ('{"columns": ["a", "a"], "rows": [[1, 2]]}', "repeated_column"),
        pytest.param("[" * 100_000, "malformed_json", id="deep"),
    ],
)
def test_non_tabular_json_is_rejected(get_read_error, text, code):
    assert get_read_error(text).code == code


def test_csv_header_in_brackets_is_not_detected_as_json(read_table):
    assert read_table("[a],[b]\n1,2\n").values == {"[a]": [1], "[b]": [2]}
