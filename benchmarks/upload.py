"""Uploading a large CSV file: the time until the dataset is stored, and the peak memory."""

import tempfile
import time
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from polars.testing import assert_frame_equal

from benchmarks.harness import Result, get_peak_memory_mb, run_server
from tests.support.client import assert_success

FILE_MB = 400
CHUNK_ROWS = 50_000
REPEAT_COUNT = 2
MAX_MEMORY_MB = 1000
# The peak memory of identical uploads varies by about this factor.
MEMORY_NOISE_FACTOR = 1.1


def run():
    """Yield the upload time compared with pandas, and the peak memory at two file sizes."""
    header, chunk = _make_table().write_csv().encode().split(b"\n", 1)
    header, chunk_count = header + b"\n", round(FILE_MB * 1e6 / len(chunk))
    row_count = chunk_count * CHUNK_ROWS
    with (
        tempfile.TemporaryDirectory() as directory,
        run_server("--workers=1", "--no-worker") as server,
    ):
        source, peer_output = Path(directory, "table.csv"), Path(directory, "table.parquet")
        source.write_bytes(header + chunk * chunk_count)
        server.api.upload_dataset(header + chunk)
        # The runs are interleaved, so that a temporary slowdown of the machine affects both.
        timings = [
            (
                _time_upload(server, header, chunk, chunk_count, "timed"),
                _time_pandas_conversion(source, peer_output),
            )
            for _ in range(REPEAT_COUNT)
        ]
        peak_mb = _get_server_peak_mb(server)
        dataset_id = assert_success(server.api.get("/datasets/timed"))["id"]
        stored_table = pl.read_parquet(next(server.directory.rglob(f"{dataset_id}.parquet")))
        assert_frame_equal(stored_table, pl.read_parquet(peer_output), rel_tol=1e-12)
    seconds, peer_seconds = map(min, zip(*timings, strict=True))
    yield Result.from_comparison(
        f"Upload a {FILE_MB} MB CSV, {row_count:,} rows",
        f"{seconds:.1f} s",
        f"{peer_seconds:.1f} s, pandas",
        peer_seconds / seconds,
        1,
    )
    yield Result("Peak memory", f"{peak_mb:,.0f} MB", target="1 GB", is_met=peak_mb < MAX_MEMORY_MB)
    with run_server("--workers=1", "--no-worker") as server:
        seconds = _time_upload(server, header, chunk, 10 * chunk_count, "large")
        large_peak_mb = _get_server_peak_mb(server)
    yield Result(
        "Peak memory at ten times the rows",
        f"{large_peak_mb:,.0f} MB, in {seconds:.0f} s",
        target=f"no more, within {MEMORY_NOISE_FACTOR - 1:.0%}",
        is_met=large_peak_mb <= MEMORY_NOISE_FACTOR * peak_mb,
    )


def _make_table():
    """Return CHUNK_ROWS rows of float, integer and categorical columns."""
    rng = np.random.default_rng(0)
    columns = {
        f"x{index}": rng.normal(0, 10 ** (index % 4), CHUNK_ROWS).round(5) for index in range(14)
    }
    columns |= {f"n{index}": rng.integers(0, 10 ** (index + 2), CHUNK_ROWS) for index in range(3)}
    for level_count in (3, 20, 500):
        columns[f"c{level_count}"] = rng.choice(
            [f"level{index}" for index in range(level_count)], CHUNK_ROWS
        )
    return pl.DataFrame(columns | {"y": rng.integers(0, 2, CHUNK_ROWS)})


def _time_upload(server, header, chunk, chunk_count, name):
    """Return the seconds to upload `header` followed by `chunk_count` copies of `chunk`."""
    start = time.perf_counter()
    response = server.api.post(
        "/datasets",
        params={"name": name},
        content=chain([header], repeat(chunk, chunk_count)),
        headers={"Content-Length": str(len(header) + chunk_count * len(chunk))},
        timeout=600,
    )
    assert assert_success(response)["rows"] == chunk_count * CHUNK_ROWS
    return time.perf_counter() - start


def _time_pandas_conversion(source, destination):
    """Return the seconds that pandas takes to convert the CSV `source` to Parquet."""
    start = time.perf_counter()
    pd.read_csv(source).to_parquet(destination)
    return time.perf_counter() - start


def _get_server_peak_mb(server):
    """Return the peak memory of all of the server's processes together."""
    return get_peak_memory_mb([server.process.pid, *server.list_descendants()])
