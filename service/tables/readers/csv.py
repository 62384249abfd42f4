"""The reader for delimited text: CSV, TSV and similar formats."""

import io
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import polars as pl

from service.errors import ApiWarning
from service.memory import MIB
from service.tables import limits
from service.tables.options import ReadOptions
from service.tables.raw_table import RawTable, make_column_keys
from service.tables.readers.csv_sniffer import (
    CsvDialect,
    build_ragged_row_error,
    get_trimmed_width,
    sniff_dialect,
)
from service.tables.readers.csv_tokenizer import split_regular, split_rows, uses_quotes
from service.tables.readers.io import iter_lines, iter_text_chunks, open_text
from service.tables.readers.row_classification import drop_total_rows

# A pass that parses floats directly reads the first two batches again, which slows a shorter file.
MIN_FLOAT_PASS_BATCHES = 6


def read_csv(path: Path, options: ReadOptions) -> RawTable:
    """Detect the dialect of the file at `path`, and return a table that reads it in batches."""
    with open_text(path, options) as text:
        dialect = sniff_dialect(text, options)
    pass_warnings: list[ApiWarning] = []

    def iter_batches(float_keys: frozenset[str] = frozenset()) -> Iterator[pl.DataFrame]:
        with open_text(path, options) as text:
            yield from drop_total_rows(_iter_batches(text, dialect, float_keys), pass_warnings)

    read_as: dict[str, str | int | bool] = {
        "encoding": options.encoding or "utf-8",
        "delimiter": dialect.delimiter,
        **dialect.read_as,
    }
    batch_count = path.stat().st_size / limits.get_characters_per_batch(len(dialect.names))
    return RawTable(
        names=dialect.names,
        iter_batches=iter_batches,
        iter_float_batches=iter_batches if batch_count >= MIN_FLOAT_PASS_BATCHES else None,
        read_as=read_as,
        open_warnings=dialect.warnings,
        pass_warnings=pass_warnings,
    )


def _iter_batches(
    text: TextIO, dialect: CsvDialect, float_keys: frozenset[str]
) -> Iterator[pl.DataFrame]:
    """Yield the data rows in batches, parsed by polars if possible and otherwise row by row.

    The columns in `float_keys` may be parsed directly to Float64.
    """
    line_offset = sum(1 for _ in islice(iter_lines(text), dialect.data_line_offset))
    chunk_characters = limits.get_characters_per_batch(len(dialect.names))
    for chunk in iter_text_chunks(text, chunk_characters):
        chunk, quoted = _detect_quoting(chunk, text, dialect)
        trimmed_chunk = chunk.rstrip("\n") + "\n" if chunk.endswith("\n\n") else chunk
        split_chunk = partial(
            split_regular, trimmed_chunk, dialect.delimiter, quoted, len(dialect.names)
        )
        # The last chunk is kept as strings for the detection of total rows.
        is_full_chunk = len(chunk) >= chunk_characters
        chunk_float_keys = float_keys if is_full_chunk else frozenset()
        if (batch := split_chunk(chunk_float_keys)) is None and chunk_float_keys:
            # A file with one null token among its floats probably has more, so stop trying.
            float_keys = frozenset()
            batch = split_chunk()
        if batch is None:
            batch, line_offset = _split_irregular(chunk, text, dialect, quoted, line_offset)
        else:
            # Counting newlines is slow, and is needed only with quotes or empty lines.
            has_one_line_per_row = trimmed_chunk is chunk and '"' not in chunk
            line_offset += batch.height if has_one_line_per_row else chunk.count("\n")
        yield _drop_blank_rows(batch)


def _detect_quoting(chunk: str, rest: TextIO, dialect: CsvDialect) -> tuple[str, bool]:
    """Return `chunk`, with any lookahead from `rest` appended, and whether it quotes fields."""
    chunk = _terminate_line(chunk)
    if uses_quotes(chunk, dialect.delimiter, len(dialect.names)):
        return chunk, True
    # A quote that opens on the last line looks literal until the next non-empty line is seen.
    lookahead = io.StringIO()
    for line in islice(iter_lines(rest), MIB):
        lookahead.write(line)
        if line != "\n":
            break
    chunk = _terminate_line(chunk + lookahead.getvalue())
    return chunk, uses_quotes(chunk, dialect.delimiter, len(dialect.names))


def _terminate_line(text: str) -> str:
    """Return `text`, with a newline appended if it does not end with one."""
    return text if text.endswith("\n") else text + "\n"


def _split_irregular(
    chunk: str, rest: TextIO, dialect: CsvDialect, quoted: bool, line_offset: int
) -> tuple[pl.DataFrame, int]:
    """Parse `chunk` row by row, and return the rows and the number of the last line consumed.

    This is the fallback for text that `split_regular` cannot parse. `line_offset` lines precede
    `chunk`, and a quoted field may continue past its end, into `rest`. Raise InvalidInputError for
    a row with the wrong field count.
    """
    width, min_width = len(dialect.names), get_trimmed_width(dialect.names)
    last_line = line_offset + chunk.count("\n")
    rows = []
    for row in split_rows(
        chain(io.StringIO(chunk), iter_lines(rest)), dialect.delimiter, quoted, line_offset
    ):
        if min_width <= len(row.cells) <= width:
            rows.append(row.cells + [""] * (width - len(row.cells)))
        elif not row.is_blank:
            raise build_ragged_row_error(row, min_width)
        if row.last_line >= last_line:
            last_line = row.last_line
            break
    return pl.DataFrame(
        rows, dict.fromkeys(make_column_keys(width), pl.String), orient="row"
    ), last_line


def _drop_blank_rows(batch: pl.DataFrame) -> pl.DataFrame:
    """Return `batch` without the rows in which every cell is null or whitespace."""
    is_blank = pl.col(pl.String).str.strip_chars().fill_null("") == "", pl.col(pl.Float64).is_null()
    # Checking only the first and last columns rules out nearly every batch, and is much faster.
    if not batch[:, [0, -1][: batch.width]].select(pl.all_horizontal(is_blank).any()).item():
        return batch
    return batch.filter(~pl.all_horizontal(is_blank))
