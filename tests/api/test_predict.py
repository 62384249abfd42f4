"""The /predict routes. Tests that use `client` run through the fast path and Flask alone."""

import math
import socket

import numpy as np
import pytest
from scipy.special import expit, logit

from tests.support.client import (
    assert_problem,
    assert_success,
    get_warning_codes,
    get_warning_message,
)
from tests.support.tables import build_columns, make_mixed_table, make_numeric_data, to_records

ROW = {"age": 50, "plan": "pro", "income": 30_000}


def warm_cache(api, reference):
    """Load `reference` into the model cache, which the fast path requires, and return it."""
    assert_success(api.post_predict(reference, []))
    return reference


@pytest.fixture(scope="module")
def references(api):
    """Return the references of the models that this module uses, by description."""
    rank = np.arange(400) % 3 + 1
    return {
        "linear": api.create_model([-3, 1, 1], classes=[0, 1]),
        "mixed": api.train_model(make_mixed_table(), lam=0)["ref"],
        "polynomial": api.train_model(make_mixed_table(), polynomial_degree=2)["ref"],
        "categorical": api.train_model(
            {
                "rank": rank,
                "city": np.array(["Zürich", "NA", "São Paulo & Rio"])[rank - 1],
                "y": rank == 2,
            },
            types={"rank": "category"},
        )["ref"],
    }


@pytest.fixture
def client(any_server):
    return any_server.api


@pytest.fixture
def models(client, references):
    """Return `references`, after loading each model into the cache of the server under test."""
    return {name: warm_cache(client, reference) for name, reference in references.items()}


def get_predict(client, model, **query):
    return client.get("/predict", params={"model": model, **query})


def get_probability(response):
    """Return the probability of the first prediction in a successful `response`."""
    return assert_success(response)["predictions"][0]["probability"]


def test_probability_equal_to_threshold_is_positive(client, models):
    assert assert_success(get_predict(client, models["linear"], x1=1, x2=2)) == {
        "model": models["linear"],
        "version": 1,
        "threshold": 0.5,
        "positive": 1,
        "warnings": [],
        "predictions": [{"label": 1, "probability": 0.5, "probabilities": {"0": 0.5, "1": 0.5}}],
    }
    (prediction,) = client.predict(models["linear"], [[1, 1]])
    assert (prediction["label"], prediction["probability"]) == (0, pytest.approx(1 / (1 + math.e)))


def test_threshold_changes_label_but_not_probability(client, models):
    response = assert_success(get_predict(client, models["linear"], x1=1, x2=2, threshold=0.6))
    assert response["threshold"] == 0.6
    assert response["predictions"] == [
        {"label": 0, "probability": 0.5, "probabilities": {"0": 0.5, "1": 0.5}}
    ]


def test_row_gets_same_probability_in_every_request_format(client, models):
    model = models["mixed"]
    rows = [ROW, list(ROW.values()), {" AGE": "50", "Plan": " PRO ", "income": "3e4", "extra": [1]}]
    probabilities = [get_probability(client.post_predict(model, [row])) for row in rows]
    probabilities += [
        get_probability(get_predict(client, model, **ROW)),
        get_probability(client.post("/predict", params={"model": model}, json=[ROW])),
    ]
    assert len(set(probabilities)) == 1


def test_batch_predictions_match_single_row_predictions_in_order(client, models):
    rows = to_records(make_mixed_table(row_count=40_000, seed=1))
    batch = client.predict_probabilities(models["polynomial"], rows)
    for row_index in (0, 1, 20_000, 39_999):
        assert batch[row_index] == pytest.approx(
            client.predict_probabilities(models["polynomial"], [rows[row_index]])[0], abs=1e-14
        )


def test_levels_match_across_types_and_spellings(client, models):
    expected = get_probability(
        client.post_predict(models["categorical"], [{"rank": 1, "city": "Zürich"}], unknown="error")
    )
    for rank in (1.0, "1", "1.0"):
        response = get_predict(
            client, models["categorical"], rank=rank, city="zu\u0308rich", unknown="error"
        )
        assert get_probability(response) == expected
    for city in ("São Paulo & Rio", "NA"):
        response = get_predict(client, models["categorical"], rank=3, city=city)
        assert get_warning_codes(assert_success(response)) == []


def test_url_without_percent_encoding_is_rejected(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall("GET /predict?city=Zürich HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        response = connection.recv(4096)
    assert response.startswith(b"HTTP/1.1 400")
    assert b"percent-encoded" in response


def test_unknown_level_is_scored_as_training_mean(client, models):
    plans = make_mixed_table()["plan"]
    logits_by_plan = {
        plan: logit(get_probability(client.post_predict(models["mixed"], [ROW | {"plan": plan}])))
        for plan in set(plans)
    }
    response = client.post_predict(
        models["mixed"], [ROW | {"plan": plan} for plan in ("gold", "pro", "tin")]
    )
    assert logit(get_probability(response)) == pytest.approx(
        np.mean([logits_by_plan[plan] for plan in plans])
    )
    assert "In 2 rows, 'plan'" in get_warning_message(response.json(), "unknown_category")
    assert_problem(
        get_predict(client, models["mixed"], **ROW | {"plan": "gold"}, unknown="error"),
        422,
        "unknown_category",
        "'gold'",
    )


def test_missing_value_in_complete_column_is_imputed_with_training_mean(client, models):
    model = models["mixed"]
    mean_age = make_mixed_table()["age"].mean()
    expected = pytest.approx(get_probability(client.post_predict(model, [ROW | {"age": mean_age}])))
    assert get_probability(client.post_predict(model, [ROW | {"age": None}])) == expected
    assert get_probability(get_predict(client, model, **ROW | {"age": ""})) == expected


def test_model_without_training_means_rejects_missing_value(client, models):
    assert_problem(
        client.post_predict(models["linear"], [[1, 1], [1, None]]),
        422,
        "missing_value",
        "Row 2",
        "'x2'",
    )


@pytest.mark.parametrize("name", ["mixed", "polynomial"])
def test_contributions_sum_to_logit(client, models, name):
    rows = [*to_records(make_mixed_table(row_count=30, seed=2)), ROW | {"plan": "gold"}]
    predictions = client.predict(models[name], rows, explain=True)
    for prediction in predictions:
        assert list(prediction["contributions"]) == ["age", "plan", "income"]
        assert expit(
            prediction["baseline"] + sum(prediction["contributions"].values())
        ) == pytest.approx(prediction["probability"])
    assert predictions[-1]["contributions"]["plan"] == 0


def test_contribution_is_coefficient_times_deviation_from_mean(client, models):
    model = assert_success(client.get(f"/models/{models['mixed']}"))
    coefficient = model["theta"][0]["coefficients"]["age"]
    response = get_predict(client, models["mixed"], **ROW, explain="true")
    (prediction,) = assert_success(response)["predictions"]
    assert prediction["contributions"]["age"] == pytest.approx(
        coefficient * (50 - make_mixed_table()["age"].mean())
    )


def test_one_vs_all_returns_scores_and_explains_predicted_class(client):
    name = warm_cache(
        client, client.create_model([[0, 1, 0], [0, 0, 1], [1, -1, -1]], classes=["a", "b", "c"])
    )
    (moderate, saturated) = client.predict(name, [[1, 2], [900, 800]], explain=True)
    scores = expit([1, 2, -2])
    assert (moderate["label"], moderate["probability"]) == (
        "b",
        pytest.approx(scores[1] / scores.sum()),
    )
    assert list(moderate["scores"].values()) == pytest.approx(scores)
    assert moderate["contributions"] == {"x1": 0, "x2": 2}
    assert (saturated["label"], saturated["scores"]["a"], saturated["scores"]["b"]) == ("a", 1, 1)
    assert_problem(
        client.post_predict(name, [[1, 2]], threshold=0.3), 422, "invalid_request", "threshold"
    )


def test_softmax_returns_no_scores(api, client):
    x, y = make_numeric_data(class_count=3)
    model = warm_cache(client, api.train_model(build_columns(x, y), multiclass="softmax")["ref"])
    assert set(client.predict(model, x[:1].tolist())[0]) == {
        "label",
        "probability",
        "probabilities",
    }


def test_feature_named_like_option_requires_prefix(client):
    name = warm_cache(client, client.create_model([0, 1, 1], ["model", "threshold"]))
    assert get_probability(get_predict(client, name, **{"x.model": 2, "x.threshold": -2})) == 0.5
    assert_problem(
        get_predict(client, name, **{"x.threshold": 1}), 422, "absent_features", "x.model="
    )


def test_error_lists_all_absent_features(client, models):
    problem = assert_problem(
        get_predict(client, models["mixed"], plan="pro"), 422, "absent_features", "'age', 'income'"
    )
    assert problem["features"] == ["age", "income"]


@pytest.mark.parametrize("value", ["NaN", "inf", "-Infinity", "1e999", "12,5", "1_000", "old"])
def test_invalid_number_error_names_column_and_value(client, models, value):
    assert_problem(
        get_predict(client, models["mixed"], **ROW | {"age": value}),
        422,
        "invalid_value",
        "'age'",
        value,
    )


def test_overflow_error_names_row_and_term(client, models):
    assert_problem(
        client.post_predict(models["polynomial"], [ROW, ROW | {"age": 1e200}]),
        422,
        "not_finite",
        "row 2",
        "'age^2'",
    )


@pytest.mark.parametrize(
    ("body", "status", "code", "detail_fragment"),
    [
        ('{"model": "%s", "instances": [{"x1": NaN, "x2": 1}]}', 422, "not_finite", '"x1": NaN'),
        ('{"model": "%s", "instances": [[1, -Infinity]]}', 422, "not_finite", "-Infinity"),
        ('{"model": "%s", "instances": [[1, 1e999]]}', 422, "not_finite", "1e999"),
        ('{"model": "%s", "instances": [[1, 2]', 400, "invalid_json", "line 1"),
        ('{"model": "%s", "instances": [[1, 2], [1]]}', 422, "invalid_row", "Row 2 has 1 values"),
        ('{"model": "%s", "instances": [1, 2]}', 422, "invalid_row", "Row 1"),
        ('{"model": "%s", "instances": [[1, true]]}', 422, "invalid_value", "'x2'"),
        ('{"model": "%s", "instances": [[1, [2]]]}', 422, "invalid_value", "'x2'"),
        ('{"model": "%s", "x1": 1, "x2": 2}', 422, "invalid_request", "instances"),
        ('{"model": "%s", "instances": [], "treshold": 1}', 422, "invalid_request", "treshold"),
        ('{"model": "%s", "instances": [], "threshold": 2}', 422, "invalid_request", "from 0 to 1"),
        ('{"model": "%s", "instances": [], "explain": "very"}', 422, "invalid_request", "explain"),
        ('{"model": "%s", "instances": [], "unknown": []}', 422, "invalid_request", "unknown"),
        ('{"model": ["%s"], "instances": []}', 422, "invalid_request", "model"),
        ('{"model": "%s:99999999999", "instances": []}', 404, "model_not_found", "NAME:VERSION"),
    ],
)
def test_invalid_body_reports_cause(client, models, body, status, code, detail_fragment):
    assert_problem(
        client.post("/predict", content=body % models["linear"]), status, code, detail_fragment
    )


def test_invalid_query_reports_cause(client, models):
    url = f"/predict?model={models['linear']}&x1=1"
    assert_problem(
        client.get(f"{url}&x2=1&x1=2"),
        422,
        "invalid_request",
        "'x1' is repeated with different values",
    )
    assert_problem(client.get(f"{url}&x2=%ff"), 400, "invalid_query", "UTF-8")
    assert_problem(client.get("/predict"), 422, "invalid_request", "'model' is required")
    assert_problem(client.put(url), 405, "method_not_allowed", "GET")
