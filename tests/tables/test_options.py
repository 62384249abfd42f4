"""Tests of the read options."""

from datetime import datetime

import pytest


def test_read_as_reports_detected_settings(read_table):
    assert read_table("Title\na;b\n1,5;2\n3,5;4\n").profile.read_as == {
        "format": "csv",
        "encoding": "utf-8",
        "delimiter": ";",
        "header": True,
        "skip_rows": 1,
        "decimal": ",",
    }


def test_format_overrides_detection(read_table):
    assert read_table("{a},b\n1,2\n", format="csv").values == {"{a}": [1], "b": [2]}


def test_header_true_reads_numbers_as_names(read_table):
    assert read_table("7,3\n1,2\n", header=True).values == {"7": [1], "3": [2]}


def test_header_false_reads_words_as_data(read_table):
    assert read_table("a,b\nc,d\n", header=False).values == {"x1": ["a", "c"], "x2": ["b", "d"]}


@pytest.mark.parametrize(("delimiter", "character"), [(":", ":"), ("tab", "\t"), ("\\t", "\t")])
def test_delimiter_accepts_character_or_name(read_table, delimiter, character):
    assert read_table(f"a,b{character}c\n1{character}2\n", delimiter=delimiter).values == {
        "a,b": [1],
        "c": [2],
    }


@pytest.mark.parametrize(("decimal", "expected"), [(".", [1.234, 2.345]), (",", [1234, 2345])])
def test_decimal_resolves_ambiguous_column(read_table, decimal, expected):
    assert read_table("x;y\n1.234;0\n2.345;1\n", decimal=decimal).values["x"] == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_non_utf8_error_names_encoding_option(get_read_error, encoding):
    assert "encoding=" in get_read_error("n,city\n1,Zürich\n".encode(encoding)).detail


def test_invalid_byte_at_end_of_file_is_rejected(get_read_error):
    assert (
        get_read_error(b"n,city\n" + b"1,Bern\n" * 20_000 + b"2,Z\xfcrich\n").code
        == "wrong_encoding"
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_encoding_selects_codec(read_table, encoding):
    stored = read_table("n,city\n1,Zürich\n".encode(encoding), encoding=encoding)
    assert stored.values == {"n": [1], "city": ["Zürich"]}


def test_skip_rows_skips_lines_without_parsing(read_table):
    assert read_table('9,9\n"open\na,b\n1,2\n', skip_rows=2).values == {"a": [1], "b": [2]}


def test_skip_rows_beyond_end_gives_no_rows_error(get_read_error):
    assert get_read_error("a,b\n1,2\n", skip_rows=10**30).code == "no_rows"


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n-999.0,Unknown\n1,NA\n2,red\n",
        '{"columns": ["a", "b"], "rows": [[-999, "Unknown"], [1, "NA"], [2, "red"]]}',
    ],
)
def test_missing_values_extend_default_null_tokens(read_table, content):
    stored = read_table(content, missing_values=("-999", "unknown"))
    assert stored.values == {"a": [None, 1, 2], "b": [None, None, "red"]}


@pytest.mark.parametrize(
    ("cell", "date_format"),
    [
        ("01/02/2024", "%d/%m/%Y"),
        ("02/01/2024", "%m/%d/%Y"),
        ("20240201", "%Y%m%d"),
        ("24/02/01", "%y/%m/%d"),
    ],
)
def test_date_format_determines_parsing(read_column, cell, date_format):
    stored = read_column([cell, cell], date_format=date_format)
    assert stored.values == {"x": [datetime(2024, 2, 1)] * 2, "y": [0, 1]}


@pytest.mark.parametrize(
    ("text", "options"), [("1,2\n", {}), ("U,V\n1,2\n", {}), ("a,b\n1,2\n", {"header": True})]
)
def test_columns_option_sets_column_names(read_table, text, options):
    assert read_table(text, columns=("u", "v"), **options).values == {"u": [1], "v": [2]}


def test_columns_option_with_different_header_is_rejected(get_read_error):
    assert get_read_error("a,b\n1,2\n", columns=("u", "v")).code == "ambiguous_header"


@pytest.mark.parametrize("columns", [("u",), ("u", "v", "w")])
def test_columns_option_must_match_field_count(get_read_error, columns):
    assert get_read_error("1,2\n3,4\n", columns=columns).code == "wrong_column_count"


def test_csv_option_on_other_format_gives_warning(read_table):
    assert read_table('[{"a": 1}]', columns=("b",)).warnings == ["option_ignored"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("format", "xml"),
        ("decimal", ";"),
        *(("delimiter", value) for value in ("", "ab", '"')),
        *(("encoding", value) for value in ("klingon", "rot13", "utf-8\0")),
        ("skip_rows", -1),
        *(("date_format", value) for value in ("DD/MM/YYYY", "%Q")),
    ],
)
def test_invalid_option_is_rejected_by_name(get_read_error, name, value):
    error = get_read_error("a,b\n1,2\n", **{name: value})
    assert (error.code, error.detail.split("=")[0]) == ("invalid_option", name)
