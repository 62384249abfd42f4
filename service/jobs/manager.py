"""The API's operations on jobs: submit, get, list, cancel, delete and wait."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from service.datasets.dataset import build_dataset_not_found_error
from service.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    ServiceUnavailableError,
    TooManyRequestsError,
    format_value,
    pluralize,
)
from service.memory import ABORT_POLL_INTERVAL_SECONDS
from service.names import is_valid_name
from service.settings import Limits
from service.storage import dataset_queries, instance_queries, job_queries
from service.storage.database import Database, Transaction, format_timestamp
from service.storage.idempotency import IdempotencyKey, find_resource_id, run_idempotent
from service.storage.job_queries import JobRow, JobStatus
from service.storage.pagination import Page, PageRequest
from service.storage.storage import Storage
from service.training.budget import get_job_memory_bytes
from service.training.plan import TrainingPlan
from service.training.planning.base_version import resolve_base_version

# The poll interval is this fraction of the time that the newest request has waited, within bounds.
POLL_INTERVAL_FRACTION = 0.05
MIN_POLL_INTERVAL_SECONDS = 0.005
MAX_POLL_INTERVAL_SECONDS = 0.1


def submit_job(
    storage: Storage,
    limits: Limits,
    request: dict[str, Any],
    idempotency_key: IdempotencyKey | None,
) -> dict[str, Any]:
    """Validate and plan the training `request`, enqueue it, and return the serialized job.

    If `idempotency_key` has been used before, return the job that it created. Raise
    `TooManyRequestsError` if the queue is full.
    """
    # Planning loads polars, which a process that only serves predictions never needs.
    from service.training.planning.planner import build_training_plan

    if job_id := find_resource_id(storage.database, idempotency_key):
        return get_job(storage.database, job_id)
    # Planning reads the table, so reject the request before that if the queue is full.
    with storage.database.read_transaction() as transaction:
        _check_queue_capacity(transaction, limits)
    try:
        plan = build_training_plan(storage, request, get_job_memory_bytes(limits))
    except NotFoundError as error:
        raise _create_dataset_error(error) from None
    with storage.database.write_transaction() as transaction:
        job_id = run_idempotent(
            transaction,
            idempotency_key,
            lambda: _enqueue_job(transaction, limits, plan, request.get("base")),
        )
        return _serialize_job(_get_job_row(transaction, job_id))


def _enqueue_job(
    transaction: Transaction, limits: Limits, plan: TrainingPlan, base: str | None
) -> str:
    """Insert a job for `plan`, and return its ID.

    Raise if the queue is full, or if a dataset or `base` no longer exists. `base` is the reference
    of the version whose options the job inherits, if any.
    """
    # Deletions take this lock too. One may have committed while the job was being planned.
    instance_queries.lock_instance(transaction)
    _check_queue_capacity(transaction, limits)
    if base is not None:
        resolve_base_version(transaction, base)
    for dataset_id in plan.dataset_ids:
        if not dataset_queries.has_dataset(transaction, dataset_id):
            raise _create_dataset_error(build_dataset_not_found_error(dataset_id))
    state = {
        "version": None,
        "live": None,
        "positive": plan.options.positive,
        "error": None,
        "warnings": plan.warnings,
        "progress": {"fraction": 0.0, "iteration": 0, "cost": None},
        "seconds": dict.fromkeys(("load", "fit", "validation", "checks")),
    }
    validation_dataset_id = plan.validation_mapping.dataset_id if plan.validation_mapping else None
    job = job_queries.insert_job(
        transaction,
        dataset_id=plan.training_mapping.dataset_id,
        model=str(plan.options.model),
        plan=plan.to_dict(),
        state=state,
        validation_dataset_id=validation_dataset_id,
    )
    return job.id


def _create_dataset_error(error: NotFoundError) -> InvalidInputError:
    """Convert `error` to a 422, since the missing dataset is named by the body and not the URL."""
    return InvalidInputError(error.code, error.detail, errors={"dataset": [error.detail]})


def _check_queue_capacity(transaction: Transaction, limits: Limits) -> None:
    """Raise `TooManyRequestsError` if the queue is at `limits.max_queued_jobs`."""
    if job_queries.count_jobs(transaction, "queued") >= limits.max_queued_jobs:
        raise TooManyRequestsError(
            "queue_full",
            f"The queue is at its limit of {pluralize(limits.max_queued_jobs, 'job')} "
            "(LOGITD_QUEUED_JOBS). Retry after a queued job has started, or cancel one.",
        )


def get_job(database: Database, job_id: str) -> dict[str, Any]:
    """Return the serialized job. Raise `NotFoundError` if it does not exist."""
    with database.read_transaction() as transaction:
        return _serialize_job(_get_job_row(transaction, job_id))


def list_jobs(
    database: Database, page_request: PageRequest, status: JobStatus | None
) -> Page[dict[str, Any]]:
    """Return a page of serialized jobs with `status`, or with any status if it is None."""
    with database.read_transaction() as transaction:
        return job_queries.list_jobs(transaction, page_request, status).map(_serialize_job)


def get_job_history(database: Database, job_id: str) -> dict[str, Any]:
    """Return `{"curves": [...]}` with the learning curves that the job has recorded so far."""
    with database.read_transaction() as transaction:
        job = _get_job_row(transaction, job_id)
        return {"curves": job_queries.load_history(transaction, job.id) or []}


def cancel_job(database: Database, job_id: str) -> dict[str, Any]:
    """Cancel the job and return it. Raise `ConflictError` if it has succeeded or failed."""
    with database.write_transaction() as transaction:
        job_queries.cancel_job(transaction, _get_job_row(transaction, job_id).id)
        row = _get_job_row(transaction, job_id)
    if row.status != "cancelled":
        raise ConflictError(
            "job_ended", f"The job has already {row.status}, so it cannot be cancelled."
        )
    return _serialize_job(row)


def delete_job(database: Database, job_id: str) -> None:
    """Delete a finished job. Raise `ConflictError` if it is queued or running."""
    with database.write_transaction() as transaction:
        job = _get_job_row(transaction, job_id)
        if job.status in job_queries.ACTIVE_STATUSES:
            raise ConflictError(
                "job_active",
                f"The job is {job.status}, so it cannot be deleted. Wait for it to finish, or "
                f"POST /jobs/{job.id}/cancel.",
            )
        job_queries.delete_finished_job(transaction, job.id)


def has_job(database: Database, job_id: str) -> bool:
    """Return whether a job has the ID `job_id`."""
    with database.read_transaction() as transaction:
        return job_queries.find_job(transaction, job_id) is not None


def _get_job_row(transaction: Transaction, job_id: str) -> JobRow:
    """Return the job's row. Raise `NotFoundError` if it does not exist."""
    if not is_valid_name(job_id) or (row := job_queries.find_job(transaction, job_id)) is None:
        raise NotFoundError(
            "job_not_found", f"No job has the id {format_value(job_id)}. See GET /jobs."
        )
    return row


def _serialize_job(row: JobRow) -> dict[str, Any]:
    """Return the API representation of a job, including its queue time and total time."""
    queued_seconds, total_seconds = (
        None if timestamp is None else timestamp - row.created_at
        for timestamp in (row.started_at, row.ended_at)
    )
    seconds = {"queued": queued_seconds, **row.state["seconds"], "total": total_seconds}
    return {
        "id": row.id,
        "status": row.status,
        "dataset": row.dataset_id,
        "model": row.model,
        "attempts": row.attempt_count,
        "checks": [],
        **row.state,
        "seconds": {name: value and round(value, 6) for name, value in seconds.items()},
        "created_at": format_timestamp(row.created_at),
        "started_at": format_timestamp(row.started_at),
        "ended_at": format_timestamp(row.ended_at),
    }


@dataclass(frozen=True, eq=False)
class _WaitRequest:
    """One blocked call of `JobWaiter.wait_for_job`."""

    job_id: str
    started_at: float = field(default_factory=time.monotonic)
    job_finished: threading.Event = field(default_factory=threading.Event)


class JobWaiter:
    """Blocks requests until their jobs finish, polling for all of them with a single query."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._requests: set[_WaitRequest] = set()
        self._request_added = threading.Event()

    def wait_for_job(
        self, job_id: str, timeout_seconds: float, is_aborted: Callable[[], bool]
    ) -> None:
        """Block until the job finishes, `timeout_seconds` elapse, or `is_aborted` returns True."""
        self._requests.add(request := _WaitRequest(job_id))
        self._request_added.set()
        try:
            while (
                remaining_seconds := request.started_at + timeout_seconds - time.monotonic()
            ) > 0 and not is_aborted():
                if request.job_finished.wait(min(remaining_seconds, ABORT_POLL_INTERVAL_SECONDS)):
                    return
        finally:
            self._requests.remove(request)

    def run(self) -> None:
        """Poll the database whenever requests are waiting. Run this in a background thread."""
        # Start at 0 rather than None, since requests may already be waiting if this method is
        # restarted.
        interval_seconds: float | None = 0
        while True:
            self._request_added.wait(interval_seconds)
            self._request_added.clear()
            interval_seconds = None
            if requests := self._requests.copy():
                self._notify_finished(requests)
                elapsed_seconds = time.monotonic() - max(request.started_at for request in requests)
                interval_seconds = min(
                    max(elapsed_seconds * POLL_INTERVAL_FRACTION, MIN_POLL_INTERVAL_SECONDS),
                    MAX_POLL_INTERVAL_SECONDS,
                )

    def _notify_finished(self, requests: set[_WaitRequest]) -> None:
        """Wake those of `requests` whose job has finished or been deleted."""
        with suppress(ServiceUnavailableError), self._database.read_transaction() as transaction:
            active_ids = set(
                job_queries.list_active_ids(transaction, {request.job_id for request in requests})
            )
            for request in requests:
                if request.job_id not in active_ids:
                    request.job_finished.set()
