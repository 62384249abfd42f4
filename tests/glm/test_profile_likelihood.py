"""Firth's profile statistics against a direct maximization of the penalized likelihood."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from service.glm import profile_likelihood
from service.glm.design_matrix import DesignMatrix, RowBlock
from service.glm.firth import FirthObjective
from service.glm.losses import LogisticLoss
from service.glm.partitions import InMemoryPartitions
from service.glm.solvers.quasi_newton import run_auto_solver
from service.glm.solvers.state import SolverState

QUANTILE = 1.959964


def fit_and_profile(seed, row_count, *, is_separated=False):
    """Fit a random table; return statsmodels' model of it, Firth's θ, and all terms' profiles."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 2))
    y = (x[:, 0] + (not is_separated) * rng.logistic(size=row_count) > 0.5).astype(int)
    ones, zeros = np.ones(row_count), np.zeros(3)
    block = RowBlock(x.T.copy(), np.zeros(2), np.ones(2), None, y, ones, ones)
    design = DesignMatrix.from_partitions(
        InMemoryPartitions([block.split_into_blocks()]), 2, row_count
    )
    objective = FirthObjective(design, LogisticLoss((1,)), zeros, zeros)
    state = SolverState(objective.evaluate(zeros), 200, 1e-10)
    run_auto_solver(objective, state)
    results = profile_likelihood.compute_profiles(objective, state.iterate, np.eye(3), QUANTILE)
    oracle = sm.Logit(y, sm.add_constant(x))
    return oracle, state.iterate.theta, results


def compute_oracle_statistic(oracle, optimum, term, value):
    """Return the profile statistic for θ[`term`] = `value`, by direct minimization."""

    def compute_deviance(theta):
        return -2 * oracle.loglike(theta) - np.linalg.slogdet(-oracle.hessian(theta)).logabsdet

    free_optimum = np.delete(optimum, term)
    minima = [
        minimize(
            lambda free_theta: compute_deviance(np.insert(free_theta, term, value)), start, tol=1e-4
        ).fun
        for start in (free_optimum, np.zeros(2))
    ]
    return min(minima) - compute_deviance(optimum)


def assert_matches_oracle(oracle, optimum, results, tolerance):
    """Assert that the oracle's statistic agrees at both bounds and at 0, for every term."""
    for term, (low, high, statistic) in enumerate(zip(*results[:3], strict=True)):
        assert low < optimum[term] < high
        actual = [
            compute_oracle_statistic(oracle, optimum, term, value) for value in (low, high, 0)
        ]
        assert actual == pytest.approx([QUANTILE**2] * 2 + [statistic], rel=tolerance, abs=1e-5)


@settings(max_examples=8)
@given(seed=st.integers(0, 10**6), row_count=st.integers(30, 200))
def test_small_table_profiles_match_oracle(seed, row_count):
    assert_matches_oracle(*fit_and_profile(seed, row_count), tolerance=1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_separated_table_profiles_match_oracle():
    assert_matches_oracle(*fit_and_profile(0, 25, is_separated=True), tolerance=1e-4)


@pytest.mark.parametrize(("row_count", "tolerance"), [(1000, 1e-4), (15_000, 1e-3)])
def test_large_table_approximations_stay_within_error_bounds(row_count, tolerance):
    oracle, optimum, results = fit_and_profile(0, row_count)
    assert not results.is_approximate
    assert_matches_oracle(oracle, optimum, results, tolerance)


def test_profiles_above_cost_limit_are_flagged_as_approximate(monkeypatch):
    monkeypatch.setattr(profile_likelihood, "MAX_REFINEMENT_COST", 0)
    oracle, optimum, results = fit_and_profile(0, 200)
    assert results.is_approximate
    assert_matches_oracle(oracle, optimum, results, tolerance=0.05)
