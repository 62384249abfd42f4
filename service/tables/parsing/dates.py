"""Parsing of dates in common formats, with an optional time and time zone."""

import re
from collections.abc import Sequence

import polars as pl

from service.tables.options import build_invalid_option_error
from service.tables.parsing.cells import map_distinct

DATETIME = pl.Datetime("us")

_DATE_PATTERN = (
    r"[0-9]{4}[-./][0-9]{1,2}[-./][0-9]{1,2}"
    r"|[0-9]{1,2}(?:[-/]|\. ?)[0-9]{1,2}(?:[-/]|\. ?)[0-9]{4}"
    r"|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}|[0-9]{2}\.[0-9]{2}\.[0-9]{2}"
    r"|(?:[0-9]{1,2}[-./ ]+[a-z]{3,9}|[a-z]{3,9}[-. ]+[0-9]{1,2})[-./, ]+(?:[0-9]{4}|[0-9]{2})"
)
_TIME_PATTERN = (
    r"(?<hour>[01]?[0-9]|2[0-3]):(?<minute>[0-5][0-9])(?::(?<second>[0-5][0-9](?:\.[0-9]+)?))?"
    r" ?(?<meridiem>[ap]m)?"
    r" ?(?:z|utc|gmt|(?<sign>[+-])(?<zone>[0-9]{2}):?(?<zone_minute>[0-9]{2})?)?"
)
DATETIME_PATTERN = rf"(?i-u)^(?<day>{_DATE_PATTERN})(?:(?:t|,? +){_TIME_PATTERN})?$"
# polars accepts a format with no directive, or an unknown one, and then matches nothing.
_STRPTIME_FORMAT_PATTERN = re.compile(
    r"[^%]*(%[-_0:#.369]{0,3}[aAbBCdDefFGgHhIjklmMpPrRsSTuUVwWyYzZ%][^%]*)+"
)


def parse_dates(text: pl.Series, day_first: bool, date_format: str | None) -> pl.Series:
    """Parse `text` to datetimes, with null for each cell that is not a date.

    Times with a zone are converted to UTC. `day_first` decides cases such as 01/02/2024.
    `date_format`, if set, is tried before the built-in formats. If it has both `%d` and `%m`, their
    order overrides `day_first`.
    """
    return parse_dates_in_orders(text, [day_first], date_format)[0]


def parse_dates_in_orders(
    text: pl.Series, day_first_flags: Sequence[bool], date_format: str | None
) -> list[pl.Series]:
    """Return the result of `parse_dates` for each of `day_first_flags`, matching the regex once."""
    parts = text.str.extract_groups(DATETIME_PATTERN).struct.unnest()
    if date_format and "%d" in date_format and "%m" in date_format:
        day_first_flags = [date_format.index("%d") < date_format.index("%m")] * len(day_first_flags)
    times = parts.select(_build_time_expression()).to_series()
    results = [_parse_date_part(parts["day"], day_first) + times for day_first in day_first_flags]
    return (
        list(map(parse_with_format(text, date_format).fill_null, results))
        if date_format
        else results
    )


def parse_with_format(text: pl.Series, date_format: str) -> pl.Series:
    """Parse `text` with the strptime format `date_format`, with null where it does not match.

    Raise InvalidInputError if `date_format` is invalid.
    """
    try:
        if not _STRPTIME_FORMAT_PATTERN.fullmatch(date_format):
            raise ValueError(date_format)
        datetimes = text.str.to_datetime(date_format.replace(".%f", "%.f"), strict=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError) as error:
        raise build_invalid_option_error(
            "date_format", date_format, "a pattern such as '%d/%m/%Y'"
        ) from error
    datetimes = datetimes.dt.replace_time_zone(None).cast(DATETIME)
    # %Y also accepts the 24 of 31/01/24, as the year 24.
    return datetimes.set(datetimes.dt.year().fill_null(0) < 100, None)


def _parse_date_part(days: pl.Series, day_first: bool) -> pl.Series:
    """Parse the date strings `days`, which have no time, to datetimes at midnight."""

    def parse_distinct(distinct_days: pl.Series) -> pl.Series:
        return (
            distinct_days.to_frame()
            .select(_build_date_expression(day_first).cast(DATETIME))
            .to_series()
        )

    return map_distinct(days, parse_distinct)


def _build_date_expression(day_first: bool) -> pl.Expr:
    """Build the expression that parses the column `day` in each supported field order."""
    raw_day = pl.col("day")
    day = raw_day.str.replace_all(r"[-./, ]+", "-").str.replace(r"(?i)sept-", "sep-")
    year_first = day.str.contains(r"^[0-9]{4}")
    # As in POSIX, 69 to 99 are in the twentieth century.
    with_full_year = day.str.replace(r"-(69|[7-9][0-9])$", "-19$1").str.replace(
        r"-([0-9]{2})$", "-20$1"
    )
    # Locales that separate the fields with periods always put the day first.
    starts_with_day = raw_day.str.contains(".", literal=True) | day_first

    def parse_where(condition: pl.Expr, text: pl.Expr, pattern: str) -> pl.Expr:
        return pl.when(condition).then(text).str.to_date(pattern, strict=False)

    has_letters = day.str.contains("[a-zA-Z]")
    return pl.coalesce(
        parse_where(year_first, day, "%Y-%m-%d"),
        parse_where(~year_first & starts_with_day, with_full_year, "%d-%m-%Y"),
        parse_where(~year_first & ~starts_with_day, with_full_year, "%m-%d-%Y"),
        parse_where(has_letters, with_full_year, "%d-%B-%Y"),
        parse_where(has_letters, with_full_year, "%B-%d-%Y"),
    )


def _build_time_expression() -> pl.Expr:
    """Build the expression for the time of day, as a duration since midnight UTC.

    It reads one column per named group of _TIME_PATTERN. A date without a time gives 0.
    """

    def get_group(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64).fill_null(0)

    meridiem = pl.col("meridiem").str.to_lowercase()
    hour = (
        pl.when(meridiem.is_null())
        .then(get_group("hour"))
        .otherwise(get_group("hour") % 12 + (meridiem == "pm") * 12)
    )
    offset_sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    offset_minutes = (get_group("zone") * 60 + get_group("zone_minute")) * offset_sign
    seconds = (hour * 60 + get_group("minute") - offset_minutes) * 60 + get_group("second")
    return pl.duration(microseconds=(seconds * 1e6).round().cast(pl.Int64))
