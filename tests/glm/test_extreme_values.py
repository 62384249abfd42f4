"""With extreme values in a column, `converged` must still mean that the optimum was reached."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from tests.support.client import (
    assert_problem,
    get_theta,
    get_warning_codes,
    get_warning_message,
)
from tests.support.clusters import run_dask_cluster
from tests.support.servers import ADMIN_KEY, Server
from tests.support.tables import build_columns

MAGNITUDES = [1e6, 1e9, 1e15]


def make_data(row_count=400, class_count=2, seed=0):
    """Return x and y. Class 1 has the largest coefficient of x1, and class 0 the smallest."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 3))
    logits = x @ np.array([[0, 1.5, 0.7], [0, -0.7, 0.6], [0, 0.4, -0.5]])[:, :class_count]
    return x, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def fit_oracle(x, y):
    """Return statsmodels' unpenalized binary or multinomial fit."""
    model = sm.MNLogit if y.max() > 1 else sm.Logit
    return model(y, sm.add_constant(x)).fit(disp=False, tol=1e-12)


def assert_matches_oracle(summary, oracle):
    """Assert that the estimates, standard errors and deviance match statsmodels."""
    for name, expected in {"estimate": oracle.params, "std_error": oracle.bse}.items():
        actual = [term[name] for term in summary["terms"]]
        assert actual == pytest.approx(expected.T.ravel(), rel=1e-4, abs=1e-5), name
    assert summary["deviance"] == pytest.approx(-2 * oracle.llf, abs=1e-3)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 10**6),
    exponent=st.integers(6, 15),
    sign=st.sampled_from([-1, 1]),
    class_count=st.sampled_from([2, 3]),
    solver=st.sampled_from(["auto", "newton"]),
)
def test_correctly_classified_extreme_row_does_not_affect_fit(
    api, seed, exponent, sign, class_count, solver
):
    x, y = make_data(class_count=class_count, seed=seed)
    x[0, 0], y[0] = sign * 10.0**exponent, sign > 0
    model = api.train_model(build_columns(x, y), lam=0, solver=solver, multiclass="softmax")
    assert model["converged"]
    assert_matches_oracle(api.get_summary(model), fit_oracle(x[1:], y[1:]))


@pytest.mark.parametrize("magnitude", MAGNITUDES)
def test_misclassified_extreme_row_forces_coefficient_to_zero(api, magnitude):
    x, y = make_data()
    # The extreme row of x1 is classified correctly, and that of x2 is not.
    x[0, 0], x[1, 1], y[:2] = magnitude, magnitude, 1
    model, oracle = api.train_model(build_columns(x, y), lam=0), fit_oracle(x[2:, [0, 2]], y[2:])
    assert model["converged"]
    assert get_theta(model) == pytest.approx(np.insert(oracle.params, 2, 0), abs=1e-4)
    assert api.get_summary(model)["deviance"] == pytest.approx(-2 * oracle.llf, abs=1e-2)


@pytest.mark.parametrize("magnitude", MAGNITUDES)
def test_row_extreme_in_all_columns_causes_no_false_redundancy(api, magnitude):
    x, y = make_data()
    x[0], y[0] = magnitude, 1
    summary = api.get_summary(
        api.train_model(build_columns(x, y, total=x[:, 0] + 2 * x[:, 1]), lam=0)
    )
    assert summary["left_out"] == ["total"]
    assert_matches_oracle(summary, fit_oracle(x[1:], y[1:]))


def test_sentinel_rows_with_both_labels_constrain_coefficient_sum(api):
    x, y = make_data()
    x[:6], y[:6] = 999_999_999, np.arange(6) % 2
    model = api.train_model(build_columns(x, y), lam=0)
    oracle = fit_oracle(x[6:, :2] - x[6:, 2:], y[6:])
    assert model["converged"]
    assert get_theta(model) == pytest.approx([*oracle.params, -oracle.params[1:].sum()], abs=1e-5)


@pytest.mark.parametrize("indicator", ["column", "missing"])
def test_indicator_of_extreme_rows_is_not_redundant(api, indicator):
    x, y = make_data()
    y[:7] = [0, 1, 0, 1, 0, 1, 1]
    flag, typical = np.arange(400) < 6, x[7:, 0].tolist()
    if indicator == "missing":
        # The imputed mean is extreme too.
        table = build_columns(x, y) | {"x1": [None] * 6 + [1e9, *typical]}
    else:
        table = build_columns(x, y, flag=flag.astype(int)) | {"x1": [1e9] * 7 + typical}
        table = {name: np.delete(values, 6) for name, values in table.items()}
    model = api.train_model(table, lam=0)
    coefficients = [model["theta"][0]["coefficients"][name] for name in ("x1", "x2", "x3")]
    assert model["converged"]
    assert "redundant_terms" not in get_warning_codes(model)
    x[flag, 0] = 0
    oracle = fit_oracle(np.delete(np.column_stack([x, flag]), 6, axis=0), np.delete(y, 6))
    assert coefficients == pytest.approx(oracle.params[1:4], abs=1e-5)


def test_each_one_vs_all_classifier_reaches_its_optimum(api):
    x, y = make_data(class_count=3)
    x[0, 0], y[0] = 1e12, 1
    model = api.train_model(build_columns(x, y), lam=0)
    assert model["converged"]
    assert get_theta(model, 1) == pytest.approx(fit_oracle(x[1:], y[1:] == 1).params, abs=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"firth": True},
        {"lam": 1e-20},
        {"lam": 1, "standardize": False},
        {"lam": 1, "standardize": False, "l1_ratio": 1},
    ],
    ids=str,
)
def test_weakly_penalized_fits_reach_optimum(api, options):
    x, y = make_data()
    x[0, 0], y[0] = 999_999_999, 1
    model, expected = (api.train_model(build_columns(x[i:], y[i:]), **options) for i in (0, 1))
    assert model["converged"]
    assert get_theta(model) == pytest.approx(get_theta(expected), abs=1e-4)


def test_moderately_extreme_value_is_detected_with_loose_tolerance(api):
    x, y = make_data()
    x[0, 0], y[0] = 30_000, 1
    model = api.train_model(build_columns(x, y), lam=0, tolerance=1e-3)
    assert get_theta(model) == pytest.approx(fit_oracle(x[1:], y[1:]).params, abs=0.02)


@pytest.mark.parametrize("solver", ["gradient_descent", "sgd", "cg", "bfgs", "lbfgs"])
def test_not_converged_warning_names_column_and_remedy(api, solver):
    x, y = make_data()
    x[0, 0], y[0] = 1e13, 1
    model = api.train_model(build_columns(x, y), lam=0, solver=solver, max_iterations=200)
    assert not model["converged"]
    assert "'x1'" in get_warning_message(model, "not_converged")
    assert "solver auto" in get_warning_message(model, "not_converged")
    assert api.get_summary(model)["terms"][1]["std_error"] is None


@pytest.mark.parametrize("magnitude", MAGNITUDES)
@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_separation_is_reported_despite_extreme_values(api, magnitude, solver):
    x, y = make_data()
    x[0, 0], y[0] = magnitude, 1
    by_flag = build_columns(x, y, flag=y * (np.arange(400) % 20 == 3))
    for table, name in (
        (by_flag, "'flag' can"),
        (build_columns(x, (x[:, 0] > 0).astype(int)), "'x1' can"),
    ):
        problem = assert_problem(
            api.submit_job(table, lam=0, solver=solver), 422, "separation", name
        )
        assert "missing: drop" not in problem["detail"]


@pytest.mark.parametrize("values", [[0.3, 1.2, -0.5], ["a", "b", "c"]], ids=["number", "category"])
def test_separation_by_missing_indicator_suggests_dropping_rows(api, values):
    x, y = make_data()
    score = [None if label and row % 9 == 0 else values[row % 3] for row, label in enumerate(y)]
    response = api.submit_job(build_columns(x, y, score=score), lam=0)
    assert_problem(response, 422, "separation", "'score:missing'", "missing: drop")


def test_heavy_tailed_fit_reaches_zero_gradient(api):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 7, (3000, 2))
    y = (x @ [1, -1] + rng.logistic(size=3000) > 0).astype(int)
    model, design = api.train_model(build_columns(x, y), lam=0), sm.add_constant(x)
    assert model["converged"]
    assert design.T @ (expit(design @ get_theta(model)) - y) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("lam", [0, [0, 1000]], ids=["single_fit", "search"])
def test_validation_fits_reach_optimum(api, lam):
    x, y = make_data()
    x[0, 0], y[0] = 50, 1
    expected = api.train_model(build_columns(x, y), lam=0, validation={"folds": 3})
    x[0, 0] = 1e11
    model = api.train_model(build_columns(x, y), lam=lam, validation={"folds": 3})
    expected_loss = expected["metrics"]["validation"]["log_loss"]
    assert model["metrics"]["validation"]["log_loss"] == pytest.approx(expected_loss, abs=1e-6)


def test_extreme_value_in_mostly_zero_column_is_detected_outside_sample(api):
    x, y = make_data(60_000)
    x[25:, 0], x[0, 0], y[0] = 0, 1e12, 1
    model = api.train_model(build_columns(x, y), lam=0, validation=None)
    assert_matches_oracle(api.get_summary(model), fit_oracle(x[1:], y[1:]))


def test_extreme_value_in_sparse_table_is_detected(api):
    x, y = make_data(21_000)
    x[0, 0], y[0] = 1e12, 1
    # 21,000 rows of 200 columns are enough cells for the table to stay sparse.
    text = "".join(
        f"{label} 1:{value} {2 + row % 199}:1\n"
        for row, (label, value) in enumerate(zip(y, x[:, 0], strict=True))
    )
    options = {"target": "label", "lam": 0, "validation": None}
    model, expected = (
        api.train_model(api.upload_dataset(lines, format="libsvm"), **options)
        for lines in (text, text.partition("\n")[2])
    )
    assert model["converged"]
    assert get_theta(model)[1] == pytest.approx(get_theta(expected)[1], abs=1e-4)


def test_every_engine_reaches_optimum_of_sampled_table(api, tmp_path_factory):
    x, y = make_data(30_000)
    x[17_000, 0], y[17_000] = 1e12, 1
    oracle = fit_oracle(np.delete(x, 17_000, axis=0), np.delete(y, 17_000))
    assert_matches_oracle(api.get_summary(api.train_model(build_columns(x, y), lam=0)), oracle)
    with run_dask_cluster(tmp_path_factory.mktemp("dask")) as dask:
        options = {"admin_key": ADMIN_KEY, "job_memory_mb": 2, "dask_scheduler": dask[0]}
        with Server(tmp_path_factory.mktemp("server"), **options) as server:
            dataset = server.api.upload_dataset(build_columns(x, y))
            for engine in ("streamed", "dask"):
                model = server.api.train_model(dataset, lam=0, engine=engine, validation=None)
                assert_matches_oracle(server.api.get_summary(model), oracle)


def test_plots_render_for_fit_with_extreme_values(api):
    x, y = make_data()
    x[0, 0], y[0] = 1e9, 1
    model = api.train_model(build_columns(x, y), lam=0)
    for kind in ("coefficients", "decision-boundary", "cost-surface"):
        assert api.get(f"/models/{model['ref']}/plots/{kind}.png").status_code == 200
    assert api.get_curves(model)[0]["cost"][-1] == model["cost"]
