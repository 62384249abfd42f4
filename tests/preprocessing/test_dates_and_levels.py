"""Date features, and categories with more than `MAX_LEVELS` values."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from scipy.special import expit

from service.preprocessing.feature import MAX_LEVELS
from tests.support.client import (
    assert_problem,
    assert_success,
    get_theta,
    get_warning_codes,
    get_warning_message,
)

RANDOM = np.random.default_rng(0)
TIMESTAMPS = [
    datetime(1969, 1, 1) + timedelta(hours=hours)
    for hours in RANDOM.integers(0, 20_000, 500).tolist()
]
IS_WEEKEND = np.array([timestamp.weekday() > 4 for timestamp in TIMESTAMPS])
Y = 3 * IS_WEEKEND - 1 + RANDOM.logistic(size=500) > 0


@pytest.fixture(scope="module")
def model(api):
    return api.train_model(
        {"when": [f"{timestamp:%d.%m.%Y %H:%M}" for timestamp in TIMESTAMPS], "y": Y}
    )


def test_date_expands_to_trend_weekday_and_month(api, model):
    expanded_columns = {
        "trend": [
            (timestamp - datetime(1970, 1, 1)) / timedelta(days=1) for timestamp in TIMESTAMPS
        ],
        "weekday": [timestamp.weekday() for timestamp in TIMESTAMPS],
        "month": [timestamp.month for timestamp in TIMESTAMPS],
    }
    expected = api.train_model(
        expanded_columns | {"y": Y}, types={"weekday": "category", "month": "category"}
    )
    coefficients = model["theta"][0]["coefficients"]
    assert get_theta(model) == pytest.approx(get_theta(expected), abs=1e-6)
    assert [list(coefficients)[index] for index in (0, 1, 8)] == [
        "when:trend",
        "when:weekday=Mon",
        "when:month=Jan",
    ]
    assert coefficients["when:weekday=Sun"] > coefficients["when:weekday=Fri"] + 1


def test_predict_requires_iso_dates_regardless_of_training_format(api, model):
    rows = [[text] for text in ("1970-03-07", "1970-03-07T00:00:00Z", "1970-03-06T19:00-05:00")]
    predictions = api.predict(model, [*rows, [None]], explain=True)
    assert predictions[0] == predictions[1] == predictions[2]
    assert predictions[0]["label"] is True
    logit = predictions[0]["baseline"] + predictions[0]["contributions"]["when"]
    assert expit(logit) == pytest.approx(predictions[0]["probability"])
    assert predictions[3]["contributions"] == {"when": pytest.approx(0)}
    for invalid_value in ("07.03.1970", 19700307):
        assert_problem(
            api.post_predict(model, [[invalid_value]]), 422, "invalid_value", "'when'", "ISO"
        )


def test_dates_with_missing_values_combine_with_polynomial_terms(api):
    dates = [
        None if row % 9 == 0 else timestamp.isoformat() for row, timestamp in enumerate(TIMESTAMPS)
    ]
    model = api.train_model(
        {"when": dates, "x": RANDOM.normal(size=500), "y": Y}, polynomial_degree=2, lam=0
    )
    terms = list(model["theta"][0]["coefficients"])
    assert (terms[:2], terms[-2:]) == (["when:trend", "when:trend:missing"], ["x", "x^2"])


def test_feature_with_ambiguous_day_and_month_is_rejected(api):
    table = {"when": ["01/02/2024", "03/04/2024"] * 5, "x": np.arange(10) / 4, "y": [0, 1] * 5}
    assert_problem(api.submit_job(table), 422, "invalid_value", "date_format")
    assert assert_success(api.submit_job(table, exclude=["when"]))["status"] == "succeeded"


def test_infrequent_categories_are_grouped_into_one_level(api):
    shops = [f"s{number}" for number in range(MAX_LEVELS - 1)] * 2
    shops += [f"rare{number}" for number in range(50)]
    y = [shop.startswith("rare") or row % 3 == 0 for row, shop in enumerate(shops)]
    model = api.train_model({"shop": shops, "y": y}, types={"shop": "category"}, validation=None)
    coefficients = model["theta"][0]["coefficients"]
    assert "50 rarest values" in get_warning_message(model, "levels_pooled")
    assert len(coefficients) == MAX_LEVELS
    assert coefficients["shop=(other)"] > 2
    response = assert_success(api.post_predict(model, [["rare1"], ["RARE7"]]))
    assert response["predictions"][0] == response["predictions"][1]
    assert get_warning_codes(response) == []
    response = assert_success(api.post_predict(model, [["never"]]))
    assert get_warning_codes(response) == ["unknown_category"]
