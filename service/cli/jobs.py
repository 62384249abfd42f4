"""The `logitd jobs` command."""

from typing import Any

import click

from service.cli import output
from service.cli.options import add_client_options, create_client, limit_option

_JOB_COLUMNS = ("id", "status", "model", "version", "live", "created_at")


@click.command()
@click.argument("job_id", metavar="[ID]", required=False)
@click.option("--status", help="List only queued, running, succeeded, failed or cancelled jobs.")
@limit_option
@click.option("--wait", is_flag=True, help="Wait for the job; exit with 1 unless it succeeds.")
@click.option("--cancel", is_flag=True, help="Cancel the job.")
@click.option("--delete", is_flag=True, help="Delete the job, which must have finished.")
@add_client_options
def jobs(
    job_id: str | None, status: str | None, limit: int, wait: bool, cancel: bool, delete: bool
) -> None:
    """List training jobs, or show, wait for, cancel or delete one."""
    if delete and (wait or cancel):
        raise click.UsageError("--delete cannot be combined with --wait or --cancel.")
    if job_id is None:
        if wait or cancel or delete:
            raise click.UsageError("--wait, --cancel and --delete require a job ID.")
        page = create_client().get("jobs", status=status, limit=limit)
        output.print_page(page, f"{status} jobs" if status else "jobs", _JOB_COLUMNS)
        return
    client = create_client()
    if delete:
        client.request("DELETE", "jobs", job_id)
        output.print_result(
            {"id": job_id, "deleted": True},
            lambda _: output.print_line(f"Deleted the job {job_id}."),
        )
        return
    job = client.request("POST", "jobs", job_id, "cancel") if cancel else client.get("jobs", job_id)
    if wait and not cancel:
        from service.cli.progress import wait_for_job

        job = check_job_succeeded(wait_for_job(client, job))
    output.print_result(job, _print_job)


def check_job_succeeded(job: dict[str, Any]) -> dict[str, Any]:
    """Return the finished `job` if it succeeded, or else raise CommandError with its error."""
    from service.cli.client import CommandError

    if job["status"] != "succeeded":
        error = job["error"] or {"code": "cancelled", "message": "The job was cancelled."}
        raise CommandError({"code": error["code"], "detail": error["message"], "job": job})
    return job


def _print_job(job: dict[str, Any]) -> None:
    """Print a job's status and progress, followed by its error and warnings."""
    fields = {column: job[column] for column in _JOB_COLUMNS} | job["progress"]
    del fields["created_at"]
    output.print_table(list(fields), [list(fields.values())])
    if job["error"]:
        output.print_line(job["error"]["message"])
    output.print_warnings(job["warnings"])
