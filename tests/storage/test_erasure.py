"""Erasure of deleted values from SQLite's files."""

import random
import sqlite3
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from service.errors import ServiceUnavailableError
from service.settings import Settings
from service.storage import backup, dataset_queries, schema, sqlite_files
from service.storage.storage import Storage
from tests.support.storage import (
    assert_integrity,
    count_occurrences,
    create_database_with_unerased_value,
    delete_dataset_row,
    insert_dataset_row,
)


@pytest.fixture(params=["wal", "delete"])
def database(request, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_files, "is_wal_safe", lambda _: request.param == "wal")
    with closing(Storage.open(Settings(tmp_path)).database) as database:
        with closing(sqlite3.connect(tmp_path / "logitd.sqlite")) as connection:
            assert connection.execute("PRAGMA journal_mode").fetchone() == (request.param,)
        yield database


def test_deletion_erases_values_during_concurrent_reads_and_writes(tmp_path, database):
    def read_and_write(name):
        row_count = 0
        while not stop_event.wait(0.005):
            insert_dataset_row(database, f"{name}-{row_count}", "retained")
            row_count += 1
            with database.read_transaction() as transaction:
                dataset_queries.list_dataset_ids(transaction)
        return row_count

    stop_event = threading.Event()
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(read_and_write, name) for name in "ab"]
        try:
            for repeat_count in (1, 100, 100_000):
                insert_dataset_row(database, "target", "Ada Lovelace" * repeat_count)
                assert count_occurrences(tmp_path, "Lovelace")
                delete_dataset_row(database, "target")
                assert not count_occurrences(tmp_path, "Lovelace")
        finally:
            stop_event.set()
    with database.read_transaction() as transaction:
        dataset_ids = dataset_queries.list_dataset_ids(transaction)
    assert len(dataset_ids) == sum(writer.result() for writer in writers)
    assert_integrity(database)


def test_deletion_erases_copies_left_by_page_rebalancing(tmp_path, database):
    """Delete values that `secure_delete` alone leaves in the pages' unallocated regions."""
    generator, table = random.Random(0), schema.datasets
    with database.write_transaction() as transaction:
        for index in range(1000):
            dataset_queries.insert_dataset(transaction, str(index), "name", "")
        for index in generator.choices(range(1000), k=2000):
            profile = ("Hopper!" if index % 4 == 0 else "present") * generator.randint(1, 60)
            transaction.execute(table.update().filter_by(id=str(index)).values(profile=profile))
    with database.write_transaction() as transaction:
        transaction.exec_driver_sql("DELETE FROM datasets WHERE profile LIKE '%Hopper%'")
        expected = transaction.execute(table.select()).all()
    assert not count_occurrences(tmp_path, "Hopper")
    with database.read_transaction() as transaction:
        assert transaction.execute(table.select()).all() == expected
    assert_integrity(database)


def test_blocked_erasure_raises_and_maintenance_completes_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_files, "is_wal_safe", lambda _: True)
    monkeypatch.setattr(sqlite_files, "BUSY_TIMEOUT_SECONDS", 0)
    with closing(Storage.open(Settings(tmp_path)).database) as database:
        insert_dataset_row(database, "target", "Ada Lovelace")
        with database.read_transaction() as snapshot:
            assert dataset_queries.list_dataset_ids(snapshot) == ["target"]
            with pytest.raises(ServiceUnavailableError, match="deletion is committed"):
                delete_dataset_row(database, "target")
            assert dataset_queries.find_dataset(snapshot, "target").profile == "Ada Lovelace"
        assert count_occurrences(tmp_path, "Lovelace")
        database.run_maintenance()
        assert not count_occurrences(tmp_path, "Lovelace")


# "head" is the state after a crash between the migration's commit and the VACUUM.
@pytest.mark.parametrize("revision", ["0003", "head"])
def test_upgrade_and_backup_exclude_earlier_deletions(tmp_path, revision):
    create_database_with_unerased_value(settings := Settings(tmp_path / "data"), revision)
    backup.create_backup(settings, tmp_path / "backup.zip")
    with zipfile.ZipFile(tmp_path / "backup.zip") as archive:
        assert b"Lovelace" not in archive.read("logitd.sqlite")
    with ThreadPoolExecutor() as pool:
        storages = list(pool.map(Storage.open, [settings] * 3))
    assert not count_occurrences(settings.data_directory, "Lovelace")
    for storage in storages:
        assert_integrity(storage.database)
        storage.database.close()
