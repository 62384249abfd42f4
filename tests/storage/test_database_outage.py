"""Behavior while Postgres is down or unresponsive."""

import os
import signal

import pytest

from tests.support.client import ApiClient, assert_problem, assert_success
from tests.support.postgres import PASSWORD, PostgresServer
from tests.support.servers import ADMIN_KEY, HTTP_PROCESS, Server, wait_until, wait_until_fitting
from tests.support.tables import SLOW_JOB_OPTIONS, make_mixed_table


@pytest.fixture
def postgres():
    with PostgresServer() as running:
        yield running


def assert_unavailable(response):
    assert_problem(response, 503, "database_unavailable")
    assert response.headers["retry-after"] == "1"


def test_cached_models_are_served_during_outage_and_service_recovers(tmp_path, postgres):
    with Server(tmp_path, admin_key=ADMIN_KEY, database_url=postgres.url) as server:
        api = server.api
        cached, other = api.create_model([0, 1, 1]), api.create_model([0, 1, 1])
        with ApiClient(server.url, api.create_key("predict")["key"]) as client:
            before = client.predict(cached, [[1, 2]])
            # A change to another model must not evict this one from the cache.
            api.create_model([1, 1, 1], name=other)
            job = wait_until_fitting(
                api, assert_success(api.submit_job(make_mixed_table(), **SLOW_JOB_OPTIONS))
            )
            postgres.stop()
            assert client.predict(cached, [[1, 2]]) == before
            assert_problem(client.get("/jobs"), 403, "scope_too_small")
        for response in (
            api.post_predict(other, []),
            api.get("/models"),
            api.get("/health/ready"),
            api.post("/datasets", json=[{"x": 1}, {"x": 2}]),
        ):
            assert_unavailable(response)
        assert_success(api.get("/health/live"))
        assert "logitd_database_up 0.0" in api.get("/metrics").text

        # A process that starts during the outage has no cached keys, so it cannot authenticate
        # requests.
        os.kill(server.wait_for_pids(HTTP_PROCESS)[0], signal.SIGKILL)
        api.close()
        with ApiClient(server.url, ADMIN_KEY) as api:
            assert_unavailable(api.post_predict(cached, []))
            postgres.start()
            wait_until(lambda: api.get("/health/ready").is_success)
            finished_job = api.get_job(job, wait=60)
            assert (finished_job["status"], finished_job["attempts"]) == ("succeeded", 1)
            assert api.predict(cached, [[1, 2]]) == before
            assert api.get_metric("database_up") == 1
        assert PASSWORD not in server.log


def test_cache_expires_after_stale_seconds_if_database_hangs(tmp_path, postgres):
    with Server(tmp_path, "--no-worker", database_url=postgres.url, stale_seconds=6) as server:
        api = server.api
        assert_success(api.post_predict(model := api.create_model([0, 1, 1]), []))
        postgres.suspend()
        assert_success(api.post_predict(model, []))
        assert_unavailable(api.get("/health/ready"))
        wait_until(lambda: not api.post_predict(model, []).is_success)
        assert_unavailable(api.post_predict(model, []))
        assert_unavailable(api.get("/jobs"))
        assert_success(api.get("/health/live"))
        postgres.resume()
        wait_until(lambda: api.post_predict(model, []).is_success)
