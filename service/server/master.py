"""`logitd serve`: gunicorn's master process, which also supervises a training worker."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.glogging import Logger

from service.auth.api_keys import initialize_admin_key
from service.auth.loopback import is_loopback
from service.monitoring.logs import JsonHandler
from service.server.http_worker import DRAIN_TIMEOUT_SECONDS
from service.settings import Settings
from service.storage.disk import raise_open_file_limit
from service.storage.setup_errors import translate_path_errors
from service.storage.storage import Storage

WORKER_RESTART_INTERVAL_SECONDS = 1
SHUTDOWN_TIMEOUT_SECONDS = DRAIN_TIMEOUT_SECONDS + 5
# An HTTP process whose event loop is blocked for this long is restarted.
HEARTBEAT_TIMEOUT_SECONDS = 30
OPEN_FILE_LIMIT = 20_000
# Longer than the usual 60-second idle timeout of proxies.
KEEP_ALIVE_TIMEOUT_SECONDS = 75
SHARED_MEMORY_DIRECTORY = "/dev/shm"

log = logging.getLogger(__name__)


def run_server(
    settings: Settings, host: str, port: int, process_count: int, *, with_worker: bool
) -> None:
    """Run `process_count` HTTP processes, and a training worker if `with_worker`, until stopped."""
    storage = Storage.open(settings)
    with translate_path_errors(), storage.database.startup_mode():
        admin_key = initialize_admin_key(settings, storage.database, on_loopback=is_loopback(host))
    # Forked processes must not inherit a database connection.
    storage.database.close()
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    raise_open_file_limit(OPEN_FILE_LIMIT)

    def load_application() -> Any:
        # Imported after the fork, since numpy's threads do not survive one.
        from service.api.state import AppState
        from service.server.asgi import AsgiApplication

        return AsgiApplication(AppState(settings, storage, admin_key))

    application = _GunicornApplication(load_application, address, process_count, settings.log_level)
    (_MasterWithWorker if with_worker else Arbiter)(application).run()


class _JsonLogger(Logger):  # type: ignore[misc]
    """Writes gunicorn's own log in the service's JSON format."""

    def setup(self, cfg: Any) -> None:
        """Replace gunicorn's handlers after it has configured them."""
        super().setup(cfg)
        self.error_log.handlers = [JsonHandler()]


class _GunicornApplication(BaseApplication):  # type: ignore[misc]
    """A gunicorn application that calls `load` in each HTTP process, after the fork."""

    def __init__(
        self, load: Callable[[], Any], address: str, process_count: int, log_level: str
    ) -> None:
        self.load = load
        has_shared_memory = os.access(SHARED_MEMORY_DIRECTORY, os.W_OK)
        self._config = {
            "bind": address,
            "workers": process_count,
            "worker_class": "service.server.http_worker.HttpWorker",
            "proc_name": "logitd",
            "keepalive": KEEP_ALIVE_TIMEOUT_SECONDS,
            "graceful_timeout": SHUTDOWN_TIMEOUT_SECONDS,
            "timeout": HEARTBEAT_TIMEOUT_SECONDS,
            "logger_class": _JsonLogger,
            "loglevel": log_level,
            "control_socket_disable": True,
            # For heartbeat files, since tempfile finds no usable directory on a full disk.
            "worker_tmp_dir": SHARED_MEMORY_DIRECTORY if has_shared_memory else None,
        }
        super().__init__()

    def load_config(self) -> None:
        """Apply the settings, without reading the command line or a configuration file."""
        for name, value in self._config.items():
            self.cfg.set(name, value)


class _MasterWithWorker(Arbiter):  # type: ignore[misc]
    """A gunicorn arbiter that also runs `logitd worker` as a subprocess."""

    _worker_process: subprocess.Popen[bytes] | None = None
    _worker_started_at = -float(WORKER_RESTART_INTERVAL_SECONDS)

    def manage_workers(self) -> None:
        """Maintain the HTTP processes, and start the training worker if it is not running."""
        super().manage_workers()
        if self._worker_process is not None and self._worker_process.poll() is None:
            return
        if time.monotonic() - self._worker_started_at >= WORKER_RESTART_INTERVAL_SECONDS:
            if self._worker_process is not None:
                log.warning("The training worker exited; restarting it")
            # -P prevents a `service` package in the working directory from shadowing this one.
            command = [sys.executable, "-P", "-m", "service", "worker", f"--parent={os.getpid()}"]
            self._worker_process = subprocess.Popen(command)
            self._worker_started_at = time.monotonic()

    def stop(self, graceful: bool = True) -> None:
        """Stop all processes, and kill the training worker if it exceeds the shutdown timeout."""
        if self._worker_process is not None:
            self._worker_process.terminate()
        super().stop(graceful)
        if self._worker_process is not None:
            try:
                self._worker_process.wait(SHUTDOWN_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                self._worker_process.kill()
