"""The rules that choose a column's decimal mark and day/month order.

Type inference applies them to the counts of a whole column, and the schema reader to each batch
as it arrives.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from service.tables.parsing.numbers import detect_decimal_marks


@dataclass(frozen=True, kw_only=True)
class FormatCandidates:
    """Two alternative formats of a column, and the error to report if both are possible."""

    formats: tuple[str, str]
    # Whether an ambiguous column may use the format of the other columns.
    is_shared: bool
    ambiguous_code: str
    # Completes the sentence "Row 3 of 'age' contains 'x', which ...".
    ambiguous_reason: str

    def select_by_count(self, first_count: int, second_count: int) -> str | None:
        """Return the format in which more cells parse, or None for a tie.

        The arguments are the numbers of cells that parse in `formats[0]` and in `formats[1]`.
        """
        if first_count == second_count:
            return None
        return self.formats[0 if first_count > second_count else 1]

    def find_shared_format(self, column_formats: Iterable[str | None]) -> str | None:
        """Return the format that an ambiguous column inherits from the others, or None.

        `column_formats` has None for each ambiguous column. The result is None unless `is_shared`
        is true and the remaining entries are all the same format.
        """
        formats = set(column_formats) - {None}
        return formats.pop() if self.is_shared and len(formats) == 1 else None


DECIMAL_MARK = FormatCandidates(
    formats=(".", ","),
    is_shared=True,
    ambiguous_code="ambiguous_number",
    ambiguous_reason=(
        "is ambiguous: its separator could be a decimal mark or a thousands separator. "
        "Set decimal= to '.' or ','"
    ),
)
# Each format is the field that comes first.
DATE_ORDER = FormatCandidates(
    formats=("day", "month"),
    is_shared=False,
    ambiguous_code="ambiguous_date",
    ambiguous_reason=(
        "has an ambiguous day/month order. Set date_format=%d/%m/%Y or date_format=%m/%d/%Y"
    ),
)


def guess_decimal_mark(sample_cells: pl.Series, delimiter: object) -> str | None:
    """Return the decimal mark of `sample_cells`, or None if they use both marks.

    If no cell determines the mark, return a point, or None if `delimiter` is a semicolon.
    `delimiter` is the file's field delimiter, or None if its format has none.
    """
    if marks := detect_decimal_marks(sample_cells):
        return DECIMAL_MARK.find_shared_format(marks)
    # Semicolon-delimited files usually have decimal commas, so 1.234 may mean 1234.
    return None if delimiter == ";" else "."
