"""SQL that converts a column of any type to a float64."""

from service.export.sql_dialects import POSTGRESQL, SqlDialect, build_case


def build_number(column: str, dialect: SqlDialect) -> str:
    """Build the value of a number feature: NULL if it is missing, and non-finite if it is invalid.

    PostgreSQL raises an error for most invalid text instead.
    """
    text = dialect.trim_text(dialect.text_template.format(column))
    is_missing = (dialect.is_null_token(text), "NULL")
    if dialect is POSTGRESQL:
        # float4 takes the text path: a direct cast turns 0.1 into 0.10000000149.
        is_number = dialect.has_type(column, "float8", "int2", "int4", "int8", "numeric")
        branches = [
            (is_number, f"nullif(CAST({column} AS float8), 'NaN')"),
            is_missing,
            # The cast accepts hexadecimal, and /predict does not.
            (f"strpos(lower({text}), 'x') = 0", f"CAST({text} AS float8)"),
        ]
    else:
        number = f"CAST({column} AS REAL)"
        branches = [
            (dialect.has_type(column, "real", "integer", "null"), number),
            (_is_sqlite_number(text), number),
            is_missing,
        ]
    return build_case(branches, default=dialect.infinity)


def build_decimal(column: str, dialect: SqlDialect) -> str:
    """Build the value of a float, or of a number with a decimal point; NULL for anything else.

    These are the values that `find_value_index` compares with a category's levels numerically.
    """
    text = dialect.trim_text(dialect.text_template.format(column))
    if dialect is POSTGRESQL:
        is_float = dialect.has_type(column, "float4", "float8")
        is_decimal = f"{text} ~ '^[+-]?([0-9]+[.][0-9]*|[.][0-9]+)([eE][+-]?[0-9]+)?$'"
        return build_case([(f"{is_float} OR {is_decimal}", f"CAST({text} AS float8)")])
    is_float = dialect.has_type(column, "real")
    is_decimal = f"instr({text}, '.') AND {_is_sqlite_number(text)}"
    return build_case([(f"{is_float} OR {is_decimal}", f"CAST({column} AS REAL)")])


def _is_sqlite_number(text: str) -> str:
    """Build the SQLite condition that all of `text` is a number."""
    # CAST parses the longest numeric prefix. The comparison applies numeric affinity to `text`,
    # which converts it only if all of it is a number.
    return f"CAST({text} AS NUMERIC) = {text}"
