"""Routes under /datasets, which upload, read and delete datasets."""

from typing import Any

from flask import url_for

from service.api.blueprint import Blueprint, load_options
from service.api.middleware import get_idempotency_key
from service.api.request_body import Upload, build_read_options, receive_upload
from service.api.schemas.common import IDEMPOTENCY_KEY_PARAMETER, PagingSchema
from service.api.schemas.datasets import (
    UPLOAD_BODY,
    DatasetPageSchema,
    DatasetSchema,
    RowPageSchema,
    UploadOptionsSchema,
)
from service.api.state import get_app_state
from service.datasets import manager as dataset_manager
from service.names import check_name, sanitize_name
from service.storage.pagination import PageRequest
from service.tables.options import ReadOptions

blueprint = Blueprint(
    "datasets", __name__, description="Immutable tables for training and evaluation."
)


@blueprint.post("/datasets", scope="train")
@blueprint.doc(requestBody=UPLOAD_BODY, parameters=[IDEMPOTENCY_KEY_PARAMETER])
@blueprint.arguments(UploadOptionsSchema, location="query")
@blueprint.response(201, DatasetSchema)
def upload_dataset(query: dict[str, Any]) -> Any:
    """Upload a dataset

    Send CSV, Excel, JSON, Parquet, Arrow, LIBSVM or a ZIP of images, as the multipart field `file`
    or as the body. Omitted options are inferred from the file.
    """
    storage = get_app_state().storage
    with storage.files.temporary_directory() as directory:
        upload = receive_upload(directory)
        name, options = _parse_upload_options(upload, query)
        idempotency_key = get_idempotency_key(
            _serialize_upload_parameters(name, options), upload.path
        )
        dataset = dataset_manager.create_dataset(
            storage, upload.path, name, options, idempotency_key
        )
    return dataset, {"Location": url_for(".show_dataset", dataset=dataset["id"])}


@blueprint.get("/datasets", scope="train")
@blueprint.arguments(PagingSchema, location="query", as_kwargs=True)
@blueprint.response(200, DatasetPageSchema)
def list_datasets(paging: PageRequest) -> Any:
    """List datasets, newest first"""
    return dataset_manager.list_datasets(get_app_state().storage, paging)


@blueprint.get("/datasets/<dataset>", scope="train")
@blueprint.response(200, DatasetSchema)
def show_dataset(dataset: str) -> Any:
    """Get a dataset by ID or name"""
    return dataset_manager.describe_dataset(get_app_state().storage, dataset)


@blueprint.get("/datasets/<dataset>/rows", scope="train")
@blueprint.arguments(PagingSchema, location="query", as_kwargs=True)
@blueprint.response(200, RowPageSchema)
def list_rows(dataset: str, paging: PageRequest) -> Any:
    """List a dataset's parsed rows, in file order"""
    return dataset_manager.list_rows(get_app_state().storage, dataset, paging)


@blueprint.delete("/datasets/<dataset>", scope="train")
@blueprint.response(204)
def delete_dataset(dataset: str) -> None:
    """Delete a dataset

    Its models remain. Returns 409 if the name is ambiguous, or if a queued or running job uses the
    dataset.
    """
    dataset_manager.delete_dataset(get_app_state().storage, dataset)


def _parse_upload_options(upload: Upload, query: dict[str, Any]) -> tuple[str | None, ReadOptions]:
    """Return the dataset's name, if any, and its read options. `query` overrides the form."""
    parameters = load_options(UploadOptionsSchema(), upload.form) | query
    name = (
        check_name("name", parameters.pop("name"))
        if "name" in parameters
        else sanitize_name(upload.filename_stem)
    )
    return name or None, build_read_options(parameters)


def _serialize_upload_parameters(name: str | None, options: ReadOptions) -> str:
    """Return the text that an upload's idempotency fingerprint hashes.

    Fingerprints are stored, so this format must not change.
    """
    text = (
        f"{name!r}, ReadOptions(format={options.format!r}, header={options.header!r}, "
        f"delimiter={options.delimiter!r}, decimal={options.decimal!r}, "
        f"encoding={options.encoding!r}, skip_rows={options.skip_rows!r}, "
        f"missing_values={options.missing_values!r}, date_format={options.date_format!r}, "
        f"columns={options.columns!r}, sheet={options.sheet!r})"
    )
    unit_columns = options.percent_columns, options.fraction_columns
    return f"({text}, {unit_columns!r})" if any(unit_columns) else f"({text})"
