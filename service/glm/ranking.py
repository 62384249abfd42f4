"""A mergeable, bounded-size distribution of scores, for ROC and precision-recall metrics."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from service.glm.arrays import BoolArray, FloatArray, IntArray

# A distribution that exceeds `max_entries` is compressed to this fraction of that limit.
COMPRESSED_FRACTION = 1 / 4


@dataclass(frozen=True, eq=False)
class ScoreDistribution:
    """The weight of positive and negative rows at each score of one classifier.

    `+` is exact up to `max_entries` entries. Beyond that, adjacent scores are merged, which changes
    the AUC by at most about 1 / `max_entries`. The array properties have one entry per distinct
    score, in descending order, with that score as the threshold.
    """

    chunks: tuple[FloatArray, ...]  # each (3, entries): score, positive weight, negative weight
    max_entries: int

    @staticmethod
    def from_scores(
        scores: FloatArray, is_positive: BoolArray, sample_weight: FloatArray, max_entries: int
    ) -> ScoreDistribution:
        """Build an uncompressed distribution from arrays of shape (rows,)."""
        positive_weight = sample_weight * is_positive
        return ScoreDistribution(
            (np.stack([scores, positive_weight, sample_weight - positive_weight]),), max_entries
        )

    def __add__(self, other: ScoreDistribution) -> ScoreDistribution:
        merged = ScoreDistribution(self.chunks + other.chunks, self.max_entries)
        return (
            merged
            if sum(chunk.shape[1] for chunk in merged.chunks) <= self.max_entries
            else merged._compress()
        )

    def __bool__(self) -> bool:
        """Return whether there are both positive and negative rows."""
        return bool(self._cumulative[1:, -1:].all() and self.scores.size)

    @property
    def scores(self) -> FloatArray:
        """The distinct scores, in descending order."""
        return np.asarray(self._cumulative[0])

    @cached_property
    def recall(self) -> FloatArray:
        return np.asarray(self._cumulative[1] / (self._cumulative[1, -1] or 1))

    @cached_property
    def false_positive_rate(self) -> FloatArray:
        return np.asarray(self._cumulative[2] / (self._cumulative[2, -1] or 1))

    @property
    def precision(self) -> FloatArray:
        _, true_positives, false_positives = self._cumulative
        return np.asarray(true_positives / (true_positives + false_positives))

    def compute_auc(self) -> float:
        """Return the area under the ROC curve, by the trapezoid rule."""
        return float(
            np.trapezoid(np.append(0, self.recall), np.append(0, self.false_positive_rate))
        )

    def compute_average_precision(self) -> float:
        """Return Σ (recallₙ − recallₙ₋₁) precisionₙ over the thresholds."""
        return float(np.diff(self.recall, prepend=0) @ self.precision)

    def find_best_f1_index(self) -> int:
        """Return the index in `scores` of the threshold that maximizes F1."""
        _, true_positives, false_positives = self._cumulative
        return int(
            np.argmax(true_positives / (true_positives + false_positives + true_positives[-1]))
        )

    def match_quantiles(self, reference: ScoreDistribution) -> ScoreDistribution:
        """Return this distribution with each score replaced by `reference`'s at the same rank.

        A rank is the cumulative weight of higher scores, so the total weights should be equal.
        """
        if not self.scores.size:
            return self
        weights = np.diff(self._cumulative[1:], prepend=0)
        scores = np.interp(self._midranks, reference._midranks, reference.scores)
        return ScoreDistribution((np.vstack([scores, weights]),), self.max_entries)

    def select_curve_indices(self, max_points: int) -> IntArray:
        """Return up to `max_points` indices of `scores`, evenly spaced over the whole ROC curve."""
        path_length = self.recall + self.false_positive_rate
        return np.unique(np.searchsorted(path_length, np.linspace(0, path_length[-1], max_points)))

    @property
    def _midranks(self) -> FloatArray:
        """For each distinct score, the weight above it plus half of its own."""
        cumulative = self._cumulative[1:].sum(axis=0)
        return np.asarray(cumulative - np.diff(cumulative, prepend=0) / 2)

    @cached_property
    def _cumulative(self) -> FloatArray:
        """The distinct scores, and the positive and negative weight at or above each: (3, n)."""
        entries = np.hstack(self.chunks)
        entries = entries.take(np.argsort(entries[0])[::-1], axis=1)
        np.cumsum(entries[1:], axis=1, out=entries[1:])
        return np.asarray(entries.compress(np.diff(entries[0], append=-np.inf) != 0, axis=1))

    def _compress(self) -> ScoreDistribution:
        """Merge adjacent scores into bins that are evenly spaced along the ROC curve."""
        # The entry at each boundary gets its own bin, so that a row of a rare class does not tie
        # with higher-scored rows.
        boundaries = self.select_curve_indices(int(self.max_entries * COMPRESSED_FRACTION) // 2)
        ends = np.union1d(boundaries, boundaries[boundaries > 0] - 1)
        starts = np.append(0, ends[:-1] + 1)
        weights = np.diff(self._cumulative[1:], prepend=0)
        # The score of a bin is its weighted median.
        cumulative_weight = self._cumulative[1:].sum(axis=0)
        end_weights: FloatArray = cumulative_weight[ends]
        midpoints = (end_weights + np.append(0, end_weights[:-1])) / 2
        scores = self.scores[np.clip(np.searchsorted(cumulative_weight, midpoints), starts, ends)]
        bin_weights = np.add.reduceat(weights, starts, axis=1)
        return ScoreDistribution((np.vstack([scores, bin_weights]),), self.max_entries)
