"""Construction of table and column profiles, for dense and sparse columns."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from service.errors import ApiWarning, format_values, truncate_warnings
from service.tables.batch_io import BatchSpool
from service.tables.limits import get_rows_per_batch
from service.tables.profile import ColumnProfile, TableProfile, get_extreme_value_warnings
from service.tables.ranges import Floats
from service.tables.raw_table import RawTable, make_column_keys
from service.tables.type_inference.extreme_values import add_extreme_values
from service.tables.type_inference.infer import TypedTable
from service.tables.type_inference.summary import get_sample_size

NEARLY_EMPTY_FRACTION = 0.1
MIN_NONZERO_FRACTION = 0.1


def build_table_profile(table: RawTable, typed_table: TypedTable) -> TableProfile:
    """Build the profile of the columns to store, which excludes trailing empty columns."""
    row_count = typed_table.staged.row_count
    present_counts = [
        row_count - typed_table.get_summary(key).missing_count for key in typed_table.names
    ]
    trailing_indices = _find_trailing_empty_columns(table.names, present_counts, row_count)
    columns = _build_column_profiles(typed_table, make_column_keys(trailing_indices.start))
    dropped_numbers = [index + 1 for index in trailing_indices if present_counts[index]]
    warnings = [
        *table.warnings,
        *typed_table.warnings,
        *_get_column_warnings(columns, dropped_numbers),
    ]
    read_as = {**table.read_as, "decimal": typed_table.decimal}
    return TableProfile(
        row_count=row_count,
        columns=columns,
        read_as=read_as,
        warnings=truncate_warnings(dict.fromkeys(warnings)),
        text_bytes=typed_table.staged.text_bytes,
    )


def _find_trailing_empty_columns(
    raw_names: Sequence[str], present_counts: Sequence[int], row_count: int
) -> range:
    """Return the indices of the trailing columns that are unnamed and nearly empty."""
    start = len(raw_names)
    max_present = max(NEARLY_EMPTY_FRACTION * row_count, min(2, row_count // 3))
    while (
        start > 1 and not raw_names[start - 1].strip() and present_counts[start - 1] <= max_present
    ):
        start -= 1
    return range(start, len(raw_names))


def _build_column_profiles(
    typed_table: TypedTable, column_keys: Sequence[str]
) -> tuple[ColumnProfile, ...]:
    """Build the profiles of the columns `column_keys`, including their extreme values."""
    columns = [_build_column_profile(key, typed_table) for key in column_keys]
    indices = [index for index, column in enumerate(columns) if column.mean is not None]
    if not indices:
        return tuple(columns)
    samples = typed_table.staged.sample | typed_table.converted.sample
    # The samples of staged and converted columns may differ in length.
    row_count = min(len(values) for values in samples.values())
    sample = np.array([samples[column_keys[index]][:row_count] for index in indices]).T

    def read_columns(selected: list[int]) -> Iterator[Iterator[Floats]]:
        for batch in typed_table.read_columns([column_keys[index] for index in selected]):
            yield (batch[column_keys[index]].cast(pl.Float64).to_numpy() for index in selected)

    return tuple(add_extreme_values(columns, indices, sample, read_columns))


def _build_column_profile(key: str, typed_table: TypedTable) -> ColumnProfile:
    """Build the profile of the column `key`, without its extreme values."""
    levels, summary = typed_table.levels.get(key), typed_table.get_summary(key)
    has_one_value = levels.count == 1 if levels else summary.minimum == summary.maximum
    has_range = typed_table.types[key] == "number" and summary.mean is not None
    return ColumnProfile(
        name=typed_table.names[key],
        type=typed_table.types[key],
        missing_count=summary.missing_count,
        is_constant=summary.minimum is None or (has_one_value and not summary.missing_count),
        mean=summary.mean if has_range else None,
        min=summary.minimum if has_range else None,
        max=summary.maximum if has_range else None,
        level_count=levels.count if levels else None,
        problem=typed_table.problems.get(key),
        unit=typed_table.units.get(key) if has_range else None,
    )


def _get_column_warnings(
    columns: Sequence[ColumnProfile], dropped_column_numbers: Sequence[int]
) -> Iterator[ApiWarning]:
    """Yield the warnings for dropped columns, column problems and extreme values."""
    if dropped_column_numbers:
        yield ApiWarning(
            "column_left_out",
            "Dropped trailing columns that are unnamed and nearly empty, at positions "
            f"{format_values(dropped_column_numbers)}.",
        )
    for column in columns:
        if column.problem:
            yield ApiWarning("column_problem", column.problem)
    yield from get_extreme_value_warnings(columns)


def build_sparse_column_profiles(batches: BatchSpool, names: Sequence[str]) -> list[ColumnProfile]:
    """Build the profiles of the sparse columns `names`, counting absent entries as zeros."""
    column_count = len(names)
    nonzero_counts, means = np.zeros(column_count, np.int64), np.zeros(column_count)
    minimums, maximums = np.full(column_count, np.inf), np.full(column_count, -np.inf)
    for batch in batches:
        indices, values = _flatten_pairs(batch)
        nonzero_counts += np.bincount(indices, minlength=column_count)
        # Divide before summing, because the sum of values near 1e308 overflows.
        means += np.bincount(indices, values / batches.row_count, minlength=column_count)
        np.minimum.at(minimums, indices, values)
        np.maximum.at(maximums, indices, values)
    has_zeros = nonzero_counts < batches.row_count
    np.minimum(minimums, 0, out=minimums, where=has_zeros)
    np.maximum(maximums, 0, out=maximums, where=has_zeros)
    summaries = np.column_stack([np.clip(means, minimums, maximums), minimums, maximums]).tolist()
    columns = [
        ColumnProfile(
            name,
            "number",
            missing_count=0,
            is_constant=minimum == maximum,
            mean=mean,
            min=minimum,
            max=maximum,
        )
        for name, (mean, minimum, maximum) in zip(names, summaries, strict=True)
    ]
    # In sparser columns, ordinary nonzero values are indistinguishable from outliers.
    candidates = np.flatnonzero(nonzero_counts >= MIN_NONZERO_FRACTION * batches.row_count).tolist()
    if not candidates:
        return columns
    step = max(batches.row_count // get_sample_size(len(candidates)), 1)
    sample = np.hstack(
        [_densify_columns(batch.gather_every(step), candidates, column_count) for batch in batches]
    )

    def read_columns(selected: list[int]) -> Iterator[Floats]:
        for batch in batches:
            for row_slice in batch.iter_slices(get_rows_per_batch(len(selected))):
                yield _densify_columns(row_slice, selected, column_count)

    return list(add_extreme_values(columns, candidates, sample.T, read_columns))


def _flatten_pairs(batch: pl.DataFrame) -> list[NDArray[Any]]:
    """Return [indices, values]: the list columns of a sparse `batch`, each as one flat array."""
    return [batch[key].explode(empty_as_null=False).to_numpy() for key in ("indices", "values")]


def _densify_columns(batch: pl.DataFrame, selected: list[int], column_count: int) -> Floats:
    """Return the sparse columns at the indices `selected`, with shape (len(selected), rows).

    `column_count` is the total number of sparse columns.
    """
    indices, values = _flatten_pairs(batch)
    rows = np.repeat(np.arange(batch.height), batch["indices"].list.len().to_numpy())
    # The pairs of other columns go to an extra row, which is dropped.
    targets = np.full(column_count, len(selected))
    targets[selected] = range(len(selected))
    matrix = np.zeros((len(selected) + 1, batch.height))
    matrix[targets[indices], rows] = values
    return matrix[:-1]
