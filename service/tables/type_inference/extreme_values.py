"""Detection of outliers, such as -999, that account for nearly all of a column's variance.

A sample gives bounds around each column's ordinary values. Only a column whose range exceeds its
bounds is read again, to count the values outside them and their fraction of the variance.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from service.names import format_scalar
from service.tables.profile import ColumnProfile
from service.tables.ranges import Floats, compute_far_bounds

MAX_DISTINCT_VALUES = 5
# The minimum number of sampled rows that define a column's ordinary range.
MIN_ORDINARY_ROWS = 20
# Ordinary values may be a minority of the rows only if this many of them are distinct.
MIN_DISTINCT_IN_MINORITY = 10
# The minimum distance of an extreme value from the ordinary range, as a multiple of that range.
MIN_DISTANCE_IN_RANGES = 5
# A value that occurs once may be the tail of a skewed column, so it needs the larger fraction.
MIN_VARIANCE_FRACTION_REPEATED, MIN_VARIANCE_FRACTION_UNIQUE = 0.9, 0.995

# Takes column indices, and yields their values in batches, as one array per column.
type ColumnReader = Callable[[list[int]], Iterable[Iterable[Floats]]]


def add_extreme_values(
    columns: Sequence[ColumnProfile],
    indices: Sequence[int],
    sample: Floats,
    read_columns: ColumnReader,
) -> Iterator[ColumnProfile]:
    """Yield every profile in `columns`, with `extreme_values` set on those that have any.

    Only the columns at `indices` are checked. `sample` has their sampled values, with shape (rows,
    len(indices)), and `read_columns` reads all values of those that may have outliers.
    """
    counters = {}
    for index, lower, upper in zip(indices, *_find_ordinary_bounds(sample).tolist(), strict=True):
        minimum, maximum = columns[index].min, columns[index].max
        if minimum is not None and maximum is not None and (minimum < lower or maximum > upper):
            counters[index] = _OutlierCounter(columns[index], lower, upper)
    for batch in read_columns(list(counters)) if counters else ():
        for counter, values in zip(counters.values(), batch, strict=True):
            counter.add(values)
    for index, column in enumerate(columns):
        extreme_values = counters[index].get_extreme_values() if index in counters else None
        yield replace(column, extreme_values=extreme_values) if extreme_values else column


@np.errstate(all="ignore")
def _find_ordinary_bounds(sample: Floats) -> Floats:
    """Return the lower and upper bounds of non-outliers: (rows, columns) -> (2, columns).

    Each step removes a column's minimum or maximum, and computes bounds from the remaining rows.
    The result is from the last step whose removed value is outside its bounds, or else from all
    rows. It is infinite for a column that is constant or has too few values.
    """
    values = np.sort(sample.T, axis=1)
    is_included = ~np.isnan(values)
    present_counts = is_included.sum(axis=1)
    is_first = np.diff(values, axis=1, prepend=np.nan) != 0
    bounds, removed = np.array([[-np.inf], [np.inf]]), None
    for _ in range(1 + MAX_DISTINCT_VALUES):
        minimums = values.min(axis=1, initial=np.inf, where=is_included)
        maximums = values.max(axis=1, initial=-np.inf, where=is_included)
        means = _compute_means(values, is_included)
        deviations = np.sqrt(_compute_means((values - means[:, None]) ** 2, is_included))
        lower, upper = compute_far_bounds(minimums, maximums, means, deviations)
        margins = MIN_DISTANCE_IN_RANGES * (maximums - minimums)
        lower, upper = np.minimum(lower, minimums - margins), np.maximum(upper, maximums + margins)
        included_counts, is_distinct = is_included.sum(axis=1), is_included & is_first
        is_valid = (minimums < maximums) & (included_counts >= MIN_ORDINARY_ROWS)
        is_valid &= (2 * included_counts >= present_counts) | (
            is_distinct.sum(axis=1) >= MIN_DISTINCT_IN_MINORITY
        )
        if removed is not None:
            is_valid &= (removed < lower) | (removed > upper)
        bounds = np.where(is_valid, [lower, upper], bounds)
        # Counting each distinct value once keeps a frequent sentinel away from the center.
        centers = _compute_means(values, is_distinct)
        removed = np.where(maximums - centers > centers - minimums, maximums, minimums)
        is_included &= values != removed[:, None]
    return bounds


def _compute_means(values: Floats, mask: NDArray[np.bool_]) -> Floats:
    """Return the mean of each row of `values` over the entries where `mask` is true."""
    return np.asarray(values.sum(axis=1, where=mask) / mask.sum(axis=1))


class _OutlierCounter:
    """An accumulator of a column's values outside the bounds, and the moments of those inside."""

    def __init__(self, column: ColumnProfile, lower: float, upper: float) -> None:
        self._lower, self._upper = lower, upper
        self._mean = column.mean or 0
        self._outliers: Counter[float] = Counter()
        self._inlier_count = 0
        # The moments are taken about the midpoint of the bounds, which avoids cancellation.
        self._origin = lower / 2 + upper / 2
        self._sums = np.zeros(2)  # of the offsets, and of their squares

    @np.errstate(all="ignore")
    def add(self, values: Floats) -> None:
        """Accumulate a batch of `values`, unless there are already too many distinct outliers."""
        if len(self._outliers) > MAX_DISTINCT_VALUES:
            return
        is_outlier = (values < self._lower) | (values > self._upper)
        distinct, counts = np.unique_counts(values[is_outlier])
        limit = MAX_DISTINCT_VALUES + 1
        self._outliers.update(
            dict(zip(distinct[:limit].tolist(), counts[:limit].tolist(), strict=True))
        )
        offsets = values[~(is_outlier | np.isnan(values))] - self._origin
        self._inlier_count += len(offsets)
        self._sums += offsets.sum(), np.square(offsets).sum()

    @np.errstate(all="ignore")
    def get_extreme_values(self) -> dict[str, int] | None:
        """Return the row count of each outlier, keyed by its formatted value.

        Return None unless there are few distinct outliers and they dominate the variance.
        """
        outliers, inlier_count = self._outliers, self._inlier_count
        # A zero-inflated column, whose nonzero values are all far from 0, is ordinary.
        if not 0 < len(outliers) <= MAX_DISTINCT_VALUES or outliers[0] > inlier_count:
            return None
        offset = self._sums[0] / inlier_count
        inlier_squares = self._sums[1] - inlier_count * offset**2
        total_squares = inlier_squares + inlier_count * (self._origin + offset - self._mean) ** 2
        total_squares += np.square(np.array([*outliers]) - self._mean) @ [*outliers.values()]
        is_repeated = max(outliers.values()) > 1
        min_fraction = (
            MIN_VARIANCE_FRACTION_REPEATED if is_repeated else MIN_VARIANCE_FRACTION_UNIQUE
        )
        if not 1 - inlier_squares / total_squares >= min_fraction:  # NaN after an overflow
            return None
        return {format_scalar(value): row_count for value, row_count in outliers.most_common()}
