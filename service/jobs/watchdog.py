"""The watchdog process, which kills a frozen worker because it may hold SQLite's lock.

This file is also the script of that process, so it imports only the standard library.
"""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

HEARTBEAT_INTERVAL_SECONDS = 1
# A process that sends no heartbeat for this long is frozen.
HEARTBEAT_TIMEOUT_SECONDS = 10
# Heartbeats stop if the worker's main loop is blocked for this long, which exceeds every database
# timeout.
LOOP_TIMEOUT_SECONDS = 120


class Watchdog:
    """The worker's side of the watchdog. Each heartbeat lists the IDs of the processes to kill."""

    def __init__(self) -> None:
        self._updated_at = time.monotonic()
        self._heartbeat_line = b"%d\n" % os.getpid()

    def update_heartbeat(self, trainer_pid: int) -> None:
        """Record that the worker's main loop is running, and the current `trainer_pid`."""
        self._updated_at = time.monotonic()
        self._heartbeat_line = b"%d %d\n" % (trainer_pid, os.getpid())

    def send_heartbeats(self) -> None:
        """Start the watchdog process and send heartbeats forever. Run in a background thread."""
        while True:
            # A separate session keeps it running when the worker's process group is suspended.
            with subprocess.Popen(
                [sys.executable, "-I", "-S", __file__],
                stdin=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
            ) as process:
                assert process.stdin is not None
                with suppress(BrokenPipeError):
                    while True:
                        if time.monotonic() - self._updated_at < LOOP_TIMEOUT_SECONDS:
                            process.stdin.write(self._heartbeat_line)
                        time.sleep(HEARTBEAT_INTERVAL_SECONDS)


def _monitor_heartbeats() -> None:
    """Kill the processes in the last heartbeat once heartbeats stop. Return when stdin closes."""
    pids, missed_count = b"", 0
    # Count intervals instead of elapsed time, so that a suspended machine misses only one
    # heartbeat.
    while missed_count < HEARTBEAT_TIMEOUT_SECONDS / HEARTBEAT_INTERVAL_SECONDS:
        if not select.select([sys.stdin], [], [], HEARTBEAT_INTERVAL_SECONDS)[0]:
            missed_count += 1
        elif heartbeats := os.read(sys.stdin.fileno(), 2**16):
            pids, missed_count = heartbeats.splitlines()[-1], 0
        else:
            return
    for pid in pids.split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)


if __name__ == "__main__":
    _monitor_heartbeats()
