"""The entry point to the solvers, which runs the configured one on each classifier's objective."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from service.glm.arrays import FloatArray
from service.glm.conditioning import ConditionedObjective
from service.glm.objective import LossGradient, Objective, run_solvers_batched
from service.glm.scaling import Scaler
from service.glm.solvers.gradient_descent import (
    build_batch_sampler,
    estimate_safe_learning_rate,
    run_gradient_descent,
    run_sgd,
)
from service.glm.solvers.hessian_approximation import HessianApproximation
from service.glm.solvers.newton import run_newton
from service.glm.solvers.quasi_newton import run_auto_solver
from service.glm.solvers.safeguarded_newton import run_safeguarded_newton
from service.glm.solvers.scipy_minimize import run_scipy_solver
from service.glm.solvers.specs import SOLVER_SPECS
from service.glm.solvers.state import SolverState


@dataclass(frozen=True)
class SolverConfig:
    """The choice of solver and its settings."""

    solver: str  # a key of SOLVER_SPECS
    max_iterations: int
    tolerance: float
    step_scaler: Scaler  # gradient descent and SGD take their steps in its original units
    learning_rate: float | None = None  # None estimates a safe rate
    seed: int = 0
    can_extrapolate: bool = False  # see `SolverState`


@dataclass(frozen=True, eq=False)
class WarmStart:
    """An initial θ, optionally with the loss and Hessian that a previous fit computed there."""

    theta: FloatArray
    loss_gradient: LossGradient | None = None
    hessian_approximation: HessianApproximation | None = None

    def transfer(self, old_objective: Objective, new_objective: Objective) -> WarmStart:
        """Adapt this result of `old_objective` to start a fit of the similar `new_objective`.

        The Hessian approximation is modified in place and shared with the result. The loss is
        reused only if both objectives have the same design.
        """
        if self.hessian_approximation:
            self.hessian_approximation.add_l2_strength(
                new_objective.l2_strength - old_objective.l2_strength
            )
        return WarmStart(
            self.theta,
            self.loss_gradient if new_objective.design is old_objective.design else None,
            self.hessian_approximation,
        )


@dataclass(frozen=True)
class Solution:
    """The result of a fit. The lists have one entry per classifier."""

    states: list[SolverState]
    warm_starts: list[WarmStart]  # the final iterates, for starting a similar fit
    learning_rate: float | None

    @property
    def theta(self) -> FloatArray:
        """The concatenation of the classifiers' final θ."""
        return np.concatenate(
            [
                warm_start.theta if state.extrapolated_theta is None else state.extrapolated_theta
                for state, warm_start in zip(self.states, self.warm_starts, strict=True)
            ]
        )


def minimize_objectives(
    objectives: Sequence[Objective],
    starts: Sequence[WarmStart],
    config: SolverConfig,
    on_start: Callable[[list[SolverState]], None] = lambda states: None,
) -> Solution:
    """Minimize each of `objectives` from its entry of `starts`, sharing the passes over the rows.

    `on_start` receives the solver states before the first iteration, so that it can track progress.
    """
    learning_rate = config.learning_rate
    if learning_rate is None and SOLVER_SPECS[config.solver].uses_learning_rate:
        learning_rate = estimate_safe_learning_rate(objectives[0], config.step_scaler)
    run_solver = _select_solver(config, objectives[0], learning_rate or 0.0)

    # A diverging run overflows. `SolverState` reports that, so numpy's warnings are suppressed.
    @np.errstate(all="ignore")
    def initialize_state(objective: Objective, start: WarmStart) -> SolverState:
        iterate = objective.evaluate(start.theta, start.loss_gradient)
        return SolverState(
            iterate, config.max_iterations, config.tolerance, can_extrapolate=config.can_extrapolate
        )

    @np.errstate(all="ignore")
    def fit_classifier(objective: Objective, start: WarmStart, state: SolverState) -> WarmStart:
        approximation = run_solver(objective, state, start.hessian_approximation)
        # A solver returns early if it cannot decrease J. A tolerance of 0 requests all iterations,
        # and the remaining ones would not change θ.
        while config.tolerance == 0 and not state.finished:
            state.record_iteration(state.iterate)
        return WarmStart(
            objective.center_theta(state.iterate.theta), state.iterate.loss_gradient, approximation
        )

    states = run_solvers_batched(
        [
            partial(initialize_state, *arguments)
            for arguments in zip(objectives, starts, strict=True)
        ]
    )
    on_start(states)
    warm_starts = run_solvers_batched(
        [
            partial(fit_classifier, *arguments)
            for arguments in zip(objectives, starts, states, strict=True)
        ]
    )
    return Solution(states, warm_starts, learning_rate)


def _select_solver(
    config: SolverConfig, first_objective: Objective, learning_rate: float
) -> Callable[[Objective, SolverState, HessianApproximation | None], HessianApproximation | None]:
    """Return the solver that `config` names, adapted to the signature of `run_auto_solver`.

    A conditioned objective always uses the safeguarded Newton method.
    """
    scaler = config.step_scaler
    if isinstance(first_objective, ConditionedObjective):
        return lambda objective, state, _: run_safeguarded_newton(
            cast(ConditionedObjective, objective), state
        )
    match config.solver:
        case "auto":
            return run_auto_solver
        case "gradient_descent":
            return lambda objective, state, _: run_gradient_descent(
                objective, state, learning_rate, scaler
            )
        case "sgd":
            sample_batches = build_batch_sampler(first_objective.design, config.seed)
            is_adaptive = config.learning_rate is None
            return lambda objective, state, _: run_sgd(
                objective,
                state,
                sample_batches,
                learning_rate,
                scaler,
                is_adaptive=is_adaptive,
                seed=config.seed,
            )
        case "newton":
            return lambda objective, state, _: run_newton(objective, state)
        case _:
            return lambda objective, state, _: run_scipy_solver(objective, state, config.solver)
