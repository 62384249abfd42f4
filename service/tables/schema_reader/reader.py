"""Batch-wise reading of selected columns with known types. Other columns are never parsed.

Reading for prediction differs from an upload in two more ways: the expected column names help to
detect the header, and an empty line in a single-column file is a row.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, repeat
from pathlib import Path

import polars as pl

from service.errors import ApiWarning, InvalidInputError, pluralize
from service.memory import MIB
from service.names import normalize_name
from service.tables import limits
from service.tables.options import ReadOptions
from service.tables.parsing.cells import replace_missing_values
from service.tables.raw_table import RawTable, build_no_rows_error, make_column_keys
from service.tables.readers.csv_sniffer import build_ragged_row_error, sniff_dialect
from service.tables.readers.csv_tokenizer import Row, split_rows, uses_quotes
from service.tables.readers.detect import read_table
from service.tables.readers.io import iter_lines, open_text, read_line
from service.tables.schema_reader.column_readers import DateReader, NumberReader
from service.tables.schema_reader.format_resolver import CellParseError, ColumnSpec

POSITIONAL_NAME_PATTERN = re.compile(r"x[0-9]+")
MAX_SINGLE_COLUMN_BATCH_ROWS = 100_000


@dataclass(frozen=True)
class TypedBatch:
    """A batch of rows, both parsed and as read. `row_offset` counts the rows before it."""

    # The selected columns in the requested order. Only numbers and dates are parsed.
    typed: pl.DataFrame
    raw: pl.DataFrame
    row_offset: int
    # The keys of the number columns that have a percent sign in this batch.
    percent_keys: frozenset[str]


class SchemaReader:
    """A reader that parses the `columns` of a raw table according to their specified types."""

    def __init__(
        self, table: RawTable, columns: Sequence[ColumnSpec], options: ReadOptions
    ) -> None:
        self._table = table
        self._keys = [column.key for column in columns]
        self._missing_values = options.missing_values
        delimiter = table.read_as.get("delimiter")
        self._number_reader = NumberReader(
            columns, self._iter_selected_batches, options.decimal, delimiter
        )
        self._date_reader = DateReader(columns, self._iter_selected_batches, options.date_format)

    def iter_batches(self) -> Iterator[TypedBatch]:
        """Yield the non-empty batches. Raise InvalidInputError for an invalid cell or no rows."""
        row_count = 0
        for raw_batch in self._table.iter_batches():
            limits.check_shape(row_count + raw_batch.height, raw_batch.width)
            if raw_batch.height:
                typed = self._parse_batch(self._select_columns(raw_batch), row_count)
                yield TypedBatch(
                    typed, raw_batch, row_count, frozenset(self._number_reader.percent_keys)
                )
                row_count += raw_batch.height
        if not row_count:
            raise build_no_rows_error()

    @property
    def warnings(self) -> list[ApiWarning]:
        """The warnings so far. The list is complete after the last batch has been read."""
        return [*dict.fromkeys(self._table.warnings), *self._number_reader.warnings.values()]

    def _parse_batch(self, batch: pl.DataFrame, row_offset: int) -> pl.DataFrame:
        """Return `batch` with its number and date columns parsed.

        Raise InvalidInputError for a cell that cannot be parsed.
        """
        try:
            parsed = self._number_reader.parse_batch(batch) | self._date_reader.parse_batch(batch)
        except CellParseError as error:
            raise error.to_input_error(batch, row_offset) from None
        return pl.DataFrame(batch.to_dict() | parsed)

    def _select_columns(self, raw_batch: pl.DataFrame) -> pl.DataFrame:
        """Return the requested columns of `raw_batch`, with `missing_values` replaced by null."""
        batch = raw_batch[self._keys]
        return (
            replace_missing_values(batch, self._missing_values) if self._missing_values else batch
        )

    def _iter_selected_batches(self) -> Iterator[pl.DataFrame]:
        """Start a separate pass over the requested columns, without parsing them."""
        return (
            self._select_columns(raw_batch)
            for raw_batch in self._table.iter_batches()
            if raw_batch.height
        )


def read_with_expected_columns(
    path: Path, options: ReadOptions, expected_names: Sequence[str]
) -> RawTable:
    """Read `path`, using `expected_names` to decide whether the first row is a header.

    The row is a header if it contains an expected name. If all expected names are positional (`x1`,
    `x2`, ...), it is data unless it is certainly a header. Explicit options take precedence.
    """
    if options.header is not None or options.columns:
        return read_table(path, options)
    detected = _try_read_table(path, options)
    if detected and "header" not in detected.read_as:
        return detected
    if detected and detected.read_as["header"] and _has_expected_name(detected, expected_names):
        warnings = (
            warning for warning in detected.open_warnings if warning.code != "header_guessed"
        )
        return replace(detected, open_warnings=tuple(warnings))
    if not (detected and detected.read_as["header"]):
        with suppress(InvalidInputError):
            with_header = read_table(path, replace(options, header=True))
            if _has_expected_name(with_header, expected_names):
                return with_header
    if all(map(POSITIONAL_NAME_PATTERN.fullmatch, expected_names)) and not (
        detected and _has_certain_header(detected)
    ):
        return _read_without_header(path, options, detected)
    return detected or read_table(path, options)


def _try_read_table(path: Path, options: ReadOptions) -> RawTable | None:
    """Read `path` with header detection, or return None if its first row is ambiguous."""
    try:
        return read_table(path, options)
    except InvalidInputError as error:
        if error.code != "ambiguous_header":
            raise
        return None


def _read_without_header(path: Path, options: ReadOptions, detected: RawTable | None) -> RawTable:
    """Read `path` as a file without a header, reusing `detected` if it was read that way."""
    if detected and not detected.read_as["header"]:
        return detected
    return read_table(path, replace(options, header=False))


def _has_expected_name(table: RawTable, expected_names: Sequence[str]) -> bool:
    """Return whether the table's names include an expected name that contains a letter.

    A numeric name, such as `0`, could be a data value, so it counts only if all expected names are
    present.
    """
    actual = set(map(normalize_name, table.names))
    expected = set(map(normalize_name, expected_names))
    return expected <= actual or any(re.search(r"[^\W\d]", name) for name in expected & actual)


def _has_certain_header(table: RawTable) -> bool:
    """Return whether a header was detected without a warning and has rows below it.

    A single line is classified as a header by default, because there are no rows to compare it
    with.
    """
    if not table.read_as["header"] or any(
        warning.code == "header_guessed" for warning in table.warnings
    ):
        return False
    return any(batch.height for batch in table.iter_batches())


def preserve_empty_lines(table: RawTable, path: Path, options: ReadOptions) -> RawTable:
    """Return `table` with each empty line as a missing value, if it is a single-column CSV file.

    Skipping empty lines, as an upload does, would misalign all later predictions with their rows.
    """
    if table.read_as["format"] != "csv" or len(table.names) != 1:
        return table
    with open_text(path, options) as text:
        dialect = sniff_dialect(text, replace(options, header=bool(table.read_as["header"])))
    delimiter, line_offset = dialect.delimiter, dialect.data_line_offset
    open_warnings = list(table.open_warnings)
    if dialect.header and line_offset > dialect.header.last_line:
        # With one column, a row of units cannot be distinguished from a data row, so keep it.
        line_offset = dialect.header.last_line
        skip_warnings = [warning for warning in open_warnings if warning.code == "line_left_out"]
        open_warnings.remove(skip_warnings[-1])
    pass_warnings: list[ApiWarning] = []
    with open_text(path, options) as text:
        quoted = uses_quotes(text.read(MIB) + read_line(text) + "\n", delimiter)

    def iter_batches() -> Iterator[pl.DataFrame]:
        with open_text(path, options) as text:
            rows = split_rows(
                islice(iter_lines(text), line_offset, None), delimiter, quoted, line_offset
            )
            cells = _iter_single_column_cells(rows, pass_warnings)
            while batch := _take_batch(cells):
                yield pl.Series(make_column_keys(1)[0], batch, pl.String).to_frame()

    return replace(
        table,
        iter_batches=iter_batches,
        open_warnings=tuple(open_warnings),
        pass_warnings=pass_warnings,
    )


def _iter_single_column_cells(
    rows: Iterable[Row], warnings: list[ApiWarning]
) -> Iterator[str | None]:
    """Yield the only cell of each row, or None for an empty line, and warn about empty lines.

    Trailing empty lines are skipped, because editors add them. Raise InvalidInputError for a row
    with several cells.
    """
    pending_count = empty_line_count = 0
    for row in rows:
        if not row.cells:
            pending_count += 1
            continue
        if any(map(str.strip, row.cells[1:])):
            raise build_ragged_row_error(row, 1)
        yield from repeat(None, pending_count)
        pending_count, empty_line_count = 0, empty_line_count + pending_count + row.is_blank
        yield row.cells[0]
    if empty_line_count:
        message = "In a single-column file, an empty line is a row with a missing value."
        warnings.append(
            ApiWarning(
                "empty_lines",
                f"{message} Found {pluralize(empty_line_count, 'such line')}.",
            )
        )


def _take_batch(cells: Iterator[str | None]) -> list[str | None]:
    """Consume and return the next batch of `cells`, bounded by row and character counts."""
    batch, character_count = [], 0
    for cell in islice(cells, MAX_SINGLE_COLUMN_BATCH_ROWS):
        batch.append(cell)
        if (character_count := character_count + len(cell or "")) > limits.BATCH_CHARACTERS:
            break
    return batch
