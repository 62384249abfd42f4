"""Migration 0004, on a database from which release 0.1.0 deleted datasets and models."""

import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import text

from service.datasets.manager import delete_dataset
from service.jobs.manager import delete_job, list_jobs
from service.registry import versions
from service.registry.redaction import REDACTED_MESSAGE, redact_jobs
from service.settings import Settings
from service.storage import schema
from service.storage.database import Database
from service.storage.migration import migrate_database
from service.storage.pagination import PageRequest
from service.storage.storage import Storage
from service.training.planning.base_version import inherit_base_options
from tests.support.client import get_warning_codes, get_warning_message
from tests.support.marked_tables import find_values, list_inner_amounts, make_marked_table
from tests.support.storage import copy_rows_to_postgres

# Release 0.1.0 created this backup from three tables with marker values:
# - "erased" is deleted, as are its versions: the model `gone`, and version 1 of `replaced`.
#   It also had a cancelled job, and a failed one for `never`.
# - "kept" (seed 2) is the dataset `kept`, which trained `replaced:2` and failed for `failing`.
# - "orphan" (seed 3) is deleted. It trained `searched`, and `weighted` with all weights 1.5.
RELEASE_BACKUP = Path(__file__).parent / "release-0.1.0.zip"
KEPT_AMOUNT = list_inner_amounts(make_marked_table("kept", seed=2))[0]
ORPHAN_AMOUNTS = list_inner_amounts(make_marked_table("orphan", seed=3))


def search_tables(database, values, tables=schema.metadata.tables):
    """Return those of `values` that occur in any row of `tables`."""
    with database.read_transaction() as transaction:
        rows = [transaction.execute(text(f"SELECT * FROM {table}")).all() for table in tables]
    return find_values(str([tuple(row) for table in rows for row in table]).encode(), values)


@pytest.fixture
def storage(tmp_path, database_url):
    with zipfile.ZipFile(RELEASE_BACKUP) as backup:
        backup.extract("logitd.sqlite", tmp_path)
    settings = Settings(tmp_path, database_url)
    with closing(Database(settings)) as database:
        if database_url:
            migrate_database(database, target_revision="0003")
            copy_rows_to_postgres(tmp_path / "logitd.sqlite", database_url)
        for table in ("jobs", "artefacts"):
            assert search_tables(database, ["erased"], [table])
        assert search_tables(database, ORPHAN_AMOUNTS, ["artefacts"])
        migrate_database(database)
        yield Storage.from_database(settings, database)


def test_migration_removes_only_deleted_values(storage):
    database = storage.database
    assert search_tables(database, ["erased", *ORPHAN_AMOUNTS, KEPT_AMOUNT]) == {KEPT_AMOUNT}
    assert (
        get_warning_message(versions.describe_version(database, "replaced"), "not_live")
        == REDACTED_MESSAGE
    )
    jobs = list_jobs(database, PageRequest(50), None).items
    redacted = [job for job in jobs if "redacted" in get_warning_codes(job)]
    assert sorted((job["model"], job["status"]) for job in redacted) == [
        ("gone", "cancelled"),
        ("gone", "succeeded"),
        ("never", "failed"),
        ("replaced", "succeeded"),
    ]
    # The migration redacts a job in the same way as a deletion does.
    with database.write_transaction() as transaction:
        redact_jobs(transaction, [job["id"] for job in redacted])
    assert list_jobs(database, PageRequest(50), None).items == jobs

    # Only the job's plan had the searched values, and only the sample had the weights.
    for job in jobs:
        if job["model"] == "searched":
            delete_job(database, job["id"])
    assert inherit_base_options(database, {"base": "searched"})["lambda"] == [0.1, 1, 10]
    assert "non-integer weights" in versions.get_version_summary(database, "weighted")["reason"]

    # Later deletions also remove values that release 0.1.0 stored.
    delete_dataset(storage, "kept")
    assert not search_tables(database, [KEPT_AMOUNT])
    versions.delete_model(database, "replaced")
    assert not search_tables(database, ["kept"])
