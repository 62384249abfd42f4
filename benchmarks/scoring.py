"""Scoring a 400 MB CSV file over HTTP, compared with pandas and a scikit-learn pipeline."""

import http.client
import shutil
import time

import numpy as np
import pandas as pd
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.harness import Result, get_peak_memory_mb, make_correlated_data, run_server
from tests.support.servers import ADMIN_KEY

FILE_BYTES = 400_000_000
BATCH_ROWS = 100_000
NUMERIC_NAMES = [f"n{index}" for index in range(20)]
LEVEL_COUNTS = {"plan": 4, "region": 30, "product": 300}
REPEAT_COUNT = 2
TARGET_RATIO = 2
MEMORY_TARGET_MB = 1000
CHUNK_BYTES = 2**20


def run():
    """Yield the time and peak memory of scoring, after checking that the results agree."""
    with run_server() as server:
        source, logitd_output, peer_output = (
            server.directory / f"{name}.csv" for name in ("input", "logitd", "peer")
        )
        _write_file(source)
        training = _make_batch(seed=0).head(20_000)
        model = server.api.train_model(
            server.api.upload_dataset(training.write_csv()), validation=None
        )
        pipeline = _build_pipeline().fit(training.drop("y").to_pandas(), training["y"].to_numpy())
        # The runs are interleaved, so that a temporary slowdown of the machine affects both.
        rounds = [
            (
                _time_call(_score_with_logitd, server, model, source, logitd_output),
                _time_call(_score_with_pandas, pipeline, source, peer_output),
            )
            for _ in range(REPEAT_COUNT)
        ]
        np.testing.assert_allclose(
            *(pl.read_csv(path)["probability"] for path in (logitd_output, peer_output)), atol=1e-5
        )
        peak_mb = max(get_peak_memory_mb([pid]) for pid in server.list_descendants())
    seconds, peer_seconds = map(min, zip(*rounds, strict=True))
    yield Result.from_comparison(
        "400 MB CSV scored to CSV",
        f"{seconds:.1f} s",
        f"{peer_seconds:.1f} s, pandas + scikit-learn",
        peer_seconds / seconds,
        TARGET_RATIO,
    )
    yield Result(
        "400 MB CSV scored, peak memory",
        f"{peak_mb:.0f} MB",
        target=f"{MEMORY_TARGET_MB} MB",
        is_met=peak_mb < MEMORY_TARGET_MB,
    )


def _make_batch(seed):
    """Return BATCH_ROWS labeled rows of numeric and categorical features."""
    x, y = make_correlated_data(BATCH_ROWS, len(NUMERIC_NAMES))
    rng = np.random.default_rng(seed)
    categories = {
        name: f"{name}-" + pl.Series(rng.integers(level_count, size=BATCH_ROWS)).cast(pl.String)
        for name, level_count in LEVEL_COUNTS.items()
    }
    numbers = pl.DataFrame((x + rng.normal(0, 0.01, x.shape)).round(4), NUMERIC_NAMES, orient="row")
    return numbers.with_columns(**categories, y=y)


def _write_file(path):
    """Write at least FILE_BYTES of unlabeled rows to `path` as CSV."""
    with path.open("wb", buffering=0) as file:
        while (size := file.tell()) < FILE_BYTES:
            _make_batch(seed=size + 1).drop("y").write_csv(file, include_header=not size)


def _build_pipeline():
    """Return an unfitted pipeline that is equivalent to logitd's default model."""
    columns = make_column_transformer(
        (StandardScaler(), NUMERIC_NAMES), (OneHotEncoder(), list(LEVEL_COUNTS))
    )
    return make_pipeline(columns, LogisticRegression(solver="newton-cholesky", tol=1e-10))


def _time_call(function, *arguments):
    """Return the seconds that `function(*arguments)` takes."""
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def _score_with_logitd(server, model, source, destination):
    """Stream the file `source` to /predict, and the CSV response to `destination`."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, blocksize=CHUNK_BYTES)
    headers = {
        "Authorization": f"Bearer {ADMIN_KEY}",
        "Accept": "text/csv",
        "Content-Length": source.stat().st_size,
    }
    with source.open("rb") as body, destination.open("wb") as file:
        connection.request("POST", f"/predict?model={model['ref']}", body, headers)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        shutil.copyfileobj(response, file, CHUNK_BYTES)
    connection.close()


def _score_with_pandas(pipeline, source, destination):
    """Score the file `source` with `pipeline`, and write the CSV to `destination`."""
    probabilities = pipeline.predict_proba(pd.read_csv(source))
    labels = pipeline.classes_[probabilities.argmax(axis=1)]
    columns = {
        "label": labels,
        "probability": probabilities[:, 1],
        "0": probabilities[:, 0],
        "1": probabilities[:, 1],
    }
    pd.DataFrame(columns).to_csv(destination, index=False)
