"""Parsers for number, date and numeric category columns, which detect the file's formats."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import polars as pl

from service.errors import ApiWarning, format_value
from service.tables.parsing.cells import (
    CELL,
    clean_cells,
    get_distinct_cells,
    map_distinct,
    stack_columns,
)
from service.tables.parsing.dates import parse_dates
from service.tables.parsing.formats import DATE_ORDER, DECIMAL_MARK, guess_decimal_mark
from service.tables.parsing.numbers import UNIT_PATTERN, cast_plain_floats, normalize_number
from service.tables.schema_reader.format_resolver import CellParseError, ColumnSpec, FormatResolver

SAMPLE_ROW_COUNT = 200
_INVALID_DATE_REASON = (
    "is not a date in the column's format. Correct it, set date_format=, or add it to "
    "missing_values="
)


class NumberReader:
    """A parser for the number columns, and the category columns with numeric levels.

    `iter_batches` starts a separate pass over the file, which is needed only to resolve an
    ambiguous decimal mark. If `decimal` is None, the mark is detected per column.
    """

    def __init__(
        self,
        columns: Sequence[ColumnSpec],
        iter_batches: Callable[[], Iterator[pl.DataFrame]],
        decimal: str | None,
        delimiter: object,
    ) -> None:
        self.warnings: dict[str, ApiWarning] = {}
        # The keys of the columns that had a percent sign in the most recent batch.
        self.percent_keys: set[str] = set()
        self._number_columns = [column for column in columns if column.type == "number"]
        self._category_columns = [column for column in columns if _has_numeric_levels(column)]
        all_columns = [*self._number_columns, *self._category_columns]
        self._resolver = FormatResolver(DECIMAL_MARK, _parse_numbers, all_columns, iter_batches)
        self._delimiter = delimiter
        self._likely_mark = decimal
        self._has_guessed_mark = bool(decimal)
        if decimal:
            self._resolver.resolved_formats = {column.key: decimal for column in all_columns}

    def parse_batch(self, batch: pl.DataFrame) -> dict[str, pl.Series]:
        """Return the parsed columns by `column.key`. Raise CellParseError for an invalid cell."""
        self.percent_keys.clear()
        cast_columns = self._cast_plain_columns(batch)
        numbers = {
            column.key: cast_columns[column.key]
            if column.key in cast_columns
            else map_distinct(clean_cells(batch[column.key]), partial(self._parse_cells, column))
            for column in self._number_columns
        }
        return numbers | {
            column.key: self._normalize_numeric_levels(column, batch[column.key])
            for column in self._category_columns
        }

    def _cast_plain_columns(self, batch: pl.DataFrame) -> dict[str, pl.Series]:
        """Return the number columns that a plain cast can parse (the fast path), by column key."""
        schema, resolved_marks = batch.schema, self._resolver.resolved_formats
        keys = [column.key for column in self._number_columns]
        string_keys = [key for key in keys if schema[key] == pl.String]
        integer_casts = batch.select(
            pl.col(key).cast(pl.Int64, strict=False)
            for key in string_keys
            if key not in resolved_marks
        )
        cast_columns = {key: batch[key] for key in keys if schema[key].is_integer()}
        # Integers parse identically with either decimal mark, so they do not resolve it.
        cast_columns |= {
            column.name: column
            for column in integer_casts
            if _is_lossless(column, batch[column.name])
        }
        likely_mark = self._guess_decimal_mark(batch, string_keys)
        marks = {
            key: resolved_marks.get(key, likely_mark)
            for key in string_keys
            if key not in cast_columns
        }
        casts = [_cast_to_float(pl.col(key), mark) for key, mark in marks.items() if mark]
        casts += [_cast_to_float(pl.col(key), ".") for key in keys if schema[key].is_float()]
        for values in batch.lazy().select(casts).collect():
            key = values.name
            if _is_lossless(values, batch[key]):
                cast_columns[key] = values
                if (
                    key not in resolved_marks
                    and (mark := marks.get(key))
                    and _contains_mark(batch[key], mark)
                ):
                    resolved_marks[key] = mark
        return cast_columns

    def _guess_decimal_mark(self, batch: pl.DataFrame, keys: Sequence[str]) -> str | None:
        """Return the file's likely decimal mark, which is guessed once, from the columns `keys`."""
        if keys and not self._has_guessed_mark:
            sample_cells = stack_columns(batch.head(SAMPLE_ROW_COUNT), keys).to_series()
            self._likely_mark = guess_decimal_mark(sample_cells, self._delimiter)
            self._has_guessed_mark = True
        return self._likely_mark

    def _parse_cells(self, column: ColumnSpec, cells: pl.Series) -> pl.Series:
        """Parse non-missing `cells` to Float64, or raise CellParseError for the first invalid one.

        Removed currency and percent signs are recorded in `warnings` and `percent_keys`.
        """
        values = self._resolver.parse_cells(column, cells)
        if values.has_nulls():
            invalid_cell = cells.filter(values.is_null()).head(1)
            raise CellParseError(
                column,
                invalid_cell[0],
                "invalid_value",
                self._get_failure_reason(column, invalid_cell),
            )
        if cells.str.contains(UNIT_PATTERN).any():
            message = (
                f"Column {format_value(column.name)} was parsed with its currency or % signs "
                "removed."
            )
            self.warnings[column.key] = ApiWarning("unit_removed", message)
            if cells.str.contains("%", literal=True).any():
                self.percent_keys.add(column.key)
        return values

    def _get_failure_reason(self, column: ColumnSpec, invalid_cell: pl.Series) -> str:
        """Return the `CellParseError.reason` for `invalid_cell`, a series of length 1."""
        if all(_parse_numbers(invalid_cell, mark).has_nulls() for mark in DECIMAL_MARK.formats):
            return "is not a finite number. Correct it, or add it to missing_values="
        mark = format_value(self._resolver.resolved_formats[column.key])
        return (
            f"is not a number with the column's decimal mark, {mark}. Correct it, or set decimal="
        )

    def _normalize_numeric_levels(self, column: ColumnSpec, cells: pl.Series) -> pl.Series:
        """Rewrite localized numbers, such as `2,0`, as `2.0` so that they match a level.

        Exact level names and plain digit strings, such as `02`, are unchanged.
        """
        if cells.dtype != pl.String:
            return cells
        distinct_cells = get_distinct_cells(cells)
        trimmed = distinct_cells.str.strip_chars()
        is_localized = trimmed.str.contains("[0-9]") & trimmed.str.contains("[.,'’\\s]")
        is_localized &= ~trimmed.is_in(list(column.levels))
        if not is_localized.any():
            return cells
        localized_cells = trimmed.filter(is_localized)
        likely_mark = self._guess_decimal_mark(localized_cells.to_frame("cell"), ["cell"])
        if likely_mark == "." and not _contains_mark(localized_cells, ","):
            self._resolver.resolved_formats.setdefault(column.key, ".")
        numbers = self._resolver.parse_cells(column, localized_cells).cast(pl.String)
        return cells.replace(
            distinct_cells.filter(is_localized), numbers.fill_null(localized_cells)
        )


class DateReader:
    """A parser for the date columns, which resolves the day/month order per column."""

    def __init__(
        self,
        columns: Sequence[ColumnSpec],
        iter_batches: Callable[[], Iterator[pl.DataFrame]],
        date_format: str | None,
    ) -> None:
        self._columns = [column for column in columns if column.type == "date"]

        def parse_in_order(cells: pl.Series, order: str) -> pl.Series:
            return parse_dates(cells, order == "day", date_format)

        self._resolver = FormatResolver(DATE_ORDER, parse_in_order, self._columns, iter_batches)

    def parse_batch(self, batch: pl.DataFrame) -> dict[str, pl.Series]:
        """Return the parsed columns by `column.key`. Raise CellParseError for an invalid cell."""
        return {
            column.key: map_distinct(
                clean_cells(batch[column.key]), partial(self._parse_cells, column)
            )
            for column in self._columns
        }

    def _parse_cells(self, column: ColumnSpec, cells: pl.Series) -> pl.Series:
        """Parse non-missing `cells`, or raise CellParseError for the first that is not a date."""
        datetimes = self._resolver.parse_cells(column, cells)
        if datetimes.has_nulls():
            raise CellParseError(
                column, cells.filter(datetimes.is_null())[0], "invalid_value", _INVALID_DATE_REASON
            )
        return datetimes


def _parse_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    """Parse `cells` to Float64 with the mark `decimal`, with null for each invalid cell."""
    values = normalize_number(CELL, decimal).cast(pl.Float64)
    return cells.to_frame("cell").lazy().select(values).collect().to_series()


def _has_numeric_levels(column: ColumnSpec) -> bool:
    """Return whether any level of `column` is a finite number."""
    levels = pl.Series(column.levels, dtype=pl.String)
    return levels.cast(pl.Float64, strict=False).is_finite().any()


def _cast_to_float(cells: pl.Expr, decimal: str) -> pl.Expr:
    """Return an expression that casts ungrouped numbers to finite floats, and the rest to null."""
    values = cast_plain_floats(cells, decimal)
    return pl.when(values.is_finite()).then(values)


def _is_lossless(values: pl.Series, cells: pl.Series) -> bool:
    """Return whether every cell that became null in `values` is a missing value in `cells`."""
    if values.null_count() == cells.null_count():
        return True
    unparsed_cells = cells.filter(values.is_null() & cells.is_not_null())
    return all(
        clean_cells(subset).is_null().all() for subset in (unparsed_cells.head(1), unparsed_cells)
    )


def _contains_mark(cells: pl.Series, mark: str) -> bool:
    """Return whether any of `cells` contains the character `mark`."""
    return cells.str.contains(mark, literal=True).any()
