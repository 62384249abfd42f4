"""Per-column choice between two formats: decimal point or comma, and day or month first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from service.errors import InvalidInputError, format_value
from service.tables.parsing.cells import clean_cells, get_distinct_cells
from service.tables.parsing.formats import FormatCandidates


@dataclass(frozen=True)
class ColumnSpec:
    """A column to read, with its expected type and, for a category, its levels."""

    name: str
    # The column's key in the raw table's batches.
    key: str
    type: str
    levels: tuple[str, ...] = ()


class CellParseError(Exception):
    """A cell that cannot be parsed. The caller, which has the batch, adds the row number."""

    def __init__(self, column: ColumnSpec, value: object, code: str, reason: str) -> None:
        super().__init__(reason)
        self.column = column
        self.value = value
        self.code = code
        # Completes the sentence "Row 3 of 'age' contains 'x', which ...".
        self.reason = reason

    def to_input_error(self, batch: pl.DataFrame, row_offset: int) -> InvalidInputError:
        """Build the API error, citing the first row of `batch` that contains the value.

        `row_offset` is the number of rows before `batch`.
        """
        cells = batch[self.column.key].cast(pl.String).str.strip_chars()
        row_number = row_offset + (cells == str(self.value)).arg_true()[0] + 1
        location = f"Row {row_number} of {format_value(self.column.name)}"
        return InvalidInputError(
            self.code, f"{location} contains {format_value(self.value)}, which {self.reason}."
        )


class FormatResolver:
    """A parser that chooses a column's format at its first unambiguous batch, and then keeps it.

    `parse(cells, format)` returns null for each invalid cell. `iter_batches` starts a separate pass
    over the file, which is needed only if a batch is ambiguous.
    """

    def __init__(
        self,
        candidates: FormatCandidates,
        parse: Callable[[pl.Series, str], pl.Series],
        columns: Sequence[ColumnSpec],
        iter_batches: Callable[[], Iterator[pl.DataFrame]],
    ) -> None:
        self.resolved_formats: dict[str, str] = {}
        self._candidates = candidates
        self._parse = parse
        self._columns = columns
        self._iter_batches = iter_batches

    def parse_cells(self, column: ColumnSpec, cells: pl.Series) -> pl.Series:
        """Parse `cells` in the format of `column`, with null for each invalid cell.

        Raise CellParseError if the formats give different values and nothing in the file determines
        which is correct.
        """
        if column.key not in self.resolved_formats:
            first_values, second_values = self._parse_in_each_format(cells)
            cell_format = self._select_format(first_values, second_values)
            if cell_format is None:
                ambiguous_cells = cells.filter(first_values != second_values)
                if ambiguous_cells.is_empty():
                    return first_values
                if (cell_format := self._find_format_in_file(column)) is None:
                    code = self._candidates.ambiguous_code
                    reason = self._candidates.ambiguous_reason
                    raise CellParseError(column, ambiguous_cells[0], code, reason)
            self.resolved_formats[column.key] = cell_format
        return self._parse(cells, self.resolved_formats[column.key])

    def _parse_in_each_format(self, cells: pl.Series) -> list[pl.Series]:
        """Return `cells` parsed in the first and in the second candidate format."""
        return [self._parse(cells, cell_format) for cell_format in self._candidates.formats]

    def _select_format(self, first_values: pl.Series, second_values: pl.Series) -> str | None:
        """Return the format that parsed more cells, or None if both parsed the same cells.

        A tie is broken by the earliest cell that only one format parsed.
        """
        is_decisive = first_values.is_null() != second_values.is_null()
        if not is_decisive.any():
            return None
        majority = self._candidates.select_by_count(first_values.count(), second_values.count())
        earliest_value = first_values.filter(is_decisive).head(1)
        return majority or self._candidates.formats[1 if earliest_value.has_nulls() else 0]

    def _find_format_in_file(self, column: ColumnSpec) -> str | None:
        """Return the format of `column` according to the whole file, or None if it is ambiguous."""
        formats_by_key = self._formats_in_file
        if column.key in formats_by_key:
            return formats_by_key[column.key]
        return self._candidates.find_shared_format(formats_by_key.values())

    @cached_property
    def _formats_in_file(self) -> dict[str, str]:
        """The format of each column that has an unambiguous cell anywhere in the file.

        This costs an extra pass, because that cell may be the last one. Few files need it.
        """
        formats_by_key = dict(self.resolved_formats)
        for batch in self._iter_batches():
            unresolved_keys = [
                column.key for column in self._columns if column.key not in formats_by_key
            ]
            if not unresolved_keys:
                break
            for key in unresolved_keys:
                if batch[key].dtype == pl.String:
                    cells = get_distinct_cells(clean_cells(batch[key]))
                    if cell_format := self._select_format(*self._parse_in_each_format(cells)):
                        formats_by_key[key] = cell_format
        return formats_by_key
