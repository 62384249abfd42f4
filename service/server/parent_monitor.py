"""Termination of a process when its parent exits, so that a killed server leaves no orphans."""

import os
import signal
import threading
import time

POLL_INTERVAL_SECONDS = 0.2
GRACE_PERIOD_SECONDS = 5


def exit_with_parent(parent_pid: int) -> None:
    """Start a thread that terminates this process once `parent_pid` is no longer its parent.

    The thread sends SIGTERM, and forces an exit after GRACE_PERIOD_SECONDS.
    """

    def monitor_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(POLL_INTERVAL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(GRACE_PERIOD_SECONDS)
        os._exit(1)

    threading.Thread(target=monitor_parent, name="parent", daemon=True).start()
