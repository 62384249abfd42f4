"""Scan a dataset for missing values and category levels, and build features from the result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add, or_

import numpy as np

from service.datasets.dataset import Dataset, run_on_dataset
from service.errors import ApiWarning, InvalidInputError, format_value, pluralize
from service.glm.parallel import split_row_range
from service.names import format_scalar
from service.preprocessing.feature import MAX_LEVELS, Feature
from service.preprocessing.from_dataframe import MAX_DISTINCT_VALUES, DataFrameReader, ValueCounts
from service.tables.limits import BATCH_CELLS
from service.tables.profile import ColumnProfile, get_extreme_value_warnings
from service.training.loader import DatasetBatch, RowCounts, is_integer_valued
from service.training.options import TrainingOptions
from service.training.plan import ColumnMapping

MIN_BATCH_ROWS = 10_000
MAX_BATCH_CELLS = 100_000_000

INFREQUENT_LEVEL = "(other)"


@dataclass(frozen=True, eq=False)
class ColumnStatistics:
    """Statistics of the usable rows of a dataset. `+` merges those of two batches."""

    row_counts: RowCounts
    columns_with_nulls: frozenset[str]
    value_counts: dict[str, ValueCounts]  # for the target and each categorical column
    has_integer_weights: bool
    incomplete_row_count: int  # usable rows with at least one missing value

    def __add__(self, other: ColumnStatistics) -> ColumnStatistics:
        value_counts = {
            name: counts + other.value_counts[name] for name, counts in self.value_counts.items()
        }
        return ColumnStatistics(
            row_counts=self.row_counts + other.row_counts,
            columns_with_nulls=self.columns_with_nulls | other.columns_with_nulls,
            value_counts=value_counts,
            has_integer_weights=self.has_integer_weights and other.has_integer_weights,
            incomplete_row_count=self.incomplete_row_count + other.incomplete_row_count,
        )


def compute_column_statistics(
    dataset: Dataset, mapping: ColumnMapping, columns: Sequence[ColumnProfile], missing: str
) -> ColumnStatistics:
    """Scan the target and those `columns` whose stored profiles are not sufficient.

    Raise InvalidInputError for a value that cannot be parsed as its column's type.
    """
    scanned_columns = [
        column
        for column in columns
        if _should_scan_column(column, dataset.get_column("", column.name))
    ]
    stored_columns = [
        dataset.get_column("", name)
        for name in (mapping.target_column, *(column.name for column in scanned_columns))
    ]
    operation = partial(_scan_columns, dataset, mapping, scanned_columns, missing)
    return run_on_dataset(dataset, operation, columns=stored_columns)


def _scan_columns(
    dataset: Dataset, mapping: ColumnMapping, columns: list[ColumnProfile], missing: str
) -> ColumnStatistics:
    """Compute the statistics of `columns` batch by batch, and merge them."""

    def scan_batch(row_range: range) -> ColumnStatistics:
        batch = DatasetBatch.from_dataset(
            dataset, mapping, missing, row_range, [column.name for column in columns]
        )
        reader = batch.reader
        categorical_columns = [
            mapping.target_column,
            *(column.name for column in columns if _is_category(column, reader)),
        ]
        columns_with_nulls = frozenset(
            column.name for column in columns if reader.has_missing(column.name)
        )
        return ColumnStatistics(
            row_counts=batch.row_counts,
            columns_with_nulls=columns_with_nulls,
            value_counts={
                name: ValueCounts.from_column(reader, name) for name in categorical_columns
            },
            has_integer_weights=mapping.weight_column is None
            or is_integer_valued(batch.sample_weight),
            incomplete_row_count=int(
                reduce(or_, map(reader.get_missing_mask, columns_with_nulls), np.False_).sum()
            ),
        )

    max_rows = max(BATCH_CELLS // (1 + len(columns)), MIN_BATCH_ROWS)
    max_rows = min(max_rows, MAX_BATCH_CELLS // (1 + len(columns)))
    return reduce(add, map(scan_batch, split_row_range(dataset.row_count, max_rows)))


def _should_scan_column(column: ColumnProfile, stored_column: ColumnProfile) -> bool:
    """Return whether `column` has missing values, an overridden type, or levels to count."""
    return (
        bool(stored_column.missing_count)
        or column.type != stored_column.type
        or column.type in ("category", "identifier")
    )


def _is_category(column: ColumnProfile, reader: DataFrameReader) -> bool:
    """Return whether `column` is categorical. If not, parse its values to validate them."""
    name, column_type = column.name, column.type
    if column_type == "category" or (column_type == "identifier" and not reader.is_numeric(name)):
        return True
    if column_type == "date":
        reader.get_epoch_days(name)
    elif column_type in ("number", "identifier"):
        reader.read_numbers([name])
    return False


def build_feature(
    column: ColumnProfile, statistics: ColumnStatistics, options: TrainingOptions
) -> Feature:
    """Return the feature for `column`. An identifier becomes a category or a number."""
    name = column.name
    column_type = column.type
    has_missing = column.name in statistics.columns_with_nulls
    if column_type == "image":
        is_color = column.has_color if options.image_colour is None else options.image_colour
        return Feature(name, column_type, image_size=options.image_size, is_color=bool(is_color))
    if column_type == "text":
        return Feature(name, column_type, is_complete=not has_missing)
    if name in statistics.value_counts:
        return _build_category_feature(name, statistics.value_counts[name], has_missing)
    if column_type == "date":
        return Feature(name, column_type, has_missing=has_missing)
    if column.min is None or column.max is None:
        return Feature(name, "number", has_missing=has_missing)
    minimum, maximum = float(column.min), float(column.max)
    return Feature(
        name, "number", has_missing=has_missing, min=minimum, max=maximum, unit=column.unit
    )


def get_feature_warnings(dataset: Dataset, features: Sequence[Feature]) -> Iterator[ApiWarning]:
    """Yield warnings about extreme values and merged levels in `features`."""
    number_names = {feature.name for feature in features if feature.type == "number"}
    yield from get_extreme_value_warnings(
        column for column in dataset.columns if column.name in number_names
    )
    for feature in features:
        if feature.infrequent_categories:
            yield ApiWarning(
                "levels_pooled",
                f"{format_value(feature.name)} has over {MAX_LEVELS:,} levels, so its "
                f"{pluralize(len(feature.infrequent_categories), 'rarest value')} are merged "
                f"into the level {feature.levels[-1]}.",
            )


def _build_category_feature(name: str, value_counts: ValueCounts, has_missing: bool) -> Feature:
    """Return a category feature, merging infrequent levels if there are over MAX_LEVELS.

    Raise InvalidInputError if there are over MAX_DISTINCT_VALUES distinct values.
    """
    if (distinct_count := len(value_counts)) > MAX_DISTINCT_VALUES:
        raise InvalidInputError(
            "too_many_levels",
            f"{format_value(name)} has over {MAX_DISTINCT_VALUES:,} distinct values, the limit "
            "for a category. Exclude it.",
        )
    levels = tuple(dict.fromkeys(map(format_scalar, value_counts.get_sorted_values())))
    if distinct_count <= MAX_LEVELS:
        return Feature(name, "category", has_missing=has_missing, levels=levels)
    # Infrequent values are stored, to distinguish them from values unseen in training. A value
    # equal to INFREQUENT_LEVEL is merged into that level.
    frequent_levels = set(map(format_scalar, value_counts.get_most_frequent(MAX_LEVELS - 1))) - {
        INFREQUENT_LEVEL
    }
    model_levels = (*(level for level in levels if level in frequent_levels), INFREQUENT_LEVEL)
    return Feature(
        name,
        "category",
        has_missing=has_missing,
        levels=model_levels,
        infrequent_categories=tuple(level for level in levels if level not in frequent_levels),
    )
