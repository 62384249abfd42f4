"""Split sample weights into training and held-out sides: stratified, by group or by time."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from service.glm.arrays import FloatArray, IntArray
from service.glm.splits import FoldSplit, HoldoutSplit, KeySummary, StratifiedSplit
from service.preprocessing.design_matrix import LabeledBatch
from service.training.data import UNGROUPED, TrainingData, WeightFunction

# Time quantiles of a larger dataset are estimated from evenly spaced rows.
MAX_QUANTILE_SAMPLE_ROWS = 2**18


class Split(NamedTuple):
    """One validation split, as functions from a batch to each side's sample weights."""

    get_held_out_weights: WeightFunction
    # Only rows before this time are used for training. None uses all rows that are not held out.
    training_end_time: float | None = None

    def get_training_weights(
        self, batch: LabeledBatch, held_out_weights: FloatArray | None = None
    ) -> FloatArray:
        """Return the training weights of `batch`. Pass `held_out_weights` to reuse them."""
        if self.training_end_time is not None:
            return _select_period(-np.inf, self.training_end_time, batch)
        if held_out_weights is None:
            held_out_weights = self.get_held_out_weights(batch)
        return batch.sample_weight - held_out_weights


class RandomSplitter:
    """Creates stratified splits that keep each group on one side.

    A group is stratified by its rarest class. If `weights_are_counts`, an ungrouped row counts as
    that many copies, which can be divided between the sides.
    """

    def __init__(self, data: TrainingData, seed: int, *, weights_are_counts: bool) -> None:
        self._data = data
        self._seed = seed
        self._weights_are_counts = weights_are_counts

    def make_holdout(self, fraction: float) -> Split:
        """Return a split that holds out `fraction` of each class."""
        return self._make_split(partial(HoldoutSplit, seed=self._seed, fraction=fraction))

    def make_folds(self, fold_count: int, min_class_count: int = 2) -> list[Split]:
        """Return k-fold splits. A class with under `min_class_count` rows is never held out."""
        make_fold = partial(
            FoldSplit, seed=self._seed, fold_count=fold_count, min_class_count=min_class_count
        )
        return [
            self._make_split(partial(make_fold, fold_index=index)) for index in range(fold_count)
        ]

    def count_independent_units(self) -> float:
        """Return the number of groups, plus the number of ungrouped rows or copies."""
        return len(self._group_strata[0]) + float(self._ungrouped_counts[1].sum())

    def _make_split(self, make_stratified_split: Callable[[FloatArray], StratifiedSplit]) -> Split:
        """Return a split that stratifies the ungrouped rows and the groups separately.

        `make_stratified_split` receives the number of rows, or of groups, in each class.
        """
        offsets, class_counts = self._ungrouped_counts
        row_split = make_stratified_split(class_counts)
        weights_are_counts = self._weights_are_counts
        groups, strata = self._group_strata
        group_counts = np.bincount(strata, minlength=self._data.class_count).astype(float)
        is_held_out = make_stratified_split(group_counts).count_held_out(
            strata, np.zeros_like(group_counts)
        )
        held_out_groups = groups[is_held_out > 0]

        def get_held_out_weights(batch: LabeledBatch) -> FloatArray:
            copy_counts = _count_ungrouped_copies(batch, weights_are_counts)
            held_out = row_split.count_held_out(
                batch.labels, offsets[batch.row_offset], copy_counts
            )
            if not weights_are_counts:
                held_out *= batch.sample_weight
            if batch.groups is not None:
                held_out += batch.sample_weight * np.isin(
                    batch.groups, held_out_groups, kind="table"
                )
            return held_out

        return Split(get_held_out_weights)

    @cached_property
    def _ungrouped_counts(self) -> tuple[dict[int, FloatArray], FloatArray]:
        """The ungrouped rows per class: (counts before each partition by `row_offset`, totals)."""
        class_count, weights_are_counts = self._data.class_count, self._weights_are_counts

        def count_classes(batch: LabeledBatch) -> tuple[int, FloatArray]:
            copy_counts = _count_ungrouped_copies(batch, weights_are_counts)
            return batch.row_offset, np.bincount(batch.labels, copy_counts, class_count).astype(
                float
            )

        row_offsets, counts = zip(*self._data.partitions.map(count_classes), strict=True)
        cumulative_counts = np.cumulative_sum(np.array(counts), axis=0, include_initial=True)
        return dict(zip(row_offsets, cumulative_counts[:-1], strict=True)), cumulative_counts[-1]

    @cached_property
    def _group_strata(self) -> tuple[IntArray, IntArray]:
        """The distinct groups, and the stratum of each: its rarest class, numbered from rarest."""
        ranks = self._data.class_totals.argsort(kind="stable").argsort()

        def summarize_groups(batch: LabeledBatch) -> KeySummary:
            groups = np.empty(0, np.int32) if batch.groups is None else batch.groups
            row_indices = np.flatnonzero(groups != UNGROUPED)
            return KeySummary.from_rows(
                groups[row_indices],
                batch.sample_weight[row_indices],
                ranks[batch.labels[row_indices]],
            )

        summary = self._data.partitions.sum(summarize_groups)
        return summary.keys, summary.min_labels


def _count_ungrouped_copies(batch: LabeledBatch, weights_are_counts: bool) -> FloatArray | None:
    """Return how many rows each row counts as in a split of the ungrouped rows.

    That is 0 for a grouped row, else its weight if `weights_are_counts`, else 1. None means all 1.
    """
    if batch.groups is None:
        return batch.sample_weight if weights_are_counts else None
    return np.where(
        batch.groups == UNGROUPED, batch.sample_weight if weights_are_counts else 1.0, 0.0
    )


def split_by_time(
    data: TrainingData, quantiles: list[float], *, weights_are_counts: bool
) -> list[Split]:
    """Divide the rows into periods at `quantiles`, and hold out each period after the first.

    Each split trains on the earlier periods. Rows with equal times are in one period, so there may
    be fewer splits than quantiles.
    """
    step, offsets = -(-data.row_count // MAX_QUANTILE_SAMPLE_ROWS), data.row_offsets

    def take_times(batch: LabeledBatch) -> FloatArray:
        assert batch.times is not None
        row_slice = slice(-offsets[batch.row_offset] % step, None, step)
        return np.stack([batch.times[row_slice], batch.sample_weight[row_slice]])

    times, weights = np.hstack(data.partitions.map(take_times))
    distinct_times, indices = np.unique(times, return_inverse=True)
    if len(distinct_times) < 2:
        return []
    counts = np.bincount(indices, weights if weights_are_counts else None)
    fractions_before = counts.cumsum()[:-1] / counts.sum()
    starts = sorted(
        {distinct_times[1 + np.abs(fractions_before - quantile).argmin()] for quantile in quantiles}
    )
    return [
        Split(partial(_select_period, start, stop), training_end_time=start)
        for start, stop in zip(starts, [*starts[1:], np.inf], strict=True)
    ]


def _select_period(start: float, stop: float, batch: LabeledBatch) -> FloatArray:
    """Return the sample weights of `batch`, with 0 for times outside [start, stop)."""
    assert batch.times is not None
    return batch.sample_weight * ((start <= batch.times) & (batch.times < stop))
