"""The latency from POST /jobs to the first prediction of the new version, on an idle server."""

import statistics
import time
from pathlib import Path

from benchmarks.harness import Result, run_server
from tests.support.client import assert_success

CHURN_PATH = Path(__file__).parents[1] / "examples" / "churn.csv"
JOB_COUNT = 20
IDLE_SECONDS = 5
TARGET_SECONDS = 0.3


def run():
    """Yield the median and maximum latency of JOB_COUNT small jobs."""
    with run_server() as server:
        dataset = server.api.upload_dataset(CHURN_PATH)
        time.sleep(IDLE_SECONDS)
        seconds = [_time_job(server.api, dataset) for _ in range(JOB_COUNT)]
    measured = f"median {statistics.median(seconds):.3f} s, slowest {max(seconds):.3f} s"
    yield Result(
        "1,000-row job, POST to servable",
        measured,
        target=f"{TARGET_SECONDS} s",
        is_met=max(seconds) < TARGET_SECONDS,
    )


def _time_job(api, dataset):
    """Return the seconds to train a version on `dataset` and get a prediction from it."""
    time.sleep(0.1)
    start = time.perf_counter()
    job = assert_success(api.submit_job(dataset, "churned", model="churn"))
    result = assert_success(api.post_predict("churn", [[3, 80, "monthly", 2]]))
    assert result["version"] == job["version"]
    return time.perf_counter() - start
