"""Immutable dataset files, the file store interface, and its local implementation.

A file and its database row cannot be changed atomically, so a marker file exists beside the file
during the change. Cleanup deletes only files that have a marker, so restoring the database to an
earlier state never deletes a file.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from service.errors import ServiceUnavailableError
from service.storage import disk, permissions
from service.storage.s3_errors import BucketUnavailableError

CHUNK_BYTES = 2**20
_PENDING_SUFFIX = ".unsettled"

log = logging.getLogger(__name__)


class FileStore(Protocol):
    """A flat namespace of files: a local directory, or a prefix in an S3 bucket."""

    def get_location(self, name: str) -> Path | str:
        """Return a path or URL that polars can read. A URL expires, so get one for each read."""

    def get_size(self, name: str) -> int | None:
        """Return the file's size in bytes, or None if it does not exist."""

    def put(self, name: str, source: Path) -> None:
        """Store the local file `source` as `name`, atomically and durably."""

    def open(self, name: str) -> AbstractContextManager[Iterable[bytes]]:
        """Open the file to read it in chunks. Only a local file stays readable after deletion."""

    def touch(self, name: str) -> None:
        """Create an empty file, or update its modification time."""

    def delete(self, name: str) -> None:
        """Delete the file, if it exists."""

    def list_stale(self, suffix: str) -> Iterable[str]:
        """Return the names of the files with `suffix` that are older than STALE_AGE_SECONDS."""


@dataclass(frozen=True)
class LocalFileStore:
    """A `FileStore` in the directory `root`."""

    root: Path

    def get_location(self, name: str) -> Path:
        """Return the file's path, whether or not it exists."""
        return self.root / name

    def get_size(self, name: str) -> int | None:
        """Return the file's size in bytes, or None if it does not exist."""
        try:
            return self.get_location(name).stat().st_size
        except FileNotFoundError:
            return None

    def put(self, name: str, source: Path) -> None:
        """Sync `source` and rename it to `name`. It must be on the file system of `root`."""
        source.chmod(0o640 & permissions.get_dataset_permissions(self.root))
        disk.fsync_path(source)
        source.rename(self.get_location(name))
        disk.fsync_path(self.root)

    @contextmanager
    def open(self, name: str) -> Iterator[Iterable[bytes]]:
        """Yield the file's chunks, which stay readable even if the file is deleted."""
        with self.get_location(name).open("rb", buffering=0) as file:
            yield iter(partial(file.read, CHUNK_BYTES), b"")

    def touch(self, name: str) -> None:
        """Create an empty private file, and `root` if necessary."""
        permissions.create_private_directory(self.root)
        self.get_location(name).touch(mode=0o600)

    def delete(self, name: str) -> None:
        """Delete the file, if it exists."""
        self.get_location(name).unlink(missing_ok=True)

    def list_stale(self, suffix: str) -> Iterable[str]:
        """Return the names of the files with `suffix` that are older than STALE_AGE_SECONDS."""
        return (path.name for path in self.root.glob(f"*{suffix}") if disk.is_stale(path))


def get_dataset_file_name(dataset_id: str) -> str:
    """Return the name of a dataset's Parquet file in the file store."""
    return f"{dataset_id}.parquet"


@dataclass(frozen=True)
class DatasetFiles:
    """The dataset files in `store`, addressed by dataset ID."""

    store: FileStore
    local_directory: Path  # parent of temporary directories; also the root of a local `store`

    def get_location(self, dataset_id: str) -> Path | str:
        """Return a path or an expiring URL from which polars can read the dataset."""
        return self.store.get_location(get_dataset_file_name(dataset_id))

    def get_size(self, dataset_id: str) -> int | None:
        """Return the size of the dataset's file in bytes, or None if it does not exist."""
        return self.store.get_size(get_dataset_file_name(dataset_id))

    def temporary_directory(self) -> AbstractContextManager[Path]:
        """Return a context manager for a directory in which to write a file for `put`."""
        return disk.temporary_directory(self.local_directory)

    @contextmanager
    def pending_marker(self, dataset_id: str, has_dataset: Callable[[str], bool]) -> Iterator[None]:
        """Mark the dataset's file as pending during a block that inserts or deletes its row.

        After the block, the file is deleted unless `has_dataset` finds the row.
        """
        self._create_marker(dataset_id)
        try:
            yield
        except BaseException:
            # Report the block's error. `delete_orphans` finds the marker later.
            with suppress(ServiceUnavailableError, OSError):
                self._reconcile(dataset_id, has_dataset)
            raise
        self._reconcile(dataset_id, has_dataset)

    def put(self, dataset_id: str, source: Path) -> None:
        """Store `source`, a file in a `temporary_directory`, as the dataset's file."""
        self.store.put(get_dataset_file_name(dataset_id), source)

    def delete_orphans(self, has_dataset: Callable[[str], bool]) -> None:
        """Delete the stale temporary directories and pending files that killed processes left.

        A file with a stale pending marker is deleted only if `has_dataset` finds no row for its ID.
        """
        disk.delete_stale_directories(self.local_directory)
        for marker_name in self.store.list_stale(_PENDING_SUFFIX):
            # The error is already logged, and must not prevent the cleanup of other files.
            with suppress(ServiceUnavailableError):
                self._reconcile(marker_name.removesuffix(_PENDING_SUFFIX), has_dataset)

    def _create_marker(self, dataset_id: str) -> None:
        """Create the pending marker. On a full disk, skip it if the dataset's file exists."""
        try:
            self.store.touch(dataset_id + _PENDING_SUFFIX)
        except OSError as error:
            # Deleting a dataset frees space, so it must not need an inode or a directory entry.
            if not disk.is_disk_full_error(error) or self.get_size(dataset_id) is None:
                raise

    def _reconcile(self, dataset_id: str, has_dataset: Callable[[str], bool]) -> None:
        """Delete the dataset's file if it has no row, and then delete its marker."""
        if not has_dataset(dataset_id):
            self._delete_file(dataset_id)
        # If this fails, `delete_orphans` deletes the marker later.
        with suppress(BucketUnavailableError):
            self.store.delete(dataset_id + _PENDING_SUFFIX)

    def _delete_file(self, dataset_id: str) -> None:
        """Delete the dataset's file, or raise the 503 error `erasure_pending`."""
        try:
            self.store.delete(get_dataset_file_name(dataset_id))
        except (BucketUnavailableError, OSError) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else error.detail
            detail = (
                f"The dataset {dataset_id} was deleted, but its file could not be removed. "
                f"{cause} The server retries after an hour, and then every 10 minutes."
            )
            log.error(detail)
            raise ServiceUnavailableError("erasure_pending", detail) from None
