"""Tests of the Parquet and Arrow readers."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

from service.tables.options import ReadOptions
from service.tables.readers.columnar import read_parquet
from tests.support.file_writers import write_to_bytes

WRITERS = ["write_parquet", "write_ipc", "write_ipc_stream"]
NOON = datetime(2024, 1, 31, 12)


@pytest.mark.parametrize(
    ("cells", "dtype", "expected_values", "expected_dtype"),
    [
        (["a", "b"], pl.Categorical, ["a", "b"], pl.String),
        (["a", "b"], pl.Enum(["b", "a", "c"]), ["a", "b"], pl.String),
        ([" Yes", "yes", "NA"], pl.String, ["Yes", "Yes", None], pl.String),
        ([Decimal("1.10"), None], pl.Decimal(9, 2), [1.1, None], pl.Float64),
        ([Decimal(2**53 + 1)], pl.Decimal(38, 0), [2**53 + 1], pl.Int64),
        ([0.5, 1.25], pl.Float32, [0.5, 1.25], pl.Float64),
        ([0.1 + 0.2, float("nan")], pl.Float64, [0.1 + 0.2, None], pl.Float64),
        ([1, -2], pl.Int8, [1, -2], pl.Int64),
        ([1, 2], pl.UInt64, [1, 2], pl.Int64),
        ([1, 2**64 - 1], pl.UInt64, ["1", str(2**64 - 1)], pl.String),
        ([True, None], pl.Boolean, [True, None], pl.Boolean),
        ([None, None], pl.Null, [None, None], pl.Int64),
        ([date(2024, 1, 2)], pl.Date, [datetime(2024, 1, 2)], pl.Datetime),
        ([NOON], pl.Datetime("ns"), [NOON], pl.Datetime),
        ([NOON.replace(tzinfo=UTC)], pl.Datetime("ms", "Asia/Kolkata"), [NOON], pl.Datetime),
    ],
)
def test_each_dtype_converts_to_its_stored_dtype(
    read_table, cells, dtype, expected_values, expected_dtype
):
    column = read_table(pl.DataFrame({"x": pl.Series(cells, dtype=dtype)})).frame["x"]
    assert (column.to_list(), column.dtype) == (expected_values, expected_dtype)


def test_infinity_is_reported_as_problem_with_row_number(read_table):
    stored = read_table(pl.DataFrame({"x": [1.5, float("inf")]}))
    assert stored.get_column("x").problem.startswith("Row 2 of column 'x' contains 'inf'")


@pytest.mark.parametrize("cell", [[1], {"a": 1}, b"x", timedelta(1)])
def test_unsupported_dtype_is_rejected_with_column_name(get_read_error, cell):
    error = get_read_error(pl.DataFrame({"extra": [cell]}))
    assert (error.status, "'extra'" in error.detail) == (422, True)


def test_file_without_rows_is_rejected(get_read_error):
    assert get_read_error(pl.DataFrame(schema={"x": pl.Int64})).code == "no_rows"


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("stop_index", [8, 40, -20])
def test_truncated_file_is_rejected(get_read_error, writer, stop_index):
    content = write_to_bytes(getattr(pl.DataFrame({"x": range(100)}), writer))
    assert get_read_error(content[:stop_index]).code == "damaged_file"


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("compression", ["uncompressed", "lz4", "zstd"])
def test_row_and_column_order_is_preserved_across_batches(
    read_table, small_batches, writer, compression
):
    frame = pl.DataFrame({"a": ["u", "v", "w"] * 50, "b": range(150), "c": [True, False] * 75})
    assert read_table(write_to_bytes(getattr(frame, writer), compression=compression)).frame.equals(
        frame
    )


def test_csv_starting_with_parquet_signature_is_read_as_csv(read_table):
    assert read_table("PAR1,PAR2\n1,2\n").values == {"PAR1": [1], "PAR2": [2]}


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_repeated_text_is_read_in_bounded_batches(tmp_path, small_batches, dtype):
    texts = pl.Series("text", ["x"] * 40 + ["word " * 40] * 40, dtype)
    texts.to_frame().write_parquet(tmp_path / "table")
    batches = list(read_parquet(tmp_path / "table", ReadOptions()).iter_batches())
    assert max(batch["0"].str.len_bytes().sum() for batch in batches) <= 1000
    assert pl.concat(batches)["0"].to_list() == texts.to_list()


def test_decoded_text_over_limit_is_rejected(get_read_error):
    frame = pl.select(text=pl.repeat("x" * 2**20, 2**14 + 1, dtype=pl.Enum(["x" * 2**20])))
    assert get_read_error(frame).code == "unpacked_too_large"
