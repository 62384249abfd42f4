"""The gunicorn worker class that runs an HTTP process."""

import ctypes
import gc
import signal
import sys
from contextlib import suppress
from typing import Any, ClassVar

from uvicorn_worker import UvicornWorker

from service.server.parent_monitor import exit_with_parent

DRAIN_TIMEOUT_SECONDS = 20
# The event loop can wait this long for a busy thread to release the GIL, after each system call.
GIL_SWITCH_INTERVAL_SECONDS = 0.0005
# glibc's mallopt parameters. By default, each of its many arenas retains its peak memory.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
ALLOCATOR_OPTIONS = {M_TRIM_THRESHOLD: 2**25, M_MMAP_THRESHOLD: 2**22, M_ARENA_MAX: 2}


class HttpWorker(UvicornWorker):  # type: ignore[misc]
    """A uvicorn worker that uses HttpProtocol and is tuned for low latency."""

    # The access log is disabled because the URL of `GET /predict` contains feature values.
    CONFIG_KWARGS: ClassVar[dict[str, Any]] = {
        "loop": "uvloop",
        "http": "service.server.protocol:HttpProtocol",
        "ws": "none",
        "lifespan": "off",
        "access_log": False,
        "proxy_headers": False,
        "server_header": False,
        "timeout_graceful_shutdown": DRAIN_TIMEOUT_SECONDS,
    }

    def run(self) -> None:
        """Serve requests until shutdown, then flush the request log and the metrics."""
        exit_with_parent(self.ppid)
        _configure_allocator()
        sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
        # The objects created so far are permanent, and scanning them would pause all requests.
        gc.freeze()
        # uvicorn re-raises SIGTERM after draining. By default, that would skip the final log flush.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        try:
            super().run()
        finally:
            self.wsgi.state.recorder.close()


def _configure_allocator() -> None:
    """Make glibc return freed memory to the operating system."""
    # Other C libraries have no mallopt.
    with suppress(AttributeError):
        for parameter, value in ALLOCATOR_OPTIONS.items():
            ctypes.CDLL(None).mallopt(parameter, value)
