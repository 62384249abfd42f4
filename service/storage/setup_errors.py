"""Translate a misconfigured database or directory into one line with the cause and the remedy."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from service.settings import SetupError

_GRANT_REMEDY = (
    "Connect as the role that owns the database and its tables, or grant this role CONNECT, "
    "USAGE and CREATE on the schema, and all privileges on its tables and sequences."
)
_RESTORE_REMEDY = "Move it away and run `logitd restore`, or correct LOGITD_DATABASE_URL."
_USE_PRIMARY_REMEDY = "Point LOGITD_DATABASE_URL at a primary server that accepts writes."
# Keyed by SQLSTATE, or by SQLite's primary result code.
_REMEDY_BY_CODE = {
    "42501": _GRANT_REMEDY,
    "3F000": _GRANT_REMEDY,
    "25006": _USE_PRIMARY_REMEDY,
    "42P07": "Another application uses this database. Point LOGITD_DATABASE_URL at an empty one.",
    "SQLITE_CORRUPT": _RESTORE_REMEDY,
    "SQLITE_NOTADB": _RESTORE_REMEDY,
    "SQLITE_ERROR": "Point LOGITD_DATABASE_URL at a logitd database, or at a new file.",
    "SQLITE_READONLY": "Give this user write access to the file, its logs and its directory.",
    "SQLITE_CANTOPEN": "Give this user read and write access to the file and its directory.",
}
# libpq reports no SQLSTATE for a failed connection. PgBouncer's messages are included.
_REMEDY_BY_MESSAGE = {
    r'database ".*" does not exist|no such database': (
        "Create it with `createdb --encoding=UTF8`, or correct its name in LOGITD_DATABASE_URL."
    ),
    r'authentication failed|no password supplied|role ".*" (does not exist|is not permitted)': (
        "Correct the user and password in LOGITD_DATABASE_URL, PGPASSWORD or PGPASSFILE."
    ),
    r"pg_hba\.conf": "Allow this host and user in the server's pg_hba.conf.",
    r"permission denied for database": _GRANT_REMEDY,
    r"invalid connection option|invalid \w+ value|unsupported startup parameter": (
        "Correct the options in LOGITD_DATABASE_URL."
    ),
}


def diagnose_database_error(error: BaseException, sqlite_path: Path | None) -> SetupError | None:
    """Return the `SetupError` for a driver's `error`, or None if a retry may succeed.

    `sqlite_path` is None for Postgres.
    """
    cause = summarize_error(error)
    sqlite_code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
    remedies = (text for pattern, text in _REMEDY_BY_MESSAGE.items() if re.search(pattern, cause))
    remedy = _REMEDY_BY_CODE.get(getattr(error, "sqlstate", sqlite_code)) or next(remedies, None)
    if remedy is None:
        return None
    return SetupError(f"Cannot use {sqlite_path or 'the Postgres database'}: {cause}. {remedy}")


def summarize_error(error: BaseException) -> str:
    """Return the first line of `str(error)`, without a trailing period.

    Later lines of a database driver's message may quote a row.
    """
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")


def create_privilege_error(table_name: str) -> SetupError:
    """Return the error for a Postgres role that lacks privileges on `table_name`."""
    return SetupError(
        f"The Postgres role cannot read and write the table {table_name}. {_GRANT_REMEDY}"
    )


def check_encoding(encoding: str | None) -> None:
    """Raise `SetupError` unless the Postgres server `encoding` is UTF8."""
    if encoding != "UTF8":
        raise SetupError(
            f"The Postgres database has the encoding {encoding}, and logitd needs UTF8. Create one "
            "with `createdb --encoding=UTF8 --template=template0`, and move any data with pg_dump."
        )


def check_writable(path: Path) -> None:
    """Raise `PermissionError` unless `path` is absent, or this user can read and write it."""
    if path.exists() and not os.access(path, os.R_OK | os.W_OK, effective_ids=True):
        raise PermissionError(errno.EACCES, "It is read-only or belongs to another user", str(path))


@contextmanager
def translate_path_errors() -> Iterator[None]:
    """Replace an `OSError` about a path's permissions or type with a `SetupError`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            remedy = f"Give user {os.geteuid()} read and write access, or choose another path."
        elif error.errno in (errno.EEXIST, errno.ENOTDIR, errno.EISDIR):
            remedy = "Move it away, or choose another path."
        else:
            raise
        raise SetupError(f"Cannot use {error.filename}: {error.strerror}. {remedy}") from None
