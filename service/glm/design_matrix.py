"""The design matrix X, stored as cache-sized row blocks with dense and sparse terms.

Every quantity that a solver needs is a sum over rows. `RowBlock` provides the matrix products for
one block, and `DesignMatrix` reduces them over all blocks of all partitions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array, vstack

from service.glm.arrays import BoolArray, FloatArray, IntArray
from service.glm.parallel import compute_block_slices, map_blocks, sum_blocks
from service.glm.partitions import InMemoryPartitions, Partitions

SAMPLE_FRACTION = 1 / 16
MIN_SAMPLE_ROWS = 4000
SAMPLE_ROWS_PER_TERM = 40
SAMPLE_ROWS_PER_LEVEL = 50
# Rare classes and levels add rows to a sample, and concatenating its blocks makes a copy.
SAMPLE_MEMORY_FACTOR = 3

type FloatDType = type[np.float32] | type[np.float64]


@dataclass(frozen=True, eq=False)
class RowBlock:
    """A block of rows of X, with their labels and weights.

    The terms are the intercept, then (values − center) × inverse_scale, then the sparse terms.
    The products apply the standardization to their operand and result, so `values` is not copied.
    """

    values: FloatArray  # (dense terms, rows), excluding the intercept
    center: FloatArray  # (dense terms,)
    inverse_scale: FloatArray  # (dense terms,)
    sparse: csr_array | None  # (rows, sparse terms)
    labels: IntArray  # (rows,): class indices
    sample_weight: FloatArray  # (rows,): 0 for a held-out row
    loss_weight: FloatArray  # (rows,): `sample_weight` times the class weight, as used in J
    start_index: int = 0  # the index of the first row in the table

    @property
    def row_count(self) -> int:
        return len(self.labels)

    @property
    def term_count(self) -> int:
        return 1 + len(self.values) + (0 if self.sparse is None else self.sparse.shape[1])

    @property
    def size_bytes(self) -> int:
        """The approximate memory use of the block's arrays."""
        nonzero_count = 0 if self.sparse is None else self.sparse.nnz
        return self.values.nbytes + 12 * nonzero_count + 20 * self.row_count

    @cached_property
    def is_weighted(self) -> bool:
        """Whether any `loss_weight` differs from 1."""
        return bool((self.loss_weight != 1).any())

    def apply_loss_weight(self, values: FloatArray) -> FloatArray:
        """Return `values` × `loss_weight`, or `values` itself if all weights are 1."""
        return values * self.loss_weight if self.is_weighted else values

    def matvec(self, theta: FloatArray) -> FloatArray:
        """Return the logits Xθ for each θ in `theta`: (k, terms) -> (k, rows)."""
        if not np.count_nonzero(theta):
            return np.zeros((len(theta), self.row_count))
        sparse_start = 1 + len(self.values)
        coefficients = theta[:, 1:sparse_start] * self.inverse_scale
        logits: FloatArray = coefficients @ self.values
        logits += (theta[:, 0] - coefficients @ self.center)[:, None]
        if self.sparse is not None:
            logits += (self.sparse @ theta[:, sparse_start:].T).T
        return logits

    def rmatvec(self, vectors: FloatArray) -> FloatArray:
        """Return Xᵀv for each v in `vectors`: (k, rows) -> (k, terms)."""
        sums = vectors.sum(axis=1, keepdims=True)
        products = [sums, (vectors @ self.values.T - sums * self.center) * self.inverse_scale]
        if self.sparse is not None:
            products.append((self._sparse_transposed @ vectors.T).T)
        return np.concatenate(products, axis=1)

    def weighted_gram_diagonal(self, weights: FloatArray) -> FloatArray:
        """Return the diagonal of Xᵀ diag(w) X for each w in `weights`: (k, rows) -> (k, terms)."""
        dense: FloatArray = weights @ np.square(self._standardize_dense_terms(np.float64)).T
        if self.sparse is None:
            return dense
        sparse = self._sparse_transposed
        squares = csc_array((np.square(sparse.data), sparse.indices, sparse.indptr), sparse.shape)
        return np.hstack([dense, (squares @ weights.T).T])

    def weighted_gram(self, weights: FloatArray, dtype: FloatDType = np.float64) -> FloatArray:
        """Return Xᵀ diag(w) X for nonnegative `weights`: (rows,) -> (terms, terms).

        The dense terms are multiplied in `dtype`. The result is always float64.
        """
        sqrt_weights = np.sqrt(weights)
        dense = self._standardize_dense_terms(dtype)
        dense *= sqrt_weights.astype(dtype)
        dense_gram: FloatArray = (dense @ dense.T).astype(np.float64, copy=False)
        if self.sparse is None:
            return dense_gram
        sparse = self._sparse_transposed.copy()
        sparse.data *= np.repeat(sqrt_weights, np.diff(sparse.indptr))
        cross_gram = sparse @ dense.T
        return np.block([[dense_gram, cross_gram.T], [cross_gram, (sparse @ sparse.T).toarray()]])

    def to_dense(self) -> FloatArray:
        """Return the standardized Xᵀ as a new dense array, (terms, rows)."""
        dense = self._standardize_dense_terms(np.float64).astype(np.float64, copy=False)
        return (
            dense if self.sparse is None else np.vstack([dense, self._sparse_transposed.toarray()])
        )

    def take_rows(self, rows: slice | IntArray) -> RowBlock:
        """Return a block of the selected `rows`, with `start_index` 0. A slice gives a view."""
        sparse = None if self.sparse is None else _take_sparse_rows(self.sparse, rows)
        return RowBlock(
            values=self.values[:, rows],
            center=self.center,
            inverse_scale=self.inverse_scale,
            sparse=sparse,
            labels=self.labels[rows],
            sample_weight=self.sample_weight[rows],
            loss_weight=self.loss_weight[rows],
        )

    def split_into_blocks(self) -> list[RowBlock]:
        """Return views of consecutive rows that each fit in the CPU cache."""
        slices = compute_block_slices(self.row_count, len(self.values))
        return [
            replace(self.take_rows(rows), start_index=self.start_index + rows.start)
            for rows in slices
        ]

    def select_terms(self, term_mask: BoolArray) -> RowBlock:
        """Return a block with the intercept and the terms for which `term_mask` is True."""
        _, dense_mask, sparse_mask = np.split(term_mask, [1, 1 + len(self.values)])
        return replace(
            self,
            values=self.values if dense_mask.all() else self.values[dense_mask],
            center=self.center[dense_mask],
            inverse_scale=self.inverse_scale[dense_mask],
            sparse=None if self.sparse is None else self.sparse[:, np.flatnonzero(sparse_mask)],
        )

    @staticmethod
    def concatenate(blocks: Sequence[RowBlock]) -> RowBlock:
        """Copy the rows of `blocks`, which must share one standardization, into a single block."""
        sparse = [block.sparse for block in blocks if block.sparse is not None]
        return replace(
            blocks[0],
            values=np.hstack([block.values for block in blocks]),
            sparse=vstack(sparse, format="csr") if sparse else None,
            labels=np.concatenate([block.labels for block in blocks]),
            sample_weight=np.concatenate([block.sample_weight for block in blocks]),
            loss_weight=np.concatenate([block.loss_weight for block in blocks]),
        )

    def _standardize_dense_terms(self, dtype: FloatDType) -> NDArray[np.floating]:
        """Return a new array of the intercept and the standardized dense terms."""
        shape = (1 + len(self.values), self.row_count)
        dense: NDArray[np.floating] = np.empty_like(self.values, dtype, shape=shape)
        dense[0] = 1
        np.subtract(self.values, self.center[:, None], out=dense[1:])
        dense[1:] *= np.asarray(self.inverse_scale[:, None], dense.dtype)
        return dense

    @cached_property
    def _sparse_transposed(self) -> csc_array:
        assert self.sparse is not None
        return self.sparse.T


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """All rows of X, as partitions that each hold a list of blocks."""

    partitions: Partitions[list[RowBlock]]
    row_count: int
    term_count: int
    dense_term_count: int  # including the intercept
    size_bytes: int
    class_count: int
    total_weight: float  # m, the sum of the sample weights
    one_hot_slices: Sequence[slice]  # ranges of terms in which each row has exactly one 1

    @staticmethod
    def from_partitions(
        partitions: Partitions[list[RowBlock]],
        class_count: int,
        total_weight: float,
        one_hot_slices: Sequence[slice] = (),
    ) -> DesignMatrix:
        """Build a design matrix, reading its shape and size from `partitions`."""
        if isinstance(partitions, InMemoryPartitions):
            # With a single partition, the threads synchronize only once per pass.
            partitions = InMemoryPartitions([list(chain.from_iterable(partitions.partitions))])
        row_counts, term_counts, dense_term_counts, sizes = zip(
            *partitions.map(_get_partition_shape), strict=True
        )
        return DesignMatrix(
            partitions=partitions,
            row_count=sum(row_counts),
            term_count=term_counts[0],
            dense_term_count=dense_term_counts[0],
            size_bytes=sum(sizes),
            class_count=class_count,
            total_weight=total_weight,
            one_hot_slices=one_hot_slices,
        )

    def mean(self, function: Callable[[RowBlock], FloatArray]) -> FloatArray:
        """Return Σ `function(block)` / `total_weight`, in one pass over the rows."""
        return self._sum(function) / self.total_weight

    def map[Result](self, function: Callable[[RowBlock], Result]) -> list[Result]:
        """Return the result of `function` for each block, in row order."""
        results = self.partitions.map(lambda blocks: map_blocks(function, blocks))
        return list(chain.from_iterable(results))

    def load_if_small(self) -> DesignMatrix:
        """Return this design loaded into memory, or `self` if it exceeds the memory budget."""
        if SAMPLE_MEMORY_FACTOR * self.size_bytes > self.partitions.memory_budget:
            return self
        return replace(self, partitions=InMemoryPartitions([self.map(lambda block: block)]))

    def count_observations(self) -> int:
        """Return the number of rows that have a positive `sample_weight`."""
        return sum(self.map(lambda block: int(np.count_nonzero(block.sample_weight))))

    def select_terms(self, term_mask: BoolArray) -> DesignMatrix:
        """Return a design of the terms for which `term_mask` is True, with no `one_hot_slices`."""
        partitions = self.partitions.derive(
            lambda blocks: [block.select_terms(term_mask) for block in blocks]
        )
        return DesignMatrix.from_partitions(partitions, self.class_count, self.total_weight)

    def transform_blocks(self, transform: Callable[[RowBlock], RowBlock]) -> DesignMatrix:
        """Return a design with `transform`, which must preserve shapes, applied to each block."""
        partitions = self.partitions.derive(lambda blocks: map_blocks(transform, blocks))
        return replace(self, partitions=partitions)

    @cached_property
    def sample(self) -> DesignMatrix | None:
        """An in-memory importance sample of the rows, whose sums estimate those of all rows.

        Rows with a large weight, a rare class or a rare level have a higher inclusion probability.
        Each sampled row is weighted by the inverse of that probability, so estimates are unbiased.
        The value is None if a sample would exceed a third of the rows or the memory budget.
        """
        class_count = self.class_count
        min_rows = max(MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_TERM * self.term_count)
        max_rows = (
            self.row_count
            * self.partitions.memory_budget
            / (SAMPLE_MEMORY_FACTOR * self.size_bytes)
        )
        if min_rows > min(self.row_count / 3, max_rows):
            return None
        sample_size = min(max(self.row_count * SAMPLE_FRACTION, min_rows), max_rows)
        counts = np.maximum(
            self._sum(lambda block: _count_class_and_term_rows(block, class_count)), 1
        )
        class_probability = np.maximum(
            sample_size / self.row_count, sample_size / (2 * class_count * counts[:class_count])
        )
        mean_weight = self.total_weight / self.row_count
        level_probability = SAMPLE_ROWS_PER_LEVEL / counts[class_count:]

        def sample_block(block: RowBlock) -> RowBlock:
            probability = class_probability[block.labels] * (block.sample_weight / mean_weight)
            if block.sparse is not None:
                probability = np.maximum(probability, block.sparse.astype(bool) @ level_probability)
            rows = np.flatnonzero(
                np.random.default_rng(block.start_index).random(block.row_count) < probability
            )
            rows = rows[block.loss_weight[rows] > 0]
            sampled, scale = block.take_rows(rows), 1 / np.minimum(probability[rows], 1)
            return replace(
                sampled,
                sample_weight=sampled.sample_weight * scale,
                loss_weight=sampled.loss_weight * scale,
            )

        partitions = InMemoryPartitions(
            [RowBlock.concatenate(self.map(sample_block)).split_into_blocks()]
        )
        return DesignMatrix.from_partitions(
            partitions, class_count, self.total_weight, self.one_hot_slices
        )

    def _sum(self, function: Callable[[RowBlock], FloatArray]) -> FloatArray:
        """Return Σ `function(block)` over the blocks of all partitions."""
        return self.partitions.sum(lambda blocks: sum_blocks(function, blocks))


def _take_sparse_rows(matrix: csr_array, rows: slice | IntArray) -> csr_array:
    """Return `matrix[rows]`, as a view if `rows` is a slice. SciPy's own slicing would copy."""
    if not isinstance(rows, slice):
        return matrix[rows]
    indptr = matrix.indptr[rows.start : rows.stop + 1]
    view = csr_array((len(indptr) - 1, matrix.shape[1]))
    entries = slice(indptr[0], indptr[-1])
    view.data = matrix.data[entries]
    view.indices = matrix.indices[entries]
    view.indptr = indptr - indptr[0]
    return view


def _get_partition_shape(blocks: list[RowBlock]) -> tuple[int, int, int, int]:
    """Return a partition's row count, term count, dense term count and size in bytes."""
    row_count = sum(block.row_count for block in blocks)
    size_bytes = sum(block.size_bytes for block in blocks)
    return row_count, blocks[0].term_count, 1 + len(blocks[0].values), size_bytes


def _count_class_and_term_rows(block: RowBlock, class_count: int) -> FloatArray:
    """Return the row count of each class, followed by the nonzero count of each sparse term."""
    counts = [np.bincount(block.labels, minlength=class_count)]
    if block.sparse is not None:
        counts.append(np.bincount(block.sparse.indices, minlength=block.sparse.shape[1]))
    return np.concatenate(counts, dtype=float)
