"""Routes under /jobs, which submit, monitor, cancel and delete training jobs."""

from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

from flask import request, url_for

from service import memory
from service.api.blueprint import Blueprint
from service.api.middleware import get_idempotency_key, is_request_aborted
from service.api.schemas.common import IDEMPOTENCY_KEY_PARAMETER, HistorySchema
from service.api.schemas.jobs import (
    JobFilterSchema,
    JobPageSchema,
    JobRequestSchema,
    JobSchema,
    WaitSchema,
)
from service.api.state import get_app_state
from service.errors import InvalidInputError, ServiceUnavailableError
from service.jobs import manager as job_manager
from service.storage.job_queries import ACTIVE_STATUSES, JobStatus
from service.storage.pagination import PageRequest

blueprint = Blueprint(
    "jobs", __name__, description="Training jobs. Each successful job creates a model version."
)


@blueprint.post("/jobs", scope="train")
@blueprint.doc(parameters=[IDEMPOTENCY_KEY_PARAMETER])
@blueprint.arguments(JobRequestSchema, example={"dataset": "churn", "target": "churned"})
@blueprint.arguments(WaitSchema, location="query", as_kwargs=True)
@blueprint.response(202, JobSchema, description="The job is queued or running.")
@blueprint.alt_response(
    200, schema=JobSchema, description="The job ended within `wait` seconds.", success=True
)
def submit_job(body: dict[str, Any], wait: float) -> Any:
    """Submit a training job

    If the job fails within `wait` seconds, the response is a 422 with the job under `job`.
    """
    # Acquire the slot first, so that a request that is rejected with a 429 creates no job.
    with _acquire_wait_slot(wait):
        idempotency_key = get_idempotency_key(repr(sorted(body.items())))
        job = job_manager.submit_job(
            get_app_state().storage, get_app_state().limits, body, idempotency_key
        )
        get_app_state().queue_signal.send()
        job = _wait_for_job(job, wait)
    if job["status"] == "failed":
        raise InvalidInputError(
            job["error"]["code"], job["error"]["message"], job=JobSchema().dump(job)
        )
    status = 202 if job["status"] in ACTIVE_STATUSES else 200
    return job, status, {"Location": url_for(".show_job", id=job["id"])}


@blueprint.get("/jobs", scope="train")
@blueprint.arguments(JobFilterSchema, location="query", as_kwargs=True)
@blueprint.response(200, JobPageSchema)
def list_jobs(paging: PageRequest, status: JobStatus | None) -> Any:
    """List jobs, newest first"""
    return job_manager.list_jobs(get_app_state().database, paging, status)


@blueprint.get("/jobs/<id>", scope="train")
@blueprint.arguments(WaitSchema, location="query", as_kwargs=True)
@blueprint.response(200, JobSchema)
def show_job(id: str, wait: float) -> Any:
    """Get a job, optionally waiting for it to end"""
    with _acquire_wait_slot(wait):
        return _wait_for_job(job_manager.get_job(get_app_state().database, id), wait)


@blueprint.get("/jobs/<id>/history", scope="train")
@blueprint.response(200, HistorySchema)
def show_job_history(id: str) -> Any:
    """Get a job's cost at each iteration so far"""
    return job_manager.get_job_history(get_app_state().database, id)


@blueprint.post("/jobs/<id>/cancel", scope="train")
@blueprint.response(200, JobSchema)
def cancel_job(id: str) -> Any:
    """Cancel a job

    Returns 409 if the job has already succeeded or failed.
    """
    return job_manager.cancel_job(get_app_state().database, id)


@blueprint.delete("/jobs/<id>", scope="train")
@blueprint.response(204)
def delete_job(id: str) -> None:
    """Delete a finished job

    Its version remains. Returns 409 if the job is queued or running.
    """
    job_manager.delete_job(get_app_state().database, id)


def _acquire_wait_slot(timeout_seconds: float) -> AbstractContextManager[None]:
    """Return a context manager that counts this request against the limit on waiting requests.

    It does nothing if `timeout_seconds` is 0.
    """
    return get_app_state().wait_limiter.acquire() if timeout_seconds else nullcontext()


def _wait_for_job(job: dict[str, Any], timeout_seconds: float) -> dict[str, Any]:
    """Wait up to `timeout_seconds` for `job` to end, and return its latest known state."""
    if timeout_seconds and job["status"] in ACTIVE_STATUSES:
        memory.release_all()
        get_app_state().job_waiter.wait_for_job(
            job["id"], timeout_seconds, partial(is_request_aborted, request.environ)
        )
        # The job was accepted, so a database outage now must not be reported as a rejection.
        with suppress(ServiceUnavailableError):
            job = job_manager.get_job(get_app_state().database, job["id"])
    if job["status"] == "succeeded":
        # The client's next prediction must use the version that this response reports.
        get_app_state().revision_poller.try_refresh()
    return job
