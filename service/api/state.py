"""The per-process state that views share, and its background threads."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from flask import current_app

from service.auth.authenticator import Authenticator
from service.cgroups import get_memory_limit
from service.errors import ServiceUnavailableError, TooManyRequestsError
from service.jobs.manager import JobWaiter
from service.jobs.queue_signal import QueueSignal
from service.memory import MIB, MemoryBudget
from service.monitoring.background import start_background_thread
from service.monitoring.request_recorder import RequestRecorder
from service.plots.cache import PlotCache
from service.serving.model_cache import ModelCache
from service.settings import Limits, Settings
from service.storage import disk
from service.storage.revision_poller import RevisionPoller
from service.storage.storage import Storage

MAX_CONCURRENT_UPLOADS = 64
MAX_CONCURRENT_LARGE_PREDICTIONS = 256
MAX_CONCURRENT_PLOTS = 32
CLEANUP_INTERVAL_SECONDS = 600
DEFAULT_REQUEST_MEMORY_BYTES = 512 * MIB
# The default memory budget is capped at this fraction of the memory limit.
MAX_REQUEST_MEMORY_FRACTION = 1 / 4

log = logging.getLogger(__name__)


class ConcurrencyLimiter:
    """A limit on concurrent requests of one kind that occupy a thread for a long time.

    `description` names those requests in the error message.
    """

    def __init__(self, capacity: int, description: str) -> None:
        self.capacity = capacity
        self._description = description
        self._semaphore = threading.Semaphore(capacity)

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Hold one slot for the `with` block. Raise TooManyRequestsError if none is free."""
        if not self._semaphore.acquire(blocking=False):
            raise TooManyRequestsError(
                "too_many_calls",
                f"The limit of {self.capacity:,} {self._description} was reached. Retry shortly.",
            )
        try:
            yield
        finally:
            self._semaphore.release()


class AppState:
    """The caches, limiters and background threads of one HTTP process.

    Create it in the process that uses it, because threads do not survive a fork. It does not
    require a reachable database, so a process can restart during an outage.
    """

    def __init__(self, settings: Settings, storage: Storage, admin_key: bytes | None) -> None:
        self.limits = limits = settings.limits
        self.storage = storage
        self.database = storage.database
        self.revision_poller = RevisionPoller(self.database, limits.max_stale_seconds)
        self.authenticator = Authenticator(settings, self.revision_poller, admin_key)
        self.model_cache = ModelCache(
            self.database, self.revision_poller, limits.model_cache_mb * MIB
        )
        self.recorder = RequestRecorder(settings.data_directory / "metrics")
        self.revision_poller.subscribe(self.recorder.drop_deleted_models)
        self.queue_signal = QueueSignal(settings.data_directory)
        self.job_waiter = JobWaiter(self.database)
        self.memory_budget = MemoryBudget(_get_request_memory_bytes(limits))
        self.wait_limiter = ConcurrencyLimiter(
            limits.max_waiting_requests, "requests waiting for jobs"
        )
        self.upload_limiter = ConcurrencyLimiter(
            MAX_CONCURRENT_UPLOADS, "concurrent large requests"
        )
        self.large_prediction_limiter = ConcurrencyLimiter(
            MAX_CONCURRENT_LARGE_PREDICTIONS, "concurrent large predictions"
        )
        self.plot_cache = PlotCache(
            self.database, self.revision_poller, settings.data_directory / "fonts"
        )
        self.plot_limiter = ConcurrencyLimiter(MAX_CONCURRENT_PLOTS, "pending plots")
        self.revision_poller.try_refresh()
        for target in (
            self.revision_poller.run,
            self.recorder.run,
            self.job_waiter.run,
            self._run_cleanup_loop,
        ):
            start_background_thread(target)

    def _run_cleanup_loop(self) -> None:
        """Periodically delete stale files and counters, and run storage maintenance."""
        while True:
            try:
                disk.delete_stale_directories()
                self.recorder.counters.delete_stale_directories()
                self.storage.run_maintenance()
                # An in-flight prediction can recreate the counters of a deleted model.
                with self.revision_poller.lock, self.database.read_transaction() as transaction:
                    self.recorder.drop_deleted_models(transaction)
            except ServiceUnavailableError, OSError:
                log.warning("Periodic cleanup of stale files failed", exc_info=True)
            time.sleep(CLEANUP_INTERVAL_SECONDS)


def _get_request_memory_bytes(limits: Limits) -> int:
    """Return the memory budget for requests: the configured value, or else the default."""
    if limits.request_memory_mb is not None:
        return limits.request_memory_mb * MIB
    return min(DEFAULT_REQUEST_MEMORY_BYTES, int(get_memory_limit() * MAX_REQUEST_MEMORY_FRACTION))


def get_app_state() -> AppState:
    """Return the AppState of the current Flask application."""
    get_state: Callable[[], AppState] = current_app.extensions["logitd"]
    return get_state()
