"""Prometheus metrics, the request log and the readiness check."""

import os
import signal
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from service.monitoring.request_recorder import MAX_PREDICTION_SERIES, OTHER_LABEL, RequestRecorder
from tests.support.client import ApiClient, assert_problem, assert_success, make_unique_name
from tests.support.servers import ADMIN_KEY, HTTP_PROCESS, Server, wait_until
from tests.support.tables import make_mixed_table

SECRET_VALUE = "patient-4711"


def test_counters_are_summed_over_processes_and_survive_a_restart(tmp_path):
    def get_on_new_connection(path):
        with ApiClient(server.url) as api:
            return api.get(path)

    def get_counters():
        with ApiClient(server.url) as api:
            return (
                api.get_metric("requests_total", route="/predict", status="200"),
                api.get_metric("request_seconds_count", route="/predict"),
                api.get_metric("predictions_total", model="line", label="1"),
            )

    with Server(tmp_path, "--workers=2", "--no-worker") as server:
        server.api.create_model([0, 1, 1], name="line")
        wait_until(lambda: len(server.wait_for_pids(HTTP_PROCESS)) == 2)
        for stopped_pid in (pids := server.wait_for_pids(HTTP_PROCESS)):
            # With one process stopped, the other handles every request.
            os.kill(stopped_pid, signal.SIGSTOP)
            for x in (1, 1, -1):
                assert_success(get_on_new_connection(f"/predict?model=line&x1={x}&x2=0"))
            os.kill(stopped_pid, signal.SIGCONT)
        wait_until(lambda: get_counters() == (6, 6, 4))
        wait_until(
            lambda: (
                len({record["pid"] for record in server.find_log_records(route="/predict")}) == 2
            )
        )
        os.kill(pids[0], signal.SIGKILL)
        wait_until(lambda: len(set(server.wait_for_pids(HTTP_PROCESS)) - set(pids)) == 1)
        os.kill(pids[1], signal.SIGSTOP)
        wait_until(lambda: get_counters() == (6, 6, 4))


def test_predictions_are_counted_by_label_for_every_format(any_server):
    model = any_server.api.create_model([0, 1, 1], classes=["no", "yes"])
    for _ in range(2):
        any_server.api.predict(model, [[1, 1], [1, 1], [-1, -1]])
    for accept in ("text/csv", "application/json"):
        headers = {"Accept": accept, "Content-Type": "text/csv"}
        any_server.api.post(
            f"/predict?model={model}", content="x1,x2\n1,1\n-1,-1\n", headers=headers
        )
    any_server.api.post_predict(model, [[1, 1], ["x", 1]])
    label_counts = [
        any_server.api.get_metric("predictions_total", model=model, label=label)
        for label in ("no", "yes")
    ]
    assert label_counts == [4, 6]


def test_finished_jobs_are_counted_in_duration_histograms(any_database_api):
    def get_job_count():
        return any_database_api.get_metric("job_seconds_bucket", status="succeeded", le="+Inf")

    count_before = get_job_count()
    any_database_api.train_model(make_mixed_table())
    assert get_job_count() > count_before
    assert any_database_api.get_metric("job_seconds_sum") > 0
    assert (
        any_database_api.get_metric("job_queued_seconds_count", status="succeeded") > count_before
    )


def test_clients_cannot_create_label_values(any_server):
    name = make_unique_name()
    for method, path in [("GET", f"/{name}"), ("GET", f"/models/{name}"), ("PURGE", "/jobs")]:
        any_server.api.request(method, path)
    any_server.api.post_predict(name, [])
    text = any_server.api.get("/metrics").text
    assert name not in text
    assert "PURGE" not in text
    assert 'route="/models/<ref>",status="404"' in text


def test_prediction_series_count_is_bounded(tmp_path):
    recorder = RequestRecorder(tmp_path)
    for index in range(MAX_PREDICTION_SERIES + 50):
        recorder.record_predictions(f"model{index}", ["no", "yes"], {1: 1})
    totals = recorder.collect_totals()
    assert len(totals) == MAX_PREDICTION_SERIES + 1
    assert totals["predictions", OTHER_LABEL, OTHER_LABEL] == 50


def test_request_id_appears_in_the_response_and_the_log(server):
    path = f"/predict?model={server.api.create_model([0, 1, 1])}&x1=1&x2=1"
    provided_id = make_unique_name()
    responses = [
        server.api.get(path, headers={"X-Request-ID": value}) for value in ("", provided_id, '"')
    ]
    request_ids = [response.headers["x-request-id"] for response in responses]
    assert (request_ids[1], len(set(request_ids) - {"", '"'})) == (provided_id, 3)
    for request_id in request_ids:
        (record,) = wait_until(partial(server.find_log_records, request_id=request_id))
        assert record.items() >= {"route": "/predict", "status": 200, "key": "admin"}.items()


@pytest.mark.parametrize("plain_wsgi", [False, True], ids=["serve", "wsgi"])
def test_log_and_500_response_contain_no_key_or_feature_value(tmp_path, plain_wsgi):
    with Server(tmp_path, plain_wsgi=plain_wsgi, admin_key=ADMIN_KEY, log_level="debug") as server:
        api, secret = server.api, server.api.create_key("predict")["key"]
        model, corrupt_model = api.create_model([0, 1, 1]), api.create_model([0, 1, 1])
        api.get(f"/predict?model={model}&x1={SECRET_VALUE}&x2=1")
        api.delete(f"/keys/{secret}")
        api.get("/models", headers={"Authorization": f"Bearer {secret}x"})
        # numpy's error message will contain the value.
        with closing(sqlite3.connect(tmp_path / "data" / "logitd.sqlite")) as database, database:
            statement = (
                "UPDATE versions SET document = json_set(document, '$.theta', ?) WHERE model = ?"
            )
            database.execute(statement, (SECRET_VALUE, corrupt_model))
        request_id = (response := api.post_predict(corrupt_model, [])).headers["x-request-id"]
        assert_problem(response, 500, "internal_error", request_id)
        wait_until(lambda: server.log.count(request_id) == 2)
        assert "builtins.ValueError" in server.log
        assert "service.model.model:" in server.log
        for sensitive_value in (ADMIN_KEY, secret, SECRET_VALUE):
            assert sensitive_value not in server.log + response.text


def test_readiness_fails_when_the_schema_is_newer(tmp_path):
    with Server(tmp_path, "--no-worker") as server:
        with closing(sqlite3.connect(tmp_path / "data" / "logitd.sqlite")) as database, database:
            database.execute("UPDATE alembic_version SET version_num = '9999'")
        assert_problem(server.api.get("/health/ready"), 503, "schema_changed")
