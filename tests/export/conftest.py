"""Trained models with rows to score, for comparing each export format with /predict."""

from datetime import datetime, timedelta
from functools import cache

import numpy as np
import pytest

from service.preprocessing.feature import MAX_LEVELS
from tests.support.client import assert_success
from tests.support.tables import (
    build_columns,
    get_reference_path,
    make_mixed_table,
    make_numeric_data,
    to_records,
)

SPECIAL_LEVELS = [
    "it's",
    'say "hi"',
    "back\\slash",
    "'); DROP TABLE input; --",
    "Élan",
    "a",
    "A",
    "%s ?",
]


def fetch_rows(api, dataset, limit):
    return assert_success(api.get(f"/datasets/{dataset}/rows", params={"limit": limit}))["items"]


def build_telco_case(api):
    dataset = api.upload_dataset(get_reference_path("Telco-Customer-Churn.csv"))
    rows = fetch_rows(api, dataset, 1000)
    assert any(row["TotalCharges"] is None for row in rows)
    rows += [rows[0] | {"Contract": "Ten years"}, rows[1] | {"Contract": None, "tenure": None}]
    return api.train_model(dataset, "Churn", validation=None), rows


def build_optdigits_case(api):
    rows = fetch_rows(api, api.upload_dataset(get_reference_path("optdigits.tes")), 300)
    dataset = api.upload_dataset(get_reference_path("optdigits.tra"))
    model = api.train_model(dataset, "x65", validation=None)
    return model, [*rows, rows[0] | {"x20": None}]


def build_special_characters_case(api):
    """Also cover products, missing indicators, a threshold, and logits that overflow exp."""
    table = make_mixed_table()
    table["word"] = np.random.default_rng(0).choice(SPECIAL_LEVELS, 400)
    names = ['the "age"', "plan's {0}", "predict", "y", "x0; -- \\"]
    table = dict(zip(names, table.values(), strict=True))
    table["y"] = np.where(table["y"] == "yes", "it's \\ so", "no")
    rows = to_records(table)
    rows += [rows[0] | {names[1]: level} for level in ("gold", "plus", "NA", "")]
    rows += [rows[0] | {names[0]: 1e6}, rows[0] | {names[2]: 1e12}, rows[0] | {names[2]: -1e12}]
    return api.train_model(table, polynomial_degree=3, threshold=0.3), rows


def build_multiclass_case(api, multiclass):
    x, y = make_numeric_data(class_count=4)
    table = build_columns(x, y, rank=np.arange(300) % 3)
    rows = to_records(table)
    rows += [rows[0] | {"x1": outlier, "rank": 7} for outlier in (1e7, -1e7)]
    return api.train_model(table, multiclass=multiclass, types={"rank": "category"}, lam=0), rows


def build_dates_case(api):
    """Cover dates, and a Unix time whose whole range float32 would round to two values."""
    random = np.random.default_rng(0)
    hours, seconds = random.integers(0, 40_000, 400), random.uniform(0, 100, 400)
    timestamps = [
        (datetime(1968, 1, 1) + timedelta(hours=int(value))).isoformat() for value in hours
    ]
    y = hours / 20_000 + seconds / 50 + random.logistic(size=400) > 2
    table = {"when": [None, *timestamps[1:]], "stamp": 1.7e9 + seconds, "y": y}
    rows = to_records(table)
    other_timestamps = ("2024-02-29", "2000-01-31T23:30:00-02:00", "1900-03-01T00:00:00.250Z")
    return api.train_model(table), rows + [rows[1] | {"when": value} for value in other_timestamps]


def build_infrequent_categories_case(api):
    shops = [f"shop {number}" for number in range(MAX_LEVELS + 200)]
    table = {"shop": shops + shops[:MAX_LEVELS], "y": np.arange(2 * MAX_LEVELS + 200) % 5 % 2}
    model = api.train_model(table, types={"shop": "category"}, validation=None)
    return model, [{"shop": shop} for shop in [*shops[:5], *shops[-5:], "new", None]]


CASE_BUILDERS = {
    "telco": build_telco_case,
    "optdigits": build_optdigits_case,
    "special_characters": build_special_characters_case,
    "one_vs_all": lambda api: build_multiclass_case(api, "one_vs_all"),
    "softmax": lambda api: build_multiclass_case(api, "softmax"),
    "dates": build_dates_case,
    "infrequent_categories": build_infrequent_categories_case,
}


@pytest.fixture(scope="session")
def get_case(api):
    """Return a cached function from a case name to `(model, rows, predictions)`."""

    @cache
    def build_case(name):
        model, rows = CASE_BUILDERS[name](api)
        return model, rows, api.predict(model, rows)

    return build_case


@pytest.fixture(params=CASE_BUILDERS)
def case(request, get_case):
    """Return `(model, rows, predictions)` for each case in turn."""
    return get_case(request.param)


@pytest.fixture(scope="session")
def text_model(api):
    texts = [f"{mood} film number {n} of the year" for n in range(30) for mood in ("good", "dull")]
    return api.train_model({"review": texts, "y": [1, 0] * 30}, lam=1, validation=None)
