"""A backward step of the database's clock, simulated by moving the stored times forward."""

from contextlib import closing

import pytest

from service.settings import Settings
from service.storage import job_queries, model_queries, schema
from service.storage.pagination import PageRequest
from service.storage.storage import Storage

STEP_SECONDS = 3600


@pytest.fixture
def transaction(tmp_path, database_url):
    database = Storage.open(Settings(tmp_path, database_url)).database
    with closing(database), database.write_transaction() as open_transaction:
        yield open_transaction


def shift_times(transaction, table, seconds, *names):
    """Add `seconds` to the columns `names` in every row of `table`."""
    transaction.execute(table.update().values({name: table.c[name] + seconds for name in names}))


def test_clock_step_expires_only_leases_that_are_not_renewed(transaction):
    for _ in range(2):
        job_queries.insert_job(transaction, "d", "m", {}, {})
    live, dead = job_queries.fetch_job(transaction), job_queries.fetch_job(transaction)
    shift_times(transaction, schema.jobs, STEP_SECONDS, "lease_ends_at")
    assert job_queries.has_pending_job(transaction)
    assert job_queries.fetch_job(transaction) is None
    assert not job_queries.has_pending_job(transaction)

    shift_times(transaction, schema.jobs, -job_queries.LEASE_SECONDS - 1, "lease_ends_at")
    assert job_queries.renew_lease(transaction, live)
    assert job_queries.fetch_job(transaction).id == dead.id
    assert job_queries.fetch_job(transaction) is None


def test_clock_step_causes_no_negative_duration(transaction):
    started, cancelled = (
        job_queries.insert_job(transaction, "d", "m", {}, {}).id for _ in range(2)
    )
    shift_times(transaction, schema.jobs, STEP_SECONDS, "created_at")
    assert job_queries.get_oldest_queued_seconds(transaction) == 0
    leased_job = job_queries.fetch_job(transaction)
    job_queries.finish_job(transaction, leased_job, "succeeded")
    job_queries.cancel_job(transaction, cancelled)
    started, cancelled = (job_queries.find_job(transaction, job) for job in (started, cancelled))
    assert started.created_at == started.started_at == started.ended_at
    assert cancelled.created_at == cancelled.ended_at

    model_queries.allocate_version_number(transaction, "m")
    model_queries.insert_promotion(transaction, "m", 1, "published", None)
    shift_times(transaction, schema.promotions, STEP_SECONDS, "since")
    model_queries.insert_promotion(transaction, "m", 2, "published", None)
    second, first = model_queries.list_promotions(transaction, "m", PageRequest(2)).items
    assert first.since == first.until == second.since
