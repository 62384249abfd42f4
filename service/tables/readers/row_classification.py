"""Heuristics that classify a row as a header, a row of units, data or a total.

They run before any column has a type, so they test single cells with approximate patterns.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise
from math import isclose

import polars as pl

from service.errors import ApiWarning, format_values
from service.names import NULL_TOKENS, normalize_name
from service.tables.options import DECIMAL_MARKS
from service.tables.parsing.numbers import normalize_number

_NUMBER_PATTERN = re.compile(
    r"[-+−]?[$€£¥]? ?[-+]?(\d{1,3}([ \u00a0\u202f'’]\d{3})+|\d|[.,]\d)[\d.,]*"
    r"(e[-+]?\d+)?\s?[%$€£¥]?|[-+]?inf(inity)?",
    re.IGNORECASE,
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE_PATTERN = re.compile(
    rf"(\d{{1,4}}[-./] ?\d\d?[-./] ?|(\d\d?[-./ ]+{_MONTH}|{_MONTH}\.? \d\d?)[-./, ]+)"
    r"\d{1,4}([T, ]+\d\d?:[\d:.+\- ]+[a-z]{0,3})?",
    re.IGNORECASE,
)

MAX_SAMPLED_COLUMNS = 60
MAX_TYPED_ROWS = 12
COMMON_COLUMN_NAMES = frozenset(
    {"category", "class", "id", "label", "message", "name", "outcome", "target", "text"}
)
MAX_LIKELY_NAME_LENGTH = 60
MIN_ROWS_FOR_RANGE = 5
_YEAR_PATTERN = re.compile(r"(19|20)\d\d")
_PLAIN_NUMBER_PATTERN = re.compile(r"-?\d+([.,]\d+)?(e[-+]?\d+)?", re.IGNORECASE)

_LABEL_SUFFIX = r"( ?\(.*\)| general| result)? ?:?"
TOTAL_LABEL_PATTERN = re.compile(
    rf"(?i)((grand|sub|overall) ?)?(totals?|sums?|summe|gesamt|totale|totaal){_LABEL_SUFFIX}"
)
AVERAGE_LABEL_PATTERN = re.compile(rf"(?i)(overall )?(average|mean){_LABEL_SUFFIX}")
# With fewer rows, a matching sum may be a coincidence, and `average` may be a rare level.
MIN_ROWS_FOR_TOTALS = 6
SUM_RELATIVE_TOLERANCE = 1e-4


def is_null_token(cell: str) -> bool:
    """Return whether `cell` is empty or a built-in null token, such as `NA`."""
    return normalize_name(cell) in NULL_TOKENS


def is_number(cell: str) -> bool:
    """Return whether `cell` looks like a number in any supported notation."""
    return _NUMBER_PATTERN.fullmatch(cell) is not None


def is_date(cell: str) -> bool:
    """Return whether `cell` looks like a date, with an optional time."""
    return _DATE_PATTERN.fullmatch(cell) is not None


def is_typed_value(cell: str) -> bool:
    """Return whether `cell` is a number, a date or a boolean, which column names rarely are."""
    return is_number(cell) or cell.lower() in {"true", "false"} or is_date(cell)


def is_word(cell: str) -> bool:
    """Return whether `cell` is text: neither a typed value nor a null token."""
    return not is_typed_value(cell) and not is_null_token(cell)


class RowKind(Enum):
    """The classification of a table's first row, from certainly a header to certainly data."""

    HEADER = auto()
    LIKELY_HEADER = auto()
    AMBIGUOUS = auto()
    LIKELY_DATA = auto()
    DATA = auto()


@dataclass(frozen=True)
class HeaderCandidate:
    """A cell of the row being classified, with the non-empty cells below it."""

    cell: str
    cells_below: list[str]
    is_above_typed_values: bool

    @property
    def is_repeated_below(self) -> bool:
        return normalize_name(self.cell) in map(normalize_name, self.cells_below)

    @property
    def is_name_like(self) -> bool:
        """Whether the cell is a word, or a date above numbers (a table with a column per day)."""
        is_above_numbers = self.is_above_typed_values and not any(map(is_date, self.cells_below))
        return is_word(self.cell) or (is_date(self.cell) and is_above_numbers)

    @property
    def is_above_categories(self) -> bool:
        """Whether the cells below are strings that occur at least three times on average."""
        return not self.is_above_typed_values and len(set(self.cells_below)) * 3 <= len(
            self.cells_below
        )


def classify_first_row(row: Sequence[str], body: Sequence[Sequence[str]]) -> RowKind:
    """Classify `row` as a header or data by comparing it with the rows in `body`."""
    candidates = _build_candidates(row, body)
    words = [candidate for candidate in candidates if candidate.is_name_like]
    values = [
        candidate
        for candidate in candidates
        if is_typed_value(candidate.cell) and not candidate.is_name_like
    ]
    words_above_values = [candidate for candidate in words if candidate.is_above_typed_values]
    if words_above_values and len(words_above_values) >= len(values):
        return RowKind.HEADER
    if any(
        candidate.is_repeated_below for candidate in words if not candidate.is_above_typed_values
    ):
        return RowKind.AMBIGUOUS if words_above_values else RowKind.DATA
    if values:
        return _classify_row_with_values(values, words)
    if not body or any(
        normalize_name(candidate.cell) in COMMON_COLUMN_NAMES for candidate in words
    ):
        return RowKind.HEADER if words else RowKind.DATA
    if not words or any(len(candidate.cell) > MAX_LIKELY_NAME_LENGTH for candidate in words):
        return RowKind.LIKELY_DATA
    return RowKind.LIKELY_HEADER


def _classify_row_with_values(
    values: list[HeaderCandidate], words: list[HeaderCandidate]
) -> RowKind:
    """Classify a row that has numbers, dates or booleans (`values`) and name-like cells (`words`).

    Numbers can be column names too, such as a data frame's 0, 1, 2 or a sequence of years.
    """
    has_word_above_values = any(candidate.is_above_typed_values for candidate in words)
    if (
        any(normalize_name(candidate.cell) in COMMON_COLUMN_NAMES for candidate in words)
        and values[0].cells_below
    ):
        return RowKind.HEADER
    is_consecutive = _are_consecutive_integers(values)
    if has_word_above_values:
        return (
            RowKind.HEADER if is_consecutive or _is_increasing_axis(values) else RowKind.AMBIGUOUS
        )
    if is_consecutive and values[0].cell == "0" and (row_kind := _classify_index_row(values)):
        return row_kind
    if _is_increasing_axis(values):
        return RowKind.LIKELY_HEADER
    return (
        RowKind.LIKELY_DATA
        if words and all(candidate.is_above_categories for candidate in words)
        else RowKind.DATA
    )


def _classify_index_row(values: list[HeaderCandidate]) -> RowKind | None:
    """Classify a row of 0, 1, 2, ..., or return None if the evidence is insufficient.

    A longer sequence, or non-integer values below it, makes a header more likely.
    """
    float_column_count = sum(
        any(re.search(r"[.,]\d", cell) for cell in candidate.cells_below) for candidate in values
    )
    row_count = len(values[0].cells_below)
    if float_column_count > 1 or (len(values) > 3 and row_count):
        return RowKind.LIKELY_HEADER
    if len(values) == 3:
        return RowKind.LIKELY_HEADER if row_count >= MIN_ROWS_FOR_RANGE else RowKind.LIKELY_DATA
    return None


def _is_increasing_axis(values: list[HeaderCandidate]) -> bool:
    """Return whether `values` are increasing numbers that could be column names.

    They must be years above mostly other values, or each be far outside its column's range, as
    wavelengths above measurements are.
    """
    numbers = _parse_plain_numbers(candidate.cell for candidate in values)
    if len(numbers) < max(2, len(values)) or any(
        previous >= current for previous, current in pairwise(numbers)
    ):
        return False
    if all(_YEAR_PATTERN.fullmatch(candidate.cell) for candidate in values):
        is_year_below = [
            bool(_YEAR_PATTERN.fullmatch(cell))
            for candidate in values
            for cell in candidate.cells_below
        ]
        return sum(is_year_below) * 4 < len(is_year_below)
    return all(
        _is_far_from_column(number, candidate.cells_below)
        for number, candidate in zip(numbers, values, strict=True)
    )


def _is_far_from_column(number: float, column: list[str]) -> bool:
    """Return whether `number` is outside the range of `column` by over three times that range."""
    values = _parse_plain_numbers(column)
    if len(values) < MIN_ROWS_FOR_RANGE:
        return False
    minimum, maximum = min(values), max(values)
    return max(minimum - number, number - maximum) > 3 * (maximum - minimum) > 0


def _parse_plain_numbers(cells: Iterable[str]) -> list[float]:
    """Parse the `cells` that are numbers without grouping or units, and skip the others."""
    return [
        float(cell.replace(",", ".")) for cell in cells if _PLAIN_NUMBER_PATTERN.fullmatch(cell)
    ]


def is_units_row(row: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Return whether `row` has words, such as `kg`, in columns where `body` has typed values."""
    candidates = [
        candidate for candidate in _build_candidates(row, body) if not is_null_token(candidate.cell)
    ]
    if not candidates or any(
        is_typed_value(candidate.cell) or candidate.is_repeated_below for candidate in candidates
    ):
        return False
    units = [candidate.cell for candidate in candidates if candidate.is_above_typed_values]
    if len(units) == 1:
        return len(candidates) == 1 or re.fullmatch(r"[\[(].*[\])]", units[0]) is not None
    return len(units) > 1


def _are_consecutive_integers(values: list[HeaderCandidate]) -> bool:
    """Return whether the leading `values` are at least two small integers that increase by 1."""
    cells = [candidate.cell for candidate in values[: MAX_SAMPLED_COLUMNS // 2]]
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 6 for cell in cells):
        return False
    return all(int(current) - int(previous) == 1 for previous, current in pairwise(cells))


def _build_candidates(row: Sequence[str], body: Sequence[Sequence[str]]) -> list[HeaderCandidate]:
    """Build a candidate for each cell of `row`, up to MAX_SAMPLED_COLUMNS."""
    # The first and last columns of a wide table are a sufficient sample.
    indices = list(range(len(row)))
    del indices[MAX_SAMPLED_COLUMNS // 2 : -MAX_SAMPLED_COLUMNS // 2]
    return [
        _build_candidate(
            row[index].strip(),
            [body_row[index].strip() for body_row in body if index < len(body_row)],
        )
        for index in indices
    ]


def _build_candidate(cell: str, column: list[str]) -> HeaderCandidate:
    """Build the candidate for `cell`, where `column` has the cells below it.

    `is_above_typed_values` is true if most of the last cells are numbers, dates or booleans.
    """
    cells_below = [cell_below for cell_below in column if cell_below]
    sample = [
        cell_below for cell_below in cells_below[-MAX_TYPED_ROWS:] if not is_null_token(cell_below)
    ]
    return HeaderCandidate(
        cell, cells_below, is_above_typed_values=sum(map(is_typed_value, sample)) * 2 > len(sample)
    )


def drop_total_rows(
    batches: Iterable[pl.DataFrame], warnings: list[ApiWarning]
) -> Iterator[pl.DataFrame]:
    """Yield `batches` without trailing total rows, and append a warning for each to `warnings`."""
    batches = iter(batches)
    last_batch = next(batches, pl.DataFrame())
    for batch in batches:
        if min(batch.height, last_batch.height) < MIN_ROWS_FOR_TOTALS:
            last_batch = last_batch.cast(pl.String).vstack(batch.cast(pl.String))
        else:
            yield last_batch
            last_batch = batch
    last_batch = last_batch.cast(pl.String)
    while last_batch.height > 1 and _ends_with_total_row(last_batch):
        formatted_row = format_values(filter(None, last_batch.row(-1)), max_count=4)
        message = f"A trailing row of totals or averages was skipped: {formatted_row}."
        warnings.append(ApiWarning("line_left_out", message))
        last_batch = last_batch.head(-1)
    yield last_batch


def _ends_with_total_row(batch: pl.DataFrame) -> bool:
    """Return whether the last row is labeled as a total or an average, or contains column sums."""
    rows_above = batch.head(-1)
    cells = {key: (cell or "").strip() for key, cell in batch.row(-1, named=True).items()}
    word_keys = [key for key, cell in cells.items() if is_word(cell)]
    if len(word_keys) > 1 or any(
        (rows_above[key].str.strip_chars() == cells[key]).any() for key in word_keys
    ):
        return False
    if any(TOTAL_LABEL_PATTERN.fullmatch(cells[key]) for key in word_keys):
        return True
    if batch.height < MIN_ROWS_FOR_TOTALS:
        return False
    if AVERAGE_LABEL_PATTERN.fullmatch(cells["0"]):
        return True
    number_keys = [key for key, cell in cells.items() if is_number(cell)]
    return len(number_keys) > 1 and all(_ends_with_sum(batch[key]) for key in number_keys)


def _ends_with_sum(column: pl.Series) -> bool:
    """Return whether the last cell of `column` is the sum of the others, with any decimal mark."""
    text = column.str.strip_chars().to_frame("cell").lazy()
    for mark in DECIMAL_MARKS:
        values = text.select(normalize_number(pl.col("cell"), mark).cast(pl.Float64)).collect()
        values_above, total = values.to_series().head(-1), values.item(-1, 0)
        # If one row alone equals the total, the last cell may just be a repeated value.
        has_several_terms = (
            total and ((values_above / total - 1).abs() > SUM_RELATIVE_TOLERANCE).all()
        )
        if has_several_terms and isclose(values_above.sum(), total, rel_tol=SUM_RELATIVE_TOLERANCE):
            return True
    return False
