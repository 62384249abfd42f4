"""Paginated access to the rows of a stored dataset."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from service import memory
from service.datasets.dataset import Dataset, run_on_dataset
from service.preprocessing.from_dataframe import DataFrameReader
from service.storage.pagination import MAX_PAGE_BYTES, Page, PageRequest
from service.storage.schema import BYTES_PER_JSON_CHARACTER
from service.tables.raw_table import measure_text_bytes

# The estimated JSON size of a cell's punctuation and digits, excluding its key and its text.
CELL_BYTES = 16


def read_row_page(dataset: Dataset, page_request: PageRequest) -> Page[dict[str, Any]]:
    """Return up to `page_request.limit` rows in file order, or fewer if they are large."""
    names = [column.name for column in dataset.columns]
    fixed_row_bytes = sum(len(name) + CELL_BYTES for name in names)
    mean_row_bytes = fixed_row_bytes + dataset.size_bytes // dataset.row_count
    start = min(page_request.cursor or 0, dataset.row_count)
    row_count = min(
        page_request.limit, MAX_PAGE_BYTES // mean_row_bytes + 1, dataset.row_count - start
    )
    memory.reserve(BYTES_PER_JSON_CHARACTER * min(row_count * mean_row_bytes, MAX_PAGE_BYTES))
    row_range = range(start, start + row_count)
    operation = partial(_read_rows, dataset.path, names, row_range, fixed_row_bytes)
    items = run_on_dataset(dataset, operation, row_count=row_count)
    stop = start + len(items)
    return Page(items, str(stop) if stop < dataset.row_count else None)


def _read_rows(
    path: Path | str, names: list[str], row_range: range, fixed_row_bytes: int
) -> list[dict[str, Any]]:
    """Return the rows in `row_range` as dicts by column name: at least one, up to MAX_PAGE_BYTES.

    `fixed_row_bytes` is the estimated JSON size of a row, excluding its text and binary values.
    """
    reader = DataFrameReader.from_parquet(path, names, row_range)
    row_bytes = measure_text_bytes(reader.table) + fixed_row_bytes
    is_first = np.arange(len(row_bytes)) == 0
    reader = reader.filter_rows(is_first | (np.cumsum(row_bytes) <= MAX_PAGE_BYTES))
    values = zip(*map(reader.get_values, names), strict=True)
    return [dict(zip(names, row, strict=True)) for row in values]
