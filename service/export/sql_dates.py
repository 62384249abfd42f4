"""SQL that parses a date column, independently of session settings.

Both databases accept more than /predict does (`now`, Julian days, February 30, day and month in
either order), so text is validated first. A missing value is NULL, and an invalid one is infinite.
"""

from service.export.sql_dialects import POSTGRESQL, SQLITE, SqlDialect, Stage, build_case
from service.preprocessing.dates import MICROSECONDS_PER_DAY, MONTHS

_TWO_DIGITS = "[0-9][0-9]"
_YEAR = _TWO_DIGITS * 2
_BELOW_60 = "[0-5][0-9]"
_OFFSET_HOUR = "[01][0-9]"
_UNIX_EPOCH_JULIAN_DAY = 2440587.5

_MONTH_NAME = f"({'|'.join(MONTHS)})[a-z]*"
_ISO_HOUR = f"^({_YEAR}-{_TWO_DIGITS}-{_TWO_DIGITS}[T ]{_TWO_DIGITS})"
# The notations that PostgreSQL parses identically under every DateStyle.
_POSTGRESQL_PATTERN = (
    f"^({_YEAR}(-[0-9][0-9]?-|/[0-9][0-9]?/)[0-9][0-9]?"
    f"|[0-9][0-9]?[ -]{_MONTH_NAME}[ -]{_YEAR}|{_MONTH_NAME} [0-9][0-9]?,? {_YEAR})"
    f"([t ][0-9][0-9]?:{_BELOW_60}(:{_BELOW_60}([.][0-9]{{1,6}})?)?( ?[ap]m)?"
    f"( ?(z|utc|gmt|[+-]{_OFFSET_HOUR}(:?{_BELOW_60}|:{_BELOW_60}:{_BELOW_60})?))?)?$"
)
# (pattern, replacement) pairs that convert other notations to those, applied in order.
_POSTGRESQL_REWRITES = (
    (f"^({_YEAR})({_TWO_DIGITS})({_TWO_DIGITS})", r"\1-\2-\3"),
    (f"{_ISO_HOUR}({_TWO_DIGITS})({_TWO_DIGITS})", r"\1:\2:\3"),
    (f"{_ISO_HOUR}({_TWO_DIGITS})(?!:)", r"\1:\2"),
    (f"{_ISO_HOUR}(?![0-9:])", r"\1:00"),
    (f"^({_YEAR})[.]([0-9]+)[.]", r"\1-\2-"),
    (f"^([0-9][0-9]?)[.]([0-9][0-9]?)[.]({_YEAR})(?![0-9])", r"\3-\2-\1"),
    # /predict truncates to microseconds, where PostgreSQL would round.
    (f"(:{_TWO_DIGITS})[.,]([0-9]{{1,6}})[0-9]*", r"\1.\2"),
)
# (GLOB patterns, the 1-based offsets of the year, month, day and time)
_SQLITE_NOTATIONS = (
    ([f"{_YEAR}{_TWO_DIGITS * 2}*"], (1, 5, 7, 9)),
    ([f"{_YEAR}[./]??[./]??{time}" for time in ("", "???:*")], (1, 6, 9, 11)),
    ([f"??.??.{_YEAR}{time}" for time in ("", "???:*")], (7, 4, 1, 11)),
)


def build_date_stages(column: str, name: str, dialect: SqlDialect) -> list[Stage]:
    """Build the nested select lists that parse `column`, innermost first, of up to three columns.

    The last has only the column `name`, which is the input of `build_date_parts`.
    """
    if dialect is POSTGRESQL:
        return [{name: _normalize_postgresql(column)}, {name: _parse_postgresql(name)}]
    time, zone = f"{name}_time", f"{name}_zone"
    return [
        {name: _normalize_sqlite(column)},
        _split_sqlite(name, time, zone),
        {name: _add_sqlite_time(name, time, zone)},
    ]


def build_date_parts(name: str, dialect: SqlDialect) -> tuple[str, str, str]:
    """Build the days since 1970, the weekday (0 is Monday) and the month (0 is January)."""
    if dialect is POSTGRESQL:
        return (
            f"(extract(EPOCH FROM {name}) * 1000000)::float8 / {MICROSECONDS_PER_DAY}",
            f"extract(ISODOW FROM {name})::int - 1",
            f"extract(MONTH FROM {name})::int - 1",
        )
    midnight = f"floor({name}) + {_UNIX_EPOCH_JULIAN_DAY}"
    return name, f"(strftime('%w', {midnight}) + 6) % 7", f"strftime('%m', {midnight}) - 1"


def build_typed_timestamp(column: str) -> str:
    """Build the UTC timestamp of a PostgreSQL date or timestamp column; NULL for other types."""
    text = _format_iso(column)
    return build_case(
        [
            (POSTGRESQL.has_type(column, "date", "timestamp"), f"{text}::timestamp"),
            (POSTGRESQL.has_type(column, "timestamptz"), _cast_to_utc(text)),
        ]
    )


def _format_iso(column: str) -> str:
    """Build the text of a PostgreSQL column, in ISO 8601 if it is a date or timestamp."""
    # JSON output is ISO 8601 under every DateStyle.
    return f'((to_jsonb({column}) #>> ARRAY[]::text[]) COLLATE "C")'


def _cast_to_utc(text: str) -> str:
    """Build the UTC timestamp of `text`, which includes a time zone."""
    return f"{text}::timestamptz AT TIME ZONE 'UTC'"


def _normalize_postgresql(column: str) -> str:
    """Build text that matches _POSTGRESQL_PATTERN; NULL if missing, and 'infinity' if invalid."""
    text = rewritten = POSTGRESQL.trim_text(_format_iso(column))
    for pattern, replacement in _POSTGRESQL_REWRITES:
        rewritten = (
            f"regexp_replace({rewritten}, '{pattern}', {POSTGRESQL.format_literal(replacement)})"
        )
    branches = [
        (f"{text} ~* '{_POSTGRESQL_PATTERN}'", text),
        (f"{column} IS NULL OR {POSTGRESQL.is_null_token(text)}", "NULL"),
        (f"{rewritten} ~* '{_POSTGRESQL_PATTERN}'", rewritten),
    ]
    return build_case(branches, default="'infinity'")


def _parse_postgresql(text: str) -> str:
    """Build the UTC timestamp of `text`, which is a result of `_normalize_postgresql`."""
    has_zone = f"{text} ~* ':[0-9.]+( ?[ap]m)? ?[zug+-]'"
    return build_case([(has_zone, _cast_to_utc(text))], default=f"{text}::timestamp")


def _normalize_sqlite(column: str) -> str:
    """Build the days since 1970 for SQLite's own notation, as a fast path; NULL if missing.

    Any other value becomes text, which starts with YYYY-MM-DD if it has a supported date.
    """
    raw = SQLITE.text_template.format(column)
    text = SQLITE.trim_text(raw)
    is_canonical = (
        f"length({raw}) IN (10, 19) AND {raw} >= '0001' "
        f"AND instr({_format_sqlite_datetime(raw)}, replace({raw}, 'T', ' ')) = 1"
    )
    branches = [
        (is_canonical, f"strftime('%s', {raw}) / 86400.0"),
        (f"{text} GLOB '????-*'", text),
        (SQLITE.is_null_token(text), "NULL"),
    ]
    branches += [
        (
            _match_any_glob(text, patterns),
            f"substr({text}, {year}, 4) || '-' || substr({text}, {month}, 2) || '-' || "
            f"substr({text}, {day}, 2) || substr({text}, {time})",
        )
        for patterns, (year, month, day, time) in _SQLITE_NOTATIONS
    ]
    return build_case(branches, default=text)


def _format_sqlite_datetime(text: str) -> str:
    """Build `text` as YYYY-MM-DD HH:MM:SS; NULL if SQLite cannot parse it."""
    # The modifier normalizes February 30, which then differs from `text`.
    return f"datetime({text}, '+0 days')"


def _split_sqlite(name: str, time: str, zone: str) -> Stage:
    """Build the stage that splits the column `name` into days since 1970, `time` and `zone`.

    If `name` is not text, it is unchanged and the other two are NULL.
    """
    is_text, day = SQLITE.has_type(name, "text"), f"substr({name}, 1, 10)"
    is_valid = f"{_format_sqlite_datetime(day)} = {day} || ' 00:00:00' AND {day} >= '0001'"
    days = f"julianday({day}) - {_UNIX_EPOCH_JULIAN_DAY}"
    suffix = f"ltrim(substr({name}, 12), '0123456789:.,')"
    return {
        name: build_case([(f"NOT {is_text}", name), (is_valid, days)], default=SQLITE.infinity),
        # The time includes its separator, so it is empty only for a date without a time.
        time: build_case(
            [(is_text, f"substr({name}, 11, length({name}) - 10 - length({suffix}))")]
        ),
        zone: build_case([(is_text, f"upper(ltrim({suffix}))")]),
    }


def _add_sqlite_time(days: str, time: str, zone: str) -> str:
    """Build the fractional days since 1970 in UTC; infinite if `time` or `zone` is invalid."""
    seconds = f"{_parse_sqlite_time(time)} - {_parse_sqlite_zone(zone)}"
    microseconds = f"{days} * {MICROSECONDS_PER_DAY} + round(({seconds}) * 1e6)"
    total = f"coalesce(({microseconds}) / {MICROSECONDS_PER_DAY}, {SQLITE.infinity})"
    return build_case([(f"{time} IS NULL", days)], default=total)


def _parse_sqlite_time(time: str) -> str:
    """Build the seconds since midnight; NULL if `time` is invalid."""
    hour = "[Tt ][0-2][0-9]"
    patterns = [
        f"{hour}{separator}{_BELOW_60}{seconds}"
        for separator in (":", "")
        for seconds in (f"{separator}{_BELOW_60}", f"{separator}{_BELOW_60}[.,][0-9]*", "")
    ]
    is_valid = (
        f"{_match_any_glob(time, [*patterns, hour])} AND {time} NOT GLOB '*[.,]*[^0-9]*' "
        f"AND rtrim(substr({time}, 2), ':0') <= '24'"
    )
    return build_case([(f"{time} = ''", 0), (is_valid, _count_sqlite_seconds(time))])


def _parse_sqlite_zone(zone: str) -> str:
    """Build the UTC offset in seconds; NULL if `zone` is invalid."""
    suffixes = (f":{_BELOW_60}", "", _BELOW_60, f":{_BELOW_60}:{_BELOW_60}")
    is_offset = _match_any_glob(zone, [f"[+-]{_OFFSET_HOUR}{suffix}" for suffix in suffixes])
    offset = f"(substr({zone}, 1, 1) || '1') * {_count_sqlite_seconds(zone)}"
    return build_case([(f"{zone} IN ('', 'Z', 'UTC', 'GMT')", 0), (is_offset, offset)])


def _count_sqlite_seconds(text: str) -> str:
    """Build the seconds in `text`: a sign or separator, followed by HH[:MM[:SS[.ffffff]]]."""
    digits = f"replace({text}, ':', '')"
    return (
        f"(substr({text}, 2, 2) * 3600 + substr({digits}, 4, 2) * 60 "
        f"+ replace(substr({digits}, 6, 9), ',', '.'))"
    )


def _match_any_glob(text: str, patterns: list[str]) -> str:
    """Build the condition that `text` matches one of the GLOB `patterns`."""
    return f"({' OR '.join(f"{text} GLOB '{pattern}'" for pattern in patterns)})"
