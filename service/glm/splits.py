"""Stratified splits of rows, and the per-key summaries that splitting by group needs.

The rows of each class, in table order, are divided into short runs, and one random row of each run
is held out. A split therefore preserves the class fractions, and each partition can find its
held-out rows from the number of rows before it. A row with frequency weight k counts as k
consecutive rows.

A row's rank is its index within its class. Ranks are float64, because a sum of weights can exceed
the range of int64.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from service.glm.arrays import FloatArray, IntArray

# The random draws repeat after this many runs, so that any run's draw is one array lookup.
DRAW_PERIOD = 2**16


@dataclass(frozen=True, eq=False)
class StratifiedSplit(ABC):
    """A deterministic split that holds out one row from each run of consecutive rows of a class."""

    class_counts: FloatArray  # (classes,): the rows, or copies of rows, in the whole table
    seed: int

    def count_held_out(
        self, labels: IntArray, offsets: FloatArray, copy_counts: FloatArray | None = None
    ) -> FloatArray:
        """Return how many copies of each row of one partition are held out.

        `offsets` has each class's count in the earlier partitions. `copy_counts` has each row's
        frequency weight, or is None if each row has one copy.
        """
        held_out = np.zeros(len(labels))
        for label, offset in enumerate(offsets.tolist()):
            rows = np.flatnonzero(labels == label)
            if not len(rows) or not self._includes_class(label):
                continue
            if copy_counts is None:
                first, last = self._get_runs(label, np.array([offset, offset + len(rows) - 1]))
                indices = self._get_held_out_ranks(label, np.arange(first, last + 1)) - offset
                held_out[rows[indices[(indices >= 0) & (indices < len(rows))].astype(np.intp)]] = 1
            else:
                bounds = offset + np.cumulative_sum(copy_counts[rows], include_initial=True)
                runs = self._get_runs(label, bounds)
                counts_below = runs + (self._get_held_out_ranks(label, runs) < bounds)
                held_out[rows] = np.diff(counts_below).clip(0, copy_counts[rows])
        return held_out

    def _get_draws(self, label: int, runs: FloatArray) -> FloatArray:
        """Return a reproducible random number in [0, 1) for each run index in `runs`."""
        period = int(min(self.class_counts[label] + 1, DRAW_PERIOD))
        indices = (runs - period * np.floor(runs / period)).astype(np.intp)
        return _generate_draws(self.seed, label, period).take(indices, mode="clip")

    @abstractmethod
    def _includes_class(self, label: int) -> bool:
        """Return whether any row of the class can be held out."""

    @abstractmethod
    def _get_runs(self, label: int, ranks: FloatArray) -> FloatArray:
        """Return the index of the run that contains each within-class row index in `ranks`."""

    @abstractmethod
    def _get_held_out_ranks(self, label: int, runs: FloatArray) -> FloatArray:
        """Return the within-class index of the held-out row for each run index in `runs`."""


@dataclass(frozen=True, eq=False)
class HoldoutSplit(StratifiedSplit):
    """A split that holds out about `fraction` of each class, and never a whole class."""

    fraction: float

    def _count_runs(self, label: int) -> float:
        """Return the number of runs of class `label`, which is its held-out row count."""
        count = float(self.class_counts[label])
        return min(float(round(count * self.fraction)), count - 1)

    @override
    def _includes_class(self, label: int) -> bool:
        return self._count_runs(label) >= 1

    @override
    def _get_runs(self, label: int, ranks: FloatArray) -> FloatArray:
        return np.asarray(
            np.floor(((ranks + 1) * self._count_runs(label) - 1) / self.class_counts[label])
        )

    @override
    def _get_held_out_ranks(self, label: int, runs: FloatArray) -> FloatArray:
        """Return a random within-class row index from each of the `runs` of class `label`."""
        count, run_count = self.class_counts[label], self._count_runs(label)
        starts, stops = np.floor(runs * count / run_count), np.floor((runs + 1) * count / run_count)
        return np.asarray(np.floor(starts + self._get_draws(label, runs) * (stops - starts)))


@dataclass(frozen=True, eq=False)
class FoldSplit(StratifiedSplit):
    """One fold of k-fold cross-validation. Each run of `fold_count` rows has one row per fold."""

    fold_index: int
    fold_count: int
    # A smaller class is in no fold, so that every fit has a row of it.
    min_class_count: int = 2

    @override
    def _includes_class(self, label: int) -> bool:
        return bool(self.class_counts[label] >= self.min_class_count)

    @override
    def _get_runs(self, label: int, ranks: FloatArray) -> FloatArray:
        return np.floor(ranks / self.fold_count)

    @override
    def _get_held_out_ranks(self, label: int, runs: FloatArray) -> FloatArray:
        starts = runs * self.fold_count
        # A class's last, short run continues from the previous class's, to keep the folds even.
        rotations = np.where(
            starts + self.fold_count > self.class_counts[label],
            -self.class_counts[:label].sum(),
            np.floor(self._get_draws(label, runs) * self.fold_count),
        )
        return np.asarray(starts + (self.fold_index + rotations) % self.fold_count)


@lru_cache(maxsize=16)
def _generate_draws(seed: int, label: int, count: int) -> FloatArray:
    """Return `count` uniform random numbers in [0, 1), determined by `seed` and `label`."""
    return np.random.Generator(np.random.PCG64([seed, label])).random(count)


@dataclass(frozen=True, eq=False)
class KeySummary:
    """The row count and label range of each distinct key. `+` merges those of disjoint rows."""

    keys: NDArray[Any]  # sorted group IDs or row hashes; the other arrays have an entry for each
    counts: FloatArray
    min_labels: IntArray
    max_labels: IntArray

    @staticmethod
    def from_rows(keys: NDArray[Any], counts: FloatArray, labels: IntArray) -> KeySummary:
        """Group rows by `keys`, summing their `counts`. All arguments have the shape (rows,)."""
        return _merge_entries(keys, counts, labels, labels)

    def __add__(self, other: KeySummary) -> KeySummary:
        return _merge_entries(
            np.append(self.keys, other.keys),
            np.append(self.counts, other.counts),
            np.append(self.min_labels, other.min_labels),
            np.append(self.max_labels, other.max_labels),
        )


def _merge_entries(
    keys: NDArray[Any], counts: FloatArray, min_labels: IntArray, max_labels: IntArray
) -> KeySummary:
    """Return a summary in which the entries with equal `keys` are combined."""
    order = np.argsort(keys)
    distinct, starts = np.unique(keys[order], return_index=True)
    return KeySummary(
        keys=distinct,
        counts=np.add.reduceat(counts[order], starts),
        min_labels=np.minimum.reduceat(min_labels[order], starts),
        max_labels=np.maximum.reduceat(max_labels[order], starts),
    )
