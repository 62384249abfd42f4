"""The main loop of the trainer process, which receives jobs and sends progress over a pipe."""

import logging
import os
import signal
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from service.errors import ApiWarning, ServiceError
from service.monitoring import logs
from service.monitoring.background import start_background_thread
from service.registry.promotion import TrainingResult
from service.settings import Settings
from service.storage.s3_errors import find_s3_error

if TYPE_CHECKING:
    from service.training.pipeline import TrainingPipeline

PROGRESS_INTERVAL_SECONDS = 0.2
OUT_OF_MEMORY_EXIT_CODE = 12
INTERNAL_JOB_ERROR = ApiWarning(
    "internal_error", "The job failed unexpectedly. See the worker's log for the cause."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProgressMessage:
    """A job's progress, sent to the worker. The final message has a `result` or an `error`."""

    progress: dict[str, Any]
    stage_seconds: dict[str, float]
    curves: list[dict[str, Any]]
    result: TrainingResult | None = None
    error: ApiWarning | None = None


def run_trainer(pipe: Connection, settings: Settings) -> None:
    """Run each `JobPayload` received from `pipe`, until the worker closes it."""
    # These signals may be sent to the whole process group, and only the worker should handle them.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    logs.configure_logging(settings.log_level)
    from threadpoolctl import threadpool_limits

    from service.training.pipeline import TrainingPipeline

    # Row blocks are already processed in parallel on every core.
    threadpool_limits(1)
    with suppress(EOFError, OSError):
        while True:
            payload = pipe.recv()
            _run_job(payload.job_id, TrainingPipeline(payload, settings), pipe)


def _run_job(job_id: str, pipeline: TrainingPipeline, pipe: Connection) -> None:
    """Run `pipeline`, sending its progress periodically and then its outcome to `pipe`."""
    finished = threading.Event()

    def build_message() -> ProgressMessage:
        progress = pipeline.progress
        return ProgressMessage(
            progress=progress.get_progress(),
            stage_seconds=dict(pipeline.stage_seconds),
            curves=progress.get_learning_curves(),
        )

    def send_progress() -> None:
        try:
            while not finished.wait(PROGRESS_INTERVAL_SECONDS):
                pipe.send(build_message())
        except OSError:
            # The worker has exited, and a fit cannot be interrupted from another thread.
            os._exit(1)

    progress_thread = start_background_thread(send_progress)
    outcome = _run_pipeline(job_id, pipeline)
    finished.set()
    progress_thread.join()
    final_message = build_message()
    pipe.send(
        replace(final_message, result=outcome)
        if isinstance(outcome, TrainingResult)
        else replace(final_message, error=outcome)
    )


def _run_pipeline(job_id: str, pipeline: TrainingPipeline) -> TrainingResult | ApiWarning:
    """Return the result of `pipeline`, or the job's error. Exit the process on `MemoryError`."""
    try:
        return pipeline.run()
    except ServiceError as error:
        return ApiWarning(error.code, error.detail)
    except MemoryError:
        # A retry may succeed in a new process, or when the machine has more free memory.
        os._exit(OUT_OF_MEMORY_EXIT_CODE)
    except Exception as error:
        if s3_error := find_s3_error(error):
            return ApiWarning(s3_error.code, s3_error.detail)
        log.exception("The job failed unexpectedly", extra={"job": job_id})
        return INTERNAL_JOB_ERROR
