"""Large tables with each engine: in memory, streamed from disk, and on Dask."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.fitting import compute_cost, is_near_optimum
from benchmarks.harness import (
    Result,
    get_peak_memory_mb,
    get_peer_python,
    make_correlated_data,
    run_server,
    upload_arrays,
)
from benchmarks.peer_timing import standardize
from tests.support.client import assert_success
from tests.support.clusters import run_dask_cluster
from tests.support.servers import TRAINER_PROCESS, WORKER_PROCESS

ROW_COUNT, FEATURE_COUNT, COPY_COUNT = 1_000_000, 50, 20
BUDGET_MB = 1024
DASK_ROW_COUNT = 2_000_000


def run_streaming():
    """Yield the peak memory of in-memory and streamed jobs, and their relative time per row."""
    x, y = make_correlated_data(ROW_COUNT, FEATURE_COUNT)
    with run_server(job_memory_mb=BUDGET_MB) as server:
        api = server.api
        api.train_model(upload_arrays(api, x[:1000], y[:1000]))
        dataset, idle_mb = upload_arrays(api, x, y), _get_worker_peak_mb(server)
        in_memory_seconds, model = _time_job(api, dataset)
        assert model["options"]["engine"] == "local"
        growth = (_get_worker_peak_mb(server) - idle_mb) * 1e6 / x.nbytes
        yield Result.from_upper_bound(
            "in-memory fit: peak over the idle worker", growth, 1.5, "× the matrix"
        )
        in_memory_seconds = min(in_memory_seconds, *(_time_job(api, dataset)[0] for _ in range(2)))

        # λ scales with the row count, so that J has the same minimum.
        seconds, streamed = _time_job(api, _upload_copies(api, x, y), lam=COPY_COUNT)
        assert streamed["options"]["engine"] == "streamed"
        assert abs(streamed["cost"] / model["cost"] - 1) < 1e-9
        case = f"streamed job, {COPY_COUNT * ROW_COUNT:,} × {FEATURE_COUNT}"
        print(
            f"{case}: {seconds:.1f} s; {ROW_COUNT:,} rows in memory: {in_memory_seconds:.2f} s",
            flush=True,
        )
        yield Result.from_upper_bound(
            f"{case}: the worker's peak", _get_worker_peak_mb(server), 1500, "MB"
        )
        slowdown = seconds / COPY_COUNT / in_memory_seconds
        yield Result.from_upper_bound(
            f"{case}: {seconds:.0f} s, time per row", slowdown, 3, "× in memory"
        )


def run_dask():
    """Yield the time of a fit on two Dask workers, compared with dask-ml."""
    x, y = make_correlated_data(DASK_ROW_COUNT, FEATURE_COUNT)
    with tempfile.TemporaryDirectory() as name:
        with (
            run_dask_cluster(directory := Path(name)) as (address, _),
            run_server(dask_scheduler=address) as server,
        ):
            dataset = upload_arrays(server.api, x, y)
            jobs = [
                _time_job(server.api, dataset, engine="dask", validation=None) for _ in range(3)
            ]
            timings = [server.api.get_job({"id": model["job"]})["seconds"] for _, model in jobs]
            seconds, model = min(timing["fit"] for timing in timings), jobs[0][1]
        np.save(directory / "x.npy", x)
        np.save(directory / "y.npy", y)
        scaled, python = standardize(x), get_peer_python("dask-ml")
        with run_dask_cluster(directory, python=python) as (address, _):
            script = Path(__file__).with_name("peer_dask.py")
            with subprocess.Popen(
                [python, script, address, directory], stdout=subprocess.PIPE
            ) as peer:
                fits = [json.loads(line) for line in peer.stdout]
    accurate = [
        fit for fit in fits if is_near_optimum(compute_cost(scaled, y, fit["theta"]), model)
    ]
    print(
        *(f"  {fit['name']}: {fit['seconds']:.1f} s, {fit in accurate}" for fit in fits), sep="\n"
    )
    best = min(accurate, key=lambda fit: fit["seconds"])
    yield Result.from_comparison(
        f"fit {DASK_ROW_COUNT:,} × {FEATURE_COUNT} on two Dask workers",
        f"{seconds:.2f} s",
        f"{best['seconds']:.2f} s, dask-ml {best['name']}",
        best["seconds"] / seconds,
        3,
    )


def _time_job(api, dataset, **options):
    """Train on `dataset`; return the job's seconds excluding the queue, and the model."""
    job = api.get_job(assert_success(api.submit_job(dataset, wait=0, **options)), wait=110)
    assert job["status"] == "succeeded", job
    print(" ", job["seconds"], flush=True)
    model = assert_success(api.get(f"/models/{job['model']}"))
    return job["seconds"]["total"] - job["seconds"]["queued"], model


def _upload_copies(api, x, y):
    """Upload COPY_COUNT copies of the rows as one dataset, and return its ID."""
    table = pl.DataFrame(x, schema=[f"x{index}" for index in range(FEATURE_COUNT)], orient="row")
    with tempfile.NamedTemporaryFile() as file:
        pl.concat([table.with_columns(y=y).lazy()] * COPY_COUNT).sink_parquet(
            file.name, compression="uncompressed"
        )
        return assert_success(api.post("/datasets", content=file.file, timeout=1200))["id"]


def _get_worker_peak_mb(server):
    """Return the peak memory of the worker and its trainer process together."""
    return get_peak_memory_mb(
        server.wait_for_pids(WORKER_PROCESS) + server.wait_for_pids(TRAINER_PROCESS)
    )
