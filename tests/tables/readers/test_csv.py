"""Tests of the reader for delimited text."""

import gzip

import pytest

PLAIN_CSV = "age,income,city\n31,1200.5,New York\n45,980.25,Oslo\n27,1510.75,Oslo\n52,760.5,Lima\n"
HEADER, BODY = PLAIN_CSV.split("\n", 1)
EXPECTED_VALUES = {
    "age": [31, 45, 27, 52],
    "income": [1200.5, 980.25, 1510.75, 760.5],
    "city": ["New York", "Oslo", "Oslo", "Lima"],
}
QUOTED_CSV = "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN_CSV.splitlines())
DIALECT_VARIANTS = {
    "comma": PLAIN_CSV,
    "semicolon": PLAIN_CSV.replace(",", ";"),
    "tab": PLAIN_CSV.replace(",", "\t"),
    "pipe": PLAIN_CSV.replace(",", "|"),
    "runs of spaces": PLAIN_CSV.replace(",", "   ").replace("New York", '"New York"'),
    "sep line": "sep=;\n" + PLAIN_CSV.replace(",", ";"),
    "decimal comma": PLAIN_CSV.replace(",", ";").replace(".", ","),
    "quotes": QUOTED_CSV,
    "quotes and tabs": QUOTED_CSV.replace(",", "\t"),
    "space after separator": PLAIN_CSV.replace(",", ", "),
    "spaces around quotes": QUOTED_CSV.replace(",", " , "),
    "crlf": PLAIN_CSV.replace("\n", "\r\n"),
    "cr": PLAIN_CSV.replace("\n", "\r"),
    "mixed line endings": PLAIN_CSV.replace("k\n", "k\r").replace("o\n", "o\r\n"),
    "byte-order mark": "\ufeff" + QUOTED_CSV,
    "no final newline": PLAIN_CSV.rstrip(),
    "gzip": gzip.compress(PLAIN_CSV.encode()),
    "empty rows": "\n" + PLAIN_CSV.replace("\n", "\n\n"),
    "rows of separators": ",,\n" + PLAIN_CSV.replace("\n", "\n,,\n"),
    "trailing separator on the header": f"{HEADER},\n{BODY}",
    "trailing separator on the rows": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "trailing separator on both": PLAIN_CSV.replace("\n", ",\n"),
}
EXTRA_LINE_VARIANTS = {
    "title": "Customers\n\n" + PLAIN_CSV,
    "padded title": "Customers,,\n,,\n" + PLAIN_CSV,
    "export metadata": "Exported:,2024-01-31\nBy:,Ada\n" + PLAIN_CSV,
    "comment": "# one, two, three, four\n" + PLAIN_CSV,
    "units": f"{HEADER}\nyears,EUR,\n{BODY}",
    "totals": PLAIN_CSV + "Total,4452,\n",
    "totals labeled in the last column": PLAIN_CSV + "155,4452,Total\n",
}


@pytest.mark.parametrize("variant", DIALECT_VARIANTS)
def test_dialect_variants_give_same_table_without_warnings(read_table, variant):
    stored = read_table(DIALECT_VARIANTS[variant])
    assert (stored.values, stored.warnings) == (EXPECTED_VALUES, [])


@pytest.mark.parametrize("variant", EXTRA_LINE_VARIANTS)
def test_lines_around_table_are_skipped_with_warning(read_table, variant):
    stored = read_table(EXTRA_LINE_VARIANTS[variant])
    assert (stored.values, set(stored.warnings)) == (EXPECTED_VALUES, {"line_left_out"})


def test_padded_title_above_headerless_data_is_not_header(read_table):
    stored = read_table("Customers,,\n,,\n" + BODY)
    assert stored.values == dict(zip(["x1", "x2", "x3"], EXPECTED_VALUES.values(), strict=True))


@pytest.mark.parametrize("last_line", ["21;12,0;", "21;12,0;Razem", "21;12,0;3", "Average;2,0;"])
def test_total_row_is_skipped_regardless_of_label(read_table, last_line):
    rows = "".join(f"{index};{1.5 + index % 2};{index % 2}\n" for index in range(1, 7)).replace(
        ".", ","
    )
    stored = read_table(f"a;b;y\n{rows}{last_line}\n")
    assert (stored.values["a"], stored.warnings) == ([1, 2, 3, 4, 5, 6], ["line_left_out"])


@pytest.mark.parametrize(
    "rows",
    [
        "1,2,a\n2,4,b\n3,6,c\n",
        "1,1,a\n" * 4 + "900000,800000,b\n900000,800000,c\n",
        "1,2,good\n2,4,poor\n7,5,average\n",
        "1,2,total\n2,4,no\n7,5,total\n",
    ],
)
def test_last_row_resembling_totals_is_kept(read_table, rows):
    assert read_table("u,v,w\n" + rows).profile.row_count == rows.count("\n")


def test_total_row_alone_in_last_batch_is_skipped(read_table, small_batches):
    assert read_table("a,b\n" + "1,2\n" * 101 + "Total,202\n").values == {
        "a": [1] * 101,
        "b": [2] * 101,
    }


@pytest.mark.parametrize(
    ("late_cell", "expected"),
    [("2", 2.0), (" 2.5 ", 2.5), ("", None), ("NA", None), ("NaN", None), ('"1,234.5"', 1234.5)],
)
def test_float_column_cell_in_later_batch_is_parsed_like_first_batch(
    read_table, small_batches, late_cell, expected
):
    rows = "1.50,a\n" * 400
    stored = read_table(f"x,w\n{rows}{late_cell},a\n,\n{rows}")
    assert stored.values["x"] == [1.5] * 400 + [expected] + [1.5] * 400


@pytest.mark.parametrize("late_cell", ["inf", "-nan", "oops"])
def test_floats_keep_original_text_if_later_cell_is_invalid(read_table, small_batches, late_cell):
    rows = "1.50,a\n" * 400
    stored = read_table(f"x,w\n{rows}{late_cell},a\n{rows}")
    assert stored.values["x"] == ["1.50"] * 400 + [late_cell] + ["1.50"] * 400
    assert stored.get_column("x").problem.startswith("Row 401 ")


@pytest.mark.parametrize("row_count", range(70, 77))
def test_total_row_below_floats_is_skipped_at_any_batch_boundary(
    read_table, small_batches, row_count
):
    stored = read_table("w,x\n" + f"{'a' * 60},0.5\n" * row_count + f"Total,{row_count / 2}\n")
    assert (stored.values["x"], stored.warnings) == ([0.5] * row_count, ["line_left_out"])


def test_unbalanced_quotes_in_tsv_are_literal(read_table):
    messages = ['"Hi there', "see you", 'he said "no" twice', 'bye"']
    text = "".join(f"ham\t{message}\n" for message in messages)
    assert read_table(text).values["x2"] == messages


def test_quoted_field_may_contain_delimiters_quotes_and_newlines(read_table, small_batches):
    stored = read_table("n,note\n" + '1,"a, ""b""\n\nc"\n' * 60)
    assert stored.values["note"] == ['a, "b"\n\nc'] * 60


def test_unclosed_quote_is_rejected_with_line_number(get_read_error):
    error = get_read_error('a,b\n1,x\n2,"y\n3,z\n')
    assert (error.code, error.detail[:7]) == ("broken_quotes", "Line 3 ")


@pytest.mark.parametrize("row", ["1,2", "1,2,3,4"])
@pytest.mark.parametrize("preceding_row_count", [0, 3, 300])
def test_ragged_row_is_rejected_with_line_number(
    get_read_error, small_batches, row, preceding_row_count
):
    error = get_read_error("a,b,c\n" + "1,2,3\n" * preceding_row_count + f"{row}\n" + "4,5,6\n" * 3)
    assert error.code == "ragged_row"
    assert error.detail.startswith(f"Line {preceding_row_count + 2} ")


def test_title_does_not_set_width_of_short_table(get_read_error):
    assert get_read_error("Report;2024\na;b;c\n1;2;3;4;5\n").detail.startswith("Line 3 ")


def test_line_numbers_include_empty_lines_and_quoted_newlines(get_read_error, small_batches):
    error = get_read_error("a,b\n" + "1,2\n\n" * 100 + '1,"x\ny"\n' * 100 + "1,2,3\n")
    assert error.detail.startswith("Line 402 ")


def test_duplicate_column_names_are_rejected(get_read_error):
    error = get_read_error("age,size, age\n1,2,3\n")
    assert (error.code, "'age'" in error.detail) == ("repeated_column", True)


def test_column_names_are_not_interpreted_as_selectors(read_table):
    assert read_table("*,^a.*$,a\n1,2,3\n").values == {"*": [1], "^a.*$": [2], "a": [3]}


@pytest.mark.parametrize("content", ["", "\ufeff", " \n\n", ",,\n,,\n"])
def test_empty_file_is_rejected(get_read_error, content):
    assert get_read_error(content).code == "empty_file"


def test_header_without_rows_is_rejected(get_read_error):
    assert get_read_error("age,income\n").code == "no_rows"


def test_trailing_nearly_empty_unnamed_columns_are_dropped_with_warning(read_table):
    stored = read_table("a,b,,\n" + "1,2,,\n" * 20 + "3,4,check this,\n")
    assert (list(stored.values), stored.warnings) == (["a", "b"], ["column_left_out"])


def test_unnamed_column_with_values_is_kept(read_table):
    assert read_table("a,b,\n1,0,55\n2,1,77\n3,1,78\n").values["x3"] == [55, 77, 78]


@pytest.mark.parametrize("cell", ['a\n" b', 'a," b\nc', 'a\n"," ,b'])
def test_spaces_after_quotes_inside_multiline_cell_are_kept(read_table, cell):
    escaped = cell.replace('"', '""')
    assert read_table(f'id,text\n1,"{escaped}" \n2,c\n').values["text"] == [cell, "c"]


def test_tsv_rows_may_all_span_two_lines(read_table):
    stored = read_table("id\ttext\ty\n" + '1\t"a\nb"\t0\n' * 3, delimiter="tab")
    assert stored.values["text"] == ["a\nb"] * 3


@pytest.mark.parametrize("cell", ["a\nb", "a\n\nb"])
def test_tsv_chunk_may_end_inside_quotes(read_table, small_batches, cell):
    stored = read_table("id\ttext\n" + "1\tc\n" * 100 + f'2\t"{cell}"\n3\td\n')
    assert stored.values["text"][-2:] == [cell, "d"]


def test_chunk_may_start_with_zero_width_no_break_space(read_table):
    assert read_table("text,y\n\ufeffa,0\nb,1\n").values["text"] == ["\ufeffa", "b"]
