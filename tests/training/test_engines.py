"""The local, streamed and Dask engines produce the same model."""

import numpy as np
import pytest

from tests.support.client import assert_problem, assert_success, get_theta, get_warning_codes
from tests.support.clusters import run_dask_cluster
from tests.support.servers import ADMIN_KEY, Server, find_free_port, wait_until_fitting
from tests.support.tables import (
    ENDLESS_JOB_OPTIONS,
    build_columns,
    make_mixed_table,
    make_numeric_data,
)

# Small enough that each table is split into several partitions.
BUDGET_MB = 1
ROW_COUNT = 4000


def make_sorted_mixed_table():
    """Return a table with numbers, categories, dates, text and weights, sorted by label.

    One row range is unlabeled, so some partitions lack a class and some have no usable rows.
    """
    table, random = make_mixed_table(ROW_COUNT), np.random.default_rng(1)
    words = np.array(["late", "refund", "thanks", "happy", "slow", "again", "call"])
    table["note"] = [
        " ".join(random.choice(words, 4)) + f" n{row % 900}" for row in range(ROW_COUNT)
    ]
    table["joined"] = random.integers(19_000, 19_700, ROW_COUNT).astype("datetime64[D]").astype(str)
    table["stamp"] = 1.7e9 + random.normal(size=ROW_COUNT)
    table["w"] = random.integers(0, 4, ROW_COUNT)
    order = np.argsort(table["y"], kind="stable")
    table = {name: np.array(values, object)[order].tolist() for name, values in table.items()}
    table["y"][500:1500] = [None] * 1000
    return table


def make_separated_table():
    """Return a table whose column `flag` quasi-completely separates the classes."""
    x, y = make_numeric_data(ROW_COUNT, 22)
    return build_columns(x, y, flag=y * (np.arange(ROW_COUNT) % 50 == 0))


TABLE_FACTORIES = {
    "binary": lambda: build_columns(*make_numeric_data(ROW_COUNT, 22)),
    "classes": lambda: build_columns(*make_numeric_data(ROW_COUNT, 22, class_count=4)),
    # Firth's intervals take several fits per term, and each pass on Dask has a fixed overhead.
    "narrow": lambda: build_columns(*make_numeric_data(4 * ROW_COUNT, 3)),
    "mixed": make_sorted_mixed_table,
    "separated": make_separated_table,
    "counts": lambda: {
        "dose": np.arange(16_000) % 7,
        "y": np.arange(16_000) % 49 > 20,
        "w": np.arange(16_000) % 5,
    },
}
NO_TEXT_OR_WEIGHT = {"exclude": ["note", "w"]}
JOBS = {
    "binary": ("binary", {}),
    "inference": ("binary", {"lam": 0, "threshold": "best_f1"}),
    "firth": ("narrow", {"firth": True, "validation": None}),
    "one-vs-all": ("classes", {"class_weight": "balanced"}),
    "softmax": ("classes", {"multiclass": "softmax", "validation": None}),
    "mixed": ("mixed", {"weight": "w", "lam": 1, "types": {"note": "text"}, "validation": None}),
    "search": (
        "mixed",
        NO_TEXT_OR_WEIGHT | {"lam": [1, 50], "select_by": "auc", "validation": {"folds": 2}},
    ),
    "groups": (
        "mixed",
        NO_TEXT_OR_WEIGHT | {"validation": {"group": "note"}, "threshold": "best_f1"},
    ),
    "periods": ("mixed", NO_TEXT_OR_WEIGHT | {"validation": {"time": "joined", "folds": 2}}),
    "counts": ("counts", {"weight": "w", "lam": [1, 50]}),
    "duplicates": ("mixed", {"exclude": ["note"], "weight": "w"}),
    "drop": (
        "mixed",
        NO_TEXT_OR_WEIGHT
        | {"missing": "drop", "lam": 0, "polynomial_degree": 3, "validation": None},
    ),
}


@pytest.fixture(scope="module")
def dask_cluster(tmp_path_factory):
    """Yield the scheduler address and the worker processes of a local Dask cluster."""
    with run_dask_cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def low_memory_server(tmp_path_factory, dask_cluster):
    """Yield a server with a job memory limit of BUDGET_MB and every table uploaded."""
    settings = {
        "admin_key": ADMIN_KEY,
        "job_memory_mb": BUDGET_MB,
        "dask_scheduler": dask_cluster[0],
    }
    with Server(tmp_path_factory.mktemp("small"), **settings) as server:
        for name, make_table in TABLE_FACTORIES.items():
            server.api.upload_dataset(make_table(), name=name)
        yield server


def assert_close(actual, expected):
    """Assert that two JSON values are equal, comparing floats approximately."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for name in expected:
            assert_close(actual[name], expected[name])
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-5)
    else:
        assert actual == expected


@pytest.mark.parametrize("job", JOBS)
def test_engines_produce_same_model(api, low_memory_server, job):
    name, options = JOBS[job]
    local = api.train_model(TABLE_FACTORIES[name](), **options)
    assert local["options"]["engine"] == "local"
    for requested_engine, expected_engine in (("local", "streamed"), ("dask", "dask")):
        model = low_memory_server.api.train_model(name, engine=requested_engine, **options)
        assert model["options"]["engine"] == expected_engine
        assert model["cost"] == pytest.approx(local["cost"], rel=1e-9)
        assert get_warning_codes(model) == get_warning_codes(local)
        for field in ("features", "rows", "threshold", "metrics", "search"):
            assert_close(model[field], local[field])
        # Skip the intercept, which is extrapolated 1.7e9 standard deviations from the timestamps.
        first_term = int(name == "mixed")
        assert_close(
            low_memory_server.api.get_summary(model)["terms"][first_term:],
            api.get_summary(local)["terms"][first_term:],
        )
        assert low_memory_server.api.get_curves(model)[0]["cost"][0] == pytest.approx(
            api.get_curves(local)[0]["cost"][0]
        )


@pytest.mark.parametrize("engine", ["local", "dask"])
def test_separation_is_detected_across_partitions(low_memory_server, engine):
    response = low_memory_server.api.submit_job(
        "separated", lam=0, engine=engine, solver="newton", tolerance=1e-7
    )
    assert_problem(response, 422, "separation", "'flag'")


def test_streamed_sgd_reaches_optimum_on_sorted_table(low_memory_server):
    options = NO_TEXT_OR_WEIGHT | {"validation": None, "max_iterations": 15}
    model = low_memory_server.api.train_model("mixed", solver="sgd", **options)
    assert model["options"]["engine"] == "streamed"
    assert model["cost"] == pytest.approx(
        low_memory_server.api.train_model("mixed", **options)["cost"], rel=5e-3
    )
    assert_problem(
        low_memory_server.api.submit_job("mixed", solver="sgd", engine="dask"),
        422,
        "incompatible_options",
    )


def test_error_on_dask_worker_reports_cause(low_memory_server):
    x, y = make_numeric_data(50, 2)
    response = low_memory_server.api.submit_job(build_columns(x * 1e200, y), engine="dask")
    assert_problem(response, 422, "overflow", "'x1'")


@pytest.mark.parametrize("engine", ["local", "dask"])
def test_running_job_reports_history_and_can_be_cancelled(low_memory_server, engine):
    api = low_memory_server.api
    job = wait_until_fitting(
        api, assert_success(api.submit_job("binary", engine=engine, **ENDLESS_JOB_OPTIONS))
    )
    assert assert_success(api.post(f"/jobs/{job['id']}/cancel"))["status"] == "cancelled"
    assert len(assert_success(api.get(f"/jobs/{job['id']}/history"))["curves"][0]["cost"]) > 1


def test_killing_dask_worker_during_fit_does_not_change_model(low_memory_server, dask_cluster):
    api = low_memory_server.api
    options = ENDLESS_JOB_OPTIONS | {"max_iterations": 30, "validation": None}
    expected = api.train_model("binary", **options | {"wait": 100})
    job = wait_until_fitting(
        api, assert_success(api.submit_job("binary", engine="dask", **options))
    )
    dask_cluster[1][0].kill()
    assert api.get_job(job)["progress"]["iteration"] < 30
    job = api.get_job(job, wait=100)
    assert (job["status"], job["attempts"]) == ("succeeded", 1)
    model = assert_success(api.get(f"/models/{job['model']}"))
    assert get_theta(model) == pytest.approx(get_theta(expected), 1e-12)


def test_missing_scheduler_fails_with_dask_unavailable(api, tmp_path):
    table = build_columns(*make_numeric_data())
    assert_problem(
        api.submit_job(table, engine="dask"), 422, "dask_unavailable", "LOGITD_DASK_SCHEDULER"
    )
    address = f"tcp://127.0.0.1:{find_free_port()}"
    with Server(tmp_path, dask_scheduler=address) as server:
        assert_problem(
            server.api.submit_job(table, engine="dask"), 422, "dask_unavailable", address
        )
