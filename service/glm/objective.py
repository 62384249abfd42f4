"""The objective J(θ) that every solver minimizes, and its batched evaluation.

    J(θ) = (1/m) Σ wᵢ loss(θᵀxᵢ, yᵢ) + ½ Σ l2_strengthⱼ θⱼ² + Σ l1_strengthⱼ |θⱼ|

θ has the shape (parameters,) and applies to standardized terms. For softmax, it is the
concatenation of the classes' coefficients.

Each solver is written for a single classifier. `run_solvers_batched` runs several as coroutines
that suspend in `compute_loss_gradient`, so that one pass over X serves all of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from greenlet import getcurrent, greenlet

from service.glm.arrays import BoolArray, FloatArray
from service.glm.design_matrix import DesignMatrix, FloatDType, RowBlock
from service.glm.losses import LogisticLoss, Loss

# The relative rounding error of a computed cost.
RELATIVE_COST_PRECISION = 1e-13
# Larger batches do not speed up the matrix products, and each running solver holds a Hessian.
MAX_BATCHED_SOLVERS = 16


class LossGradient(NamedTuple):
    """The result of one pass over the rows, which does not depend on the penalty."""

    loss: float  # the weighted mean
    error_rate: float  # the weighted fraction of rows that are misclassified
    gradient: FloatArray  # (parameters,): the gradient of `loss`


@dataclass(frozen=True, eq=False)
class Iterate:
    """A θ with the value and gradient of J there."""

    theta: FloatArray
    loss_gradient: LossGradient
    cost: float  # J, including both penalties
    gradient: FloatArray  # excludes the L1 penalty
    gradient_norm: float  # the max norm of ∇J or, with L1, of the minimum-norm subgradient

    @property
    def error_rate(self) -> float:
        """The weighted fraction of rows that are misclassified."""
        return self.loss_gradient.error_rate


@dataclass(frozen=True, eq=False)
class Objective:
    """The mean loss of one classifier plus an elastic-net penalty."""

    design: DesignMatrix
    loss: Loss
    l2_strength: FloatArray  # (parameters,): λ(1 − l1_ratio)/m, and 0 for an intercept
    l1_strength: FloatArray  # (parameters,): λ·l1_ratio/m, and 0 for an intercept

    @property
    def parameter_count(self) -> int:
        return len(self.l2_strength)

    @cached_property
    def has_l1_penalty(self) -> bool:
        return bool(self.l1_strength.any())

    def evaluate(self, theta: FloatArray, loss_gradient: LossGradient | None = None) -> Iterate:
        """Return J and its gradient at `theta`. A known `loss_gradient` saves the pass over X."""
        unpenalized = loss_gradient or compute_loss_gradient(self.design, self.loss, theta)
        penalized_theta = self.get_penalized_theta(theta)
        l2_gradient = self.l2_strength * penalized_theta
        cost = unpenalized.loss + float(l2_gradient @ penalized_theta) / 2
        return self.build_iterate(theta, unpenalized, cost, unpenalized.gradient + l2_gradient)

    def get_penalized_theta(self, theta: FloatArray) -> FloatArray:
        """Return the θ to which the L2 penalty applies. Subclasses may transform `theta`."""
        return theta

    def build_iterate(
        self,
        theta: FloatArray,
        loss_gradient: LossGradient,
        smooth_cost: float,
        gradient: FloatArray,
    ) -> Iterate:
        """Build an iterate from `smooth_cost` and its `gradient`, adding the L1 penalty."""
        cost = smooth_cost + (float(self.l1_strength @ np.abs(theta)) if self.has_l1_penalty else 0)
        gradient_norm = float(np.abs(self.compute_subgradient(theta, gradient)).max())
        return Iterate(
            theta=theta,
            loss_gradient=loss_gradient,
            cost=cost,
            gradient=gradient,
            gradient_norm=gradient_norm,
        )

    def compute_subgradient(self, theta: FloatArray, gradient: FloatArray) -> FloatArray:
        """Return the minimum-norm subgradient of J, given the `gradient` of its smooth part."""
        if not self.has_l1_penalty:
            return gradient
        active_gradient = gradient + self.l1_strength * np.sign(theta)
        return np.where(theta == 0, soft_threshold(gradient, self.l1_strength), active_gradient)

    def compute_cost_change(self, before: Iterate, after: Iterate) -> float:
        """Return J(after) − J(before), accurately even if both costs round to the same value.

        Near the optimum the difference is below the precision of J, so it is estimated by the
        trapezoid rule on the two gradients.
        """
        difference = after.cost - before.cost
        estimate = float(
            (before.gradient + after.gradient) @ (after.theta - before.theta) / 2
            + self.l1_strength @ (np.abs(after.theta) - np.abs(before.theta))
        )
        is_consistent = abs(difference - estimate) <= RELATIVE_COST_PRECISION * abs(before.cost)
        return estimate if is_consistent else difference

    def compute_hessian(self, theta: FloatArray, dtype: FloatDType = np.float64) -> FloatArray:
        """Return the Hessian of the smooth part of J, (parameters, parameters).

        The softmax Hessian is singular, so the shift projection is added to make it invertible.
        """
        loss, theta_by_logit = self.loss, self.reshape_by_logit(theta)
        hessian = self.design.mean(
            lambda block: loss.compute_hessian(block, block.matvec(theta_by_logit), dtype)
        )
        hessian[np.diag_indices(self.parameter_count)] += self.l2_strength
        return hessian + self.build_shift_projection() if self.loss.logit_count > 1 else hessian

    def build_shift_projection(self) -> FloatArray:
        """Return the projection onto the directions in which the softmax J is constant.

        They add the same value to an unpenalized term's θ in every class. For a binary classifier,
        the matrix is zero.
        """
        logit_count = self.loss.logit_count
        class_mean = np.full(
            (logit_count, logit_count), 1 / logit_count if logit_count > 1 else 0.0
        )
        return np.asarray(np.kron(class_mean, np.diag(self._unpenalized_terms)))

    def center_theta(self, theta: FloatArray) -> FloatArray:
        """Return the equivalent θ whose unpenalized terms sum to 0 over the softmax classes."""
        if self.loss.logit_count == 1:
            return theta
        theta_by_logit = self.reshape_by_logit(theta)
        return np.ravel(theta_by_logit - theta_by_logit.mean(axis=0) * self._unpenalized_terms)

    def reshape_by_logit(self, vector: FloatArray) -> FloatArray:
        """Reshape `vector` from (parameters,) to (logits, terms)."""
        return vector.reshape(self.loss.logit_count, -1)

    @property
    def _unpenalized_terms(self) -> BoolArray:
        mask: BoolArray = self.reshape_by_logit(self.l2_strength + self.l1_strength)[0] == 0
        return mask


def soft_threshold(values: FloatArray, thresholds: FloatArray) -> FloatArray:
    """Return sign(v) max(|v| − t, 0) elementwise, the proximal operator of the L1 penalty."""
    clipped: FloatArray = np.clip(values, -thresholds, thresholds)
    return values - clipped


class _PassRequest(NamedTuple):
    """The arguments of a `compute_loss_gradient` call in a suspended solver."""

    design: DesignMatrix
    loss: LogisticLoss
    theta: FloatArray


class _SolverGreenlet(greenlet):
    """Marks a greenlet as started by `run_solvers_batched`."""


def compute_loss_gradient(design: DesignMatrix, loss: Loss, theta: FloatArray) -> LossGradient:
    """Return the mean loss, error rate and gradient at `theta`, from one pass over `design`.

    Inside `run_solvers_batched`, a logistic loss suspends the caller until the shared pass is done.
    """
    current = getcurrent()
    if (
        isinstance(current, _SolverGreenlet)
        and isinstance(loss, LogisticLoss)
        and current.parent is not None
    ):
        result: LossGradient = current.parent.switch(_PassRequest(design, loss, theta))
        return result
    return _evaluate_blocks(design, loss, theta.reshape(loss.logit_count, -1))[0]


def run_solvers_batched[Result](solvers: Sequence[Callable[[], Result]]) -> list[Result]:
    """Call `solvers` as coroutines that share their passes, and return their results in order.

    Whenever all are suspended in `compute_loss_gradient`, one pass over the rows evaluates the
    pending θ of all that use the same design.
    """
    if len(solvers) == 1:
        return [solvers[0]()]
    if len(solvers) > MAX_BATCHED_SOLVERS:
        half = len(solvers) // 2
        return run_solvers_batched(solvers[:half]) + run_solvers_batched(solvers[half:])
    tasks = [_SolverGreenlet(solver) for solver in solvers]
    # The output of a task is its `_PassRequest` while it is suspended, and then its return value.
    outputs = {task: task.switch() for task in tasks}
    while pending := [task for task in tasks if not task.dead]:
        # Passes over a sample run first, so that passes over all rows accumulate into one batch.
        design = min(
            (outputs[task].design for task in pending), key=lambda design: design.row_count
        )
        batch = [task for task in pending if outputs[task].design is design]
        loss = LogisticLoss(tuple(outputs[task].loss.positive_labels[0] for task in batch))
        results = _evaluate_blocks(design, loss, np.stack([outputs[task].theta for task in batch]))
        for task, result in zip(batch, results, strict=True):
            outputs[task] = task.switch(result)
    return [outputs[task] for task in tasks]


def _evaluate_blocks(design: DesignMatrix, loss: Loss, theta: FloatArray) -> list[LossGradient]:
    """Return the loss and gradient of each classifier of `loss` at `theta`, (logits, terms)."""

    def evaluate_block(block: RowBlock) -> FloatArray:
        result = loss.compute_loss_gradient(block.matvec(theta), block)
        gradient = block.rmatvec(result.logit_gradient).reshape(len(result.loss), -1)
        return np.concatenate(
            [result.loss[:, None], result.misclassified_weight[:, None], gradient], axis=1
        )

    return [
        LossGradient(float(means[0]), float(means[1]), means[2:])
        for means in design.mean(evaluate_block)
    ]
