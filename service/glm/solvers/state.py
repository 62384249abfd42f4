"""The state and history of one solver run, and the stopping criterion that all solvers share."""

import math
from typing import NamedTuple

from service.glm.arrays import FloatArray
from service.glm.objective import RELATIVE_COST_PRECISION, Iterate

# The history has every iteration up to this one, every 10th up to ten times as many, and so on.
FULL_HISTORY_ITERATIONS = 2000
# θ is saved at every iteration up to this one, then at 30, 40, ..., 100, 200, and so on.
FULL_SNAPSHOT_ITERATIONS = 20
# The limit on the number of values in all snapshots together.
MAX_SNAPSHOT_VALUES = 30_000


class HistoryEntry(NamedTuple):
    """One point of a learning curve."""

    iteration: int
    cost: float
    error_rate: float


class SolverState:
    """The current iterate, history and θ snapshots of the fit of one classifier.

    A `tolerance` of 0 disables early stopping. With `can_extrapolate`, a solver may take a last
    step that is expected to converge without a pass to confirm it, and store the resulting θ in
    `extrapolated_theta`. That is sufficient for a fit that only scores held-out rows.
    """

    def __init__(
        self,
        initial_iterate: Iterate,
        max_iterations: int,
        tolerance: float,
        *,
        can_extrapolate: bool = False,
    ) -> None:
        self.can_extrapolate = can_extrapolate
        self.extrapolated_theta: FloatArray | None = None
        self.initial_iterate = self.iterate = initial_iterate
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.latest_entry = HistoryEntry(0, initial_iterate.cost, initial_iterate.error_rate)
        self.cost_increase_count = 0
        self._history = [self.latest_entry]
        self._history_stride = 1
        self.snapshots: dict[int, FloatArray] = {0: initial_iterate.theta}
        self._next_snapshot_iteration = 1

    def record_iteration(self, iterate: Iterate) -> Iterate:
        """Count one iteration, make `iterate` the current iterate, and return it."""
        self.cost_increase_count += _is_cost_increase(iterate.cost, self.iterate.cost)
        self.iterate = iterate
        self.latest_entry = HistoryEntry(self.iteration_count + 1, iterate.cost, iterate.error_rate)
        if self.iteration_count > FULL_HISTORY_ITERATIONS * self._history_stride:
            self._history_stride *= 10
        if self.iteration_count % self._history_stride == 0:
            self._history.append(self.latest_entry)
        if self.iteration_count == self._next_snapshot_iteration:
            self._save_snapshot()
        return iterate

    @property
    def iteration_count(self) -> int:
        return self.latest_entry.iteration

    @property
    def converged(self) -> bool:
        """Whether the gradient norm is within the tolerance, or the last step was extrapolated."""
        return self.iterate.gradient_norm <= self.tolerance or self.extrapolated_theta is not None

    @property
    def diverged(self) -> bool:
        """Whether the cost is not finite, or is above the initial cost."""
        return not math.isfinite(self.iterate.cost) or _is_cost_increase(
            self.iterate.cost, self.initial_iterate.cost
        )

    @property
    def finished(self) -> bool:
        """Whether the solver must stop."""
        return (
            self.iteration_count >= self.max_iterations
            or (self.converged and self.tolerance > 0)
            or not math.isfinite(self.iterate.cost)
        )

    @property
    def progress(self) -> float:
        """The estimated fraction completed, from the iteration count or the log gradient norm."""
        if self.finished:
            return 1.0
        fraction = self.iteration_count / self.max_iterations
        if 0 < self.tolerance < self.iterate.gradient_norm < self.initial_iterate.gradient_norm:
            log_reduction = math.log(
                self.initial_iterate.gradient_norm / self.iterate.gradient_norm
            )
            return max(
                fraction,
                log_reduction / math.log(self.initial_iterate.gradient_norm / self.tolerance),
            )
        return fraction

    def get_history(self) -> list[HistoryEntry]:
        """Return the downsampled history, including the first and latest entries. Thread-safe."""
        history, latest = list(self._history), self.latest_entry
        return [*history, latest] if latest.iteration > history[-1].iteration else history

    def _save_snapshot(self) -> None:
        """Save θ and schedule the next snapshot, unless that would exceed MAX_SNAPSHOT_VALUES."""
        iteration, theta = self.iteration_count, self.iterate.theta
        if (len(self.snapshots) + 1) * theta.size <= MAX_SNAPSHOT_VALUES:
            self.snapshots[iteration] = theta
            self._next_snapshot_iteration += (
                1 if iteration < FULL_SNAPSHOT_ITERATIONS else 10 ** (len(str(iteration)) - 1)
            )


def _is_cost_increase(cost: float, previous_cost: float) -> bool:
    """Return whether `cost` exceeds `previous_cost` by more than rounding error."""
    return cost - previous_cost > 10 * RELATIVE_COST_PRECISION * abs(previous_cost)
