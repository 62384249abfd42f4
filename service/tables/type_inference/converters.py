"""Conversion of String columns to their stored form, and merging of level spellings.

Each converter's `apply` takes trimmed strings, with null for missing values. Converters are
hashable, so that columns with equal converters are stacked and converted together.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from service.names import normalize_name
from service.tables.batch_io import BatchSpool
from service.tables.parsing import dates, numbers
from service.tables.parsing.cells import (
    CELL,
    group_keys,
    is_missing,
    stack_columns,
    unstack_columns,
)
from service.tables.ranges import Floats
from service.tables.type_inference.cell_statistics import CellStatistics, merge_cell_counts
from service.tables.type_inference.staging import StagedTable
from service.tables.type_inference.summary import ColumnSummary, SummaryAccumulator


@dataclass(frozen=True)
class StringConverter:
    """A converter for category, text and identifier columns, which are only trimmed."""

    # Among two-letter codes, NA means Namibia or North America, not a missing value.
    keeps_na: bool = False

    def apply(self, text: pl.Series) -> pl.Series:
        """Return `text` unchanged."""
        return text


@dataclass(frozen=True)
class BooleanConverter:
    """A converter for columns that contain only `true` and `false`, in any letter case."""

    def apply(self, text: pl.Series) -> pl.Series:
        """Convert `text` to a Boolean series."""
        return text.str.to_lowercase() == "true"


@dataclass(frozen=True)
class NumberConverter:
    """A converter for localized numbers with the decimal mark `decimal`."""

    decimal: str
    # String if some cells are not numbers. Those cells keep their original text.
    dtype: pl.DataType

    def apply(self, text: pl.Series) -> pl.Series:
        """Normalize the numbers in `text` and cast them to `dtype`."""
        normalized = numbers.normalize_number(CELL, self.decimal).fill_null(CELL)
        return (
            text.to_frame("cell").lazy().select(normalized.cast(self.dtype)).collect().to_series()
        )


@dataclass(frozen=True)
class DateConverter:
    """A converter for dates with a known day/month order."""

    day_first: bool
    date_format: str | None
    has_invalid_cells: bool

    def apply(self, text: pl.Series) -> pl.Series:
        """Parse `text` to datetimes or, if some cells are invalid, to ISO 8601 strings.

        Invalid cells keep their original text.
        """
        datetimes = dates.parse_dates(text, self.day_first, self.date_format)
        return (
            datetimes.dt.to_string("%FT%T%.f").fill_null(text)
            if self.has_invalid_cells
            else datetimes
        )


type ColumnConverter = StringConverter | BooleanConverter | NumberConverter | DateConverter


@dataclass(frozen=True)
class ConvertedColumns:
    """The columns whose stored form differs from their staged form."""

    batches: BatchSpool
    # Has one entry per converted column.
    summaries: dict[str, ColumnSummary]
    # A uniform row sample of the converted numeric columns, by column key.
    sample: dict[str, Floats]


def convert_columns(
    staged: StagedTable,
    converters: dict[str, ColumnConverter],
    statistics: dict[str, CellStatistics],
    temporary_directory: Path,
) -> ConvertedColumns:
    """Convert and summarize the staged columns that need it, spooling the results to disk."""
    required_converters = {
        key: converter
        for key, converter in converters.items()
        if _needs_conversion(
            converter, statistics[key], staged.row_count - staged.summaries[key].missing_count
        )
    }
    accumulator = SummaryAccumulator()
    staged_batches = staged.iter_batches(list(required_converters)) if required_converters else ()
    batches = BatchSpool(
        temporary_directory,
        (
            accumulator.add(_apply_converters(batch, required_converters))
            for batch in staged_batches
        ),
    )
    return ConvertedColumns(batches, accumulator.get_summaries(), accumulator.sampler.get_columns())


def _needs_conversion(
    converter: ColumnConverter, statistics: CellStatistics, non_null_count: int
) -> bool:
    """Return whether `converter` would change the column.

    Strings change only if some have surrounding whitespace or are null tokens.
    """
    return (
        not isinstance(converter, StringConverter)
        or statistics.padded_count > 0
        or statistics.present_count < non_null_count
    )


def _apply_converters(batch: pl.DataFrame, converters: dict[str, ColumnConverter]) -> pl.DataFrame:
    """Return `batch` with each column in `converters` trimmed and converted."""
    columns = batch.to_dict()
    for converter, keys in group_keys(converters).items():
        trimmed = stack_columns(batch, keys).lazy().select(CELL.str.strip_chars())
        text = trimmed.select(pl.when(_is_present(converter)).then(CELL)).collect().to_series()
        columns |= unstack_columns(converter.apply(text), keys)
    return pl.DataFrame(columns)


def _is_present(converter: ColumnConverter) -> pl.Expr:
    """Return an expression that is true where a trimmed cell is not missing for `converter`."""
    if converter == StringConverter(keeps_na=True):
        return ~is_missing(CELL) | (CELL == "NA")
    return ~is_missing(CELL)


@dataclass(frozen=True)
class CategoryLevels:
    """The number of levels of a category column, after equivalent spellings are merged."""

    count: int
    # Maps each less frequent spelling of a level to the most frequent one.
    replacements: dict[str, str]


def find_category_levels(
    cell_counts: Iterable[pl.DataFrame], converters: dict[str, ColumnConverter]
) -> dict[str, CategoryLevels]:
    """Return the level count and spelling replacements of each column in `converters`, by key.

    `cell_counts` is the output of `count_cells`.
    """
    if not converters:
        return {}
    is_level = pl.any_horizontal(
        pl.col("column").is_in(list(map(int, keys))) & _is_present(converter)
        for converter, keys in group_keys(converters).items()
    )
    counts = merge_cell_counts(pl.concat(cells.filter(is_level) for cells in cell_counts))
    ranked = counts.sort("count", "row", "cell", descending=[True, False, False])
    spellings = defaultdict(list)
    for column, cell in ranked.select("column", "cell").iter_rows():
        spellings[str(column)].append(cell)
    return {key: _merge_spellings(spellings[key]) for key in converters}


def merge_level_spellings(batch: pl.DataFrame, levels: dict[str, CategoryLevels]) -> pl.DataFrame:
    """Replace each category value in `batch` with the most frequent spelling of its level."""
    return batch.with_columns(
        pl.col(key).replace(column_levels.replacements)
        for key, column_levels in levels.items()
        if column_levels.replacements and batch[key].dtype == pl.String
    )


def _merge_spellings(spellings: list[str]) -> CategoryLevels:
    """Group `spellings`, which are sorted by descending frequency, by their normalized form."""
    canonical_spellings: dict[str, str] = {}
    replacements = {}
    for spelling in spellings:
        level = canonical_spellings.setdefault(normalize_name(spelling), spelling)
        if level != spelling:
            replacements[spelling] = level
    return CategoryLevels(len(canonical_spellings), replacements)
