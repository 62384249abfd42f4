"""Starting, inspecting and stopping real server processes."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import psutil

from tests.support.client import ApiClient

LOGITD_COMMAND = [sys.executable, "-m", "service"]
ADMIN_KEY = "test-key-0123456789abcdefghijklmnopqrstuv"
# Command-line fragments that identify the processes of `logitd serve`.
HTTP_PROCESS, WORKER_PROCESS, TRAINER_PROCESS = "serve --port", "worker --parent", "spawn_main"
TIMEOUT_SECONDS = 60


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def build_request_head(method, path, content_length=0):
    """Return the request line and headers of a raw HTTP request with the admin key."""
    lines = [
        "Host: localhost",
        f"Authorization: Bearer {ADMIN_KEY}",
        f"Content-Length: {content_length}",
    ]
    return "\r\n".join([f"{method} {path} HTTP/1.1", *lines, "", ""])


def wait_until(condition, interval_seconds=0.02):
    """Poll `condition` and return its first truthy result. Fail after TIMEOUT_SECONDS."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was false for {TIMEOUT_SECONDS} s."
        time.sleep(interval_seconds)
    return result


def build_environment(directory, **settings):
    """Return this process's environment with its LOGITD_ variables replaced by `settings`."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("LOGITD_")
    }
    overrides = {
        f"LOGITD_{name.upper()}": str(value)
        for name, value in settings.items()
        if value is not None
    }
    return inherited | {"LOGITD_DATA_DIR": str(directory / "data")} | overrides


class Process:
    """A command in its own process group, so that no child process outlives the test."""

    def __init__(self, command, directory, **settings):
        self.directory = directory
        self.environment = build_environment(directory, **settings)
        self._log_path = directory / f"log-{time.monotonic_ns()}"
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                command, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        return self._log_path.read_text()

    def find_log_records(self, **expected_fields):
        """Return the JSON log records that contain `expected_fields`."""
        lines = map(json.loads, self.log.rpartition("\n")[0].splitlines())
        return [line for line in lines if line.items() >= expected_fields.items()]

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def list_descendants(self):
        """Return the command line of every other running process in the group, by PID."""
        commands = {}
        for process in psutil.process_iter():
            with suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(process.pid) == self.process.pid != process.pid:
                    commands[process.pid] = " ".join(process.cmdline())
        # A zombie process has an empty command line.
        return {pid: command for pid, command in commands.items() if command}

    def wait_for_pids(self, command_fragment):
        """Wait for descendants whose command contains `command_fragment`; return their PIDs."""
        return wait_until(
            lambda: [
                pid for pid, line in self.list_descendants().items() if command_fragment in line
            ]
        )


class Server(Process):
    """`logitd serve`, or with `plain_wsgi` the Flask application under gunicorn alone."""

    def __init__(self, directory, *arguments, plain_wsgi=False, **settings):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        command = [*LOGITD_COMMAND, "serve", "--port", str(self.port), *arguments]
        if plain_wsgi:
            command = [sys.executable, "-m", "gunicorn", "--no-control-socket", "--threads=4"]
            command += [f"--bind=127.0.0.1:{self.port}", "service.app:create_app()"]
        super().__init__(command, directory, **settings)
        self.api = ApiClient(self.url, settings.get("admin_key"))
        try:
            wait_until(self._is_ready)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        super().kill()
        self.api.close()

    def connect(self, text=""):
        """Open a raw TCP connection, send `text` on it, and return the socket."""
        connection = socket.create_connection(("127.0.0.1", self.port), TIMEOUT_SECONDS)
        connection.sendall(text.encode())
        return connection

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        with suppress(httpx.TransportError):
            return self.api.get("/health/ready").is_success


def wait_until_fitting(api, job):
    """Wait until `job` has completed an iteration, and return it."""
    wait_until(lambda: api.get_job(job)["progress"]["iteration"])
    return job
