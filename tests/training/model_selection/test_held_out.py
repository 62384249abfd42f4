"""Validation metrics with groups, time order, weights, duplicate rows and option selection."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.support.client import (
    assert_problem,
    assert_success,
    get_warning_codes,
    get_warning_message,
)
from tests.support.retraining import load_table, upload_frame
from tests.support.tables import build_columns, make_numeric_data

FOLDS = {"folds": 5}


def get_auc(model):
    return model["metrics"]["validation"]["auc"]


def get_feature_names(model):
    return [feature["name"] for feature in model["features"]]


def make_visits(key="patient_id", patient_count=200):
    """Return five rows per patient, with a random label that only the column `key` predicts."""
    random = np.random.default_rng(0)
    patients = random.permutation(np.arange(patient_count * 5) % patient_count)
    labels = random.integers(0, 2, patient_count)[patients]
    return {
        key: [f"P{patient}" for patient in patients],
        "pulse": random.normal(size=len(labels)),
        "y": labels,
    }


def test_repeated_key_column_is_default_group(api):
    dataset = api.upload_dataset(make_visits())
    model = api.train_model(dataset)
    assert "'patient_id'" in get_warning_message(model, "grouped_validation")
    assert model["options"]["validation"] == {"fraction": 0.2, "group": "patient_id"}
    assert (get_feature_names(model), model["metrics"]["validation"]["rows"] % 5) == (["pulse"], 0)
    for options in ({"features": ["patient_id", "pulse"]}, {"types": {"patient_id": "category"}}):
        model_with_key = api.train_model(dataset, validation=FOLDS, **options)
        assert get_feature_names(model_with_key) == ["patient_id", "pulse"]
        assert get_auc(model_with_key) == pytest.approx(0.5, abs=0.08)
    ungrouped_model = api.train_model(dataset, validation={"group": None})
    assert "grouped_validation" not in get_warning_codes(ungrouped_model)
    assert get_auc(ungrouped_model) > 0.99


def test_key_with_few_values_is_category_feature(api):
    model = api.train_model(make_visits("branch_id", patient_count=12))
    assert get_feature_names(model)[0] == "branch_id"
    assert model["options"]["validation"] == {"fraction": 0.2}


def test_default_group_remains_feature_if_live_version_uses_it(api):
    first = api.train_model(make_visits(), validation=None)
    second = api.train_model(make_visits(), model=first["name"])
    assert (second["aliases"], second["features"]) == (["live"], first["features"])


@pytest.mark.parametrize("options", [{}, {"lam": [0.1, 1], "threshold": "best_f1"}], ids=str)
@pytest.mark.parametrize("method", [{"fraction": 0.5}, FOLDS], ids=str)
def test_explicit_group_column_prevents_leakage(api, method, options):
    table = make_visits("person")
    table["alias"] = [name.lower() for name in table["person"]]
    table["person"] = [None if name == "P7" else name for name in table["person"]]
    model = api.train_model(table, validation=method | {"group": "PERSON"}, **options)
    assert get_feature_names(model) == ["pulse", "alias"]
    assert get_auc(model) == pytest.approx(0.5, abs=0.1)


def test_too_few_groups_warn_of_no_validation(api):
    model = api.train_model(
        build_columns(*make_numeric_data(), site=["a"] * 300), validation={"group": "site"}
    )
    assert "too few groups" in get_warning_message(model, "no_validation")


@pytest.mark.parametrize("as_date", [False, True])
@pytest.mark.parametrize(("method", "starts"), [({}, [48]), ({"folds": 3}, [15, 30, 45])], ids=str)
def test_time_split_scores_each_period_with_fit_on_earlier_periods(api, method, starts, as_date):
    x, y = make_numeric_data(600)
    days = np.random.default_rng(0).permutation(np.arange(600) // 10)
    column = days.astype("datetime64[D]").astype(str) if as_date else days
    model = api.train_model(
        build_columns(x, y, day=column), exclude=["day"], validation=method | {"time": "day"}
    )
    losses = []
    for start, stop in zip(starts, [*starts[1:], 60], strict=True):
        earlier, period = days < start, (start <= days) & (days < stop)
        reference_model = make_pipeline(
            StandardScaler(), LogisticRegression(solver="newton-cholesky", tol=1e-12)
        )
        logits = reference_model.fit(x[earlier], y[earlier]).decision_function(x[period])
        losses += list(np.logaddexp(0, logits) - y[period] * logits)
    metrics = model["metrics"]["validation"]
    assert metrics["rows"] == len(losses)
    assert metrics["log_loss"] == pytest.approx(np.mean(losses), 1e-5)


def test_class_only_in_latest_rows_warns_of_no_validation(api):
    table = {"day": np.arange(100), "x": np.arange(100) % 7, "y": np.arange(100) > 90}
    model = api.train_model(table, validation={"time": "day"})
    assert "every class" in get_warning_message(model, "no_validation")


@pytest.mark.parametrize(
    ("validation", "code", "expected_fragment"),
    [
        ({"group": "absent"}, "unknown_column", "validation.group"),
        ({"group": "y"}, "invalid_option", "is the target"),
        ({"time": "site"}, "invalid_option", "dates or numbers"),
        ({"time": "day"}, "invalid_option", "1 missing value"),
        ({"group": "site", "time": "x"}, "invalid_request", "only one of"),
        ({"group": "site", "dataset": "other"}, "invalid_request", "only one of"),
        ({"fraction": 0.5, "folds": 2}, "invalid_request", "exactly one of"),
    ],
)
def test_invalid_validation_column_is_rejected_at_submission(
    api, validation, code, expected_fragment
):
    table = {"x": [1.5, 2.5, 2.0], "site": list("aab"), "day": [1, None, 3], "y": [0, 1, 1]}
    assert_problem(
        api.submit_job(table, validation=validation, wait=0), 422, code, expected_fragment
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"validation": FOLDS}, {"lam": [1, 100], "threshold": "best_f1", "seed": 1}],
    ids=str,
)
def test_frequency_weights_match_metrics_of_repeated_rows(api, options):
    doses, labels = np.repeat([1, 2, 3, 4, 5], 2), np.tile([1, 0], 5)
    counts = np.array([10, 90, 30, 70, 50, 50, 70, 30, 90, 10])
    table = {"dose": doses, "log_dose": np.log(doses), "square": doses**2, "y": labels}
    weighted = api.train_model(table | {"n": counts}, weight="n", **options)
    expanded = api.train_model(
        {name: np.repeat(values, counts) for name, values in table.items()}, **options
    )
    assert get_auc(weighted) == pytest.approx(0.82, abs=0.02)
    for name in ("auc", "log_loss", "accuracy"):
        expected = expanded["metrics"]["validation"][name]
        assert weighted["metrics"]["validation"][name] == pytest.approx(expected, 1e-5)


def make_noise_table(kind, row_count=200):
    """Return features of type `kind`, and labels that are independent of them."""
    random = np.random.default_rng(0)
    labels = random.integers(0, 2, row_count)
    if kind == "numbers":
        return build_columns(random.normal(size=(row_count, 100)).round(1), labels)
    if kind == "categories":
        return build_columns(random.choice(list("abcdefghijklmnop"), (row_count, 10)), labels)
    words = random.integers(0, 500, (row_count, 8))
    return {"note": [" ".join(f"w{word}" for word in row) for row in words], "y": labels}


@pytest.mark.parametrize("kind", ["numbers", "categories", "text"])
@pytest.mark.parametrize("form", ["rows", "weights", "oversampled"])
def test_duplicate_rows_stay_on_one_side_of_split(api, kind, form):
    table = {name: np.array(values) for name, values in make_noise_table(kind).items()}
    options = {"lam": 0.1, "validation": FOLDS, "types": {"note": "text"} if kind == "text" else {}}
    if form == "weights":
        model = api.train_model(table | {"n": np.full(200, 6)}, weight="n", **options)
    else:
        counts = np.where(table["y"], 6, 6 if form == "rows" else 1)
        rows = np.random.default_rng(1).permutation(np.repeat(np.arange(200), counts))
        model = api.train_model({name: values[rows] for name, values in table.items()}, **options)
    assert model["metrics"]["training"]["auc"] > 0.9
    assert get_auc(model) == pytest.approx(0.5, abs=0.13)


def test_small_table_of_duplicates_defaults_to_folds(api):
    model = api.train_model(
        {name: np.tile(values, 6) for name, values in make_noise_table("numbers", 60).items()}
    )
    assert "about 60 distinct" in get_warning_message(model, "duplicate_rows")
    assert (model["options"]["validation"], model["metrics"]["validation"]["rows"]) == (FOLDS, 360)


def test_duplicates_are_detected_in_large_sampled_table(api):
    random = np.random.default_rng(0)
    shops, labels = random.integers(0, 9000, 12_000), random.integers(0, 2, 12_000)
    table = {"shop": shops.astype(str) + "th", "x": random.normal(size=12_000), "y": labels}
    model = api.train_model({name: np.tile(values, 4) for name, values in table.items()})
    assert get_auc(model) == pytest.approx(0.5, abs=0.04)


def test_common_pattern_is_split_while_duplicates_stay_grouped(api):
    table = {name: np.tile(values, 3) for name, values in make_noise_table("numbers").items()}
    padded = {name: np.append(values, np.zeros(1000, int)) for name, values in table.items()}
    metrics = api.train_model(padded, validation={"fraction": 0.2})["metrics"]["validation"]
    assert metrics["rows"] == pytest.approx(320, abs=6)


@pytest.mark.parametrize(
    "names", [("Contract", "InternetService", "PaymentMethod"), None], ids=["three", "all"]
)
def test_coincidental_duplicates_are_split_like_other_rows(api, names):
    table = load_table("telco")
    model = api.train_model(
        upload_frame(api, table.select(*names, "y") if names else table.select(pl.col(pl.String)))
    )
    assert (model["metrics"]["validation"]["rows"], model["warnings"]) == (1409, [])
    assert get_auc(model) == pytest.approx(model["metrics"]["training"]["auc"], abs=0.02)


def test_validation_dataset_keeps_coincidental_duplicates_of_training_rows(api):
    table = load_table("telco").select(pl.col(pl.String))
    validation = {"dataset": upload_frame(api, table[5000:])}
    model = api.train_model(upload_frame(api, table[:5000]), validation=validation)
    assert (model["metrics"]["validation"]["rows"], model["warnings"]) == (2043, [])


@pytest.mark.parametrize(
    ("options", "get_metric"),
    [
        ({"threshold": "best_f1"}, lambda metrics: metrics["by_class"]["yes"]["f1"]),
        ({"lam": "auto", "select_by": "auc"}, lambda metrics: metrics["auc"]),
    ],
    ids=["f1", "auc"],
)
def test_metric_used_for_selection_is_reported_without_bias(api, options, get_metric):
    table, errors = load_table("bank").drop("duration"), []
    for seed in range(30):
        shuffled = table[np.random.default_rng(seed).permutation(len(table))]
        model = api.train_model(upload_frame(api, shuffled[:1000]), **options)
        body = {"dataset": upload_frame(api, shuffled[1000:])}
        actual = assert_success(api.post(f"/models/{model['ref']}/evaluate", json=body))
        errors.append(get_metric(model["metrics"]["validation"]) - get_metric(actual))
    assert abs(np.mean(errors)) < 2 * np.std(errors, ddof=1) / np.sqrt(len(errors))
