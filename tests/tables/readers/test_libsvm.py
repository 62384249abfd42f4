"""Tests of the LIBSVM reader."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import dump_svmlight_file

from tests.support.file_writers import write_to_bytes

EXPECTED_ROWS = [(1, [0, 2], [0.5, -2.0]), (-1, [], []), (1, [1], [30.0])]


@pytest.mark.parametrize(
    "content",
    [
        "+1 1:0.5 3:-2\n-1\n+1 2:30\n",
        "\ufeff# made by a tool\r\n1\t1:.5  3:-2 \r\n\r\n-1 2:0 # zeros\r\n1 2:3e1",
        "1 3:-2 1:0.5\n-1\n1 2:30\n",
        "1 001:+.5 \t 3:-2.\n-1\n1 2:+3.E+1\n",
    ],
)
def test_rows_are_stored_sparse(read_table, content):
    stored = read_table(content)
    assert stored.frame.rows() == EXPECTED_ROWS
    assert stored.frame.schema == {
        "label": pl.Int64,
        "indices": pl.List(pl.UInt32),
        "values": pl.List(pl.Float64),
    }
    assert json.loads(stored.metadata["logitd.sparse"]) == ["x1", "x2", "x3"]
    assert (stored.profile.read_as["format"], stored.warnings) == ("libsvm", [])


@pytest.mark.parametrize("first_index", [0, 1])
def test_profile_includes_implicit_zeros(read_table, small_batches, first_index):
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 6)).round(3) * (random.random((60, 6)) < 0.3)
    x[:, 1], x[:, 2], x[:, 3], x[:, 4] = 0, 4, abs(x[:, 3]), -1 - abs(x[:, 4])
    y = np.arange(60) % 3
    stored = read_table(
        write_to_bytes(lambda file: dump_svmlight_file(x, y, file, zero_based=not first_index))
    )
    _, *columns = stored.profile.columns
    assert [column.name for column in columns] == [
        f"x{first_index + offset}" for offset in range(6)
    ]
    assert [column.is_constant for column in columns] == [False, True, True, False, False, False]
    np.testing.assert_allclose(
        [(column.mean, column.min, column.max) for column in columns],
        np.column_stack([x.mean(axis=0), x.min(axis=0), x.max(axis=0)]),
    )
    dense = np.zeros_like(x)
    for row, (_, indices, values) in zip(dense, stored.frame.rows(), strict=True):
        row[indices] = values
    np.testing.assert_allclose(dense, x)
    assert stored.values["label"] == y.tolist()


def test_implicit_zeros_do_not_count_toward_cell_limit(read_table):
    stored = read_table("1 99999:1\n" * 50_000)
    assert (stored.frame.shape, len(stored.profile.columns)) == ((50_000, 3), 100_000)


def test_query_ids_are_ignored_with_warning(read_table):
    stored = read_table("2 qid:1 1:0.5\n")
    assert (stored.frame.rows(), stored.warnings) == ([(2, [0], [0.5])], ["column_left_out"])


def test_explicit_format_allows_text_or_absent_labels(read_table):
    assert read_table("spam 1:2\n2:1\n", format="libsvm").values["label"] == ["spam", None]


def test_clock_times_are_not_detected_as_pairs(read_table):
    assert read_table("1\t9:30\n0\t17:45\n").values == {"x1": [1, 0], "x2": ["9:30", "17:45"]}


@pytest.mark.parametrize(
    ("line", "fragment"),
    [
        ("1 2:1 2:3", "more than one value for index 2"),
        ("1 2:1e999", "non-finite value"),
        ("1 2:nan", "'2:nan'"),
        ("1 2:0,5", "'2:0,5'"),
        ("1 2:1 3:", "'3:'"),
        ("1,2 2:1", "'1,2'"),
        ("1 -2:1", "'-2:1'"),
    ],
)
def test_malformed_line_is_rejected_with_line_number(get_read_error, small_batches, line, fragment):
    error = get_read_error("1 1:1\n\n" * 40 + line)
    assert (error.status, error.detail[:8], fragment in error.detail) == (422, "Line 81 ", True)


def test_index_over_column_limit_is_rejected(get_read_error):
    assert get_read_error("1 99999999999:1\n").code == "too_many_columns"
