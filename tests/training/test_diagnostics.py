"""Diagnostic warnings, their absence for well-specified models, and separation errors."""

import numpy as np
import pytest

from tests.support.client import assert_problem, get_theta, get_warning_codes, get_warning_message
from tests.support.tables import (
    build_columns,
    get_reference_path,
    make_mixed_table,
    make_numeric_data,
)


@pytest.mark.parametrize("seed", range(5))
def test_well_specified_model_has_no_warnings(api, seed):
    assert api.train_model(make_mixed_table(seed=seed))["warnings"] == []


def test_many_terms_on_few_rows_warn_of_overfit(api):
    table = api.upload_dataset(build_columns(*make_numeric_data(row_count=200, feature_count=8)))
    assert "overfit" in get_warning_codes(api.train_model(table, polynomial_degree=3, lam=0.001))
    assert "overfit" not in get_warning_codes(api.train_model(table))


def test_linear_model_of_circular_boundary_warns_of_underfit(api):
    x = np.random.default_rng(0).normal(size=(400, 2))
    table = api.upload_dataset(build_columns(x, np.hypot(*x.T) < 1.2))
    assert "polynomial_degree" in get_warning_message(api.train_model(table), "underfit")
    assert get_warning_codes(api.train_model(table, polynomial_degree=2)) == []


@pytest.mark.parametrize(
    ("replaced_columns", "options", "expected_advice"),
    [
        ({"y": np.roll(make_mixed_table(2000)["y"], 1)}, {}, "each label belongs to its row"),
        (
            {"y": np.roll(make_mixed_table(2000)["y"], 1)},
            {"class_weight": "balanced"},
            "belongs to its row",
        ),
        ({"age": [50.0, 60.0] + [None] * 1998}, {"features": ["age"]}, "values are missing"),
        ({}, {"lam": 1e6}, "Lower lambda"),
    ],
    ids=["misaligned labels", "with class weights", "empty column", "strong penalty"],
)
def test_underfit_advice_matches_cause(api, replaced_columns, options, expected_advice):
    message = get_warning_message(
        api.train_model(make_mixed_table(2000) | replaced_columns, **options), "underfit"
    )
    assert expected_advice in message
    assert "polynomial_degree" not in message


def test_underfit_warning_suppresses_overfit(api):
    random, has_overfit_values = np.random.default_rng(0), set()
    for seed in range(12):
        x = random.standard_cauchy((200, 2)) ** 3
        model = api.train_model(
            build_columns(x, np.arange(200) % 2), seed=seed, validation={"folds": 5}
        )
        metrics = model["metrics"]
        if "underfit" in get_warning_codes(model) and metrics["validation"]["log_loss"] > 1.5:
            has_overfit_values.add("overfit" in get_warning_codes(model))
    assert has_overfit_values == {False}


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("time_type", ["date", "number"])
def test_time_series_with_label_runs_is_not_leakage(api, time_type, order):
    random, minutes = np.random.default_rng(0), np.arange(2400) * 6
    minutes = random.permutation(minutes) if order == "shuffled" else minutes
    is_day = minutes % 1440 > 720
    times = minutes.astype("datetime64[m]").astype(str) if time_type == "date" else minutes
    model = api.train_model(
        {"at": times, "lux": 300 * is_day + random.normal(0, 90, 2400), "y": is_day}
    )
    assert "leakage" not in get_warning_codes(model)


def test_leakage_is_detected_in_table_sorted_by_label(api):
    x, y = make_numeric_data()
    table = build_columns(
        x, np.sort(y), refund=np.sort(y) + np.random.default_rng(0).random(300) / 2
    )
    assert get_warning_message(api.train_model(table), "leakage").startswith("'refund' alone")


@pytest.mark.parametrize("options", [{"lam": 0}, {"firth": True}], ids=str)
def test_unpenalized_fit_reports_imputed_row_count(api, options):
    table = make_mixed_table()
    incomplete_count = sum(
        None in pair for pair in zip(table["plan"], table["income"], strict=True)
    )
    message = get_warning_message(api.train_model(table, **options), "rows_imputed")
    assert all(
        fragment in message
        for fragment in (f"{incomplete_count} rows", "'income'", "missing: drop")
    )
    assert "rows_imputed" not in get_warning_codes(
        api.train_model(table, missing="drop", **options)
    )


def test_fractional_target_is_rejected_unless_declared_category(api):
    dataset = api.upload_dataset({"dose": np.arange(24), "y": np.tile([0.05, 0.5, 1.0], 8)})
    assert_problem(api.submit_job(dataset), 422, "fractional_target", "proportion", "types")
    model = api.train_model(dataset, types={"y": "category"})
    assert model["classes"] == [0.05, 0.5, 1]
    assert api.post("/jobs?wait=100", json=model["options"]).is_success


def test_microchip_data_overfits_at_low_lambda_and_underfits_at_high_lambda(api):
    table = api.upload_dataset(get_reference_path("ex2data2.txt"))
    options = {"polynomial_degree": 6, "standardize": False, "validation": {"folds": 5}}
    warning_codes = [
        get_warning_codes(api.train_model(table, "x3", lam=lambda_, **options))
        for lambda_ in (1e-7, 1, 100)
    ]
    assert warning_codes == [["overfit"], [], ["underfit"]]


def test_large_learning_rate_warns_of_oscillation(api):
    options = {"solver": "gradient_descent", "learning_rate": 12, "max_iterations": 200}
    model = api.train_model(
        build_columns(*make_numeric_data()), **options, initial_theta=[30, 0, 0, 0]
    )
    assert get_warning_codes(model)[:2] == ["not_converged", "oscillating"]


@pytest.mark.parametrize("kind", ["number", "category", "missing_indicator"])
def test_leakage_warning_names_leaking_column(api, kind):
    table = make_mixed_table()
    has_churned = table["y"] == "yes"
    leak = {
        "number": has_churned * 10 + np.random.default_rng(0).random(400),
        "category": np.where(
            has_churned, np.random.default_rng(0).choice(["price", "moved"], 400), "stayed"
        ),
        "missing_indicator": [
            float(row % 7) if is_churned else None for row, is_churned in enumerate(has_churned)
        ],
    }[kind]
    model = api.train_model(table | {"reason": leak})
    assert get_warning_message(model, "leakage").startswith("'reason' alone")


@pytest.mark.parametrize(
    ("table", "expected_fragment"),
    [
        (
            {"a": [1.0, 2, 3, 4, 5, 6], "b": [2.0, 1, 2, 1, 2, 1], "y": [0, 0, 0, 1, 1, 1]},
            "'a' can",
        ),
        ({"a": [1.0, 2, 3, 3, 4, 5], "y": [0, 0, 0, 1, 1, 1]}, "'a' can"),
        (
            {"a": [0.0, 2, -2, 1, 3, -1], "b": [0.0, -2, 2, 0, -2, 2], "y": [0, 0, 0, 1, 1, 1]},
            "'a', 'b' can",
        ),
        ({"c": list("ppppqqqqrr"), "y": [0, 1, 0, 1, 0, 1, 1, 0, 1, 1]}, "'c=r' can"),
    ],
    ids=["complete", "quasi-complete", "two columns", "category level"],
)
def test_separation_fails_job_unless_penalized_or_firth(api, table, expected_fragment):
    dataset = api.upload_dataset(table)
    assert_problem(
        api.submit_job(dataset, lam=0), 422, "separation", expected_fragment, "lambda", "firth"
    )
    assert api.train_model(dataset)["converged"]
    assert api.train_model(dataset, firth=True)["converged"]


@pytest.mark.parametrize("multiclass", ["one_vs_all", "softmax"])
def test_separation_of_one_class_fails_multiclass_job(api, multiclass):
    table = {"a": [1.0, 2, 5, 6, 7, 5.5, 6.5, 7.5], "y": list("ppqqqrrr")}
    assert_problem(api.submit_job(table, lam=0, multiclass=multiclass), 422, "separation", "'a'")


def test_large_finite_coefficient_is_not_separation(api):
    x = np.linspace(-1, 1, 2000)
    y = x > 0
    y[[999, 1000]] = True, False
    model = api.train_model({"x": x, "y": y}, lam=0, validation=None)
    assert model["converged"]
    assert get_theta(model)[1] > 500


def test_later_linearly_dependent_terms_are_dropped(api):
    x, y = make_numeric_data(feature_count=2)
    expected = api.train_model(build_columns(x, y), lam=0)
    table = build_columns(x, y, total=x.sum(axis=1), same=np.full(300, 0.1))
    model = api.train_model(table, lam=0, features=["x1", "x2", "total", "same"])
    assert api.get_summary(model)["left_out"] == ["total", "same"]
    assert get_theta(model) == pytest.approx(get_theta(expected))
    assert api.get_summary(model)["aic"] == pytest.approx(api.get_summary(expected)["aic"])


def test_firth_fit_adds_half_to_each_cell_of_two_by_two_table(api):
    table = {"x": [0, 0, 1], "y": [0, 1, 1], "n": [7, 3, 5]}
    model = api.train_model(table, weight="n", firth=True)
    assert get_theta(model) == pytest.approx(
        [np.log(3.5 / 7.5), np.log(5.5 / 0.5) - np.log(3.5 / 7.5)], abs=1e-6
    )
    cells, null = np.array([7.5, 3.5, 0.5, 5.5]), np.array([8, 9, 8, 9]) / 17
    ratio = 2 * cells @ np.log(cells / [11, 11, 6, 6] / null)
    assert api.get_summary(model)["likelihood_ratio"]["statistic"] == pytest.approx(ratio)
