"""The limits on the queue, jobs, slow clients and request sizes."""

import json
from contextlib import ExitStack

import pytest

from tests.support.client import assert_problem, assert_success
from tests.support.servers import (
    ADMIN_KEY,
    LOGITD_COMMAND,
    Process,
    Server,
    build_request_head,
    wait_until,
    wait_until_fitting,
)
from tests.support.tables import (
    ENDLESS_JOB_OPTIONS,
    build_columns,
    make_mixed_table,
    make_numeric_data,
)

LIMITS = {
    "queued_jobs": 2,
    "job_seconds": 2,
    "job_memory_mb": 50,
    "waiting_calls": 2,
    "client_seconds": 1,
}


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("limited"), admin_key=ADMIN_KEY, **LIMITS) as server:
        yield server


def read_problem(connection):
    """Read a problem response, close `connection`, and return the status and the error code."""
    with connection, connection.makefile("rb") as file:
        problem = json.loads(file.read().partition(b"\r\n\r\n")[2])
    return problem["status"], problem["code"]


def test_full_queue_and_too_many_waiting_requests_are_rejected(tmp_path):
    with Server(
        tmp_path, "--no-worker", admin_key=ADMIN_KEY, **LIMITS | {"client_seconds": 60}
    ) as server:
        api, dataset = server.api, server.api.upload_dataset(make_mixed_table())
        job = assert_success(api.submit_job(dataset, wait=0))
        with ExitStack() as connections:
            for _ in range(3):
                connections.enter_context(
                    server.connect(build_request_head("GET", f"/jobs/{job['id']}?wait=600"))
                )
            wait_until(lambda: server.find_log_records(status=429))
            assert_problem(api.submit_job(dataset), 429, "too_many_calls", "waiting")
            assert api.get_metric("queue_depth") == 1
        # Disconnecting releases the wait slots.
        wait_until(lambda: api.get("/jobs/absent?wait=1").status_code == 404)
        assert_success(api.submit_job(dataset, wait=0))
        assert_problem(response := api.submit_job(dataset, wait=0), 429, "queue_full", "2 jobs")
        assert response.headers["retry-after"] == "1"
        assert_success(api.post(f"/jobs/{job['id']}/cancel"))
        assert_success(api.submit_job(dataset, wait=0))


def test_timed_out_job_fails_and_keeps_its_history(limited_server):
    job = assert_success(limited_server.api.submit_job(make_mixed_table(), **ENDLESS_JOB_OPTIONS))
    wait_until_fitting(limited_server.api, job)
    finished_job = limited_server.api.get_job(job, wait=60)
    assert (finished_job["status"], finished_job["error"]["code"]) == ("failed", "timed_out")
    assert assert_success(limited_server.api.get(f"/jobs/{job['id']}/history"))["curves"][0]["cost"]


def test_job_with_too_many_terms_is_rejected_at_submission(limited_server):
    response = limited_server.api.submit_job(
        build_columns(*make_numeric_data(100, 11)), polynomial_degree=4
    )
    assert_problem(response, 422, "job_too_large", "1,365 terms", "LOGITD_JOB_MEMORY_MB")


def test_worker_stops_a_job_that_exceeds_the_memory_limit(tmp_path):
    worker = Process([*LOGITD_COMMAND, "worker"], tmp_path, job_memory_mb=1)
    with worker, Server(tmp_path, "--no-worker") as server:
        # θ takes 7 MB, and L-BFGS keeps two more such vectors for each iteration.
        table = build_columns(make_numeric_data(100, 12)[0], [row % 50 for row in range(100)])
        options = {"solver": "lbfgs", "multiclass": "softmax", "polynomial_degree": 6, "wait": 60}
        response = server.api.submit_job(table, **ENDLESS_JOB_OPTIONS | options)
        assert_problem(response, 422, "out_of_memory", "LOGITD_JOB_MEMORY_MB")


@pytest.mark.parametrize(
    "partial_request",
    [
        "GET /health/live HTTP/1.1\r\nHo",
        build_request_head("POST", "/jobs", 9),
        build_request_head("POST", "/datasets", 10**6),
        build_request_head("POST", "/predict", 9),
    ],
    ids=["head", "small body", "upload", "prediction"],
)
def test_stalled_request_times_out(limited_server, partial_request):
    assert read_problem(limited_server.connect(partial_request)) == (408, "request_too_slow")


def test_unused_connection_is_closed(limited_server):
    with limited_server.connect() as connection:
        assert connection.recv(1) == b""


def test_client_that_does_not_read_the_response_is_disconnected(limited_server):
    body = json.dumps(
        {"model": limited_server.api.create_model([0, 1, 1]), "instances": [[1, 2]] * 200_000}
    )
    with limited_server.connect(
        build_request_head("POST", "/predict", len(body)) + body
    ) as connection:

        def is_disconnected():
            try:
                connection.send(b"\n")
            except ConnectionError:
                return True

        wait_until(is_disconnected)


def test_client_timeout_does_not_apply_while_waiting_for_a_job(limited_server):
    job = assert_success(
        limited_server.api.submit_job(make_mixed_table(), **ENDLESS_JOB_OPTIONS | {"wait": 1.8}),
        202,
    )
    limited_server.api.post(f"/jobs/{job['id']}/cancel")


def test_oversized_url_or_headers_are_rejected(limited_server):
    request = build_request_head("GET", "/" + "a" * 70_000)
    assert read_problem(limited_server.connect(request)) == (414, "url_too_long")
    connection = limited_server.connect("GET / HTTP/1.1\r\nCookie: ")
    with connection, pytest.raises(ConnectionError):
        connection.sendall(b"a" * 2**26)
    wait_until(lambda: limited_server.find_log_records(status=431))


def test_slow_uploads_do_not_block_predictions_or_health_checks(server):
    def is_rejected():
        return server.api.post("/datasets", content=b" " * 10**5).status_code == 429

    with ExitStack() as connections:
        for path, length in [("/datasets", 10**6), ("/predict", 10**6), ("/predict", 9)] * 100:
            connections.enter_context(server.connect(build_request_head("POST", path, length)))
        wait_until(lambda: server.find_log_records(route="/datasets", status=429))
        assert is_rejected()
        # An uncached model bypasses the fast path, so it needs a thread.
        assert server.api.predict(server.api.create_model([0, 1, 1]), [[1, 1]])[0]["label"] == 1
        assert_success(server.api.get("/health/ready"))
    wait_until(lambda: not is_rejected())
