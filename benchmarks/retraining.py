"""The overhead of the promotion checks in a job on a large table."""

import statistics

import numpy as np

from benchmarks.harness import Result, make_correlated_data, run_server, upload_arrays
from tests.support.client import assert_success, make_unique_name

ROW_COUNT, COLUMN_COUNT, REPEAT_COUNT = 1_000_000, 50, 9


def run():
    """Yield the overhead, alternating first versions with versions that replace a live one."""
    x, y = make_correlated_data(2 * ROW_COUNT, COLUMN_COUNT)
    with run_server() as server:
        api = server.api
        datasets = [
            upload_arrays(api, *half) for half in zip(np.split(x, 2), np.split(y, 2), strict=True)
        ]
        name, unchecked, checked = api.train_model(datasets[1])["name"], [], []
        for index in range(REPEAT_COUNT):
            dataset = datasets[index % 2]
            unchecked.append(
                assert_success(api.submit_job(dataset, model=make_unique_name()))["seconds"]
            )
            job = assert_success(api.submit_job(dataset, model=name))
            assert job["live"]
            assert not any("Not applicable" in check["message"] for check in job["checks"])
            checked.append(job["seconds"])
    # A first version also profiles its rows for later checks, which counts as overhead.
    baseline = statistics.median(seconds["total"] - seconds["checks"] for seconds in unchecked)
    total = statistics.median(seconds["total"] for seconds in checked)
    stage = statistics.median(seconds["checks"] for seconds in checked)
    print(f"  without checks {baseline:.3f} s; with them {total:.3f} s, {stage:.3f} s in `checks`")
    case = f"overhead of the promotion checks in a job on {ROW_COUNT:,} × {COLUMN_COUNT}"
    yield Result.from_upper_bound(case, 100 * (total / baseline - 1), 10, "%")
