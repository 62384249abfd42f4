"""Tests of file conversion as a whole: format detection, limits, corrupt files and batching."""

import gzip
import io
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from service.errors import PayloadTooLargeError
from service.tables import limits
from service.tables.options import ReadOptions
from service.tables.readers import detect
from service.tables.readers.excel import _read_sheet
from service.tables.type_inference.infer import infer_column_types
from tests.support.file_writers import (
    make_image,
    make_workbook,
    make_zip,
    read_zip_members,
    write_to_bytes,
)

CSV_TEXT = "a,b,c\n" + "1,2,3\n" * 50
GZIPPED_CSV = gzip.compress(CSV_TEXT.encode())
WORKBOOK = make_workbook([["a", "b"], [1, 2]])
IMAGE_ARCHIVE = make_zip({"a/1.png": make_image(), "b/1.png": make_image()})


def test_stored_file_has_format_metadata(read_table):
    assert read_table(CSV_TEXT).metadata["logitd.format"] == "1"


@pytest.mark.parametrize(
    ("content", "description"),
    [
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "Excel"),
        (b"GIF89a", "neither PNG nor JPEG"),
        (b"<!DOCTYPE html><html>", "HTML"),
        (b"```csv\na,b\n1,2\n```\n", "Markdown"),
        pytest.param(gzip.compress(GZIPPED_CSV), "gzip inside gzip", id="gzip twice"),
    ],
)
def test_unsupported_format_is_rejected_by_name(get_read_error, content, description):
    error = get_read_error(content)
    assert (error.status, description in error.detail) == (415, True)


def test_format_option_contradicting_signature_is_rejected(get_read_error):
    assert "'xlsx'" in get_read_error(WORKBOOK, format="csv").detail


@pytest.mark.parametrize("format", ["parquet", "arrow", "xlsx", "libsvm", "images"])
def test_csv_with_other_format_option_is_rejected(get_read_error, format):
    assert get_read_error(CSV_TEXT, format=format).status == 422


def test_subprocess_returns_workbook_results_and_errors(read_table, get_read_error):
    assert read_table(WORKBOOK, in_subprocess=True).values == {"a": [1], "b": [2]}
    assert "one of 'Data'" in get_read_error(WORKBOOK, in_subprocess=True, sheet="Other").detail


def test_sheet_with_huge_dimensions_is_rejected(get_read_error):
    files, name = read_zip_members(WORKBOOK), "xl/worksheets/sheet1.xml"
    oversized_sheet = files[name].replace(b'r="B2"', b'r="XFD1048576"')
    assert get_read_error(make_zip(files | {name: oversized_sheet}), in_subprocess=True).status in (
        413,
        422,
    )


def test_arrow_stream_with_huge_declared_body_is_rejected(get_read_error):
    content = write_to_bytes(pl.DataFrame({"x": range(1000)}).write_ipc_stream)
    corrupted = content.replace((8000).to_bytes(8, "little"), (2**45).to_bytes(8, "little"))
    assert get_read_error(corrupted, in_subprocess=True).code == "damaged_file"


@pytest.mark.parametrize("limit", ["MAX_WORKBOOK_BYTES", "MAX_SHEET_CELLS"])
def test_workbook_over_limit_is_rejected(monkeypatch, tmp_path, limit):
    monkeypatch.setattr(limits, limit, 3)
    (path := tmp_path / "upload").write_bytes(WORKBOOK)
    with pytest.raises(PayloadTooLargeError, match="the limit is 3"):
        _read_sheet(path, ReadOptions())


def test_parquet_file_that_aborts_reader_is_rejected(get_read_error):
    file = io.BytesIO()
    pl.DataFrame({"x": [1, 2, None] * 9}).write_parquet(file, compression="uncompressed")
    # Change the value count in the page header from 27 to -64.
    corrupted = file.getvalue().replace(b"\x2c\x15\x36", b"\x2c\x15\x7f")
    assert get_read_error(corrupted, in_subprocess=True).code == "damaged_file"


@pytest.mark.parametrize("stop_index", [2, 20, -1])
def test_truncated_gzip_file_is_rejected(get_read_error, stop_index):
    assert get_read_error(GZIPPED_CSV[:stop_index]).code == "damaged_file"


@pytest.mark.parametrize(
    ("limit_overrides", "content", "code"),
    [
        ({"MAX_COLUMNS": 2}, CSV_TEXT, "too_many_columns"),
        ({"MAX_COLUMNS": 2}, '{"a": 1}\n{"b": 1}\n{"c": 1}\n', "too_many_columns"),
        ({"MAX_CELLS": 149}, CSV_TEXT, "too_many_cells"),
        ({"MAX_LINE_CHARACTERS": 4}, CSV_TEXT, "line_too_long"),
        ({"MAX_JSON_BYTES": 5}, '[{"a": 1}]', "json_too_large"),
        ({"MAX_DECOMPRESSED_BYTES": 100}, GZIPPED_CSV, "unpacked_too_large"),
        (
            {"RATIO_CHECK_THRESHOLD_BYTES": 10, "MAX_COMPRESSION_RATIO": 2},
            GZIPPED_CSV,
            "unpacked_too_large",
        ),
        ({"MAX_DECOMPRESSED_BYTES": 100}, IMAGE_ARCHIVE, "unpacked_too_large"),
        (
            {"RATIO_CHECK_THRESHOLD_BYTES": 10, "MAX_COMPRESSION_RATIO": 1},
            WORKBOOK,
            "unpacked_too_large",
        ),
        ({"MAX_ZIP_ENTRIES": 1}, IMAGE_ARCHIVE, "too_many_entries"),
        ({"MAX_ZIP_DIRECTORY_BYTES": 100}, IMAGE_ARCHIVE, "too_many_entries"),
        ({"MAX_IMAGE_BYTES": 10}, IMAGE_ARCHIVE, "image_too_large"),
        ({"MAX_IMAGE_PIXELS": 3}, make_image(), "image_too_large"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_file_over_limit_is_rejected(get_read_error, monkeypatch, limit_overrides, content, code):
    for name, value in limit_overrides.items():
        monkeypatch.setattr(limits, name, value)
    error = get_read_error(content)
    assert (error.status, error.code) == (413, code)


def test_table_with_5000_columns_is_read(read_table):
    rows = [[f"c{index}" for index in range(5000)], ["1.5", "a"] * 2500, ["2.5", "b"] * 2500]
    stored = read_table("\n".join(map(",".join, rows)))
    assert stored.frame.rows() == [(1.5, "a") * 2500, (2.5, "b") * 2500]


def test_warnings_are_truncated_to_limit(read_table):
    rows = [[f"c{index}" for index in range(80)], ["1.5"] * 80, ["inf"] * 80]
    assert len(read_table("\n".join(map(",".join, rows))).warnings) == 50


@pytest.mark.parametrize(
    ("late_cell", "expected"), [("a", "a"), (" a", "a"), ("A", "a"), ("NA", None), ('""', None)]
)
def test_category_cell_in_last_batch_is_normalized(read_table, small_batches, late_cell, expected):
    stored = read_table("*,^w$\n" + "1,a\n2,b\n" * 200 + f"3,{late_cell}\n")
    assert stored.values == {"*": [1, 2] * 200 + [3], "^w$": ["a", "b"] * 200 + [expected]}
    column = stored.get_column("^w$")
    assert (column.level_count, column.missing_count) == (2, expected is None)
    assert stored.metadata["logitd.format"] == "1"


def test_row_groups_stay_small_when_later_rows_are_longer(small_batches, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "MIN_ROW_GROUP_SIZE", 1)
    monkeypatch.setattr(limits, "MAX_ROW_GROUP_BYTES", 2000)
    (source := tmp_path / "upload").write_text("n,w\n" + "1,a\n" * 200 + f"2,{'b' * 50}\n" * 60)
    table = detect.read_table(source, ReadOptions())
    staged = infer_column_types(table, ReadOptions(), tmp_path).staged
    assert staged.row_group_size * 50 <= 2000 < len(staged.row_ranges[0]) * 50
    assert pl.read_parquet(staged.path)["n"].to_list() == [1] * 200 + [2] * 60


def test_concurrent_conversions_are_independent(read_table, small_batches):
    with ThreadPoolExecutor(4) as pool:
        tables = list(
            pool.map(read_table, ("n,w\n" + f"{index},w{index}\n" * 200 for index in range(8)))
        )
    assert [table.frame.rows() for table in tables] == [
        [(index, f"w{index}")] * 200 for index in range(8)
    ]
