"""The conjugate gradient, BFGS and L-BFGS solvers, from `scipy.optimize.minimize`."""

from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize

from service.glm.arrays import FloatArray
from service.glm.objective import Objective
from service.glm.solvers.state import SolverState

# SciPy's stopping criteria are disabled in favor of `SolverState.finished`.
_UNLIMITED = 2**31 - 1
_MINIMIZE_ARGUMENTS: dict[str, Any] = {
    "cg": {"method": "CG", "options": {"gtol": 0, "maxiter": _UNLIMITED}},
    "bfgs": {"method": "BFGS", "options": {"gtol": 0, "maxiter": _UNLIMITED}},
    "lbfgs": {
        "method": "L-BFGS-B",
        "options": {
            "gtol": 0,
            "ftol": 0,
            "maxiter": _UNLIMITED,
            "maxfun": _UNLIMITED,
            "maxcor": 30,
        },
    },
}


def run_scipy_solver(
    objective: Objective, state: SolverState, method: str, scale: FloatArray | None = None
) -> None:
    """Minimize `objective` over θ × `scale` with `method`: "cg", "bfgs" or "lbfgs".

    SciPy stops when the decrease is below the precision of the cost, so it is restarted from its
    last iterate for as long as it makes progress.
    """
    variables = _SplitVariables(
        objective.l1_strength, np.ones(objective.parameter_count) if scale is None else scale
    )
    while not state.finished:
        previous_count = state.iteration_count
        _minimize_once(objective, state, method, variables)
        if state.iteration_count == previous_count:
            return


def _minimize_once(
    objective: Objective, state: SolverState, method: str, variables: _SplitVariables
) -> None:
    """Call `minimize` once, on the change in J from the current iterate to preserve precision."""
    initial = latest = state.iterate

    def compute_cost_and_gradient(values: FloatArray) -> tuple[float, FloatArray]:
        nonlocal latest
        theta = variables.to_theta(values)
        if not np.array_equal(theta, latest.theta):
            latest = objective.evaluate(theta)
        cost = objective.compute_cost_change(initial, latest) + variables.compute_excess_penalty(
            values
        )
        return cost, variables.compute_gradient(latest.gradient)

    def record_iteration(values: FloatArray) -> None:
        compute_cost_and_gradient(values)
        state.record_iteration(latest)
        if state.finished:
            raise StopIteration

    minimize(
        compute_cost_and_gradient,
        variables.from_theta(initial.theta),
        jac=True,
        bounds=variables.build_bounds(),
        callback=record_iteration,
        **_MINIMIZE_ARGUMENTS[method],
    )


class _SplitVariables:
    """The change of variables that makes the L1 penalty smooth.

    Each L1-penalized entry of θ × `scale` is split into u − v with u, v ≥ 0, and is penalized by
    u + v. The variables are all entries, with u for those that are split, followed by the v.
    """

    def __init__(self, l1_strength: FloatArray, scale: FloatArray) -> None:
        self._parameter_count = len(l1_strength)
        self._is_split = l1_strength > 0
        self._l1_strength = l1_strength / scale
        self._scale = scale

    def from_theta(self, theta: FloatArray) -> FloatArray:
        """Return the variables for `theta`, in which u or v is 0 in each pair."""
        theta = theta * self._scale
        u = np.where(self._is_split, np.maximum(theta, 0), theta)
        return np.concatenate([u, np.maximum(-theta[self._is_split], 0)])

    def to_theta(self, values: FloatArray) -> FloatArray:
        """Return the θ that the variables `values` represent."""
        theta = values[: self._parameter_count].copy()
        theta[self._is_split] -= values[self._parameter_count :]
        return theta / self._scale

    def compute_excess_penalty(self, values: FloatArray) -> float:
        """Return the penalty on u + v minus the penalty on |u − v|."""
        overlap = np.minimum(
            values[: self._parameter_count][self._is_split], values[self._parameter_count :]
        )
        return 2 * float(self._l1_strength[self._is_split] @ overlap)

    def compute_gradient(self, smooth_gradient: FloatArray) -> FloatArray:
        """Return the gradient in the variables, given that of the smooth part of J in θ."""
        smooth_gradient = smooth_gradient / self._scale
        return np.concatenate(
            [
                self._l1_strength + smooth_gradient,
                (self._l1_strength - smooth_gradient)[self._is_split],
            ]
        )

    def build_bounds(self) -> Bounds | None:
        """Return the bounds u, v ≥ 0, or None if there is no L1 penalty."""
        if not self._is_split.any():
            return None
        lower = np.concatenate(
            [np.where(self._is_split, 0, -np.inf), np.zeros(self._is_split.sum())]
        )
        return Bounds(lower, np.inf)
