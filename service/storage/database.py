"""Connections, transactions and timestamps, with one interface for SQLite and Postgres."""

import logging
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Double,
    Engine,
    create_engine,
    event,
    exc,
    literal_column,
    make_url,
)

from service import memory
from service.errors import (
    ServiceUnavailableError,
    build_database_unavailable_error,
    build_disk_full_error,
)
from service.settings import Settings, SetupError
from service.storage import disk, setup_errors
from service.storage.sqlite_files import (
    BUSY_TIMEOUT_SECONDS,
    MIN_FREE_BYTES,
    PageUsage,
    SqliteFiles,
    configure_connection,
)

type Transaction = Connection

# Postgres ends a transaction that is idle for this long, which releases a frozen client's locks.
IDLE_TRANSACTION_TIMEOUT_SECONDS = 30
ERROR_LOG_INTERVAL_SECONDS = 5
CURRENT_TIME_BY_DIALECT = {
    "sqlite": literal_column("((julianday('now') - 2440587.5) * 86400.0)", Double[float]()),
    "postgresql": literal_column("date_part('epoch', clock_timestamp())", Double[float]()),
}
# The excluded tables hold no training values, and ordinary writes delete from them.
_DELETE_PATTERN = re.compile(
    r"\s*DELETE FROM (?!(aliases|retries|revoked_sessions)\b)", re.IGNORECASE
)
_HAS_DELETED_KEY = "has_deleted"

log = logging.getLogger(__name__)


class Database:
    """A connection pool that translates transient driver errors into `ServiceUnavailableError`."""

    def __init__(self, settings: Settings) -> None:
        url, sqlite_path = _parse_database_url(settings), find_sqlite_path(settings)
        self._engine = _create_sqlite_engine(url) if sqlite_path else _create_postgres_engine(url)
        options = {} if sqlite_path else {"isolation_level": "REPEATABLE READ"}
        self._snapshot_engine = self._engine.execution_options(**options)
        self._sqlite_files = SqliteFiles(sqlite_path) if sqlite_path else None
        self._next_log_time = 0.0
        self._is_starting = False

    @contextmanager
    def read_transaction(self) -> Iterator[Transaction]:
        """Yield a transaction that reads one snapshot, unaffected by concurrent commits."""
        with self._translate_errors(), self._begin(self._snapshot_engine, "BEGIN") as transaction:
            yield transaction

    @contextmanager
    def write_transaction(self) -> Iterator[Transaction]:
        """Yield a transaction that commits when the block exits without an exception.

        On SQLite, exclude other writers from the start. After a DELETE from a table that can hold
        training values, also erase all deleted and overwritten values from the database's files.
        """
        memory.disable_restart()
        with self._translate_errors(), self._begin_write() as transaction:
            yield transaction

    @contextmanager
    def startup_mode(self) -> Iterator[None]:
        """Select the journal mode, and report misconfigurations in the block as `SetupError`."""
        self._is_starting = True
        try:
            with self._translate_errors():
                if self._sqlite_files:
                    self._sqlite_files.select_journal_mode()
                yield
        finally:
            self._is_starting = False

    def lock_maintenance(self) -> AbstractContextManager[None]:
        """Exclude other processes' migration, maintenance and restore of a SQLite database."""
        return self._sqlite_files.lock() if self._sqlite_files else nullcontext()

    def run_maintenance(self) -> None:
        """Finish interrupted erasure of deleted values, and reserve disk space for deletions.

        Call it under `lock_maintenance`. On Postgres it does nothing.
        """
        if self._sqlite_files is None:
            return
        disk.delete_stale_directories(self._sqlite_files.path.parent)
        with self._translate_errors():
            self._sqlite_files.select_journal_mode()
            self._sqlite_files.vacuum_once()
            self._sqlite_files.reserve_space()
            with suppress(ServiceUnavailableError):
                _erase_deleted_values(self._sqlite_files)

    def copy_to(self, destination: Path) -> None:
        """Write a consistent copy of a SQLite database, without free pages, to `destination`."""
        with self._translate_errors(), closing(self._engine.raw_connection()) as connection:
            connection.execute("VACUUM INTO ?", [str(destination)])

    def close(self) -> None:
        """Close the pooled connections. A later transaction opens new ones."""
        self._engine.dispose()

    @contextmanager
    def _begin(self, engine: Engine, sqlite_begin: str) -> Iterator[Transaction]:
        """Yield a transaction on `engine`. On SQLite, the statement `sqlite_begin` starts it."""
        # Not a session setting, since a pooler may run each transaction in another session.
        postgres_begin = (
            f"SET LOCAL idle_in_transaction_session_timeout = '{IDLE_TRANSACTION_TIMEOUT_SECONDS}s'"
        )
        with engine.begin() as connection:
            connection.exec_driver_sql(sqlite_begin if self._sqlite_files else postgres_begin)
            yield connection

    @contextmanager
    def _begin_write(self) -> Iterator[Transaction]:
        """Yield a write transaction. On SQLite, also reserve space and erase deleted values."""
        if files := self._sqlite_files:
            files.prepare_write()
        with self._begin(self._engine, "BEGIN IMMEDIATE") as transaction:
            if files is None:
                yield transaction
                return
            connection = cast(sqlite3.Connection, transaction.connection.driver_connection)
            before = PageUsage.from_connection(connection)
            transaction.info[_HAS_DELETED_KEY] = False
            yield transaction
            after = PageUsage.from_connection(connection)
            is_deletion = transaction.info[_HAS_DELETED_KEY]
            files.check_commit(before, after, is_deletion=is_deletion)
        has_grown = after.total_bytes > before.total_bytes
        if has_grown or after.free_bytes < min(before.free_bytes, MIN_FREE_BYTES):
            files.reserve_space()
        if is_deletion:
            _erase_deleted_values(files)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Translate transient driver errors, and at startup also configuration errors."""
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError, sqlite3.Error) as error:
            cause = getattr(error, "orig", error)
            sqlite_path = self._sqlite_files.path if self._sqlite_files else None
            if self._is_starting and (
                setup_error := setup_errors.diagnose_database_error(cause, sqlite_path)
            ):
                raise setup_error from None
            is_transient = (
                isinstance(
                    error, exc.OperationalError | exc.TimeoutError | sqlite3.OperationalError
                )
                # The server closed the connection, or is a read-only standby.
                or getattr(error, "connection_invalidated", False)
                or getattr(cause, "sqlstate", "") == "25006"
            )
            if is_transient:
                raise self._create_unavailable_error(cause) from error
            raise

    def _create_unavailable_error(self, cause: BaseException) -> ServiceUnavailableError:
        """Return the error to raise for the driver error `cause`, and log it with a rate limit."""
        error = (
            build_disk_full_error()
            if disk.is_disk_full_error(cause)
            else build_database_unavailable_error()
        )
        summary = f"The database failed: {setup_errors.summarize_error(cause)}"
        # Only the operator sees startup errors, so they may include the host and the user.
        if self._is_starting:
            return type(error)(error.code, f"{summary}. {error.detail}")
        if time.monotonic() > self._next_log_time:
            self._next_log_time = time.monotonic() + ERROR_LOG_INTERVAL_SECONDS
            log.warning(summary)
        return error


def get_database_time(transaction: Transaction) -> ColumnElement[float]:
    """Return a SQL expression for the current Unix time, which is the same for all workers."""
    return CURRENT_TIME_BY_DIALECT[transaction.dialect.name]


def format_timestamp(timestamp: float | None) -> str | None:
    """Format a Unix time as RFC 3339 in UTC, with milliseconds. Return None for None."""
    if timestamp is None:
        return None
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def find_sqlite_path(settings: Settings) -> Path | None:
    """Return the absolute path of the SQLite file, or None if the database is Postgres."""
    url = _parse_database_url(settings)
    return Path(str(url.database)).resolve() if url.drivername == "sqlite" else None


def _erase_deleted_values(files: SqliteFiles) -> None:
    """Erase deleted values from `files`, or raise the 503 error `erasure_pending`."""
    try:
        files.erase_deleted_values()
    except (sqlite3.OperationalError, OSError) as error:
        log.error("Deleted values could not be erased: %s", error)
        raise ServiceUnavailableError(
            "erasure_pending",
            "The deletion is committed, but its values are still in the database's files. See "
            "the server's log for the cause. The erasure is retried every 10 minutes.",
        ) from error


def _parse_database_url(settings: Settings) -> URL:
    """Return the database URL with its driver set. Raise `SetupError` if it is unsupported."""
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.data_directory / "logitd.sqlite"))
    usage_message = "LOGITD_DATABASE_URL must be sqlite:///FILE or postgresql://USER@HOST/DATABASE."
    try:
        url = make_url(settings.database_url)
    except exc.ArgumentError, ValueError:
        raise SetupError(usage_message) from None
    # The rest of the password would be parsed as the host, which appears in error messages.
    if "@" in (url.host or "") or (url.drivername != "sqlite" and "@" in (url.database or "")):
        raise SetupError("In LOGITD_DATABASE_URL, encode an @ in the password as %40.")
    if url.get_backend_name() in ("postgresql", "postgres"):
        return url.set(drivername="postgresql+psycopg")
    # The API and the worker are separate processes, so they cannot share a database in memory.
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise SetupError(usage_message)


def _create_postgres_engine(url: URL) -> Engine:
    """Create an engine that detects dead connections and works through a transaction pooler."""
    # Without these timeouts, an unreachable server blocks queries for many minutes.
    timeouts = {
        "connect_timeout": "5",
        "keepalives_idle": "5",
        "keepalives_interval": "2",
        "tcp_user_timeout": "15000",
    }
    url = url.update_query_dict({**timeouts, **url.query, "client_encoding": "utf8"})
    # A prepared statement belongs to a session, which a pooler shares among its clients.
    connect_args = {"prepare_threshold": None}
    engine = create_engine(url, pool_pre_ping=True, hide_parameters=True, connect_args=connect_args)

    @event.listens_for(engine, "connect")
    def check_encoding(connection: Any, _record: Any) -> None:
        setup_errors.check_encoding(connection.info.parameter_status("server_encoding"))

    return engine


def _create_sqlite_engine(url: URL) -> Engine:
    """Create an engine that records in `Connection.info` whether a DELETE requires erasure."""
    # `isolation_level=None` disables the driver's implicit BEGIN, so `Database` can issue its own.
    connect_args = {"timeout": BUSY_TIMEOUT_SECONDS, "isolation_level": None}
    engine = create_engine(url, hide_parameters=True, connect_args=connect_args)
    event.listen(engine, "connect", lambda connection, _record: configure_connection(connection))

    @event.listens_for(engine, "before_cursor_execute")
    def record_deletion(connection: Connection, _cursor: Any, statement: str, *_: Any) -> None:
        if _DELETE_PATTERN.match(statement):
            connection.info[_HAS_DELETED_KEY] = True

    return engine
