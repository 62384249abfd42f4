"""Concurrent training while processes are killed at random and Postgres crashes."""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import polars as pl
import pytest

from tests.support.client import assert_success, get_theta
from tests.support.servers import (
    ADMIN_KEY,
    HTTP_PROCESS,
    LOGITD_COMMAND,
    TRAINER_PROCESS,
    Process,
    Server,
)
from tests.support.tables import build_columns, make_numeric_data

pytestmark = pytest.mark.soak

JOB_COUNT, CLIENT_COUNT, WORKER_COUNT, MODEL_COUNT, ROW_COUNT = 200, 16, 3, 5, 300
JOB_OPTIONS = {
    "solver": "gradient_descent",
    "tolerance": 0,
    "max_iterations": 4000,
    "validation": None,
}
RETRY_TIMEOUT_SECONDS = 600
# A server that takes longer than this to start gets proportionally fewer faults.
FAST_STARTUP_SECONDS = 2


def request_with_retry(api, method, path, idempotency_key=None, **request_options):
    """Send a request, retrying on transport errors and 503, and return its JSON."""
    deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
    headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            response = api.request(method, path, headers=headers, **request_options)
            if response.status_code != 503:
                return assert_success(response)
        time.sleep(0.2)
    pytest.fail(f"{method} {path} got no response within {RETRY_TIMEOUT_SECONDS} s")


def make_table(job_index):
    """Return the deterministic training table of the job `job_index`."""
    return pl.DataFrame(build_columns(*make_numeric_data(ROW_COUNT, seed=job_index)))


def run_job(api, job_index):
    """Upload a table, submit its job, and return the job once it has finished."""
    content, idempotency_key = make_table(job_index).write_csv(), str(job_index)
    dataset = request_with_retry(
        api, "POST", f"/datasets?name=d{job_index}", idempotency_key, content=content
    )
    body = {
        "dataset": dataset["id"],
        "target": "y",
        "model": f"m{job_index % MODEL_COUNT}",
        **JOB_OPTIONS,
    }
    job = request_with_retry(api, "POST", "/jobs", idempotency_key, json=body)
    while job["status"] in ("queued", "running"):
        job = request_with_retry(api, "GET", f"/jobs/{job['id']}?wait=30")
    return job


class FaultInjector:
    """Kills the server's processes and stops Postgres at random intervals."""

    def __init__(self, server, start_worker, postgres, startup_seconds):
        # Killing processes faster than they can restart would prevent all progress.
        self._interval_scale = max(startup_seconds / FAST_STARTUP_SECONDS, 1)
        self._server, self._start_worker, self._postgres = server, start_worker, postgres
        self._workers = [start_worker() for _ in range(WORKER_COUNT)]
        self._random = random.Random(0)
        self.fault_counts, self.stop_event = Counter(), threading.Event()

    def run(self):
        """Inject a fault every 1 to 3 seconds, or less often on a slow machine, until stopped."""
        faults = [self.kill_worker, self.kill_trainer, self.kill_http_process]
        while not self.stop_event.wait(self._random.uniform(1, 3) * self._interval_scale):
            # Inject each fault once, the Postgres outage early, before choosing at random.
            initial_faults = [
                self.kill_http_process,
                *[self.restart_database] * bool(self._postgres),
                self.kill_worker,
                self.kill_trainer,
            ]
            fault = next(
                iter(initial_faults[self.fault_counts.total() :]), None
            ) or self._random.choice(faults)
            with suppress(ProcessLookupError):
                fault()
            self.fault_counts[fault.__name__] += 1

    def kill_worker(self):
        """Kill a random worker, and start a replacement."""
        self._workers.pop(self._random.randrange(WORKER_COUNT)).process.kill()
        self._workers.append(self._start_worker())

    def kill_trainer(self):
        """Kill the trainer process of a random worker."""
        os.kill(
            self._random.choice(self._workers).wait_for_pids(TRAINER_PROCESS)[0], signal.SIGKILL
        )

    def kill_http_process(self):
        """Kill a random HTTP process."""
        os.kill(self._random.choice(self._server.wait_for_pids(HTTP_PROCESS)), signal.SIGKILL)

    def restart_database(self):
        """Stop Postgres for two seconds."""
        self._postgres.stop()
        time.sleep(2)
        self._postgres.start()


def test_accepted_jobs_finish_once_and_acknowledged_data_survives_faults(
    tmp_path, postgres, workload_fraction
):
    settings = {"admin_key": ADMIN_KEY, "database_url": postgres and postgres.url}
    with ExitStack() as stack, ThreadPoolExecutor(CLIENT_COUNT + 1) as pool:
        start_time = time.monotonic()
        server = stack.enter_context(Server(tmp_path, "--workers=2", "--no-worker", **settings))
        injector = FaultInjector(
            server,
            lambda: stack.enter_context(Process([*LOGITD_COMMAND, "worker"], tmp_path, **settings)),
            postgres,
            startup_seconds=time.monotonic() - start_time,
        )
        api = server.api
        injection = pool.submit(injector.run)
        job_count = round(JOB_COUNT * workload_fraction)
        try:
            jobs = list(pool.map(run_job, [api] * job_count, range(job_count)))
        finally:
            injector.stop_event.set()
        injection.result()
        assert injector.fault_counts

        def list_items(path):
            return request_with_retry(api, "GET", f"{path}?limit=10000")["items"]

        assert sorted(list_items("/jobs"), key=str) == sorted(jobs, key=str)
        assert len(list_items("/datasets")) == job_count
        succeeded = [job for job in jobs if job["status"] == "succeeded"]
        # Random faults can kill the same job's process three times.
        assert all(job in succeeded or job["error"]["code"] == "worker_died" for job in jobs)
        assert len(succeeded) > 0.9 * job_count
        versions = [
            version
            for model_index in range(MODEL_COUNT)
            for version in list_items(f"/models/m{model_index}/versions")
        ]
        assert sorted((version["job"], version["version"]) for version in versions) == sorted(
            (job["id"], job["version"]) for job in succeeded
        )
        for job_index, job in enumerate(jobs):
            rows = list_items(f"/datasets/{job['dataset']}/rows")
            assert rows == make_table(job_index).to_dicts()
            if job in succeeded:
                assert_complete_fit(api, f"{job['model']}:{job['version']}", job["dataset"])
        assert not [
            record
            for record in server.find_log_records(message="request")
            if record["status"] == 500
        ]
    retried_count = sum(job["attempts"] > 1 for job in jobs)
    print(
        f"{len(succeeded)} of {job_count} jobs succeeded, {retried_count} after a retry. "
        f"{dict(injector.fault_counts)}"
    )


def assert_complete_fit(api, reference, dataset):
    """Assert that the version `reference` is a complete fit of `dataset`."""
    model = request_with_retry(api, "GET", f"/models/{reference}")
    (curve,) = request_with_retry(api, "GET", f"/models/{reference}/history")["curves"]
    scores = request_with_retry(
        api, "POST", f"/models/{reference}/evaluate", json={"dataset": dataset}
    )
    assert (len(get_theta(model)), curve["iteration"][-1]) == (4, JOB_OPTIONS["max_iterations"])
    assert scores["log_loss"] == pytest.approx(model["metrics"]["training"]["log_loss"], rel=1e-12)
