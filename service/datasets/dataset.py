"""Loading a stored dataset, and reading it within the memory budget."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Concatenate

from service import memory
from service.errors import (
    InvalidInputError,
    NotFoundError,
    ServiceError,
    ServiceUnavailableError,
    format_value,
    format_values,
)
from service.names import NameIndex, is_valid_name
from service.storage import dataset_queries
from service.storage.dataset_queries import DatasetRow
from service.storage.file_store import DatasetFiles
from service.storage.storage import Storage
from service.subprocesses import run_in_subprocess
from service.tables.profile import ColumnProfile

# The IDs that `load_dataset` has loaded in the current attempt of `retry_after_deletion`.
_loaded_dataset_ids = ContextVar[set[str]]("loaded_dataset_ids")

# Operations estimated to need more memory than this run in a subprocess, where it is measured.
MAX_INLINE_BYTES = 48 * memory.MIB
BYTES_PER_CELL, BYTES_PER_COLUMN, BYTES_PER_TEXT_BYTE = 40, 8192, 8


@dataclass(frozen=True, eq=False)
class Dataset:
    """A stored table: its column profiles and the location of its Parquet file."""

    id: str
    name: str
    row_count: int
    columns: tuple[ColumnProfile, ...]
    files: DatasetFiles
    size_bytes: int  # the size of the file, or of its decoded text if that is larger
    is_sparse: bool

    @property
    def path(self) -> Path | str:
        """The local path of the Parquet file, or a newly presigned URL for it."""
        return self.files.get_location(self.id)

    def get_column(self, field: str, name: str) -> ColumnProfile:
        """Return the column `name`, or raise InvalidInputError for the request field `field`."""
        if (index := self._name_index.find(name)) is not None:
            return self.columns[index]
        names = list(self._name_index.exact_indices)
        close_matches = get_close_matches(name[:200], names[:2000], n=1)
        hint = f" Did you mean {format_value(close_matches[0])}?" if close_matches else ""
        field_error = f"{format_value(name)} is not a column of {format_value(self.name)}."
        raise InvalidInputError(
            "unknown_column",
            f"{field}: {field_error}{hint} Its columns are {format_values(names, max_count=50)}.",
            errors={field: [field_error]},
        )

    @cached_property
    def percentage_columns(self) -> dict[str, ColumnProfile]:
        """The columns known to contain percentages, as 12.5 or as 0.125 (see `unit`), by name."""
        return {column.name: column for column in self.columns if column.unit}

    @cached_property
    def _name_index(self) -> NameIndex:
        return NameIndex(column.name for column in self.columns)


def get_dataset_row(storage: Storage, id_or_name: str) -> DatasetRow:
    """Return the database row of the dataset `id_or_name`, or raise NotFoundError."""
    with storage.database.read_transaction() as transaction:
        if is_valid_name(id_or_name) and (
            row := dataset_queries.find_dataset(transaction, id_or_name)
        ):
            return row
    raise build_dataset_not_found_error(id_or_name)


def load_dataset(storage: Storage, id_or_name: str) -> Dataset:
    """Return the dataset `id_or_name`, or raise NotFoundError.

    This also checks that the file exists, so that a failure of the file store is reported before
    any reader opens the file.
    """
    row = get_dataset_row(storage, id_or_name)
    if (size_bytes := storage.files.get_size(row.id)) is None:
        if storage.has_dataset(row.id):
            raise _build_file_missing_error(row)
        raise build_dataset_not_found_error(id_or_name)
    _loaded_dataset_ids.get(set()).add(row.id)
    return Dataset(
        id=row.id,
        name=row.name,
        row_count=row.profile["rows"],
        columns=_load_columns(row.profile),
        files=storage.files,
        size_bytes=max(size_bytes, row.profile.get("text_bytes", 0)),
        is_sparse=row.profile["read_as"]["format"] == "libsvm",
    )


def retry_after_deletion[**Parameters, Result](
    function: Callable[Concatenate[Storage, Parameters], Result],
) -> Callable[Concatenate[Storage, Parameters], Result]:
    """Wrap the read-only `function` to run again if it fails and a dataset it loaded was deleted.

    Nothing locks a dataset's file, so a deletion makes its readers fail, with an exception that
    depends on the reader and the file store. A ServiceError is not retried. The repeated call
    behaves like a request that arrived after the deletion, which usually means that `load_dataset`
    raises `NotFoundError`.
    """

    @wraps(function)
    def call_with_retries(
        storage: Storage, /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result:
        while True:
            dataset_ids: set[str] = set()
            with _loaded_dataset_ids.set(dataset_ids):
                try:
                    return function(storage, *args, **kwargs)
                except ServiceError:
                    raise
                except Exception:
                    if all(map(storage.has_dataset, dataset_ids)):
                        raise

    return call_with_retries


def run_on_dataset[Result](
    dataset: Dataset,
    operation: Callable[[], Result],
    *,
    columns: Sequence[ColumnProfile] | None = None,
    row_count: int | None = None,
) -> Result:
    """Run a picklable, read-only `operation` on `dataset` within the memory budget.

    The operation reads `row_count` rows of `columns`; None means all of them. It runs in this
    process if its estimated memory is small and it reads no images, and otherwise in a subprocess.
    """
    columns = dataset.columns if columns is None else columns
    row_count = dataset.row_count if row_count is None else row_count
    input_bytes = dataset.size_bytes * row_count // dataset.row_count
    types = {column.type for column in columns}
    estimated_bytes = BYTES_PER_COLUMN * len(columns)
    if not dataset.is_sparse:
        estimated_bytes += BYTES_PER_CELL * row_count * len(columns)
    if dataset.is_sparse or types != {"number"}:
        estimated_bytes += BYTES_PER_TEXT_BYTE * input_bytes
    if estimated_bytes > MAX_INLINE_BYTES or "image" in types:
        return run_in_subprocess(operation, input_bytes=input_bytes)
    memory.reserve(estimated_bytes)
    return operation()


def build_dataset_not_found_error(id_or_name: str) -> NotFoundError:
    """Build the error for an `id_or_name` that matches no dataset."""
    return NotFoundError(
        "dataset_not_found",
        f"No dataset has the id or name {format_value(id_or_name)}. See GET /datasets.",
    )


def _build_file_missing_error(row: DatasetRow) -> ServiceUnavailableError:
    """Build the error for a dataset that is in the database but not in the file store."""
    return ServiceUnavailableError(
        "file_missing",
        f"The file of dataset {format_value(row.name)} was not found in the location set by "
        "LOGITD_DATASET_URL. Correct that setting, restore the file, or upload the dataset again.",
    )


def _load_columns(profile: dict[str, Any]) -> tuple[ColumnProfile, ...]:
    """Return the columns of a stored profile, inferring `unit` if the profile predates it.

    Such a profile records only that a currency or percent sign was removed. The sign is taken to
    be a percent sign if the column's values are from -100 to 100.
    """
    messages = [
        warning["message"] for warning in profile["warnings"] if warning["code"] == "unit_removed"
    ]

    def load_column(document: dict[str, Any]) -> ColumnProfile:
        column = ColumnProfile.from_dict(document)
        if "unit" in document or column.min is None or column.max is None:
            return column
        had_sign = any(
            message.startswith(f"Column {format_value(column.name)} ") for message in messages
        )
        is_percent = had_sign and max(column.max, -column.min) <= 100
        return replace(column, unit="percent") if is_percent else column

    return tuple(map(load_column, profile["columns"]))
