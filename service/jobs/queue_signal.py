"""Notification of idle workers that a job was queued, so that they can poll the database rarely.

The signal is the data directory's modification time, which needs no disk space and almost no CPU to
poll. A worker that does not share the directory finds the job when its wait times out.
"""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

POLL_INTERVAL_SECONDS = 0.02


class QueueSignal:
    """A signal between the processes that share `data_directory`."""

    def __init__(self, data_directory: Path) -> None:
        self._directory = data_directory
        self._last_mtime: int | None = None

    def send(self) -> None:
        """Wake the waiting workers. Errors are ignored, since workers also poll the database."""
        with suppress(OSError):
            os.utime(self._directory)

    def wait(self, timeout_seconds: float, stop_event: threading.Event) -> bool:
        """Block until a signal arrives, `timeout_seconds` elapse, or `stop_event` is set.

        Return whether there was a signal. One sent since the previous call also counts.
        """
        deadline = time.monotonic() + timeout_seconds
        while (mtime := self._read_mtime()) == self._last_mtime:
            if time.monotonic() >= deadline or stop_event.wait(POLL_INTERVAL_SECONDS):
                return False
        self._last_mtime = mtime
        return True

    def _read_mtime(self) -> int | None:
        """Return the directory's modification time in nanoseconds, or None if it is unreadable."""
        with suppress(OSError):
            return self._directory.stat().st_mtime_ns
        return None
