"""SQL that converts a column of any type to a category code, as `Feature.encode_value` does."""

import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cache
from itertools import pairwise

from service.export.common import encode_spellings
from service.export.sql_dates import build_typed_timestamp
from service.export.sql_dialects import POSTGRESQL, SqlDialect, build_case
from service.export.sql_numbers import build_decimal
from service.names import NULL_TOKENS, format_scalar, normalize_name
from service.preprocessing.feature import Feature, parse_number

# No level has this code, so it makes the logits NULL.
_AMBIGUOUS_CODE = -1
# A CASE scans its values, while an IN list is indexed.
_MAX_BRANCHES_PER_CODE = 50
_BOOLEAN_SPELLINGS = {
    True: ("true", "t", "yes", "y", "on", "1"),
    False: ("false", "f", "no", "n", "off", "0"),
}
# The format in which training stores the levels of a date column.
_TIMESTAMP_LEVEL = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d{1,6})?)?", re.ASCII)
# U+3000 is the last whitespace character.
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


def build_category_code(
    column: str, feature: Feature, dialect: SqlDialect, *, exact_first: bool
) -> str:
    """Build the SQL expression for the category code of `column`, as a chain of lookups.

    A lookup is an expression that gives a code, or NULL to fall through to the next one.
    `exact_first` tries each level's exact spelling before case folding, which is faster per row
    but doubles the text constants in the query.
    """
    codes = encode_spellings(feature, feature.levels + feature.infrequent_categories)
    lookups = [
        build_case([(f"{column} IS NULL", feature.missing_code)]),
        *_look_up_boolean(column, feature, dialect),
        *_look_up_timestamp(column, codes, dialect),
        *_look_up_text(column, feature, codes, dialect, exact_first=exact_first),
        *_look_up_decimal(column, codes, dialect),
    ]
    return f"coalesce({', '.join(lookups)}, {feature.unknown_code})"


def _look_up_boolean(column: str, feature: Feature, dialect: SqlDialect) -> Iterator[str]:
    """Yield a SQL lookup for each boolean value whose text does not have the correct code."""
    text = dialect.text_template.format(column)
    for value, spellings in _BOOLEAN_SPELLINGS.items():
        codes = encode_spellings(feature, spellings)
        if dialect is POSTGRESQL:
            column_type, output = "boolean", "t" if value else "f"
            code = codes.get(format_scalar(value), codes.get(output, _AMBIGUOUS_CODE))
        else:
            # SQLite stores booleans as integers.
            column_type, output = "integer", str(int(value))
            is_boolean = set(feature.levels) <= {"false", "true"}
            code = codes.get(output, feature.encode_value(value) if is_boolean else _AMBIGUOUS_CODE)
        if codes and code != codes.get(output):
            yield build_case(
                [(f"{dialect.has_type(column, column_type)} AND {text} = '{output}'", code)]
            )


def _look_up_timestamp(column: str, codes: dict[str, int], dialect: SqlDialect) -> Iterator[str]:
    """Yield the PostgreSQL lookups that match a date or timestamp column by instant.

    `codes` maps each level to its category code. Nothing is yielded for SQLite.
    """
    if dialect is POSTGRESQL:
        timestamps = {f"'{level}'": code for level, code in codes.items() if _is_timestamp(level)}
        yield from _build_lookups(build_typed_timestamp(column), timestamps)


def _is_timestamp(level: str) -> bool:
    """Return whether `level` is a valid date or timestamp in the format that training uses."""
    try:
        return bool(_TIMESTAMP_LEVEL.fullmatch(level) and datetime.fromisoformat(level))
    except ValueError:
        return False


def _look_up_text(
    column: str, feature: Feature, codes: dict[str, int], dialect: SqlDialect, *, exact_first: bool
) -> Iterator[str]:
    """Yield SQL lookups of the column's text: by exact spelling, then by its normalized form.

    `codes` maps each level to its category code. For `exact_first`, see `build_category_code`.
    """
    text = dialect.text_template.format(column)
    spellings = [*filter(dialect.can_represent, codes), *sorted(NULL_TOKENS)]
    case_folder = CaseFolder(spellings, dialect)
    # The space prevents an exact match, so levels that differ only in case have no folded key.
    inexact_codes = encode_spellings(feature, (f" {spelling}" for spelling in spellings))
    folded_codes = {case_folder.get_key(spelling): code for spelling, code in inexact_codes.items()}
    # A level needs an exact lookup if it is slow to fold, or if its folded key is ambiguous.
    foldable_levels = {
        level
        for level, code in codes.items()
        if level.isascii() and level.isprintable() and inexact_codes.get(f" {level}") == code
    }
    exact_codes = {
        level: codes[level]
        for level in filter(dialect.can_represent, codes)
        if exact_first or level not in foldable_levels
    }
    for subject, keys in ((text, exact_codes), (case_folder.build_key(text), folded_codes)):
        yield from _build_lookups(subject, {dialect.format_literal(key): keys[key] for key in keys})
    if checks := case_folder.build_unordered_checks(text):
        yield build_case((check, _AMBIGUOUS_CODE) for check in checks)


def _look_up_decimal(column: str, codes: dict[str, int], dialect: SqlDialect) -> Iterator[str]:
    """Yield the lookups that compare a float or decimal with the numeric levels."""
    numbers = {
        dialect.format_float(number): code
        for level, code in codes.items()
        if (number := parse_number(level)) is not None and format_scalar(number) == level
    }
    if numbers:
        yield from _build_lookups(build_decimal(column, dialect), numbers)
        # /predict also parses non-ASCII digits and whitespace, which the databases do not.
        text = dialect.trim_text(dialect.text_template.format(column))
        is_unparsed = f"{text} LIKE '%.%' AND {dialect.has_non_ascii_template.format(text)}"
        yield build_case([(is_unparsed, _AMBIGUOUS_CODE)])


def _build_lookups(subject: str, codes: dict[str, int]) -> Iterator[str]:
    """Yield expressions for the code of `subject`, or NULL. `codes` is keyed by SQL literal."""
    by_code = defaultdict(list)
    for literal, code in codes.items():
        by_code[code].append(literal)
    indexed = {code: keys for code, keys in by_code.items() if len(keys) > _MAX_BRANCHES_PER_CODE}
    if branches := [(literal, code) for literal, code in codes.items() if code not in indexed]:
        yield build_case(branches, subject=subject)
    for code, literals in indexed.items():
        yield build_case([(f"{subject} IN ({', '.join(literals)})", code)])


class CaseFolder:
    """Builds SQL that normalizes text as `normalize_name` does, for comparison with `spellings`.

    That covers outer whitespace, letter case and Unicode form. Neither database has a portable
    Unicode case folding, so the SQL maps only the characters that can fold to part of a level,
    which is sufficient to decide whether a value matches one.
    """

    def __init__(self, spellings: Iterable[str], dialect: SqlDialect) -> None:
        self._dialect = dialect
        self._folded_text = "\n".join(map(_fold_to_nfd, spellings))
        alphabet = set(self._folded_text)
        self._replacements = {
            character: folded
            for first_character in sorted(alphabet)
            for character, folded in _index_replacements().get(first_character, {}).items()
            if alphabet.issuperset(folded)
            # Canonical ordering can insert another combining mark into `folded`.
            and (any(map(unicodedata.combining, folded)) or folded in self._folded_text)
        }

    def get_key(self, spelling: str) -> str:
        """Return `spelling` normalized as the SQL of `build_key` would normalize it."""
        return normalize_name(spelling) if self._dialect is POSTGRESQL else _fold_to_nfd(spelling)

    def build_key(self, text: str) -> str:
        """Build SQL that normalizes the expression `text`, with a fast path for ASCII."""
        build = self._fold_postgresql if self._dialect is POSTGRESQL else self._fold_sqlite
        is_unicode = self._dialect.has_non_ascii_template.format(text)
        return build_case([(is_unicode, build(text))], default=f"lower(trim({text}))")

    def build_unordered_checks(self, text: str) -> list[str]:
        """Build conditions that detect combining marks of `text` in a non-canonical order.

        Such text may match a level, but `build_key` does not reorder the marks in SQLite.
        """
        if self._dialect is POSTGRESQL or self._folded_text.isascii():
            return []
        get_class = unicodedata.combining
        pairs = set(pairwise(self._folded_text))
        marks = {mark for pair in pairs if all(map(get_class, pair)) for mark in pair}
        endings = {mark: mark for mark in sorted(marks)} | self._replacements
        checks = []
        for mark in sorted(marks):
            preceding = [
                character
                for character, folded in endings.items()
                if get_class(folded[-1]) > get_class(mark)
            ]
            if preceding:
                checks.append(f"{text} GLOB '*[{''.join(preceding)}]{mark}*'")
        return checks

    def _fold_postgresql(self, text: str) -> str:
        """Build the folded form of `text` in NFC, with PostgreSQL's `normalize` and `translate`."""
        folded = f"lower(normalize(btrim({text}, {_encode_utf8(_WHITESPACE)}), NFD))"
        sources = targets = ""
        for character, replacement in self._replacements.items():
            if not unicodedata.is_normalized("NFD", character):
                continue
            if len(replacement) == 1:
                sources, targets = sources + character, targets + replacement
            else:
                folded = (
                    f"replace({folded}, {_encode_utf8(character)}, {_encode_utf8(replacement)})"
                )
        if sources:
            folded = f"translate({folded}, {_encode_utf8(sources)}, {_encode_utf8(targets)})"
        return f"normalize({folded}, NFC)"

    def _fold_sqlite(self, text: str) -> str:
        """Build the folded form of `text` in NFD, with a recursive CTE over its characters."""
        folded = f"lower(trim({text}, char({', '.join(str(ord(char)) for char in _WHITESPACE)})))"
        if not self._replacements:
            return folded
        # Nested replace() calls would overflow the parser's stack before SQLite 3.46.
        head, quote = "substr(rest, 1, 1)", self._dialect.format_literal
        branches = [(quote(source), quote(target)) for source, target in self._replacements.items()]
        return (
            f"(WITH RECURSIVE folding(rest, prefix) AS (SELECT {folded}, '' UNION ALL "
            f"SELECT substr(rest, 2), prefix || {build_case(branches, subject=head, default=head)} "
            "FROM folding WHERE rest <> '') SELECT prefix FROM folding WHERE rest = '')"
        )


def _fold_to_nfd(text: str) -> str:
    """Return `normalize_name(text)` in Unicode normalization form D."""
    return unicodedata.normalize("NFD", normalize_name(text))


@cache
def _index_replacements() -> dict[str, dict[str, str]]:
    """Return the non-ASCII characters that case folding and NFD change, with their results.

    The structure is `{folded[0]: {character: folded}}`.
    """
    index: dict[str, dict[str, str]] = defaultdict(dict)
    for character in map(chr, range(0x80, sys.maxunicode + 1)):
        folded = unicodedata.normalize("NFD", character.casefold())
        if folded != character:
            index[folded[0]][character] = folded
    return dict(index)


def _encode_utf8(text: str) -> str:
    """Build a PostgreSQL expression for `text` from its UTF-8 bytes in hexadecimal."""
    # A literal would make the whole query invalid in a database whose encoding lacks a character.
    return f"convert_from(decode('{text.encode().hex()}', 'hex'), 'UTF8')"
