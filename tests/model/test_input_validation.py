"""The `out_of_range` and `unexpected_missing` warnings, through every prediction interface."""

import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from tests.support.client import (
    assert_success,
    get_warning_codes,
    get_warning_message,
    make_unique_name,
)
from tests.support.export_runners import fetch_export

ROW = {"age": 40, "income": 25_000, "plan": "basic", "day": "2024-03-01", "bonus": 3}


def make_table(row_count=400, seed=0):
    """Return a training table in which only `bonus` has missing values."""
    random = np.random.default_rng(seed)
    return {
        "age": [18, 80, *random.integers(18, 80, row_count - 2).tolist()],
        "income": random.lognormal(10, 0.6, row_count).round(),
        "plan": random.choice(["basic", "pro"], row_count),
        "day": [date(2024, 1, 1) + timedelta(row % 100) for row in range(row_count)],
        "bonus": [None if row % 10 == 0 else row % 7 for row in range(row_count)],
        "y": random.integers(0, 2, row_count),
    }


@pytest.fixture(scope="module")
def model(api):
    return api.train_model(make_table(), validation=None)


@pytest.fixture(scope="module")
def model_without_ranges(api, model):
    document = fetch_export(api, model).json() | {"name": make_unique_name()}
    for feature in document["encoding"]["features"]:
        feature.pop("min", None)
        feature.pop("max", None)
    return assert_success(api.post("/models", json=document))["name"]


def get_warnings(api, reference, rows, interface):
    csv = pl.DataFrame(rows).write_csv()
    match interface:
        case "json":
            return assert_success(api.post_predict(reference, rows))["warnings"]
        case "tensor":
            cells = [
                None if value is None else str(value) for row in rows for value in row.values()
            ]
            tensor = {
                "name": "x",
                "shape": [len(rows), len(ROW)],
                "datatype": "BYTES",
                "data": cells,
            }
            response = assert_success(
                api.post(f"/v2/models/{reference}/infer", json={"inputs": [tensor]})
            )
            return json.loads(response["parameters"]["warnings"])
        case "evaluate":
            dataset = api.upload_dataset(pl.DataFrame(rows).with_columns(y=1).write_csv())
            response = api.post(f"/models/{reference}/evaluate", json={"dataset": dataset})
            return assert_success(response)["warnings"]
    response = api.post(f"/predict?model={reference}", content=csv, headers={"Accept": interface})
    if interface == "application/json":
        return assert_success(response)["warnings"]
    return json.loads(response.headers["Logitd-Warnings"])


@pytest.mark.parametrize(
    "interface",
    ["json", "tensor", "evaluate", "application/json", "text/csv", "application/x-parquet"],
)
def test_every_interface_reports_the_feature_count_and_range(any_server, model, interface):
    rows = [ROW, ROW | {"age": -999, "plan": None}, ROW | {"age": 999, "bonus": None}]
    response = {"warnings": get_warnings(any_server.api, model["name"], rows, interface)}
    assert get_warning_codes(response) == ["out_of_range", "unexpected_missing"]
    assert get_warning_message(response, "out_of_range").startswith(
        "In 2 rows, 'age' is far outside its training range (within 10 to 80); "
        "the first is -999 in row 2."
    )
    assert "In 1 row, 'plan' is missing" in get_warning_message(response, "unexpected_missing")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"age": 0}, []),
        ({"age": 105}, []),
        ({"income": 400_000}, []),
        ({"day": "2060-01-01"}, []),
        ({"bonus": ""}, []),
        ({"age": 480}, ["out_of_range"]),
        ({"age": 0.4}, ["out_of_range"]),
        ({"income": 25}, ["out_of_range"]),
        ({"income": -999}, ["out_of_range"]),
        ({"income": 2_500_000}, ["out_of_range"]),
        ({"day": "9999-12-31"}, ["out_of_range"]),
        ({"day": "1970-01-01"}, ["out_of_range"]),
        ({"age": ""}, ["unexpected_missing"]),
        ({"plan": ""}, ["unexpected_missing"]),
        ({"day": ""}, ["unexpected_missing"]),
    ],
)
def test_query_warns_only_of_outliers_or_unexpected_missing_values(
    any_server, model, change, expected
):
    response = any_server.api.get("/predict", params=ROW | change | {"model": model["ref"]})
    assert get_warning_codes(assert_success(response)) == expected


def test_date_warning_reports_training_period(api, model):
    response = assert_success(api.post_predict(model, [ROW | {"day": "1900-01-01"}]))
    message = get_warning_message(response, "out_of_range")
    assert "(within the years 2024 to 2024); the first is 1900-01-01" in message


def test_counts_cover_all_batches_of_a_file(api, model):
    rows = pl.DataFrame([ROW] * 120_000).with_columns(
        age=pl.when(pl.int_range(pl.len()) % 60_000 == 59_999).then(999).otherwise("age"),
        income=None,
    )
    response = api.post(
        f"/predict?model={model['ref']}", content=rows.write_csv(), headers={"Accept": "text/csv"}
    )
    out_of_range, missing = json.loads(response.headers["Logitd-Warnings"])
    assert "In 2 rows, 'age'" in out_of_range["message"]
    assert "row 60000" in out_of_range["message"]
    assert "In 120,000 rows, 'income'" in missing["message"]


def test_all_missing_column_warns_although_training_had_missing_values(api, model):
    rows_without_bonus = [ROW | {"bonus": None}] * 20
    response = assert_success(api.post_predict(model, rows_without_bonus))
    assert "10.0%" in get_warning_message(response, "unexpected_missing")
    assert (
        get_warning_codes(assert_success(api.post_predict(model, [*rows_without_bonus, ROW]))) == []
    )


def test_rescaled_column_warns_although_it_is_inside_the_range(api, model):
    rows = [ROW | {"bonus": value / 100} for value in range(7)]
    response = assert_success(api.post_predict(model, rows))
    assert "all 6 rows where 'bonus'" in get_warning_message(response, "out_of_range")


def test_new_data_from_the_training_distribution_gives_no_warning(api):
    def make_columns(row_count, seed):
        random = np.random.default_rng(seed)
        return {
            "normal": random.normal(size=row_count),
            "uniform": random.uniform(size=row_count).round(2),
            "exponential": random.exponential(size=row_count),
            "lognormal": random.lognormal(3, 1, row_count),
            "zero_inflated": random.lognormal(8, 1, row_count) * (random.random(row_count) < 0.08),
            "flag": (random.random(row_count) < 0.01).astype(int),
            "y": random.integers(0, 2, row_count),
        }

    model = api.train_model(make_columns(1000, seed=1), validation=None)
    dataset = api.upload_dataset(make_columns(20_000, seed=2))
    response = api.post(f"/models/{model['ref']}/evaluate", json={"dataset": dataset})
    assert get_warning_codes(assert_success(response)) == []


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"age": 105, "income": 300_000, "day": "2060-01-01"}, []),
        ({"age": -999}, ["out_of_range"]),
        ({"day": "9999-12-31"}, ["out_of_range"]),
        ({"age": None}, ["unexpected_missing"]),
    ],
)
def test_version_without_ranges_uses_means_and_scales(api, model_without_ranges, change, expected):
    response = assert_success(api.post_predict(model_without_ranges, [ROW | change]))
    assert get_warning_codes(response) == expected
    if "out_of_range" in expected:
        assert "standard deviation" in get_warning_message(response, "out_of_range")


def test_model_from_provided_theta_gives_no_range_warning(api):
    response = api.post_predict(api.create_model([0, 1, 1]), [[1e9, 1e-9]] * 6)
    assert get_warning_codes(assert_success(response)) == []


def test_missing_text_warns_only_if_training_had_none(api):
    notes = [f"call number {row} went {('well', 'badly')[row % 2]}" for row in range(60)]
    for first_note, expected in ((notes[0], ["unexpected_missing"]), (None, [])):
        table = {"note": [first_note, *notes[1:]], "y": [0, 1] * 30}
        model = api.train_model(table, lam=1, validation=None)
        assert get_warning_codes(assert_success(api.post_predict(model, [[None]]))) == expected


def test_sparse_rows_are_checked(api):
    lines = [f"{row % 2} {1 + row % 2000}:{1 + row % 3}" for row in range(4000)]
    model = api.train_model(api.upload_dataset("\n".join(lines)), "label", lam=1, validation=None)
    content = "\n".join([*lines, "1 7:-999"])
    response = assert_success(api.post(f"/predict?model={model['ref']}", content=content))
    assert "In 1 row, 'x7'" in get_warning_message(response, "out_of_range")
