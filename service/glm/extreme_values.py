"""Detection of terms whose standard deviation is dominated by a few extreme values.

Standardizing such a term compresses its other values into a tiny range. Their contribution to the
standardized gradient is then below any tolerance, however far θ is from the optimum.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from service.glm.arrays import BoolArray, FloatArray, IntArray
from service.glm.design_matrix import DesignMatrix, RowBlock
from service.glm.scaling import Scaler

# A term is extreme if its standard deviation is more than this many spreads.
MAX_DEVIATION_RATIO = 10_000.0
# A loose tolerance lowers that limit, so that the undetected gradient of the typical rows is at
# most MAX_HIDDEN_GRADIENT.
MIN_DEVIATION_RATIO, MAX_HIDDEN_GRADIENT = 100.0, 1e-2
# A value is extreme if it is more than this many spreads from the median.
EXTREME_RATIO = 1000.0
SAMPLE_ROW_COUNT = 512


@dataclass(frozen=True, eq=False)
class RobustScales:
    """The location and scale of each term's typical values, in the units of `RowBlock.values`.

    All arrays have shape (terms,). `median` and `spread` apply only where `is_extreme` is True.
    """

    is_extreme: BoolArray
    median: FloatArray
    spread: FloatArray  # a robust scale: the typical distance from `median`

    def select_terms(self, term_mask: BoolArray) -> RobustScales:
        """Return the scales of the terms for which `term_mask` is True."""
        return RobustScales(
            self.is_extreme[term_mask], self.median[term_mask], self.spread[term_mask]
        )

    def get_scaler(self, design: DesignMatrix) -> Scaler:
        """Return the scaler from the terms of `design` to those of `scale_design(design)`."""
        center, inverse_scale = get_standardization(design)
        return Scaler(
            np.where(self.is_extreme, (self.median - center) * inverse_scale, 0),
            np.where(self.is_extreme, self.spread * inverse_scale, 1),
        )

    def scale_design(self, design: DesignMatrix) -> DesignMatrix:
        """Return a copy of `design` with each extreme term as (value − median) / spread."""
        dense, sparse = slice(1, design.dense_term_count), slice(design.dense_term_count, None)
        is_extreme, median = self.is_extreme[dense], np.where(self.is_extreme, self.median, 0)
        inverse_scale = 1 / np.where(self.is_extreme, self.spread, 1)

        def scale_block(block: RowBlock) -> RowBlock:
            if (matrix := block.sparse) is not None:
                data = matrix.data * inverse_scale[sparse][matrix.indices]
                matrix = csr_array((data, matrix.indices, matrix.indptr), matrix.shape)
            return replace(
                block,
                values=block.values - median[dense, None],
                center=np.where(is_extreme, 0, block.center),
                inverse_scale=np.where(is_extreme, inverse_scale[dense], block.inverse_scale),
                sparse=matrix,
            )

        return design.transform_blocks(scale_block)


def estimate_robust_scales(
    design: DesignMatrix, is_numeric: BoolArray, tolerance: float
) -> RobustScales:
    """Estimate the median and spread of the terms in the mask `is_numeric`, and flag extreme ones.

    A term is extreme if its standard deviation is many times its spread. A larger solver
    `tolerance` lowers that limit. Dense terms are estimated from a sample of rows.
    """
    median, spread = np.zeros((2, design.term_count))
    dense_terms = np.flatnonzero(is_numeric[: design.dense_term_count])
    for term, values in zip(dense_terms, _sample_distinct_values(design, dense_terms), strict=True):
        # A repeated sentinel, or a column's many zeros, counts once among distinct values.
        if len(values) > 1:
            median[term] = values[(len(values) - 1) // 2]
            spread[term] = np.sort(np.abs(values - median[term]))[1 + (len(values) - 2) // 4]
    if is_numeric[design.dense_term_count :].any():
        spread[design.dense_term_count :] = _compute_sparse_spreads(design)
    relative_spread = spread * get_standardization(design)[1]
    limit = np.clip(
        tolerance / MAX_HIDDEN_GRADIENT, 1 / MAX_DEVIATION_RATIO, 1 / MIN_DEVIATION_RATIO
    )
    is_extreme = is_numeric & (relative_spread > 0) & (relative_spread < limit)
    return RobustScales(is_extreme, median, spread)


def get_standardization(design: DesignMatrix) -> tuple[FloatArray, FloatArray]:
    """Return the `center` and `inverse_scale` that blocks apply to stored values: (terms,)."""
    center, inverse_scale = np.zeros(design.term_count), np.ones(design.term_count)
    dense = slice(1, design.dense_term_count)
    center[dense], inverse_scale[dense] = design.map(
        lambda block: (block.center, block.inverse_scale)
    )[0]
    return center, inverse_scale


def compute_row_factors(block: RowBlock) -> FloatArray:
    """Return the factor, at most 1, that brings each row's terms within ±EXTREME_RATIO: (rows,)."""
    magnitudes = np.abs(replace(block, sparse=None).to_dense()).max(axis=0)
    if block.sparse is not None and block.sparse.nnz:
        magnitudes = np.maximum(magnitudes, abs(block.sparse).max(axis=1).toarray())
    return np.asarray(np.minimum(EXTREME_RATIO / magnitudes, 1))


def _sample_distinct_values(design: DesignMatrix, terms: IntArray) -> list[FloatArray]:
    """Return the sorted distinct values of each dense term in `terms`, in a sample of rows."""
    if not len(terms):
        return []
    fraction = SAMPLE_ROW_COUNT / design.row_count

    def sample_rows(block: RowBlock) -> FloatArray:
        rows = np.flatnonzero(block.loss_weight > 0)
        count = min(int(fraction * block.row_count) + 1, len(rows))
        rows = np.random.default_rng(block.start_index).choice(rows, count, replace=False)
        return block.values[np.ix_(terms - 1, rows)]

    distinct = [np.unique(values) for values in np.hstack(design.map(sample_rows))]
    # The other values of a term that is constant in the sample are rare, so all rows are searched.
    constants = {index: values[0] for index, values in enumerate(distinct) if len(values) == 1}

    def find_rare_values(block: RowBlock) -> list[FloatArray]:
        columns = ((block.values[terms[index] - 1], value) for index, value in constants.items())
        return [
            values[(values != constant) & (block.loss_weight > 0)][:SAMPLE_ROW_COUNT]
            for values, constant in columns
        ]

    if constants:
        for index, *rare_values in zip(constants, *design.map(find_rare_values), strict=True):
            distinct[index] = np.unique(np.concatenate([distinct[index], *rare_values]))
    return distinct


def _compute_sparse_spreads(design: DesignMatrix) -> FloatArray:
    """Return the geometric mean of the absolute nonzero values of each sparse term."""

    def sum_logarithms(block: RowBlock) -> FloatArray:
        assert block.sparse is not None
        entries, term_count = block.sparse.tocoo(), block.sparse.shape[1]
        is_counted = (entries.data != 0) & (block.loss_weight[entries.row] > 0)
        terms, logarithms = entries.col[is_counted], np.log(np.abs(entries.data[is_counted]))
        sums = [np.bincount(terms, weights, term_count) for weights in (logarithms, None)]
        return np.array(sums, dtype=float)

    logarithms, counts = design.mean(sum_logarithms)
    return np.asarray(np.exp(logarithms / np.where(counts > 0, counts, 1)))
