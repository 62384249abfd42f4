"""A private Postgres server that a test can stop, suspend and restart."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.servers import find_free_port

PASSWORD = "hunter2-password"


class PostgresServer:
    def __init__(self):
        initdb_path = shutil.which("initdb") or max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
        )
        if not initdb_path or not os.environ.get("LOGITD_TEST_POSTGRES_URL"):
            pytest.skip("needs LOGITD_TEST_POSTGRES_URL, and Postgres's own programs")
        self._program_directory, self._port = Path(initdb_path).resolve().parent, find_free_port()
        # Postgres does not run as root, and its user cannot enter pytest's directories.
        self._user = "postgres" if os.geteuid() == 0 else None
        self._directory = Path(tempfile.mkdtemp())
        if self._user:
            shutil.chown(self._directory, self._user)
        self._run_program(
            "initdb", "--auth=trust", "--username=logitd", "--encoding=UTF8", "--no-sync"
        )
        self.url = f"postgresql://logitd:{PASSWORD}@127.0.0.1:{self._port}/postgres"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if (self._directory / "postmaster.pid").exists():
            self.resume()
            self.stop()
        shutil.rmtree(self._directory)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k {self._directory}"
        self._run_program("pg_ctl", "start", "--log", self._directory / "log", "--options", options)

    def stop(self):
        """Stop the server without a clean shutdown, as a crash would."""
        self._run_program("pg_ctl", "stop", "--mode=immediate")

    def suspend(self):
        for process in self._list_processes():
            with suppress(psutil.NoSuchProcess):
                process.suspend()

    def resume(self):
        for process in self._list_processes():
            with suppress(psutil.NoSuchProcess):
                process.resume()

    def _list_processes(self):
        postmaster = psutil.Process(
            int((self._directory / "postmaster.pid").read_text().split()[0])
        )
        return [postmaster, *postmaster.children()]

    def _run_program(self, program, *arguments):
        command = [self._program_directory / program, *arguments, "--pgdata", self._directory]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)
