"""Cross-validation, hyperparameter search and threshold selection."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.support.client import (
    assert_problem,
    assert_success,
    get_theta,
    get_warning_codes,
    get_warning_message,
)
from tests.support.tables import build_columns, compute_fold_masks, make_numeric_data

X, Y = make_numeric_data(row_count=120, feature_count=20)


@pytest.fixture(scope="module")
def dataset(api):
    """Return the ID of the uploaded X and Y."""
    return api.upload_dataset(build_columns(X, Y))


def get_scores(model):
    return [candidate["score"] for candidate in model["search"]["candidates"]]


def test_theta_does_not_depend_on_validation_option(api, dataset):
    models = [
        api.train_model(dataset, validation=validation)
        for validation in ({"fraction": 0.5}, {"folds": 3}, None)
    ]
    assert get_theta(models[0]) == get_theta(models[1]) == get_theta(models[2])
    reports = [model["metrics"]["validation"] for model in models]
    assert [report and report["rows"] for report in reports] == [
        pytest.approx(60, abs=1),
        120,
        None,
    ]


def test_candidate_scores_match_out_of_fold_predictions(api, dataset):
    lambdas = [0.01, 100, 3]
    model = api.train_model(dataset, lam=lambdas, validation={"folds": 4}, seed=7)
    for lambda_, score in zip(lambdas, get_scores(model), strict=True):
        logits = np.empty(len(Y))
        for is_held_out in compute_fold_masks(Y, 4, 7):
            reference_model = make_pipeline(
                StandardScaler(),
                LogisticRegression(alpha=lambda_, solver="newton-cholesky", tol=1e-12),
            )
            logits[is_held_out] = reference_model.fit(
                X[~is_held_out], Y[~is_held_out]
            ).decision_function(X[is_held_out])
        assert score == pytest.approx(np.mean(np.logaddexp(0, logits) - Y * logits), rel=1e-5)
    assert model["options"]["lambda"] == lambdas[np.argmin(get_scores(model))]
    assert get_theta(model) == get_theta(api.train_model(dataset, lam=model["options"]["lambda"]))


@pytest.mark.parametrize("select_by", ["accuracy", "auc"])
def test_search_maximizes_select_by_metric(api, dataset, select_by):
    model = api.train_model(
        dataset, lam=[0.001, 1, 1e4], select_by=select_by, validation={"folds": 3}
    )
    assert len(set(get_scores(model))) > 1
    assert get_scores(model)[[0.001, 1, 1e4].index(model["options"]["lambda"])] == max(
        get_scores(model)
    )


def test_each_fold_is_scored_with_lambda_selected_on_other_folds(api, dataset):
    model = api.train_model(dataset, lam=[2, 3, 4, 6, 9], validation={"folds": 4}, seed=7)
    fold_sizes = np.sum(compute_fold_masks(Y, 4, 7), axis=1)
    losses = (
        np.array([candidate["fold_scores"] for candidate in model["search"]["candidates"]])
        * fold_sizes
    )
    selected = (losses.sum(axis=1, keepdims=True) - losses).argmin(axis=0)
    assert len(set(selected)) > 1
    expected = losses[selected, range(4)].sum() / len(Y)
    assert model["metrics"]["validation"]["log_loss"] == pytest.approx(expected)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_auto_lambda_path_brackets_best_lambda(api, dataset, l1_ratio):
    model = api.train_model(dataset, lam="auto", l1_ratio=l1_ratio, validation={"folds": 3})
    chosen = [candidate["chosen"] for candidate in model["search"]["candidates"]]
    assert len(chosen) == 20
    assert 0 < chosen.index(True) < 19


def test_lasso_path_starts_at_lambda_max(api, dataset):
    lambda_max = api.train_model(dataset, lam="auto", l1_ratio=1)["search"]["candidates"][0][
        "lambda"
    ]
    assert not any(get_theta(api.train_model(dataset, lam=lambda_max * 1.01, l1_ratio=1))[1:])
    assert any(get_theta(api.train_model(dataset, lam=lambda_max * 0.99, l1_ratio=1))[1:])


def test_diverging_learning_rate_scores_null_and_is_not_selected(api, dataset):
    model = api.train_model(
        dataset, solver="gradient_descent", learning_rate=[1e-4, 0.3, 1e4], max_iterations=30
    )
    assert model["options"]["learning_rate"] == 0.3
    assert get_scores(model)[2] is None
    assert model["search"]["candidates"][2]["reason"].startswith("diverged")


def test_separated_candidate_scores_null(api):
    model = api.train_model({"x": np.arange(40) / 4, "y": np.arange(40) >= 20}, lam=[0, 1])
    assert (get_scores(model)[0], model["options"]["lambda"]) == (None, 1)
    assert model["search"]["candidates"][0]["reason"].startswith("separation")


def test_separated_fold_does_not_fail_job(api):
    y = np.arange(40) >= 20
    y[0] = True
    model = api.train_model({"x": np.arange(40) / 4, "y": y}, lam=0, validation={"folds": 2})
    assert model["metrics"]["validation"] is None
    assert "separation" in get_warning_message(model, "no_validation")


@pytest.mark.parametrize(
    "options",
    [{}, {"validation": {"folds": 5}}, {"lam": "auto"}, {"threshold": "best_f1"}],
    ids=str,
)
def test_table_too_small_to_split_trains_without_validation(api, options):
    model = api.train_model({"x": [1.5, 2.5, 2.0], "y": [0, 1, 1]}, **options)
    assert (model["metrics"]["validation"], model["threshold"]) == (None, 0.5)
    assert "too few rows" in get_warning_message(model, "no_validation")


def test_level_unseen_in_training_fold_predicts_class_frequencies(api):
    # Each level has one row, so a fit without that row can only predict the class frequencies.
    columns = {"key": [f"k{row}" for row in range(40)], "y": np.arange(40) % 2}
    model = api.train_model(columns, features=["key"], lam=0.01, validation={"folds": 4})
    assert model["metrics"]["validation"]["log_loss"] == pytest.approx(np.log(2))
    assert "overfit" in get_warning_codes(model)


def test_validation_dataset_selects_best_f1_threshold(api):
    x, y = make_numeric_data(row_count=900, feature_count=2, class_count=4)
    y = (y == 0).astype(int)
    validation_dataset = api.upload_dataset(build_columns(x[500:], y[500:]))
    model = api.train_model(
        build_columns(x[:500], y[:500]),
        validation={"dataset": validation_dataset},
        threshold="best_f1",
    )
    predictions = api.predict(model, x[500:].tolist())
    probabilities = np.array([prediction["probability"] for prediction in predictions])
    best_f1 = max(f1_score(y[500:], probabilities >= threshold) for threshold in probabilities)
    assert model["threshold"] != 0.5
    assert f1_score(y[500:], [prediction["label"] for prediction in predictions]) == pytest.approx(
        best_f1
    )
    # The reported F1 uses thresholds that were selected without the rows that they classify.
    assert best_f1 - 0.1 < model["metrics"]["validation"]["by_class"]["1"]["f1"] < best_f1
    metrics = assert_success(
        api.post(f"/models/{model['ref']}/evaluate", json={"dataset": validation_dataset})
    )
    assert metrics["auc"] == pytest.approx(model["metrics"]["validation"]["auc"])


def test_invalid_validation_dataset_is_rejected_at_submission(api):
    columns = {"x": [1.5, 2.5, 2.0], "y": [0, 1, 1]}
    for validation_columns, code in (
        ({"z": [1.5], "y": [0]}, "absent_features"),
        ({"x": [1.5], "y": [7]}, "unknown_label"),
        ({"x": ["low", "high"], "y": [0, 1]}, "invalid_value"),
    ):
        validation = {"dataset": api.upload_dataset(validation_columns)}
        assert_problem(api.submit_job(columns, validation=validation, wait=0), 422, code)


@pytest.mark.parametrize(("scale", "options"), [(1, {"lam": 1e-8}), (1e4, {"standardize": False})])
def test_model_that_memorizes_noise_has_low_validation_auc(api, scale, options):
    random = np.random.default_rng(0)
    model = api.train_model(
        build_columns(random.normal(0, scale, (100, 150)), np.arange(100) % 2), **options
    )
    assert model["metrics"]["training"]["auc"] == 1
    assert model["metrics"]["validation"]["auc"] < 0.8
    assert "overfit" in get_warning_codes(model)


@pytest.mark.parametrize("lam", [1, [1, 2]])
def test_unscorable_held_out_row_does_not_fail_job(api, lam):
    x, y = make_numeric_data()
    validation_dataset = api.upload_dataset(
        build_columns(np.vstack([x, [1e200, 0, 0]]), np.append(y, 0))
    )
    model = api.train_model(
        build_columns(x, y),
        lam=lam,
        polynomial_degree=2,
        validation={"dataset": validation_dataset},
    )
    assert model["metrics"]["validation"] is None
    assert "'x1^2'" in get_warning_message(model, "no_validation")
