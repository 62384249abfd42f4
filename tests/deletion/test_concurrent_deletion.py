"""Deletions that commit in the middle of another operation."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from service.datasets import manager
from service.datasets.dataset import load_dataset
from service.errors import InvalidInputError, NotFoundError
from service.jobs.manager import submit_job
from service.preprocessing.from_dataframe import DataFrameReader
from service.registry import versions
from service.registry.records import load_live_record
from service.settings import Limits
from service.storage import job_queries, model_queries
from service.storage.pagination import PageRequest
from service.training.comparison import compare_versions
from service.training.evaluation import evaluate_model
from service.training.live_evaluation import evaluate_live_version
from service.training.planning import planner
from tests.support.client import assert_problem, assert_success
from tests.support.servers import wait_until, wait_until_fitting
from tests.support.tables import ENDLESS_JOB_OPTIONS, make_mixed_table


def run_before(monkeypatch, owner, function_name, action):
    """Run `action` just before the next call of the function `function_name` of `owner`."""
    original = getattr(owner, function_name)

    def call_after_action(*args, **kwargs):
        monkeypatch.undo()
        action()
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, function_name, call_after_action)


def test_dataset_deleted_during_read_raises_not_found(api, storage, monkeypatch):
    reference = api.train_model(make_mixed_table())["ref"]
    readers = [
        lambda dataset: manager.list_rows(storage, dataset, PageRequest(5)),
        lambda dataset: evaluate_model(storage, reference, dataset, None, {}),
        lambda dataset: compare_versions(storage, reference, reference, dataset),
        lambda dataset: submit_job(storage, Limits(), {"dataset": dataset, "target": "y"}, None),
    ]
    for read in readers:
        dataset = api.upload_dataset(make_mixed_table())
        run_before(
            monkeypatch,
            DataFrameReader,
            "from_parquet",
            lambda id=dataset: api.delete(f"/datasets/{id}"),
        )
        with pytest.raises((NotFoundError, InvalidInputError)) as raised:
            read(dataset)
        assert raised.value.code == "dataset_not_found"


def test_read_error_propagates_if_dataset_still_exists(api, storage):
    dataset = api.upload_dataset(make_mixed_table())
    storage.files.get_location(dataset).write_bytes(b"not Parquet")
    with pytest.raises(Exception, match=r"(?i)parquet"):
        manager.list_rows(storage, dataset, PageRequest(5))
    api.delete(f"/datasets/{dataset}")


def test_checks_skip_concurrently_deleted_training_dataset(api, storage, monkeypatch):
    table = make_mixed_table()
    inverted = table | {"y": ["no" if label == "yes" else "yes" for label in table["y"]]}
    trained = [api.train_model(data) for data in (table, inverted)]
    dataset_ids = [version["options"]["dataset"] for version in trained]
    with storage.database.read_transaction() as transaction:
        live, new = (load_live_record(transaction, version["name"]) for version in trained)
    live_dataset, dataset = (load_dataset(storage, dataset_id) for dataset_id in dataset_ids)
    # With equal profiles, the datasets can be distinguished only by reading their files.
    vars(live_dataset)["columns"] = dataset.columns
    api.delete(f"/datasets/{dataset_ids[0]}")
    evaluation = evaluate_live_version(new, dataset, live, live_dataset)
    assert evaluation == evaluate_live_version(new, dataset, live, None)

    run_before(
        monkeypatch,
        DataFrameReader,
        "from_parquet",
        lambda: api.delete(f"/datasets/{dataset_ids[1]}"),
    )
    arguments = (storage, trained[1]["ref"], trained[0]["ref"], None)
    during_deletion = compare_versions(*arguments)
    assert not storage.has_dataset(dataset_ids[1])
    assert during_deletion == compare_versions(*arguments)


def test_job_is_rejected_if_base_is_deleted_during_planning(api, storage, monkeypatch):
    name = api.train_model(make_mixed_table())["name"]
    run_before(
        monkeypatch,
        planner,
        "compute_column_statistics",
        lambda: api.delete(f"/models/{name}?all=true"),
    )
    with pytest.raises(InvalidInputError, match="base: No model is named"):
        submit_job(storage, Limits(), {"base": name}, None)


# On SQLite without WAL, the deletion would wait for the reader.
@pytest.mark.parametrize("any_database_server", ["postgres_server"], indirect=True)
def test_version_deleted_during_read_is_read_from_snapshot(api, storage, monkeypatch):
    name = api.create_model([0, 1, 1])
    expected = versions.describe_version(storage.database, name)
    run_before(
        monkeypatch, model_queries, "load_artifact", lambda: api.delete(f"/models/{name}?all=true")
    )
    assert versions.describe_version(storage.database, name) == expected
    assert api.get(f"/models/{name}").status_code == 404


# On SQLite, writers never overlap.
@pytest.mark.parametrize("any_database_server", ["postgres_server"], indirect=True)
def test_model_deleted_while_job_commits_stays_deleted(
    any_database_server, api, storage, monkeypatch
):
    def count_blocked_connections():
        query = text(
            "SELECT count(*) FROM pg_stat_activity "
            "WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )
        with storage.database.read_transaction() as transaction:
            return transaction.scalar(query)

    def run_job_until_blocked_on_commit():
        assert_success(api.post(f"/jobs/{preceding['id']}/cancel"))
        wait_until(count_blocked_connections)

    dataset = api.upload_dataset(make_mixed_table())
    preceding, job = (
        assert_success(api.submit_job(dataset, **options))
        for options in (ENDLESS_JOB_OPTIONS, {"wait": 0})
    )
    run_before(monkeypatch, job_queries, "cancel_job", run_job_until_blocked_on_commit)
    versions.delete_model(storage.database, job["model"])
    assert api.train_model(dataset)["converged"]
    assert api.get_job(job)["status"] == "cancelled"
    assert api.get(f"/models/{job['model']}/versions").status_code == 404
    assert "deadlock" not in any_database_server.log


def test_wait_returns_404_if_job_is_deleted_between_polls(api, storage):
    job = assert_success(api.submit_job(make_mixed_table(), **ENDLESS_JOB_OPTIONS))
    with ThreadPoolExecutor() as pool:
        # The wait is longer than the client's timeout.
        wait_future = pool.submit(api.get, f"/jobs/{job['id']}?wait=3600")
        wait_until_fitting(api, job)
        with storage.database.write_transaction() as transaction:
            job_queries.cancel_job(transaction, job["id"])
            job_queries.delete_finished_job(transaction, job["id"])
        assert_problem(wait_future.result(), 404, "job_not_found")
