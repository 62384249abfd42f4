"""The losses and the objective, checked against finite differences on random problems."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import random_array

from service.glm.design_matrix import DesignMatrix, RowBlock
from service.glm.firth import FirthObjective
from service.glm.link import compute_probabilities
from service.glm.losses import LogisticLoss, SoftmaxLoss
from service.glm.objective import Objective, run_solvers_batched
from service.glm.partitions import InMemoryPartitions

ROW_COUNT, DENSE_TERM_COUNT, SPARSE_TERM_COUNT = 60, 3, 3
TERM_COUNT = 1 + DENSE_TERM_COUNT + SPARSE_TERM_COUNT
STEP_SIZE = 1e-5

seeds = st.integers(0, 2**32 - 1)


def make_random_design(rng, row_slices=(slice(0, 25), slice(25, ROW_COUNT))):
    """Return a weighted three-class design with one partition per entry of `row_slices`."""
    values = rng.normal(size=(DENSE_TERM_COUNT, ROW_COUNT))
    center, inverse_scale = rng.uniform(0.5, 1, (2, DENSE_TERM_COUNT))
    sparse = random_array((ROW_COUNT, SPARSE_TERM_COUNT), density=0.4, format="csr", rng=rng)
    sample_weight, labels = rng.uniform(0.5, 3, ROW_COUNT), rng.integers(0, 3, ROW_COUNT)
    loss_weight = sample_weight * np.array([1, 2, 0.5])[labels]
    block = RowBlock(values, center, inverse_scale, sparse, labels, sample_weight, loss_weight)
    partitions = InMemoryPartitions([[block.take_rows(rows)] for rows in row_slices])
    return DesignMatrix.from_partitions(partitions, 3, sample_weight.sum())


def make_intercept_block(labels):
    """Return an unweighted block whose only term is the intercept."""
    empty, ones = np.empty(0), np.ones(len(labels))
    return RowBlock(np.empty((0, len(labels))), empty, empty, None, labels, ones, ones)


def make_random_objective(seed, loss, objective_class=Objective):
    """Return a random objective and a random θ. Firth's objective has no L2 penalty."""
    rng = np.random.default_rng(seed)
    l2_strength = np.tile(np.append(0, rng.uniform(0.01, 1, TERM_COUNT - 1)), loss.logit_count)
    l2_strength *= objective_class is Objective
    design = make_random_design(rng)
    objective = objective_class(design, loss, l2_strength, np.zeros_like(l2_strength))
    return objective, rng.normal(size=objective.parameter_count)


def compute_central_differences(function, theta):
    """Return the numerical derivative of `function` with respect to each entry of `theta`."""
    return np.array(
        [
            (function(theta + step) - function(theta - step)) / (2 * STEP_SIZE)
            for step in STEP_SIZE * np.eye(len(theta))
        ]
    )


@pytest.mark.parametrize(
    ("loss", "objective_class"),
    [
        (LogisticLoss((1,)), Objective),
        (SoftmaxLoss(3), Objective),
        (LogisticLoss((0,)), FirthObjective),
    ],
)
@settings(max_examples=15)
@given(seeds)
def test_gradient_matches_finite_differences(loss, objective_class, seed):
    objective, theta = make_random_objective(seed, loss, objective_class)
    expected = compute_central_differences(lambda point: objective.evaluate(point).cost, theta)
    np.testing.assert_allclose(objective.evaluate(theta).gradient, expected, atol=1e-8)


@pytest.mark.parametrize("loss", [LogisticLoss((1,)), SoftmaxLoss(3)])
@settings(max_examples=15)
@given(seeds)
def test_hessian_matches_finite_differences(loss, seed):
    objective, theta = make_random_objective(seed, loss)
    expected = compute_central_differences(lambda point: objective.evaluate(point).gradient, theta)
    actual = objective.compute_hessian(theta) - objective.build_shift_projection()
    np.testing.assert_allclose(actual, expected, atol=1e-8)


@settings(max_examples=15)
@given(seeds, st.integers(1, ROW_COUNT - 1))
def test_objective_is_independent_of_block_boundaries(seed, boundary):
    iterates = []
    for row_slices in ([slice(0, ROW_COUNT)], [slice(0, boundary), slice(boundary, ROW_COUNT)]):
        design = make_random_design(np.random.default_rng(seed), row_slices)
        objective = Objective(design, LogisticLoss((1,)), np.ones(TERM_COUNT), np.zeros(TERM_COUNT))
        iterates.append(objective.evaluate(np.ones(TERM_COUNT)))
    assert iterates[0].cost == pytest.approx(iterates[1].cost, rel=1e-13)
    np.testing.assert_allclose(iterates[0].gradient, iterates[1].gradient, atol=1e-13)


def test_batched_solvers_match_sequential_solvers():
    design, zeros = make_random_design(np.random.default_rng(0)), np.zeros(TERM_COUNT)

    def fit_classifier(label):
        objective, theta = Objective(design, LogisticLoss((label,)), zeros, zeros), zeros
        for _ in range(2 + 3 * label):
            theta = theta - objective.evaluate(theta).gradient
        return theta

    batched = run_solvers_batched([lambda label=label: fit_classifier(label) for label in range(3)])
    np.testing.assert_allclose(batched, [fit_classifier(label) for label in range(3)], atol=1e-13)


def test_logistic_loss_is_accurate_in_both_tails():
    logits, block = np.array([[-800.0], [40.0], [800.0]]), make_intercept_block(np.ones(1, int))
    result = LogisticLoss((1, 1, 1)).compute_loss_gradient(logits, block)
    np.testing.assert_allclose(result.loss, [800, np.exp(-40), 0], rtol=1e-12)
    np.testing.assert_allclose(result.logit_gradient[:, 0], [-1, -np.exp(-40), 0], rtol=1e-12)


@pytest.mark.parametrize("logit_std", [0, 1, 1000])
def test_loss_of_long_block_equals_sum_of_row_losses(logit_std):
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(0, logit_std, (1, 4321)), rng.integers(0, 2, 4321)
    expected = (np.logaddexp(0, logits) - labels * logits).sum()
    result = LogisticLoss((1,)).compute_loss_gradient(logits, make_intercept_block(labels))
    assert result.loss == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("link", ["binary", "one_vs_all", "softmax"])
@given(st.lists(st.floats(-1e305, 1e305), min_size=3, max_size=3))
def test_probabilities_are_finite_and_sum_to_one(link, logits):
    logit_count = 1 if link == "binary" else 3
    probabilities = compute_probabilities(np.array(logits[:logit_count])[:, None], link)
    assert ((probabilities >= 0) & (probabilities <= 1)).all()
    assert probabilities.sum() == pytest.approx(1, abs=1e-12)
