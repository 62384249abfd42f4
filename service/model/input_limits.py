"""The plausible range of each input of a model, derived from its training statistics."""

import numpy as np

from service.glm.arrays import BoolArray, FloatArray, IntArray
from service.preprocessing.encoding import Encoding
from service.preprocessing.inputs import FeatureArrays
from service.preprocessing.percentages import get_plausible_magnitudes
from service.tables.ranges import compute_far_bounds

# Without a stored range, the bounds are this many standard deviations from the mean. The number
# grows with the coefficient of variation, which is large for a skewed column.
MIN_DEVIATIONS, MAX_DEVIATIONS = 20, 60
# A non-negative column whose upper tail is this many times its lower one is bounded at 0.
SKEWED_TAIL_RATIO = 2.5
# A value this many times smaller than every training value indicates a change of unit.
UNIT_RATIO = 10
DAYS_PER_YEAR = 365.25
MIN_YEARS_BEFORE, MIN_YEARS_AFTER = 30, 50
# The minimum row count for the checks that apply to a whole column.
MIN_COLUMN_ROWS = 5
SCREENED_ROW_COUNT = 16


class InputLimits:
    """Limits for `features`: the numbers and dates, which come first in `FeatureArrays.numbers`.

    A value is out of range if it is below `lower`, above `upper`, or nonzero with a magnitude below
    `min_magnitudes`. A whole column is out of range if all its magnitudes are below
    `min_column_magnitudes`. Each of these arrays has the shape (features, 1).
    """

    @np.errstate(all="ignore")
    def __init__(self, encoding: Encoding) -> None:
        self.layout = layout = encoding.layout
        self.features = features = (*layout.get_features("number"), *layout.get_features("date"))
        terms = slice(1, 1 + len(features))
        self.means, self.deviations = encoding.means[terms, None], encoding.scales[terms, None]
        self.lower, self.upper, self.min_magnitudes = self._compute_bounds()
        mean_magnitudes = np.abs(self.means)
        is_concentrated = (self.deviations <= 1.5 * mean_magnitudes) & ~self._get_date_mask()
        self.min_column_magnitudes = np.where(
            is_concentrated, mean_magnitudes / (2 * UNIT_RATIO), 0
        )
        self.missing_rates = encoding.missing_rates
        self.percentage_indices = [index for index, feature in enumerate(features) if feature.unit]
        self._allows_missing = np.array([feature.has_missing for feature in features], bool)[
            :, None
        ]

        self._allows_zero = (self.lower <= 0) & (self.upper >= 0)
        self._fast_lower, self._fast_upper = self._compute_fast_bounds()
        self.missing_codes = layout.unknown_codes - 1
        has_missing = np.array([feature.has_missing for feature in layout.categories], bool)[
            :, None
        ]
        self._max_codes = np.where(has_missing, self.missing_codes, self.missing_codes - 1)
        self._has_pixels = len(layout.numbers) > len(features)

    def is_warning_free(self, inputs: FeatureArrays) -> bool:
        """Return True only if `InputMonitor` would report no warning for the dense `inputs`.

        This is a fast, conservative check: False does not imply a warning.
        """
        numbers, codes, token_counts = inputs
        if codes.size and np.count_nonzero(codes > self._max_codes):
            return False
        if token_counts and any(counts.missing_mask.any() for counts in token_counts):
            return False
        if self._has_pixels:
            numbers = numbers[: len(self.features)]
        if codes.shape[1] >= MIN_COLUMN_ROWS and not self._are_columns_warning_free(numbers, codes):
            return False
        is_plausible = self.contains(numbers, numbers)
        if np.count_nonzero(is_plausible) == numbers.size:
            return True
        is_plausible |= np.isnan(numbers) & self._allows_missing
        if np.count_nonzero(is_plausible) == numbers.size:
            return True
        is_plausible |= (numbers == 0) & self._allows_zero
        return bool(np.count_nonzero(is_plausible) == numbers.size)

    def contains(self, minimums: FloatArray, maximums: FloatArray) -> BoolArray:
        """Return True where all values from `minimums` to `maximums` are certainly plausible.

        The arguments have one row per feature, and the result has their shape. NaN gives False.
        """
        return (minimums >= self._fast_lower) & (maximums <= self._fast_upper)

    def find_out_of_range(self, values: FloatArray, index: int) -> BoolArray:
        """Return a mask of the `values` that are out of range for `features[index]`."""
        is_tiny = (np.abs(values) < self.min_magnitudes[index]) & (values != 0)
        is_outside: BoolArray = (
            (values < self.lower[index]) | (values > self.upper[index]) | is_tiny
        )
        return is_outside

    def _are_columns_warning_free(self, numbers: FloatArray, codes: IntArray) -> bool:
        """Return True only if no column is all missing, or all below `min_column_magnitudes`."""
        if codes.size and np.count_nonzero(codes[:, :1] == self.missing_codes):
            return False
        # A column passes if it has one plausible value, so the first rows usually suffice.
        for rows in (numbers[:, :SCREENED_ROW_COUNT], numbers):
            magnitudes = np.fmax.reduce(np.abs(rows), axis=1, keepdims=True)
            if np.count_nonzero(magnitudes >= self.min_column_magnitudes) == len(magnitudes):
                return True
        return False

    def _get_date_mask(self) -> BoolArray:
        """Return which of `features` are dates, with shape (features, 1)."""
        return np.array([feature.type == "date" for feature in self.features], bool)[:, None]

    def _compute_fast_bounds(self) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper bounds for `contains`, each with shape (features, 1).

        No value between them is out of range or suggests the other percentage unit.
        """
        magnitudes = np.array(list(map(get_plausible_magnitudes, self.features))).reshape(-1, 2)
        smallest, largest = np.maximum(self.min_magnitudes, magnitudes[:, :1]), magnitudes[:, 1:]
        # If small magnitudes are implausible, the interval is on the mean's side of 0.
        lower = np.where((smallest > 0) & (self.means > 0), smallest, -largest)
        upper = np.where((smallest > 0) & (self.means <= 0), -smallest, largest)
        return np.maximum(lower, self.lower), np.minimum(upper, self.upper)

    def _compute_bounds(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the values of `lower`, `upper` and `min_magnitudes`."""
        means, deviations = self.means, self.deviations
        ranges = np.array([(feature.min, feature.max) for feature in self.features], float).reshape(
            -1, 2
        )
        minimums, maximums = ranges[:, :1], ranges[:, 1:]
        lower, upper, min_magnitudes = np.where(
            np.isnan(minimums),
            _estimate_bounds(means, deviations),
            _compute_bounds_from_ranges(minimums, maximums, means, deviations),
        )
        is_date = self._get_date_mask()
        earliest = np.fmin(minimums, means) - MIN_YEARS_BEFORE * DAYS_PER_YEAR
        latest = np.fmax(maximums, means) + MIN_YEARS_AFTER * DAYS_PER_YEAR
        # A constant feature has no effect, and a model with a provided θ has no statistics.
        has_no_statistics = np.isnan(minimums) & (means == 0) & (deviations == 1)
        is_unbounded = (minimums == maximums) | has_no_statistics
        return (
            np.select([is_unbounded, is_date], [-np.inf, np.minimum(lower, earliest)], lower),
            np.select([is_unbounded, is_date], [np.inf, np.maximum(upper, latest)], upper),
            np.where(is_unbounded | is_date, 0, min_magnitudes),
        )


def _compute_bounds_from_ranges(
    minimums: FloatArray, maximums: FloatArray, means: FloatArray, deviations: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the lower bounds, upper bounds and smallest plausible nonzero absolute values."""
    lower, upper = compute_far_bounds(minimums, maximums, means, deviations)
    is_skewed = maximums - means >= SKEWED_TAIL_RATIO * (means - minimums)
    lower = np.where(is_skewed & (minimums >= 0), np.maximum(lower, 0), lower)
    distances_from_zero = np.maximum(minimums, -maximums).clip(min=0)
    # The closer a range comes to 0, relative to its mean, the more plausible a smaller value is.
    damping = np.fmin(UNIT_RATIO * distances_from_zero / np.abs(means), 1) ** 2
    return lower, upper, damping * distances_from_zero / UNIT_RATIO


def _estimate_bounds(
    means: FloatArray, deviations: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the lower bounds, upper bounds and minimum magnitudes for unknown training ranges."""
    multiples = np.fmin(MIN_DEVIATIONS * np.fmax((deviations / means) ** 2, 1), MAX_DEVIATIONS)
    margins = multiples * deviations
    # The 1 of a rare 0/1 flag is any number of standard deviations from the mean.
    is_flag = np.isclose(deviations**2, means * (1 - means), atol=0)
    lower = np.minimum(means - margins, np.where(is_flag, 0, np.inf))
    upper = np.maximum(means + margins, np.where(is_flag, 1, -np.inf))
    may_be_percentage = (means > 1) & (means <= 100) & (means >= 3 * deviations)
    return lower, upper, np.where(may_be_percentage, np.minimum(means / 30, 1), 0)
