"""Parsing of localized numbers, such as `12,5`, `1.234,5`, `1 234.5` and `$1,200`."""

import polars as pl

INFINITY_PATTERN = r"(?i)^[+-]?(inf|infinity|∞|[0-9.]+e\+?[0-9]{3,})$"
UNIT_PATTERN = r"\s?[$€£¥%]\s?"
QUANTITY_PATTERN = r"^[+-]?[0-9][0-9.,]* ?[\pL°][\pL/²³]{0,7}$"
_GROUP_SEPARATORS = " \u00a0\u202f\u2009'’"


def is_digit_code(text: pl.Expr) -> pl.Expr:
    """Return an expression that is true for digit strings that Int64 cannot preserve.

    These have a leading zero, like the postal code 00601, or overflow Int64.
    """
    overflows_int64 = (
        text.str.contains(r"^-?[0-9]{19,}$") & text.cast(pl.Int64, strict=False).is_null()
    )
    return text.str.contains(r"^0[0-9]+$") | overflows_int64


def format_as_cells(values: pl.Series, decimal: str | None) -> pl.Series:
    """Format `values` as strings that parse back to the same values.

    `decimal` is the decimal mark to write. If it is None, floats are written so that they are
    unambiguous whichever mark is detected later.
    """
    text = values.cast(pl.String)
    if not values.dtype.is_float():
        return text
    if decimal:
        return text.str.replace(".", decimal, literal=True)
    # In a column with decimal commas, 1.234 could be parsed as 1234, but 1.2340 cannot.
    return text.str.replace(r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$", "${0}0")


def normalize_number(text: pl.Expr, decimal: str) -> pl.Expr:
    """Return an expression that rewrites numbers with the mark `decimal` as castable strings.

    Digit grouping and currency or percent signs are removed. The result is null where `text` is not
    a finite number.
    """
    thousands_separator = "," if decimal == "." else "."
    without_unit = text.str.replace(UNIT_PATTERN, "").str.replace("−", "-", literal=True)
    integer_pattern = (
        rf"[0-9]*|[1-9][0-9]{{0,2}}([{thousands_separator}{_GROUP_SEPARATORS}][0-9]{{3}})+"
        rf"|[1-9][0-9]?([{thousands_separator}][0-9]{{2}})+[{thousands_separator}][0-9]{{3}}"
    )
    pattern = rf"^[+-]?({integer_pattern})([{decimal}][0-9]*)?([eE][+-]?[0-9]+)?$"
    has_inner_unit = text.str.contains(rf"[0-9.,]{UNIT_PATTERN}[0-9.,]")
    normalized = without_unit.str.replace_all(
        f"[{thousands_separator}{_GROUP_SEPARATORS}]", ""
    ).str.replace(",", ".", literal=True)
    is_finite = normalized.cast(pl.Float64, strict=False).is_finite()
    return pl.when(without_unit.str.contains(pattern) & ~has_inner_unit & is_finite).then(
        normalized
    )


def cast_plain_floats(text: pl.Expr, decimal: str | None) -> pl.Expr:
    """Return an expression that casts numbers without grouping or units to Float64, else null.

    This is much faster than `normalize_number`. Any `decimal` other than a comma means a point.
    """
    if decimal == ",":
        # A point would be a thousands separator, so it must make the cast fail.
        text = text.str.replace_many({",": ".", ".": "?"})
    return text.cast(pl.Float64, strict=False)


def detect_decimal_marks(cells: pl.Series) -> set[str]:
    """Return the subset of {".", ","} that some cell unambiguously uses as its decimal mark.

    For example, `1,5` is evidence of a comma, but `1,234` is evidence of neither mark.
    """
    patterns = {
        mark: rf"^\s*[+-]?(([0-9]{{4,}}|0?|[0-9]+[{separator} ][0-9{separator} ]+)[{mark}][0-9]+"
        rf"|[0-9]+[{mark}]([0-9]{{1,2}}|[0-9]{{4,}}))([eE][+-]?[0-9]+)?\s*$"
        for mark, separator in (".,", ",.")
    }
    return {mark for mark, pattern in patterns.items() if cells.str.contains(pattern).any()}
