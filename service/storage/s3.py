"""The S3 file store. The AWS_* environment variables set its endpoint and credentials."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from pathlib import Path

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from service.storage import disk
from service.storage.s3_errors import create_bucket_error, translate_s3_error

# A client is waiting for the response, so fail fast when the bucket is unreachable.
MAX_RETRIES = 2
CONNECT_TIMEOUT_SECONDS = 3
READ_TIMEOUT_SECONDS = 30
# The timeout of a complete download, which may be many gigabytes.
TRANSFER_TIMEOUT_SECONDS = disk.STALE_AGE_SECONDS
PART_BYTES = 5 * 2**20
CONCURRENT_PART_COUNT = 4
# 1 Mbit/s. An upload that is slower may time out.
MIN_UPLOAD_BYTES_PER_SECOND = 125_000


@dataclass(frozen=True)
class S3FileStore:
    """A `FileStore` under the s3://BUCKET/PREFIX `url`. Failures raise `BucketUnavailableError`."""

    url: str

    def get_location(self, name: str) -> str:
        """Return a presigned URL, so that polars looks up no credentials, endpoint or region."""
        with _translate_errors():
            return obstore.sign(
                self._client, "GET", name, timedelta(seconds=TRANSFER_TIMEOUT_SECONDS)
            )

    def get_size(self, name: str) -> int | None:
        """Return the object's size in bytes, or None if it does not exist."""
        with _translate_errors(), suppress(FileNotFoundError):
            return self._client.head(name)["size"]
        return None

    def put(self, name: str, source: Path) -> None:
        """Upload the local file `source` as `name`, in parts if it is large."""
        # The read timeout starts with the request, so it must include the time to send the body.
        in_flight_bytes = min(source.stat().st_size, CONCURRENT_PART_COUNT * PART_BYTES)
        read_timeout_seconds = READ_TIMEOUT_SECONDS + in_flight_bytes // MIN_UPLOAD_BYTES_PER_SECOND
        with _translate_errors():
            _get_client(self.url, read_timeout_seconds).put(
                name, source, chunk_size=PART_BYTES, max_concurrency=CONCURRENT_PART_COUNT
            )

    def open(self, name: str) -> AbstractContextManager[Iterable[bytes]]:
        """Return a context manager for the object's chunks. The download starts on iteration."""

        def download() -> Iterator[bytes]:
            with _translate_errors():
                yield from self._client.get(name).stream()

        return nullcontext(download())

    def touch(self, name: str) -> None:
        """Write an empty object."""
        with _translate_errors():
            self._client.put(name, b"")

    def delete(self, name: str) -> None:
        """Delete the object if it exists, and verify that it is gone."""
        with _translate_errors(), suppress(FileNotFoundError):
            self._client.delete(name)
        # A 404 may also come from a store or proxy that does not implement the request.
        if self.get_size(name) is not None:
            raise create_bucket_error("did not delete an object. Check that it allows DeleteObject")

    def list_stale(self, suffix: str) -> Iterable[str]:
        """Return the names of the objects with `suffix` that are older than STALE_AGE_SECONDS."""
        cutoff = time.time() - disk.STALE_AGE_SECONDS
        with _translate_errors():
            return [
                entry["path"]
                for entry in self._client.list_with_delimiter()["objects"]
                if entry["path"].endswith(suffix) and entry["last_modified"].timestamp() < cutoff
            ]

    @property
    def _client(self) -> S3Store:
        return _get_client(self.url, READ_TIMEOUT_SECONDS)


@lru_cache(maxsize=16)
def _get_client(url: str, read_timeout_seconds: int) -> S3Store:
    """Create a client at its first use, since its threads would not survive gunicorn's fork."""
    return S3Store.from_url(
        url,
        # Every store implements DeleteObject, but not every store implements DeleteObjects.
        disable_bulk_delete=True,
        client_options={
            # This has an effect only if the configured endpoint is an http:// URL.
            "allow_http": True,
            "connect_timeout": timedelta(seconds=CONNECT_TIMEOUT_SECONDS),
            "read_timeout": timedelta(seconds=read_timeout_seconds),
            "timeout": timedelta(seconds=TRANSFER_TIMEOUT_SECONDS),
        },
        retry_config={
            "max_retries": MAX_RETRIES,
            "retry_timeout": timedelta(seconds=read_timeout_seconds),
        },
    )


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Replace obstore's errors, which may contain credentials, with `BucketUnavailableError`."""
    try:
        yield
    except (BaseError, FileNotFoundError) as error:
        raise translate_s3_error(error) from None
