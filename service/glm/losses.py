"""The logistic and softmax losses of a row block, their derivatives, and the rows' margins."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service.glm.arrays import FloatArray, IntArray
from service.glm.design_matrix import FloatDType, RowBlock
from service.glm.link import log_softmax, sigmoid

# Above this u, log(1 + eᵘ) equals u in float64.
SOFTPLUS_LINEAR_THRESHOLD = 40.0
# With u clipped to that threshold, a product of this many factors 1 + eᵘ cannot overflow.
LOG_PRODUCT_LENGTH = 16
MIN_LOG_PRODUCT_ROWS = 1000
LOG2_E = 1 / np.log(2)


class BlockLoss(NamedTuple):
    """The loss of one row block and its gradient with respect to the logits."""

    loss: FloatArray  # (classifiers,): the weighted sum over the rows
    misclassified_weight: FloatArray  # (classifiers,): the sample weight of misclassified rows
    logit_gradient: FloatArray  # (logits, rows): ∂loss/∂z = w(h − y)


@dataclass(frozen=True)
class LogisticLoss:
    """The loss −y log h − (1 − y) log(1 − h), with h = sigmoid(z), of independent classifiers.

    In classifier k, y is 1 for the class `positive_labels[k]` and 0 for all other classes.
    """

    positive_labels: tuple[int, ...]

    @property
    def logit_count(self) -> int:
        return len(self.positive_labels)

    def compute_loss_gradient(self, logits: FloatArray, block: RowBlock) -> BlockLoss:
        """Return each classifier's loss on `block` and its gradient at `logits`, (logits, rows)."""
        is_positive = block.labels == self._positive_label_column
        signs = is_positive * -2.0
        signs += 1
        # With u = z for y = 0 and −z for y = 1, the loss is log(1 + eᵘ) and |h − y| is
        # eᵘ / (1 + eᵘ). Both are accurate in both tails, so h needs no clipping.
        u, loss = logits * signs, np.zeros(len(logits))
        if u.max(initial=0) > SOFTPLUS_LINEAR_THRESHOLD:
            loss += np.maximum(u - SOFTPLUS_LINEAR_THRESHOLD, 0) @ block.loss_weight
            np.minimum(u, SOFTPLUS_LINEAR_THRESHOLD, out=u)
        # This array holds eᵘ, and is then converted in place to h − y.
        residuals = _fast_exp(u)
        loss += _sum_weighted_log1p(residuals, block)
        residuals /= residuals + 1
        residuals *= signs
        misclassified_weight = ((logits >= 0) != is_positive) @ block.sample_weight
        return BlockLoss(loss, misclassified_weight, block.apply_loss_weight(residuals))

    def compute_pointwise_hessian(self, logits: FloatArray) -> FloatArray:
        """Return the unweighted ∂²loss/∂z² = h(1 − h), (logits, rows)."""
        min_probability = sigmoid(-np.abs(logits))
        return min_probability * (1 - min_probability)

    def compute_hessian(self, block: RowBlock, logits: FloatArray, dtype: FloatDType) -> FloatArray:
        """Return Xᵀ diag(w h(1 − h)) X for a single classifier, (terms, terms)."""
        return block.weighted_gram(
            block.loss_weight * self.compute_pointwise_hessian(logits)[0], dtype
        )

    @cached_property
    def _positive_label_column(self) -> IntArray:
        return np.array(self.positive_labels, np.int32)[:, None]


@dataclass(frozen=True)
class SoftmaxLoss:
    """The multinomial loss −log pᵧ, with p = softmax(z): one classifier with a logit per class."""

    logit_count: int

    def compute_loss_gradient(self, logits: FloatArray, block: RowBlock) -> BlockLoss:
        """Return the loss on `block` and its gradient at `logits`, (classes, rows)."""
        true_class = (block.labels, np.arange(block.row_count))
        shifted = logits - logits.max(axis=0)
        gradient = _fast_exp(shifted)
        # pᵧ − 1 is computed as minus the sum of the other classes' p, which avoids cancellation.
        normalizer = gradient[true_class]
        gradient[true_class] = 0
        other_class_sum = gradient.sum(axis=0)
        normalizer += other_class_sum
        gradient[true_class] = -other_class_sum
        gradient /= normalizer
        misclassified_weight = (logits.argmax(axis=0) != block.labels)[None] @ block.sample_weight
        loss = (np.log(normalizer) - shifted[true_class])[None] @ block.loss_weight
        return BlockLoss(loss, misclassified_weight, block.apply_loss_weight(gradient))

    def compute_pointwise_hessian(self, logits: FloatArray) -> FloatArray:
        """Return the unweighted ∂²loss/∂zₖ² = pₖ(1 − pₖ), (classes, rows)."""
        probabilities: FloatArray = np.exp(log_softmax(logits))
        return probabilities * (1 - probabilities)

    def compute_hessian(self, block: RowBlock, logits: FloatArray, dtype: FloatDType) -> FloatArray:
        """Return the Hessian with respect to θ, (parameters, parameters).

        The submatrix of classes j ≠ k is −Xᵀ diag(w pⱼ pₖ) X, and each row of submatrices sums
        to zero.
        """
        probabilities = np.exp(log_softmax(logits))
        hessian = np.zeros((self.logit_count, block.term_count, self.logit_count, block.term_count))
        for j in range(self.logit_count):
            for k in range(j):
                gram = block.weighted_gram(
                    block.loss_weight * probabilities[j] * probabilities[k], dtype
                )
                hessian[j, :, k] = hessian[k, :, j] = -gram
                hessian[j, :, j] += gram
                hessian[k, :, k] += gram
        return hessian.reshape(self.logit_count * block.term_count, -1)


type Loss = LogisticLoss | SoftmaxLoss


def compute_margins(loss: Loss, block: RowBlock, theta: FloatArray) -> FloatArray:
    """Return the true class's logit minus each class's logit at `theta`, (logits, rows).

    `theta` has the shape (logits, terms). A binary margin is the logit times the label's sign.
    A held-out row has the margin 0.
    """
    logits = block.matvec(theta) * (block.loss_weight > 0)
    if isinstance(loss, LogisticLoss):
        return logits * get_label_signs(loss, block)
    return np.asarray(logits[block.labels, np.arange(block.row_count)] - logits)


def get_label_signs(loss: LogisticLoss, block: RowBlock) -> FloatArray:
    """Return 1 for each row of the positive class and −1 for the others, (1, rows)."""
    return np.where(block.labels == loss.positive_labels[0], 1.0, -1.0)[None]


def _fast_exp(values: FloatArray) -> FloatArray:
    """Return eᵛ using numpy's `exp2`, which without AVX-512 is twice as fast as its `exp`."""
    exponents: FloatArray = values * LOG2_E
    return np.exp2(exponents, out=exponents)


def _sum_weighted_log1p(values: FloatArray, block: RowBlock) -> FloatArray:
    """Return Σ w log(1 + v) over the rows: (k, rows) -> (k,).

    Logarithms would take a third of a pass, so unweighted rows are multiplied in groups first.
    """
    if block.row_count < MIN_LOG_PRODUCT_ROWS:
        return np.asarray(np.log1p(values) @ block.loss_weight)
    if block.is_weighted:
        return np.asarray(np.log(1 + values) @ block.loss_weight)
    grouped, remainder = np.split(
        1 + values, [block.row_count - block.row_count % LOG_PRODUCT_LENGTH], axis=1
    )
    products = grouped.reshape(len(values), LOG_PRODUCT_LENGTH, -1).prod(axis=1)
    return np.asarray(np.log(products).sum(axis=1) + np.log(remainder).sum(axis=1))
