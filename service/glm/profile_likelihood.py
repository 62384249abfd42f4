"""Intervals and tests for Firth's fit, from the profile of its penalized likelihood.

For a linear function aᵀθ, the profile statistic at c is 2m (min J subject to aᵀθ = c − min J).
Each evaluation of Firth's J costs a Hessian, so every minimization first runs on the surrogate
with fixed leverages, whose passes are cheap and shared. J is used only as far as the two differ.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from service.glm.arrays import FloatArray
from service.glm.firth import FirthObjective
from service.glm.objective import Iterate, Objective, run_solvers_batched
from service.glm.solvers.hessian_approximation import LbfgsApproximation
from service.glm.solvers.newton import LinearSolver, factorize_hessian, line_search

# Limits on the bound of the surrogate statistic's relative error. Below the first, it is used as
# it is. Below the second, J is evaluated at the surrogate's solution, which squares the error.
NEGLIGIBLE_ERROR, FIRST_ORDER_ERROR = 1e-3, 2e-2
# Rows × terms³ above which evaluating J for every term would take many minutes.
MAX_REFINEMENT_COST = 2e11
# Both errors are squared by the extrapolation that follows the last evaluation.
STATISTIC_TOLERANCE, ROOT_TOLERANCE = 1e-5, 1e-3
# The p-value of a larger statistic underflows to 0, so it need not be accurate.
MAX_STATISTIC = 1500.0
MAX_ITERATIONS = 60

# How a result from the surrogate is corrected: not at all, by one evaluation of Firth's J, or by
# repeating the minimization on it.
type Refinement = Literal["none", "first_order", "exact"]


class ProfileResults(NamedTuple):
    """Arrays with an entry for each linear function, which is NaN if its search failed."""

    lower_bounds: FloatArray
    upper_bounds: FloatArray
    statistics: FloatArray  # of the hypothesis aᵀθ = 0, χ² with 1 degree of freedom
    is_approximate: bool  # whether MAX_REFINEMENT_COST prevented a refinement


def compute_profiles(
    objective: FirthObjective,
    optimum: Iterate,
    functions: FloatArray,
    quantile: float,
    *,
    has_extreme_values: bool = False,
) -> ProfileResults:
    """Return the confidence interval and test statistic of aᵀθ for each row a of `functions`.

    `functions` has the shape (count, terms). `quantile` is the normal quantile of the confidence
    level, such as 1.96. `has_extreme_values` requests the "exact" refinement for every function.
    """
    objective = replace(objective, design=objective.design.load_if_small())
    surrogate = objective.fix_leverages(optimum.theta)
    solve = factorize_hessian(surrogate.compute_hessian(optimum.theta))
    directions = solve(functions.T)
    leverage_gram = objective.compute_leverage_gram(optimum.theta)
    # |Δ log h(1 − h)| ≤ |Δz|, so the surrogate's statistic errs by at most ½ Σ leverage Δz².
    errors = np.vecdot(directions, leverage_gram @ directions, axis=0) / 2
    errors /= np.vecdot(directions, functions.T, axis=0)
    # A saturated extreme row has no leverage at the optimum, and gains it along the profile.
    refinements = [
        _select_refinement(math.inf if has_extreme_values else error) for error in errors
    ]
    is_affordable = objective.design.row_count * objective.parameter_count**3 <= MAX_REFINEMENT_COST
    profiler = _Profiler(
        objective=objective,
        optimum=optimum,
        surrogate=surrogate,
        surrogate_optimum=surrogate.evaluate(optimum.theta),
        solve=solve,
    )
    tasks: list[Callable[[], float]] = []
    for function, refinement in zip(functions, refinements, strict=True):
        arguments = function, refinement if is_affordable else "none"
        tasks += [partial(profiler.find_bound, *arguments, z) for z in (-quantile, quantile)]
        tasks.append(partial(profiler.compute_null_statistic, *arguments))
    with np.errstate(all="ignore"):
        lower_bounds, upper_bounds, statistics = np.reshape(run_solvers_batched(tasks), (-1, 3)).T
    is_approximate = not is_affordable and set(refinements) != {"none"}
    return ProfileResults(lower_bounds, upper_bounds, statistics, is_approximate)


def _select_refinement(error: float) -> Refinement:
    """Return the cheapest refinement that is adequate for a relative `error` bound."""
    if error < NEGLIGIBLE_ERROR:
        return "none"
    return "first_order" if error < FIRST_ORDER_ERROR else "exact"


class _Profile:
    """Minimizes one objective subject to aᵀθ = c, starting each time from the previous solution."""

    def __init__(
        self, objective: Objective, optimum: Iterate, function: FloatArray, solve: LinearSolver
    ) -> None:
        self.estimate = float(function @ optimum.theta)
        self.theta = optimum.theta
        self._objective, self._optimum, self._function = objective, optimum, function
        self._approximation = LbfgsApproximation(solve)
        self._iterate: Iterate | None = optimum  # None until `theta` is evaluated on `_objective`

    def switch_objective(self, objective: Objective, optimum: Iterate) -> None:
        """Continue on a similar objective, from the current θ and Hessian approximation."""
        self._objective, self._optimum, self._iterate = objective, optimum, None

    def compute_statistic(self, value: float) -> tuple[float, float]:
        """Return the profile statistic at c = `value` and its derivative; (inf, NaN) on failure."""
        objective, scale = self._objective, 2 * self._objective.design.total_weight
        direction = self._approximation.apply_inverse(self._function)
        distance = (value - self._function @ self.theta) / (self._function @ direction)
        iterate: Iterate | None = objective.evaluate(self.theta + distance * direction)
        for _ in range(MAX_ITERATIONS):
            if iterate is None or not math.isfinite(iterate.cost):
                break
            if previous := self._iterate:
                self._approximation.update(
                    iterate.theta - previous.theta, iterate.gradient - previous.gradient
                )
            self._iterate, self.theta = iterate, iterate.theta
            step, multiplier = self._compute_step(iterate)
            statistic = scale * objective.compute_cost_change(self._optimum, iterate)
            decrease = -scale * float(iterate.gradient @ step) / 2
            tolerance = STATISTIC_TOLERANCE + max(statistic - MAX_STATISTIC, 0) / 100
            if decrease <= tolerance:
                self.theta = iterate.theta + step
                return max(statistic - decrease, 0), scale * multiplier
            iterate = line_search(objective, iterate, step)
        return math.inf, math.nan

    def find_bound(self, signed_root: float, start: float) -> float:
        """Return the c at which the statistic is `signed_root`², or NaN if the search fails.

        The result is below `estimate` if `signed_root` is negative. Newton's method runs from
        c = `start`, within a bracket, on the statistic's square root, which is nearly linear.
        """
        sign, target = math.copysign(1, signed_root), abs(signed_root)
        distance, inner, outer = abs(start - self.estimate), 0.0, math.inf
        for _ in range(MAX_ITERATIONS):
            statistic, slope = self.compute_statistic(self.estimate + sign * distance)
            root = math.sqrt(statistic)
            inner, outer = (distance, outer) if root < target else (inner, distance)
            proposal = distance + float(np.divide((target - root) * 2 * root, sign * slope))
            if abs(target - root) < ROOT_TOLERANCE and math.isfinite(proposal):
                return self.estimate + sign * proposal
            limit = min(outer, 3 * distance)
            distance = proposal if inner < proposal < limit else (inner + limit) / 2
        return math.nan

    def _compute_step(self, iterate: Iterate) -> tuple[FloatArray, float]:
        """Return the quasi-Newton step that preserves aᵀθ, and the Lagrange multiplier dJ/dc."""
        free_step = -self._approximation.apply_inverse(iterate.gradient)
        direction = self._approximation.apply_inverse(self._function)
        multiplier = -float(self._function @ free_step / (self._function @ direction))
        return free_step + multiplier * direction, multiplier


@dataclass(frozen=True)
class _Profiler:
    """Computes profile bounds and tests on the surrogate, and refines them on Firth's J."""

    objective: FirthObjective
    optimum: Iterate
    surrogate: Objective
    surrogate_optimum: Iterate
    solve: LinearSolver  # with the surrogate's Hessian

    def find_bound(self, function: FloatArray, refinement: Refinement, signed_root: float) -> float:
        """Return a confidence bound of `function` @ θ, or NaN on failure.

        `signed_root` is the normal quantile: negative for the lower bound, positive for the upper.
        """
        profile = _Profile(self.surrogate, self.surrogate_optimum, function, self.solve)
        standard_error = math.sqrt(
            function @ self.solve(function) / self.objective.design.total_weight
        )
        bound = profile.find_bound(signed_root, profile.estimate + signed_root * standard_error)
        if refinement == "none" or math.isnan(bound):
            return bound
        if refinement == "first_order":
            root = math.sqrt(self._compute_exact_statistic(profile.theta))
            distance = float(function @ profile.theta) - profile.estimate
            return profile.estimate + distance * abs(signed_root) / root
        profile.switch_objective(self.objective, self.optimum)
        return profile.find_bound(signed_root, bound)

    def compute_null_statistic(self, function: FloatArray, refinement: Refinement) -> float:
        """Return the profile statistic of the hypothesis `function` @ θ = 0, or NaN on failure."""
        profile = _Profile(self.surrogate, self.surrogate_optimum, function, self.solve)
        statistic, _ = profile.compute_statistic(0)
        if refinement == "first_order" and math.isfinite(statistic):
            statistic = self._compute_exact_statistic(profile.theta)
        elif refinement == "exact":
            profile.switch_objective(self.objective, self.optimum)
            statistic, _ = profile.compute_statistic(0)
        return statistic if math.isfinite(statistic) else math.nan

    def _compute_exact_statistic(self, theta: FloatArray) -> float:
        """Return 2m times the increase in Firth's J from the optimum to `theta`."""
        change = self.objective.compute_cost(theta) - self.optimum.cost
        return max(2 * self.objective.design.total_weight * change, 0)
