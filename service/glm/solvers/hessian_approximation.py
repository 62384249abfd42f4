"""Quasi-Newton Hessian approximations, initialized from a computed Hessian instead of the identity.

As in the literature, s is the change in θ over one step and y is the change in the gradient.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from service.glm.arrays import FloatArray
from service.glm.design_matrix import FloatDType, RowBlock
from service.glm.objective import Iterate, Objective
from service.glm.solvers.newton import (
    MIN_CURVATURE,
    LinearSolver,
    compute_proximal_newton_step,
    factorize_hessian,
)
from service.glm.solvers.specs import MAX_HESSIAN_SIZE

LBFGS_HISTORY_SIZE = 30
# Rebuilding a wide problem's preconditioner is cheap, but discards the more informative L-BFGS
# history, so it is done only after this many slow steps.
WIDE_RESTART_STEPS = 200
# Above this parameter count, the full softmax Hessian costs more than the passes that it saves.
MAX_SOFTMAX_HESSIAN_SIZE = 400
# The number of multiplications in a Hessian that take as long as reading one value in a pass.
HESSIAN_OPERATIONS_PER_READ = 40

# "sample" uses the row sample in float32, "single" all rows in float32, and "exact" float64.
type HessianAccuracy = Literal["sample", "single", "exact"]


class HessianApproximation(ABC):
    """An approximation of the Hessian of J that is updated after each step."""

    # The steps that reduced the gradient too little. Infinity forces a rebuild.
    slow_step_count = 0.0

    @abstractmethod
    def compute_step(self, objective: Objective, iterate: Iterate) -> FloatArray:
        """Return the step from `iterate` that minimizes the quadratic model of `objective`."""

    @abstractmethod
    def update(self, s: FloatArray, y: FloatArray) -> None:
        """Incorporate the curvature pair (`s`, `y`), unless sᵀy is not positive."""

    @abstractmethod
    def add_l2_strength(self, l2_change: FloatArray) -> None:
        """Add diag(`l2_change`) to the approximation, so that it can be reused for a new λ."""


class LbfgsApproximation(HessianApproximation):
    """L-BFGS with `solve` as the initial inverse Hessian.

    `rescale` fits a scalar factor for `solve` after each step. Use it if `solve` is based on only
    a part of the Hessian, whose overall scale is inaccurate.
    """

    def __init__(self, solve: LinearSolver, *, rescale: bool = False) -> None:
        self._solve = solve
        self._rescale = rescale
        self._scale = 1.0
        self._history: deque[tuple[FloatArray, FloatArray, float]] = deque(
            maxlen=LBFGS_HISTORY_SIZE
        )

    def compute_step(self, objective: Objective, iterate: Iterate) -> FloatArray:
        """Return −H⁻¹∇J. An L1 penalty is not supported."""
        return self.apply_inverse(-iterate.gradient)

    def apply_inverse(self, vector: FloatArray) -> FloatArray:
        """Return the approximation of H⁻¹ times `vector`, by the two-loop recursion."""
        result = vector.copy()
        alphas = []
        for s, y, sy in reversed(self._history):
            alphas.append(s @ result / sy)
            result -= alphas[-1] * y
        result = self._scale * self._solve(result)
        for (s, y, sy), alpha in zip(self._history, reversed(alphas), strict=True):
            result += (alpha - y @ result / sy) * s
        return result

    def update(self, s: FloatArray, y: FloatArray) -> None:
        """Append the curvature pair to the history, unless sᵀy is not positive."""
        if (sy := float(s @ y)) > 0:
            self._history.append((s, y, sy))
            if self._rescale:
                self._scale = sy / float(y @ self._solve(y))

    def add_l2_strength(self, l2_change: FloatArray) -> None:
        """Correct each stored y for the change in the L2 penalty."""
        history = list(self._history)
        self._history.clear()
        for s, y, _ in history:
            self.update(s, y + l2_change * s)


class _FactorizedLbfgsApproximation(LbfgsApproximation):
    """L-BFGS with the Cholesky factorization of the full Hessian as the initial inverse."""

    def __init__(self, hessian: FloatArray) -> None:
        super().__init__(factorize_hessian(hessian))
        self._hessian = hessian

    def add_l2_strength(self, l2_change: FloatArray) -> None:
        """Correct the history, and refactorize the Hessian with the new diagonal."""
        super().add_l2_strength(l2_change)
        self._hessian[np.diag_indices(len(l2_change))] += l2_change
        self._solve = factorize_hessian(self._hessian)


class _BfgsApproximation(HessianApproximation):
    """BFGS on the Hessian instead of its inverse, as the proximal Newton step requires."""

    def __init__(self, hessian: FloatArray) -> None:
        self._hessian = hessian

    def compute_step(self, objective: Objective, iterate: Iterate) -> FloatArray:
        """Return the proximal Newton step for the L1 penalty of `objective`."""
        return compute_proximal_newton_step(self._hessian, iterate, objective.l1_strength)

    def update(self, s: FloatArray, y: FloatArray) -> None:
        """Apply H := H + yyᵀ/sᵀy − HssᵀH/sᵀHs if both denominators are positive."""
        hs = self._hessian @ s
        sy, shs = s @ y, s @ hs
        if sy > 0 and shs > 0:
            self._hessian += np.outer(y, y / sy)
            self._hessian -= np.outer(hs, hs / shs)

    def add_l2_strength(self, l2_change: FloatArray) -> None:
        """Add `l2_change` to the diagonal."""
        self._hessian[np.diag_indices(len(l2_change))] += l2_change


def build_hessian_approximation(
    objective: Objective, theta: FloatArray, accuracy: HessianAccuracy
) -> HessianApproximation:
    """Compute a full, block-diagonal or mostly diagonal Hessian at `theta`, by problem size.

    If the design has no row sample, `accuracy` is treated as "exact".
    """
    dtype: FloatDType = np.float64
    damping = 0.0
    if accuracy != "exact" and (sample := objective.design.sample):
        dtype = np.float32
        objective = replace(objective, design=sample) if accuracy == "sample" else objective
        # A direction in which no sampled row has curvature gets about that of one row.
        damping = 1 / objective.design.row_count

    def add_damping(hessian: FloatArray) -> FloatArray:
        hessian[np.diag_indices(len(hessian))] += damping * hessian[0, 0]
        return hessian

    if _should_use_full_hessian(objective):
        hessian = add_damping(objective.compute_hessian(theta, dtype))
        return (
            _BfgsApproximation(hessian)
            if objective.has_l1_penalty
            else _FactorizedLbfgsApproximation(hessian)
        )
    if objective.design.term_count > MAX_HESSIAN_SIZE:
        return LbfgsApproximation(
            _restrict_to_centered(objective, _build_wide_preconditioner(objective, theta)),
            rescale=True,
        )
    class_solvers = [
        factorize_hessian(add_damping(class_hessian))
        for class_hessian in _compute_class_hessians(objective, theta, dtype)
    ]
    return LbfgsApproximation(
        _restrict_to_centered(
            objective,
            lambda vectors: np.stack(
                [solve(vector) for solve, vector in zip(class_solvers, vectors, strict=True)]
            ),
        ),
        rescale=True,
    )


def estimate_hessian_cost_in_passes(objective: Objective) -> float:
    """Return the cost of rebuilding the approximation from all rows, in gradient passes."""
    term_count, logit_count = objective.design.term_count, objective.loss.logit_count
    if term_count > MAX_HESSIAN_SIZE:
        return WIDE_RESTART_STEPS
    gram_count = (
        max(logit_count * (logit_count - 1) / 2, 1)
        if _should_use_full_hessian(objective)
        else logit_count
    )
    return gram_count * (1 + term_count / HESSIAN_OPERATIONS_PER_READ)


def compute_hessian_diagonal(objective: Objective, theta: FloatArray) -> FloatArray:
    """Return the diagonal of the Hessian at `theta`, (logits, terms). It is strictly positive."""
    compute_weights = _build_hessian_weight_function(objective, theta)
    diagonal = objective.design.mean(
        lambda block: block.weighted_gram_diagonal(compute_weights(block))
    )
    return diagonal + objective.reshape_by_logit(objective.l2_strength) + MIN_CURVATURE


def _should_use_full_hessian(objective: Objective) -> bool:
    """Return whether `objective` has few enough parameters for a full Hessian."""
    prefers_full = objective.loss.logit_count == 1 or objective.has_l1_penalty
    return objective.parameter_count <= (
        MAX_HESSIAN_SIZE if prefers_full else MAX_SOFTMAX_HESSIAN_SIZE
    )


def _compute_class_hessians(
    objective: Objective, theta: FloatArray, dtype: FloatDType
) -> FloatArray:
    """Return the diagonal blocks of the softmax Hessian, (classes, terms, terms)."""
    loss, theta_by_logit = objective.loss, objective.reshape_by_logit(theta)

    def compute_grams(block: RowBlock) -> FloatArray:
        weights = block.loss_weight * loss.compute_pointwise_hessian(block.matvec(theta_by_logit))
        return np.stack([block.weighted_gram(class_weights, dtype) for class_weights in weights])

    l2_hessian: FloatArray = np.diag(objective.reshape_by_logit(objective.l2_strength)[0])
    return objective.design.mean(compute_grams) + l2_hessian


def _restrict_to_centered(objective: Objective, solve: LinearSolver) -> LinearSolver:
    """Wrap `solve` so that softmax steps sum to zero over the classes, as the optimum does.

    `solve` takes the shape (logits, terms), and the returned solver takes (parameters,).
    """

    def center(vectors: FloatArray) -> FloatArray:
        return vectors - vectors.mean(axis=0) if len(vectors) > 1 else vectors

    return lambda vector: center(solve(center(objective.reshape_by_logit(vector)))).ravel()


def _build_wide_preconditioner(objective: Objective, theta: FloatArray) -> LinearSolver:
    """Return an approximate H⁻¹ on (logits, terms), for a design too wide for a full Hessian.

    It is full among the dense terms, which are the most correlated, and diagonal elsewhere.
    """
    design, l2_strength = objective.design, objective.reshape_by_logit(objective.l2_strength)
    dense_count = design.dense_term_count
    compute_weights = _build_hessian_weight_function(objective, theta)

    def compute_dense_grams(block: RowBlock) -> FloatArray:
        return np.stack(
            [
                replace(block, sparse=None).weighted_gram(weights)
                for weights in compute_weights(block)
            ]
        )

    diagonal = compute_hessian_diagonal(objective, theta)
    dense_solvers = []
    if 1 < dense_count <= MAX_HESSIAN_SIZE:
        dense_solvers = [
            factorize_hessian(gram + np.diag(l2_strength[0, :dense_count]))
            for gram in design.mean(compute_dense_grams)
        ]
    shift_curvatures = [
        (levels, curvature)
        for levels in design.one_hot_slices
        if (curvature := l2_strength[0, levels].sum())
    ]

    def solve(gradients: FloatArray) -> FloatArray:
        steps = gradients / diagonal
        for step, gradient, solve_dense in zip(steps, gradients, dense_solvers, strict=False):
            step[:dense_count] = solve_dense(gradient[:dense_count])
        # Raising all levels of a feature and lowering the intercept changes no logit. Only the
        # penalty has curvature in that direction, which is far less than the diagonal implies.
        for levels, curvature in shift_curvatures:
            shift = (gradients[:, levels].sum(axis=1) - gradients[:, 0]) / curvature
            steps[:, levels] += shift[:, None]
            steps[:, 0] -= shift
        return steps

    return solve


def _build_hessian_weight_function(
    objective: Objective, theta: FloatArray
) -> Callable[[RowBlock], FloatArray]:
    """Return a function that maps a block to w·∂²loss/∂z² at `theta`, (logits, rows)."""
    loss, theta_by_logit = objective.loss, objective.reshape_by_logit(theta)
    return lambda block: block.apply_loss_weight(
        loss.compute_pointwise_hessian(block.matvec(theta_by_logit))
    )
