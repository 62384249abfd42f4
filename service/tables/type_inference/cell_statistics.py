"""Statistics of the String columns: how many cells parse as each type.

Distinct cells are counted first, so that each is parsed once. All statistics are mergeable across
batches.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from service.names import UNSPACED_SCRIPT_PATTERN
from service.tables.parsing import dates, numbers
from service.tables.parsing.cells import CELL, is_missing, stack_columns

MAX_BUFFERED_CELLS = 2000
# From this batch height, one group-by per column is faster than one on (column, cell).
MIN_ROWS_FOR_PER_COLUMN_COUNTS = 5000


@dataclass(frozen=True)
class CellStatistics:
    """Counts over the non-missing cells of one column.

    A `*_row` field is the index of the first row that is invalid or ambiguous in that format, or
    None if there is none.
    """

    present_count: int
    distinct_count: int
    # The total over all cells.
    word_count: int
    boolean_count: int
    two_letter_code_count: int
    # Nonzero if any cell has surrounding whitespace. This is not an exact count.
    padded_count: int = 0

    number_count: int = 0
    distinct_number_count: int = 0
    # Digits with a leading zero, or that overflow Int64.
    digit_code_count: int = 0
    # Numbers with a currency or percent sign.
    unit_sign_count: int = 0
    percent_sign_count: int = 0
    # Nonzero numbers between -1 and 1 that have no percent or currency sign.
    plain_fraction_count: int = 0
    # Numbers followed by a unit of measurement, such as `39.1 mm`.
    quantity_count: int = 0

    # The results of parsing numbers with a decimal point, and with a decimal comma.
    point_count: int = 0
    comma_count: int = 0
    point_non_integer_count: int = 0
    comma_non_integer_count: int = 0
    point_invalid_row: int | None = None
    comma_invalid_row: int | None = None
    ambiguous_number_row: int | None = None

    # The results of parsing dates in either order, with the day first, and with the month first.
    date_count: int = 0
    day_first_count: int = 0
    month_first_count: int = 0
    day_first_invalid_row: int | None = None
    month_first_invalid_row: int | None = None
    ambiguous_date_row: int | None = None


_EMPTY_STATISTICS = CellStatistics(
    present_count=0, distinct_count=0, word_count=0, boolean_count=0, two_letter_code_count=0
)


def count_cells(batches: Iterable[pl.DataFrame], keys: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Yield frames that count the distinct trimmed cells of the columns `keys`.

    Their columns are `column` (the key as an integer), `cell`, `count`, `row` (the index of the
    first occurrence) and `padded` (whether any occurrence has surrounding whitespace). A column
    with over MAX_BUFFERED_CELLS distinct cells is flushed early, so its cells may recur in later
    frames.
    """
    buffered_counts, row_offset = pl.DataFrame(), 0
    for batch in batches if keys else ():
        if batch.height >= MIN_ROWS_FOR_PER_COLUMN_COUNTS:
            cells = _count_per_column(batch, keys)
        else:
            cells = _list_stacked_cells(batch, keys)
        buffered_counts = merge_cell_counts(buffered_counts.vstack(_trim_cells(cells, row_offset)))
        row_offset += batch.height
        should_flush = buffered_counts.select(
            pl.len().over("column") > MAX_BUFFERED_CELLS
        ).to_series()
        if should_flush.any():
            yield buffered_counts.filter(should_flush)
            buffered_counts = buffered_counts.filter(~should_flush)
    yield buffered_counts


def merge_cell_counts(cell_counts: pl.DataFrame) -> pl.DataFrame:
    """Merge the rows of `cell_counts` that have the same column and cell."""
    return cell_counts.group_by("column", "cell").agg(
        pl.col("count").sum(), pl.col("row").min(), pl.col("padded").any()
    )


def _trim_cells(cells: pl.DataFrame, row_offset: int) -> pl.DataFrame:
    """Trim the counted cells, record which were padded, and add `row_offset` to their rows."""
    trimmed = CELL.str.strip_chars()
    return cells.select(
        "column", trimmed.fill_null(""), "count", pl.col("row") + row_offset, padded=trimmed != CELL
    )


def _list_stacked_cells(batch: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Return the columns of `_count_per_column`, but with one row per cell and a `count` of 1.

    This is faster for batches with few rows.
    """
    index = pl.int_range(pl.len())
    return stack_columns(batch, keys).with_columns(
        column=pl.lit(pl.Series(keys).cast(pl.Int32)).gather(index // batch.height),
        count=pl.lit(1, pl.Int64),
        row=index % batch.height,
    )


def _count_per_column(batch: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Return `cell`, `count`, `row` and `column` (see `count_cells`) for each distinct cell.

    This is faster than `_list_stacked_cells` for batches with many rows.
    """
    rows = batch.lazy().with_row_index("row")
    counts = (
        rows.group_by(cell=key)
        .agg(pl.len().alias("count"), pl.col("row").min())
        .with_columns(column=pl.lit(int(key), pl.Int32))
        for key in keys
    )
    return pl.concat(counts).cast({"count": pl.Int64, "row": pl.Int64}).collect(engine="in-memory")


def compute_cell_statistics(
    cell_counts: Iterable[pl.DataFrame], keys: Sequence[str], date_format: str | None
) -> dict[str, CellStatistics]:
    """Compute the statistics of each column in `keys` from the output of `count_cells`."""
    if not keys:
        return {}
    partial_statistics = [
        _aggregate_statistics(cells.filter(~is_missing(CELL)), date_format) for cells in cell_counts
    ]
    row_columns = pl.col("^.*_row$")
    totals = (
        pl.concat(partial_statistics)
        .group_by("column")
        .agg(pl.exclude("^.*_row$").sum(), row_columns.min())
    )
    statistics = {
        str(counts.pop("column")): CellStatistics(**counts) for counts in totals.to_dicts()
    }
    return {key: statistics.get(key, _EMPTY_STATISTICS) for key in keys}


def _aggregate_statistics(cells: pl.DataFrame, date_format: str | None) -> pl.DataFrame:
    """Compute a row of `CellStatistics` fields per column, from one frame of cell counts."""
    text = cells["cell"]
    has_no_letters = ~text.str.contains(r"[a-df-zA-DF-Z]")
    may_be_number = text.str.contains("[0-9]") & has_no_letters
    parsed_cells = cells.with_columns(
        **_parse_number_candidates(text, may_be_number), **_parse_date_candidates(text, date_format)
    )
    count_expressions, row_conditions = _build_statistic_expressions()
    return (
        parsed_cells.select(
            "column",
            pl.lit(1, pl.Int64).alias("distinct_count"),
            count_expressions["number_count"].alias("distinct_number_count"),
            *(
                (expression.fill_null(0) * pl.col("count")).alias(name)
                for name, expression in count_expressions.items()
            ),
            *(
                pl.when(expression).then("row").alias(name)
                for name, expression in row_conditions.items()
            ),
        )
        .group_by("column")
        .agg(
            pl.col("distinct_count", "distinct_number_count", *count_expressions).sum(),
            pl.col(*row_conditions).min(),
        )
    )


def _parse_number_candidates(text: pl.Series, may_be_number: pl.Series) -> dict[str, pl.Expr]:
    """Return `normalize_number` of the column `cell` with each mark, keyed `point` and `comma`.

    Both expressions are null where `may_be_number` is false.
    """
    marks = {"point": ".", "comma": ","}
    if not may_be_number.any():
        return dict.fromkeys(marks, pl.lit(None, pl.String))
    candidates = pl.when(may_be_number).then(CELL)
    return {name: numbers.normalize_number(candidates, mark) for name, mark in marks.items()}


def _parse_date_candidates(
    text: pl.Series, date_format: str | None
) -> dict[str, pl.Expr | pl.Series]:
    """Return the columns `day_first` and `month_first`, which hold `text` parsed in that order."""
    orders = {"day_first": True, "month_first": False}
    if not date_format and not text.str.contains(dates.DATETIME_PATTERN).any():
        return dict.fromkeys(orders, pl.lit(None, dates.DATETIME))
    datetimes = dates.parse_dates_in_orders(text, list(orders.values()), date_format)
    return dict(zip(orders, datetimes, strict=True))


def _build_statistic_expressions() -> tuple[dict[str, pl.Expr], dict[str, pl.Expr]]:
    """Return two dicts of per-cell expressions, keyed by `CellStatistics` field.

    The first has each cell's contribution to a count. The second has the condition whose first
    matching row is recorded.
    """
    point, comma = pl.col("point"), pl.col("comma")
    day_first, month_first = pl.col("day_first"), pl.col("month_first")
    is_number = point.is_not_null() | comma.is_not_null()
    unspaced_words = CELL.str.count_matches(f"{UNSPACED_SCRIPT_PATTERN}{{4}}")
    count_expressions = {
        "present_count": pl.lit(1),
        "padded_count": pl.col("padded"),
        "word_count": CELL.str.count_matches(" ", literal=True) + 1 + unspaced_words,
        "boolean_count": CELL.str.contains("(?i-u)^(true|false)$"),
        "two_letter_code_count": CELL.str.contains("^[A-Z]{2}$"),
        "number_count": is_number | CELL.str.contains(numbers.INFINITY_PATTERN),
        "digit_code_count": numbers.is_digit_code(CELL),
        "unit_sign_count": is_number & CELL.str.contains(numbers.UNIT_PATTERN),
        "percent_sign_count": is_number & CELL.str.contains("%", literal=True),
        "plain_fraction_count": CELL.str.contains("^[+-]?0?[.,]0*[1-9][0-9]*$"),
        "quantity_count": CELL.str.contains(numbers.QUANTITY_PATTERN),
        "point_count": point.is_not_null(),
        "comma_count": comma.is_not_null(),
        "point_non_integer_count": point.is_not_null()
        & point.cast(pl.Int64, strict=False).is_null(),
        "comma_non_integer_count": comma.is_not_null()
        & comma.cast(pl.Int64, strict=False).is_null(),
        "date_count": day_first.is_not_null() | month_first.is_not_null(),
        "day_first_count": day_first.is_not_null(),
        "month_first_count": month_first.is_not_null(),
    }
    row_conditions = {
        "point_invalid_row": point.is_null(),
        "comma_invalid_row": comma.is_null(),
        "ambiguous_number_row": point != comma,
        "day_first_invalid_row": day_first.is_null(),
        "month_first_invalid_row": month_first.is_null(),
        "ambiguous_date_row": day_first != month_first,
    }
    return {
        name: expression.cast(pl.Int64) for name, expression in count_expressions.items()
    }, row_conditions
