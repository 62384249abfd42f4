"""Splitting of delimited text into fields: row by row, or with polars if it is regular."""

import codecs
import csv
import re
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from math import isfinite

import numpy as np
import polars as pl

from service.errors import InvalidInputError
from service.tables import limits
from service.tables.raw_table import make_column_keys

csv.field_size_limit(limits.MAX_LINE_CHARACTERS)


@dataclass(frozen=True, slots=True)
class Row:
    """The fields of one record, which may span several lines."""

    # Line numbers are 1-based and inclusive.
    first_line: int
    last_line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not "".join(self.cells).strip()


def split_rows(
    lines: Iterable[str], delimiter: str, quoted: bool, line_offset: int
) -> Iterator[Row]:
    """Yield the rows of `lines`, which follow `line_offset` earlier lines of the file.

    If `quoted` is false, quotes are literal characters. Raise InvalidInputError for invalid
    quoting.
    """

    def is_inside_quotes() -> bool:
        """Return whether the reader has consumed a line of the row that it is parsing."""
        return line_offset + reader.line_num >= first_line

    first_line = line_offset + 1
    reader = csv.reader(
        _strip_field_padding(lines, delimiter, quoted, is_inside_quotes),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for cells in reader:
            yield Row(first_line, line_offset + reader.line_num, cells)
            first_line = line_offset + reader.line_num + 1
    except csv.Error as error:
        raise InvalidInputError(
            "broken_quotes",
            f"Line {first_line} has a quote that is not closed at the end of a field. "
            'Close it, and escape each quote inside a quoted field as "".',
        ) from error


def _strip_field_padding(
    lines: Iterable[str], delimiter: str, quoted: bool, is_inside_quotes: Callable[[], bool]
) -> Iterable[str]:
    """Remove spaces after closing quotes, since the csv module skips only those before a field.

    `is_inside_quotes()` returns whether the next line continues a quoted field. If `delimiter` is a
    space, each line is instead trimmed, and its tabs become spaces.
    """
    if delimiter == " ":
        return (line.replace("\t", " ").strip() + "\n" for line in lines)
    escaped_delimiter = re.escape(delimiter)
    padded_field_pattern = re.compile(rf'((?:^|{escaped_delimiter}) *+"(?:[^"]|"")*+(?:"|\Z)) *')

    def strip_padding(line: str) -> str:
        opening_quote = '"' if is_inside_quotes() else ""
        return padded_field_pattern.sub(r"\1", opening_quote + line).removeprefix(opening_quote)

    return (strip_padding(line) if quoted and '" ' in line else line for line in lines)


def uses_quotes(text: str, delimiter: str, width: int | None = None) -> bool:
    """Return whether quotes in `text` should be parsed as enclosing fields, not as literals.

    This is always true except for tab-separated text, in which quotes are often literal. `width` is
    the table's field count, or None if it is not known yet.
    """
    if delimiter != "\t" or '"' not in text:
        return True
    if _matches_pattern(text, _build_fields_pattern(delimiter, inside=r'[^"\n]') + "$"):
        return True
    line_widths = {line.count("\t") + 1 for line in text.split("\n") if line}
    every_line_is_a_row = len(line_widths) == 1 and width in (None, *line_widths)
    unclosed_field_pattern = r'("([^"]|"")*)?$'
    return not every_line_is_a_row and _matches_pattern(
        text, _build_fields_pattern(delimiter) + unclosed_field_pattern
    )


def split_regular(
    text: str, delimiter: str, quoted: bool, width: int, float_keys: Container[str] = ()
) -> pl.DataFrame | None:
    """Parse `text` with polars, or return None if it needs `split_rows`.

    Every line must have `width` fields. The columns `float_keys` are parsed to Float64, and the
    result is also None unless all of their cells are finite numbers or empty.
    """
    quoted = quoted and '"' in text
    if quoted and not _matches_pattern(text, _build_fields_pattern(delimiter) + "$"):
        return None
    if delimiter == " " and not quoted:
        text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
    elif delimiter == " " and "  " in text:
        return None
    data = text.encode()
    # polars mistakes some leading bytes for a compression signature, and strips one BOM.
    if data.startswith((b"x", b"\x1f", b"(", codecs.BOM_UTF8)):
        data = codecs.BOM_UTF8 + data
    try:
        batch = pl.read_csv(
            data,
            has_header=False,
            separator=delimiter,
            quote_char='"' if quoted else None,
            schema={
                key: pl.Float64 if key in float_keys else pl.String
                for key in make_column_keys(width)
            },
        )
    except pl.exceptions.PolarsError:
        return None
    if not all(isfinite(column.sum()) for column in batch if column.name in float_keys):
        return None
    if not batch.to_series(-1).has_nulls():
        return batch
    # polars rejects a long row but pads a short one with nulls. Only the delimiter count
    # distinguishes that from missing values.
    is_complete = _count_separators(data, delimiter, quoted) == batch.height * (width - 1)
    return batch if is_complete else None


def _build_fields_pattern(delimiter: str, inside: str = '[^"]') -> str:
    """Build a regex for a sequence of fields that are fully quoted or have no quotes.

    `inside` is the character class that is allowed between quotes.
    """
    escaped_delimiter = rf"\x{ord(delimiter):02x}"
    return rf'^(("({inside}|"")*"|[^"\n{escaped_delimiter}]*)[\n{escaped_delimiter}])*'


def _matches_pattern(text: str, pattern: str) -> bool:
    """Return whether the regex `pattern` matches `text`."""
    # The regex engine of polars runs in linear time, and is many times faster than `re`.
    return bool(pl.Series([text]).str.contains(pattern).item())


def _count_separators(data: bytes, delimiter: str, quoted: bool) -> int:
    """Count the delimiters in `data`, excluding those inside quotes if `quoted` is true."""
    characters = np.frombuffer(data, np.uint8)
    separators = characters == ord(delimiter)
    if quoted:
        separators &= ~np.logical_xor.accumulate(characters == ord('"'))
    return int(np.count_nonzero(separators))
