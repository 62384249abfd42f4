"""Counters that are summed over a server's HTTP processes, through one file per process.

prometheus-client's multiprocess mode uses mmap, which crashes the process when the disk is full.
"""

import fcntl
import os
import shutil
import socket
from collections import defaultdict
from contextlib import suppress
from itertools import count
from pathlib import Path

import orjson

from service.storage.disk import is_stale
from service.storage.permissions import create_private_directory

# A metric's name, followed by its label values.
type SeriesKey = tuple[str, ...]
type CounterValues = defaultdict[SeriesKey, float]


class MultiprocessCounters:
    """This process's counters, and access to those of its sibling processes. Not thread-safe."""

    def __init__(self, parent_directory: Path) -> None:
        self.local_values: CounterValues = defaultdict(float)
        self._directory = parent_directory / f"{socket.gethostname()}-{os.getppid()}"
        self._path: Path | None = None

    def save(self) -> None:
        """Write `local_values` to this process's file atomically.

        Errors are ignored: without a writable directory, each process reports only its own values.
        """
        with suppress(OSError):
            self._path = self._path or self._acquire_file()
            temporary_path = self._path.with_suffix(".draft")
            temporary_path.touch(mode=0o600)
            temporary_path.write_bytes(orjson.dumps(list(self.local_values.items())))
            temporary_path.rename(self._path)

    def collect_totals(self) -> CounterValues:
        """Return the sum of `local_values` and the values that the other processes have saved."""
        # Save first, so that the totals never decrease when the next scrape hits another process.
        self.save()
        totals = self.local_values.copy()
        for path in self._directory.glob("*.json"):
            if path != self._path:
                _add_saved_values(totals, path)
        return totals

    def delete_stale_directories(self) -> None:
        """Delete the directories of stopped servers. A running server saves every minute."""
        for directory in self._directory.parent.glob("*"):
            if is_stale(directory):
                shutil.rmtree(directory, ignore_errors=True)

    def _acquire_file(self) -> Path:
        """Lock the first unused counter file, and return its path.

        Any values that an exited process left in it are added to `local_values`.
        """
        create_private_directory(self._directory)
        for index in count():
            # Never closed, so that the lock is held until this process exits.
            descriptor = os.open(self._directory / f"{index}.lock", os.O_CREAT | os.O_WRONLY, 0o600)
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            os.close(descriptor)
        _add_saved_values(self.local_values, path := self._directory / f"{index}.json")
        return path


def _add_saved_values(values: CounterValues, path: Path) -> None:
    """Add the counters in the file at `path` to `values`, ignoring a missing or corrupt file."""
    # A power failure may have left the file empty.
    with suppress(FileNotFoundError, orjson.JSONDecodeError):
        for series, value in orjson.loads(path.read_bytes()):
            values[tuple(series)] += value
