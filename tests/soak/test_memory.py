"""Many concurrent memory-intensive requests, alongside health checks and predictions."""

import base64
import gzip
import os
import subprocess
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import orjson
import polars as pl
import psutil
import pytest

from tests.support.client import assert_success, make_unique_name
from tests.support.file_writers import make_image, make_zip, write_to_bytes
from tests.support.servers import ADMIN_KEY, HTTP_PROCESS, Server
from tests.support.tables import build_columns, make_numeric_data

pytestmark = pytest.mark.soak

MAX_HTTP_BYTES = 10**9
LATENCY_TARGET_SECONDS = 0.25
PROBES = ("/health/live", "/health/ready", "/predict?model=m&x1=1&x2=2&x3=3")


def prepare_requests(api, workload_fraction, directory):
    """Create the models and datasets. Return each request's name, status and curl arguments."""
    api.train_model(build_columns(*make_numeric_data()), model="m")
    table = pl.DataFrame(
        build_columns(*make_numeric_data(round(1_000_000 * workload_fraction), 20))
    )
    evaluation_dataset = api.upload_dataset(write_to_bytes(table.write_parquet))
    api.train_model(evaluation_dataset, model="evaluated")
    images = {f"{name}/{index}.png": make_image() for name in "ab" for index in range(4)}
    api.train_model(api.upload_dataset(make_zip(images)), "label", model="images", validation=None)
    for _ in range(round(20 * workload_fraction)):
        api.upload_dataset("1 1:1 99999:1\n0 2:1\n")

    rows = np.random.default_rng(0).normal(size=(round(1_000_000 * workload_fraction), 3)).round(6)
    instances = orjson.dumps(pl.DataFrame(rows, ["x1", "x2", "x3"]).to_dicts())
    records = table.select(pl.all().round(6)).head(round(61 * 2**20 / 305 * workload_fraction))
    row_index = pl.int_range(round(3_000_000 * workload_fraction))
    repeated = pl.select(y=row_index % 2).with_columns(text=pl.lit("lorem ipsum " * 85))
    tiny_images = [{"id": 1, "image": base64.b64encode(make_image()).decode()}] * 100_000

    def build_post_arguments(path, content, *headers):
        (body_path := directory / make_unique_name()).write_bytes(content)
        return [path, "--data-binary", f"@{body_path}", *(f"-H{header}" for header in headers)]

    bomb = gzip.compress(b'{"inputs":[' + b"{}," * 22_000_000 + b"{}]}")
    evaluation = build_post_arguments(
        "/models/evaluated/evaluate", orjson.dumps({"dataset": evaluation_dataset})
    )
    image_body = orjson.dumps(tiny_images)
    return [
        ("gzip", 413, build_post_arguments("/v2/models/m/infer", bomb, "Content-Encoding: gzip")),
        (
            "repeated text",
            201,
            build_post_arguments("/datasets", write_to_bytes(repeated.write_parquet)),
        ),
        *[("instances", 200, build_post_arguments("/predict?model=m", instances))] * 4,
        ("explain", 200, build_post_arguments("/predict?model=m&explain=true", instances)),
        *[("evaluate", 200, evaluation)] * 24,
        ("JSON table", 201, build_post_arguments("/datasets", orjson.dumps(records.to_dicts()))),
        ("list", 200, ["/datasets"]),
        (
            "images as CSV",
            413,
            build_post_arguments("/predict?model=images", image_body, "Accept: text/csv"),
        ),
        (
            "images with keep",
            413,
            build_post_arguments("/predict?model=images&keep=id", image_body),
        ),
    ]


def measure_memory(processes):
    """Return the total resident bytes of those of `processes` that still exist."""
    total_bytes = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total_bytes += process.memory_info().rss
    return total_bytes


def test_memory_stays_bounded_and_probes_succeed_under_heavy_requests(tmp_path, workload_fraction):
    def send_request(path, *options):
        # Run curl at low priority, because real clients do not compete for the server's CPU.
        command = ["nice", "curl", "-sS", "-o", os.devnull, "-w", "%{http_code}", *options]
        return int(
            subprocess.check_output([*command, "--oauth2-bearer", ADMIN_KEY, server.url + path])
        )

    with Server(tmp_path, admin_key=ADMIN_KEY) as server:
        requests = prepare_requests(server.api, workload_fraction, tmp_path)
        (process,) = map(psutil.Process, server.wait_for_pids(HTTP_PROCESS))
        latencies, http_process_sizes, total_sizes = defaultdict(list), [], []
        assert_success(server.api.get(PROBES[-1]))
        started = time.perf_counter()
        with ThreadPoolExecutor(len(requests)) as pool:
            futures = [pool.submit(send_request, *arguments) for _, _, arguments in requests]
            while not all(future.done() for future in futures):
                for path in PROBES:
                    start = time.perf_counter()
                    assert_success(server.api.get(path))
                    latencies[path].append(time.perf_counter() - start)
                http_process_sizes.append(measure_memory([process]))
                total_sizes.append(http_process_sizes[-1] + measure_memory(process.children()))
                time.sleep(0.02)
    print(f"{len(requests)} requests took {time.perf_counter() - started:.0f} s.")
    print(
        f"Peak: {max(http_process_sizes) / 1e6:.0f} MB; "
        f"with children, {max(total_sizes) / 1e6:.0f} MB."
    )
    for path, seconds in latencies.items():
        # Latency is reported but not asserted, because it is noisy on a shared machine.
        outcome = "met" if max(seconds) < LATENCY_TARGET_SECONDS else "MISSED"
        print(
            f"{path}: at most {max(seconds) * 1000:.0f} ms of {len(seconds)} requests; {outcome}."
        )
    names = [name for name, _, _ in requests]
    statuses = Counter(zip(names, (future.result() for future in futures), strict=True))
    assert statuses == Counter((name, status) for name, status, _ in requests)
    assert max(http_process_sizes) < MAX_HTTP_BYTES
