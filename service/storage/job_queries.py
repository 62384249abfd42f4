"""Queries on the `jobs` table, which is also the job queue.

A worker owns a job while it holds the job's lease. Every write by a worker is conditional on its
lease token, so a worker that has lost the lease cannot change the job.
"""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from sqlalchemy import ColumnElement, Select, case, delete, func, insert, or_, select, update

from service.storage.database import CURRENT_TIME_BY_DIALECT, Transaction, get_database_time
from service.storage.pagination import Page, PageRequest, fetch_page
from service.storage.schema import deleted_jobs, jobs

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ACTIVE_STATUSES = ("queued", "running")
UNSUCCESSFUL_STATUSES = ("failed", "cancelled")
FINISHED_STATUSES = ("succeeded", *UNSUCCESSFUL_STATUSES)
LEASE_SECONDS = 10


# In the order of the fields of `JobRow`.
_COLUMNS = (
    jobs.c.id,
    jobs.c.status,
    jobs.c.dataset,
    jobs.c.model,
    jobs.c.attempts,
    jobs.c.created_at,
    jobs.c.started_at,
    jobs.c.ended_at,
    jobs.c.state,
)
_METRIC_COLUMN_NAMES = ("status", "created_at", "started_at", "ended_at")


@dataclass(frozen=True)
class JobRow:
    """A job without its plan and history. `state` holds its progress, result and error."""

    id: str
    status: JobStatus
    dataset_id: str
    model: str
    attempt_count: int
    created_at: float
    started_at: float | None
    ended_at: float | None
    state: dict[str, Any]


@dataclass(frozen=True)
class LeasedJob:
    """A running job, with the token that authorizes its worker's writes."""

    id: str
    lease_token: str
    attempt_count: int
    state: dict[str, Any]
    plan: dict[str, Any]


def insert_job(
    transaction: Transaction,
    dataset_id: str,
    model: str,
    plan: object,
    state: object,
    validation_dataset_id: str | None = None,
) -> JobRow:
    """Enqueue a job with a random ID. `plan` and `state` are stored as JSON."""
    statement = insert(jobs).values(
        id=secrets.token_hex(12),
        status="queued",
        dataset=dataset_id,
        validation_dataset=validation_dataset_id,
        model=model,
        attempts=0,
        created_at=get_database_time(transaction),
        state=state,
        plan=plan,
    )
    return JobRow(*transaction.execute(statement.returning(*_COLUMNS)).one())


def find_job(transaction: Transaction, job_id: str) -> JobRow | None:
    """Return the job with `job_id`, or None if there is none."""
    row = transaction.execute(select(*_COLUMNS).where(jobs.c.id == job_id)).first()
    return None if row is None else JobRow(*row)


def load_history(transaction: Transaction, job_id: str) -> Any:
    """Return the job's learning curves, or None if none are stored."""
    return transaction.scalar(select(jobs.c.history).where(jobs.c.id == job_id))


def list_jobs(
    transaction: Transaction, page_request: PageRequest, status: JobStatus | None
) -> Page[JobRow]:
    """Return a page of the jobs with `status`, or of all jobs if it is None."""
    query = (
        select(*_COLUMNS) if status is None else select(*_COLUMNS).where(jobs.c.status == status)
    )
    return fetch_page(transaction, query, jobs.c.serial, page_request).map(lambda row: JobRow(*row))


def count_jobs(transaction: Transaction, status: JobStatus) -> int:
    """Return the number of jobs with `status`."""
    return transaction.execute(select(func.count()).where(jobs.c.status == status)).scalar_one()


def list_active_ids(transaction: Transaction, job_ids: Collection[str]) -> list[str]:
    """Return those of `job_ids` whose job is queued or running."""
    return _list_ids(transaction, jobs.c.id.in_(job_ids), ACTIVE_STATUSES)


def list_ids_by_dataset(
    transaction: Transaction, dataset_id: str, statuses: Collection[str]
) -> list[str]:
    """Return the IDs of the jobs in `statuses` that train or validate on `dataset_id`."""
    uses_dataset = (jobs.c.dataset == dataset_id) | (jobs.c.validation_dataset == dataset_id)
    return _list_ids(transaction, uses_dataset, statuses)


def list_ids_by_model(transaction: Transaction, model: str, statuses: Collection[str]) -> list[str]:
    """Return the IDs of the jobs in `statuses` that train a version of `model`."""
    return _list_ids(transaction, jobs.c.model == model, statuses)


def get_oldest_queued_seconds(transaction: Transaction) -> float:
    """Return the age of the oldest queued job, or 0 if the queue is empty."""
    query = select(get_database_time(transaction) - func.min(jobs.c.created_at)).where(
        jobs.c.status == "queued"
    )
    return max(float(transaction.scalar(query) or 0), 0)


def compute_duration_histograms(
    transaction: Transaction, bucket_bounds: Sequence[float]
) -> dict[str, list[list[float]]]:
    """Return `[queue time histogram, run time histogram]` for each final job status.

    Each histogram is a list: the sum in seconds, the cumulative job count for each of
    `bucket_bounds`, and the total job count. Deleted jobs are included.
    """
    finished = (
        select(*jobs.c[_METRIC_COLUMN_NAMES])
        .where(jobs.c.ended_at.is_not(None))
        .union_all(select(*deleted_jobs.c[_METRIC_COLUMN_NAMES]))
        .subquery()
    )
    # A job that was cancelled in the queue never started.
    started_at = func.coalesce(finished.c.started_at, finished.c.ended_at)
    aggregates = [
        aggregate
        for seconds in (started_at - finished.c.created_at, finished.c.ended_at - started_at)
        for aggregate in (
            func.sum(seconds),
            *(func.count().filter(seconds <= bound) for bound in bucket_bounds),
            func.count(),
        )
    ]
    query = select(finished.c.status, *aggregates).group_by(finished.c.status)
    histogram_length = len(aggregates) // 2
    return {
        status: [values[:histogram_length], values[histogram_length:]]
        for status, *values in transaction.execute(query)
    }


def update_finished_job(transaction: Transaction, job_id: str, **values: object) -> None:
    """Set the columns in `values` without a lease. The caller ensures that the job has finished."""
    transaction.execute(update(jobs).where(jobs.c.id == job_id).values(values))


def delete_finished_job(transaction: Transaction, job_id: str) -> None:
    """Delete a job, but keep its status and timestamps for `compute_duration_histograms`."""
    statement = delete(jobs).where(jobs.c.id == job_id).returning(*jobs.c[_METRIC_COLUMN_NAMES])
    # There is no row if a concurrent request has deleted it.
    if row := transaction.execute(statement).mappings().first():
        transaction.execute(insert(deleted_jobs).values(**row))


def cancel_job(transaction: Transaction, job_id: str) -> None:
    """Cancel the job if it is active. Its worker stops when it next fails to renew the lease."""
    is_active = (jobs.c.id == job_id) & jobs.c.status.in_(ACTIVE_STATUSES)
    transaction.execute(
        update(jobs).where(is_active).values(_build_final_values(transaction, "cancelled"))
    )


def has_pending_job(transaction: Transaction) -> bool:
    """Return whether `fetch_job` has a job to lease, or a lease to shorten."""
    return transaction.scalar(_select_pending(transaction.dialect.name)) is not None


def fetch_job(transaction: Transaction) -> LeasedJob | None:
    """Lease the oldest job that is queued or whose lease has expired. Return None if none is."""
    _shorten_overlong_leases(transaction)
    query = _select_active(_match_free_lease(get_database_time(transaction))).limit(1)
    if (serial := transaction.scalar(query.with_for_update(skip_locked=True))) is None:
        return None
    statement = update(jobs).values(
        status="running",
        attempts=jobs.c.attempts + 1,
        lease=secrets.token_hex(12),
        lease_ends_at=get_database_time(transaction) + LEASE_SECONDS,
        started_at=_get_time_not_before(transaction, jobs.c.created_at),
    )
    columns = (jobs.c.id, jobs.c.lease, jobs.c.attempts, jobs.c.state, jobs.c.plan)
    return LeasedJob(
        *transaction.execute(statement.where(jobs.c.serial == serial).returning(*columns)).one()
    )


def renew_lease(transaction: Transaction, job: LeasedJob, **changes: object) -> bool:
    """Extend the lease, and set the columns in `changes`. Return False if the lease is lost."""
    return _update_leased_job(
        transaction, job, lease_ends_at=get_database_time(transaction) + LEASE_SECONDS, **changes
    )


def finish_job(
    transaction: Transaction, job: LeasedJob, status: JobStatus, **changes: object
) -> bool:
    """Set the final `status` and the columns in `changes`. Return False if the lease is lost."""
    return _update_leased_job(
        transaction, job, **_build_final_values(transaction, status), **changes
    )


def requeue_job(transaction: Transaction, job: LeasedJob, *, count_attempt: bool) -> bool:
    """Return the job to the queue. Return False if the lease is lost.

    Unless `count_attempt` is true, the current attempt is subtracted from the attempt count.
    """
    attempt_count = job.attempt_count if count_attempt else job.attempt_count - 1
    return _update_leased_job(transaction, job, status="queued", lease=None, attempts=attempt_count)


def _update_leased_job(transaction: Transaction, job: LeasedJob, **values: object) -> bool:
    """Set the columns in `values` if `job` still holds the lease, and return whether it does."""
    holds_lease = (jobs.c.id == job.id) & (jobs.c.lease == job.lease_token)
    return transaction.execute(update(jobs).where(holds_lease).values(values)).rowcount == 1


def _build_final_values(transaction: Transaction, status: JobStatus) -> dict[str, object]:
    """Return the column values that finish a job with `status`, and clear its lease and plan."""
    previous_time = func.coalesce(jobs.c.started_at, jobs.c.created_at)
    ended_at = _get_time_not_before(transaction, previous_time)
    return {"status": status, "lease": None, "ended_at": ended_at, "plan": {}}


def _get_time_not_before(
    transaction: Transaction, minimum: ColumnElement[float]
) -> ColumnElement[float]:
    """Return the current time, or `minimum` if the clock has stepped back to before it."""
    return case(
        (get_database_time(transaction) < minimum, minimum), else_=get_database_time(transaction)
    )


def _list_ids(
    transaction: Transaction, condition: ColumnElement[bool], statuses: Collection[str]
) -> list[str]:
    """Return the IDs of the jobs in `statuses` that match `condition`, oldest first."""
    query = select(jobs.c.id).where(jobs.c.status.in_(statuses), condition)
    return list(transaction.scalars(query.order_by(jobs.c.serial)))


def _shorten_overlong_leases(transaction: Transaction) -> None:
    """Cap leases at LEASE_SECONDS from now, which they exceed after a backward clock step.

    A live worker then renews its lease and keeps its job, and a dead worker's lease expires.
    """
    overlong = _select_active(_match_overlong_lease(get_database_time(transaction)))
    statement = update(jobs).where(jobs.c.serial.in_(overlong.with_for_update(skip_locked=True)))
    transaction.execute(
        statement.values(lease_ends_at=get_database_time(transaction) + LEASE_SECONDS)
    )


def _match_free_lease(now: ColumnElement[float]) -> ColumnElement[bool]:
    """Return the condition that a job has no lease, or an expired one."""
    return jobs.c.lease.is_(None) | (jobs.c.lease_ends_at < now)


def _match_overlong_lease(now: ColumnElement[float]) -> ColumnElement[bool]:
    """Return the condition that a lease expires more than LEASE_SECONDS after `now`."""
    return jobs.c.lease_ends_at > now + LEASE_SECONDS


def _select_active(condition: ColumnElement[bool]) -> Select[int]:
    """Build a query for the serials of the active jobs that match `condition`, oldest first."""
    is_active = or_(*(jobs.c.status == status for status in ACTIVE_STATUSES))
    return select(jobs.c.serial).where(is_active, condition).order_by(jobs.c.serial)


@cache
def _select_pending(dialect: str) -> Select[int]:
    """Build the query of `has_pending_job` once, since an idle worker runs it repeatedly."""
    now = CURRENT_TIME_BY_DIALECT[dialect]
    return _select_active(_match_free_lease(now) | _match_overlong_lease(now)).limit(1)
