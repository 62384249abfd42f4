"""Plots and dashboard pages of a 1,000,000-row model, and the effect of rendering on /predict."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.harness import Result, make_correlated_data, run_server, upload_arrays
from service.plots.catalog import PLOT_KINDS
from tests.support.client import ApiClient, assert_success
from tests.support.servers import ADMIN_KEY

ROW_COUNT, FEATURE_COUNT = 1_000_000, 50
TARGET_SECONDS = 1
ROUND_COUNT, ROUND_SECONDS = 5, 1
# The limit on the median /predict latency during rendering, as a multiple of the idle median.
MAX_SLOWDOWN = 1.5


def run():
    """Yield the latencies of plots and pages, and the slowdown of predictions."""
    x, y = make_correlated_data(ROW_COUNT, FEATURE_COUNT)
    with run_server() as server:
        api = server.api
        api.train_model(upload_arrays(api, x, y), model="bench", lam=[1, 100])
        plots = [
            f"/models/bench/plots/{kind}.{extension}"
            for kind in PLOT_KINDS
            for extension in ("svg", "png")
        ]
        first_plot = "/models/bench/plots/cost-surface.png?theme=dark"
        yield _measure_slowest(api, "first plot, which starts the renderer process", [first_plot])
        yield _measure_slowest(api, "slowest plot", plots)
        yield _measure_slowest(api, "slowest plot, from the cache", plots)
        yield _measure_slowest(api, "slowest dashboard page", ["/", "/ui/models/bench"])
        yield _measure_prediction_slowdown(server, x[:1].tolist())


def _measure_slowest(api, case, paths):
    """Request each of `paths` once, and return the result for the slowest."""
    seconds, path = max((_time_request(api, path), path) for path in paths)
    return Result(
        f"{ROW_COUNT:,} rows: {case}",
        f"{seconds:.3f} s ({path.removeprefix('/models/bench/plots/')})",
        target=f"{TARGET_SECONDS} s",
        is_met=seconds < TARGET_SECONDS,
    )


def _time_request(api, path):
    """Return the seconds that a successful GET of `path` takes."""
    start = time.perf_counter()
    api.get(path).raise_for_status()
    return time.perf_counter() - start


def _measure_prediction_slowdown(server, rows):
    """Return the latency of /predict while plots are rendered, relative to an idle server.

    Short rounds are interleaved, so that a temporary slowdown of the machine affects both.
    """
    idle, busy, iterations = [], [], itertools.count()
    with ApiClient(server.url, ADMIN_KEY) as viewer, ThreadPoolExecutor(1) as pool:
        for _ in range(ROUND_COUNT):
            idle += _measure_latencies(server.api, rows)
            rendering = pool.submit(
                _render_until_done, viewer, iterations, done := threading.Event()
            )
            try:
                busy += _measure_latencies(server.api, rows)
            finally:
                done.set()
            rendering.result()
    idle_ms, busy_ms = (1000 * np.percentile(latencies, [50, 99]) for latencies in (idle, busy))
    return Result(
        "/predict while plots are rendered, median and p99",
        f"{busy_ms[0]:.2f} and {busy_ms[1]:.2f} ms; idle {idle_ms[0]:.2f} and {idle_ms[1]:.2f} ms",
        target=f"{MAX_SLOWDOWN}× the idle median",
        is_met=busy_ms[0] < MAX_SLOWDOWN * idle_ms[0],
    )


def _render_until_done(api, iterations, done):
    """Request plots continuously until the event `done` is set."""
    while not done.is_set():
        # Each request has a different `iteration`, so none is served from the cache.
        _time_request(
            api, f"/models/bench/plots/decision-boundary.png?iteration={next(iterations)}"
        )


def _measure_latencies(api, rows):
    """Predict `rows` repeatedly for ROUND_SECONDS, and return the seconds of each request."""
    seconds, end = [], time.perf_counter() + ROUND_SECONDS
    while (start := time.perf_counter()) < end:
        assert_success(api.post_predict("bench", rows))
        seconds.append(time.perf_counter() - start)
    return seconds
