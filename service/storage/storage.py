"""The `Storage` facade, which opens the database and the dataset file store together."""

import logging
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from service.errors import ServiceUnavailableError
from service.settings import Settings, SetupError
from service.storage import dataset_queries, instance_queries, permissions
from service.storage.database import Database, find_sqlite_path
from service.storage.file_store import DatasetFiles, FileStore, LocalFileStore
from service.storage.migration import migrate_database
from service.storage.restore_staging import RestoreStaging
from service.storage.setup_errors import check_writable, translate_path_errors
from service.storage.sqlite_files import LOG_SUFFIXES

RECONNECT_INTERVAL_SECONDS = 1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Storage:
    """The database and the dataset files that belong to it."""

    database: Database
    files: DatasetFiles

    @staticmethod
    def open(settings: Settings) -> Storage:
        """Create or migrate the database, and restrict the permissions of the service's files.

        Raise `SetupError` for a misconfiguration, and `ServiceUnavailableError` if a retry may
        succeed.
        """
        database, sqlite_path = Database(settings), find_sqlite_path(settings)
        try:
            with translate_path_errors():
                permissions.create_private_directory(settings.data_directory)
                if sqlite_path:
                    prepare_database_directory(sqlite_path)
                with database.lock_maintenance():
                    if sqlite_path:
                        _create_database_file(sqlite_path)
                    with database.startup_mode():
                        migrate_database(database)
                        database.run_maintenance()
                        storage = Storage.from_database(settings, database)
                _restrict_directories(settings, storage.files.local_directory)
                return storage
        except BaseException:
            database.close()
            raise

    @staticmethod
    def from_database(settings: Settings, database: Database) -> Storage:
        """Build the storage for an existing `database`, without migrating it."""
        with database.read_transaction() as transaction:
            instance_id = instance_queries.get_instance_id(transaction)
        return Storage(database, create_dataset_files(settings, instance_id))

    @staticmethod
    def open_with_retry(settings: Settings, stop_event: threading.Event) -> Storage:
        """Call `open`, and retry on `ServiceUnavailableError` until `stop_event` is set."""
        logged_detail = None
        while True:
            try:
                return Storage.open(settings)
            except ServiceUnavailableError as error:
                if error.detail != logged_detail:
                    log.warning(logged_detail := error.detail)
                if stop_event.wait(RECONNECT_INTERVAL_SECONDS):
                    raise

    def run_maintenance(self) -> None:
        """Finish cleanup that a killed process, a full disk or an S3 failure interrupted."""
        try:
            self.files.delete_orphans(self.has_dataset)
        finally:
            with self.database.lock_maintenance():
                self.database.run_maintenance()

    def has_dataset(self, dataset_id: str) -> bool:
        """Return whether the database has a row for `dataset_id`."""
        with self.database.read_transaction() as transaction:
            return dataset_queries.has_dataset(transaction, dataset_id)


def create_dataset_files(settings: Settings, instance_id: str) -> DatasetFiles:
    """Return the configured local or S3 file store for the database `instance_id`."""
    # Each database has its own subdirectory, so that databases can share a location.
    directory, s3_url = settings.dataset_directory / instance_id, settings.dataset_s3_url
    file_store = (
        _create_s3_file_store(f"{s3_url}/{instance_id}") if s3_url else LocalFileStore(directory)
    )
    return DatasetFiles(file_store, directory)


def prepare_database_directory(database_path: Path) -> None:
    """Create the directory of `database_path`, and check that both are writable."""
    permissions.create_private_directory(database_path.parent)
    check_writable(database_path.parent)
    check_writable(database_path)


def _create_database_file(database_path: Path) -> None:
    """Create the SQLite file with mode 0600, or restrict the existing file and its logs.

    SQLite gives new logs the mode of the database file. Raise `SetupError` if a restore was
    interrupted.
    """
    staging = RestoreStaging(database_path)
    staging.check_finished()
    staging.remove()
    with suppress(FileExistsError):
        database_path.touch(mode=0o600, exist_ok=False)
    for suffix in ("", *LOG_SUFFIXES):
        permissions.restrict_mode(Path(f"{database_path}{suffix}"))


def _restrict_directories(settings: Settings, dataset_directory: Path) -> None:
    """Make the service's own directories private, including files from earlier releases."""
    for directory in (settings.data_directory / "metrics", settings.data_directory / "fonts"):
        # With Postgres, a process can run without writing to the data directory.
        with suppress(OSError):
            directory.mkdir(mode=0o700)
            permissions.inherit_owner(directory, settings.dataset_directory)
        permissions.restrict_tree(directory)
    allowed_bits = permissions.get_dataset_permissions(dataset_directory)
    permissions.restrict_tree(dataset_directory, allowed_bits)
    is_default_directory = settings.dataset_url is None or settings.dataset_s3_url
    if is_default_directory and not settings.dataset_directory.is_symlink():
        permissions.restrict_mode(settings.dataset_directory, allowed_bits)


def _create_s3_file_store(url: str) -> FileStore:
    """Return the file store for `url`. Raise `SetupError` if the `s3` extra is not installed."""
    try:
        from service.storage.s3 import S3FileStore
    except ModuleNotFoundError:
        raise SetupError(
            "LOGITD_DATASET_URL is an S3 URL, which requires the s3 extra: pip install '.[s3]'"
        ) from None
    return S3FileStore(url)
