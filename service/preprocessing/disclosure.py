"""Disclosure control: feature metadata that reveals no training row to a `predict` API key."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from service.preprocessing.dates import format_epoch_days
from service.preprocessing.feature import Feature

MIN_DISCLOSURE_ROW_COUNT = 5


def get_disclosable_levels(feature: Feature) -> list[str]:
    """Return the levels or words known to occur in at least `MIN_DISCLOSURE_ROW_COUNT` rows."""
    if not feature.row_counts:
        return []
    pairs = zip(feature.levels, feature.row_counts, strict=True)
    return [level for level, row_count in pairs if row_count >= MIN_DISCLOSURE_ROW_COUNT]


def format_rounded_range(feature: Feature) -> str:
    """Format the training range, which must be known, rounded outward: `within 10 to 90`.

    Dates are rounded to years, and numbers to a multiple of the largest power of ten within the
    range's width.
    """
    assert feature.min is not None
    assert feature.max is not None
    if feature.type == "date":
        return (
            f"within the years {format_epoch_days(feature.min)[:4]} "
            f"to {format_epoch_days(feature.max)[:4]}"
        )
    minimum, maximum = Decimal(str(feature.min)), Decimal(str(feature.max))
    step = Decimal(1).scaleb((maximum - minimum or maximum).adjusted())
    lower, upper = minimum.quantize(step, ROUND_FLOOR), maximum.quantize(step, ROUND_CEILING)
    return f"within {float(lower):.15g} to {float(upper):.15g}"
