"""Maintain a SQLite database's files: erase deleted values, and reserve space for deletions.

Space is reserved inside the files, where no other program can take it: as free pages in the
database, and as zeros at the end of the WAL and the rollback journal, which are reused in place.
"""

import fcntl
import logging
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from service.errors import ServiceUnavailableError, build_disk_full_error
from service.storage import disk, permissions, sqlite_format

BUSY_TIMEOUT_SECONDS = 30
# Maintenance blocks writers while it waits for readers, so each attempt has a short timeout.
ATTEMPT_TIMEOUT_SECONDS = 0.25
RETRY_INTERVAL_SECONDS = 0.05
# Only deletions may use the last MIN_FREE_BYTES of free pages. Twice as much is allocated.
MIN_FREE_BYTES = 2**20
MAX_LOG_BYTES = 64 * 2**20
LOG_SUFFIXES = ("-journal", "-wal", "-shm")
# The `user_version` of a database that has had `secure_delete` on since its last VACUUM.
_VACUUMED_VERSION = 1
# Releases without this fix can lose a commit in WAL mode when several processes write. The
# backports map a release series to its first fixed patch number.
_WAL_FIX_BACKPORTS = {(3, 44): 6, (3, 50): 7}
_WAL_FIX_VERSION = (3, 51, 3)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PageUsage:
    """The size of a database and of its free pages, as a connection's transaction sees them."""

    page_size: int
    total_bytes: int
    free_bytes: int

    @staticmethod
    def from_connection(connection: sqlite3.Connection) -> PageUsage:
        """Read the page counts that the current transaction of `connection` sees."""
        names = ("page_size", "page_count", "freelist_count")
        size, total_count, free_count = (_run_pragma(connection, name) for name in names)
        return PageUsage(
            page_size=size, total_bytes=total_count * size, free_bytes=free_count * size
        )

    @property
    def used_bytes(self) -> int:
        return self.total_bytes - self.free_bytes

    @property
    def log_bytes(self) -> int:
        """The WAL or journal size needed to rewrite every page, up to MAX_LOG_BYTES."""
        overhead = self.total_bytes // self.page_size * sqlite_format.WAL_FRAME_HEADER_BYTES
        return min(self.total_bytes + overhead + MIN_FREE_BYTES // 4, MAX_LOG_BYTES)


@dataclass(frozen=True)
class SqliteFiles:
    """The SQLite database file at `path`, with its logs and its lock file."""

    path: Path

    def get_sibling(self, suffix: str) -> Path:
        """Return the path of the auxiliary file with `suffix`, such as "-wal"."""
        return Path(f"{self.path}{suffix}")

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other processes' migration, maintenance and restore, without a timeout."""
        descriptor = os.open(self.get_sibling("-lock"), os.O_CREAT | os.O_RDWR, 0o600)
        try:
            permissions.inherit_owner(self.get_sibling("-lock"), self.path)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def select_journal_mode(self) -> None:
        """Use WAL if it is safe and the disk has space for it, and a rollback journal otherwise.

        The first connection in WAL mode allocates the -shm file anew, which a full disk prevents.
        The mode stays as it is while other connections prevent the change.
        """
        required_bytes = disk.RESERVE_BYTES + min(self.path.stat().st_size, MAX_LOG_BYTES)
        with _ignore_busy(), closing(self._open()) as connection:
            if (
                is_wal_safe(sqlite3.sqlite_version_info)
                and self._get_free_bytes() >= required_bytes
            ):
                configure_connection(connection)
                _run_pragma(connection, "journal_mode = WAL")
            else:
                # With an exclusive lock, SQLite reads an existing WAL without the -shm file.
                _run_pragma(connection, "locking_mode = EXCLUSIVE")
                with suppress(ServiceUnavailableError), disk.translate_disk_full_errors():
                    _run_pragma(connection, "journal_mode = PERSIST")

    def prepare_write(self) -> None:
        """On a nearly full disk, restart the WAL so that a transaction can use all of it."""
        if self._get_free_bytes() < MAX_LOG_BYTES:
            with suppress(sqlite3.OperationalError), self._connect() as connection:
                _run_pragma(connection, "wal_checkpoint(RESTART)")

    def check_commit(self, before: PageUsage, after: PageUsage, *, is_deletion: bool) -> None:
        """Raise `DiskFullError` if a transaction uses space that is needed for deletions.

        `before` and `after` are the page usage at its start and end. A commit can fit in the WAL
        although the database file cannot grow to receive it. No checkpoint could then complete.
        """
        growth = after.total_bytes - before.total_bytes
        uses_reserve = after.free_bytes < min(before.free_bytes, MIN_FREE_BYTES)
        needs_space = growth > 0 or (uses_reserve and not is_deletion)
        if needs_space and self._get_free_bytes() < 2 * growth + MIN_FREE_BYTES:
            raise build_disk_full_error()

    def reserve_space(self) -> None:
        """Preallocate free pages, the journal and the WAL, so that deletions work on a full disk.

        This is best effort: a lack of space or another writer's lock raises no error.
        """
        with suppress(sqlite3.OperationalError, OSError), self._connect() as connection:
            # The database file grows now, while the space that `check_commit` found is free.
            _run_pragma(connection, "wal_checkpoint(RESTART)")
            with _hold_write_lock(connection):
                usage = PageUsage.from_connection(connection)
                has_space = self._get_free_bytes() >= 5 * MIN_FREE_BYTES
                if usage.free_bytes < MIN_FREE_BYTES and has_space:
                    padding = f"SELECT zeroblob({2 * MIN_FREE_BYTES})"
                    connection.execute(f"CREATE TABLE reserved_space AS {padding}")
                    connection.execute("DROP TABLE reserved_space")
            _run_pragma(connection, "wal_checkpoint(RESTART)")
            with _hold_write_lock(connection):
                size = PageUsage.from_connection(connection).log_bytes
                # WAL mode needs the journal too, for a restart on a full disk.
                for suffix in ("-journal", "-wal") if _is_wal(connection) else ("-journal",):
                    (log_file := self.get_sibling(suffix)).touch(mode=0o600)
                    permissions.inherit_owner(log_file, self.path)
                    sqlite_format.extend_log(log_file, size)

    def vacuum_once(self) -> None:
        """Rebuild a database that was written without `secure_delete`.

        Success is recorded afterwards, so a crash or a full disk leaves it for the next call.
        """
        with self._connect() as connection:
            if _run_pragma(connection, "user_version") == _VACUUMED_VERSION:
                return
            _run_pragma(connection, f"busy_timeout = {BUSY_TIMEOUT_SECONDS * 1000}")
            _run_pragma(connection, "temp_store = FILE")
            required_bytes = 2 * PageUsage.from_connection(connection).used_bytes + MIN_FREE_BYTES
            with suppress(ServiceUnavailableError), disk.translate_disk_full_errors():
                if self._get_free_bytes() >= required_bytes:
                    connection.execute("VACUUM")
                    _run_pragma(connection, f"user_version = {_VACUUMED_VERSION}")
                    return
        log.warning(
            "Values that an earlier release deleted remain in %s until its disk and TMPDIR have "
            "%d MiB free for a VACUUM",
            self.path,
            required_bytes // 2**20 + 1,
        )

    def erase_deleted_values(self) -> None:
        """Overwrite the copies of deleted rows that remain after a commit with `secure_delete`."""
        deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
        with self._connect() as connection:
            salt = _retry_until(deadline, lambda: self._erase_database(connection))
            _retry_until(deadline, lambda: self._erase_logs(connection, salt))

    def _erase_database(self, connection: sqlite3.Connection) -> bytes | None:
        """Zero the unallocated regions of the database file's pages.

        Return the WAL's salt at that time (b"" without a WAL), or None if a reader blocks the
        checkpoint.
        """
        with _hold_write_lock(connection):
            salt = b""
            if _is_wal(connection):
                with self._connect() as checkpoint_connection:
                    result = checkpoint_connection.execute(
                        "PRAGMA wal_checkpoint(PASSIVE)"
                    ).fetchone()
                is_busy, frame_count, checkpointed_count = result
                if is_busy or checkpointed_count != frame_count:
                    return None
                salt = sqlite_format.read_wal_salt(self.get_sibling("-wal"))
            roots = [row[0] for row in connection.execute("SELECT rootpage FROM sqlite_master")]
            page_size = _run_pragma(connection, "page_size")
            sqlite_format.zero_unallocated_regions(self.path, page_size, roots)
            # A commit makes the other connections discard their cached copies of those pages.
            _rewrite_header(connection)
        return salt

    def _erase_logs(self, connection: sqlite3.Connection, old_salt: bytes) -> bool | None:
        """Zero the journal and the outdated WAL frames, and return True.

        Return None if the WAL still has `old_salt`, because a reader prevented its restart.
        """
        wal_file, journal_file = self.get_sibling("-wal"), self.get_sibling("-journal")
        if _is_wal(connection):
            # The first write after this checkpoint restarts the log.
            _run_pragma(connection, "wal_checkpoint(RESTART)")
            _rewrite_header(connection)
        with _hold_write_lock(connection):
            usage = PageUsage.from_connection(connection)
            if _is_wal(connection):
                if sqlite_format.read_wal_salt(wal_file) == old_salt:
                    return None
                end = sqlite_format.find_wal_end(wal_file, usage.page_size)
                sqlite_format.zero_log(wal_file, end, usage.log_bytes)
            if journal_file.exists():
                sqlite_format.zero_log(journal_file, 0, usage.log_bytes)
        return True

    def _get_free_bytes(self) -> int:
        """Return the free space on the database's file system."""
        return shutil.disk_usage(self.path.parent).free

    def _open(self) -> sqlite3.Connection:
        """Open an unconfigured connection in autocommit mode, without creating the file."""
        uri = f"{self.path.as_uri()}?mode=rw"
        return sqlite3.connect(uri, uri=True, timeout=ATTEMPT_TIMEOUT_SECONDS, isolation_level=None)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        """Yield a configured connection with the short busy timeout ATTEMPT_TIMEOUT_SECONDS."""
        with closing(self._open()) as connection:
            _run_pragma(connection, f"busy_timeout = {BUSY_TIMEOUT_SECONDS * 1000}")
            configure_connection(connection)
            _run_pragma(connection, f"busy_timeout = {ATTEMPT_TIMEOUT_SECONDS * 1000:.0f}")
            yield connection


def configure_connection(connection: sqlite3.Connection) -> None:
    """Set the pragmas for durability, foreign keys and erasure on a new `connection`."""
    # A statement journal in a temporary file would need space on what may be a full disk.
    for setting in ("synchronous = FULL", "foreign_keys = ON", "temp_store = MEMORY"):
        _run_pragma(connection, setting)
    _run_pragma(connection, "secure_delete = ON")
    if not _is_wal(connection):
        _run_pragma(connection, "journal_mode = PERSIST")


def is_wal_safe(version: tuple[int, int, int]) -> bool:
    """Return whether SQLite `version` supports WAL mode with several writing processes."""
    return version >= _WAL_FIX_VERSION or version[2] >= _WAL_FIX_BACKPORTS.get(version[:2], 1000)


def _run_pragma(connection: sqlite3.Connection, pragma: str) -> Any:
    """Return the first value of the pragma's result, or None if it has no result."""
    rows = connection.execute(f"PRAGMA {pragma}").fetchall()
    return rows[0][0] if rows else None


def _is_wal(connection: sqlite3.Connection) -> bool:
    """Return whether the database is in WAL mode."""
    return bool(_run_pragma(connection, "journal_mode") == "wal")


def _rewrite_header(connection: sqlite3.Connection) -> None:
    """Write the first page without changing any value, to force a commit that is not empty."""
    connection.execute(f"PRAGMA user_version = {_run_pragma(connection, 'user_version')}")


@contextmanager
def _hold_write_lock(connection: sqlite3.Connection) -> Iterator[None]:
    """Run the block in an immediate transaction, which excludes other writers."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


@contextmanager
def _ignore_busy() -> Iterator[None]:
    """Suppress SQLITE_BUSY errors in the block."""
    try:
        yield
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
            raise


def _retry_until[Result](deadline: float, attempt: Callable[[], Result | None]) -> Result:
    """Call `attempt` until it returns a value other than None, and return that value.

    SQLITE_BUSY is retried too. Raise `TimeoutError` after the `time.monotonic` `deadline`.
    """
    while True:
        with _ignore_busy():
            if (result := attempt()) is not None:
                return result
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"another connection kept a transaction open for {BUSY_TIMEOUT_SECONDS} s"
            )
        time.sleep(RETRY_INTERVAL_SECONDS)
