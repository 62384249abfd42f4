"""Vectorized operations on cells: column stacking, missing values and deduplicated parsing.

Stacking concatenates many columns into one, so that a wide table needs no more polars calls than a
narrow one.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import product

import numpy as np
import polars as pl

from service.names import NULL_TOKENS, normalize_name

CELL = pl.col("cell")
# A lookup among all case variants is faster than lowercasing every cell.
_NULL_TOKEN_CASE_VARIANTS = sorted(
    "".join(letters)
    for token in NULL_TOKENS
    for letters in product(*({letter, letter.upper()} for letter in token))
)


def group_keys[Value: Hashable](values_by_key: Mapping[str, Value]) -> dict[Value, list[str]]:
    """Invert `values_by_key`: map each distinct value to the column keys that have it."""
    groups = defaultdict(list)
    for key, value in values_by_key.items():
        groups[value].append(key)
    return groups


def stack_columns(batch: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Concatenate the columns `keys` of `batch` vertically into one column named `cell`."""
    return pl.concat([batch.get_column(key) for key in keys]).to_frame("cell")


def unstack_columns(cells: pl.Series, keys: Sequence[str]) -> dict[str, pl.Series]:
    """Split stacked `cells` into equally long columns, one per key. Inverts `stack_columns`."""
    height = len(cells) // len(keys)
    return {key: cells.slice(index * height, height) for index, key in enumerate(keys)}


def find_flagged_keys(flags: pl.Series, keys: Sequence[str]) -> list[str]:
    """Return the `keys` of the columns that have a true value in `flags`.

    `flags` has one boolean per row of `stack_columns(batch, keys)`.
    """
    if not flags.any():
        return []
    has_flag = flags.fill_null(False).to_numpy().reshape(len(keys), -1).any(axis=1)
    return [keys[index] for index in np.flatnonzero(has_flag).tolist()]


def is_missing(trimmed: pl.Expr) -> pl.Expr:
    """Return an expression that is true where `trimmed` is null, empty or a token such as `NA`.

    The tokens are NULL_TOKENS, in any letter case.
    """
    return trimmed.is_null() | trimmed.is_in(_NULL_TOKEN_CASE_VARIANTS)


def clean_cells(cells: pl.Series) -> pl.Series:
    """Return `cells` as trimmed strings, with null for each missing value."""
    trimmed = cells.cast(pl.String).str.strip_chars().to_frame("cell")
    return trimmed.select(pl.when(~is_missing(CELL)).then(CELL)).to_series()


def replace_missing_values(batch: pl.DataFrame, missing_values: tuple[str, ...]) -> pl.DataFrame:
    """Replace the cells that match `missing_values` with null. `-999` also matches `-999.0`."""
    tokens = [normalize_name(token) for token in missing_values]
    numbers = pl.Series(tokens).cast(pl.Float64, strict=False).drop_nulls().to_list()
    text, number = pl.col(pl.String), pl.col(pl.Int64, pl.Float64)
    trimmed = text.str.strip_chars()
    is_token = trimmed.str.to_lowercase().str.normalize("NFC").is_in(tokens)
    if not numbers:
        return batch.with_columns(pl.when(~is_token).then(text))
    as_number = trimmed.str.replace(r",(0*)$", ".$1").cast(pl.Float64, strict=False)
    return batch.with_columns(
        pl.when(~(is_token | as_number.is_in(numbers).fill_null(False))).then(text),
        pl.when(~number.cast(pl.Float64).is_in(numbers)).then(number),
    )


def get_distinct_cells(cells: pl.Series) -> pl.Series:
    """Return the distinct non-null cells in order, so that errors cite the earliest invalid one."""
    return cells.drop_nulls().unique(maintain_order=True)


def map_distinct(cells: pl.Series, parse: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply an expensive `parse` once per distinct cell, and return a value for every cell."""
    distinct_cells = get_distinct_cells(cells)
    values = parse(distinct_cells)
    if distinct_cells.is_empty():
        return values.clear(len(cells))
    return cells.replace_strict(distinct_cells, values, default=None, return_dtype=values.dtype)
