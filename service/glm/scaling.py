"""Standardization: mergeable weighted moments, and conversion of θ between units."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from service.glm.arrays import BoolArray, FloatArray
from service.glm.parallel import compute_block_slices, sum_blocks

# Moments are computed for this many terms at a time, so that the temporaries stay in cache.
TERM_GROUP_SIZE = 16


@dataclass(frozen=True, eq=False)
class Moments:
    """The weighted mean and variance of each term. `+` merges those of disjoint rows."""

    total_weight: float
    mean: FloatArray  # (terms,)
    variance: FloatArray  # (terms,): the population variance

    @staticmethod
    @np.errstate(all="ignore")
    def from_values(values: FloatArray, sample_weight: FloatArray) -> Moments:
        """Compute the moments of `values`, (terms, rows), in one pass.

        The sums are shifted by one row's values, which avoids catastrophic cancellation in terms
        with a large offset, such as timestamps. The caller must check the variance for overflow.
        """
        if not (total_weight := float(sample_weight.sum())):
            return Moments(0, np.zeros(len(values)), np.zeros(len(values)))
        origin = values[:, [sample_weight.argmax()]]
        is_weighted = (sample_weight != 1).any()

        def sum_tile(tile: tuple[slice, slice]) -> FloatArray:
            terms, rows = tile
            offsets = values[terms, rows] - origin[terms]
            weighted = offsets * sample_weight[rows] if is_weighted else offsets
            sums = np.zeros((2, len(values)))
            sums[:, terms] = offsets @ sample_weight[rows], np.vecdot(weighted, offsets)
            return sums

        term_groups = [
            slice(start, start + TERM_GROUP_SIZE)
            for start in range(0, max(len(values), 1), TERM_GROUP_SIZE)
        ]
        tiles = list(
            product(term_groups, compute_block_slices(len(sample_weight), TERM_GROUP_SIZE))
        )
        mean_offset, mean_square = sum_blocks(sum_tile, tiles) / total_weight
        return Moments(
            total_weight, origin[:, 0] + mean_offset, np.maximum(mean_square - mean_offset**2, 0)
        )

    @np.errstate(all="ignore")
    def __add__(self, other: Moments) -> Moments:
        if not (self.total_weight and other.total_weight):
            return self if self.total_weight else other
        total_weight, delta = self.total_weight + other.total_weight, other.mean - self.mean
        fraction = other.total_weight / total_weight
        within_variance = self.variance + fraction * (other.variance - self.variance)
        return Moments(
            total_weight,
            self.mean + fraction * delta,
            within_variance + fraction * (1 - fraction) * delta**2,
        )


@dataclass(frozen=True, eq=False)
class Scaler:
    """Converts between θ for the original terms x and θ for (x − center) / scale.

    The conversions accept (terms,), (logits, terms) or (parameters,), and preserve the shape.
    """

    center: FloatArray  # (terms,): 0 for the intercept
    scale: FloatArray  # (terms,): 1 for the intercept

    @staticmethod
    def identity(term_count: int) -> Scaler:
        """Return a scaler whose original and standardized units are the same."""
        return Scaler(np.zeros(term_count), np.ones(term_count))

    def select_terms(self, term_mask: BoolArray) -> Scaler:
        """Return the scaler of the terms for which `term_mask` is True."""
        return Scaler(self.center[term_mask], self.scale[term_mask])

    def unstandardize_theta(self, theta: FloatArray) -> FloatArray:
        """Convert a standardized `theta` to the θ with the same logits in original units."""
        original = self._reshape_by_logit(theta) / self.scale
        original[:, 0] -= original @ self.center
        return original.reshape(theta.shape)

    def standardize_theta(self, theta: FloatArray) -> FloatArray:
        """Convert `theta` in original units to the standardized θ with the same logits."""
        original = self._reshape_by_logit(theta)
        standardized = original * self.scale
        standardized[:, 0] += original @ self.center
        return standardized.reshape(theta.shape)

    def unstandardize_gradient(self, gradient: FloatArray) -> FloatArray:
        """Convert a standardized ∂J/∂θ to original units, by the chain rule."""
        standardized = self._reshape_by_logit(gradient)
        original = standardized * self.scale + standardized[:, :1] * self.center
        return original.reshape(gradient.shape)

    def unstandardize_penalty(self, strength: FloatArray) -> FloatArray:
        """Convert each L1 `strength` to give the same penalty in original units."""
        return (self._reshape_by_logit(strength) * self.scale).reshape(strength.shape)

    def _reshape_by_logit(self, vector: FloatArray) -> FloatArray:
        """Return `vector` with the shape (logits, terms)."""
        return vector.reshape(-1, len(self.scale))
