"""The readers for Parquet and Arrow IPC files, whose columns already have types."""

import os
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from service.errors import InvalidInputError, format_value
from service.tables import limits
from service.tables.options import ReadOptions
from service.tables.raw_table import RawTable, make_column_keys, measure_text_bytes, rename_columns
from service.tables.readers.io import read_first_bytes, translate_reader_errors

# A binary byte must follow the signature, which rules out a CSV header that starts with `PAR1`.
PARQUET_SIGNATURE = rb"PAR1([^ -~\t\r\n]|$)"
ARROW_FILE_SIGNATURE = b"ARROW1\0\0"
ARROW_SIGNATURE = ARROW_FILE_SIGNATURE + rb"|\xff\xff\xff\xff"
ARROW_STREAM_END = b"\xff\xff\xff\xff\0\0\0\0"

type Scanner = Callable[[Path], pl.LazyFrame]


def read_parquet(path: Path, options: ReadOptions) -> RawTable:
    """Read a Parquet file in batches. No read option applies at this stage."""
    return _read_columnar_file("Parquet", _scan_parquet, path)


def read_arrow(path: Path, options: ReadOptions) -> RawTable:
    """Read an Arrow IPC file or stream in batches. No read option applies at this stage."""
    return _read_columnar_file("Arrow", _scan_arrow, path)


def _scan_parquet(path: Path) -> pl.LazyFrame:
    """Scan `path` as a single Parquet file, without glob or Hive path expansion."""
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def _scan_arrow(path: Path) -> pl.LazyFrame:
    """Scan `path` as an Arrow IPC file or, if it lacks the file signature, load it as a stream."""
    if read_first_bytes(path, len(ARROW_FILE_SIGNATURE)) == ARROW_FILE_SIGNATURE:
        return pl.scan_ipc(path, glob=False, hive_partitioning=False)
    # polars reads a truncated stream without an error, so check for the end-of-stream marker.
    with path.open("rb") as file:
        file.seek(-len(ARROW_STREAM_END), os.SEEK_END)
        if file.read() != ARROW_STREAM_END:
            raise InvalidInputError(
                "damaged_file", "The Arrow stream is truncated: it has no end-of-stream marker."
            )
    # A stream has no index of its batches, so polars reads it whole.
    return pl.read_ipc_stream(path).lazy()


def _read_columnar_file(format_name: str, scanner: Scanner, path: Path) -> RawTable:
    """Return a table that reads `path` in slices and casts them to Int64, Float64 or String."""
    with translate_reader_errors(format_name):
        scan = scanner(path)
        schema = scan.collect_schema()
        row_count = scan.select(pl.len()).collect().item()
    limits.check_shape(row_count, len(schema))
    cell_dtypes = {name: _get_cell_dtype(name, dtype) for name, dtype in schema.items()}
    casts = [
        pl.nth(index).cast(cell_dtypes[name])
        for index, (name, dtype) in enumerate(schema.items())
        if dtype != cell_dtypes[name]
    ]
    file_bytes, keys = path.stat().st_size, make_column_keys(len(schema))
    # Long strings make rows large even in a narrow table, so also bound slices by size.
    rows_in_max_bytes = row_count * limits.MAX_ROW_GROUP_BYTES // file_bytes + 1
    slice_rows = min(limits.get_rows_per_slice(len(schema)), rows_in_max_bytes)

    def iter_batches() -> Iterator[pl.DataFrame]:
        text_bytes = 0
        for start in range(0, row_count, slice_rows):
            with translate_reader_errors(format_name):
                frame = rename_columns(scan.slice(start, slice_rows).collect(), keys)
                row_bytes = measure_text_bytes(frame)
            limits.check_decoded_text_size(
                text_bytes := text_bytes + int(row_bytes.sum()), file_bytes
            )
            for part in _split_by_bytes(frame, row_bytes):
                with translate_reader_errors(format_name):
                    batch = part.with_columns(casts)
                yield batch

    return RawTable(names=tuple(schema), iter_batches=iter_batches)


def _split_by_bytes(frame: pl.DataFrame, row_bytes: NDArray[np.int64]) -> Iterator[pl.DataFrame]:
    """Split `frame` into row slices of about equal text size, each small enough for a batch.

    `row_bytes` is the result of `measure_text_bytes(frame)`. It can far exceed the memory of
    `frame`, in which rows that repeat a dictionary-encoded value share its bytes.
    """
    cumulative_bytes = np.cumsum(row_bytes)
    max_bytes = 2 * limits.get_characters_per_batch(frame.width)
    part_count = min(int(cumulative_bytes[-1]) // max_bytes + 1, frame.height)
    split_indices = np.searchsorted(
        cumulative_bytes, np.arange(1, part_count) * (cumulative_bytes[-1] // part_count)
    )
    for start, stop in pairwise(np.unique([0, *split_indices, frame.height]).tolist()):
        yield frame.slice(start, stop - start)


def _get_cell_dtype(name: str, dtype: pl.DataType) -> type[pl.DataType]:
    """Return the raw table dtype for the column `name`. Raise if `dtype` is unsupported."""
    if dtype.is_nested() or dtype in (pl.Binary, pl.Duration, pl.Object):
        raise InvalidInputError(
            "nested_value",
            f"Column {format_value(name)} has the unsupported type {dtype.base_type()}. A column "
            "must contain numbers, strings, dates or booleans.",
        )
    # Decimals with scale 0 are often identifiers, which a cast to float would round.
    if dtype.is_float() or (isinstance(dtype, pl.Decimal) and dtype.scale):
        return pl.Float64
    fits_int64 = dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128, pl.UInt128)
    return pl.Int64 if fits_int64 else pl.String
