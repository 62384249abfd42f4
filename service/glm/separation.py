"""Detection of separation, in which the unpenalized loss has no finite minimizer.

The classes are separated if some direction d decreases no row's margin and increases at least one,
so that J decreases indefinitely along d. A row's margins are its true class's logit minus each
other class's.
"""

from typing import Any

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import csr_array, hstack, vstack

from service.glm.arrays import BoolArray, FloatArray, IntArray
from service.glm.conditioning import ConditionedObjective
from service.glm.design_matrix import RowBlock
from service.glm.extreme_values import compute_row_factors
from service.glm.losses import LogisticLoss, Loss, compute_margins, get_label_signs
from service.glm.objective import Iterate, Objective
from service.glm.solvers.quasi_newton import run_auto_solver
from service.glm.solvers.safeguarded_newton import run_safeguarded_newton
from service.glm.solvers.state import SolverState

NEAR_OPTIMUM_TOLERANCE = 1e-7
MAX_DIRECTIONS = 10
MAX_MARGIN_CHANGE = 0.5
# With a smaller eigenvalue, rounding error dominates the Newton step, so it certifies nothing.
MIN_EIGENVALUE_RATIO = 1e-12
# Ten times the feasibility tolerance of the linear programming solver.
MARGIN_TOLERANCE = 1e-6
# Beyond this margin, a row contributes nothing to the gradient or the Hessian in float64.
SATURATED_MARGIN = 700.0


def find_separating_terms(objective: Objective, iterate: Iterate) -> list[int]:
    """Return the indices of the terms that separate the classes, or [] if J has a finite minimum.

    `iterate` need not have converged; the objective is refitted if it is far from the optimum.
    """
    if iterate.gradient_norm > NEAR_OPTIMUM_TOLERANCE:
        state = SolverState(
            objective.evaluate(np.zeros(objective.parameter_count)), 200, NEAR_OPTIMUM_TOLERANCE
        )
        if isinstance(objective, ConditionedObjective):
            run_safeguarded_newton(objective, state)
        else:
            run_auto_solver(objective, state)
        iterate = state.iterate
    if _is_finite_minimum_certified(objective, iterate):
        return []
    is_separating = np.zeros(objective.design.term_count, dtype=bool)
    for _ in range(MAX_DIRECTIONS):
        direction = _find_separating_direction(objective, excluded_terms=is_separating)
        if direction is None:
            break
        magnitudes = np.abs(objective.reshape_by_logit(direction)[:, 1:]).max(axis=0)
        is_nonzero = magnitudes > MARGIN_TOLERANCE * magnitudes.max()
        is_separating[1:] |= is_nonzero
        # Each single-term direction is a separate cause. After a direction with several terms,
        # further ones would only describe the same separation.
        if is_nonzero.sum() > 1:
            break
    return [int(term) for term in np.flatnonzero(is_separating)]


def _is_finite_minimum_certified(objective: Objective, iterate: Iterate) -> bool:
    """Return whether the Newton step at `iterate` changes every margin by less than ½.

    Such a step turns the rows' residuals into positive weights under which their margins cancel
    for every d, so no d can increase one without decreasing another (Stiemke's lemma). Saturated
    rows are skipped: if J has a finite minimum without them, it has one with them.
    """
    hessian = objective.compute_hessian(iterate.theta)
    # Only an extreme value gives a term a curvature above 1.
    scale = np.sqrt(np.maximum(hessian.diagonal(), 1))
    eigenvalues, eigenvectors = np.linalg.eigh(hessian / np.outer(scale, scale))
    if not eigenvalues[0] > MIN_EIGENVALUE_RATIO * eigenvalues[-1]:
        return False
    step = objective.reshape_by_logit(
        eigenvectors @ (iterate.gradient / scale @ eigenvectors / eigenvalues) / scale
    )
    loss, theta = objective.loss, objective.reshape_by_logit(iterate.theta)

    def compute_max_change(block: RowBlock) -> float:
        changes = np.abs(compute_margins(loss, block, step))
        if changes.max(initial=0) >= MAX_MARGIN_CHANGE:
            changes *= compute_margins(loss, block, theta) < SATURATED_MARGIN
        return float(changes.max(initial=0))

    return max(objective.design.map(compute_max_change)) < MAX_MARGIN_CHANGE


def _find_separating_direction(
    objective: Objective, excluded_terms: BoolArray
) -> FloatArray | None:
    """Return the separating d with the smallest L1 norm that avoids `excluded_terms`, or None.

    The L1 norm favors few terms. The linear program uses constraint generation: it starts without
    row constraints, and adds those that its solution violates. Extreme rows are scaled down, which
    preserves the signs of their margins.
    """
    loss = objective.loss
    mean_margin = objective.design.mean(lambda block: _sum_margin_coefficients(loss, block))
    constraints = [csr_array(mean_margin[None] / np.abs(mean_margin).max(initial=1e-300))]
    costs = np.tile(np.arange(objective.design.term_count) > 0, 2 * loss.logit_count).astype(float)
    bounds = [
        (0, 0 if is_excluded else None)
        for is_excluded in np.tile(excluded_terms, 2 * loss.logit_count)
    ]
    while True:
        matrix = vstack(constraints)
        lower_bounds = np.eye(1, matrix.shape[0])[0]
        # d = u − v with u, v ≥ 0. The first constraint excludes d = 0.
        split_matrix: Any = hstack([-matrix, matrix])
        result = linprog(costs, A_ub=split_matrix, b_ub=-lower_bounds, bounds=bounds)
        if result.x is None:
            return None
        direction: FloatArray = (
            result.x[: objective.parameter_count] - result.x[objective.parameter_count :]
        )
        violated = _find_violated_constraints(objective, objective.reshape_by_logit(direction))
        if not violated:
            return direction
        constraints += violated


def _find_violated_constraints(objective: Objective, direction: FloatArray) -> list[csr_array]:
    """Return the constraints of the rows with the most negative margins under `direction`.

    Each matrix has the constraints of one block. The list is empty if no margin is below
    −MARGIN_TOLERANCE.
    """
    loss = objective.loss
    row_fraction = max(2 * objective.parameter_count, 100) / objective.design.row_count

    def find_in_block(block: RowBlock) -> csr_array:
        margins = compute_margins(loss, block, direction) * compute_row_factors(block)
        min_margins = margins.min(axis=0)
        rows = np.argsort(min_margins)[: int(row_fraction * block.row_count) + 1]
        rows = rows[min_margins[rows] < -MARGIN_TOLERANCE]
        return _build_margin_constraints(
            loss, block.take_rows(rows), margins[:, rows].argmin(axis=0)
        )

    return [matrix for matrix in objective.design.map(find_in_block) if matrix.shape[0]]


def _build_margin_constraints(loss: Loss, block: RowBlock, other_labels: IntArray) -> csr_array:
    """Return A, (rows, parameters), where Ad is each row's margin over its `other_labels` class.

    Extreme rows are scaled down. A binary loss ignores `other_labels`.
    """
    if isinstance(loss, LogisticLoss):
        signs = get_label_signs(loss, block)
    else:
        classes = np.arange(loss.logit_count)[:, None]
        signs = (classes == block.labels).astype(float) - (classes == other_labels)
    terms = block.to_dense() * compute_row_factors(block)
    return hstack([csr_array((terms * sign).T) for sign in signs], format="csr")


def _sum_margin_coefficients(loss: Loss, block: RowBlock) -> FloatArray:
    """Return a, (parameters,), where aᵀd is proportional to the weighted sum of margins under d.

    It is −∇loss at θ = 0, with extreme rows scaled down.
    """
    logit_gradient = loss.compute_loss_gradient(
        np.zeros((loss.logit_count, block.row_count)), block
    ).logit_gradient
    return -block.rmatvec(logit_gradient * compute_row_factors(block)).ravel()
