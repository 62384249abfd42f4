"""The job option `base`, with versions stored by the current code and by release 0.1.0."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support.client import assert_problem, assert_success, get_theta, make_unique_name
from tests.support.retraining import get_failed_checks
from tests.support.servers import ADMIN_KEY, LOGITD_COMMAND, Server, build_environment
from tests.support.tables import build_columns, make_mixed_table, make_numeric_data

# Created by release 0.1.0 from make_mixed_table(600). The model `plans` has threshold 0.25, a
# search over λ and a deleted dataset; `pending` is a queued job.
RELEASE_BACKUP = Path(__file__).parent / "release-0.1.0.zip"


def retrain_model(api, **body):
    """Run the job `body` and return the new version's report."""
    job = assert_success(api.post("/jobs?wait=100", json=body), 200)
    return assert_success(api.get(f"/models/{job['model']}:{job['version']}"))


def test_base_inherits_requested_options_and_repeats_search(any_database_api):
    api = any_database_api
    options = {"lam": [0.01, 30, 1e4], "threshold": "best_f1", "exclude": ["plan"], "seed": 3}
    first = api.train_model(make_mixed_table(seed=0), **options)
    dataset = api.upload_dataset(make_mixed_table(seed=1))
    second = retrain_model(api, base=first["name"], dataset=dataset)
    expected = api.train_model(dataset, **options)
    assert (second["name"], second["aliases"]) == (first["name"], ["live"])
    assert second["requested_options"] == first["requested_options"] | {"dataset": dataset}
    assert (get_theta(second), second["search"]) == (get_theta(expected), expected["search"])
    assert second["threshold"] == expected["threshold"] != first["threshold"]


def test_job_options_override_base_and_are_inherited(api):
    first = api.train_model(make_mixed_table(), lam=5, class_weight="balanced")
    other_name = make_unique_name()
    retrain_model(api, base=first["ref"], model=other_name, class_weight=None, solver="lbfgs")
    options = retrain_model(api, base=other_name)["options"]
    assert (options["lambda"], options["class_weight"], options["solver"]) == (5, None, "lbfgs")
    assert (options["model"], options["max_iterations"]) == (other_name, 10_000)


def test_base_without_dataset_uses_newest_dataset_of_same_name(api):
    name = make_unique_name()
    api.upload_dataset(make_mixed_table(seed=0), name=name)
    retrain_model(api, dataset=name, target="y")
    newest = api.upload_dataset(make_mixed_table(seed=1), name=name)
    assert retrain_model(api, base=name)["options"]["dataset"] == newest


def test_model_created_from_theta_can_be_base(api):
    name = api.create_model(
        [0] * 6, ["x3", "x1"], polynomial_degree=2, threshold=0.3, classes=[1, 0]
    )
    dataset = api.upload_dataset(build_columns(*make_numeric_data()))
    assert_problem(api.post("/jobs", json={"base": name}), 422, "invalid_request", "no dataset")
    version = retrain_model(api, base=name, dataset=dataset, target="y")
    assert list(version["theta"][0]["coefficients"]) == ["x3", "x1", "x3^2", "x3*x1", "x1^2"]
    assert (version["threshold"], version["positive"], version["aliases"]) == (0.3, 0, ["live"])


def test_unknown_base_and_missing_required_fields_are_rejected(api):
    problem = assert_problem(api.post("/jobs", json={"base": "absent"}), 422, "model_not_found")
    assert list(problem["errors"]) == ["base"]
    problem = assert_problem(api.post("/jobs", json={"seed": -1}), 422, "invalid_request")
    assert problem["errors"].keys() == {"dataset", "target", "seed"}


@pytest.fixture(scope="module")
def upgraded_api(tmp_path_factory):
    """Yield a client of a server restored from RELEASE_BACKUP."""
    directory = tmp_path_factory.mktemp("upgraded")
    subprocess.run(
        [*LOGITD_COMMAND, "restore", RELEASE_BACKUP], env=build_environment(directory), check=True
    )
    with Server(directory, admin_key=ADMIN_KEY) as server:
        yield server.api


def test_job_queued_by_previous_release_runs(upgraded_api):
    jobs = assert_success(upgraded_api.get("/jobs"))["items"]
    (job,) = [job for job in jobs if job["model"] == "pending"]
    assert upgraded_api.get_job(job, wait=100)["live"]
    assert retrain_model(upgraded_api, base="pending")["aliases"] == ["live"]


@pytest.mark.parametrize(
    ("transform", "expected_failures"),
    [
        (lambda table: dict(reversed(table.items())), []),
        (lambda table: table | {"y": np.where(table["y"] == "no", "yes", "no")}, ["quality"]),
        (lambda table: table | {"y": np.roll(table["y"], 1)}, ["quality"]),
        (lambda table: table | {"age": table["age"] * 365}, ["input_shift"]),
        (lambda table: table | {"plan": [f"{level}2" for level in table["plan"]]}, ["input_shift"]),
        (lambda table: {name: values[:25] for name, values in table.items()}, ["row_count"]),
    ],
    ids=["reordered", "inverted", "misaligned", "unit", "levels", "truncated"],
)
def test_promotion_checks_apply_to_version_from_previous_release(
    upgraded_api, transform, expected_failures
):
    dataset = upgraded_api.upload_dataset(transform(make_mixed_table(600, seed=1)))
    version = retrain_model(upgraded_api, base="plans:1", dataset=dataset, promote="never")
    assert list(get_failed_checks(version)) == expected_failures
    assert [feature["name"] for feature in version["features"]] == ["age", "plan", "income"]
    assert (version["threshold"], len(version["search"]["candidates"])) == (0.25, 3)


def test_omitting_option_of_previous_release_version_fails_options_check(upgraded_api):
    stored = assert_success(upgraded_api.get("/models/plans"))
    assert (stored["checks"], stored["requested_options"]["threshold"]) == ([], 0.25)
    job = assert_success(upgraded_api.submit_job(make_mixed_table(600, seed=1), model="plans"))
    assert list(get_failed_checks(job)) == ["options"]
