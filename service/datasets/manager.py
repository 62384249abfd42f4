"""Creating, listing and deleting datasets.

polars is imported inside functions, so that only processes that read a file load it.
"""

import secrets
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from service.datasets.conversion import convert_upload
from service.datasets.dataset import get_dataset_row, load_dataset, retry_after_deletion
from service.errors import ConflictError, format_value, format_values
from service.registry.redaction import redact_dataset
from service.storage import dataset_queries, instance_queries, job_queries
from service.storage.database import format_timestamp
from service.storage.dataset_queries import DatasetRow
from service.storage.idempotency import IdempotencyKey, find_resource_id, run_idempotent
from service.storage.pagination import Page, PageRequest
from service.storage.storage import Storage
from service.subprocesses import run_in_subprocess
from service.tables.options import ReadOptions


def create_dataset(
    storage: Storage,
    upload_path: Path,
    name: str | None,
    options: ReadOptions,
    idempotency_key: IdempotencyKey | None,
) -> dict[str, Any]:
    """Convert and store the file at `upload_path`, and return the dataset's API representation.

    The file is durably stored before its database row is committed. If `name` is None, the ID is
    the name. A repeated `idempotency_key` returns the dataset that the first request created.
    """
    if resource_id := find_resource_id(storage.database, idempotency_key):
        return describe_dataset(storage, resource_id)
    dataset_id = secrets.token_hex(12)
    with storage.files.temporary_directory() as temporary_directory:
        operation = partial(convert_upload, upload_path, temporary_directory / "table", options)
        profile = run_in_subprocess(operation, input_bytes=upload_path.stat().st_size)
        with storage.files.pending_marker(dataset_id, storage.has_dataset):
            storage.files.put(dataset_id, temporary_directory / "table")
            with storage.database.write_transaction() as transaction:
                insert_arguments = (
                    transaction,
                    dataset_id,
                    name or dataset_id,
                    orjson.Fragment(profile),
                )
                resource_id = run_idempotent(
                    transaction,
                    idempotency_key,
                    lambda: dataset_queries.insert_dataset(*insert_arguments),
                )
    return describe_dataset(storage, resource_id)


def describe_dataset(storage: Storage, id_or_name: str) -> dict[str, Any]:
    """Return the API representation of the dataset `id_or_name`, or raise NotFoundError."""
    return _serialize_dataset(get_dataset_row(storage, id_or_name))


def list_datasets(storage: Storage, page_request: PageRequest) -> Page[dict[str, Any]]:
    """Return a page of datasets in their API representation, newest first."""
    with storage.database.read_transaction() as transaction:
        return dataset_queries.list_datasets(transaction, page_request).map(_serialize_dataset)


@retry_after_deletion
def list_rows(storage: Storage, id_or_name: str, page_request: PageRequest) -> Page[dict[str, Any]]:
    """Return a page of the rows of the dataset `id_or_name`, in file order."""
    from service.datasets.rows import read_row_page

    return read_row_page(load_dataset(storage, id_or_name), page_request)


def delete_dataset(storage: Storage, id_or_name: str) -> None:
    """Delete a dataset and its file, and redact its values from the records that remain.

    Raise ConflictError if several datasets have the name, or if an active job uses the dataset.
    """
    row = get_dataset_row(storage, id_or_name)
    with (
        storage.files.pending_marker(row.id, storage.has_dataset),
        storage.database.write_transaction() as transaction,
    ):
        if (
            row.id != id_or_name
            and (dataset_count := dataset_queries.count_datasets_by_name(transaction, row.name)) > 1
        ):
            raise ConflictError(
                "ambiguous_name",
                f"{dataset_count} datasets are named {format_value(row.name)}. Delete each by "
                "its id.",
            )
        # This waits for any job that is being submitted or published, and expires cached plots.
        instance_queries.increment_revision(transaction)
        if job_ids := job_queries.list_ids_by_dataset(
            transaction, row.id, job_queries.ACTIVE_STATUSES
        ):
            raise ConflictError(
                "dataset_in_use",
                f"Dataset {format_value(row.name)} is in use by the jobs "
                f"{format_values(job_ids)}. Wait for them to finish, or cancel them.",
            )
        dataset_queries.delete_dataset(transaction, row.id)
        redact_dataset(transaction, row.id)


def _serialize_dataset(row: DatasetRow) -> dict[str, Any]:
    """Return the API representation of `row`: `id`, `name`, `created_at` and the profile's keys."""
    return {
        "id": row.id,
        "name": row.name,
        "created_at": format_timestamp(row.created_at),
        **row.profile,
    }
