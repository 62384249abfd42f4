"""Stored backups, and helpers that write and inspect a database's files."""

import sqlite3
import subprocess
from contextlib import closing

import psycopg

from service.storage import dataset_queries
from service.storage.database import Database
from service.storage.migration import migrate_database
from tests.support.servers import LOGITD_COMMAND, build_environment
from tests.support.tables import ROOT

# One backup for each released schema. The JSON file beside each has the responses of that release.
STORED_BACKUPS = sorted((ROOT / "tests" / "storage" / "stored").glob("*.zip"))


def run_logitd(directory, *arguments, **settings):
    """Run the command with its data under `directory`, and return the completed process."""
    return subprocess.run(
        [*LOGITD_COMMAND, *arguments],
        env=build_environment(directory, **settings),
        capture_output=True,
        text=True,
    )


def copy_rows_to_postgres(sqlite_path, url):
    """Copy every table to the migrated database at `url`, and return the instance ID."""
    with closing(sqlite3.connect(sqlite_path)) as source, psycopg.connect(url) as target:
        target.execute("DELETE FROM instance; DELETE FROM alembic_version")
        tables = source.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for (table,) in tables:
            rows = source.execute(f"SELECT * FROM {table}")
            with target.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            if rows.description[0][0] == "serial":
                target.execute(f"SELECT setval('{table}_serial_seq', max(serial)) FROM {table}")
        return source.execute("SELECT id FROM instance").fetchone()[0]


def count_occurrences(directory, value):
    """Count the occurrences of `value` in the files under `directory`.

    This runs grep, since closing a SQLite file in this process would release its locks.
    """
    command = ["grep", "-raoF", value, directory]
    return len(subprocess.run(command, capture_output=True).stdout.splitlines())


def insert_dataset_row(database, dataset_id, profile):
    with database.write_transaction() as transaction:
        dataset_queries.insert_dataset(transaction, dataset_id, dataset_id, profile)


def delete_dataset_row(database, dataset_id):
    with database.write_transaction() as transaction:
        dataset_queries.delete_dataset(transaction, dataset_id)


def assert_integrity(database):
    with database.read_transaction() as transaction:
        assert transaction.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"


def create_database_with_unerased_value(settings, revision):
    """Create a database whose free pages hold "Lovelace", deleted without `secure_delete`."""
    settings.data_directory.mkdir(exist_ok=True)
    with closing(Database(settings)) as database:
        migrate_database(database, target_revision=revision)
    database_path = settings.data_directory / "logitd.sqlite"
    with closing(sqlite3.connect(database_path, autocommit=True)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute(
            "INSERT INTO datasets VALUES (1, 'a', 'a', ?, 0)", ["Ada Lovelace" * 300_000]
        )
        connection.execute("DELETE FROM datasets")
    assert count_occurrences(settings.data_directory, "Lovelace")
