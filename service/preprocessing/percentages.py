"""Percentages, which are written in two units: 13.39 (`percent`) and 0.1339 (`fraction`).

A plain value is one that has no percent sign, so its unit is not stated.
"""

import math
from dataclasses import dataclass

import numpy as np

from service.errors import ApiWarning, InvalidInputError, format_value
from service.glm.arrays import FloatArray
from service.preprocessing.disclosure import format_rounded_range
from service.preprocessing.feature import Feature, parse_number
from service.tables.profile import ColumnProfile, Unit

# New values may plausibly reach this multiple of the largest training magnitude.
MAX_MAGNITUDE_RATIO = 3
# A feature with no unit probably holds fractions up to the first training magnitude, and almost
# certainly holds percent above the second.
MAX_LIKELY_FRACTION, MAX_PLAUSIBLE_FRACTION = 1.5, 5

_OTHER_UNIT: dict[Unit, Unit] = {"percent": "fraction", "fraction": "percent"}
_FACTOR_TO_OTHER_UNIT: dict[Unit, float] = {"percent": 0.01, "fraction": 100}
UNIT_EXAMPLES: dict[Unit, str] = {"percent": "12.5% is 12.5", "fraction": "12.5% is 0.125"}


@dataclass(frozen=True)
class ValueSummary:
    """The range and mean of the values present in a column. Summaries of batches can be added."""

    count: int = 0
    mean: float = 0
    min: float = math.inf
    max: float = -math.inf

    @staticmethod
    def from_values(values: FloatArray) -> ValueSummary:
        """Summarize the `values` that are not NaN."""
        present = values[~np.isnan(values)]
        if not present.size:
            return ValueSummary()
        mean = float((present / present.size).sum())
        return ValueSummary(
            count=present.size, mean=mean, min=float(present.min()), max=float(present.max())
        )

    @staticmethod
    def from_column(column: ColumnProfile) -> ValueSummary:
        """Summarize a column from its profile. `count` is 1, or 0 if it has no statistics."""
        if column.mean is None or column.min is None or column.max is None:
            return ValueSummary()
        return ValueSummary(count=1, mean=column.mean, min=column.min, max=column.max)

    def __add__(self, other: ValueSummary) -> ValueSummary:
        count = self.count + other.count
        mean = sum(
            summary.mean * (summary.count / count) for summary in (self, other) if summary.count
        )
        return ValueSummary(
            count=count, mean=mean, min=min(self.min, other.min), max=max(self.max, other.max)
        )

    @property
    def magnitude(self) -> float:
        """The largest absolute value, or 0 if there are no values."""
        return max(self.max, -self.min, 0)


def is_percent_text(value: object) -> bool:
    """Return whether `value` is a string or bytes that ends with a percent sign."""
    if isinstance(value, bytes):
        return value.rstrip().endswith(b"%")
    return isinstance(value, str) and value.rstrip().endswith("%")


def parse_percentage(feature: Feature, value: object) -> float | None:
    """Convert text such as `12.5%` to a number in the unit of `feature`.

    Return None if `feature` has no unit, or `value` is not a number with a percent sign.
    """
    if feature.unit is None or not isinstance(value, str) or not is_percent_text(value):
        return None
    number = parse_number(value.rstrip().removesuffix("%"))
    return None if number is None else number * _get_conversion_factor("percent", feature.unit)


def get_plausible_magnitudes(feature: Feature) -> tuple[float, float]:
    """Return the (min, max) absolute value that is consistent with `feature.unit`.

    A plain value outside this interval may be a fraction instead of percent, or the reverse.
    """
    magnitude = _get_training_magnitude(feature)
    if not magnitude or feature.unit is None:
        return 0, math.inf
    if feature.unit == "percent":
        return math.nextafter(_get_max_fraction(magnitude), math.inf), math.inf
    return 0, MAX_MAGNITUDE_RATIO * magnitude


def describe_unit_ambiguity(feature: Feature, values: ValueSummary) -> str | None:
    """Describe why the plain `values` seem not to be in the unit of `feature`, or return None."""
    if feature.unit is None or not _suggests_other_unit(feature, feature.unit, values):
        return None
    return (
        f"{format_value(feature.name)} was trained on percentages where "
        f"{UNIT_EXAMPLES[feature.unit]} ({format_rounded_range(feature)}), but its plain values "
        f"({values.min:.6g} to {values.max:.6g}) suggest that "
        f"{UNIT_EXAMPLES[_OTHER_UNIT[feature.unit]]}."
    )


def check_unambiguous_unit(feature: Feature, values: ValueSummary, remedy: str) -> None:
    """Raise InvalidInputError if the plain `values` seem not to be in the unit of `feature`.

    In the message, `remedy` precedes the names of the read options that state the unit.
    """
    if ambiguity := describe_unit_ambiguity(feature, values):
        raise InvalidInputError(
            "ambiguous_percentage",
            f"{ambiguity} {remedy} fraction_columns={feature.name} if {UNIT_EXAMPLES['fraction']}, "
            f"or percent_columns={feature.name} if {UNIT_EXAMPLES['percent']}.",
        )


def resolve_unit_factor(
    feature: Feature, unit: Unit, values: ValueSummary
) -> tuple[float, ApiWarning | None]:
    """Return the factor that converts `values` from `unit` to that of `feature`, and a warning.

    If `feature` has no unit, it is inferred from the training range. The warning is None unless
    that inference converts the values or is ambiguous.
    """
    if feature.unit is not None:
        return _get_conversion_factor(unit, feature.unit), None
    if not (magnitude := _get_training_magnitude(feature)) or not values.magnitude:
        return 1, None
    other_unit = _OTHER_UNIT[unit]
    is_other_likely = (magnitude <= MAX_LIKELY_FRACTION) == (other_unit == "fraction")
    is_other_suggested = _suggests_other_unit(feature, other_unit, values)
    if not (is_other_likely or is_other_suggested):
        return 1, None
    # Small fractions are plausible for a feature whose fractions range from 0 to slightly above 1.
    may_be_small_fractions = (
        unit == "fraction"
        and magnitude <= MAX_PLAUSIBLE_FRACTION
        and values.magnitude >= (feature.min or 0)
    )
    finding = (
        f"{format_value(feature.name)} contains percentages, and the model does not record their "
        "unit."
    )
    if is_other_likely and is_other_suggested and not may_be_small_fractions:
        message = f"{finding} To match its training values, {UNIT_EXAMPLES[other_unit]}."
        return _FACTOR_TO_OTHER_UNIT[unit], ApiWarning("percentage_converted", message)
    message = (
        f"{finding} They are read so that {UNIT_EXAMPLES[unit]}. If {UNIT_EXAMPLES[other_unit]} in "
        "training, write them as plain numbers on that scale."
    )
    return 1, ApiWarning("ambiguous_percentage", message)


def _get_conversion_factor(source: Unit, target: Unit) -> float:
    """Return the multiplier that converts a value from `source` to `target`."""
    return 1 if source == target else _FACTOR_TO_OTHER_UNIT[source]


def _get_training_magnitude(feature: Feature) -> float:
    """Return the largest magnitude in training, or 0 if the range is unknown."""
    return max(abs(feature.min or 0), abs(feature.max or 0))


def _get_max_fraction(percent_magnitude: float) -> float:
    """Return the largest value that looks like a fraction, for a feature trained in percent.

    `percent_magnitude` is the feature's largest absolute value in training.
    """
    return min(MAX_MAGNITUDE_RATIO * percent_magnitude, max(percent_magnitude, 100)) / 100


def _suggests_other_unit(feature: Feature, unit: Unit, values: ValueSummary) -> bool:
    """Return whether `values` seem to be off by a factor of 100, if `feature` is in `unit`."""
    magnitude = _get_training_magnitude(feature)
    if unit == "percent":
        return 0 < values.magnitude <= _get_max_fraction(magnitude)
    # For robustness to one outlier, use the mean, or both extremes if the values span 0.
    typical = max(abs(values.mean), min(values.max, -values.min))
    return MAX_MAGNITUDE_RATIO * magnitude < typical <= 100 * MAX_MAGNITUDE_RATIO * magnitude
