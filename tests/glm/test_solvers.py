"""Convergence, history and failure modes of every solver, through the HTTP API."""

import itertools

import numpy as np
import pytest
from scipy.special import expit

from tests.support.client import (
    assert_problem,
    assert_success,
    get_theta,
    get_warning_codes,
    get_warning_message,
)
from tests.support.tables import (
    build_columns,
    get_reference_path,
    make_mixed_table,
    make_numeric_data,
)

EXACT_SOLVERS = ["auto", "cg", "bfgs", "lbfgs", "newton"]
SOLVERS = [*EXACT_SOLVERS, "gradient_descent", "sgd"]


@pytest.fixture(scope="module")
def dataset_id(api):
    """Return the ID of an uploaded numeric dataset with two classes."""
    return api.upload_dataset(build_columns(*make_numeric_data()))


@pytest.mark.parametrize(
    ("file_name", "target"), [("winequality-red.csv", "quality"), ("adult.data", "x15")]
)
def test_solvers_reach_same_cost_on_real_datasets(api, file_name, target):
    dataset = api.upload_dataset(get_reference_path(file_name))
    models = {
        solver: api.train_model(dataset, target, solver=solver, validation=None)
        for solver in [*EXACT_SOLVERS, "sgd"]
    }
    optimal_cost = models["newton"]["cost"]
    assert models.pop("sgd")["cost"] == pytest.approx(optimal_cost, rel=1e-2)
    for solver, model in models.items():
        assert model["converged"], solver
        assert model["cost"] == pytest.approx(optimal_cost, rel=1e-6), solver


@pytest.mark.parametrize("solver", SOLVERS)
def test_history_records_cost_and_error_of_every_iteration(api, dataset_id, solver):
    model = api.train_model(dataset_id, solver=solver)
    (curve,) = api.get_curves(model)
    assert curve["iteration"] == list(range(model["iterations"] + 1))
    assert curve["cost"][0] == pytest.approx(np.log(2))
    assert curve["cost"][-1] == model["cost"]
    assert all(later <= earlier + 1e-12 for earlier, later in itertools.pairwise(curve["cost"]))
    assert curve["error"][-1] == pytest.approx(1 - model["metrics"]["training"]["accuracy"])


@pytest.mark.parametrize("solver", SOLVERS)
def test_converged_depends_only_on_final_gradient(api, dataset_id, solver):
    optimum = get_theta(api.train_model(dataset_id, tolerance=1e-12))
    assert not api.train_model(dataset_id, solver=solver, max_iterations=1)["converged"]
    model = api.train_model(dataset_id, solver=solver, max_iterations=0, initial_theta=optimum)
    assert model["converged"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_zero_tolerance_runs_all_iterations(api, dataset_id, solver):
    model = api.train_model(dataset_id, solver=solver, tolerance=0, max_iterations=60)
    assert model["iterations"] == 60


def test_gradient_descent_matches_textbook_update(api):
    x, y = make_numeric_data(row_count=50, feature_count=2)
    design = np.column_stack([np.ones(50), x])
    expected = np.array([0.5, -0.1, 0.1])
    learning_rate = 0.001
    penalty = 3
    options = {
        "learning_rate": learning_rate,
        "lam": penalty,
        "initial_theta": expected.tolist(),
        "max_iterations": 7,
    }
    model = api.train_model(
        build_columns(x, y), solver="gradient_descent", standardize=False, **options
    )
    for _ in range(7):
        gradient = design.T @ (expit(design @ expected) - y) + penalty * np.append(0, expected[1:])
        expected = expected - learning_rate * gradient / 50
    assert get_theta(model) == pytest.approx(expected, rel=1e-10)


def test_divergence_fails_job_and_keeps_history(any_database_api):
    options = {"solver": "gradient_descent", "learning_rate": 500, "max_iterations": 20}
    response = any_database_api.submit_job(build_columns(*make_numeric_data()), **options)
    job = assert_problem(response, 422, "diverged", "learning_rate 500")["job"]
    assert (job["status"], job["version"], job["error"]["code"]) == ("failed", None, "diverged")
    (curve,) = assert_success(any_database_api.get(f"/jobs/{job['id']}/history"))["curves"]
    assert len(curve["cost"]) == 21
    assert curve["cost"][-1] > curve["cost"][0]
    assert_problem(any_database_api.get(f"/models/{job['model']}"), 404, "model_not_found")


@pytest.mark.parametrize("solver", ["gradient_descent", "sgd"])
def test_overflowed_cost_is_null_in_history(api, dataset_id, solver):
    response = api.submit_job(dataset_id, solver=solver, learning_rate=1e200)
    job = assert_problem(response, 422, "diverged")["job"]
    assert assert_success(api.get(f"/jobs/{job['id']}/history"))["curves"][0]["cost"][-1] is None


def test_small_learning_rate_warns_with_remedy(api, dataset_id):
    model = api.train_model(
        dataset_id, solver="gradient_descent", learning_rate=1e-5, max_iterations=100
    )
    assert (model["converged"], get_warning_codes(model)) == (False, ["not_converged", "too_slow"])
    assert "Raise learning_rate" in get_warning_message(model, "too_slow")


def test_long_history_is_downsampled_and_keeps_first_and_last_iteration(api, dataset_id):
    model = api.train_model(
        dataset_id, solver="gradient_descent", tolerance=0, max_iterations=5003, validation=None
    )
    iterations = api.get_curves(model)[0]["iteration"]
    assert (iterations[0], iterations[-1]) == (0, 5003)
    assert len(iterations) < 2500


def test_random_initial_theta_is_seeded_and_reaches_same_optimum(api, dataset_id):
    first, same_seed, other_seed = (
        api.train_model(dataset_id, initial_theta="random", seed=seed) for seed in (1, 1, 2)
    )
    assert api.get_curves(first) == api.get_curves(same_seed)
    assert api.get_curves(first)[0]["cost"][0] != api.get_curves(other_seed)[0]["cost"][0]
    assert get_theta(first) == pytest.approx(get_theta(other_seed), abs=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("multiclass", ["one_vs_all", "softmax"])
@pytest.mark.parametrize("penalty", [{"lam": 0}, {"lam": 5}, {"lam": 5, "l1_ratio": 0.5}], ids=str)
def test_option_combinations_reach_newton_optimum(api, solver, multiclass, penalty):
    table = make_mixed_table(row_count=240) | {"y": np.arange(240) % 3, "w": 1 + np.arange(240) % 4}
    options = {
        "multiclass": multiclass,
        "weight": "w",
        "class_weight": {"1": 2},
        "validation": None,
        **penalty,
    }
    dataset = api.upload_dataset(table)
    response = api.submit_job(dataset, solver=solver, initial_theta="random", **options)
    if "l1_ratio" in penalty and solver in ("cg", "bfgs", "sgd"):
        assert_problem(response, 422, "incompatible_options", solver, "lbfgs")
        return
    optimal_cost = api.train_model(dataset, solver="newton", **options)["cost"]
    assert assert_success(response)["progress"]["cost"] == pytest.approx(
        optimal_cost, rel=1e-2 if solver == "sgd" else 1e-9
    )


@pytest.mark.parametrize(
    "initial_theta", ["random", [1.0] + [0.01] * 60], ids=["random", "flat_list"]
)
def test_wide_softmax_converges_from_any_initial_theta(api, initial_theta):
    table = build_columns(*make_numeric_data(row_count=1500, feature_count=60, class_count=8))
    options = {"multiclass": "softmax", "initial_theta": initial_theta, "validation": None}
    assert api.train_model(table, **options)["converged"]


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_category_with_too_many_levels_for_full_hessian_converges(api, l1_ratio):
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 2500, 12_000)
    y = (rng.normal(size=2500)[shop] + rng.logistic(size=12_000) > 0).astype(int)
    model = api.train_model(
        {"shop": shop, "y": y}, types={"shop": "category"}, l1_ratio=l1_ratio, validation=None
    )
    assert model["converged"]


def test_wide_categories_with_correlated_numbers_converge_in_few_iterations(api):
    rng = np.random.default_rng(0)
    x, y = make_numeric_data(row_count=20_000, feature_count=6)
    shops = {
        f"c{size}": (size * rng.random(20_000) ** 3).astype(int) for size in (3, 30, 900, 1500)
    }
    model = api.train_model(
        build_columns(x, y, **shops), types=dict.fromkeys(shops, "category"), validation=None
    )
    assert len(get_theta(model)) > 2048
    assert model["converged"]
    assert model["iterations"] < 40


def test_extreme_class_imbalance_converges(api):
    x, _ = make_numeric_data(row_count=60_000, feature_count=8)
    y = np.zeros(60_000, dtype=int)
    y[np.argsort(x[:, 0])[-6000::1000]] = 1
    model = api.train_model(build_columns(x, y))
    assert model["converged"]
    assert model["cost"] == pytest.approx(
        api.train_model(build_columns(x, y), solver="newton")["cost"], rel=1e-7
    )


def test_unrepresentative_row_sample_does_not_change_optimum(api):
    # The table has sorted rows, heavy tails, a rare level, and a column that is almost always 0.
    rng, row_count = np.random.default_rng(3), 50_000
    x = rng.standard_t(1.5, size=(row_count, 6))
    x[:, 5] *= rng.random(row_count) < 0.0005
    y = np.sort((rng.random(row_count) < 0.05).astype(int))
    x[:, 0] += y
    dataset = api.upload_dataset(
        build_columns(x, y, kind=np.where(rng.random(row_count) < 0.0004, "rare", "usual"))
    )
    auto_model, newton_model = (
        api.train_model(dataset, solver=solver, validation=None) for solver in ("auto", "newton")
    )
    assert auto_model["converged"]
    assert get_theta(auto_model) == pytest.approx(get_theta(newton_model), abs=1e-3, rel=1e-4)
