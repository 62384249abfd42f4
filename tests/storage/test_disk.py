"""Behavior on a full disk, and cleanup of the files that killed processes leave."""

import gzip
import os
import shutil
import subprocess
import threading
import zipfile
from contextlib import closing, contextmanager, suppress

import polars as pl
import pytest

from service.errors import DiskFullError
from service.settings import Settings, SetupError
from service.storage import backup, dataset_queries, disk, sqlite_files
from service.storage.s3_errors import find_s3_error
from service.storage.storage import Storage
from tests.support.client import assert_problem, assert_success
from tests.support.servers import ADMIN_KEY, Server
from tests.support.storage import (
    assert_integrity,
    count_occurrences,
    create_database_with_unerased_value,
    delete_dataset_row,
    insert_dataset_row,
)
from tests.support.tables import make_mixed_table


@pytest.fixture
def small_disk(tmp_path):
    """Yield the data directory, mounted as a 40 MiB tmpfs."""
    (directory := tmp_path / "data").mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", directory]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root on Linux")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


def test_full_disk_returns_507_and_stores_nothing(tmp_path, small_disk):
    def list_dataset_files():
        return [path.name for path in (small_disk / "datasets").glob("*/*")]

    with Server(tmp_path) as server:
        api = server.api
        assert_success(api.post_predict(model := api.create_model([0, 1, 1]), []))
        dataset = api.upload_dataset(make_mixed_table())
        text = b"x,y\n" + b"".join(b"%d,%d\n" % (row, row % 2) for row in range(10**5))
        bodies = {
            "content_length": text * 40,
            "chunked": iter([text] * 60),
            "decompressed": gzip.compress(text + text[4:] * 60, 1),
            "converted": iter([text, text[4:] * 44]),
        }
        for body in bodies.values():
            assert_problem(api.post("/datasets", content=body), 507, "disk_full")
            assert list_dataset_files() == [f"{dataset}.parquet"]

        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(40 * 2**20))
        # Larger than the database's free pages.
        features = [f"{index:0100}" for index in range(5000)]
        request_body = {"name": "wide", "features": features, "theta": [1] * 5001}
        assert_problem(api.post("/models", json=request_body), 507, "disk_full")
        assert api.predict(model, [[1, 1]])[0]["label"] == 1
        assert api.get_metric("predictions_total") == 1

        (small_disk / "filler").unlink()
        assert_problem(api.get("/models/wide"), 404, "model_not_found")
        assert [item["id"] for item in assert_success(api.get("/datasets"))["items"]] == [dataset]
        assert api.train_model(dataset)["converged"]


@contextmanager
def keep_disk_full(directory):
    """Fill the disk, and keep consuming any space that is freed during the block."""

    def fill_disk():
        with suppress(OSError):
            while True:
                file.write(bytes(2**16))

    def refill_disk():
        while not stop_event.wait(0.002):
            fill_disk()

    stop_event = threading.Event()
    with (directory / "filler").open("ab", buffering=0) as file:
        fill_disk()
        (thread := threading.Thread(target=refill_disk)).start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()
    (directory / "filler").unlink()


def test_deletion_restart_and_backup_work_on_full_disk(tmp_path, small_disk):
    def delete_resources(api, dataset, model, key):
        for path in (f"/keys/{key}", f"/datasets/{dataset}", f"/models/{model}?all=true"):
            assert (response := api.delete(path)).status_code == 204, response.text

    def create_resources(api):
        model = api.create_model([0, 1], features=["Lovelace"])
        return api.upload_dataset({"Lovelace": [1, 2]}), model, api.create_key("train")["id"]

    settings = Settings(small_disk)
    with Server(tmp_path, "--no-worker", admin_key=ADMIN_KEY) as server:
        first, second = create_resources(server.api), create_resources(server.api)
        with keep_disk_full(small_disk):
            delete_resources(server.api, *first)
            server.kill()
            assert backup.create_backup(settings, tmp_path / "stopped.zip") == 1
            with Server(tmp_path, "--no-worker", admin_key=ADMIN_KEY) as restarted:
                assert backup.create_backup(settings, tmp_path / "serving.zip") == 1
                with pytest.raises(SetupError, match="disk is full"):
                    backup.create_backup(settings, small_disk / "backup.zip")
                assert not [*small_disk.glob("backup*"), *small_disk.glob("logitd-scratch-*")]
                delete_resources(restarted.api, *second)
                assert not count_occurrences(small_disk, "Lovelace")
    with zipfile.ZipFile(tmp_path / "serving.zip") as archive:
        assert archive.namelist() == ["logitd.sqlite", f"datasets/{second[0]}.parquet"]


@pytest.mark.parametrize("uses_wal", [True, False])
def test_writes_cannot_exhaust_space_reserved_for_deletions(small_disk, monkeypatch, uses_wal):
    monkeypatch.setattr(sqlite_files, "is_wal_safe", lambda _: uses_wal)
    database = Storage.open(settings := Settings(small_disk)).database
    for index in range(4):
        insert_dataset_row(database, str(index), f"secret{index}" * 150_000)
    with keep_disk_full(small_disk):
        for index in range(4):
            # Other writes first consume all the space that they may use.
            with pytest.raises(DiskFullError):  # noqa: PT012
                for count in range(100):
                    insert_dataset_row(database, f"{index}-{count}", "x" * 100_000)
            delete_dataset_row(database, str(index))
            assert not count_occurrences(small_disk, f"secret{index}")
            database.close()
            database = Storage.open(settings).database
    with closing(database):
        database.run_maintenance()
        insert_dataset_row(database, "large", "x" * 5_000_000)
        assert (small_disk / "logitd.sqlite-wal").exists() == uses_wal
        assert_integrity(database)


def test_vacuum_is_deferred_without_free_space(small_disk, caplog):
    create_database_with_unerased_value(settings := Settings(small_disk), "0003")
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 2**19))
    storage = Storage.open(settings)
    assert "free for a VACUUM" in caplog.text
    (small_disk / "filler").unlink()
    with closing(storage.database):
        storage.run_maintenance()
        assert not count_occurrences(small_disk, "Lovelace")


def test_dataset_file_is_deleted_without_free_inodes(small_disk):
    storage = Storage.open(Settings(small_disk))
    storage.files.store.touch("abc.parquet")
    insert_dataset_row(storage.database, "abc", {})
    usage = os.statvfs(small_disk)
    option = f"remount,nr_inodes={usage.f_files - usage.f_ffree}"
    subprocess.run(["mount", "-o", option, small_disk], check=True)
    with pytest.raises(OSError, match="No space"):
        (small_disk / "probe").touch()
    with closing(storage.database), storage.files.pending_marker("abc", storage.has_dataset):
        delete_dataset_row(storage.database, "abc")
    assert not list(storage.files.local_directory.iterdir())


@pytest.mark.parametrize(
    "cell", ["(os error 28)", "No space left on device (os error 28)", "object-store error"]
)
def test_cell_text_is_not_mistaken_for_storage_error(api, cell):
    response = api.post(
        "/predict",
        params={"model": api.create_model([0, 1, 1])},
        content=f"x1,x2\n1,1\n1,{cell}\n",
        headers={"Content-Type": "text/csv"},
    )
    assert (response.status_code, cell in response.text) == (422, True), response.text
    with pytest.raises(pl.exceptions.ComputeError) as raised:
        pl.read_csv(f"x\n{cell}".encode(), schema={"x": pl.Int64})
    assert cell in str(raised.value)
    for error in (raised.value, ValueError(cell)):
        assert (disk.is_disk_full_error(error), find_s3_error(error)) == (False, None)


def test_delete_orphans_deletes_only_stale_pending_files(tmp_path):
    storage = Storage.open(Settings(tmp_path))
    with storage.database.write_transaction() as transaction:
        dataset_queries.insert_dataset(transaction, "listed", "listed", {})
    orphaned = [
        "orphan.parquet",
        "orphan.unsettled",
        "listed.unsettled",
        "logitd-scratch-dead/upload",
    ]
    # A file with neither a row nor a marker is kept, since the database may have been restored.
    old = ["listed.parquet", "unknown.parquet", "notes.txt", "logitd-scratch-slow/first"]
    recent = ["new.parquet", "new.unsettled", "logitd-scratch-slow/second"]
    directory = storage.files.local_directory
    for name in [*orphaned, *old, *recent]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    for name in [*orphaned, *old, "logitd-scratch-dead", "logitd-scratch-slow"]:
        os.utime(directory / name, (0, 0))
    storage.files.delete_orphans(storage.has_dataset)
    remaining = {
        str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()
    }
    assert remaining == {*old, *recent}
    storage.database.close()
