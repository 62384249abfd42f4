"""Batch gradient descent and mini-batch stochastic gradient descent (SGD)."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import numpy as np

from service.glm.arrays import FloatArray
from service.glm.design_matrix import DesignMatrix, RowBlock
from service.glm.objective import Objective, soft_threshold
from service.glm.parallel import split_evenly
from service.glm.scaling import Scaler
from service.glm.solvers.state import SolverState

POWER_ITERATIONS = 12
BATCHES_PER_EPOCH = 200
MIN_BATCH_ROWS = 8
MAX_BATCH_ROWS = 1024
# Collecting, concatenating and shuffling a window each copy its rows.
WINDOW_MEMORY_FACTOR = 3

# Yields the mini-batches of one epoch, each with the mean total weight of a batch.
type BatchSampler = Callable[[np.random.Generator], Iterable[tuple[RowBlock, float]]]


def run_gradient_descent(
    objective: Objective, state: SolverState, learning_rate: float, scaler: Scaler
) -> None:
    """Repeat θ := θ − α∇J(θ), followed by soft thresholding if there is an L1 penalty.

    The steps are taken in the original units of `scaler`.
    """
    theta = scaler.unstandardize_theta(state.iterate.theta)
    l1_strength = scaler.unstandardize_penalty(objective.l1_strength)
    while not state.finished:
        theta = theta - learning_rate * scaler.unstandardize_gradient(state.iterate.gradient)
        if objective.has_l1_penalty:
            theta = soft_threshold(theta, learning_rate * l1_strength)
        state.record_iteration(objective.evaluate(scaler.standardize_theta(theta)))


def estimate_safe_learning_rate(objective: Objective, scaler: Scaler) -> float:
    """Return 1/L, where L is the Lipschitz constant of ∇J. Any α below 2/L decreases J.

    The second derivative of a row's loss is at most ¼ (½ for softmax), so L follows from the
    largest eigenvalue of XᵀWX/m. Power iteration estimates it to well within the factor of 2.
    """
    direction = np.random.default_rng(0).standard_normal((1, objective.design.term_count))
    for _ in range(POWER_ITERATIONS):
        theta = scaler.standardize_theta(direction / np.linalg.norm(direction))
        product = objective.design.mean(
            lambda block, theta=theta: block.rmatvec(block.loss_weight * block.matvec(theta))  # type: ignore[misc]
        )
        direction = scaler.unstandardize_gradient(product)
    max_loss_curvature = 1 / 4 if objective.loss.logit_count == 1 else 1 / 2
    # The L2 penalty is quadratic in θ, so its strength is scaled twice.
    max_l2_strength = scaler.unstandardize_penalty(
        scaler.unstandardize_penalty(objective.l2_strength)
    ).max()
    return float(1 / (max_loss_curvature * np.linalg.norm(direction) + max_l2_strength))


def build_batch_sampler(design: DesignMatrix, seed: int) -> BatchSampler:
    """Return a sampler of mini-batches. Rows are shuffled, so a sorted file does not bias them.

    A design that exceeds the memory budget is loaded in windows, each with rows from every block.
    """
    batch_size = min(max(design.row_count // BATCHES_PER_EPOCH, MIN_BATCH_ROWS), MAX_BATCH_ROWS)
    window_count = (
        int(WINDOW_MEMORY_FACTOR * design.size_bytes / design.partitions.memory_budget) + 1
    )

    @lru_cache(maxsize=1)
    def load_window(window_index: int) -> list[RowBlock]:
        def take_window_rows(block: RowBlock) -> RowBlock:
            row_range = split_evenly(block.row_count, window_count)[window_index]
            rows = np.arange(row_range.start, row_range.stop)
            return block.take_rows(rows[block.loss_weight[rows] > 0])

        window = RowBlock.concatenate(design.map(take_window_rows))
        order = np.random.default_rng(seed).permutation(window.row_count)
        return [
            window.take_rows(rows)
            for rows in np.array_split(order, max(window.row_count // batch_size, 1))
        ]

    def sample_batches(rng: np.random.Generator) -> Iterator[tuple[RowBlock, float]]:
        for window_index in rng.permutation(window_count).tolist():
            batches = load_window(window_index)
            for batch_index in rng.permutation(len(batches)).tolist():
                yield batches[batch_index], design.total_weight / (window_count * len(batches))

    return sample_batches


def run_sgd(
    objective: Objective,
    state: SolverState,
    sample_batches: BatchSampler,
    learning_rate: float,
    scaler: Scaler,
    *,
    is_adaptive: bool,
    seed: int,
) -> None:
    """Run mini-batch SGD, counting each epoch as one iteration.

    If `is_adaptive`, an epoch that increases J is reverted and halves the learning rate, and any
    other epoch raises it by 20%.
    """
    rng = np.random.default_rng(seed)
    while not state.finished:
        iterate = objective.evaluate(
            _run_epoch(objective, state.iterate.theta, sample_batches(rng), learning_rate, scaler)
        )
        if is_adaptive:
            has_improved = iterate.cost <= state.iterate.cost
            learning_rate *= 1.2 if has_improved else 0.5
            iterate = iterate if has_improved else state.iterate
        state.record_iteration(iterate)


def _run_epoch(
    objective: Objective,
    theta: FloatArray,
    batches: Iterable[tuple[RowBlock, float]],
    learning_rate: float,
    scaler: Scaler,
) -> FloatArray:
    """Return the standardized θ after one gradient step on each of `batches`.

    Each batch comes with the weight by which its summed gradient is divided.
    """
    for batch, batch_weight in batches:
        logit_gradient = objective.loss.compute_loss_gradient(
            batch.matvec(objective.reshape_by_logit(theta)), batch
        ).logit_gradient
        gradient = (
            batch.rmatvec(logit_gradient).ravel() / batch_weight + objective.l2_strength * theta
        )
        theta = theta - learning_rate * scaler.standardize_theta(
            scaler.unstandardize_gradient(gradient)
        )
    return theta
