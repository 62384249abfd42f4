"""Removal of a deleted dataset's, version's or model's values from the remaining records.

Callers must hold the instance lock, so that no version or job is created concurrently.
"""

from collections.abc import Iterable
from typing import Any

from service.registry.references import get_version_row
from service.storage import job_queries, model_queries
from service.storage.database import Transaction

REDACTED_CODE = "redacted"
REDACTED_MESSAGE = "This message was removed, since it could quote data that has been deleted."
REDACTED_JOB_MESSAGE = "The job's details were removed with its dataset, version or model."
# The fields of a job's state that cannot contain a value from a dataset.
_RETAINED_STATE_FIELDS = ("version", "live", "progress", "seconds")


def redact_dataset(transaction: Transaction, dataset_id: str) -> None:
    """Remove the sampled rows of `dataset_id`, and the messages that can quote its cells."""
    for version_key in model_queries.list_versions_by_source(transaction, dataset=dataset_id):
        model_queries.delete_artifact(transaction, *version_key, "sample")
        _redact_report(transaction, *version_key, warning_code="extreme_values")
    for version_key in model_queries.list_versions_by_source(
        transaction, validation_dataset=dataset_id
    ):
        # The reason can be an error about a cell that the live version could not score.
        report = model_queries.load_artifact(transaction, *version_key, "report")
        if report["options"]["promote"] == "if_better":
            _redact_report(transaction, *version_key, warning_code="not_live")
    redact_jobs(
        transaction,
        job_queries.list_ids_by_dataset(transaction, dataset_id, job_queries.UNSUCCESSFUL_STATUSES),
    )


def redact_version(transaction: Transaction, row: model_queries.VersionRow) -> None:
    """Redact the job of the version `row`, and the messages of other versions that describe it."""
    if job_id := row.metadata["job"]:
        redact_jobs(transaction, [job_id])
    for version_key in model_queries.list_versions_by_source(
        transaction, model=row.model, quoted_version=row.version
    ):
        _redact_report(transaction, *version_key, warning_code="not_live", redact_checks=True)


def redact_jobs(transaction: Transaction, job_ids: Iterable[str]) -> None:
    """Remove the learning curves, messages, checks and positive class of each finished job."""
    for job_id in job_ids:
        if (job := job_queries.find_job(transaction, job_id)) is None:
            continue
        state = {name: job.state[name] for name in _RETAINED_STATE_FIELDS} | {
            "positive": None,
            "error": job.state["error"] and _redact_message(job.state["error"]),
            "warnings": [{"code": REDACTED_CODE, "message": REDACTED_JOB_MESSAGE}],
        }
        job_queries.update_finished_job(transaction, job_id, state=state, history=None)


def _redact_report(
    transaction: Transaction,
    model_name: str,
    version: int,
    *,
    warning_code: str,
    redact_checks: bool = False,
) -> None:
    """Redact a version's warnings with `warning_code`, and its failed checks if `redact_checks`.

    The version's job has a copy of both lists, which is replaced too.
    """
    report = model_queries.load_artifact(transaction, model_name, version, "report")
    messages = {
        "warnings": [
            _redact_message(entry) if entry["code"] == warning_code else entry
            for entry in report["warnings"]
        ],
        "checks": [
            _redact_message(entry) if redact_checks and not entry["passed"] else entry
            for entry in report["checks"]
        ],
    }
    if report | messages == report:
        return
    model_queries.update_artifact(transaction, model_name, version, "report", report | messages)
    row = get_version_row(transaction, model_name, version)
    if row.metadata["job"] and (job := job_queries.find_job(transaction, row.metadata["job"])):
        job_queries.update_finished_job(transaction, job.id, state=job.state | messages)


def _redact_message(entry: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a warning, check or error with REDACTED_MESSAGE as its message."""
    return entry | {"message": REDACTED_MESSAGE}
