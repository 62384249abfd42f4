"""The reader for LIBSVM text: per line, a label and an `index:value` pair per nonzero value."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from service.errors import ApiWarning, InvalidInputError, format_value
from service.tables import limits
from service.tables.options import ReadOptions
from service.tables.raw_table import RawTable, build_no_rows_error
from service.tables.readers.io import iter_text_chunks, open_text

_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_PAIR = rf"[0-9]{{1,18}}:{_NUMBER}"
_LABEL = rf"(?:{_NUMBER}|[a-zA-Z_][a-zA-Z0-9_.-]*)"
# The label is optional, because rows to score may not have one.
_LINE = rf"^(?:{_LABEL}|{_PAIR})(?:[ \t]+{_PAIR})*$"
_LINE_START_PATTERN = re.compile(rf"{_NUMBER}(,\d+)*[ \t]+(qid|\d+):[^\s:]+(\s+\d+:|\s*#|\s*$)")
_CLOCK_TIMES_PATTERN = re.compile(r"\S+(\s+[012]?\d:[0-5]\d)+")
_QUERY_ID = r"[ \t]qid:[0-9]+"
_WHITESPACE_TO_NEWLINES = bytes.maketrans(b" \t", b"\n\n")
SAMPLE_LINE_COUNT = 50


def is_libsvm(head: str) -> bool:
    """Return whether at least half of the first lines of the text `head` look like LIBSVM.

    Blank lines, comments and lines with only a number are not counted. The result is false if
    every matching pair could be a clock time, such as `9:30`.
    """
    lines = (line.strip() for line in head.split("\n"))
    # A line with only a label is a row of zeros, which is no evidence of the format.
    informative_lines = [
        line for line in lines if not re.fullmatch(rf"(#.*|{_NUMBER})?", line[:80])
    ]
    matching_lines = [
        line
        for line in informative_lines[:SAMPLE_LINE_COUNT]
        if _LINE_START_PATTERN.match(line[:200])
    ]
    are_times = all(_CLOCK_TIMES_PATTERN.fullmatch(line) for line in matching_lines)
    return not are_times and len(matching_lines) * 2 >= len(informative_lines[:SAMPLE_LINE_COUNT])


def read_libsvm(path: Path, options: ReadOptions) -> RawTable:
    """Validate the file and find its index range in one pass, and return a sparse table."""
    min_index, max_index, row_count, has_query_ids = 1, 1, 0, False
    for lines in _iter_line_batches(path, options):
        if (malformed_lines := lines.filter(~pl.col("text").str.contains(_LINE))).height:
            raise _build_malformed_line_error(*malformed_lines.select("line", "text").row(0))
        indices = _scan_pairs(lines).select("index").drop_nulls().collect().to_series().to_numpy()
        min_index = int(indices.min(initial=min_index))
        max_index = int(indices.max(initial=max_index))
        row_count += lines.height
        has_query_ids = has_query_ids or lines["has_query"].any()
        limits.check_shape(1, max_index - min_index + 2)
    if not row_count:
        raise build_no_rows_error()

    def iter_batches() -> Iterator[pl.DataFrame]:
        return (_parse_batch(lines, min_index) for lines in _iter_line_batches(path, options))

    query_id_warning = ApiWarning("column_left_out", "The qid of each line was ignored.")
    return RawTable(
        names=("label",),
        iter_batches=iter_batches,
        open_warnings=(query_id_warning,) if has_query_ids else (),
        sparse_names=tuple(f"x{index}" for index in range(min_index, max_index + 1)),
    )


def _iter_line_batches(path: Path, options: ReadOptions) -> Iterator[pl.DataFrame]:
    """Yield the non-empty lines in batches.

    The columns are `line` (the line number), `text` (without comment or qid) and `has_query`.
    """
    line_offset, line_text = 0, pl.col("text")
    with open_text(path, options) as text:
        for chunk in iter_text_chunks(text, limits.BATCH_CHARACTERS // 2):
            lines = pl.DataFrame({"text": chunk.removesuffix("\n").split("\n")})
            lines = lines.with_row_index("line", line_offset + 1).with_columns(has_query=False)
            line_offset += lines.height
            if "#" in chunk:
                lines = lines.with_columns(line_text.str.replace("#.*", ""))
            if "q" in chunk:
                lines = lines.with_columns(
                    line_text.str.replace(_QUERY_ID, ""),
                    has_query=line_text.str.contains(_QUERY_ID),
                )
            lines = lines.with_columns(line_text.str.strip_chars()).filter(line_text != "")
            if lines.height:
                yield lines


def _scan_pairs(lines: pl.DataFrame) -> pl.LazyFrame:
    """Return a frame with an (`index`, `value`) row per pair in `lines`, and possibly null rows.

    `lines` is a validated batch from `_iter_line_batches`.
    """
    pairs_text = lines["text"].str.replace(r"^[^ \t:]+([ \t]|$)", "").str.join(" ").item()
    # With one pair per line this is CSV, which polars parses faster than it splits strings.
    csv_bytes = f"index:value {pairs_text}".encode().translate(_WHITESPACE_TO_NEWLINES)
    return pl.scan_csv(
        csv_bytes, separator=":", quote_char=None, schema={"index": pl.Int64, "value": pl.Float64}
    )


def _parse_batch(lines: pl.DataFrame, first_index: int) -> pl.DataFrame:
    """Parse `lines` to the label column and the `indices` and `values` list columns.

    Indices are sorted and made relative to `first_index`, and explicit zeros are dropped.
    """
    pair_counts = lines["text"].str.count_matches(":", literal=True)
    line_numbers = pl.Series("line", np.repeat(lines["line"].to_numpy(), pair_counts.to_numpy()))
    pairs = _scan_pairs(lines).drop_nulls().collect().insert_column(0, line_numbers)
    is_same_line, index_step = pl.col("line").diff() == 0, pl.col("index").diff()
    if pairs.select((is_same_line & (index_step <= 0)).any()).item():
        pairs = pairs.sort("line", "index")
        _reject_pairs(pairs.filter(is_same_line & (index_step == 0)), "more than one value")
    _reject_pairs(pairs.filter(pl.col("value").is_infinite()), "a non-finite value")
    rows = (
        pairs.filter(pl.col("value") != 0)
        .with_columns((pl.col("index") - first_index).cast(pl.UInt32))
        .group_by(pl.col("line").set_sorted())
        .agg(indices="index", values="value")
    )
    label = pl.col("text").str.extract(r"^\+?([^ \t:]+)(?:[ \t]|$)")
    return lines.join(rows, on="line", how="left", maintain_order="left").select(
        label.alias("0"), pl.col("indices").fill_null([]), pl.col("values").fill_null([])
    )


def _reject_pairs(pairs: pl.DataFrame, reason: str) -> None:
    """Raise InvalidInputError for the first (line, index, value) row of `pairs`, if there is one.

    `reason` completes "Line 3 has ... for index 5".
    """
    if pairs.height:
        line, index, _ = pairs.row(0)
        raise InvalidInputError("malformed_libsvm", f"Line {line} has {reason} for index {index}.")


def _build_malformed_line_error(line_number: int, text: str) -> InvalidInputError:
    """Build the error for the line `text`, citing its first invalid token."""
    first_token, *other_tokens = re.split(r"[ \t]+", text)
    invalid_tokens = [] if re.fullmatch(f"{_LABEL}|{_PAIR}", first_token) else [first_token]
    invalid_tokens += [token for token in other_tokens if not re.fullmatch(_PAIR, token)]
    return InvalidInputError(
        "malformed_libsvm",
        f"Line {line_number} contains the invalid token {format_value(invalid_tokens[0])}. A "
        "LIBSVM line is one label followed by index:value pairs with finite values, such as "
        "3:0.5. If the file is not LIBSVM, set format=csv.",
    )
