"""The rules that assign a type to a String column, and that detect identifier columns."""

import re
from dataclasses import dataclass

import polars as pl

from service.tables.parsing.formats import DATE_ORDER, DECIMAL_MARK
from service.tables.profile import ColumnType
from service.tables.type_inference.cell_statistics import CellStatistics
from service.tables.type_inference.converters import (
    BooleanConverter,
    ColumnConverter,
    DateConverter,
    NumberConverter,
    StringConverter,
)

_IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^(customer|client|user|patient|row|record)id$)"
    r"|[a-z0-9](ID|Id)$"
    r"|(?i:^(unnamed: ?0|__index_level_\d+__|.*[\W_]key"
    r"|(row|record|serial|sr?|sl|line|case|account|customer|order)[\W_]*"
    r"(n[or]\.?|num|number|names?|index))$)"
)
# Measurements can have these names too: a price index, rows of seats, nitric oxide (NO).
_COUNTER_NAME_PATTERN = re.compile(r"(?i)#|index|idx|key|no\.?|nr\.?|obs|rows?")
UNIQUE_FRACTION_THRESHOLD = 0.9

MAX_INVALID_FRACTION = 0.05
# With fewer rows, all-distinct values are no evidence of an identifier or free text.
MIN_ROWS_FOR_UNIQUENESS = 20
# Many distinct numbers with a few distinct words, such as `unknown`, indicate a number column with
# placeholders for missing values.
MIN_DISTINCT_MEASUREMENTS = 15
MAX_PLACEHOLDER_WORDS = 3


@dataclass(frozen=True)
class ColumnProblem:
    """The first invalid or ambiguous cell of a column."""

    row_index: int
    # Completes the sentence "Row 3 of column 'age' contains 'x', which ...".
    reason: str
    # With an error code, the file is rejected. Without one, only the column is unusable.
    code: str | None = None


@dataclass(frozen=True)
class InferredType:
    """The type of a String column, the converter to its stored form, and any problem."""

    type: ColumnType
    converter: ColumnConverter
    problem: ColumnProblem | None = None


@dataclass(frozen=True)
class FormatHints:
    """The number and date formats that are known from the options or from other columns."""

    explicit_decimal: str | None
    # The decimal mark of the other columns, which applies to an ambiguous column.
    file_decimal: str | None
    date_format: str | None


def infer_string_column_type(
    statistics: CellStatistics, has_identifier_name: bool, hints: FormatHints
) -> InferredType:
    """Infer a String column's type, trying booleans, dates, numbers and then strings.

    `has_identifier_name` is whether the column's name suggests an identifier.
    """
    if statistics.present_count and statistics.boolean_count == statistics.present_count:
        return InferredType("category", BooleanConverter())
    if statistics.present_count and _is_nearly_all(statistics.date_count, statistics):
        return _infer_date_type(statistics, hints.date_format)
    is_identifier = (
        has_identifier_name
        and statistics.distinct_count > UNIQUE_FRACTION_THRESHOLD * statistics.present_count
    )
    # In an identifier column, a value such as A17 among numbers is valid.
    if is_numeric_column(statistics) and not (
        is_identifier and statistics.number_count < statistics.present_count
    ):
        return _infer_number_type(statistics, hints)
    converter = StringConverter(
        keeps_na=statistics.two_letter_code_count == statistics.present_count
    )
    return InferredType("identifier" if is_identifier else _classify_strings(statistics), converter)


def is_numeric_column(statistics: CellStatistics) -> bool:
    """Return whether a column should be a number column, even if some cells are not numbers."""
    has_non_integers = (
        _get_non_integer_count(statistics, find_column_decimal(statistics) or ".")
        > statistics.digit_code_count
    )
    if statistics.digit_code_count and not has_non_integers:
        return False
    is_measurement = has_non_integers or (
        statistics.distinct_number_count >= MIN_DISTINCT_MEASUREMENTS
        and statistics.distinct_count - statistics.distinct_number_count <= MAX_PLACEHOLDER_WORDS
    )
    return _is_nearly_all(statistics.number_count, statistics) or (
        is_measurement and statistics.number_count * 2 > statistics.present_count
    )


def find_column_decimal(statistics: CellStatistics) -> str | None:
    """Return the decimal mark with which more cells parse, or None for a tie."""
    return DECIMAL_MARK.select_by_count(statistics.point_count, statistics.comma_count)


def _get_non_integer_count(statistics: CellStatistics, decimal: str) -> int:
    """Return the number of cells that parse with the mark `decimal`, but not as Int64."""
    return (
        statistics.point_non_integer_count if decimal == "." else statistics.comma_non_integer_count
    )


def _is_nearly_all(count: int, statistics: CellStatistics) -> bool:
    """Return whether `count` is within MAX_INVALID_FRACTION of the number of non-missing cells."""
    return (
        count == statistics.present_count
        or statistics.present_count - count < MAX_INVALID_FRACTION * statistics.present_count
    )


def _infer_number_type(statistics: CellStatistics, hints: FormatHints) -> InferredType:
    """Choose the decimal mark and dtype of a number column, and report any problem cell."""
    decimal = hints.explicit_decimal or find_column_decimal(statistics) or hints.file_decimal
    if decimal is None and statistics.ambiguous_number_row is not None:
        problem = ColumnProblem(
            statistics.ambiguous_number_row,
            DECIMAL_MARK.ambiguous_reason,
            DECIMAL_MARK.ambiguous_code,
        )
        return InferredType("number", StringConverter(), problem)
    decimal = decimal or "."
    invalid_row = statistics.point_invalid_row if decimal == "." else statistics.comma_invalid_row
    if invalid_row is not None:
        reason = (
            "is not a finite number in the column's format. Correct it, or add it to "
            "missing_values="
        )
        return InferredType(
            "number", NumberConverter(decimal, pl.String()), ColumnProblem(invalid_row, reason)
        )
    dtype = pl.Float64() if _get_non_integer_count(statistics, decimal) else pl.Int64()
    return InferredType("number", NumberConverter(decimal, dtype))


def _infer_date_type(statistics: CellStatistics, date_format: str | None) -> InferredType:
    """Choose the day/month order of a date column, and report any problem cell."""
    order = DATE_ORDER.select_by_count(statistics.day_first_count, statistics.month_first_count)
    if order is None and statistics.ambiguous_date_row is not None:
        ambiguity = ColumnProblem(statistics.ambiguous_date_row, DATE_ORDER.ambiguous_reason)
        return InferredType("date", StringConverter(), ambiguity)
    day_first = order != "month"
    invalid_row = (
        statistics.day_first_invalid_row if day_first else statistics.month_first_invalid_row
    )
    reason = "is not a date in the column's format. Correct it, or add it to missing_values="
    problem = None if invalid_row is None else ColumnProblem(invalid_row, reason)
    return InferredType(
        "date",
        DateConverter(day_first, date_format, has_invalid_cells=problem is not None),
        problem,
    )


def _classify_strings(statistics: CellStatistics) -> ColumnType:
    """Classify strings as text, identifier or category, by word count and uniqueness."""
    unique_fraction = statistics.distinct_count / statistics.present_count
    mean_word_count = statistics.word_count / statistics.present_count
    if mean_word_count >= 3 and (unique_fraction > 0.5 or statistics.distinct_count > 1000):
        return "text"
    is_mostly_unique = unique_fraction > (
        0.5 if statistics.present_count >= 200 else UNIQUE_FRACTION_THRESHOLD
    )
    if statistics.present_count < MIN_ROWS_FOR_UNIQUENESS or not is_mostly_unique:
        return "category"
    return "text" if mean_word_count >= 1.5 else "identifier"


def is_identifier_name(name: str, key: str) -> bool:
    """Return whether the column name `name`, such as `user_id`, suggests an identifier.

    `key` is the column's position as a string. An unnamed first column counts as an identifier,
    because data frame libraries write their index that way.
    """
    return _IDENTIFIER_NAME_PATTERN.search(name) is not None if name else key == "0"


def find_numeric_identifiers(first_batch: pl.DataFrame, names: dict[str, str]) -> set[str]:
    """Return the keys of the numeric columns that are identifiers or row counters.

    Unique integers can also be measurements, so the name in `names` must suggest an identifier too.
    """
    return {
        column.name
        for column in first_batch
        if column.dtype.is_numeric() and _is_identifier(column, names[column.name])
    }


def _is_identifier(column: pl.Series, name: str) -> bool:
    """Return whether both the name and the values of a numeric `column` indicate an identifier."""
    if _COUNTER_NAME_PATTERN.fullmatch(name):
        # A counter's sorted values are mostly consecutive, even if the rows were shuffled.
        return _has_unique_integers(column) and bool(column.sort().diff().median() == 1)
    return is_identifier_name(name, column.name) and _has_unique_integers(column)


def _has_unique_integers(column: pl.Series) -> bool:
    """Return whether the non-null values are all integers and nearly all distinct."""
    values = column.drop_nulls()
    return values.n_unique() > UNIQUE_FRACTION_THRESHOLD * len(values) and (values % 1 == 0).all()
