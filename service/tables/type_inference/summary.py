"""Per-column summaries and a uniform row sample, accumulated over the batches of a table."""

from collections import defaultdict
from dataclasses import dataclass
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from service.tables.ranges import Floats
from service.tables.raw_table import measure_text_bytes

MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 50, 2000
MAX_SAMPLE_CELLS = 200_000


def get_sample_size(column_count: int) -> int:
    """Return the number of rows to sample from a table with `column_count` numeric columns."""
    return min(max(MAX_SAMPLE_CELLS // max(column_count, 1), MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)


class RowSampler:
    """A uniform sample of the numeric columns: the rows with the lowest random priorities."""

    def __init__(self) -> None:
        self._keys: list[str] = []
        self._values = np.empty((0, 0))  # (rows, keys), NaN where a value is missing
        self._priorities = np.empty(0)
        self._random = np.random.default_rng(0)

    def add(self, batch: pl.DataFrame) -> None:
        """Update the sample with the rows of `batch`."""
        if not self._priorities.size:
            self._keys = [key for key, dtype in batch.schema.items() if dtype.is_numeric()]
            self._values = np.empty((0, len(self._keys)))
        if not self._keys:
            return
        sample_size, old_count = get_sample_size(len(self._keys)), len(self._priorities)
        priorities = np.append(self._priorities, self._random.random(batch.height))
        sampled_rows = np.sort(
            np.argpartition(priorities, min(sample_size, len(priorities)) - 1)[:sample_size]
        )
        old_rows = sampled_rows[sampled_rows < old_count]
        new_rows = sampled_rows[sampled_rows >= old_count] - old_count
        new_values = batch[self._keys][new_rows].to_numpy()
        self._values = np.vstack([self._values[old_rows], new_values])
        self._priorities = priorities[sampled_rows]

    def get_columns(self) -> dict[str, Floats]:
        """Return the sampled values by column key, shuffled so that any prefix is a sample."""
        return dict(zip(self._keys, self._values[self._priorities.argsort()].T, strict=True))


@dataclass(frozen=True)
class ColumnSummary:
    """The missing count, range and mean of a column. `mean` is None unless it has numbers."""

    missing_count: int
    # In the column's stored dtype, or None if every value is missing.
    minimum: Any
    maximum: Any
    mean: float | None


class _BatchSummary(NamedTuple):
    """The summary of one column within one batch."""

    present_count: int
    minimum: Any
    maximum: Any
    mean: float | None


class SummaryAccumulator:
    """An accumulator of column summaries, batch boundaries, text size and a row sample."""

    def __init__(self) -> None:
        self._row_count = self.text_bytes = 0
        self.row_ranges: list[range] = []
        self.sampler = RowSampler()
        self._batch_summaries: dict[str, list[_BatchSummary]] = defaultdict(list)

    def add(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Accumulate `batch` and return it unchanged, so that this can be a step in a stream."""
        self.row_ranges.append(range(self._row_count, self._row_count + batch.height))
        self._row_count += batch.height
        self.sampler.add(batch)
        self.text_bytes += int(measure_text_bytes(batch).sum())
        # Summarize datetimes as integers, because Python's datetime cannot represent the year 0.
        for column in batch.cast({pl.Datetime: pl.Int64}).get_columns():
            self._batch_summaries[column.name].append(_summarize_column(column))
        return batch

    def get_summaries(self) -> dict[str, ColumnSummary]:
        """Return the summary of each column over all batches, by column key."""
        return {
            key: _merge_summaries(summaries, self._row_count)
            for key, summaries in self._batch_summaries.items()
        }


def _summarize_column(column: pl.Series) -> _BatchSummary:
    """Compute the non-null count, range and mean of `column`."""
    mean: Any = column.mean() if column.dtype.is_numeric() else None
    if mean is not None and not isfinite(mean):
        # The sum of values near 1e308 overflows, so divide before summing.
        mean = (column / column.count()).sum()
    return _BatchSummary(column.count(), column.min(), column.max(), mean)


def _merge_summaries(summaries: list[_BatchSummary], row_count: int) -> ColumnSummary:
    """Combine the per-batch `summaries` of a column that has `row_count` rows in total."""
    non_empty = [summary for summary in summaries if summary.present_count]
    if not non_empty:
        return ColumnSummary(row_count, None, None, None)
    minimum = min(summary.minimum for summary in non_empty)
    maximum = max(summary.maximum for summary in non_empty)
    present_count = sum(summary.present_count for summary in non_empty)
    weighted_means = [
        summary.present_count / present_count * summary.mean
        for summary in non_empty
        if summary.mean is not None
    ]
    # Rounding can put the mean slightly outside the range, or overflow it to infinity.
    mean = float(min(max(sum(weighted_means), minimum), maximum)) if weighted_means else None
    return ColumnSummary(row_count - present_count, minimum, maximum, mean)
