"""Tests of the /models routes: references, aliases, deletion, provided θ and evaluation."""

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


@pytest.fixture
def api(any_database_api):
    """Return a client of each database in turn, for every test in this module."""
    return any_database_api


def get_served_version(api, reference):
    """Return the version that /predict serves for `reference`."""
    return assert_success(api.post_predict(reference, []))["version"]


def test_references_resolve_versions_and_aliases(api):
    name = api.create_model([0, 1, 1])
    api.create_model([5, 1, 1], name=name)
    assert get_served_version(api, name) == 2
    for alias in ("staging", "live"):
        assert_success(api.put(f"/models/{name}/aliases/{alias}", json={"version": 1}))
    assert [get_served_version(api, name + suffix) for suffix in ("", "@staging", ":2")] == [
        1,
        1,
        2,
    ]
    versions = assert_success(api.get(f"/models/{name}/versions"))["items"]
    assert [(version["version"], version["aliases"]) for version in versions] == [
        (2, []),
        (1, ["live", "staging"]),
    ]
    model = assert_success(api.get("/models"))["items"][0]
    assert (model["name"], model["latest_version"]) == (name, 2)
    assert model["aliases"] == {"live": 1, "staging": 1}

    assert api.delete(f"/models/{name}/aliases/staging").status_code == 204
    assert_problem(api.post_predict(f"{name}@staging", []), 404, "alias_not_found")
    assert_problem(api.delete(f"/models/{name}/aliases/staging"), 404, "alias_not_found")
    assert_problem(
        api.put(f"/models/{name}/aliases/live", json={"version": 9}), 404, "version_not_found"
    )


def test_deleted_version_number_is_never_reused(api):
    name = api.create_model([0, 1, 1])
    api.create_model([0, 1, 1], name=name, promote="never")
    assert get_served_version(api, f"{name}:2") == 2
    assert_problem(api.delete(f"/models/{name}"), 409, "version_in_use", "?all=true")
    assert api.delete(f"/models/{name}:2").status_code == 204
    assert_problem(api.post_predict(f"{name}:2", []), 404, "version_not_found")
    assert_problem(api.delete(f"/models/{name}:1?all=true"), 422, "invalid_option")
    assert api.delete(f"/models/{name}?all=true").status_code == 204
    assert_problem(api.post_predict(name, []), 404, "model_not_found")
    assert get_served_version(api, api.create_model([0, 1, 1], name=name)) == 3


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"features": ["age", "plan", "income"]}, "requires 'income'"),
        ({"target": "other"}, "predicts 'other'"),
        ({"positive": "no"}, "positive class 'no'"),
        ({"max_iterations": 1}, "did not converge"),
        ({"promote": "never"}, "promote='never'"),
    ],
)
def test_incompatible_version_is_not_promoted(api, change, reason):
    table, name = make_mixed_table(), make_unique_name()
    options = {
        "dataset": api.upload_dataset(table | {"other": table["y"]}),
        "model": name,
        "features": ["age", "plan"],
    }
    api.train_model(**options)
    job = assert_success(api.submit_job(**options | change))
    assert (job["version"], job["live"], get_served_version(api, name)) == (2, False, 1)
    message = get_warning_message(job, "not_live")
    assert reason in message
    assert f'PUT /models/{name}/aliases/live {{"version": 2}}' in message
    assert assert_success(api.submit_job(**options | change | {"promote": "always"}))["live"]
    assert get_served_version(api, name) == 3


def test_version_with_fewer_features_is_promoted(api):
    first = api.train_model(dataset := api.upload_dataset(make_mixed_table()))
    second = api.train_model(dataset, model=first["name"], features=["age"])
    assert (second["aliases"], get_warning_codes(second)) == (["live"], [])


def test_provided_theta_is_reported_unchanged(api):
    name = api.create_model([-1, 0, 0, 1, 0.25, 1], polynomial_degree=2, classes=["in", "out"])
    model = assert_success(api.get(f"/models/{name}"))
    coefficients = {"x1": 0, "x2": 0, "x1^2": 1, "x1*x2": 0.25, "x2^2": 1}
    assert model["theta"] == [{"class": "out", "intercept": -1, "coefficients": coefficients}]
    assert [prediction["label"] for prediction in api.predict(name, [[0.5, 0.5], [0, 2]])] == [
        "in",
        "out",
    ]
    assert assert_success(api.get(f"/models/{name}/history")) == {"curves": []}
    assert (
        "θ was provided"
        in api.get(f"/models/{name}/summary", headers={"Accept": "text/plain"}).text
    )


@pytest.mark.parametrize(
    ("change", "code", "fragment"),
    [
        ({"theta": [1, 2]}, "invalid_theta", "must have 3 numbers"),
        ({"classes": [0, 1, 2]}, "invalid_theta", "3 lists"),
        ({"theta": [[1, 2, 3], [1, 2, 3]]}, "invalid_theta", "one list"),
        ({"classes": [1, "1"]}, "duplicate_name", "'1'"),
        ({"features": ["a", "a"]}, "duplicate_name", "'a'"),
        ({"theta": [1, None, 2]}, "invalid_request", "theta"),
        ({"name": ""}, "invalid_name", "name"),
    ],
)
def test_invalid_provided_model_is_rejected(api, change, code, fragment):
    body = {"name": make_unique_name(), "features": ["a", "b"], "theta": [1, 2, 3]}
    assert_problem(api.post("/models", json=body | change), 422, code, fragment)


def test_trained_theta_round_trips_with_same_predictions(api):
    x, y = make_numeric_data(class_count=3)
    model = api.train_model(build_columns(x, y))
    copy = api.create_model([get_theta(model, label) for label in range(3)], ["x1", "x2", "x3"])
    np.testing.assert_allclose(
        api.predict_probabilities(copy, x.tolist()),
        api.predict_probabilities(model, x.tolist()),
        atol=1e-12,
    )


def test_evaluation_maps_labels_of_another_dataset(api):
    table = make_mixed_table()
    model = api.train_model(table)
    dataset = api.upload_dataset(table | {"left": np.where(table["y"] == "yes", "gone", "here")})
    path, body = f"/models/{model['ref']}/evaluate", {"dataset": dataset, "target": "left"}
    assert_problem(
        api.post(path, json=body), 422, "unknown_label", "'gone', 'here'", "'no', 'yes'", "labels"
    )
    evaluation = assert_success(
        api.post(path, json=body | {"labels": {"gone": "yes", "here": "no"}})
    )
    assert evaluation["confusion"] == model["metrics"]["training"]["confusion"]


def test_evaluation_overflow_error_counts_excluded_rows(api):
    model = api.train_model(build_columns(*make_numeric_data(feature_count=1)), polynomial_degree=2)
    dataset = api.upload_dataset({"x1": [1.5, 2.5, 3.5, 1e200], "y": [None, None, 0, 1]})
    response = api.post(f"/models/{model['ref']}/evaluate", json={"dataset": dataset})
    assert_problem(response, 422, "not_finite", "row 4", "'x1^2'")


def test_single_class_evaluation_has_no_auc_and_warns_of_unknown_levels(api):
    dataset = api.upload_dataset(
        {"AGE": [30, 70], "plan": ["gold", "pro"], "income": [1e4, None], "y": ["yes"] * 2}
    )
    evaluation = assert_success(
        api.post(
            f"/models/{api.train_model(make_mixed_table())['ref']}/evaluate",
            json={"dataset": dataset},
        )
    )
    assert (evaluation["rows"], evaluation["auc"]) == (2, None)
    assert get_warning_codes(evaluation) == ["unknown_category"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "penalty"),
        ({"lam": 0, "class_weight": "balanced"}, "Class weights"),
        ({"lam": 0, "max_iterations": 1}, "far from the optimum"),
    ],
)
def test_invalid_standard_errors_are_null_with_reason(api, options, reason):
    summary = api.get_summary(api.train_model(make_mixed_table(), **options))
    assert reason in summary["reason"]
    assert {(term["std_error"], term["p_value"]) for term in summary["terms"]} == {(None, None)}
    assert summary["deviance"] < summary["null_deviance"]


def test_text_summary_escapes_control_characters(api):
    x, y = make_numeric_data(feature_count=1)
    model = api.train_model({"a\x1b[2J\nb": x[:, 0], "y": y}, lam=0)
    response = api.get(f"/models/{model['ref']}/summary", headers={"Accept": "text/plain"})
    summary = api.get_summary(model)
    _, heading, _, slope, *_ = response.text.splitlines()
    assert response.headers["content-type"].startswith("text/plain")
    assert heading.split() == ["Estimate", "Std.", "Error", "z", "value", "Pr(>|z|)"]
    assert slope.split()[:2] == ["a\\x1b[2J\\nb", f"{summary['terms'][1]['estimate']:.7g}"]
    assert (
        f"Residual deviance: {summary['deviance']:.2f}  on 298 degrees of freedom" in response.text
    )


def test_create_model_requires_body(api):
    assert_problem(api.post("/models"), 400, "invalid_json")
