"""Cursor pagination of queries, newest row first."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Row, Select, func, literal

from service.storage.database import Transaction
from service.storage.schema import JsonText

# A page is truncated to this much JSON, but always has at least one item.
MAX_PAGE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class PageRequest:
    """The maximum item count of a page, and its cursor, which is None for the first page."""

    limit: int
    cursor: int | None = None


@dataclass(frozen=True)
class Page[Item]:
    """One page of items. `next` is the cursor of the following page, or None on the last page."""

    items: list[Item]
    next: str | None

    def map[Other](self, function: Callable[[Item], Other]) -> Page[Other]:
        """Return a page with `function` applied to each item, and the same cursor."""
        return Page([function(item) for item in self.items], self.next)


def fetch_page(
    transaction: Transaction,
    query: Select[Any],
    serial: ColumnElement[int],
    page_request: PageRequest,
) -> Page[Row[*tuple[Any, ...]]]:
    """Return the requested page of `query`, in descending order of the unique column `serial`."""
    if page_request.cursor is not None:
        query = query.where(serial < page_request.cursor)
    query = query.order_by(serial.desc())
    serials, has_more = _select_serials(transaction, query, serial, page_request.limit)
    if not serials:
        return Page([], None)
    rows = transaction.execute(query.where(serial.between(serials[-1], serials[0])))
    return Page(list(rows), str(serials[-1]) if has_more else None)


def _select_serials(
    transaction: Transaction, query: Select[Any], serial: ColumnElement[int], limit: int
) -> tuple[list[int], bool]:
    """Return the serials of the page's rows, and whether more rows follow, without loading JSON."""
    # Postgres knows a value's length in bytes without reading it. SQLite before 3.43 lacks that.
    get_length = func.octet_length if transaction.dialect.name == "postgresql" else func.length
    lengths = [
        get_length(column) for column in query.selected_columns if isinstance(column.type, JsonText)
    ]
    size_query = query.with_only_columns(serial, sum(lengths, literal(0))).limit(limit + 1)
    serials: list[int] = []
    page_bytes = 0
    with transaction.execute(size_query) as rows:
        for row_serial, row_bytes in rows:
            page_bytes += row_bytes
            if len(serials) == limit or (serials and page_bytes > MAX_PAGE_BYTES):
                return serials, True
            serials.append(row_serial)
    return serials, False
