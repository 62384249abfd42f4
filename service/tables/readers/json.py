"""The readers for JSON documents and JSON Lines."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from service.errors import BadRequestError, InvalidInputError, PayloadTooLargeError, format_value
from service.json_index import JsonIndex, JsonSource, LazyArray
from service.memory import MIB
from service.names import format_scalar
from service.tables import limits
from service.tables.options import ReadOptions
from service.tables.parsing.numbers import format_as_cells
from service.tables.raw_table import RawTable, build_empty_file_error
from service.tables.readers.io import iter_lines, open_text

SUPPORTED_SHAPES = 'a list of objects, or {"columns": [...], "rows": [[...], ...]}'
# Python objects use many times the memory of the columns that they are converted to.
MAX_BATCH_ROWS = 50_000
# These are not valid JSON, but Python writes them. Each replacement has the same length as the
# original, so that error positions stay correct.
NON_FINITE_REPLACEMENTS = {b"NaN": b'"" ', b"Infinity": b'"inf"   ', b"-Infinity": b'"-inf"   '}
_STRING_OR_NON_FINITE_PATTERN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|NaN|-?Infinity')


def read_json(path: Path, options: ReadOptions) -> RawTable:
    """Read a JSON document that has one of the SUPPORTED_SHAPES."""
    if path.stat().st_size > limits.MAX_JSON_BYTES:
        raise PayloadTooLargeError(
            "json_too_large",
            f"The JSON document exceeds the limit of {limits.MAX_JSON_BYTES:,} bytes. Send a "
            "larger table as JSON Lines, CSV or Parquet.",
        )
    content = bytearray()
    with open_text(path, options) as text:
        while chunk := text.read(MIB):
            content += chunk.encode()
    if not content or content.isspace():
        raise build_empty_file_error()
    document = _parse_document(memoryview(content))
    if isinstance(document, list | LazyArray):
        return _build_table_from_records(lambda: document, options)
    if _is_columns_and_rows(document):
        return _build_table_from_rows(document["columns"], document["rows"], options)
    raise InvalidInputError("not_a_table", f"The JSON must be {SUPPORTED_SHAPES}.")


def read_json_lines(path: Path, options: ReadOptions) -> RawTable:
    """Read a file that has one JSON object per non-blank line."""

    def iter_records() -> Iterator[Any]:
        with open_text(path, options) as text:
            for line_number, line in enumerate(iter_lines(text), 1):
                if line.strip():
                    yield _parse_line(line.rstrip(), line_number)

    return _build_table_from_records(iter_records, options)


def starts_with_record(path: Path, options: ReadOptions) -> bool:
    """Return whether the first non-blank line is a complete JSON object, as in JSON Lines.

    If it is the only line and has a list value, it is a JSON document, and the result is false.
    """
    with open_text(path, options) as text:
        lines = iter(lambda: text.readline(limits.MAX_LINE_CHARACTERS), "")
        first_line, *next_lines = islice(filter(None, map(str.strip, lines)), 2)
    try:
        record = _parse_line(first_line) if first_line.startswith("{") else None
    except BadRequestError:
        return False
    if not isinstance(record, dict):
        return False
    return bool(next_lines) or not any(isinstance(cell, list) for cell in record.values())


def _parse_document(content: memoryview) -> Any:
    """Return the document, in which a large array of rows is a LazyArray.

    Raise PayloadTooLargeError if the parsed values would exceed MAX_PARSED_JSON_BYTES.
    """

    def read_range(start: int, stop: int) -> bytes:
        return content[start:stop].tobytes()

    index = JsonIndex(JsonSource(len(content), read_range, _convert_error, _load_json), "rows")
    if index.estimate_bytes() > limits.MAX_PARSED_JSON_BYTES:
        raise PayloadTooLargeError(
            "json_too_large",
            "The JSON has too many values in one row, or outside its rows. Send "
            f"{SUPPORTED_SHAPES}.",
        )
    return index.load()


def _parse_line(line: str, line_number: int = 1) -> Any:
    """Parse one line of JSON. A syntax error is reported at `line_number`."""
    try:
        return _load_json(line.encode())
    except orjson.JSONDecodeError as error:
        error.lineno += line_number - 1
        raise _convert_error(error) from error


def _load_json(content: bytes) -> Any:
    """Parse `content`, reading `NaN` as "", `Infinity` as "inf" and `-Infinity` as "-inf"."""
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        return orjson.loads(
            _STRING_OR_NON_FINITE_PATTERN.sub(
                lambda match: NON_FINITE_REPLACEMENTS.get(match[0], match[0]), content
            )
        )


def _convert_error(error: orjson.JSONDecodeError) -> BadRequestError:
    """Convert a JSON syntax error to the API error, with its position and nearby text."""
    return BadRequestError(
        "malformed_json",
        f"Invalid JSON at line {error.lineno}, column {error.colno}, near "
        f"{format_value(error.doc[error.pos : error.pos + 20])}: {error.msg}.",
    )


def _is_columns_and_rows(document: Any) -> bool:
    """Return whether `document` has the shape `{"columns": [...], "rows": [...]}`."""
    return (
        isinstance(document, dict)
        and isinstance(document.get("rows"), list | LazyArray)
        and isinstance(document.get("columns"), list)
        and all(isinstance(name, str | int) for name in document["columns"])
    )


def _build_table_from_records(
    iter_records: Callable[[], Iterable[Any]], options: ReadOptions
) -> RawTable:
    """Build a table whose columns are the union of the records' keys, in order of appearance."""
    merged_record: dict[str, Any] = {}
    for row_number, record in enumerate(iter_records(), 1):
        if not isinstance(record, dict):
            raise InvalidInputError(
                "not_a_table", f"Row {row_number} is not an object. Send {SUPPORTED_SHAPES}."
            )
        merged_record.update(record)
        limits.check_shape(row_number, len(merged_record))
    names = tuple(merged_record)

    def iter_rows() -> Iterator[list[Any]]:
        return (list(map(record.get, names)) for record in iter_records())

    return RawTable(names=names, iter_batches=lambda: _iter_batches(names, iter_rows(), options))


def _build_table_from_rows(
    columns: list[str | int], rows: list[Any] | LazyArray, options: ReadOptions
) -> RawTable:
    """Build a table from `rows`, each of which must be a list with one value per column."""
    limits.check_shape(len(rows), len(columns))
    for row_number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(columns):
            raise InvalidInputError(
                "ragged_row",
                f"Row {row_number} must be a list of {len(columns)} values, one for each column.",
            )
    names = tuple(map(str, columns))
    return RawTable(names=names, iter_batches=lambda: _iter_batches(names, iter(rows), options))


def _iter_batches(
    names: Sequence[str], rows: Iterator[list[Any]], options: ReadOptions
) -> Iterator[pl.DataFrame]:
    """Yield `rows` in batches whose columns are named by position: "0", "1", and so on."""
    row_offset = 0
    while batch := list(islice(rows, min(MAX_BATCH_ROWS, limits.get_rows_per_batch(len(names))))):
        columns = enumerate(zip(*batch, strict=True))
        yield pl.DataFrame(
            {
                str(index): _build_series(cells, names[index], row_offset, options.decimal)
                for index, cells in columns
            }
        )
        row_offset += len(batch)


def _build_series(
    cells: Sequence[Any], name: str, row_offset: int, decimal: str | None
) -> pl.Series:
    """Convert `cells` to an Int64 or Float64 series if all are numbers, and otherwise to String.

    Integers without any float become String if one overflows Int64, so that no digit is lost.
    `name` and `row_offset` locate the error that is raised for a nested value.
    """
    types = set(map(type, cells)) - {type(None)}
    if types & {list, dict}:
        index = next(index for index, cell in enumerate(cells) if isinstance(cell, list | dict))
        raise InvalidInputError(
            "nested_value",
            f"Row {row_offset + index + 1} has a list or an object in {format_value(name)}. Each "
            f"cell must be a scalar, so a table can be nested at most {limits.MAX_JSON_DEPTH} "
            "levels deep.",
        )
    if types == {int} and max(filter(None, cells), default=0) < 2**63:
        return pl.Series(cells, dtype=pl.Int64)
    if types in ({float}, {int, float}):
        return pl.Series(cells, dtype=pl.Float64)
    if types == {str}:
        return pl.Series(cells, dtype=pl.String)
    floats = pl.Series([cell if type(cell) is float else None for cell in cells], dtype=pl.Float64)
    non_floats = pl.Series(
        [None if cell is None else format_scalar(cell) for cell in cells], dtype=pl.String
    )
    return format_as_cells(floats, decimal).fill_null(non_floats)
