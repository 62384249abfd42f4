"""Startup time, idle memory, lookups in a large database, and the propagation of a promotion."""

import sqlite3
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil

from benchmarks.harness import Result, run_server
from benchmarks.latency import CHURN_PATH
from tests.support.client import ApiClient, assert_success
from tests.support.servers import ADMIN_KEY, HTTP_PROCESS, Server

COPY_COUNT = 10_000
PROCESS_COUNT, PROMOTION_COUNT, OBSERVATION_SECONDS = 3, 10, 1.2


def run():
    """Yield the operational results, on a database with COPY_COUNT models and jobs."""
    with run_server() as setup_server:
        job = assert_success(
            setup_server.api.submit_job(
                setup_server.api.upload_dataset(CHURN_PATH), "churned", model="churn"
            )
        )
        setup_server.kill()
        _populate_database(setup_server.directory / "data" / "logitd.sqlite")
        start = time.perf_counter()
        with Server(setup_server.directory, admin_key=ADMIN_KEY) as server:
            yield Result.from_upper_bound(
                "startup, until ready", time.perf_counter() - start, 2, "s"
            )
            server.api.predict("churn", [[3, 80, "monthly", 2]])
            memory_mb = psutil.Process(*server.wait_for_pids(HTTP_PROCESS)).memory_info().rss / 1e6
            yield Result.from_upper_bound("memory of an idle HTTP process", memory_mb, 150, "MB")
            time.sleep(3)
            yield _measure_lookups(server.api, job)
    yield _measure_promotion_lag()


def _populate_database(database_path):
    """Insert COPY_COUNT copies of the only model and job, with numbered names."""
    key_columns_by_table = {
        "models": ("name",),
        "versions": ("model",),
        "artefacts": ("model",),
        "aliases": ("model",),
        "promotions": ("model",),
        "jobs": ("id", "model"),
    }
    counter_sql = (
        f"WITH RECURSIVE copy(n) AS (SELECT 1 UNION SELECT n + 1 FROM copy LIMIT {COPY_COUNT})"
    )
    with closing(sqlite3.connect(database_path)) as connection, connection:
        for table, key_columns in key_columns_by_table.items():
            names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
            changes = {"serial": "NULL"} | {name: f"{name} || n" for name in key_columns}
            values = ", ".join(changes.get(name, name) for name in names)
            connection.execute(
                f"{counter_sql} INSERT INTO {table} SELECT {values} FROM {table}, copy"
            )


def _measure_lookups(api, job):
    """Return the highest median latency among the list and lookup routes."""
    paths = ["/models", "/models?cursor=100", "/jobs", "/jobs?status=failed", "/datasets"]
    paths += [f"/jobs/{job['id']}5000", f"/jobs/{job['id']}5000/history", "/models/churn5000"]
    paths += [f"/models/churn5000/{part}" for part in ("versions", "summary", "promotions")]
    medians = {
        path: statistics.median(
            api.get(path).raise_for_status().elapsed.total_seconds() * 1000 for _ in range(20)
        )
        for path in paths
    }
    print(*(f"  {path}: {median:.1f} ms" for path, median in medians.items()), sep="\n")
    case = f"the slowest of {len(paths)} lists and lookups, with {COPY_COUNT:,} models and jobs"
    return Result.from_upper_bound(case, max(medians.values()), 20, "ms")


def _measure_promotion_lag():
    """Return the longest time from a promotion request to a response by the previous version.

    Any failed prediction fails the benchmark.
    """
    with run_server(f"--workers={PROCESS_COUNT}", "--no-worker") as server:
        name, done, responses, lags = server.api.create_model([0, 1, 1]), threading.Event(), [], []
        server.api.create_model([1, 1, 1], name=name)
        time.sleep(3)

        def predict_until_done(_):
            with ApiClient(server.url, ADMIN_KEY) as api:
                # A new connection per request spreads the requests over all processes.
                api.headers["Connection"] = "close"
                while not done.is_set():
                    response = api.post_predict(name, [[1, 1]])
                    process = response.headers["x-request-id"].partition("-")[0]
                    responses.append(
                        (time.perf_counter(), assert_success(response)["version"], process)
                    )

        with ThreadPoolExecutor(6) as pool:
            clients = pool.map(predict_until_done, range(6))
            for version in [1, 2] * (PROMOTION_COUNT // 2):
                start = time.perf_counter()
                assert_success(
                    server.api.put(f"/models/{name}/aliases/live", json={"version": version})
                )
                time.sleep(OBSERVATION_SECONDS)
                lags += [
                    received_at - start
                    for received_at, served_version, _ in responses[:]
                    if served_version != version
                ]
            done.set()
        list(clients)
    assert len({process for *_, process in responses}) == PROCESS_COUNT
    return Result.from_upper_bound(
        f"a promotion under load reaches {PROCESS_COUNT} processes", max(lags), 1, "s"
    )
