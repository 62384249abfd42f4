"""Newton's method for a design with extreme values, in the basis of `conditioning.py`."""

from dataclasses import replace

import numpy as np

from service.glm.arrays import FloatArray
from service.glm.conditioning import ConditionedObjective
from service.glm.design_matrix import RowBlock
from service.glm.extreme_values import compute_row_factors
from service.glm.firth import FirthObjective
from service.glm.losses import SOFTPLUS_LINEAR_THRESHOLD, compute_margins
from service.glm.objective import RELATIVE_COST_PRECISION, Iterate, Objective
from service.glm.solvers.newton import compute_proximal_newton_step, factorize_hessian, line_search
from service.glm.solvers.quasi_newton import run_auto_solver
from service.glm.solvers.specs import MAX_HESSIAN_SIZE
from service.glm.solvers.state import SolverState

MAX_TRIAL_ITERATIONS = 100
TRIAL_TOLERANCE = 1e-7
MAX_SEARCHED_TERMS = 8
# An extreme row's margin grows by 1 per iteration, long after its loss is below J's precision.
MAX_STALLED_ITERATIONS = 60


def run_safeguarded_newton(objective: ConditionedObjective, state: SolverState) -> None:
    """Minimize `objective`, starting from the fit of its typical rows if that has a lower cost.

    A typical row has no extreme value. Each Newton step is shortened by `_limit_step`.
    """
    if (
        not state.finished
        and (initial := _find_initial_iterate(objective)).cost < state.iterate.cost
    ):
        state.record_iteration(initial)
    _run_iterations(objective, state)


def _find_initial_iterate(objective: ConditionedObjective) -> Iterate:
    """Return the better of θ = 0 and the fit of the rows without extreme values.

    That fit is the optimum if it classifies the extreme rows correctly. For Firth's J, return the
    result of `_search_local_minima` instead.
    """

    def drop_extreme_rows(block: RowBlock) -> RowBlock:
        is_typical = compute_row_factors(block) == 1
        return replace(
            block,
            sample_weight=block.sample_weight * is_typical,
            loss_weight=block.loss_weight * is_typical,
        )

    design = objective.design.transform_blocks(drop_extreme_rows)
    typical_objective = Objective(
        design, objective.loss, l2_strength=objective.l2_strength, l1_strength=objective.l1_strength
    )
    zeros = np.zeros(objective.parameter_count)
    typical_state = SolverState(
        typical_objective.evaluate(zeros), MAX_TRIAL_ITERATIONS, TRIAL_TOLERANCE
    )
    run_auto_solver(typical_objective, typical_state)
    theta = objective.zero_fixed_entries(typical_state.iterate.theta)
    if isinstance(objective, FirthObjective):
        return _search_local_minima(objective, theta)
    return min(
        objective.evaluate(zeros), objective.evaluate(theta), key=lambda iterate: iterate.cost
    )


def _search_local_minima(objective: ConditionedObjective, typical_theta: FloatArray) -> Iterate:
    """Return the best local minimum of Firth's J that a greedy search finds.

    An extreme term can have two: near its entry of `typical_theta`, and near 0, where the extreme
    row still adds to det H.
    """

    def minimize_from(theta: FloatArray) -> Iterate:
        state = SolverState(objective.evaluate(theta), MAX_TRIAL_ITERATIONS, TRIAL_TOLERANCE)
        _run_iterations(objective, state)
        return state.iterate

    best = minimize_from(np.zeros(objective.parameter_count))
    terms = objective.extreme_terms
    groups = [terms, *terms[:MAX_SEARCHED_TERMS, None]] if len(terms) > 1 else [terms]
    for group in groups:
        theta = best.theta.copy()
        current: FloatArray = theta[group]
        typical: FloatArray = typical_theta[group]
        is_near_zero = np.abs(current) < np.abs(typical) / 2
        theta[group] = np.where(is_near_zero, typical, 0)
        best = min(best, minimize_from(theta), key=lambda iterate: iterate.cost)
    return best


def _run_iterations(objective: ConditionedObjective, state: SolverState) -> None:
    """Take Newton steps shortened by `_limit_step`, or use `auto` if the Hessian is too large."""
    if objective.parameter_count > MAX_HESSIAN_SIZE:
        run_auto_solver(objective, state)
        return
    stalled_count = 0
    while not state.finished and stalled_count < MAX_STALLED_ITERATIONS:
        previous = state.iterate
        step = _compute_step(objective, previous)
        iterate = line_search(objective, previous, _limit_step(objective, previous.theta, step))
        if iterate is None:
            return
        state.record_iteration(iterate)
        has_progress = previous.cost - iterate.cost > RELATIVE_COST_PRECISION * abs(previous.cost)
        stalled_count = 0 if has_progress else stalled_count + 1


def _compute_step(objective: ConditionedObjective, iterate: Iterate) -> FloatArray:
    """Return the Newton step of the free parameters, or the proximal Newton step with L1."""
    surrogate: Objective = objective
    if isinstance(objective, FirthObjective):
        # An extreme row can have a leverage of 1, which doubles its curvature in Firth's J.
        surrogate = objective.fix_leverages(iterate.theta)
    hessian, is_free = surrogate.compute_hessian(iterate.theta), objective.is_free
    if objective.has_l1_penalty:
        return compute_proximal_newton_step(hessian, iterate, objective.l1_strength)
    step = np.zeros(objective.parameter_count)
    step[is_free] = -factorize_hessian(hessian[np.ix_(is_free, is_free)])(iterate.gradient[is_free])
    return step


def _limit_step(objective: Objective, theta: FloatArray, step: FloatArray) -> FloatArray:
    """Shorten `step` so that no margin m falls below min(T, m − T).

    T is SOFTPLUS_LINEAR_THRESHOLD. A row with a larger margin has no curvature, so the Newton step
    ignores it.
    """
    loss = objective.loss
    theta_by_logit = objective.reshape_by_logit(theta)
    step_by_logit = objective.reshape_by_logit(step)

    def compute_overshoot(block: RowBlock) -> float:
        max_decrease = np.maximum(
            compute_margins(loss, block, theta_by_logit) - SOFTPLUS_LINEAR_THRESHOLD,
            SOFTPLUS_LINEAR_THRESHOLD,
        )
        return float((-compute_margins(loss, block, step_by_logit) / max_decrease).max(initial=1))

    return step / max(objective.design.map(compute_overshoot))
