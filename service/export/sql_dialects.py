"""SQL syntax: the differences between PostgreSQL and SQLite, and the CASE builder for both."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from service.errors import format_value
from service.export.common import build_not_exportable_error
from service.names import NULL_TOKENS, Scalar

_NULL_TOKEN_LITERALS = ", ".join(f"'{token}'" for token in sorted(NULL_TOKENS))

type Stage = dict[str, str]  # the select list of one subquery: column name -> expression
type Branch = tuple[object, object]  # the operands of WHEN and THEN


@dataclass(frozen=True)
class SqlDialect:
    """The limits and syntax of one database. In a template, `{0}` is the operand."""

    display_name: str
    max_columns: int
    max_coefficients: int
    get_column_key: Callable[[str], bytes]  # names with the same key are one column
    nul_escape: str | None  # None if the text type cannot contain NUL
    backslash_escape: str
    # Prevents subquery flattening, which would evaluate an expression again for each reference.
    optimization_fence: str
    greatest_function: str
    float_template: str
    infinity: str
    non_finite_literals: tuple[str, ...]  # the literals of every non-finite float
    text_template: str  # the value as a CSV export prints it, with a bytewise collation
    type_name_template: str
    ascii_whitespace: str
    has_non_ascii_template: str  # also true for control characters

    def quote_identifier(self, name: str) -> str:
        """Return `name` as a quoted identifier. Raise InvalidInputError if it contains NUL."""
        if "\0" in name:
            raise build_not_exportable_error(
                f"The name {format_value(name)} contains a NUL character, which is invalid in SQL."
            )
        return '"' + name.replace('"', '""') + '"'

    def format_float(self, number: float) -> str:
        """Return `number` as a float64 literal, or NULL if it is NaN."""
        return "NULL" if math.isnan(number) else self.float_template.format(repr(float(number)))

    def can_represent(self, text: str) -> bool:
        """Return whether `text` can be written as a string literal in this dialect."""
        return self.nul_escape is not None or "\0" not in text

    def format_literal(self, value: Scalar) -> str:
        """Return `value` as a literal. Raise InvalidInputError if it cannot be represented."""
        if not isinstance(value, str):
            return repr(value).upper()
        if not self.can_represent(value):
            raise build_not_exportable_error(
                f"{format_value(value)} contains a NUL character, which {self.display_name} text "
                "does not support."
            )
        text = (
            value.replace("'", "''")
            .replace("\\", self.backslash_escape)
            .replace("\0", self.nul_escape or "")
        )
        # An E string is independent of the standard_conforming_strings setting.
        return f"E'{text}'" if "\\" in value and self.backslash_escape != "\\" else f"'{text}'"

    def has_type(self, column: str, *types: str) -> str:
        """Build the condition that `column` has one of `types`."""
        cast = "::regtype" if self is POSTGRESQL else ""
        names = ", ".join(f"'{name}'{cast}" for name in types)
        return f"{self.type_name_template.format(column)} IN ({names})"

    def trim_text(self, text: str) -> str:
        """Build `text` without its outer ASCII whitespace."""
        return f"trim({text}, {self.ascii_whitespace})"

    def is_null_token(self, text: str) -> str:
        """Build the condition that the trimmed `text` denotes a missing value."""
        return f"lower({text}) IN ({_NULL_TOKEN_LITERALS})"

    def nullify_non_finite(self, number: str) -> str:
        """Build SQL for the value of `number`, evaluated once, or NULL if it is not finite."""
        for literal in self.non_finite_literals:
            number = f"nullif({number}, {literal})"
        return number


POSTGRESQL = SqlDialect(
    "PostgreSQL",
    max_columns=1600,
    max_coefficients=200_000,
    get_column_key=lambda name: name.encode()[:63],
    nul_escape=None,
    backslash_escape="\\\\",
    optimization_fence="OFFSET 0",
    greatest_function="greatest",
    float_template="{0}::float8",
    infinity="'Infinity'::float8",
    non_finite_literals=("'Infinity'", "'-Infinity'", "'NaN'"),
    # concat() calls the type's output function, as COPY does. A cast gives `true` instead of `t`.
    text_template='(concat({0}) COLLATE "C")',
    # coalesce() resolves a domain to its base type.
    type_name_template="pg_typeof(coalesce({0}, NULL))",
    ascii_whitespace=r"E' \t\n\013\f\r'",
    has_non_ascii_template="{0} ~ '[^ -~]'",
)
SQLITE = SqlDialect(
    "SQLite",
    max_columns=2000,
    # The time to prepare a query is quadratic in its number of constants.
    max_coefficients=50_000,
    get_column_key=lambda name: name.encode().lower(),
    nul_escape="' || char(0) || '",
    backslash_escape="\\",
    optimization_fence="LIMIT -1 OFFSET 0",
    greatest_function="max",
    float_template="{0}",
    infinity="9e999",
    non_finite_literals=("9e999", "-9e999"),  # SQLite converts NaN to NULL
    text_template="(CAST({0} AS TEXT) COLLATE BINARY)",
    type_name_template="typeof({0})",
    ascii_whitespace="char(32, 9, 10, 11, 12, 13)",
    has_non_ascii_template="{0} GLOB '*[^ -~]*'",
)
SQL_DIALECTS = {"postgresql": POSTGRESQL, "sqlite": SQLITE}


def build_case(
    branches: Iterable[Branch], *, subject: str | None = None, default: object = None
) -> str:
    """Build a CASE expression from (WHEN, THEN) pairs, with `default` as ELSE unless it is None.

    The WHEN operands are compared with `subject`, or are conditions if `subject` is None.
    """
    clauses = [
        "CASE" if subject is None else f"CASE {subject}",
        *(f"WHEN {condition} THEN {result}" for condition, result in branches),
        "END" if default is None else f"ELSE {default} END",
    ]
    return " ".join(clauses)
