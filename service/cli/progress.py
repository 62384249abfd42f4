"""Uploads and job polling with progress bars, which are shown if stderr is a terminal."""

import sys
from typing import IO, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from service.cli.client import (
    ApiClient,
    build_content_length_header,
    get_remaining_bytes,
    iter_file_chunks,
)

POLL_INTERVAL_SECONDS = 0.25


def upload_dataset(client: ApiClient, file: IO[bytes], query: dict[str, str]) -> Any:
    """Upload `file` with the upload options in `query`, and return the created dataset."""
    with _create_progress_display() as progress:
        task = progress.add_task("Uploading", total=get_remaining_bytes(file), note="")
        body = iter_file_chunks(file, lambda size: progress.advance(task, size))
        return client.request(
            "POST",
            "datasets",
            params=query,
            content=body,
            headers=build_content_length_header(file),
        )


def wait_for_job(client: ApiClient, job: dict[str, Any]) -> dict[str, Any]:
    """Poll `job` until it finishes, and return its final state."""
    with _create_progress_display() as progress:
        task = progress.add_task("Training", total=1, note="")
        while True:
            progress.update(
                task, completed=job["progress"]["fraction"], note=_format_job_progress(job)
            )
            if job["ended_at"] is not None:
                return job
            job = client.get("jobs", job["id"], wait=POLL_INTERVAL_SECONDS)


def _format_job_progress(job: dict[str, Any]) -> str:
    """Return the status text to show next to the progress bar."""
    iteration, cost = job["progress"]["iteration"], job["progress"]["cost"]
    if job["status"] == "queued":
        return "waiting for a worker"
    return "" if cost is None else f"iteration {iteration:,}, cost {cost:.6f}"


def _create_progress_display() -> Progress:
    """Create a progress display on stderr, disabled unless stderr is a terminal."""
    return Progress(
        TextColumn("{task.description:9}"),
        BarColumn(24),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}"),
        console=Console(stderr=True),
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
