"""Dataset files in S3."""

import os
import subprocess
from contextlib import ExitStack, closing

import numpy as np
import pytest

from service.datasets import manager
from service.errors import ServiceUnavailableError
from service.settings import Settings, SetupError
from service.storage import backup, dataset_queries, disk, s3
from service.storage.pagination import PageRequest
from service.storage.storage import Storage
from service.tables.options import ReadOptions
from tests.support.client import assert_problem, assert_success, make_unique_name
from tests.support.clusters import run_dask_cluster
from tests.support.databases import create_empty_database
from tests.support.proxies import Proxy
from tests.support.s3 import BUCKET, KEY_ID, SECRET, SeaweedServer
from tests.support.servers import (
    ADMIN_KEY,
    LOGITD_COMMAND,
    Process,
    Server,
    build_environment,
    find_free_port,
    wait_until,
)
from tests.support.tables import ENDLESS_JOB_OPTIONS, make_mixed_table, to_records


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    with SeaweedServer(tmp_path_factory.mktemp("seaweed")) as running:
        yield running


@pytest.fixture
def prefix():
    return f"logitd/{make_unique_name()}"


@pytest.fixture
def bucket_url(seaweed, prefix, monkeypatch):
    """Return an S3 URL with a unique prefix, and set the AWS_* variables for the test server."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in seaweed.variables.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{prefix}/"


@pytest.fixture
def list_objects(seaweed, prefix):
    """Return a function that lists the names of the objects under the test's prefix."""
    return lambda: {
        entry["path"].rpartition("/")[2] for entry in seaweed.open_store(prefix).list().collect()
    }


def test_processes_need_to_share_only_postgres_and_bucket(
    api, tmp_path_factory, bucket_url, list_objects
):
    directories = [tmp_path_factory.mktemp("machine") for _ in range(4)]
    with ExitStack() as stack:
        shared_settings = {"database_url": stack.enter_context(create_empty_database("postgres"))}
        shared_settings |= {"dataset_url": bucket_url, "admin_key": ADMIN_KEY}
        scheduler, _ = stack.enter_context(
            run_dask_cluster(tmp_path_factory.mktemp("dask"), worker_count=1)
        )
        workers = [
            stack.enter_context(
                Process(
                    [*LOGITD_COMMAND, "worker"],
                    directory,
                    dask_scheduler=scheduler,
                    **shared_settings,
                )
            )
            for directory in directories[:2]
        ]
        first, second = (
            stack.enter_context(Server(directory, "--no-worker", **shared_settings)).api
            for directory in directories[2:]
        )
        dataset, rows = first.upload_dataset(make_mixed_table()), to_records(make_mixed_table())
        assert list_objects() == {f"{dataset}.parquet"}
        assert assert_success(second.get(f"/datasets/{dataset}/rows"))["items"] == rows[:50]

        # This job occupies one worker, so the next job must run on the other.
        endless_job = assert_success(second.submit_job(dataset, **ENDLESS_JOB_OPTIONS))
        wait_until(lambda: first.get_job(endless_job)["progress"]["iteration"])
        model = first.train_model(dataset)
        assert all("The job has started" in worker.log for worker in workers)
        assert_success(first.post(f"/jobs/{endless_job['id']}/cancel"))

        expected = api.predict_probabilities(api.train_model(make_mixed_table()), rows)
        np.testing.assert_allclose(second.predict_probabilities(model, rows), expected, atol=1e-9)
        assert first.train_model(dataset, engine="dask")["cost"] == pytest.approx(
            model["cost"], 1e-9
        )
        metrics = assert_success(
            second.post(f"/models/{model['ref']}/evaluate", json={"dataset": dataset})
        )
        assert metrics["accuracy"] == model["metrics"]["training"]["accuracy"]
        assert [file for directory in directories for file in directory.rglob("*.parquet")] == []
        assert second.delete(f"/datasets/{dataset}").status_code == 204
        assert list_objects() == set()


def test_rejected_worker_credentials_fail_job_without_leaking(tmp_path, bucket_url, monkeypatch):
    with Server(tmp_path, "--no-worker", dataset_url=bucket_url) as server:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
        with Process([*LOGITD_COMMAND, "worker"], tmp_path, dataset_url=bucket_url) as worker:
            response = server.api.submit_job(make_mixed_table())
    assert_problem(response, 422, "bucket_unavailable", "AWS_SECRET_ACCESS_KEY")
    assert "wrong-secret" not in response.text + worker.log
    assert KEY_ID not in response.text + worker.log


@pytest.mark.parametrize(
    ("failure", "cause"),
    [("secret", "credentials"), ("endpoint", "not responding"), ("file", "restore")],
)
def test_bucket_failure_returns_503_and_predictions_continue(
    tmp_path, bucket_url, monkeypatch, failure, cause
):
    with closing((storage := Storage.open(Settings(tmp_path / "data"))).database):
        profile = {"rows": 1, "columns": [], "read_as": {"format": "csv"}}
        with storage.database.write_transaction() as transaction:
            dataset_queries.insert_dataset(transaction, "earlier", "earlier", profile)
    if failure == "secret":
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"wrong-{SECRET}")
    if failure == "endpoint":
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{find_free_port()}")
    with Server(tmp_path, "--no-worker", dataset_url=bucket_url) as server:
        api = server.api
        responses = [api.get("/datasets/earlier/rows"), api.submit_job("earlier")]
        if failure != "file":
            responses += [
                api.post("/datasets", json=to_records(make_mixed_table())),
                api.delete("/datasets/earlier"),
            ]
        for response in responses:
            assert_problem(
                response, 503, "file_missing" if failure == "file" else "bucket_unavailable", cause
            )
        assert [item["id"] for item in assert_success(api.get("/datasets"))["items"]] == ["earlier"]
        assert api.predict(api.create_model([0, 1, 1]), [[1, 1]])[0]["label"] == 1
    output = server.log + "".join(response.text for response in responses)
    assert SECRET not in output
    assert KEY_ID not in output


def test_delete_orphans_deletes_only_stale_pending_objects(
    tmp_path, bucket_url, list_objects, monkeypatch
):
    storage = Storage.open(Settings(tmp_path, dataset_url=bucket_url))
    with closing(storage.database):
        with storage.database.write_transaction() as transaction:
            dataset_queries.insert_dataset(transaction, "listed", "listed", {})
        orphaned = {"orphan.parquet", "orphan.unsettled", "listed.unsettled"}
        retained = {"listed.parquet", "unknown.parquet", "notes.txt"}
        for name in orphaned | retained:
            storage.files.store.touch(name)
        storage.files.delete_orphans(storage.has_dataset)
        assert list_objects() == orphaned | retained
        # An object's modification time cannot be set, so change the threshold instead.
        monkeypatch.setattr(disk, "STALE_AGE_SECONDS", -60)
        storage.files.delete_orphans(storage.has_dataset)
        assert list_objects() == retained


def test_backup_and_restore_move_datasets_to_and_from_bucket(tmp_path, bucket_url, list_objects):
    # Large enough for a multipart upload.
    content = np.random.default_rng(0).bytes(12 * 2**20)
    local_settings = Settings(tmp_path / "first")
    storage = Storage.open(local_settings)
    with closing(storage.database), storage.files.temporary_directory() as temporary_directory:
        (temporary_directory / "file").write_bytes(content)
        storage.files.put("abc", temporary_directory / "file")
        with storage.database.write_transaction() as transaction:
            dataset_queries.insert_dataset(transaction, "abc", "abc", {})
    s3_settings = Settings(tmp_path / "second", dataset_url=bucket_url)
    restored_settings = Settings(tmp_path / "third")
    for source, destination in ((local_settings, s3_settings), (s3_settings, restored_settings)):
        backup.create_backup(source, file := source.data_directory / "backup.zip")
        assert backup.restore_backup(destination, file) == 1
    assert list_objects() == {"abc.parquet"}
    assert [file.read_bytes() for file in restored_settings.dataset_directory.glob("*/*")] == [
        content
    ]


@pytest.fixture
def proxy(seaweed, bucket_url, monkeypatch):
    with Proxy(seaweed.endpoint) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.endpoint)
        yield running


@pytest.fixture
def storage(tmp_path, bucket_url):
    storage = Storage.open(Settings(tmp_path / "data", dataset_url=bucket_url))
    with closing(storage.database):
        yield storage


def upload_table(storage, tmp_path):
    (tmp_path / "table.csv").write_text("x\n1\n2\n")
    return manager.create_dataset(storage, tmp_path / "table.csv", None, ReadOptions(), None)["id"]


def test_deletion_needs_no_bulk_delete_and_reports_remaining_object(
    tmp_path, proxy, storage, list_objects, monkeypatch
):
    proxy.rejected_methods = {"POST": 404}
    manager.delete_dataset(storage, upload_table(storage, tmp_path))
    assert list_objects() == set()
    for status in (403, 404):
        proxy.rejected_methods = {"DELETE": status}
        dataset_id = upload_table(storage, tmp_path)
        with pytest.raises(ServiceUnavailableError, match="its file could not be removed"):
            manager.delete_dataset(storage, dataset_id)
        assert f"{dataset_id}.parquet" in list_objects()
    proxy.rejected_methods = {}
    monkeypatch.setattr(disk, "STALE_AGE_SECONDS", -60)
    storage.run_maintenance()
    assert list_objects() == set()


def test_slow_upload_succeeds_and_hung_upload_times_out(tmp_path, proxy, storage, monkeypatch):
    monkeypatch.setattr(s3, "READ_TIMEOUT_SECONDS", 1)
    (file := tmp_path / "file").write_bytes(bytes(6 * 2**20))
    proxy.bytes_per_second = 3 * 2**20
    storage.files.put("slow", file)
    assert storage.files.get_size("slow") == 6 * 2**20
    proxy.is_hung = True
    file.write_bytes(b"small")
    with pytest.raises(ServiceUnavailableError, match="not responding"):
        storage.files.put("hung", file)


def test_polars_ignores_aws_configuration_files(tmp_path, proxy, storage, monkeypatch):
    (directory := tmp_path / ".aws").mkdir()
    (directory / "credentials").write_text(
        "[default]\naws_access_key_id = other\naws_secret_access_key = other\n"
        "aws_session_token = other\n"
    )
    (directory / "config").write_text("[default]\nregion = other\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    page = manager.list_rows(storage, upload_table(storage, tmp_path), PageRequest(10, None))
    assert page.items == [{"x": 1}, {"x": 2}]
    assert any(request.startswith("GET") for request in proxy.requests)
    for request in proxy.requests:
        assert KEY_ID in request
        assert "other" not in request


@pytest.mark.parametrize(
    "invalid_url",
    ["gs://tables", "s3://", "s3://me:hunter2@tables/x", "s3://tables/a*", "s3://tables/../x"],
)
def test_invalid_url_is_rejected_without_being_quoted(tmp_path, invalid_url):
    with pytest.raises(SetupError, match="s3://BUCKET/PREFIX") as raised:
        Storage.open(Settings(tmp_path, dataset_url=invalid_url))
    assert "hunter2" not in str(raised.value)


def test_missing_s3_extra_reports_install_command(tmp_path, bucket_url, hide_package):
    hide_package("obstore")
    environment = build_environment(tmp_path, dataset_url=bucket_url)
    result = subprocess.run(
        [*LOGITD_COMMAND, "migrate"], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "pip install '.[s3]'" in result.stderr
