"""Newton's method and its components: the linear solve, the line search and the proximal step."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from service.glm.arrays import FloatArray
from service.glm.objective import Iterate, Objective
from service.glm.solvers.state import SolverState

# Added to the Hessian's diagonal, to avoid dividing by zero in a direction without curvature.
MIN_CURVATURE = 1e-30
ARMIJO_CONSTANT = 1e-4
MAX_LINE_SEARCH_ITERATIONS = 30
MAX_INITIAL_STEP = 50.0
# A zero coefficient becomes active only if |gradient| exceeds its L1 strength by this much.
ACTIVATION_TOLERANCE = 1e-13

# Maps v to H⁻¹v.
type LinearSolver = Callable[[FloatArray], FloatArray]


def run_newton(objective: Objective, state: SolverState) -> None:
    """Repeat θ := θ − H⁻¹∇J with a line search, which is equivalent to IRLS as in R's glm.

    With an L1 penalty, the step is the proximal Newton step. A failed line search ends the run.
    """
    while not state.finished:
        hessian = objective.compute_hessian(state.iterate.theta)
        if objective.has_l1_penalty:
            step = compute_proximal_newton_step(hessian, state.iterate, objective.l1_strength)
        else:
            step = -factorize_hessian(hessian)(state.iterate.gradient)
        iterate = line_search(objective, state.iterate, step)
        if iterate is None:
            return
        state.record_iteration(iterate)


def factorize_hessian(hessian: FloatArray) -> LinearSolver:
    """Return the function v -> H⁻¹v for `hessian`, which rounding may have made indefinite.

    The diagonal is damped increasingly until the Cholesky factorization succeeds. If it never
    does, the solver uses only the diagonal.
    """
    diagonal = hessian.diagonal() + MIN_CURVATURE
    for damping in (1e-14, 1e-10, 1e-6, 1e-2):
        damped = hessian.copy()
        np.fill_diagonal(damped, diagonal * (1 + damping))
        try:
            factor = cho_factor(damped.T, lower=True, overwrite_a=True, check_finite=False)
        except LinAlgError:
            continue
        return lambda vector: np.asarray(cho_solve(factor, vector, check_finite=False))
    return lambda vector: vector / diagonal


def line_search(objective: Objective, iterate: Iterate, step: FloatArray) -> Iterate | None:
    """Backtrack along `step` by factors of 3 until the Armijo condition holds.

    Return the accepted iterate, or None if `step` is not a descent direction or all trials fail.
    """
    predicted_change = float(
        iterate.gradient @ step
        + objective.l1_strength @ (np.abs(iterate.theta + step) - np.abs(iterate.theta))
    )
    if not predicted_change < 0:
        return None
    # Where most probabilities are near 0 or 1, J is almost linear and a Newton step is too long.
    max_step = max(MAX_INITIAL_STEP, float(np.abs(iterate.theta).max()))
    step_size = min(1.0, max_step / float(np.abs(step).max()))
    for _ in range(MAX_LINE_SEARCH_ITERATIONS):
        trial = objective.evaluate(iterate.theta + step_size * step)
        if (
            objective.compute_cost_change(iterate, trial)
            <= ARMIJO_CONSTANT * step_size * predicted_change
            < 0
        ):
            return trial
        step_size /= 3
    return None


def compute_proximal_newton_step(
    hessian: FloatArray, iterate: Iterate, l1_strength: FloatArray
) -> FloatArray:
    """Return the d that minimizes ∇ᵀd + ½ dᵀHd + Σ l1_strengthⱼ |θⱼ + dⱼ|, by an active-set method.

    With the signs of θ + d fixed, the problem is a linear system. Each iteration activates the zero
    coefficients whose gradient exceeds their penalty, solves that system, and sets coefficients
    that would change sign to exactly 0.
    """
    theta, gradient = iterate.theta, iterate.gradient
    is_solved = False
    for _ in range(10 * len(theta)):
        is_entering = (theta == 0) & (np.abs(gradient) > l1_strength + ACTIVATION_TOLERANCE)
        if is_solved and not is_entering.any():
            break
        signs = np.where(is_entering, -np.sign(gradient), np.sign(theta))
        step = _solve_active_set(hessian, gradient, theta, signs, l1_strength)
        changes_sign = (l1_strength > 0) & (theta != 0) & ((theta + step) * signs <= 0)
        is_solved = not changes_sign.any()
        if not is_solved:
            step = _truncate_at_zero(hessian, gradient, theta, step, l1_strength)
        theta, gradient = theta + step, gradient + hessian @ step
    return theta - iterate.theta


def _solve_active_set(
    hessian: FloatArray,
    gradient: FloatArray,
    theta: FloatArray,
    signs: FloatArray,
    l1_strength: FloatArray,
) -> FloatArray:
    """Return the Newton step of the active coefficients, with their `signs` fixed.

    An entering coefficient whose step contradicts its sign is removed from the active set.
    """
    is_active = (signs != 0) | (l1_strength == 0)
    while True:
        step = np.zeros_like(theta)
        solve = factorize_hessian(hessian[is_active][:, is_active])
        step[is_active] = -solve((gradient + l1_strength * signs)[is_active])
        has_wrong_sign = (theta == 0) & (l1_strength > 0) & (step * signs < 0)
        if not has_wrong_sign.any():
            return step
        is_active &= ~has_wrong_sign


def _truncate_at_zero(
    hessian: FloatArray,
    gradient: FloatArray,
    theta: FloatArray,
    step: FloatArray,
    l1_strength: FloatArray,
) -> FloatArray:
    """Return a copy of `step` that is truncated so that no penalized coefficient changes sign.

    Either all coefficients that cross zero are set to zero, or the step ends at the first crossing,
    whichever gives the lower value of the quadratic model.
    """
    is_shrinking = (l1_strength > 0) & (theta * step < 0)
    breakpoints = np.divide(-theta, step, out=np.full_like(theta, np.inf), where=is_shrinking)

    def project_step(step_size: float) -> FloatArray:
        return np.where(breakpoints <= step_size, -theta, step_size * step)

    def predict_change(candidate: FloatArray) -> float:
        penalty_change = l1_strength @ (np.abs(theta + candidate) - np.abs(theta))
        return float(candidate @ (gradient + hessian @ candidate / 2) + penalty_change)

    return min(
        project_step(1.0), project_step(min(float(breakpoints.min()), 1.0)), key=predict_change
    )
