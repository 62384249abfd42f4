"""The schema, job leases, and the choice of SQLite's journal mode."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from service.settings import Settings, SetupError
from service.storage import job_queries, schema
from service.storage.sqlite_files import is_wal_safe
from service.storage.storage import Storage


@pytest.fixture
def settings(tmp_path, database_url):
    return Settings(tmp_path, database_url)


@pytest.fixture
def database(settings):
    database = Storage.open(settings).database
    yield database
    database.close()


def test_migrations_match_schema_module(database):
    with database.read_transaction() as transaction:
        assert compare_metadata(MigrationContext.configure(transaction), schema.metadata) == []


def test_open_rejects_newer_schema(settings, database):
    with database.write_transaction() as transaction:
        transaction.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="9999"):
        Storage.open(settings)


def test_concurrent_workers_fetch_each_job_once(database):
    def fetch_job(_):
        with database.write_transaction() as transaction:
            return job_queries.fetch_job(transaction)

    with database.write_transaction() as transaction:
        queued_ids = [job_queries.insert_job(transaction, "d", "m", {}, {}).id for _ in range(20)]
    with ThreadPoolExecutor(6) as pool:
        fetched_ids = [job.id for job in pool.map(fetch_job, range(30)) if job]
    assert sorted(fetched_ids) == sorted(queued_ids)


def test_worker_cannot_write_after_losing_lease(database):
    with database.write_transaction() as transaction:
        job = job_queries.insert_job(transaction, "d", "m", {}, {})
        stalled = job_queries.fetch_job(transaction)
        assert job_queries.fetch_job(transaction) is None
        transaction.execute(schema.jobs.update().values(lease_ends_at=0))
        successor = job_queries.fetch_job(transaction)
        assert (successor.id, successor.attempt_count) == (job.id, 2)
        assert not job_queries.renew_lease(transaction, stalled, state={"by": "stalled"})
        assert not job_queries.finish_job(transaction, stalled, "failed")
        assert job_queries.finish_job(transaction, successor, "succeeded")
        finished = job_queries.find_job(transaction, job.id)
    assert (finished.status, finished.state) == ("succeeded", {})


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ((3, 40, 1), False),
        ((3, 44, 5), False),
        ((3, 44, 6), True),
        ((3, 45, 9), False),
        ((3, 50, 7), True),
        ((3, 51, 2), False),
        ((3, 52, 0), True),
    ],
)
def test_is_wal_safe_accepts_only_fixed_sqlite_versions(version, expected):
    assert is_wal_safe(version) == expected
