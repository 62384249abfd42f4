"""File system helpers: temporary directories, durable writes, and detection of a full disk."""

import errno
import logging
import os
import resource
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from service.errors import DiskFullError, build_disk_full_error
from service.storage.permissions import create_private_directory

# Left free by uploads, so that the database can still record jobs and models.
RESERVE_BYTES = 16 * 2**20
TEMPORARY_PREFIX = "logitd-scratch-"
# A temporary directory or pending marker that is unmodified for this long is orphaned: no upload or
# scoring step goes this long without writing.
STALE_AGE_SECONDS = 3600

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
_RUST_DISK_FULL_MESSAGES = tuple(
    f"{os.strerror(error_number)} (os error {error_number})" for error_number in _DISK_FULL_ERRNOS
)
_SQLITE_DISK_FULL_CODES = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
_POSTGRES_DISK_FULL_SQLSTATE = "53100"
_PARQUET_IO_PREFIX = "parquet: File out of specification: underlying IO error: "

log = logging.getLogger(__name__)


@contextmanager
def temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a directory that is deleted after the block. `parent` defaults to TMPDIR.

    A full disk, also within the block, raises `DiskFullError`.
    """
    with translate_disk_full_errors():
        if parent is None:
            parent = _get_system_temporary_directory()
        else:
            create_private_directory(parent)
        with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=parent) as directory:
            yield Path(directory)


@contextmanager
def translate_disk_full_errors() -> Iterator[None]:
    """Replace any library's error for a full disk with `DiskFullError`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, DiskFullError) or not is_disk_full_error(error):
            raise
        log.error("The disk is full")
        raise build_disk_full_error() from error


def is_disk_full_error(error: BaseException | None) -> bool:
    """Return whether `error` or one of its causes reports a full disk."""
    if error is None:
        return False
    return (
        isinstance(error, DiskFullError)
        or getattr(error, "errno", None) in _DISK_FULL_ERRNOS
        or getattr(error, "sqlite_errorname", "") in _SQLITE_DISK_FULL_CODES
        or getattr(error, "sqlstate", "") == _POSTGRES_DISK_FULL_SQLSTATE
        or get_polars_io_message(error).startswith(_RUST_DISK_FULL_MESSAGES)
        or is_disk_full_error(error.__cause__)
    )


def get_polars_io_message(error: BaseException) -> str:
    """Return the message of `error` if its type is one that polars uses for I/O errors, or "".

    polars sets no `errno`. Match only the start of the message, since the rest may quote a cell.
    """
    if isinstance(error, OSError) or type(error).__name__ == "ComputeError":
        return str(error).removeprefix(_PARQUET_IO_PREFIX)
    return ""


def raise_open_file_limit(file_count: int) -> None:
    """Raise the soft limit on open files to `file_count`, or as far as the hard limit allows."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard_limit != resource.RLIM_INFINITY:
        file_count = min(file_count, hard_limit)
    # macOS rejects a value above a limit of its own.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, file_count), hard_limit))


def check_free_space(directory: Path, required_bytes: int) -> None:
    """Raise `DiskFullError` unless `directory` has `required_bytes` plus RESERVE_BYTES free."""
    if shutil.disk_usage(directory).free < required_bytes + RESERVE_BYTES:
        log.error("There is not enough free disk space for an upload")
        raise build_disk_full_error()


def fsync_path(path: Path) -> None:
    """Flush the file or directory at `path` to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_stale(path: Path) -> bool:
    """Return whether `path` and all its contents are unmodified for STALE_AGE_SECONDS."""
    with suppress(FileNotFoundError, PermissionError):
        modified_at = max(entry.lstat().st_mtime for entry in (path, *path.rglob("*")))
        return time.time() - modified_at > STALE_AGE_SECONDS
    return False


def delete_stale_directories(parent: Path | None = None) -> None:
    """Delete the temporary directories that killed processes left in `parent`, or in TMPDIR."""
    with suppress(DiskFullError):
        for directory in (parent or _get_system_temporary_directory()).glob(f"{TEMPORARY_PREFIX}*"):
            if is_stale(directory):
                shutil.rmtree(directory, ignore_errors=True)


def _get_system_temporary_directory() -> Path:
    """Return the system's temporary directory. Raise `DiskFullError` if none is writable."""
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError as error:
        # `gettempdir` could not write its test file in any candidate directory.
        raise build_disk_full_error() from error
