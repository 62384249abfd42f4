"""Predictions under load, while versions change and while the service is busy."""

import json
import math
import re
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.support.client import assert_success, get_theta
from tests.support.servers import (
    ADMIN_KEY,
    HTTP_PROCESS,
    Server,
    build_request_head,
    wait_until_fitting,
)
from tests.support.tables import ENDLESS_JOB_OPTIONS, build_columns, make_numeric_data

pytestmark = pytest.mark.soak

PREDICTION_COUNT, CONNECTION_COUNT, LARGE_ROW_COUNT = 1_000_000, 200, 500_000
PREDICT_PATH = "/predict?model=m&x1=1&x2=2&x3=3"
MAX_GROWTH_BYTES = 10 * 2**20
P99_TARGET_SECONDS = 0.05


def run_wrk(wrk, server):
    """Run wrk for two seconds, and return the count of each distinct response body."""
    command = [
        wrk,
        "-t1",
        "-c16",
        "-d2s",
        "--timeout=30s",
        "-H",
        f"Authorization: Bearer {ADMIN_KEY}",
    ]
    script = Path(__file__).with_name("count_responses.lua")
    report = subprocess.check_output([*command, "-s", script, server.url + PREDICT_PATH], text=True)
    assert not re.search("Non-2xx|Socket errors", report), report
    return {
        body: int(frequency) for frequency, body in re.findall(r"response (\d+) 200 (.*)", report)
    }


def test_predictions_stay_consistent_and_memory_stays_flat_during_promotions(
    tmp_path, postgres, workload_fraction, wrk
):
    def train_version():
        seed = next(seeds)
        model = api.train_model(
            build_columns(*make_numeric_data(seed=seed)), model="m", promote="always"
        )
        thetas[model["version"]] = get_theta(model)

    def change_live_version():
        while not stop_event.wait(0.1):
            train_version()
            body = {"version": max(thetas) // 2 + 1}
            assert_success(api.put("/models/m/aliases/live", json=body))

    def measure_memory():
        return sum(
            psutil.Process(pid).memory_info().rss for pid in server.wait_for_pids(HTTP_PROCESS)
        )

    settings = {"admin_key": ADMIN_KEY, "database_url": postgres and postgres.url}
    with Server(tmp_path, **settings) as server, ThreadPoolExecutor(1) as pool:
        api, stop_event, seeds, thetas = server.api, threading.Event(), count(), {}
        train_version()
        future, response_counts, memory_samples = pool.submit(change_live_version), Counter(), []
        try:
            while (
                response_counts.total() < PREDICTION_COUNT * workload_fraction
                or len(memory_samples) < 4
            ):
                response_counts.update(run_wrk(wrk, server))
                memory_samples.append(measure_memory())
        finally:
            stop_event.set()
        future.result()
        assert api.get_metric("predictions_total", model="m") >= response_counts.total()
    for response in map(json.loads, response_counts):
        expected = 1 / (1 + math.exp(-np.dot(thetas[response["version"]], [1, 1, 2, 3])))
        assert response["predictions"][0]["probability"] == pytest.approx(expected, abs=1e-12)
    assert len(response_counts) > 5
    # The first half warms up the allocators and the threads.
    halfway_bytes, final_bytes = memory_samples[len(memory_samples) // 2], memory_samples[-1]
    print(f"{response_counts.total():,} predictions from {len(response_counts)} versions.")
    print(f"{halfway_bytes / 2**20:.0f} MB halfway, {final_bytes / 2**20:.0f} MB at the end.")
    assert final_bytes - halfway_bytes < MAX_GROWTH_BYTES


def test_predictions_and_health_checks_succeed_with_idle_connections_and_large_job(
    tmp_path, postgres, workload_fraction
):
    settings = {
        "admin_key": ADMIN_KEY,
        "database_url": postgres and postgres.url,
        "client_seconds": 600,
    }
    with Server(tmp_path, **settings) as server, ExitStack() as connections:
        api = server.api
        api.train_model(build_columns(*make_numeric_data()), model="m")
        table = build_columns(*make_numeric_data(round(LARGE_ROW_COUNT * workload_fraction), 50))
        job = wait_until_fitting(api, assert_success(api.submit_job(table, **ENDLESS_JOB_OPTIONS)))
        for _ in range(CONNECTION_COUNT):
            connections.enter_context(
                server.connect(build_request_head("GET", f"/jobs/{job['id']}?wait=600"))
            )
            connections.enter_context(server.connect())
        for path in (PREDICT_PATH, "/health/live", "/health/ready"):
            latencies = []
            for _ in range(round(2000 * workload_fraction)):
                start = time.perf_counter()
                assert_success(api.get(path))
                latencies.append(time.perf_counter() - start)
                time.sleep(0.002)
            # Latency is reported but not asserted, because it is noisy on a shared machine.
            p99 = np.quantile(latencies, 0.99)
            outcome = "met" if p99 < P99_TARGET_SECONDS else "MISSED"
            print(f"{path}: p99 {p99 * 1000:.1f} ms; {P99_TARGET_SECONDS * 1000:.0f} ms {outcome}.")
        assert api.get_job(job)["status"] == "running"
