"""Inference for unpenalized fits: standard errors, deviances and collinearity detection."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, xlogy

from service.glm.arrays import BoolArray, FloatArray, IntArray
from service.glm.conditioning import ConditionedObjective
from service.glm.design_matrix import DesignMatrix, RowBlock
from service.glm.extreme_values import RobustScales, compute_row_factors
from service.glm.objective import Objective

# A term is collinear if its residual on the earlier terms is at most this fraction of its sum of
# squares. XᵀX is accurate to about 15 digits.
RANK_TOLERANCE = 1e-12


def compute_standard_errors(
    objective: Objective, theta: FloatArray, contrasts: FloatArray, *, sandwich: bool = False
) -> FloatArray:
    """Return the standard errors of `contrasts` @ θ, for `contrasts` of shape (count, terms).

    The result has shape (1, count), or for softmax (classes − 1, count): each class's θ minus the
    first class's. The covariance is (mH)⁻¹, or with `sandwich` (mH)⁻¹ Σ w²ggᵀ (mH)⁻¹, where m is
    the total weight, g is the gradient of a row's loss, and the Hessian H must be nonsingular.
    """
    logit_count, total_weight = objective.loss.logit_count, objective.design.total_weight
    if logit_count > 1:
        contrasts = np.kron(np.eye(logit_count)[1:] - np.eye(logit_count)[0], contrasts)
    hessian = objective.compute_hessian(theta)
    if isinstance(objective, ConditionedObjective):
        is_free = objective.is_free
        hessian, contrasts = hessian[np.ix_(is_free, is_free)], contrasts[:, is_free]
    else:
        # The shift projection in the Hessian does not affect a difference between classes.
        is_free = np.ones(objective.parameter_count, dtype=bool)
    scale = np.sqrt(hessian.diagonal())[:, None]
    influences = np.linalg.solve(hessian / (scale * scale.T), contrasts.T / scale) / scale
    weighted = contrasts.T
    if sandwich:
        weighted = (
            _compute_score_covariance(objective, theta)[np.ix_(is_free, is_free)] @ influences
        )
    with np.errstate(invalid="ignore"):
        errors: FloatArray = np.sqrt(np.vecdot(influences, weighted, axis=0) / total_weight)
    return errors.reshape(max(logit_count - 1, 1), -1)


def _compute_score_covariance(objective: Objective, theta: FloatArray) -> FloatArray:
    """Return Σ w²ggᵀ / m, where g is the gradient of a row's loss: (parameters, parameters)."""
    loss, theta_by_logit = objective.loss, objective.reshape_by_logit(theta)

    def sum_outer_products(block: RowBlock) -> FloatArray:
        logit_gradient = loss.compute_loss_gradient(
            block.matvec(theta_by_logit), block
        ).logit_gradient
        covariance = np.empty(
            (loss.logit_count, block.term_count, loss.logit_count, block.term_count)
        )
        for j in range(loss.logit_count):
            covariance[j, :, j] = block.weighted_gram(np.square(logit_gradient[j]))
            for k in range(j):
                # `weighted_gram` requires nonnegative weights.
                product = logit_gradient[j] * logit_gradient[k]
                gram = block.weighted_gram(np.maximum(product, 0)) - block.weighted_gram(
                    np.maximum(-product, 0)
                )
                covariance[j, :, k] = covariance[k, :, j] = gram
        return covariance.reshape(loss.logit_count * block.term_count, -1)

    return objective.design.mean(sum_outer_products)


def compute_null_deviance(class_totals: FloatArray) -> float:
    """Return −2 log L of the intercept-only model, given each class's total weight."""
    return -2 * float(xlogy(class_totals, class_totals / class_totals.sum()).sum())


def compute_likelihood_ratio_p_value(statistic: float, degrees_of_freedom: int) -> float:
    """Return the upper tail probability of `statistic` under the χ² distribution."""
    return float(chdtrc(degrees_of_freedom, max(statistic, 0.0)))


def compute_firth_null_cost(class_totals: FloatArray, term_count: int) -> float:
    """Return the minimum of Firth's J with all coefficients but the intercept fixed at 0.

    Firth's penalty is then equivalent to adding `term_count` / 2 rows to each class.
    """
    augmented_totals = class_totals + term_count / 2
    log_likelihood = float(xlogy(augmented_totals, augmented_totals / augmented_totals.sum()).sum())
    return -(log_likelihood + term_count * float(np.log(2))) / float(class_totals.sum())


def find_independent_terms(
    design: DesignMatrix, order: IntArray, scales: RobustScales
) -> BoolArray:
    """Return a mask, (terms,), of the terms that are not linear combinations of earlier ones.

    `order` lists the term indices to test. Without a penalty, the coefficient of a dependent term
    is not identifiable. This is a Cholesky factorization of XᵀX that skips a term whose pivot
    vanishes, so that, as in R's glm, the later of two collinear terms is dropped.
    """
    if scales.is_extreme.any():
        gram = _compute_row_scaled_gram(scales.scale_design(design))
    else:
        gram = design.mean(lambda block: block.weighted_gram(block.sample_weight))
    gram = gram[np.ix_(order, order)]
    is_independent = np.zeros(design.term_count, dtype=bool)
    factor = np.zeros_like(gram)
    for index, term in enumerate(order):
        earlier_rows = factor[:index]
        residual = gram[index, index:] - earlier_rows[:, index] @ earlier_rows[:, index:]
        if residual[0] > RANK_TOLERANCE * gram[index, index]:
            factor[index, index:] = residual / np.sqrt(residual[0])
            is_independent[term] = True
    return is_independent


def _compute_row_scaled_gram(design: DesignMatrix) -> FloatArray:
    """Return XᵀX with extreme rows scaled down, which keeps its rank.

    Otherwise terms that are extreme in the same row would look collinear. Terms are centered under
    the same weights, so that an indicator of the extreme rows does not look constant.
    """

    def compute_weights(block: RowBlock) -> FloatArray:
        return block.sample_weight * np.square(compute_row_factors(block))

    def sum_values(block: RowBlock) -> FloatArray:
        weights = compute_weights(block)
        return np.append(weights.sum(), block.values @ weights)

    sums = design.mean(sum_values)
    center = sums[1:] / sums[0]
    return design.mean(
        lambda block: replace(block, center=center).weighted_gram(compute_weights(block))
    )
