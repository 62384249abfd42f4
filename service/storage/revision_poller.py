"""Cache invalidation by polling the database's revision counter."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from service.errors import ServiceUnavailableError, build_database_unavailable_error
from service.storage import instance_queries
from service.storage.database import Database, Transaction
from service.storage.migration import check_schema

POLL_INTERVAL_SECONDS = 0.25
# An unresponsive database raises no error. Once a poll has taken this long, requests fail
# immediately instead of blocking on it.
POLL_TIMEOUT_SECONDS = 5
READINESS_TIMEOUT_SECONDS = 2

log = logging.getLogger(__name__)


class RevisionPoller:
    """Keeps a process's caches up to date.

    Every change to keys or models increments the revision, so one small query detects them all.
    Cached data stays valid for `stale_seconds` after the last successful refresh.
    """

    def __init__(self, database: Database, stale_seconds: float) -> None:
        self._database = database
        self._stale_seconds = stale_seconds
        self._subscribers: list[Callable[[Transaction], None]] = []
        self._revision: int | None = None
        self._poll_started_at: float | None = None  # None between polls
        self._readiness_executor = ThreadPoolExecutor(1, thread_name_prefix="probe")
        # Held while subscribers are notified, and by any code that adds entries to their caches.
        self.lock = threading.Lock()
        # The `time.monotonic` deadline after which a cached key may have been revoked too long ago.
        self.valid_until = -math.inf

    def subscribe(self, callback: Callable[[Transaction], None]) -> None:
        """Register `callback`, which is called under `lock` whenever the revision changes."""
        self._subscribers.append(callback)

    def refresh(self) -> None:
        """Bring the subscribers up to date with every change committed so far."""
        self.check_responsive()
        started_at = time.monotonic()
        with self._database.read_transaction() as transaction:
            revision = instance_queries.get_revision(transaction)
        if revision != self._revision:
            with self.lock, self._database.read_transaction() as transaction:
                if (revision := instance_queries.get_revision(transaction)) != self._revision:
                    for callback in self._subscribers:
                        callback(transaction)
                    self._revision = revision
        self.valid_until = max(self.valid_until, started_at + self._stale_seconds)

    def try_refresh(self) -> None:
        """Refresh, but ignore an outage, so that a committed change is still acknowledged."""
        with suppress(ServiceUnavailableError):
            self.refresh()

    def check_responsive(self) -> None:
        """Raise `ServiceUnavailableError` if the current poll exceeds POLL_TIMEOUT_SECONDS."""
        started_at = self._poll_started_at
        if started_at and time.monotonic() - started_at > POLL_TIMEOUT_SECONDS:
            raise build_database_unavailable_error()

    def check_ready(self) -> None:
        """Raise `ServiceUnavailableError` unless the database is ready.

        It must respond within READINESS_TIMEOUT_SECONDS, and have this release's schema.
        """

        def probe_database() -> None:
            with self._database.read_transaction() as transaction:
                check_schema(transaction)
            self.refresh()

        self.check_responsive()
        future = self._readiness_executor.submit(probe_database)
        try:
            future.result(READINESS_TIMEOUT_SECONDS)
        except TimeoutError:
            future.cancel()
            raise build_database_unavailable_error() from None

    def run(self) -> None:
        """Poll forever. Run this in a background thread."""
        while True:
            time.sleep(POLL_INTERVAL_SECONDS)
            self._poll_started_at = time.monotonic()
            try:
                self.try_refresh()
            except Exception:
                log.exception("Keys and models could not be refreshed")
            finally:
                self._poll_started_at = None
