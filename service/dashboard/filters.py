"""Jinja filters that format numbers, timestamps and user text. None is shown as a dash."""

import math
from collections.abc import Callable
from datetime import datetime
from typing import Any

import orjson

from service.errors import pluralize
from service.names import Scalar, format_scalar

PLACEHOLDER = "–"


def format_number(value: float | None, digits: int = 4) -> str:
    """Format `value` with `digits` significant digits, but keep all integer digits below 1e15."""
    if value is None or not math.isfinite(value):
        return PLACEHOLDER
    is_large = 10 ** (digits - 1) <= abs(value) < 1e15
    return format(value, ",.0f" if is_large else f".{digits}g").replace("-", "−")


def format_fixed(value: float | None) -> str:
    """Format `value` with three decimals to align a column, or as `format_number` from 1,000."""
    return format_number(value) if value is None or abs(value) >= 1000 else f"{value:.3f}"


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage with one decimal."""
    return PLACEHOLDER if fraction is None else f"{fraction:.1%}"


def format_odds_ratio(ratio: float | None) -> str:
    """Format an odds ratio, with four decimals if it is between 1/e² and e²."""
    is_near_one = ratio is not None and math.exp(-2) < ratio < math.exp(2)
    return f"{ratio:.4f}" if is_near_one else format_number(ratio)


def format_odds_change(log_odds: float) -> str:
    """Describe a change of `log_odds` as a change of the odds, such as "12% higher"."""
    direction = "higher" if log_odds > 0 else "lower"
    if abs(log_odds) > math.log(1e6):
        return f"over a million times {direction}"
    if abs(log_odds) > math.log(2):
        return f"{format_number(math.exp(abs(log_odds)), 2)} times {direction}"
    return (
        f"{format_number(abs(math.expm1(log_odds)) * 100, 2)}% {direction}"
        if log_odds
        else "the same"
    )


def format_timestamp(rfc3339: str) -> str:
    """Format an RFC 3339 timestamp in UTC as "9 Jan 2027, 21:05 UTC"."""
    timestamp = datetime.fromisoformat(rfc3339)
    return f"{timestamp.day} {timestamp:%b %Y, %H:%M} UTC"


def format_text(value: Scalar | None, max_length: int = 80) -> str:
    """Format a user-supplied name or value, truncated to `max_length` characters."""
    text = PLACEHOLDER if value is None else format_scalar(value)
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def format_option(value: Any) -> str:
    """Format a training option: a float with `format_number`, and a list or a dict as JSON."""
    if isinstance(value, float):
        return format_number(value)
    return format_text(orjson.dumps(value).decode() if isinstance(value, list | dict) else value)


FILTERS: dict[str, Callable[..., str]] = {
    "format_number": format_number,
    "format_fixed": format_fixed,
    "format_percent": format_percent,
    "format_timestamp": format_timestamp,
    "format_odds_change": format_odds_change,
    "format_odds_ratio": format_odds_ratio,
    "format_option": format_option,
    "format_text": format_text,
    "pluralize": pluralize,
}
