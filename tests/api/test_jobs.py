"""The /jobs routes: submission, waiting, history and cancellation."""

import pytest

from tests.support.client import assert_problem, assert_success, make_unique_name
from tests.support.servers import wait_until
from tests.support.tables import (
    ENDLESS_JOB_OPTIONS,
    build_columns,
    make_mixed_table,
    make_numeric_data,
)


@pytest.fixture
def api(any_database_api):
    """Return a client for each database in turn, overriding the SQLite-only fixture."""
    return any_database_api


def get_history_iterations(api, job):
    """Return the iteration numbers of the job's first curve, or [] if it has none yet."""
    curves = assert_success(api.get(f"/jobs/{job['id']}/history"))["curves"]
    return curves[0]["iteration"] if curves else []


def test_job_is_queued_and_wait_returns_its_result(api):
    name = make_unique_name()
    api.upload_dataset(make_mixed_table(), name=name)
    response = api.post("/jobs", json={"dataset": name, "target": "y"})
    assert assert_success(response, 202)["status"] == "queued"
    job = assert_success(api.get(response.headers["location"], params={"wait": 60}))
    expected = {
        "status": "succeeded",
        "model": name,
        "version": 1,
        "live": True,
        "positive": "yes",
        "error": None,
    }
    assert job.items() >= expected.items()
    model = assert_success(api.get(f"/models/{name}"))
    assert job["progress"] == {
        "fraction": 1,
        "iteration": model["iterations"],
        "cost": model["cost"],
    }
    assert all(job["seconds"][stage] >= 0 for stage in ("queued", "load", "fit", "total"))
    job_history = assert_success(api.get(f"/jobs/{job['id']}/history"))
    assert job_history == assert_success(api.get(f"/models/{name}/history"))
    page = assert_success(api.get("/jobs", params={"status": "succeeded", "limit": 1}))
    assert page["items"] == [job]
    assert_problem(api.post(f"/jobs/{job['id']}/cancel"), 409, "job_ended")


def test_history_grows_while_running_and_remains_after_cancel(api):
    dataset = api.upload_dataset(make_mixed_table())
    job = assert_success(api.submit_job(dataset, **ENDLESS_JOB_OPTIONS | {"wait": 0.05}), 202)
    queued_job = assert_success(api.submit_job(dataset, wait=0))
    initial_iterations = wait_until(lambda: get_history_iterations(api, job))
    wait_until(lambda: get_history_iterations(api, job)[-1] > initial_iterations[-1])
    running_job = assert_success(api.get(f"/jobs/{job['id']}"))
    assert running_job["status"] == "running"
    assert running_job["progress"]["iteration"] >= initial_iterations[-1]
    assert_problem(api.delete(f"/datasets/{dataset}"), 409, "dataset_in_use", job["id"])

    for canceled_job in (queued_job, job, job):
        assert (
            assert_success(api.post(f"/jobs/{canceled_job['id']}/cancel"))["status"] == "cancelled"
        )
    final_iterations = get_history_iterations(api, job)
    assert api.train_model(dataset)["converged"]
    assert get_history_iterations(api, job) == final_iterations != []
    for canceled_job in (queued_job, job):
        assert_problem(api.get(f"/models/{canceled_job['model']}"), 404, "model_not_found")


def test_one_vs_all_has_curve_per_class_and_softmax_has_one(api):
    dataset = api.upload_dataset(build_columns(*make_numeric_data(class_count=3)))
    model = api.train_model(dataset)
    curves = api.get_curves(model)
    assert [curve["class"] for curve in curves] == [0, 1, 2]
    assert model["cost"] == pytest.approx(sum(curve["cost"][-1] for curve in curves) / 3)
    softmax_model = api.train_model(dataset, multiclass="softmax")
    assert [curve["class"] for curve in api.get_curves(softmax_model)] == [None]


def test_json_body_with_form_content_type_is_parsed(api):
    body = f'{{"dataset": "{api.upload_dataset(make_mixed_table())}", "target": "y"}}'
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    job = assert_success(api.post("/jobs?wait=60", content=body, headers=headers))
    assert job["status"] == "succeeded"


@pytest.mark.parametrize(
    ("body", "status", "code", "detail_fragment"),
    [
        ('{"dataset": "a", ', 400, "invalid_json", "column 18"),
        ("", 400, "invalid_json", "not valid JSON"),
        (b'{"dataset": "\xff"}', 400, "invalid_json", "UTF-8"),
        ("[" * 100_000, 400, "invalid_json", "not valid JSON"),
        ("[]", 422, "invalid_request", "object"),
        ('{"dataset": "a", "target": "y", "lambda": NaN}', 422, "not_finite", "NaN"),
        ('{"dataset": "\\u0000", "target": "y"}', 422, "dataset_not_found", "\\x00"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_body_reports_cause(api, body, status, code, detail_fragment):
    assert_problem(api.post("/jobs", content=body), status, code, detail_fragment)


def test_validation_error_lists_invalid_fields(api):
    problem = assert_problem(
        api.post("/jobs", json={"l1_ratio": 2, "validation": {"folds": 1}}), 422, "invalid_request"
    )
    assert set(problem["errors"]) == {"dataset", "target", "l1_ratio", "validation.folds"}


@pytest.mark.parametrize(
    "path", ["/jobs/%00", "/datasets/%00", "/models/%00", "/models/a%00:1/history", "/nothing"]
)
def test_unknown_resource_returns_404(api, path):
    assert api.get(path).json()["status"] == 404
