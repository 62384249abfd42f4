"""Firth's bias-reduced objective, which has a finite optimum even if the classes are separable."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from service.glm.arrays import FloatArray
from service.glm.design_matrix import DesignMatrix, RowBlock
from service.glm.link import sigmoid
from service.glm.losses import LogisticLoss
from service.glm.objective import Iterate, LossGradient, Objective
from service.glm.parallel import map_blocks


@dataclass(frozen=True, eq=False)
class FirthObjective(Objective):
    """J(θ) = mean loss − log(det H(θ) / det H(0)) / 2m, where H is the Hessian of the loss.

    Dividing by det H(0) does not move the optimum, and makes J independent of the terms' units.
    `observation_count` replaces m in that term, for weights whose sum is not the sample size.
    """

    observation_count: float | None = None

    def evaluate(self, theta: FloatArray, loss_gradient: LossGradient | None = None) -> Iterate:
        """Return Firth's J and its gradient at `theta`. J is infinite where H is singular."""
        base = super().evaluate(theta, loss_gradient)
        try:
            cholesky_factor = self._factorize_hessian(theta)
        except LinAlgError:
            # Every probability has reached 0 or 1 along some direction, so det H is 0.
            return self.build_iterate(theta, base.loss_gradient, np.inf, base.gradient)
        compute_leverages = self._build_leverage_function(cholesky_factor)

        def sum_log_determinant_gradient(block: RowBlock) -> FloatArray:
            logits = block.matvec(theta[None])
            return block.rmatvec(compute_leverages(block, logits) * (1 - 2 * sigmoid(logits)))

        correction = self.design.mean(sum_log_determinant_gradient)[0] / (2 * self._sample_size)
        cost = base.cost + self._compute_penalty(cholesky_factor)
        return self.build_iterate(theta, base.loss_gradient, cost, base.gradient - correction)

    def compute_cost(self, theta: FloatArray) -> float:
        """Return J without computing the leverages that its gradient needs.

        Raise LinAlgError if H is singular.
        """
        return super().evaluate(theta).cost + self._compute_penalty(self._factorize_hessian(theta))

    def compute_leverage_gram(self, theta: FloatArray) -> FloatArray:
        """Return Xᵀ diag(leverages) X / m at `theta`, (terms, terms)."""
        compute_leverages = self._build_leverage_function(self._factorize_hessian(theta))
        gram = self.design.mean(
            lambda block: block.weighted_gram(
                compute_leverages(block, block.matvec(theta[None]))[0]
            )
        )
        return gram / self._sample_size

    def fix_leverages(self, theta: FloatArray) -> Objective:
        """Return an ordinary objective that has the same gradient as this one at `theta`.

        Each row gains half its leverage at `theta` as weight in each class. Up to a constant, the
        result is an upper bound on Firth's J, and evaluating it needs no Hessian.
        """
        assert isinstance(self.loss, LogisticLoss)
        compute_leverages = self._build_leverage_function(self._factorize_hessian(theta))
        (positive_label,), strength = self.loss.positive_labels, 1 / (2 * self._sample_size)

        def augment_block(block: RowBlock) -> list[RowBlock]:
            added_weight = strength * compute_leverages(block, block.matvec(theta[None]))[0]
            flipped = np.where(block.labels == positive_label, positive_label + 1, positive_label)
            return [
                replace(block, loss_weight=block.loss_weight + added_weight),
                replace(block, labels=flipped, loss_weight=added_weight),
            ]

        partitions = self.design.partitions.derive(
            lambda blocks: list(chain.from_iterable(map_blocks(augment_block, blocks)))
        )
        design = DesignMatrix.from_partitions(
            partitions, self.design.class_count + 1, self.design.total_weight
        )
        return Objective(
            design, self.loss, l2_strength=self.l2_strength, l1_strength=self.l1_strength
        )

    def _factorize_hessian(self, theta: FloatArray) -> FloatArray:
        """Return the lower Cholesky factor of H. Raise LinAlgError if H is singular."""
        return np.asarray(cholesky(self.compute_hessian(theta), lower=True, check_finite=False))

    def _compute_penalty(self, cholesky_factor: FloatArray) -> float:
        """Return Firth's term of J, given the Cholesky factor of H."""
        log_ratio = (
            2 * float(np.log(cholesky_factor.diagonal()).sum()) - self._log_determinant_at_zero
        )
        return -log_ratio / (2 * self._sample_size)

    def _build_leverage_function(
        self, cholesky_factor: FloatArray
    ) -> Callable[[RowBlock, FloatArray], FloatArray]:
        """Return a function that maps a block and its logits to m times its rows' leverages."""
        whitening_matrix = solve_triangular(
            cholesky_factor, np.eye(self.parameter_count), lower=True, check_finite=False
        )
        loss = self.loss

        def compute_leverages(block: RowBlock, logits: FloatArray) -> FloatArray:
            whitened = whitening_matrix @ block.to_dense()
            squared_norms: FloatArray = np.einsum("tr,tr->r", whitened, whitened)
            return block.loss_weight * loss.compute_pointwise_hessian(logits) * squared_norms

        return compute_leverages

    @property
    def _sample_size(self) -> float:
        return self.observation_count or self.design.total_weight

    @cached_property
    def _log_determinant_at_zero(self) -> float:
        return float(
            np.linalg.slogdet(self.compute_hessian(np.zeros(self.parameter_count))).logabsdet
        )
