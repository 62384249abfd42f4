"""A real PgBouncer in transaction mode, on loopback."""

import os
import shutil
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from sqlalchemy import make_url

from tests.support.servers import Process, find_free_port, wait_until

PASSWORD = "pooler-password"


@contextmanager
def run_pgbouncer(database_url):
    """Yield the URL of a pool in which all clients share one session of `database_url`."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("pgbouncer is not installed")
    url, port = make_url(database_url), find_free_port()
    password = f"password={url.password}" if url.password else ""
    # PgBouncer does not run as root, and its user cannot enter pytest's directories.
    with tempfile.TemporaryDirectory() as name:
        (directory := Path(name)).chmod(0o755)
        (users := directory / "users").write_text(f'"client" "{PASSWORD}"\n')
        users.chmod(0o644)
        (config := directory / "pgbouncer.ini").write_text(
            "[databases]\n"
            f"pooled = host={url.host} port={url.port or 5432} dbname={url.database} "
            f"user={url.username} {password}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = md5\nauth_file = {users}\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        config.chmod(0o644)
        user_option = ["--user=nobody"] if os.geteuid() == 0 else []
        with Process([program, *user_option, config], directory) as pooler:

            def is_listening():
                assert pooler.process.poll() is None, pooler.log
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", port)) == 0

            wait_until(is_listening)
            yield f"postgresql://client:{PASSWORD}@127.0.0.1:{port}/pooled"
