"""Fitting and convergence checking for objectives whose design has extreme values."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from service.glm.arrays import BoolArray
from service.glm.conditioning import (
    ConditionedBasis,
    ConditionedFirthObjective,
    ConditionedObjective,
    change_basis,
    find_extreme_labels,
)
from service.glm.design_matrix import DesignMatrix
from service.glm.extreme_values import MAX_DEVIATION_RATIO, RobustScales
from service.glm.firth import FirthObjective
from service.glm.objective import Iterate, Objective
from service.glm.solvers.solve import Solution, SolverConfig, WarmStart, minimize_objectives
from service.glm.solvers.state import SolverState

# These solvers run in the conditioned basis. The others are only checked in it.
CONDITIONED_SOLVERS = ("auto", "newton")
MIN_TOLERANCE = 1e-8
# An L1 strength below this multiple of the tolerance counts as weak.
MIN_LASSO_RATIO = 1000
# The relative gradient is near 1 while an extreme row dominates it.
MAX_RELATIVE_GRADIENT = 1e-2
# Limits on the change in the loss when θ is rounded to the model's units: the first for the fit to
# count as converged, and the second for that θ to be used at all.
MAX_ROUNDING_ERROR, MAX_USABLE_ROUNDING_ERROR = 1e-5, 1e-2


class Estimate(NamedTuple):
    """The final iterate of one classifier, with the objective that defines its basis."""

    objective: Objective
    iterate: Iterate


def find_weakly_penalized_terms(objective: Objective, tolerance: float) -> BoolArray:
    """Return a mask of terms whose penalty is too weak for a small gradient to imply optimality.

    With L2 strength ρ, J is at most gradient² / 2ρ above its minimum. An L1 strength well above
    `tolerance` outweighs any gradient that is below `tolerance`.
    """
    tolerance = max(tolerance, MIN_TOLERANCE)
    is_weak = (objective.l2_strength < tolerance) & (
        objective.l1_strength < MIN_LASSO_RATIO * tolerance
    )
    return is_weak[: objective.design.term_count]


# Overflow makes the cost and the gradient norm non-finite, which `SolverState` reports.
@np.errstate(all="ignore")
def solve_conditioned(
    objectives: Sequence[Objective],
    starts: Sequence[WarmStart],
    config: SolverConfig,
    on_start: Callable[[list[SolverState]], None],
    scales: RobustScales,
) -> tuple[Solution, list[Estimate], ConditionedBasis]:
    """Run `minimize_objectives` with a convergence test that is valid for extreme values.

    Return the solution, the estimates in the conditioned basis, and that basis. The solution's θ
    are in the units of `objectives`, and its gradient norms reflect the conditioned test.
    """
    first_objective = objectives[0]
    is_penalized = first_objective.has_l1_penalty or first_objective.l2_strength.any()
    basis, design = change_basis(first_objective.design, scales, combine=not is_penalized)
    conditioned = [
        _condition_objective(objective, basis, design, scales) for objective in objectives
    ]
    config = replace(config, can_extrapolate=False)

    def convert_starts(originals: Sequence[WarmStart]) -> list[WarmStart]:
        return [
            WarmStart(objective.zero_fixed_entries(basis.from_standardized(start.theta)))
            for objective, start in zip(conditioned, originals, strict=True)
        ]

    if config.solver in CONDITIONED_SOLVERS:
        states = minimize_objectives(conditioned, convert_starts(starts), config, on_start).states
        estimates = [
            Estimate(objective, state.iterate)
            for objective, state in zip(conditioned, states, strict=True)
        ]
        rounding_errors = [
            _standardize_state(original, objective, basis, state)
            for original, objective, state in zip(objectives, conditioned, states, strict=True)
        ]
        # If the model's units cannot represent the optimum, a fit in those units is more useful.
        if max(rounding_errors) <= MAX_USABLE_ROUNDING_ERROR:
            return (
                Solution(states, [WarmStart(state.iterate.theta) for state in states], None),
                estimates,
                basis,
            )
    solution = minimize_objectives(objectives, starts, config, on_start)
    iterates = [
        objective.evaluate(start.theta)
        for objective, start in zip(conditioned, convert_starts(solution.warm_starts), strict=True)
    ]
    for objective, iterate, state in zip(conditioned, iterates, solution.states, strict=True):
        _flag_false_convergence(objective, iterate, state)
    return solution, list(map(Estimate, conditioned, iterates, strict=True)), basis


def _condition_objective(
    objective: Objective, basis: ConditionedBasis, design: DesignMatrix, scales: RobustScales
) -> ConditionedObjective:
    """Return `objective` on `design`, which is in `basis`, with its penalties rescaled to match."""
    loss, scale = objective.loss, np.tile(basis.scaler.scale, objective.loss.logit_count)
    is_free = np.ones((loss.logit_count, design.term_count), dtype=bool)
    if loss.logit_count > 1 and not objective.has_l1_penalty:
        fixed_classes = np.zeros(design.term_count, dtype=np.intp)
        terms = np.flatnonzero(scales.is_extreme[: design.dense_term_count])
        fixed_classes[terms] = find_extreme_labels(design, terms)
        is_free[fixed_classes, np.arange(design.term_count)] = False
    objective_class: Callable[..., ConditionedObjective] = ConditionedObjective
    if isinstance(objective, FirthObjective):
        objective_class = partial(
            ConditionedFirthObjective, observation_count=objective.observation_count
        )
    return objective_class(
        design=design,
        loss=loss,
        l2_strength=objective.l2_strength / scale**2,
        l1_strength=objective.l1_strength / scale,
        is_free=is_free.ravel(),
        extreme_terms=np.flatnonzero(scales.is_extreme),
    )


def _flag_false_convergence(
    objective: ConditionedObjective, iterate: Iterate, state: SolverState
) -> None:
    """Mark `state` as not converged if `iterate`, its θ in the conditioned basis, fails the test.

    That is done in place, by increasing its gradient norm to the conditioned one.
    """
    tolerance = max(state.tolerance, MIN_TOLERANCE)
    gradient_norm = objective.verify_gradient_norm(iterate, tolerance)
    # This is the effective tolerance of a term that is just below the limit for being extreme.
    if gradient_norm > min(MAX_DEVIATION_RATIO * tolerance, MAX_RELATIVE_GRADIENT):
        state.iterate = replace(
            state.iterate, gradient_norm=max(state.iterate.gradient_norm, gradient_norm)
        )


def _standardize_state(
    original: Objective,
    objective: ConditionedObjective,
    basis: ConditionedBasis,
    state: SolverState,
) -> float:
    """Convert `state` in place from the conditioned `basis` to the units of `original`.

    Return the absolute change in the loss that is caused by rounding in the conversion.
    """
    final = state.iterate
    state.snapshots = {
        iteration: basis.to_standardized(objective.center_theta(theta))
        for iteration, theta in state.snapshots.items()
    }
    stored = original.evaluate(basis.to_standardized(objective.center_theta(final.theta)))
    gradient_norm = objective.verify_gradient_norm(final, max(state.tolerance, MIN_TOLERANCE))
    if (
        rounding_error := abs(stored.loss_gradient.loss - final.loss_gradient.loss)
    ) > MAX_ROUNDING_ERROR:
        gradient_norm = max(gradient_norm, rounding_error)
    state.iterate = replace(stored, cost=final.cost, gradient_norm=gradient_norm)
    return rounding_error
