"""The untyped table that every file reader returns, and its column names and units."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from service.errors import ApiWarning, InvalidInputError, format_values
from service.names import NameIndex
from service.tables.options import ReadOptions, build_invalid_option_error
from service.tables.profile import Unit


@dataclass(frozen=True, kw_only=True)
class RawTable:
    """A table as read from a file, before its column types are inferred."""

    # The names in the file. An unnamed column has an empty string.
    names: tuple[str, ...]
    # Each call starts a new pass. Columns are String, Int64 or Float64, and are named by
    # `make_column_keys`.
    iter_batches: Callable[[], Iterator[pl.DataFrame]]
    # Like `iter_batches`, but the columns with the given keys may be parsed directly to Float64,
    # which is faster than creating strings first. None unless that saves more than starting a new
    # pass costs.
    iter_float_batches: Callable[[frozenset[str]], Iterator[pl.DataFrame]] | None = None
    # The detected settings, keyed by the names of the options that override them.
    read_as: dict[str, str | int | bool] = field(default_factory=dict)
    # The warnings that were known when the file was opened.
    open_warnings: tuple[ApiWarning, ...] = ()
    # The warnings that arise during a pass. Only the reader appends to this list.
    pass_warnings: list[ApiWarning] = field(default_factory=list)
    # Sparse number columns in addition to `names`. Each batch then stores their nonzero entries in
    # `indices` (List(UInt32), ascending indices into these names) and `values` (List(Float64)).
    sparse_names: tuple[str, ...] = ()
    # Whether the first column is Binary and contains PNG or JPEG files.
    has_images: bool = False
    # The workbook columns whose numbers have a percent format and are therefore fractions.
    fraction_keys: frozenset[str] = frozenset()

    @property
    def warnings(self) -> tuple[ApiWarning, ...]:
        """All warnings so far. They are complete after the last batch has been read."""
        return (*self.open_warnings, *self.pass_warnings)


def make_column_keys(column_count: int) -> list[str]:
    """Return the internal column names "0", "1", ..., which are called keys.

    Names from the file are unsafe, because polars interprets `*` or `^a$` as a selector.
    """
    return [str(index) for index in range(column_count)]


def rename_columns(batch: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Rename columns by position, which is faster than `rename` and does not expand selectors."""
    batch = batch.clone()
    batch.columns = names
    return batch


def measure_text_bytes(batch: pl.DataFrame) -> NDArray[np.int64]:
    """Return the bytes of text and binary data in each row, with shape (rows,).

    A Categorical or Enum cell counts as the size of its string.
    """
    row_bytes = np.zeros(batch.height, np.int64)
    for index, dtype in enumerate(batch.dtypes):
        if dtype == pl.String:
            sizes = batch.to_series(index).str.len_bytes()
        elif dtype == pl.Binary:
            sizes = batch.to_series(index).bin.size()
        elif isinstance(dtype, pl.Categorical | pl.Enum):
            sizes = batch.to_series(index).cat.len_bytes()
        else:
            continue
        row_bytes += sizes.fill_null(0).to_numpy()
    return row_bytes


def build_no_rows_error() -> InvalidInputError:
    """Build the error for a file that has content but no data rows."""
    return InvalidInputError(
        "no_rows",
        "The file has no data rows. If it is a single line of CSV data, set header=false.",
    )


def build_empty_file_error() -> InvalidInputError:
    """Build the error for a file that has no content."""
    return InvalidInputError("empty_file", "The file is empty.")


def resolve_column_names(raw_names: Sequence[str]) -> list[str]:
    """Return the stored names: trimmed, with a default such as `x3` for an unnamed third column.

    Raise InvalidInputError if two columns have the same name.
    """
    names = [name.strip() for name in raw_names]
    name_counts = Counter(filter(None, names))
    if duplicates := [name for name, count in name_counts.items() if count > 1]:
        raise InvalidInputError(
            "repeated_column",
            f"More than one column is named {format_values(duplicates)}. "
            "Rename them, or set header=false if the first line is data.",
        )
    return [
        name or _make_name_unique(f"x{number}", name_counts) for number, name in enumerate(names, 1)
    ]


def _make_name_unique(name: str, used_names: Counter[str]) -> str:
    """Append underscores to `name` until it is not in `used_names`."""
    while name in used_names:
        name += "_"
    return name


def resolve_units(table: RawTable, options: ReadOptions) -> dict[str, Unit]:
    """Return, by column key, whether a plain number means a percentage (12.5) or fraction (0.125).

    A column is included only if `options.percent_columns`, `options.fraction_columns` or a
    workbook's cell format determines that. The options take precedence. Raise InvalidInputError if
    an option names an unknown column, or both options name the same one.
    """
    names, declared_units = resolve_column_names(table.names), dict[str, Unit]()
    name_index = NameIndex(names if options.percent_columns or options.fraction_columns else ())
    declarations: dict[Unit, tuple[str, ...] | None] = {
        "percent": options.percent_columns,
        "fraction": options.fraction_columns,
    }
    for unit, columns in declarations.items():
        for name in columns or ():
            if (index := name_index.find(name)) is None:
                raise build_invalid_option_error(
                    f"{unit}_columns", name, f"names from {format_values(names)}"
                )
            if declared_units.setdefault(str(index), unit) != unit:
                raise build_invalid_option_error(
                    f"{unit}_columns", name, "columns that are not in percent_columns"
                )
    cell_format_units: dict[str, Unit] = dict.fromkeys(table.fraction_keys, "fraction")
    return cell_format_units | declared_units
