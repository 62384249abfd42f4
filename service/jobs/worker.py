"""The worker, which leases jobs, runs them in the trainer process, and stores their results."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from service.errors import (
    ApiWarning,
    ServiceError,
    ServiceUnavailableError,
    build_database_unavailable_error,
)
from service.jobs.queue_signal import QueueSignal
from service.jobs.trainer_main import INTERNAL_JOB_ERROR, ProgressMessage
from service.jobs.trainer_process import TrainerCrashedError, TrainerProcess
from service.jobs.watchdog import Watchdog
from service.memory import MIB
from service.monitoring.background import run_with_restarts, start_background_thread
from service.registry.promotion import create_model_version
from service.settings import Settings
from service.storage import instance_queries, job_queries
from service.storage.database import Transaction
from service.storage.job_queries import LeasedJob
from service.storage.migration import check_schema
from service.storage.storage import RECONNECT_INTERVAL_SECONDS, Storage
from service.training.budget import get_job_memory_bytes
from service.training.plan import JobPayload, TrainingPlan

# The longest time between an idle worker's queries of the queue.
POLL_INTERVAL_SECONDS = 0.25
LEASE_RENEWAL_INTERVAL_SECONDS = 0.5
MAX_ATTEMPTS = 3
# The memory of an idle trainer with Dask imported, which does not count against a job's budget.
BASELINE_MEMORY_BYTES = 250 * MIB

log = logging.getLogger(__name__)


class Worker:
    """Runs one job at a time, and performs all of that job's database writes."""

    def __init__(self, settings: Settings, storage: Storage, stop_event: threading.Event) -> None:
        self._database = storage.database
        self._storage = storage
        self._stop_event = stop_event
        self._job_timeout_seconds = settings.limits.job_timeout_seconds
        self._max_job_bytes = get_job_memory_bytes(settings.limits)
        self._trainer = TrainerProcess(settings)
        self._watchdog = Watchdog()
        self._queue_signal = QueueSignal(settings.data_directory)

    def run(self) -> None:
        """Process jobs until `stop_event` is set, and then requeue the current job."""
        start_background_thread(self._watchdog.send_heartbeats)
        try:
            run_with_restarts(self._process_jobs)
        finally:
            self._trainer.kill_process()

    def _process_jobs(self) -> None:
        """Fetch and process jobs in a loop, retrying while the database is unavailable."""
        while self._should_continue():
            try:
                job = self._fetch_job()
            except ServiceUnavailableError:
                self._stop_event.wait(RECONNECT_INTERVAL_SECONDS)
                continue
            if job is None:
                self._trainer.ensure_running()
                self._queue_signal.wait(POLL_INTERVAL_SECONDS, self._stop_event)
            else:
                self._process_job(job)

    def _should_continue(self) -> bool:
        """Update the watchdog's heartbeat, and return False once the worker must stop."""
        self._watchdog.update_heartbeat(self._trainer.pid)
        return not self._stop_event.is_set()

    def _fetch_job(self) -> LeasedJob | None:
        """Lease the next job, or return None if there is none."""
        # Check with a read first, so that an idle worker never takes SQLite's write lock.
        with self._database.read_transaction() as transaction:
            if not job_queries.has_pending_job(transaction):
                return None
        with self._database.write_transaction() as transaction:
            check_schema(transaction)
            return job_queries.fetch_job(transaction)

    def _process_job(self, job: LeasedJob) -> None:
        """Run one attempt of `job`, handle any failure, and restart the trainer if necessary."""
        is_trainer_idle = False
        try:
            if job.attempt_count > MAX_ATTEMPTS:
                raise TrainerCrashedError("worker_died", "stopped renewing its lease")
            log.info("The job has started, attempt %d", job.attempt_count, extra={"job": job.id})
            is_trainer_idle = self._supervise_job(job)
        except TrainerCrashedError as crash:
            self._handle_crash(job, crash.cause)
        except ServiceError as error:
            if error.code == build_database_unavailable_error().code:
                self._requeue_job(job, count_attempt=False)
            else:
                self._fail_job(job, ApiWarning(error.code, error.detail))
        except Exception:
            log.exception("The job failed unexpectedly", extra={"job": job.id})
            self._fail_job(job, INTERNAL_JOB_ERROR)
        finally:
            # Memory that the allocator retains after a large job would count against the next job.
            retains_memory = (
                self._trainer.memory_bytes > BASELINE_MEMORY_BYTES + self._max_job_bytes / 4
            )
            if (retains_memory or not is_trainer_idle) and self._should_continue():
                self._trainer.restart()

    def _supervise_job(self, job: LeasedJob) -> bool:
        """Submit `job` to the trainer, and renew its lease and enforce its limits while it runs.

        Return True if the trainer completed the job, and can therefore be reused.
        """
        plan, deadline = TrainingPlan.from_dict(job.plan), math.inf
        self._trainer.submit_job(JobPayload.from_plan(self._storage, job.id, plan))
        while self._should_continue():
            message = self._trainer.receive_progress(LEASE_RENEWAL_INTERVAL_SECONDS)
            if message and (message.result or message.error):
                self._store_result(job, plan, message)
                return True
            if message:
                job = replace(job, state=_build_job_state(job, message))
                # The timeout starts at the first message, which excludes the trainer's startup
                # time.
                deadline = min(deadline, time.monotonic() + self._job_timeout_seconds)
            if limit_error := self._find_limit_error(deadline):
                self._trainer.kill_process()
                self._fail_job(job, limit_error)
                return False
            if not self._renew_lease(job, message):
                log.info(
                    "The job was cancelled, or leased by another worker", extra={"job": job.id}
                )
                return False
        self._requeue_job(job, count_attempt=False)
        return False

    def _find_limit_error(self, deadline: float) -> ApiWarning | None:
        """Return an error if the job has exceeded `deadline` or its memory limit, or else None."""
        if time.monotonic() > deadline:
            return ApiWarning(
                "timed_out",
                f"The job exceeded the time limit of {self._job_timeout_seconds:,} s "
                "(LOGITD_JOB_SECONDS). Use solver auto, or fewer iterations, folds or candidates.",
            )
        if self._trainer.memory_bytes > BASELINE_MEMORY_BYTES + self._max_job_bytes:
            return ApiWarning(
                "out_of_memory",
                f"The job exceeded the memory limit of {self._max_job_bytes // MIB:,} MB "
                "(LOGITD_JOB_MEMORY_MB). Use fewer rows or terms.",
            )
        return None

    def _renew_lease(self, job: LeasedJob, message: ProgressMessage | None) -> bool:
        """Renew the lease and store any new progress. Return False if the lease is lost.

        Return True during a database outage.
        """
        changes = {"state": job.state, "history": message.curves} if message else {}
        with suppress(ServiceUnavailableError), self._database.write_transaction() as transaction:
            return job_queries.renew_lease(transaction, job, **changes)
        # Training continues during an outage. Its result is stored unless another worker leases the
        # job.
        return True

    def _store_result(self, job: LeasedJob, plan: TrainingPlan, message: ProgressMessage) -> None:
        """Finish `job` with the result or error in the trainer's final `message`.

        The version is created in the same transaction, so a job creates at most one version.
        """

        def write_outcome(transaction: Transaction) -> str:
            state = _build_job_state(job, message)
            if message.result:
                model_name, promote = str(plan.options.model), plan.options.promote
                created = create_model_version(
                    transaction, model_name, message.result, promote, job.id
                )
                state |= {
                    "version": created.version,
                    "live": created.is_live,
                    "warnings": created.warnings,
                    "checks": created.checks,
                }
                state["progress"] |= {"fraction": 1.0}
            status: job_queries.JobStatus = "succeeded" if message.result else "failed"
            job_queries.finish_job(transaction, job, status, state=state, history=message.curves)
            return message.error.code if message.error else status

        self._commit_with_retry(job, write_outcome)

    def _handle_crash(self, job: LeasedJob, cause: ApiWarning) -> None:
        """Requeue `job` after its trainer crashed, or fail it after MAX_ATTEMPTS attempts."""
        log.warning("The job's process %s", cause.message, extra={"job": job.id})
        if job.attempt_count < MAX_ATTEMPTS:
            return self._requeue_job(job, count_attempt=True)
        message = (
            f"The job's process failed {MAX_ATTEMPTS} times; in the last attempt it "
            f"{cause.message}. Use fewer rows or terms, or give the worker more memory."
        )
        return self._fail_job(job, ApiWarning(cause.code, message))

    def _fail_job(self, job: LeasedJob, error: ApiWarning) -> None:
        """Finish `job` with the status `failed` and `error`."""

        def write_outcome(transaction: Transaction) -> str:
            attempt_count = min(job.attempt_count, MAX_ATTEMPTS)
            state = job.state | {"error": error}
            job_queries.finish_job(transaction, job, "failed", state=state, attempts=attempt_count)
            return error.code

        self._commit_with_retry(job, write_outcome)

    def _commit_with_retry(
        self, job: LeasedJob, write_outcome: Callable[[Transaction], str]
    ) -> None:
        """Run `write_outcome` in a write transaction, unless `job` has lost its lease.

        Retry while the database is unavailable or its disk is full, until the worker must stop.
        `write_outcome` returns the status or error code to log.
        """
        while True:
            try:
                with self._database.write_transaction() as transaction:
                    # Deleting a model locks the instance row and then the job's row. The
                    # opposite order here would deadlock with it on Postgres.
                    instance_queries.lock_instance(transaction)
                    if not job_queries.renew_lease(transaction, job):
                        return
                    outcome = write_outcome(transaction)
            except ServiceUnavailableError:
                if not self._should_continue():
                    return
                self._stop_event.wait(RECONNECT_INTERVAL_SECONDS)
            else:
                log.info("The job has finished: %s", outcome, extra={"job": job.id})
                return

    def _requeue_job(self, job: LeasedJob, *, count_attempt: bool) -> None:
        """Return `job` to the queue, ignoring a database outage."""
        # If the write fails, the lease expires and the job is fetched again anyway.
        with suppress(ServiceUnavailableError), self._database.write_transaction() as transaction:
            job_queries.requeue_job(transaction, job, count_attempt=count_attempt)


def _build_job_state(job: LeasedJob, message: ProgressMessage) -> dict[str, Any]:
    """Return the job's stored state, updated with the progress and error in `message`."""
    return job.state | {
        "progress": message.progress,
        "seconds": message.stage_seconds,
        "error": message.error,
    }
