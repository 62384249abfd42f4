"""Queries on the `datasets` table. The data itself is in the file store."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, func, insert, select

from service.storage.database import Transaction, get_database_time
from service.storage.pagination import Page, PageRequest, fetch_page
from service.storage.schema import datasets

# In the order of the fields of `DatasetRow`.
_COLUMNS = (datasets.c.id, datasets.c.name, datasets.c.profile, datasets.c.created_at)


@dataclass(frozen=True)
class DatasetRow:
    """A dataset's metadata. `profile` describes its table's columns and row count."""

    id: str
    name: str
    profile: dict[str, Any]
    created_at: float


def insert_dataset(transaction: Transaction, dataset_id: str, name: str, profile: object) -> str:
    """Store a dataset's row, with `profile` as JSON, and return `dataset_id`."""
    values = {
        "id": dataset_id,
        "name": name,
        "profile": profile,
        "created_at": get_database_time(transaction),
    }
    transaction.execute(insert(datasets).values(values))
    return dataset_id


def find_dataset(transaction: Transaction, id_or_name: str) -> DatasetRow | None:
    """Return the dataset with this ID, or else the newest with this name, or else None."""
    has_id = datasets.c.id == id_or_name
    query = select(*_COLUMNS).where(has_id | (datasets.c.name == id_or_name))
    row = transaction.execute(
        query.order_by(has_id.desc(), datasets.c.serial.desc()).limit(1)
    ).first()
    return None if row is None else DatasetRow(*row)


def has_dataset(transaction: Transaction, dataset_id: str) -> bool:
    """Return whether a dataset has the ID `dataset_id`. Names are not matched."""
    return transaction.scalar(select(datasets.c.id).where(datasets.c.id == dataset_id)) is not None


def list_dataset_ids(transaction: Transaction) -> list[str]:
    """Return the IDs of all datasets, in no particular order."""
    return list(transaction.scalars(select(datasets.c.id)))


def count_datasets_by_name(transaction: Transaction, name: str) -> int:
    """Return the number of datasets called `name`, since names are not unique."""
    return transaction.execute(select(func.count()).where(datasets.c.name == name)).scalar_one()


def list_datasets(transaction: Transaction, page_request: PageRequest) -> Page[DatasetRow]:
    """Return a page of datasets, newest first."""
    page = fetch_page(transaction, select(*_COLUMNS), datasets.c.serial, page_request)
    return page.map(lambda row: DatasetRow(*row))


def delete_dataset(transaction: Transaction, dataset_id: str) -> None:
    """Delete the dataset's row, if it exists. The caller deletes its file."""
    transaction.execute(delete(datasets).where(datasets.c.id == dataset_id))
