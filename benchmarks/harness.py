"""Shared benchmark utilities: the server, generated data, timing and results."""

import io
import re
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from tests.support.servers import ADMIN_KEY, Server

REPEAT_COUNT = 3
CORRELATION = 0.9


@dataclass(frozen=True)
class Result:
    """One row of the results table."""

    case: str
    measured: str
    peer: str = ""
    ratio: float | None = None
    target: str = ""
    is_met: bool = True

    @staticmethod
    def from_comparison(case, measured, peer, ratio, min_ratio):
        """Return a result whose `ratio` must reach `min_ratio`; None means no target."""
        return Result(
            case,
            measured,
            peer,
            ratio,
            f"{min_ratio}×" if min_ratio else "",
            ratio >= (min_ratio or 0),
        )

    @staticmethod
    def from_upper_bound(case, value, max_value, unit):
        """Return a result whose `value` must not exceed `max_value`."""
        return Result(
            case,
            f"{float(f'{value:.3g}'):,g} {unit}",
            target=f"{max_value:,} {unit}",
            is_met=value <= max_value,
        )

    def format_row(self):
        """Return the result as a row of a Markdown table."""
        ratio = f"{self.ratio:.1f}×" if self.ratio else ""
        target = self.target + ("" if self.is_met else " MISSED")
        return f"| {self.case} | {self.measured} | {self.peer} | {ratio} | {target} |"


def get_peer_python(name):
    """Return the interpreter of the separate environment that `make bench` builds for `name`."""
    return Path(sys.prefix, "peers", name, "bin", "python")


def get_peak_memory_mb(pids):
    """Return the sum of the peak resident sizes of `pids`, including memory-mapped files."""
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) for status in statuses) * 1024 / 1e6


@contextmanager
def run_server(*arguments, **settings):
    """Yield a running `logitd serve` with a temporary data directory."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(Path(directory), *arguments, admin_key=ADMIN_KEY, **settings) as server,
    ):
        yield server


def make_correlated_data(row_count, feature_count, class_count=2, seed=0):
    """Return x, (rows, features), and labels y drawn from a softmax model.

    Each column has its own scale and offset, and is correlated with the previous one.
    """
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((feature_count, row_count))
    for column in range(1, feature_count):
        x[column] = CORRELATION * x[column - 1] + np.sqrt(1 - CORRELATION**2) * x[column]
    # Half of the true coefficients are zero, so that the lasso has a sparse solution.
    theta = rng.standard_normal((class_count, feature_count)) * (rng.random(feature_count) < 0.5)
    y = (2 * theta @ x / np.sqrt(feature_count) + rng.gumbel(size=(class_count, row_count))).argmax(
        axis=0
    )
    x *= rng.lognormal(0, 1.5, (feature_count, 1))
    x += rng.normal(0, 10, (feature_count, 1))
    return np.ascontiguousarray(x.T), y


def upload_arrays(api, x, y, **extra_columns):
    """Upload `x`, `y` and `extra_columns` as a Parquet file, and return the dataset ID."""
    table = pl.DataFrame(x, schema=[f"x{index}" for index in range(x.shape[1])], orient="row")
    table.with_columns(y=y, **extra_columns).write_parquet(
        buffer := io.BytesIO(), compression="uncompressed"
    )
    return api.upload_dataset(buffer.getvalue())


def time_fastest_job(api, dataset, should_converge=True, **options):
    """Train repeatedly; return the minimum `fit` plus `validation` seconds, and the model."""
    models = [api.train_model(dataset, **options) for _ in range(REPEAT_COUNT)]
    assert all(model["converged"] == should_converge for model in models)
    timings = [api.get(f"/jobs/{model['job']}").json()["seconds"] for model in models]
    return min(timing["fit"] + timing["validation"] for timing in timings), models[-1]
