"""The fast path for columns of plain numbers.

Each column starts as Int64, and is widened to Float64 and then to String when a cell cannot be
cast. Only the columns that end as String need full type inference.
"""

from collections.abc import Sequence

import polars as pl

from service.tables.options import ReadOptions
from service.tables.parsing import dates, numbers
from service.tables.parsing.cells import (
    CELL,
    clean_cells,
    find_flagged_keys,
    group_keys,
    stack_columns,
    unstack_columns,
)
from service.tables.parsing.formats import guess_decimal_mark

MAX_SAMPLE_ROWS = 200
MAX_SAMPLE_CELLS = 20_000

type DtypesByKey = dict[str, pl.DataType]
INTEGER, FLOAT, STRING = pl.Int64(), pl.Float64(), pl.String()


class NumericCaster:
    """A caster that tracks the narrowest dtype of each column across batches."""

    def __init__(self, first_batch: pl.DataFrame, options: ReadOptions, delimiter: object) -> None:
        sample = first_batch.head(
            max(5, min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // first_batch.width))
        )
        self._explicit_decimal = options.decimal
        # The decimal mark of the Float64 columns, or None if the sample is ambiguous.
        self.decimal = options.decimal or guess_decimal_mark(_stack_strings(sample), delimiter)
        self.dtypes = _get_initial_dtypes(sample, options)
        # A small sample widens most columns, which avoids failed casts of a whole batch.
        if first_batch.height > 2 * sample.height:
            self.cast_batch(sample)

    def get_keys(self, dtype: pl.DataType) -> list[str]:
        """Return the keys of the columns whose dtype is currently `dtype`."""
        return [key for key, current_dtype in self.dtypes.items() if current_dtype is dtype]

    def get_float_keys(self) -> frozenset[str]:
        """Return the keys of the Float64 columns, or none unless the decimal mark is a point."""
        return frozenset(self.get_keys(FLOAT) if self.decimal == "." else ())

    def cast_batch(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Cast `batch` to `dtypes`, widening the dtype of each column that cannot be cast."""
        columns: dict[str, pl.Series] = {}
        schema = batch.schema
        for dtype in (INTEGER, FLOAT):
            source_dtypes = {key: schema[key] for key in self.get_keys(dtype)}
            for keys in group_keys(source_dtypes).values():
                columns |= self._cast_columns(batch, keys, dtype)
        for key in self.get_keys(STRING):
            columns[key] = numbers.format_as_cells(batch[key], self._explicit_decimal)
        return pl.DataFrame(batch.to_dict() | columns) if columns else batch

    def _cast_columns(
        self, batch: pl.DataFrame, keys: Sequence[str], dtype: pl.DataType
    ) -> dict[str, pl.Series]:
        """Cast the columns `keys` to `dtype` and return those that changed.

        A column that cannot be cast is omitted, and its entry in `dtypes` is widened.
        """
        cells = stack_columns(batch, keys)
        if cells.dtypes == [dtype] and cells.to_series().is_finite().all():
            return {}
        values, is_invalid = _cast_cells(cells, dtype, self.decimal)
        wider_dtypes = _get_wider_dtypes(batch, find_flagged_keys(is_invalid, keys), dtype)
        self.dtypes |= wider_dtypes
        return {
            key: column
            for key, column in unstack_columns(values, keys).items()
            if key not in wider_dtypes
        }


def _stack_strings(sample: pl.DataFrame) -> pl.Series:
    """Return the cells of all String columns of `sample` as one series."""
    keys = [key for key, dtype in sample.schema.items() if dtype == STRING]
    return stack_columns(sample, keys).to_series() if keys else pl.Series(dtype=STRING)


def _get_initial_dtypes(sample: pl.DataFrame, options: ReadOptions) -> DtypesByKey:
    """Return Int64 for each column key, or String if a cell matches `options.date_format`."""
    dtypes: DtypesByKey = dict.fromkeys(sample.columns, INTEGER)
    if options.date_format:
        # A date such as 20240131 would otherwise be cast to an integer.
        cells = stack_columns(sample.cast(pl.String), sample.columns).to_series().str.strip_chars()
        is_date = dates.parse_with_format(cells, options.date_format).is_not_null()
        dtypes |= dict.fromkeys(find_flagged_keys(is_date, sample.columns), STRING)
    return dtypes


def _get_wider_dtypes(batch: pl.DataFrame, keys: Sequence[str], dtype: pl.DataType) -> DtypesByKey:
    """Return the next dtype for the columns `keys`, which could not be cast to `dtype`.

    Columns with digit codes, such as 00601, go from Int64 directly to String.
    """
    if dtype == FLOAT or not keys:
        return dict.fromkeys(keys, STRING)
    wider_dtypes: DtypesByKey = dict.fromkeys(keys, FLOAT)
    if batch[keys[0]].dtype == STRING:
        is_code = (
            stack_columns(batch, keys)
            .select(numbers.is_digit_code(CELL.str.strip_chars()))
            .to_series()
        )
        wider_dtypes |= dict.fromkeys(find_flagged_keys(is_code, keys), STRING)
    return wider_dtypes


def _cast_cells(
    cells: pl.DataFrame, dtype: pl.DataType, decimal: str | None
) -> tuple[pl.Series, pl.Series]:
    """Cast `cells`, the result of `stack_columns`, to `dtype`, with the decimal mark `decimal`.

    Return the values and a mask of invalid cells: unparsable strings, infinities and, if `dtype` is
    Int64, every non-null Float64 cell. NaN becomes null.
    """
    if cells.dtypes != [STRING]:
        values = cells.to_series().fill_nan(None) if cells.dtypes == [FLOAT] else cells.to_series()
        is_too_wide = dtype == INTEGER and values.dtype == FLOAT
        is_invalid = values.is_not_null() if is_too_wide else values.is_infinite()
        return values.cast(dtype, strict=False), is_invalid
    values, is_invalid = _parse_strings(cells, dtype, decimal)
    if is_invalid.any():
        # Trimming and null token lookup are slow, so apply them only to the cells that failed.
        retry_indices = is_invalid.arg_true()
        cleaned = clean_cells(cells.to_series().gather(retry_indices)).to_frame()
        retry_values, is_still_invalid = _parse_strings(cleaned, dtype, decimal)
        return values.scatter(retry_indices, retry_values), is_invalid.scatter(
            retry_indices, is_still_invalid
        )
    return values, is_invalid


def _parse_strings(cells: pl.DataFrame, dtype: pl.DataType, decimal: str | None) -> pl.DataFrame:
    """Parse the string column `cell` to `dtype`. Return the columns `value` and `is_invalid`."""
    value = pl.col("value")
    if dtype == INTEGER:
        cast = CELL.cast(dtype, strict=False)
        is_valid = value.is_not_null() & ~(CELL.str.starts_with("0") & (CELL.str.len_bytes() > 1))
    else:
        cast = numbers.cast_plain_floats(CELL, decimal)
        is_valid = value.is_finite().fill_null(False) & (decimal is not None)
    parsed = cells.lazy().with_columns(value=cast)
    return parsed.select(value, is_invalid=CELL.is_not_null() & ~is_valid).collect()
