"""Retrying requests with an Idempotency-Key header."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import ApiClient, assert_problem, assert_success, make_unique_name
from tests.support.tables import make_mixed_table


def build_job_requests(api, name):
    """Return the path, a body and a different body for creating a job."""
    body = {"dataset": api.upload_dataset(make_mixed_table()), "target": "y", "model": name}
    return "/jobs", body, body | {"seed": 1}


def build_dataset_requests(api, name):
    """Return the path, a body and a different body for creating a dataset."""
    return f"/datasets?name={name}", [{"x": 1}, {"x": 2}], [{"x": 1}, {"x": 3}]


def build_model_requests(api, name):
    """Return the path, a body and a different body for creating a model."""
    body = {"name": name, "features": ["x"], "theta": [0, 1]}
    return "/models", body, body | {"theta": [0, 2]}


@pytest.mark.parametrize(
    "build_requests",
    [build_job_requests, build_dataset_requests, build_model_requests],
    ids=["job", "dataset", "model"],
)
def test_concurrent_retries_create_one_resource(any_database_api, build_requests):
    path, body, other_body = build_requests(any_database_api, make_unique_name())
    headers = {"Idempotency-Key": make_unique_name()}

    def send_request(api, body):
        return api.post(path, json=body, headers=headers)

    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(send_request, [any_database_api] * 6, [body] * 6))
    assert all(response.is_success for response in responses)
    (location,) = {response.headers["location"] for response in responses}
    assert_problem(send_request(any_database_api, other_body), 422, "idempotency_key_reused")
    other_key = any_database_api.create_key("train")["key"]
    with ApiClient(any_database_api.base_url, other_key) as other_client:
        assert send_request(other_client, body).headers["location"] != location


def test_retry_returns_job_after_dataset_is_deleted(api):
    _, body, _ = build_job_requests(api, make_unique_name())
    request_arguments = {
        "url": "/jobs?wait=60",
        "json": body,
        "headers": {"Idempotency-Key": make_unique_name()},
    }
    job = assert_success(api.post(**request_arguments), 200)
    assert api.delete(f"/datasets/{body['dataset']}").status_code == 204
    assert assert_success(api.post(**request_arguments), 200) == job


def test_rejected_request_does_not_consume_idempotency_key(api):
    _, body, _ = build_job_requests(api, make_unique_name())
    headers = {"Idempotency-Key": make_unique_name()}
    assert_problem(
        api.post("/jobs", json=body | {"target": "z"}, headers=headers), 422, "unknown_column"
    )
    assert_success(api.post("/jobs", json=body, headers=headers), 202)
