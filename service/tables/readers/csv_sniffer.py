"""Detection of the delimiter, title rows, header and column names from a sample of rows.

Everything except delimiter detection also applies to the sheets of a workbook.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

from service.errors import ApiWarning, InvalidInputError, format_value, format_values
from service.names import normalize_name
from service.tables import limits
from service.tables.options import ReadOptions, is_valid_delimiter
from service.tables.raw_table import build_empty_file_error, build_no_rows_error
from service.tables.readers.csv_tokenizer import Row, split_rows, uses_quotes
from service.tables.readers.io import iter_lines
from service.tables.readers.row_classification import (
    RowKind,
    classify_first_row,
    is_date,
    is_number,
    is_typed_value,
    is_units_row,
    is_word,
)

# Ties go to the earlier candidate, because commas and spaces are the most common inside values.
DELIMITER_CANDIDATES = ("\t", ";", "|", ",", " ")
# Matches a cell that suggests that its line was split at the wrong delimiter.
_UNSPLIT_CELL_PATTERN = re.compile(r'[\t;|,"]|^\d+ +-?\d+$')
_MAX_SCORED_CELLS = 200

MAX_SAMPLE_LINES = 120
MAX_SAMPLE_CHARACTERS = 512 * 1024
MIN_SAMPLE_LINES = 8
MAX_TITLE_ROWS = 40


@dataclass(frozen=True)
class CsvDialect:
    """The delimiter, header and position of a table in a text file or a sheet.

    `table_line_offset` is the number of lines before the table's first row, and
    `data_line_offset` the number before its first data row.
    """

    delimiter: str
    # Has one name per field of a row. An unnamed field has an empty string.
    names: tuple[str, ...]
    header: Row | None
    table_line_offset: int
    data_line_offset: int
    warnings: tuple[ApiWarning, ...]

    @property
    def read_as(self) -> dict[str, str | int | bool]:
        """The entries of a profile's `read_as` that this dialect determines."""
        return {"header": self.header is not None, "skip_rows": self.table_line_offset}


def sniff_dialect(text: TextIO, options: ReadOptions) -> CsvDialect:
    """Detect the dialect of delimited text from its first lines, which are consumed from `text`."""
    return infer_dialect(*_read_sample_rows(text, options), options)


def infer_dialect(delimiter: str, rows: list[Row], options: ReadOptions) -> CsvDialect:
    """Detect the title rows, header, row of units and column names.

    `rows` are the first non-blank rows after the lines that `skip_rows` excludes.
    """
    limits.check_shape(1, _get_modal_width(rows))
    title_count = 0 if options.skip_rows is not None else _count_title_rows(rows, options)
    warnings = [
        _build_skipped_line_warning(row, "is above the table") for row in rows[:title_count]
    ]
    rows = rows[title_count:]
    first_row, *body = rows
    width = _get_modal_width(rows)
    has_header, header_warnings = _detect_header(first_row, body, options)
    data_line_offset = first_row.last_line if has_header else first_row.first_line - 1
    if has_header and len(body) > 2 and is_units_row(body[0].cells, _get_cells(body[1:])):
        warnings.append(_build_skipped_line_warning(body[0], "appears to contain units"))
        data_line_offset = body[0].last_line
    header = first_row if has_header else None
    names = (
        _get_header_names(header, body, width, options)
        if header
        else _get_names_without_header(rows, width, options)
    )
    return CsvDialect(
        delimiter=delimiter,
        names=names,
        header=header,
        table_line_offset=first_row.first_line - 1,
        data_line_offset=data_line_offset,
        warnings=(*warnings, *header_warnings),
    )


def _read_sample_rows(text: TextIO, options: ReadOptions) -> tuple[str, list[Row]]:
    """Skip `skip_rows` lines, and return the delimiter and the non-blank rows of a sample.

    Raise InvalidInputError if there are no rows.
    """
    skipped_count = sum(
        1 for _ in islice(iter_lines(text), min(options.skip_rows or 0, limits.MAX_CELLS))
    )
    sample = _read_sample_lines(text)
    sep_directive = re.fullmatch(r'"?sep=(.)"?\W*', sample[0], re.IGNORECASE) if sample else None
    delimiter = options.delimiter_character
    if sep_directive and is_valid_delimiter(sep_directive[1]):
        delimiter, sample[0] = delimiter or sep_directive[1], "\n"
    delimiter = delimiter or _guess_delimiter(sample, options.decimal)
    if rows := _parse_sample_rows(sample, delimiter, skipped_count):
        return delimiter, rows
    # Parse again without suppressing errors, in case invalid quoting is why there are no rows.
    list(split_rows(sample, delimiter, True, skipped_count))
    raise build_no_rows_error() if skipped_count else build_empty_file_error()


def _read_sample_lines(text: TextIO) -> list[str]:
    """Read newline-terminated lines from `text` until a sample size limit is reached."""
    sample, non_blank_count, character_count = [], 0, 0
    for line in iter_lines(text):
        sample.append(line.removesuffix("\n") + "\n")
        non_blank_count += bool(line.strip(",; \t\n"))
        character_count += len(line)
        is_full = character_count > MAX_SAMPLE_CHARACTERS and len(sample) >= MIN_SAMPLE_LINES
        if is_full or non_blank_count == MAX_SAMPLE_LINES:
            break
    return sample


def _guess_delimiter(lines: Sequence[str], decimal: str | None) -> str:
    """Return the candidate delimiter that scores highest on `lines`, or by default a comma.

    For a single column of dates or numbers, return a tab, so that its values are not split.
    """
    if _is_single_column(lines, decimal):
        return "\t"
    text = "".join(lines)
    scores = {
        delimiter: _score_delimiter(_parse_sample_rows(lines, delimiter, 0), delimiter)
        for delimiter in DELIMITER_CANDIDATES
        if delimiter in text
    }
    best_delimiter = max(scores, key=scores.__getitem__, default=",")
    return best_delimiter if scores.get(best_delimiter) else ","


def _is_single_column(lines: Sequence[str], decimal: str | None) -> bool:
    """Return whether every non-blank line after the first is one date, such as `Jan 31, 2024`.

    If `decimal` is a comma, a line may also be one number, such as `1 234,5`.
    """
    cells = [line.strip() for line in lines if line.strip()][1:]
    return bool(cells) and all(
        is_date(cell) or (decimal == "," and is_number(cell)) for cell in cells
    )


def _parse_sample_rows(lines: Sequence[str], delimiter: str, line_offset: int) -> list[Row]:
    """Return the non-blank rows up to any quoting error, since a sample may end inside quotes."""
    rows = []
    with suppress(InvalidInputError):
        for row in split_rows(
            lines, delimiter, uses_quotes("".join(lines), delimiter), line_offset
        ):
            if not row.is_blank:
                rows.append(row)
    return rows


def _score_delimiter(rows: Sequence[Row], delimiter: str) -> float:
    """Score `delimiter` from 0 (rejected) to 2, given the `rows` that splitting at it produced.

    The score adds the fraction of rows that have the most common field count to the fraction of
    cells that do not contain another delimiter or a quote.
    """
    if not rows or (width := _get_modal_width(rows)) == 1:
        return 0
    regular_rows = [row.cells for row in rows if len(row.cells) == width]
    modal_fraction = len(regular_rows) / len(rows)
    cells = [cell.strip() for row in regular_rows[-20:] for cell in row[:20]][-_MAX_SCORED_CELLS:]
    clean_fraction = sum(
        not _UNSPLIT_CELL_PATTERN.search(cell) or is_number(cell) for cell in cells
    ) / len(cells)
    if delimiter == " ":
        # Any sentence splits at spaces, so require numeric fields, or a constant width that is
        # greater than that of a first and last name.
        has_numbers = sum(map(is_number, cells)) * width >= len(cells) * 0.9
        is_plausible = modal_fraction > 0.5 if has_numbers else modal_fraction == 1 and width > 2
        return modal_fraction + clean_fraction - 0.1 if is_plausible else 0
    return modal_fraction + clean_fraction if modal_fraction >= 0.3 else 0


def _get_modal_width(rows: Sequence[Row]) -> int:
    """Return the most common field count of `rows`."""
    # Single-field notes above a short table may outnumber its rows.
    widths = Counter(len(row.cells) for row in rows)
    if len(widths) > 1 and len(rows[-1].cells) > 1 and widths[len(rows[-1].cells)] > 1:
        del widths[1]
    return widths.most_common(1)[0][0]


def get_trimmed_width(cells: Sequence[str]) -> int:
    """Return the number of `cells`, excluding trailing blank ones."""
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1].strip()), 0)


def _count_title_rows(rows: list[Row], options: ReadOptions) -> int:
    """Return the number of leading `rows` that are titles or comments.

    A short row directly above data may be a malformed data row, so it counts as a title only if the
    evidence is clear.
    """
    title_count, width = 0, _get_modal_width(rows)
    while title_count < min(len(rows) - 1, MAX_TITLE_ROWS) and _may_be_title(
        rows[title_count:], width
    ):
        title_count += 1
    titles = [row.cells for row in rows[:title_count]]
    are_padded_words = all(len(cells) == width > 2 and is_word(cells[0]) for cells in titles)
    if all(cells[0].startswith("#") for cells in titles) or (
        are_padded_words and is_typed_value(rows[title_count].cells[0])
    ):
        return title_count
    row_kind = classify_first_row(rows[title_count].cells, _get_cells(rows[title_count + 1 :]))
    header_follows = (
        row_kind in (RowKind.HEADER, RowKind.LIKELY_HEADER) and title_count < len(rows) - 1
    )
    return title_count if header_follows and options.header is not False else 0


def _may_be_title(rows: list[Row], width: int) -> bool:
    """Return whether `rows[0]` could be a title or comment above a table of `width` fields."""
    row, *rows_below = rows
    row_width = get_trimmed_width(row.cells)
    max_width = max(get_trimmed_width(row_below.cells) for row_below in rows_below[:5])
    if row.cells[0].startswith("#") and len(row.cells) != width:
        return True
    if row_width < max_width and row_width <= max(2, max_width // 2):
        return (
            row_width == 1
            or classify_first_row(row.cells, _get_cells(rows_below)) != RowKind.HEADER
            or _is_followed_by_header(rows_below)
        )
    return row.cells[0].rstrip().endswith(":") or (
        len(row.cells) != width and _is_followed_by_header(rows_below)
    )


def _is_followed_by_header(rows: list[Row]) -> bool:
    """Return whether the first full-width row in `rows` is certainly a header above data."""
    width = _get_modal_width(rows)
    max_width = max(get_trimmed_width(row.cells) for row in rows if len(row.cells) == width)
    index = next(
        index for index, row in enumerate(rows) if get_trimmed_width(row.cells) >= max_width
    )
    return (
        classify_first_row(rows[index].cells, _get_cells(rows[index + 1 :])) == RowKind.HEADER
        and index < len(rows) - 1
    )


def _detect_header(
    first_row: Row, body: list[Row], options: ReadOptions
) -> tuple[bool, list[ApiWarning]]:
    """Return whether `first_row` is a header, and a list with a warning if that is only likely.

    `body` has the rows below it. Raise InvalidInputError if neither reading is more likely, or if
    `options.columns` contradicts a row that is certainly a header.
    """
    if options.header is not None:
        return options.header, []
    if options.columns and list(map(normalize_name, options.columns)) == list(
        map(normalize_name, first_row.cells)
    ):
        return True, []
    row_kind = classify_first_row(first_row.cells, _get_cells(body))
    if row_kind == RowKind.AMBIGUOUS or (row_kind == RowKind.HEADER and options.columns and body):
        raise InvalidInputError(
            "ambiguous_header",
            f"Line {first_row.first_line} could be a header or data: {_format_row(first_row)}. "
            "Set header=true if it contains column names, or header=false if it is data.",
        )
    has_header = row_kind in (RowKind.HEADER, RowKind.LIKELY_HEADER) and not options.columns
    if row_kind in (RowKind.HEADER, RowKind.DATA):
        return has_header, []
    interpretation, opposite_value = ("column names", "false") if has_header else ("data", "true")
    message = (
        f"Line {first_row.first_line} was read as {interpretation}: {_format_row(first_row)}. If "
        f"that is wrong, set header={opposite_value}."
    )
    return has_header, [ApiWarning("header_guessed", message)]


def _get_header_names(
    header: Row, body: list[Row], width: int, options: ReadOptions
) -> tuple[str, ...]:
    """Return `width` column names from `header`, or from `options.columns` if it is set.

    Raise InvalidInputError if the width of the header does not match the rows in `body`.
    """
    name_count = get_trimmed_width(header.cells)
    overlong_rows = [row for row in body if get_trimmed_width(row.cells) > len(header.cells)]
    if name_count > width:
        raise build_ragged_row_error(
            next(row for row in body if len(row.cells) == width), name_count
        )
    if len(overlong_rows) * 2 > len(body):
        raise build_ragged_row_error(overlong_rows[0], len(header.cells))
    if options.columns:
        return _get_names_without_header([header], width, options)
    return (*header.cells[:name_count], *[""] * (width - name_count))


def _get_names_without_header(rows: list[Row], width: int, options: ReadOptions) -> tuple[str, ...]:
    """Return `options.columns`, or else `x1`, `x2`, ..., padded with empty names to `width`.

    Raise InvalidInputError if `options.columns` has the wrong number of names.
    """
    # A trailing delimiter on every line adds an empty field that needs no name.
    column_count = max(
        (get_trimmed_width(row.cells) for row in rows if len(row.cells) == width), default=width
    )
    names = options.columns or tuple(f"x{number}" for number in range(1, column_count + 1))
    if not column_count <= len(names) <= width:
        raise InvalidInputError(
            "wrong_column_count",
            f"columns= has {len(names)} names, {format_value(names)}, but the table has "
            f"{column_count} columns.",
        )
    return (*names, *[""] * (width - len(names)))


def _get_cells(rows: Sequence[Row]) -> list[list[str]]:
    """Return the list of cells of each of `rows`."""
    return [row.cells for row in rows]


def build_ragged_row_error(row: Row, expected_width: int) -> InvalidInputError:
    """Build the error for a `row` that does not have `expected_width` fields."""
    return InvalidInputError(
        "ragged_row",
        f"Line {row.first_line} has {len(row.cells)} fields; expected {expected_width}: "
        f"{_format_row(row)}. Correct the line, or set delimiter= or skip_rows=.",
    )


def _build_skipped_line_warning(row: Row, reason: str) -> ApiWarning:
    """Build the warning for a skipped `row`. `reason` is a verb phrase about the line."""
    return ApiWarning(
        "line_left_out", f"Line {row.first_line} {reason} and was skipped: {_format_row(row)}."
    )


def _format_row(row: Row) -> str:
    """Format the first few non-empty cells of `row` for a message."""
    return format_values(filter(None, row.cells), max_count=4)
