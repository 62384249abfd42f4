"""An error in a retraining file either has no effect, or blocks promotion with a reason."""

import io
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from tests.support.client import assert_success, get_warning_message, make_unique_name
from tests.support.retraining import get_failed_checks, load_table, upload_frame


class Samples(NamedTuple):
    """Two disjoint samples of one table, and the names of the columns to corrupt."""

    first: pl.DataFrame
    second: pl.DataFrame
    number: str
    category: str
    small_number: str  # has few distinct values


@pytest.fixture(scope="module", params=["telco", "adult", "plans"])
def samples(request):
    """Return the samples of each test table in turn."""
    table = load_table(request.param).sample(3000, shuffle=True, seed=0)
    names = {
        "telco": ("tenure", "Contract", "SeniorCitizen"),
        "adult": ("column_12", "column_5", "column_4"),
        "plans": ("months", "region", "calls"),
    }
    return Samples(table[:1500], table[1500:], *names[request.param])


@pytest.fixture(scope="module")
def first_dataset(api, samples):
    """Return the ID of the uploaded first sample."""
    return upload_frame(api, samples.first)


def get_classes(table):
    return table["y"].unique().sort().to_list()


def rotate_labels(samples):
    """Return the second sample with each label replaced by the next class."""
    classes = get_classes(samples.second)
    return samples.second.with_columns(pl.col("y").replace(classes, classes[1:] + classes[:1]))


def make_leaking_column(table):
    """Return a numeric column that determines the label."""
    return table["y"].rank("dense") + np.random.default_rng(0).random(len(table)) / 10


def clear_features(samples):
    """Return the second sample with all features missing except one category."""
    cleared_columns = [
        name for name in samples.second.columns if name not in ("y", samples.category)
    ]
    return samples.second.with_columns(pl.lit(None).alias(name) for name in cleared_columns)


def change_column(samples, name, change):
    """Return the second sample with `change` applied to the expression for column `name`."""
    return samples.second.with_columns(change(pl.col(name)))


# Each case has a function that builds the second file, the check that must fail, and a fragment of
# its message.
CORRUPTIONS = {
    "inverted labels": (rotate_labels, "quality", "inverted"),
    "shuffled labels": (
        lambda samples: change_column(samples, "y", lambda y: y.shuffle(0)),
        "quality",
        "AUC",
    ),
    "smaller unit": (
        lambda samples: change_column(samples, samples.number, lambda x: x * 30),
        "input_shift",
        "standard deviation",
    ),
    "larger unit": (
        lambda samples: change_column(samples, samples.number, lambda x: x / 12),
        "input_shift",
        "standard deviation",
    ),
    "offset": (
        lambda samples: change_column(samples, samples.number, lambda x: x + 60),
        "input_shift",
        "mean",
    ),
    "truncated": (lambda samples: samples.second[:25], "row_count", "25 rows"),
    "empty features": (clear_features, "features", "lacks"),
    "half-empty feature": (
        lambda samples: change_column(
            samples, samples.number, lambda x: pl.when(pl.int_range(1500) < 750).then(x)
        ),
        "input_shift",
        "missing in 50%",
    ),
    "zeroed feature": (
        lambda samples: change_column(samples, samples.number, lambda x: x * 0),
        "input_shift",
        "deviation 0,",
    ),
    "new leaking column": (
        lambda samples: samples.second.with_columns(outcome=make_leaking_column(samples.second)),
        "features",
        "'outcome'",
    ),
    "column that starts to leak": (
        lambda samples: samples.second.with_columns(
            make_leaking_column(samples.second).alias(samples.number)
        ),
        "quality",
        "leakage",
    ),
    "renamed class": (
        lambda samples: change_column(
            samples, "y", lambda y: y.replace(get_classes(samples.second)[0], "zero")
        ),
        "classes",
        "'zero'",
    ),
    "renamed levels": (
        lambda samples: change_column(samples, samples.category, lambda level: level + " (new)"),
        "input_shift",
        "no longer has the levels",
    ),
    "one renamed level": (
        lambda samples: change_column(
            samples,
            samples.category,
            lambda x: x.replace(samples.second[samples.category].min(), "z"),
        ),
        "input_shift",
        "no longer has the levels",
    ),
    "number that became a category": (
        lambda samples: change_column(
            samples, samples.small_number, lambda x: x.cast(pl.String) + " (coded)"
        ),
        "feature_types",
        "category",
    ),
}


def predict_with_all_interfaces(api, name, table):
    """Return class probabilities for 20 rows, sent as objects, arrays, a tensor and a file."""
    rows = table.drop("y").drop_nulls()[:20]
    flat_values = [str(value) for row in rows.rows() for value in row]
    tensor = {"name": "rows", "shape": list(rows.shape), "datatype": "BYTES", "data": flat_values}
    request = {"inputs": [tensor], "outputs": [{"name": "predict_proba"}]}
    (output,) = assert_success(api.post(f"/v2/models/{name}/infer", json=request))["outputs"]
    file = {"file": ("rows.csv", io.BytesIO(rows.write_csv().encode()))}
    predictions = assert_success(api.post("/predict", params={"model": name}, files=file))[
        "predictions"
    ]
    return np.array(
        [
            api.predict_probabilities(name, rows.to_dicts()),
            api.predict_probabilities(name, rows.rows()),
            np.reshape(output["data"], output["shape"]),
            [list(prediction["probabilities"].values()) for prediction in predictions],
        ]
    )


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_file_blocks_promotion_with_reason(api, samples, first_dataset, corruption):
    make_table, code, expected_fragment = CORRUPTIONS[corruption]
    name = api.train_model(first_dataset)["name"]
    before = predict_with_all_interfaces(api, name, samples.first)
    job = assert_success(api.submit_job(upload_frame(api, make_table(samples)), model=name))
    assert expected_fragment in get_failed_checks(job)[code]
    assert not job["live"]
    assert get_failed_checks(job)[code] in get_warning_message(job, "not_live")
    assert assert_success(api.get(f"/models/{name}:2"))["checks"] == job["checks"]
    assert (predict_with_all_interfaces(api, name, samples.first) == before).all()


HARMLESS_CHANGES = {
    "reversed columns": lambda table: table[table.columns[::-1]],
    "upper-case labels": lambda table: table.with_columns(pl.col("y").str.to_uppercase()),
    "lower-case levels": lambda table: table.with_columns(pl.col(pl.String).str.to_lowercase()),
    "upper-case names": lambda table: table.rename(str.upper),
}


@pytest.mark.parametrize("change", HARMLESS_CHANGES)
def test_harmless_change_gives_same_predictions_as_clean_file(api, samples, first_dataset, change):
    first = api.train_model(first_dataset)
    clean = api.train_model(upload_frame(api, samples.second))
    second = api.train_model(
        upload_frame(api, HARMLESS_CHANGES[change](samples.second)), model=first["name"]
    )
    assert (second["aliases"], second["classes"]) == (["live"], first["classes"])
    actual, expected = (
        predict_with_all_interfaces(api, model["name"], samples.first) for model in (second, clean)
    )
    assert actual == pytest.approx(expected, abs=1e-6)
    assert np.ptp(actual, axis=0).max() < 1e-12


@pytest.mark.parametrize("samples", ["telco", "adult"], indirect=True)
def test_omitted_threshold_blocks_promotion_unless_inherited_from_base(api, samples, first_dataset):
    name = api.train_model(first_dataset, threshold=0.25)["name"]
    second = upload_frame(api, samples.second)
    job = assert_success(api.submit_job(second, model=name))
    assert list(get_failed_checks(job)) == ["options"]
    assert "0.25" in get_warning_message(job, "not_live")
    job = assert_success(api.post("/jobs?wait=100", json={"base": name, "dataset": second}))
    assert job["live"]
    assert assert_success(api.post_predict(name, []))["threshold"] == 0.25
    assert assert_success(api.submit_job(second, model=name, threshold=0.5))["live"]


def test_live_version_is_scored_across_large_sorted_table(api):
    table, name = load_table("adult").sort("y"), make_unique_name()
    assert assert_success(api.submit_job(upload_frame(api, table[::8]), model=name))["live"]
    inverted = table.with_columns(pl.col("y").replace(get_classes(table), get_classes(table)[::-1]))
    job = assert_success(api.submit_job(upload_frame(api, inverted), model=name))
    assert list(get_failed_checks(job)) == ["quality"]
    assert assert_success(api.submit_job(upload_frame(api, table), model=name))["live"]
