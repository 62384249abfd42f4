"""The worker's handle on the trainer, the child process that fits models.

The trainer is reused between jobs and has no database connection, so a crash or a cancellation
affects only its current job.
"""

import multiprocessing
import os
import signal
import time
from contextlib import suppress

import psutil

from service.errors import ApiWarning
from service.jobs.trainer_main import OUT_OF_MEMORY_EXIT_CODE, ProgressMessage, run_trainer
from service.jobs.watchdog import HEARTBEAT_TIMEOUT_SECONDS
from service.settings import Settings
from service.subprocesses import lower_priority, measure_private_memory
from service.training.plan import JobPayload

# Without these, glibc returns each block's arrays to the kernel and page-faults on the next block.
MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**24), "MALLOC_TRIM_THRESHOLD_": str(2**26)}


class TrainerCrashedError(Exception):
    """The trainer exited or froze. `description` follows "The job's process", such as "froze"."""

    def __init__(self, code: str, description: str) -> None:
        self.cause = ApiWarning(code, description)


class TrainerProcess:
    """Starts, monitors and restarts the trainer, and exchanges messages with it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cpu_seconds = 0.0
        self._start()

    @property
    def pid(self) -> int:
        return self._process_info.pid

    @property
    def memory_bytes(self) -> int:
        """The resident memory, excluding mapped files, which the kernel can reclaim."""
        return measure_private_memory(self.pid)

    def ensure_running(self) -> None:
        """Restart the process if it has exited, so that the next job need not wait for startup."""
        if not self._process.is_alive():
            self.restart()

    def submit_job(self, payload: JobPayload) -> None:
        """Send `payload` to the trainer, first restarting it if it has exited or is suspended."""
        self.ensure_running()
        if self._process_info.status() == psutil.STATUS_STOPPED:
            self.restart()
        self._last_active_at = time.monotonic()
        # If the process exits at this point, `receive_progress` reports it.
        with suppress(BrokenPipeError, ConnectionResetError):
            self._pipe.send(payload)

    def receive_progress(self, timeout_seconds: float) -> ProgressMessage | None:
        """Return the newest message, or None if none arrives within `timeout_seconds`.

        Raise `TrainerCrashedError` if the process has exited or is frozen.
        """
        message = None
        try:
            while self._pipe.poll(0 if message else timeout_seconds):
                message = self._pipe.recv()
        except EOFError, OSError:
            self._process.join()
            raise _create_crash_error(self._process.exitcode or 0) from None
        # A long native call can delay messages, but it uses CPU time, unlike a frozen process.
        if message or self._has_used_cpu():
            self._last_active_at = time.monotonic()
        elif time.monotonic() - self._last_active_at > HEARTBEAT_TIMEOUT_SECONDS:
            raise TrainerCrashedError("worker_died", "froze")
        return message

    def restart(self) -> None:
        """Kill the process and start a new one."""
        self.kill_process()
        self._start()

    def kill_process(self) -> None:
        """Kill the process and wait for it to exit."""
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _has_used_cpu(self) -> bool:
        """Return whether the process has used CPU time since the previous call."""
        previous_cpu_seconds = self._cpu_seconds
        with suppress(psutil.Error):
            self._cpu_seconds = sum(self._process_info.cpu_times()[:2])
        return self._cpu_seconds != previous_cpu_seconds

    def _start(self) -> None:
        """Spawn the process with a new pipe, at a lower priority."""
        os.environ.update(MALLOC_ENVIRONMENT)
        # polars and OpenBLAS are not safe across a fork.
        context = multiprocessing.get_context("spawn")
        self._pipe, child_pipe = context.Pipe()
        self._process = context.Process(
            target=run_trainer, args=(child_pipe, self._settings), name="trainer", daemon=True
        )
        self._process.start()
        child_pipe.close()
        self._process_info = psutil.Process(self._process.pid)
        lower_priority(self._process_info.pid)


def _create_crash_error(exit_code: int) -> TrainerCrashedError:
    """Return the error for the trainer's `exit_code`, which is negative for a signal."""
    if exit_code == OUT_OF_MEMORY_EXIT_CODE:
        return TrainerCrashedError("out_of_memory", "ran out of memory")
    if exit_code == -signal.SIGKILL:
        return TrainerCrashedError("worker_died", "was killed, most likely for lack of memory")
    reason = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
    return TrainerCrashedError("worker_died", f"crashed ({reason})")
