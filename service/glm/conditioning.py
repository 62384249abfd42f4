"""A well-conditioned basis for a design with extreme values, and the objective in that basis.

Extreme terms are scaled by their typical values. Terms that are extreme in the same rows are
still nearly collinear after that, so the shared values are eliminated from all but one of them.

The convergence test uses the relative gradient: the gradient divided by the mean magnitude of the
rows' contributions to it, if that exceeds 1. While an extreme row dominates a term's gradient that
ratio stays near 1, however small the row's loss is, so the test cannot pass early.
"""

from dataclasses import dataclass, replace

import numpy as np

from service.glm.arrays import BoolArray, FloatArray, IntArray
from service.glm.design_matrix import DesignMatrix, FloatDType, RowBlock
from service.glm.extreme_values import EXTREME_RATIO, RobustScales, get_standardization
from service.glm.firth import FirthObjective
from service.glm.objective import Iterate, LossGradient, Objective
from service.glm.scaling import Scaler
from service.glm.solvers.specs import MAX_HESSIAN_SIZE

MAX_PIVOTS = 20
# A larger multiple of the pivot's term would dominate the typical values of the other term.
MAX_MULTIPLIER = 10.0
# Below this eigenvalue, a Hessian with a unit diagonal is singular to working precision.
MIN_EIGENVALUE = 1e-13


@dataclass(frozen=True, eq=False)
class ConditionedBasis:
    """The linear map between θ for the standardized design and θ for the conditioned one.

    The conversions accept (logits, terms) or (parameters,), and preserve the shape.
    """

    scaler: Scaler  # the robust scaling, relative to the standardized terms
    combined_terms: IntArray  # (k,): the terms that are replaced by linear combinations
    combinations: FloatArray  # (k, terms): their coefficients in the robustly scaled terms

    def to_standardized(self, theta: FloatArray) -> FloatArray:
        """Convert a conditioned `theta` to the standardized θ with the same logits."""
        scaled = theta.reshape(-1, len(self.scaler.scale)).copy()
        combined = scaled[:, self.combined_terms]
        scaled[:, self.combined_terms] = 0
        return self.scaler.unstandardize_theta(scaled + combined @ self.combinations).reshape(
            theta.shape
        )

    def from_standardized(self, theta: FloatArray) -> FloatArray:
        """Convert a standardized `theta` to the conditioned θ with the same logits."""
        scaled, terms = self.scaler.standardize_theta(theta), self.combined_terms
        scaled = scaled.reshape(-1, len(self.scaler.scale))
        combined = np.linalg.solve(self.combinations[:, terms].T, scaled[:, terms].T).T
        scaled -= combined @ self.combinations
        scaled[:, terms] = combined
        return scaled.reshape(theta.shape)


def change_basis(
    design: DesignMatrix, scales: RobustScales, *, combine: bool
) -> tuple[ConditionedBasis, DesignMatrix]:
    """Return the conditioned basis, and `design` transformed to it.

    `combine=False` only rescales the terms, which a penalty on individual terms requires.
    """
    scaler, scaled = scales.get_scaler(design), scales.scale_design(design)
    terms = np.flatnonzero(scales.is_extreme[: design.dense_term_count] & combine)
    identity = (terms[:, None] == np.arange(design.term_count)).astype(float)
    combinations = identity
    if len(terms):
        combinations = _eliminate_shared_values(scaled, _eliminate_indicators(scaled, identity))
    if np.array_equal(combinations, identity):
        return ConditionedBasis(scaler, terms[:0], identity[:0]), scaled

    def combine_terms(block: RowBlock) -> RowBlock:
        values, inverse_scale = block.values.copy(), block.inverse_scale.copy()
        values[terms - 1], inverse_scale[terms - 1] = block.matvec(combinations), 1
        return replace(block, values=values, inverse_scale=inverse_scale)

    return ConditionedBasis(scaler, terms, combinations), scaled.transform_blocks(combine_terms)


def find_extreme_labels(design: DesignMatrix, terms: IntArray) -> IntArray:
    """Return, for each index in `terms`, the label of the row where that dense term is largest.

    Values are compared by magnitude, and rows with a loss weight of 0 are ignored.
    """

    def find_maxima(block: RowBlock) -> FloatArray:
        if not block.row_count:
            return np.zeros((2, len(terms)))
        magnitudes = np.abs(block.values[terms - 1]) * (block.loss_weight > 0)
        return np.array([magnitudes.max(axis=1), block.labels[magnitudes.argmax(axis=1)]])

    maxima, labels = np.stack(design.map(find_maxima), axis=1)
    return np.asarray(labels[maxima.argmax(axis=0), np.arange(len(terms))], dtype=np.intp)


def _eliminate_indicators(design: DesignMatrix, combinations: FloatArray) -> FloatArray:
    """Subtract from each combination the terms that are nonzero only where it is extreme.

    A `:missing` indicator is such a term, since the imputed mean of an extreme term is extreme.
    """

    def sum_products(block: RowBlock) -> FloatArray:
        values = block.matvec(combinations)
        uncentered = replace(block, center=np.zeros_like(block.center))
        is_extreme = np.abs(values) > EXTREME_RATIO
        return np.stack(
            [
                uncentered.weighted_gram_diagonal(block.loss_weight * ~is_extreme),
                uncentered.weighted_gram_diagonal(block.loss_weight * is_extreme),
                uncentered.rmatvec(block.loss_weight * values),
            ]
        )

    typical_squares, extreme_squares, products = design.mean(sum_products)
    is_indicator = (typical_squares == 0) & (extreme_squares > 0) & ~combinations.any(axis=0)
    is_indicator[:, 0] = False
    multipliers = np.divide(
        products, extreme_squares, out=np.zeros_like(products), where=is_indicator
    )
    center, inverse_scale = get_standardization(design)
    multipliers[:, 0] = multipliers @ (center * inverse_scale)
    return np.asarray(combinations - multipliers)


def _eliminate_shared_values(design: DesignMatrix, combinations: FloatArray) -> FloatArray:
    """Return `combinations`, (k, terms), recombined so that fewer are extreme in the same rows.

    This is Gauss-Jordan elimination, with the data rows from `_find_pivot_row` as pivot rows.
    """
    is_candidate = np.ones(len(combinations), dtype=bool)
    for _ in range(min(MAX_PIVOTS, len(combinations))):
        row = _find_pivot_row(design, combinations, np.flatnonzero(is_candidate))
        if not row.any():
            break
        pivot = np.abs(row * is_candidate).argmax()
        multipliers = row / row[pivot]
        multipliers[(np.abs(multipliers) > MAX_MULTIPLIER) | (np.abs(row) <= EXTREME_RATIO)] = 0
        multipliers[pivot], is_candidate[pivot] = 0, False
        combinations = combinations - np.outer(multipliers, combinations[pivot])
    return combinations


def _find_pivot_row(
    design: DesignMatrix, combinations: FloatArray, candidates: IntArray
) -> FloatArray:
    """Return the values of `combinations` in the next pivot row, (k,), or zeros if none exists.

    Among the data rows where several combinations are extreme, it has the largest extreme value of
    a combination whose index is in `candidates`.
    """

    def find_in_block(block: RowBlock) -> tuple[float, FloatArray]:
        values = block.matvec(combinations) * (block.loss_weight > 0)
        values = values[:, (np.abs(values) > EXTREME_RATIO).sum(axis=0) > 1]
        magnitudes = np.abs(values[candidates]).max(axis=0)
        if magnitudes.max(initial=0) <= EXTREME_RATIO:
            return 0.0, np.zeros(len(values))
        return float(magnitudes.max()), values[:, magnitudes.argmax()]

    return max(design.map(find_in_block), key=lambda result: result[0])[1]


@dataclass(frozen=True, eq=False, kw_only=True)
class ConditionedObjective(Objective):
    """J in the conditioned basis, with the relative gradient as its convergence measure.

    For softmax, one class of each term is fixed at 0, and the L2 penalty applies to the centered θ.
    The optimum is the same, but the logits of an extreme row no longer cancel. `is_free` has the
    shape (parameters,) and is False for fixed entries. It is all True for a binary loss or with L1.
    """

    is_free: BoolArray
    extreme_terms: IntArray  # the indices of the terms that have extreme values

    def evaluate(self, theta: FloatArray, loss_gradient: LossGradient | None = None) -> Iterate:
        """Return the iterate at `theta`, with the relative gradient norm as `gradient_norm`."""
        iterate = super().evaluate(theta, loss_gradient)
        loss, theta_by_logit = self.loss, self.reshape_by_logit(theta)

        def sum_magnitudes(block: RowBlock) -> FloatArray:
            logit_gradient = np.abs(
                loss.compute_loss_gradient(block.matvec(theta_by_logit), block).logit_gradient
            )
            sparse = None if block.sparse is None else abs(block.sparse)
            values = np.abs(block.values - block.center[:, None])
            return replace(block, values=values, center=0 * block.center, sparse=sparse).rmatvec(
                logit_gradient
            )

        magnitudes = np.maximum(self.design.mean(sum_magnitudes).ravel(), 1)
        relative_gradient = self.compute_subgradient(theta, iterate.gradient) / magnitudes
        return replace(iterate, gradient_norm=float(np.abs(relative_gradient).max()))

    def compute_hessian(self, theta: FloatArray, dtype: FloatDType = np.float64) -> FloatArray:
        """Return the Hessian, with 1 added to the diagonal of fixed entries to regularize it."""
        hessian = super().compute_hessian(theta, dtype)
        if self._has_fixed_entries:
            logit_count = self.loss.logit_count
            l2_strength = self.reshape_by_logit(self.l2_strength)[0]
            hessian -= np.kron(
                np.full((logit_count, logit_count), 1 / logit_count), np.diag(l2_strength)
            )
            hessian += np.diag(~self.is_free) - self.build_shift_projection()
        return hessian

    def center_theta(self, theta: FloatArray) -> FloatArray:
        """Return the equivalent centered θ. With fixed entries, all terms are centered."""
        if not self._has_fixed_entries:
            return super().center_theta(theta)
        theta_by_logit = self.reshape_by_logit(theta)
        return np.ravel(theta_by_logit - theta_by_logit.mean(axis=0))

    def get_penalized_theta(self, theta: FloatArray) -> FloatArray:
        """Return the centered θ if there are fixed entries, and otherwise `theta`."""
        return self.center_theta(theta) if self._has_fixed_entries else theta

    def zero_fixed_entries(self, theta: FloatArray) -> FloatArray:
        """Return the θ with the same probabilities that is 0 wherever `is_free` is False."""
        return np.ravel(
            self.reshape_by_logit(theta) - self.reshape_by_logit(theta * ~self.is_free).sum(axis=0)
        )

    def verify_gradient_norm(self, iterate: Iterate, tolerance: float) -> float:
        """Return `iterate.gradient_norm` if the Newton decrement confirms it within `tolerance`.

        Otherwise return the absolute gradient norm, because collinear extreme rows can mask the
        gradient of the other rows in the relative one.
        """
        gradient = self.compute_subgradient(iterate.theta, iterate.gradient)
        absolute_norm = float(np.abs(gradient).max())
        if (
            absolute_norm <= tolerance
            or not np.isfinite(absolute_norm)
            or self.parameter_count > MAX_HESSIAN_SIZE
        ):
            return absolute_norm
        hessian = self.compute_hessian(iterate.theta)[np.ix_(self.is_free, self.is_free)]
        has_curvature = hessian.diagonal() > 0
        scale = np.sqrt(hessian.diagonal()[has_curvature])
        eigenvalues, eigenvectors = np.linalg.eigh(
            hessian[np.ix_(has_curvature, has_curvature)] / np.outer(scale, scale)
        )
        if not len(eigenvalues) or eigenvalues[0] < MIN_EIGENVALUE:
            return absolute_norm
        decrement = np.square(gradient[self.is_free][has_curvature] / scale @ eigenvectors) @ (
            1 / eigenvalues
        )
        return iterate.gradient_norm if decrement / 2 <= tolerance else absolute_norm

    @property
    def _has_fixed_entries(self) -> bool:
        return not self.is_free.all()


@dataclass(frozen=True, eq=False, kw_only=True)
class ConditionedFirthObjective(ConditionedObjective, FirthObjective):
    """Firth's J with the convergence test of `ConditionedObjective`."""
