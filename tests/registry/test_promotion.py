"""Tests of rollback, compare-and-swap, `if_better` and the promotion history."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from tests.support.client import (
    ApiClient,
    assert_problem,
    assert_success,
    get_warning_message,
    make_unique_name,
)
from tests.support.servers import ADMIN_KEY, HTTP_PROCESS, Server, wait_until, wait_until_fitting
from tests.support.tables import SLOW_JOB_OPTIONS, build_columns, make_numeric_data


def create_versions(api, version_count):
    """Create a model with `version_count` versions, each promoted in turn, and return its name."""
    name = make_unique_name()
    for version in range(version_count):
        api.create_model([version, 1, 1], name=name)
    return name


def get_live_version(api, name):
    """Return the version that /predict serves for `name`."""
    return assert_success(api.post_predict(name, []))["version"]


def promote_version(api, name, version, **fields):
    """Point the live alias to `version`, and return the response."""
    return api.put(f"/models/{name}/aliases/live", json={"version": version, **fields})


def list_promotions(api, name):
    """Return the model's promotion history, oldest first."""
    return assert_success(api.get(f"/models/{name}/promotions"))["items"][::-1]


def test_each_rollback_moves_one_promotion_back(any_database_api):
    api, name = any_database_api, create_versions(any_database_api, 3)
    assert_success(promote_version(api, name, 1))
    assert_success(promote_version(api, name, 1))
    for expected in (3, 2, 1):
        change = assert_success(api.post(f"/models/{name}/rollback"))
        assert change["version"] == expected == get_live_version(api, name)
    assert_problem(api.post(f"/models/{name}/rollback"), 409, "nothing_to_roll_back")
    assert_success(promote_version(api, name, 3))
    assert assert_success(api.post(f"/models/{name}/rollback"))["version"] == 1

    entries = list_promotions(api, name)
    assert [entry["version"] for entry in entries] == [1, 2, 3, 1, 3, 2, 1, 3, 1]
    assert [entry["cause"] for entry in entries[2:5]] == ["published", "promoted", "rolled_back"]
    assert all(earlier["until"] == later["since"] for earlier, later in pairwise(entries))
    assert entries[-1]["until"] is None


def test_rollback_skips_deleted_versions_and_aliases(api):
    name = create_versions(api, 3)
    assert api.delete(f"/models/{name}:2").is_success
    assert api.delete(f"/models/{name}/aliases/live").is_success
    changes = [assert_success(api.post(f"/models/{name}/rollback")) for _ in range(2)]
    assert [change["version"] for change in changes] == [3, 1]
    assert [entry["version"] for entry in list_promotions(api, name)] == [1, 2, 3, None, 3, 1]
    assert api.delete(f"/models/{name}?all=true").is_success
    assert_problem(api.post(f"/models/{name}/rollback"), 404, "model_not_found")
    api.create_model([0, 1, 1], name=name, promote="never")
    assert_problem(api.post(f"/models/{name}/rollback"), 409, "nothing_to_roll_back")


def test_retried_rollback_applies_once(any_database_api):
    api, name = any_database_api, create_versions(any_database_api, 4)
    with ThreadPoolExecutor(6) as pool:
        responses = pool.map(
            lambda _: api.post(f"/models/{name}/rollback", json={"from": 4}), range(6)
        )
    changes = map(assert_success, responses)
    assert {(change["previous"], change["version"]) for change in changes} == {(4, 3)}
    assert_problem(
        api.post(f"/models/{name}/rollback", json={"from": 2}), 409, "alias_moved", "version 3"
    )
    assert get_live_version(api, name) == 3


def test_only_one_concurrent_promotion_succeeds(any_database_api):
    api, name = any_database_api, create_versions(any_database_api, 6)
    with ThreadPoolExecutor(5) as pool:
        responses = list(
            pool.map(
                lambda version: promote_version(api, name, version, **{"from": 6}), range(1, 6)
            )
        )
    assert sorted(response.status_code for response in responses) == [200, 409, 409, 409, 409]
    assert [response.json()["version"] for response in responses if response.is_success] == [
        get_live_version(api, name)
    ]


@pytest.fixture(scope="module")
def if_better_options(api):
    """Return job options for `promote: if_better`, with a separate validation dataset."""
    x, y = make_numeric_data(900)
    validation = {"dataset": api.upload_dataset(build_columns(x[600:], y[600:]))}
    dataset = api.upload_dataset(build_columns(x[:600], y[:600]))
    return {"dataset": dataset, "validation": validation, "promote": "if_better"}


@pytest.mark.parametrize(("select_by", "metric"), [("cost", "log_loss"), ("auc", "auc")])
def test_if_better_promotes_only_a_better_version(api, if_better_options, select_by, metric):
    options = if_better_options | {"model": make_unique_name(), "select_by": select_by}
    weak, strong, same, worse = (api.train_model(**options, lam=lam) for lam in (1e5, 1, 1, 1e5))
    assert [version["aliases"] for version in (weak, strong, same, worse)] == [["live"]] * 2 + [
        []
    ] * 2
    scores = [f"{version['metrics']['validation'][metric]:.6g}" for version in (worse, strong)]
    assert all(score in get_warning_message(worse, "not_live") for score in scores)
    assert get_live_version(api, options["model"]) == 2


def test_if_better_scores_both_versions_on_the_same_rows(api):
    x, y = make_numeric_data(900)
    training, validation = build_columns(x[:600], y[:600]), build_columns(x[600:], y[600:])
    validation["x1"] = [None] * 100 + list(validation["x1"][100:])
    options = {
        "model": make_unique_name(),
        "validation": {"dataset": api.upload_dataset(validation)},
    }
    live = api.train_model(training, missing="drop", **options)
    new = api.train_model(training, missing="impute", promote="if_better", **options)
    # Both have the same θ, so they tie on the rows that the live version does not drop.
    score = f"{live['metrics']['validation']['log_loss']:.6g}"
    assert f"{new['metrics']['validation']['log_loss']:.6g}" != score
    assert get_warning_message(new, "not_live").count(score) == 2


def test_if_better_still_applies_promotion_checks(api, if_better_options):
    narrow = api.train_model(**if_better_options, features=["x1"])
    assert "'x2'" in get_warning_message(
        api.train_model(**if_better_options, model=narrow["name"]), "not_live"
    )
    unscorable = api.create_model([0, 1, 1, 1, 1], ["x1", "x2", "x3", "x4"])
    assert "'x4'" in get_warning_message(
        api.train_model(**if_better_options, model=unscorable), "not_live"
    )
    assert_problem(
        api.submit_job(if_better_options["dataset"], promote="if_better"),
        422,
        "incompatible_options",
    )


def test_if_better_does_not_override_concurrent_promotion(api, if_better_options):
    name = api.create_model([0, 0, 0, 0], ["x1", "x2", "x3"])
    options = SLOW_JOB_OPTIONS | if_better_options | {"model": name}
    job = wait_until_fitting(api, assert_success(api.submit_job(**options)))
    api.create_model([1, 0, 0, 0], ["x1", "x2", "x3"], name=name)
    assert "changed during the job" in get_warning_message(api.get_job(job, wait=100), "not_live")
    assert get_live_version(api, name) == 2


def test_promotion_under_load_reaches_every_process(tmp_path):
    with Server(tmp_path, "--workers=3", "--no-worker", admin_key=ADMIN_KEY) as server:
        name, stop_event, observations = create_versions(server.api, 2), threading.Event(), []
        wait_until(lambda: len(server.wait_for_pids(HTTP_PROCESS)) == 3)

        def predict_until_stopped(_):
            while not stop_event.is_set():
                # Use a new connection per request, so that every process receives requests.
                with ApiClient(server.url, ADMIN_KEY) as client:
                    response = client.post_predict(name, [[1, 1]])
                process = response.headers["x-request-id"].partition("-")[0]
                observations.append((process, assert_success(response)["version"]))

        def get_serving_processes(version):
            return {
                process
                for process, served_version in list(observations)
                if served_version == version
            }

        with ThreadPoolExecutor(6) as pool:
            results = pool.map(predict_until_stopped, range(6))
            try:
                wait_until(lambda: len(get_serving_processes(2)) == 3)
                assert_success(server.api.post(f"/models/{name}/rollback"))
                wait_until(lambda: len(get_serving_processes(1)) == 3)
            finally:
                stop_event.set()
        list(results)
        assert get_serving_processes(1) == get_serving_processes(2)
