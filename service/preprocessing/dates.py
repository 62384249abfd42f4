"""Date features: ISO 8601 parsing, and encoding as a trend, a weekday and a month."""

from datetime import UTC, date, datetime, timedelta

import numpy as np

from service.errors import InvalidInputError, format_value
from service.glm.arrays import FloatArray, IntArray
from service.names import NULL_TOKENS, normalize_name

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
MICROSECONDS_PER_DAY = 86_400_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_WEEKDAY = _EPOCH.weekday()


def parse_epoch_days(value: object, column: str, row_number: int) -> float:
    """Return the days since 1970-01-01 of the ISO date `value`, or NaN if it is missing.

    A time without a zone is in UTC. An invalid date raises InvalidInputError, which names `column`
    and `row_number`.
    """
    if value is None or (isinstance(value, str) and normalize_name(value) in NULL_TOKENS):
        return np.nan
    try:
        timestamp = datetime.fromisoformat(value.strip())  # type: ignore[attr-defined]
    except AttributeError, ValueError:
        raise InvalidInputError(
            "invalid_value",
            f"Row {row_number} of {format_value(column)} contains {format_value(value)}, which is "
            "not an ISO date such as 2024-01-31 or 2024-01-31T09:30:00Z.",
        ) from None
    elapsed = timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - _EPOCH
    return float(elapsed // timedelta(microseconds=1)) / MICROSECONDS_PER_DAY


def format_epoch_days(days: float) -> str:
    """Return the ISO date that is `days` after 1970-01-01, clipped to the years 1 to 9999."""
    ordinal = np.clip(_EPOCH.toordinal() + days, 1, date.max.toordinal())
    return date.fromordinal(int(ordinal)).isoformat()


def compute_calendar_codes(days: FloatArray) -> IntArray:
    """Return the weekday and month codes of `days` since 1970, with shape (2, rows).

    Monday and January are 0. NaN gets the missing code: 7 for the weekday and 12 for the month.
    """
    is_missing = np.isnan(days)
    day_numbers = np.floor(np.where(is_missing, 0, days)).astype(np.int64)
    months = day_numbers.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    level_counts = np.array([[len(WEEKDAYS)], [len(MONTHS)]])
    return np.where(
        is_missing, level_counts, np.stack([day_numbers + _EPOCH_WEEKDAY, months]) % level_counts
    )
