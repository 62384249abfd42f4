"""Tests of the promotion checks: which changes count as intended, and where results appear."""

import numpy as np
import pytest

from tests.support.client import (
    assert_problem,
    assert_success,
    get_warning_codes,
    get_warning_message,
    make_unique_name,
)
from tests.support.retraining import get_failed_checks
from tests.support.servers import wait_until_fitting
from tests.support.tables import (
    SLOW_JOB_OPTIONS,
    build_columns,
    make_mixed_table,
    make_numeric_data,
)

CHECK_CODES = [
    "features",
    "feature_types",
    "classes",
    "options",
    "converged",
    "row_count",
    "input_shift",
    "quality",
]


def make_table(seed, row_count=1000, **extra_columns):
    """Return a mixed table with the columns `calls` and `w`, updated with `extra_columns`."""
    table = make_mixed_table(row_count, seed) | {
        "calls": np.arange(row_count) % 4,
        "w": np.arange(row_count) % 3 + 1,
    }
    return table | extra_columns


def invert_labels(table):
    """Return `table` with its two labels swapped."""
    return table | {"y": np.where(table["y"] == "yes", "no", "yes")}


def test_first_version_has_no_checks_and_second_has_all(any_database_api):
    first = any_database_api.train_model(make_table(0))
    second = any_database_api.train_model(make_table(1), model=first["name"])
    assert (first["checks"], second["aliases"]) == ([], ["live"])
    assert [(check["code"], check["passed"]) for check in second["checks"]] == [
        (code, True) for code in CHECK_CODES
    ]


@pytest.mark.parametrize(
    ("live_options", "new_options", "failed_codes"),
    [
        ({}, {"exclude": ["calls"]}, []),
        ({}, {"features": ["income", "age"]}, []),
        ({}, {"weight": "w"}, []),
        ({}, {"types": {"calls": "category"}}, []),
        ({}, {"features": ["plan", "age", "income", "calls", "w"]}, ["features"]),
        ({"exclude": ["calls"]}, {}, ["features"]),
        ({"types": {"calls": "category"}}, {}, ["feature_types"]),
        ({"positive": "no"}, {}, ["classes"]),
        ({"threshold": "best_f1"}, {}, ["options"]),
        ({"class_weight": "balanced"}, {}, ["options"]),
        ({"class_weight": "balanced"}, {"class_weight": None}, []),
        ({}, {"class_weight": {"yes": 20}}, []),
        ({"weight": "w"}, {"exclude": ["w"]}, ["options"]),
        ({"weight": "w"}, {"exclude": ["w"], "weight": None}, []),
        ({}, {"max_iterations": 1}, ["converged"]),
        ({}, {"lam": 1e6}, ["quality"]),
    ],
    ids=str,
)
def test_explicit_options_pass_and_implicit_changes_fail(
    api, live_options, new_options, failed_codes
):
    name = api.train_model(make_table(0, 2000), **live_options)["name"]
    job = assert_success(api.submit_job(make_table(1, 2000), model=name, **new_options))
    assert (list(get_failed_checks(job)), job["live"]) == (failed_codes, not failed_codes)


@pytest.mark.parametrize("upload_count", [1, 2])
def test_new_options_on_same_data_are_promoted(api, upload_count):
    datasets = [api.upload_dataset(make_table(0, 2000)) for _ in range(upload_count)]
    name = api.train_model(datasets[0])["name"]
    job = assert_success(api.submit_job(datasets[-1], model=name, features=["calls"], lam=1e6))
    assert job["live"]
    assert "the training data is the same" in job["checks"][-1]["message"]


def test_labels_that_differ_after_first_rows_count_as_new_data(api):
    table = make_table(0, 2000)
    changed = table | {"y": np.append(table["y"][:500], invert_labels(table)["y"][500:])}
    assert not assert_success(api.submit_job(changed, model=api.train_model(table)["name"]))["live"]


def test_checks_work_after_live_dataset_is_deleted(api):
    first = api.train_model(make_table(0))
    assert api.delete(f"/datasets/{first['options']['dataset']}").is_success
    table = invert_labels(make_table(1))
    job = assert_success(api.submit_job(table | {"age": table["age"] * 12}, model=first["name"]))
    assert list(get_failed_checks(job)) == ["input_shift", "quality"]


def test_rare_flag_that_becomes_constant_stays_a_feature(api):
    first = api.train_model(make_table(0, flag=1 * (np.arange(1000) < 3)))
    second = api.train_model(make_table(1, flag=np.zeros(1000)), model=first["name"])
    assert (second["aliases"], second["features"]) == (["live"], first["features"])


def test_later_dates_new_levels_and_heavy_tails_pass(api):
    name = make_unique_name()
    for week in range(6):
        random = np.random.default_rng(week)
        days = (20_000 + 7 * week + random.integers(0, 7, 1000)).astype("datetime64[D]")
        table = make_table(
            week,
            day=days.astype(str),
            week=np.full(1000, week) + random.random(1000),
            shop=random.integers(0, 10 + week, 1000).astype(str) + "th",
            claim=random.pareto(1.5, 1000) * (random.random(1000) < 0.1),
        )
        job = assert_success(api.submit_job(table, model=name, validation={"time": "week"}))
        assert job["live"], job["checks"]


def test_input_shift_detects_unit_change_in_sparse_column(api):
    def make_gains(seed, unit):
        random = np.random.default_rng(seed)
        return unit * random.lognormal(8, 1, 2000) * (random.random(2000) < 0.08)

    name = api.train_model(make_table(0, 2000, gain=make_gains(0, 1)))["name"]
    job = assert_success(api.submit_job(make_table(1, 2000, gain=make_gains(1, 100)), model=name))
    assert "'gain'" in get_failed_checks(job)["input_shift"]


def test_promote_always_still_reports_checks(api):
    name = api.train_model(make_table(0))["name"]
    job = assert_success(api.submit_job(invert_labels(make_table(1)), model=name, promote="always"))
    assert (job["live"], list(get_failed_checks(job))) == (True, ["quality"])


def test_set_alias_succeeds_and_warns_of_failed_checks(any_database_api):
    api, name = any_database_api, any_database_api.train_model(make_table(0))["name"]
    rejected = api.train_model(invert_labels(make_table(1)), model=name)
    for alias in ("staging", "live"):
        change = assert_success(api.put(f"/models/{name}/aliases/{alias}", json={"version": 2}))
        assert change["checks"] == rejected["checks"]
        assert "quality" in get_warning_message(change, "check_failed")
    assert assert_success(api.post_predict(name, []))["version"] == 2
    repeated = assert_success(api.put(f"/models/{name}/aliases/live", json={"version": 2}))
    assert get_warning_codes(repeated) == []


def test_provided_theta_is_checked(api):
    name = api.create_model([0, 1, 1], threshold=0.3)
    for changes, failed_codes in (
        ({"features": ["x2", "x1"], "threshold": 0.3}, ["features"]),
        ({}, ["options"]),
        ({"threshold": 0.5}, []),
    ):
        body = {"name": name, "features": ["x1", "x2"], "theta": [0, 1, 1], **changes}
        assert (
            list(get_failed_checks(assert_success(api.post("/models", json=body)))) == failed_codes
        )


def test_imported_version_detects_unit_and_label_changes(api):
    exported = assert_success(api.get(f"/models/{api.train_model(make_table(0))['ref']}/export"))
    name = assert_success(api.post("/models", json=exported | {"name": make_unique_name()}))["name"]
    table = make_table(1)
    job = assert_success(
        api.submit_job(invert_labels(table) | {"income": table["age"]}, model=name)
    )
    assert list(get_failed_checks(job)) == ["input_shift", "quality"]
    assert assert_success(api.submit_job(table, model=name))["live"]


def test_version_promoted_during_job_stays_live(api):
    name = make_unique_name()
    table = build_columns(*make_numeric_data())
    job = assert_success(api.submit_job(table, model=name, **SLOW_JOB_OPTIONS))
    job = wait_until_fitting(api, job)
    api.create_model([0, 0, 0, 0], ["x1", "x2", "x3"], name=name)
    assert "changed during the job" in get_warning_message(api.get_job(job, wait=100), "not_live")


def test_compare_reports_checks_differences_and_metrics(api):
    first, test_table = api.train_model(make_table(0), threshold=0.3), make_table(2)
    options = {"exclude": ["w"], "types": {"calls": "category"}, "lam": 5}
    second = api.train_model(make_table(1), model=first["name"], **options)
    path = f"/models/{second['ref']}/compare/{first['name']}"
    dataset = api.upload_dataset(test_table)
    unscored = assert_success(api.get(path))
    scored = assert_success(api.get(path, params={"dataset": dataset}))

    assert unscored["checks"] == scored["checks"] == second["checks"]
    assert (unscored["version"], unscored["other"]["version"], unscored["metrics"]) == (2, 1, None)
    assert unscored["features"] == {
        "added": [],
        "removed": ["w"],
        "retyped": {"calls": {"version": "category", "other": "number"}},
        "reordered": False,
    }
    assert unscored["options"].keys() == {"dataset", "lambda", "threshold"}
    assert unscored["options"]["threshold"] == {"version": 0.5, "other": 0.3}
    labels = []
    for key, version in (("version", second), ("other", first)):
        expected = assert_success(
            api.post(f"/models/{version['ref']}/evaluate", json={"dataset": dataset})
        )
        assert scored["metrics"][key].items() <= expected.items()
        rows = assert_success(api.get(f"/datasets/{dataset}/rows?limit=1000"))["items"]
        labels.append([prediction["label"] for prediction in api.predict(version, rows)])
    assert 0 < scored["label_change_rate"] == pytest.approx(np.mean(np.not_equal(*labels)))


def test_compare_scores_other_model_on_new_rows(api):
    first, second = api.train_model(make_table(0)), api.train_model(invert_labels(make_table(1)))
    comparison = assert_success(api.get(f"/models/{second['ref']}/compare/{first['ref']}"))
    assert first["ref"] in get_failed_checks(comparison)["quality"]


def test_compare_rejects_missing_or_unscorable_inputs(api):
    name, dataset = api.create_model([0, 1, 1]), api.upload_dataset(make_table(0))
    assert_problem(api.get(f"/models/{name}/compare/{name}:2"), 404, "version_not_found")
    path = f"/models/{name}/compare/{name}"
    assert_problem(api.get(path, params={"dataset": "absent"}), 404, "dataset_not_found")
    assert_problem(
        api.get(path, params={"dataset": dataset}), 422, "invalid_request", "label column"
    )


@pytest.fixture(scope="module")
def overlapping_data(api):
    """Return pure noise `x` and `y`, and `if_better` options that validate on their second half."""
    x, y = np.random.default_rng(0).normal(size=(400, 60)), np.arange(400) % 2
    validation = {"dataset": api.upload_dataset(build_columns(x[200:], y[200:]))}
    return x, y, {"validation": validation, "promote": "if_better"}


def test_if_better_rejects_training_dataset_as_validation_dataset(api, overlapping_data):
    options = overlapping_data[2]
    response = api.submit_job(options["validation"]["dataset"], **options)
    assert_problem(response, 422, "incompatible_options", "is the training dataset")


def test_if_better_compares_only_on_unseen_rows(api, overlapping_data):
    x, y, options = overlapping_data
    name = api.train_model(build_columns(x[:200], y[:200]), lam=1e4)["name"]
    version = api.train_model(build_columns(x[:300], y[:300]), model=name, **options)
    unseen = {"dataset": api.upload_dataset(build_columns(x[300:], y[300:]))}
    expected = assert_success(api.post(f"/models/{version['ref']}/evaluate", json=unseen))
    assert version["metrics"]["validation"]["log_loss"] == pytest.approx(expected["log_loss"])
    assert f"{expected['log_loss']:.6g} is no better" in get_warning_message(version, "not_live")
    assert "100 of" in get_warning_message(version, "validation_overlap")

    version = api.train_model(build_columns(x, y), model=name, **options)
    assert version["metrics"]["validation"] is None
    assert "every row of the validation dataset" in get_warning_message(version, "not_live")
    version = api.train_model(build_columns(x, y), validation=options["validation"])
    assert "No row is held out" in get_warning_message(version, "validation_overlap")


def test_percentage_unit_change_fails_input_shift(api):
    rates = np.random.default_rng(0).lognormal(0, 1, 1000)
    name = api.train_model(make_table(0, rate=[f"{rate:.2f}%" for rate in rates]))["name"]
    dataset = api.upload_dataset(make_table(1, rate=rates / 100), fraction_columns="rate")
    job = assert_success(api.submit_job(dataset, model=name))
    assert "unit fraction, against percent" in get_failed_checks(job)["input_shift"]


def test_checks_handle_extreme_weights_and_losses(api):
    name, (x, y) = make_unique_name(), make_numeric_data(600)
    extreme = build_columns(
        np.vstack([x[400:], [1e200, 0, 0], [-1e200, 0, 0]]), np.append(y[400:], [0, 0])
    )
    validation = {"dataset": api.upload_dataset(extreme)}
    for rows in (slice(200), slice(200, 400)):
        job = assert_success(
            api.submit_job(build_columns(x[rows], y[rows]), model=name, validation=validation)
        )
        assert job["live"]
    for rows in (slice(200), slice(200, 400)):
        table = build_columns(x[rows], y[rows], w=np.where(y[rows], 1e15, 1e-9))
        job = assert_success(api.submit_job(table, model=name, weight="w"))
        assert len(job["checks"]) == len(CHECK_CODES)
