"""The rows, columns and classes that a job uses, and the jobs that are rejected at submission."""

import numpy as np
import pytest

from tests.support.client import (
    assert_problem,
    assert_success,
    get_theta,
    get_warning_codes,
    get_warning_message,
    make_unique_name,
)
from tests.support.tables import build_columns, make_mixed_table, make_numeric_data

TABLE = {
    "customer_id": [f"c-{row}" for row in range(60)],
    "age": [20.5 + row % 31 for row in range(60)],
    "rank": [1 + row % 4 for row in range(60)],
    "plan": [None if row == 4 else "abc"[row % 3] for row in range(60)],
    "site": ["main"] * 60,
    "size": ["big" if row == 9 else f"{row}.5" for row in range(60)],
    "debt": [row - 5 for row in range(60)],
    "y": [row % 7 < 3 for row in range(60)],
}


@pytest.fixture(scope="module")
def dataset(api):
    """Return the ID of the uploaded TABLE."""
    return api.upload_dataset(TABLE)


def get_feature_names(model):
    return [feature["name"] for feature in model["features"]]


@pytest.mark.parametrize(
    ("options", "code", "expected_fragment"),
    [
        ({"target": "yy"}, "unknown_column", "Did you mean 'y'"),
        ({"features": ["age", "height"]}, "unknown_column", "'height'"),
        ({"exclude": ["height"]}, "unknown_column", "'height'"),
        ({"types": {"height": "number"}}, "unknown_column", "'height'"),
        ({"features": ["age", "y"]}, "invalid_feature", "is the target"),
        ({"features": ["age", "AGE"]}, "invalid_feature", "more than once"),
        ({"features": ["size"]}, "invalid_value", "Row 10 of column 'size' contains 'big'"),
        (
            {"features": ["plan"], "types": {"plan": "number"}},
            "invalid_value",
            "Row 1 of 'plan' contains 'a'",
        ),
        ({"features": ["age"], "exclude": ["age"]}, "no_features", "No feature columns"),
        ({"target": "site"}, "one_class", "'main'"),
        ({"target": "customer_id"}, "too_many_classes", "60"),
        ({"positive": "maybe"}, "unknown_label", "'maybe'"),
        ({"class_weight": {"maybe": 2}}, "unknown_label", "'maybe'"),
        ({"missing": "error"}, "missing_value", "row 5"),
        ({"weight": "debt"}, "invalid_weight", "-5 in row 1 of 'debt'"),
        ({"initial_theta": [0, 0]}, "invalid_theta", "must have 6 numbers"),
        ({"model": "a:b"}, "invalid_name", "'a:b'"),
        ({"lamda": 1}, "invalid_request", "lamda"),
        ({"lam": -1}, "invalid_request", "lambda"),
        ({"lam": []}, "invalid_request", "lambda"),
        ({"lam": True}, "invalid_request", "lambda"),
        ({"solver": "adam"}, "invalid_request", "gradient_descent"),
        ({"max_iterations": 2.5}, "invalid_request", "max_iterations"),
        ({"validation": {"folds": 2, "fraction": 0.1}}, "invalid_request", "exactly one"),
        ({"validation": {"dataset": "nowhere"}}, "dataset_not_found", "'nowhere'"),
        ({"solver": "bfgs", "l1_ratio": 1}, "incompatible_options", "lbfgs"),
        ({"learning_rate": 0.1}, "incompatible_options", "gradient_descent or sgd"),
        ({"firth": True, "lam": 2}, "incompatible_options", "Omit lambda"),
        ({"firth": True, "solver": "sgd"}, "incompatible_options", "newton"),
        ({"lam": [1, 2], "validation": None}, "incompatible_options", "folds"),
        ({"threshold": "best_f1", "validation": None}, "incompatible_options", "fraction"),
        ({"target": "rank", "threshold": 0.3}, "incompatible_options", "4 classes"),
        ({"target": "rank", "positive": 1}, "incompatible_options", "has 4"),
        (
            {"target": "rank", "firth": True, "multiclass": "softmax"},
            "incompatible_options",
            "one_vs_all",
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_job_is_rejected_and_not_queued(api, dataset, options, code, expected_fragment):
    model = options.get("model", make_unique_name())
    response = api.submit_job(
        dataset, **{"features": ["age", "plan"], "wait": 0, "model": model} | options
    )
    assert_problem(response, 422, code, expected_fragment)
    assert model not in [job["model"] for job in assert_success(api.get("/jobs"))["items"]]


def test_too_many_terms_are_rejected(api):
    wide_dataset = api.upload_dataset(build_columns(*make_numeric_data(feature_count=70)))
    response = api.submit_job(wide_dataset, polynomial_degree=20)
    assert_problem(response, 422, "too_many_terms", "polynomial_degree")
    response = api.submit_job(wide_dataset, polynomial_degree=2, lam=0)
    assert_problem(response, 422, "incompatible_options", "2,556")
    response = api.submit_job(wide_dataset, polynomial_degree=2, solver="newton")
    assert_problem(response, 422, "incompatible_options", "lbfgs")


def test_overflow_error_names_term(api):
    columns = {"x": [1e100, 2e100, 3e100, 4e100], "y": [0, 1, 0, 1]}
    assert_problem(api.submit_job(columns, polynomial_degree=2), 422, "overflow", "'x^2'")


def test_identifier_and_constant_columns_are_excluded_with_warning(api, dataset):
    model = api.train_model(dataset, exclude=["size", " DEBT"])
    assert get_feature_names(model) == ["age", "rank", "plan"]
    messages = " ".join(warning["message"] for warning in model["warnings"])
    assert "'customer_id'" in messages
    assert "'site'" in messages


def test_types_and_features_options_determine_terms_and_order(api, dataset):
    model = api.train_model(dataset, features=["rank", "age"], types={"rank": "category"})
    assert list(model["theta"][0]["coefficients"]) == [
        "rank=1",
        "rank=2",
        "rank=3",
        "rank=4",
        "age",
    ]


@pytest.mark.parametrize(
    ("labels", "positive", "is_guess"),
    [
        ((1, 0), 1, False),
        ((-1, 1), 1, False),
        ((True, False), True, False),
        (("Yes", "no"), "Yes", False),
        (("fraud", "legit"), "legit", True),
        ((2.5, 10.5), 10.5, False),
    ],
)
def test_greater_label_is_positive_and_keeps_its_type(any_database_api, labels, positive, is_guess):
    model = any_database_api.train_model({"x": [0.5, 1.5] * 10, "y": list(labels) * 10})
    (prediction,) = any_database_api.predict(model, [[0.5 + labels.index(positive)]])
    for label in (model["positive"], prediction["label"]):
        assert (label, type(label)) == (positive, type(positive))
    assert prediction["probability"] > 0.5
    assert ("positive_guessed" in get_warning_codes(model)) == is_guess


def test_swapping_positive_class_negates_theta(api):
    dataset_id = api.upload_dataset(make_mixed_table())
    default_model = api.train_model(dataset_id)
    flipped_model = api.train_model(dataset_id, positive="NO")
    assert flipped_model["positive"] == flipped_model["theta"][0]["class"] == "no"
    assert get_theta(flipped_model) == pytest.approx(-np.array(get_theta(default_model)))


def test_unlabeled_and_dropped_rows_are_counted_in_warnings(api):
    columns = {"x": [1.5, None, 2.5, 3.5, 4.5, 5.5, None], "y": [0, 1, None, 0, 1, 1, 0]}
    imputed, dropped = (api.train_model(columns, missing=policy) for policy in ("impute", "drop"))
    assert (imputed["rows"], dropped["rows"]) == (6, 4)
    assert "1 row with a missing label in 'y'" in get_warning_message(imputed, "rows_without_label")
    assert "2 rows with missing values in 'x'" in get_warning_message(dropped, "rows_dropped")
    assert list(dropped["theta"][0]["coefficients"]) == ["x"]


def test_class_emptied_by_dropping_rows_is_rejected_at_submission(api):
    response = api.submit_job({"x": [1.5, 2.5, None], "y": [0, 0, 1]}, missing="drop", wait=0)
    assert_problem(response, 422, "one_class")


def test_two_classes_use_binary_model_even_with_softmax(api):
    dataset_id = api.upload_dataset(make_mixed_table())
    assert (
        api.train_model(dataset_id, multiclass="softmax")["theta"]
        == api.train_model(dataset_id)["theta"]
    )


def test_special_characters_in_column_names_are_literal(any_database_api):
    names = ["*", "^x.*$", "a'; DROP TABLE jobs; --", "intercept", "größe"]
    x, y = make_numeric_data(feature_count=len(names))
    model = any_database_api.train_model(dict(zip(names, x.T, strict=True)) | {"y": y})
    assert get_feature_names(model) == names
    assert get_theta(model) == get_theta(any_database_api.train_model(build_columns(x, y)))
