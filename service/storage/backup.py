"""Backup and restore of a SQLite database and its dataset files, as one ZIP archive."""

import re
import secrets
import shutil
import subprocess
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from service.errors import ServiceUnavailableError, build_disk_full_error
from service.settings import Settings, SetupError
from service.storage import dataset_queries, disk, instance_queries
from service.storage.database import Database, find_sqlite_path
from service.storage.file_store import DatasetFiles, get_dataset_file_name
from service.storage.permissions import create_private_directory
from service.storage.restore_staging import RestoreStaging
from service.storage.setup_errors import check_writable, translate_path_errors
from service.storage.sqlite_files import LOG_SUFFIXES, SqliteFiles
from service.storage.storage import Storage, create_dataset_files, prepare_database_directory

DATABASE_FILE_NAME = "logitd.sqlite"
_DATASET_MEMBER_PATTERN = re.compile(r"datasets/[0-9a-f]+\.parquet")
# File descriptors to allow in addition to one per dataset file.
_SPARE_DESCRIPTOR_COUNT = 256


def create_backup(settings: Settings, destination: Path) -> int:
    """Write a backup to the new file `destination`, and return its number of datasets.

    Temporary files are written only to the directory of `destination`. Raise SetupError if there is
    no database, or if `destination` exists.
    """
    database_path, output_directory = _require_sqlite_path(settings), destination.absolute().parent
    # The database is not migrated, since backups are made before upgrades.
    with _translate_errors(output_directory), ExitStack() as stack:
        check_writable(database_path.parent)
        check_writable(database_path)
        if not database_path.exists():
            raise SetupError(
                f"There is no database at {database_path}. Set LOGITD_DATA_DIR to its directory."
            )
        if destination.exists():
            raise SetupError(f"{destination} already exists. Choose another path.")
        work_directory = stack.enter_context(_create_work_directory(output_directory))
        with closing(Database(settings)) as database, database.startup_mode():
            files = Storage.from_database(settings, database).files
            # No dataset can be deleted while this lock is held.
            with database.write_transaction() as transaction:
                database.copy_to(work_directory / DATABASE_FILE_NAME)
                names = list(
                    map(get_dataset_file_name, dataset_queries.list_dataset_ids(transaction))
                )
                disk.raise_open_file_limit(len(names) + _SPARE_DESCRIPTOR_COUNT)
                contents = {name: stack.enter_context(files.store.open(name)) for name in names}
        _write_archive(work_directory / DATABASE_FILE_NAME, contents, work_directory / "backup")
        (work_directory / "backup").rename(destination)
    return len(names)


def restore_backup(settings: Settings, source: Path) -> int:
    """Restore the archive `source` into a new database, and return its number of datasets.

    The database file is moved into place last, so a failed restore leaves none.
    """
    staging = RestoreStaging(database_path := _require_sqlite_path(settings))
    with _translate_errors(database_path.parent):
        prepare_database_directory(database_path)
        with SqliteFiles(database_path).lock():
            _discard_staging(settings, staging)
            if database_path.exists():
                raise SetupError(
                    f"{database_path} already exists, and a restore never overwrites a database. "
                    "Stop the service and move the data directory, or set LOGITD_DATA_DIR to a "
                    "new directory."
                )
            try:
                staging.directory.mkdir(mode=0o700)
                _extract_archive(source, staging.directory)
                dataset_count = _restore_datasets(settings, staging)
                _move_database(staging.directory / DATABASE_FILE_NAME, database_path)
            finally:
                # If the bucket is down, the manifest remains for the next restore.
                with suppress(ServiceUnavailableError):
                    _discard_staging(settings, staging)
    return dataset_count


def _require_sqlite_path(settings: Settings) -> Path:
    """Return the path of the SQLite file. Raise `SetupError` if the database is Postgres."""
    if (database_path := find_sqlite_path(settings)) is None:
        raise SetupError(
            "This command supports only SQLite. With Postgres, use pg_dump and pg_restore, and "
            "copy the dataset files."
        )
    return database_path


@contextmanager
def _translate_errors(output_directory: Path) -> Iterator[None]:
    """Report an unusable path, or a full disk at `output_directory`, as `SetupError`."""
    try:
        with translate_path_errors():
            yield
    except Exception as error:
        if not disk.is_disk_full_error(error):
            raise
        raise SetupError(
            f"The disk is full, and nothing was written to {output_directory}. Free some space, "
            "or choose a path on another disk."
        ) from None


@contextmanager
def _create_work_directory(parent: Path) -> Iterator[Path]:
    """Create a private directory that is removed after the block, or when this process dies."""
    create_private_directory(parent)
    check_writable(parent)
    disk.delete_stale_directories(parent)
    directory = parent / f"{disk.TEMPORARY_PREFIX}{secrets.token_hex(8)}"
    # `read` returns when the pipe closes, which it also does after SIGKILL.
    command = ["/bin/sh", "-c", 'read -r line; command -p rm -rf -- "$0"', str(directory)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        directory.mkdir(mode=0o700)
        yield directory


def _write_archive(
    database_file: Path, contents: dict[str, Iterable[bytes]], archive: Path
) -> None:
    """Write `database_file`, which is then deleted, and the dataset `contents` to `archive`.

    `contents` maps each dataset's file name to the chunks of that file.
    """
    archive.touch(mode=0o600)
    database_file.chmod(0o600)
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as zip_file:
        zip_file.write(database_file, DATABASE_FILE_NAME, zipfile.ZIP_DEFLATED, compresslevel=1)
        database_file.unlink()
        for name, chunks in contents.items():
            with zip_file.open(f"datasets/{name}", "w", force_zip64=True) as member:
                member.writelines(chunks)
    disk.fsync_path(archive)


def _extract_archive(archive: Path, output_directory: Path) -> None:
    """Extract the database and the dataset files. Raise `SetupError` if `archive` is invalid."""
    try:
        with zipfile.ZipFile(archive) as zip_file:
            zip_file.extractall(
                output_directory,
                [
                    DATABASE_FILE_NAME,
                    *filter(_DATASET_MEMBER_PATTERN.fullmatch, zip_file.namelist()),
                ],
            )
    except zipfile.BadZipFile, zlib.error, EOFError, KeyError:
        raise SetupError(f"{archive} is corrupt, or is not a logitd backup.") from None


def _restore_datasets(settings: Settings, staging: RestoreStaging) -> int:
    """Migrate the extracted database, store its dataset files, and return their number."""
    source_directory = staging.directory
    storage = Storage.open(
        replace(settings, database_url=f"sqlite:///{source_directory / DATABASE_FILE_NAME}")
    )
    with closing(storage.database), storage.database.read_transaction() as transaction:
        instance_id = instance_queries.get_instance_id(transaction)
        dataset_ids = dataset_queries.list_dataset_ids(transaction)
    # A file that exists may be in use by the service that was backed up, so it is never removed.
    missing_ids = [
        dataset_id for dataset_id in dataset_ids if storage.files.get_size(dataset_id) is None
    ]
    staging.write_manifest(instance_id, missing_ids)
    # The file store may be on another file system, and `put` needs its source on the same one.
    create_private_directory(transfer_directory := _get_transfer_directory(storage.files))
    for dataset_id in dataset_ids:
        shutil.move(
            source_directory / "datasets" / get_dataset_file_name(dataset_id),
            transfer_directory / "file",
        )
        storage.files.put(dataset_id, transfer_directory / "file")
    shutil.rmtree(transfer_directory)
    return len(dataset_ids)


def _get_transfer_directory(files: DatasetFiles) -> Path:
    """Return the directory through which restored files are moved into `files`."""
    return files.local_directory / f"{disk.TEMPORARY_PREFIX}restore"


def _move_database(source: Path, destination: Path) -> None:
    """Durably rename the SQLite file `source` to `destination`, and delete stale logs there."""
    # Closing the last connection removes the WAL, unless its checkpoint found the disk full.
    if Path(f"{source}-wal").exists():
        raise build_disk_full_error()
    # SQLite would replay a journal left by another database into this one.
    for suffix in LOG_SUFFIXES:
        Path(f"{destination}{suffix}").unlink(missing_ok=True)
    disk.fsync_path(source)
    source.rename(destination)
    disk.fsync_path(destination.parent)


def _discard_staging(settings: Settings, staging: RestoreStaging) -> None:
    """Remove the staging directory and, if its restore is unfinished, the files that it stored."""
    if manifest := staging.read_manifest():
        instance_id, dataset_ids = manifest
        files = create_dataset_files(settings, instance_id)
        shutil.rmtree(_get_transfer_directory(files), ignore_errors=True)
        for dataset_id in dataset_ids:
            files.store.delete(get_dataset_file_name(dataset_id))
    staging.remove()
