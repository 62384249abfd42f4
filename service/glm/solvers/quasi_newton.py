"""The `auto` solver, which minimizes the number of passes over all rows.

It fits a row sample first, then takes quasi-Newton steps on the exact gradient with a Hessian from
that sample. If convergence is slow, it recomputes the Hessian from all rows.
"""

from dataclasses import replace

import numpy as np

from service.glm.firth import FirthObjective
from service.glm.objective import Objective
from service.glm.solvers.hessian_approximation import (
    HessianAccuracy,
    HessianApproximation,
    build_hessian_approximation,
    compute_hessian_diagonal,
    estimate_hessian_cost_in_passes,
)
from service.glm.solvers.newton import line_search, run_newton
from service.glm.solvers.scipy_minimize import run_scipy_solver
from service.glm.solvers.specs import MAX_HESSIAN_SIZE
from service.glm.solvers.state import SolverState

# Below this many multiplications, a Hessian costs no more than the Python overhead of a pass.
MAX_CHEAP_HESSIAN_COST = 2e6
# A step that reduces the gradient norm by less than this factor counts as slow.
MIN_GRADIENT_REDUCTION = 4
# Along a regularization path many fits reuse one Hessian, so it is recomputed sooner.
MIN_PATH_GRADIENT_REDUCTION = 30
# The sample's optimum only approximates that of all rows, so its fit stops at this reduction.
SAMPLE_GRADIENT_REDUCTION = 300
MAX_SAMPLE_ITERATIONS = 25
CENTERING_TOLERANCE = 1e-11


def run_auto_solver(
    objective: Objective, state: SolverState, approximation: HessianApproximation | None = None
) -> HessianApproximation | None:
    """Minimize `objective` with the method that suits its size.

    Return the final Hessian approximation, or None if the method has none. A fit that starts from
    this one's θ can pass it as `approximation`.
    """
    if objective.has_l1_penalty and objective.parameter_count > MAX_HESSIAN_SIZE:
        # Diagonal preconditioning compensates for the different curvature of common and rare terms.
        diagonal = compute_hessian_diagonal(objective, np.zeros(objective.parameter_count)).ravel()
        run_scipy_solver(
            objective, state, "lbfgs", np.sqrt(diagonal + 1 / objective.design.total_weight)
        )
        return None
    is_cheap = objective.design.row_count * objective.parameter_count**2 < MAX_CHEAP_HESSIAN_COST
    if is_cheap and not isinstance(objective, FirthObjective):
        run_newton(objective, state)
        return None
    _center_softmax_theta(objective, state)
    if approximation is None and not state.finished:
        _initialize_from_sample(objective, state)
    return _run_quasi_newton(objective, state, approximation)


def _center_softmax_theta(objective: Objective, state: SolverState) -> None:
    """Subtract each term's mean over the classes, which the quasi-Newton steps cannot change."""
    if objective.loss.logit_count > 1 and not objective.has_l1_penalty and not state.finished:
        theta = objective.reshape_by_logit(state.iterate.theta)
        if np.abs(mean := theta.mean(axis=0)).max() > CENTERING_TOLERANCE:
            state.record_iteration(objective.evaluate(np.ravel(theta - mean)))


def _initialize_from_sample(objective: Objective, state: SolverState) -> None:
    """Fit the row sample, and record its θ as an iteration if that decreases J on all rows."""
    if objective.design.sample is None:
        return
    sample_objective = replace(objective, design=objective.design.sample)
    initial = sample_objective.evaluate(state.iterate.theta)
    sample_state = SolverState(
        initial, MAX_SAMPLE_ITERATIONS, initial.gradient_norm / SAMPLE_GRADIENT_REDUCTION
    )
    _run_quasi_newton(sample_objective, sample_state, None)
    iterate = objective.evaluate(sample_state.iterate.theta)
    if iterate.cost < state.iterate.cost:
        state.record_iteration(iterate)


def _run_quasi_newton(
    objective: Objective, state: SolverState, approximation: HessianApproximation | None
) -> HessianApproximation | None:
    """Take quasi-Newton steps, and return the final approximation.

    Slow steps or a failed line search rebuild the approximation with a higher accuracy. The run
    ends early if the line search fails with an exact Hessian.
    """
    min_reduction = MIN_GRADIENT_REDUCTION if approximation is None else MIN_PATH_GRADIENT_REDUCTION
    is_exact = False
    next_accuracy: HessianAccuracy = "single"
    while not state.finished:
        previous = state.iterate
        if approximation is None:
            approximation = build_hessian_approximation(objective, previous.theta, "sample")
        elif approximation.slow_step_count >= estimate_hessian_cost_in_passes(objective):
            # Rebuilding once the slow steps have cost as much as a rebuild bounds the wasted time.
            approximation = build_hessian_approximation(objective, previous.theta, next_accuracy)
            is_exact, next_accuracy = next_accuracy == "exact", "exact"
        iterate = line_search(objective, previous, approximation.compute_step(objective, previous))
        if iterate is None:
            if is_exact:
                break
            approximation.slow_step_count = float("inf")
            continue
        state.record_iteration(iterate)
        approximation.update(iterate.theta - previous.theta, iterate.gradient - previous.gradient)
        is_slow = iterate.gradient_norm > previous.gradient_norm / min_reduction
        approximation.slow_step_count += is_slow and not state.converged
        is_exact = False
        # The next step converges if it reduces the gradient norm by the same factor as this one.
        is_nearly_converged = (
            iterate.gradient_norm**2 < state.tolerance * previous.gradient_norm and not is_slow
        )
        if state.can_extrapolate and is_nearly_converged and not state.finished:
            state.extrapolated_theta = iterate.theta + approximation.compute_step(
                objective, iterate
            )
    return approximation
