"""Checks of prediction inputs against the training data: errors, and warnings across batches."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from service.errors import ApiWarning, InvalidInputError, format_value, format_values, pluralize
from service.glm.arrays import FloatArray
from service.model.input_limits import MIN_COLUMN_ROWS, InputLimits
from service.preprocessing.dates import format_epoch_days
from service.preprocessing.disclosure import (
    MIN_DISCLOSURE_ROW_COUNT,
    format_rounded_range,
    get_disclosable_levels,
)
from service.preprocessing.feature import Feature
from service.preprocessing.inputs import FeatureArrays, RowNumbers
from service.preprocessing.layout import FeatureLayout
from service.preprocessing.percentages import ValueSummary, describe_unit_ambiguity, is_percent_text

MAX_EXAMPLE_VALUES = 3
# An all-missing column gives a warning if it is less likely than this at the training missing rate.
MAX_FALSE_ALARM_PROBABILITY = 1e-6

type ValueGetter = Callable[[str, int], object]


def check_no_missing_values(
    layout: FeatureLayout, inputs: FeatureArrays, row_numbers: RowNumbers
) -> None:
    """Raise InvalidInputError for the first row of `inputs` that has a missing value.

    `row_numbers` has the number of each row, for the error message.
    """
    if (
        not layout.categories
        and not layout.texts
        and not np.count_nonzero(np.isnan(inputs.numbers))
    ):
        return
    missing_codes = np.array([feature.missing_code for feature in layout.categories])[:, None]
    is_missing = np.vstack(
        [
            np.isnan(inputs.numbers),
            inputs.codes == missing_codes,
            *(token_counts.missing_mask for token_counts in inputs.token_counts),
        ]
    )
    if is_missing.any():
        row_index, expanded_index = np.argwhere(is_missing.T)[0].tolist()
        name = layout.features[layout.source_feature_indices[expanded_index]].name
        raise InvalidInputError(
            "missing_value",
            f"Row {row_numbers[row_index]} has no value for {format_value(name)}, and this model "
            "rejects missing values. Provide a value, or retrain with missing: impute.",
        )


class UnknownLevelCounter:
    """Counts the values of each category that match none of its levels, across batches."""

    def __init__(self, layout: FeatureLayout, *, reject_unknown: bool) -> None:
        self._layout = layout
        self._reject_unknown = reject_unknown
        self._counts_and_examples: dict[str, tuple[int, list[object]]] = {}

    def update(
        self, inputs: FeatureArrays, get_value: ValueGetter, row_numbers: RowNumbers
    ) -> None:
        """Count the unknown values in one batch, or raise InvalidInputError if they are rejected.

        `get_value(feature_name, row_index)` returns a raw value of the batch. `row_numbers` has the
        number of each row, for the error message.
        """
        is_unknown = inputs.codes == self._layout.unknown_codes
        for index in np.flatnonzero(is_unknown.any(axis=1)):
            feature, rows = self._layout.categories[index], np.flatnonzero(is_unknown[index])
            examples = [get_value(feature.name, row) for row in rows[:MAX_EXAMPLE_VALUES].tolist()]
            if self._reject_unknown:
                raise InvalidInputError(
                    "unknown_category",
                    f"Row {row_numbers[rows.item(0)]} of {format_value(feature.name)} contains "
                    f"{format_value(examples[0])}, a level that was not seen in training. "
                    f"{_describe_levels(feature)}",
                )
            previous_count, examples = self._counts_and_examples.get(feature.name, (0, examples))
            self._counts_and_examples[feature.name] = previous_count + len(rows), examples

    def get_warnings(self) -> list[ApiWarning]:
        """Return one `unknown_category` warning per feature that had unknown values."""
        return [
            ApiWarning(
                "unknown_category",
                f"In {pluralize(row_count, 'row')}, {format_value(name)} has a level that was not "
                f"seen in training ({format_values(dict.fromkeys(examples))}). Such values are "
                "scored as the training mean.",
            )
            for name, (row_count, examples) in self._counts_and_examples.items()
        ]


def _describe_levels(feature: Feature) -> str:
    """Return a sentence that lists the levels of `feature` that a `predict` API key may see."""
    levels = get_disclosable_levels(feature)
    if not levels:
        return "A train key can list its levels with GET /models/{ref}."
    if len(levels) == len(feature.levels):
        return f"Its levels are {format_values(levels)}."
    return (
        f"Its levels with at least {MIN_DISCLOSURE_ROW_COUNT} training rows "
        f"are {format_values(levels)}."
    )


class InputMonitor:
    """Counts unknown levels, out-of-range values and unexpected missing values across batches.

    `check_percentages` is False if the reader has already resolved the unit of each column.
    """

    def __init__(
        self, limits: InputLimits, *, reject_unknown: bool, check_percentages: bool
    ) -> None:
        self._limits = limits
        self._unknown_levels = UnknownLevelCounter(limits.layout, reject_unknown=reject_unknown)
        self._percentage_indices = limits.percentage_indices if check_percentages else []
        self._row_count = 0
        self._missing_counts: Counter[str] = Counter()
        # These are keyed by the index in `limits.features`.
        self._out_of_range_counts: Counter[int] = Counter()
        self._first_out_of_range: dict[int, tuple[int, float]] = {}
        self._small_counts: Counter[int] = Counter()
        self._plain_values: dict[int, ValueSummary] = defaultdict(ValueSummary)
        self._max_magnitudes = np.zeros((len(limits.features), 1))

    def update(
        self, inputs: FeatureArrays, get_value: ValueGetter, row_numbers: RowNumbers
    ) -> None:
        """Add one batch to the counts. The parameters are those of `UnknownLevelCounter.update`."""
        if not inputs.row_count:
            return
        self._row_count += inputs.row_count
        layout = self._limits.layout
        if layout.categories:
            self._unknown_levels.update(inputs, get_value, row_numbers)
            missing_counts = (inputs.codes == self._limits.missing_codes).sum(axis=1).tolist()
            # The weekdays and months of dates follow the categories, and are not counted again.
            for feature, missing_count in zip(
                layout.get_features("category"), missing_counts, strict=False
            ):
                self._missing_counts[feature.name] += missing_count
        for feature, token_counts in zip(layout.texts, inputs.token_counts, strict=True):
            self._missing_counts[feature.name] += int(np.count_nonzero(token_counts.missing_mask))
        self._add_numbers(inputs, row_numbers)
        for index in self._percentage_indices:
            self._add_plain_values(index, _get_values(inputs, index), get_value)

    def get_warnings(self) -> list[ApiWarning]:
        """Return the warnings for all batches so far."""
        return [
            *self._unknown_levels.get_warnings(),
            *self._get_percentage_warnings(),
            *self._get_range_warnings(),
            *self._get_missing_warnings(),
        ]

    def _add_numbers(self, inputs: FeatureArrays, row_numbers: RowNumbers) -> None:
        """Update the missing, out-of-range and small value counts of the numbers and dates.

        A feature is skipped if its minimum and maximum in `inputs` are plausible.
        """
        limits = self._limits
        if inputs.is_sparse:
            inputs = inputs._replace(numbers=cast(Any, inputs.numbers).tocsr())
        minimums, maximums = _compute_extremes(inputs, len(limits.features))
        magnitudes = np.maximum(maximums, -minimums)
        np.fmax(self._max_magnitudes, magnitudes, out=self._max_magnitudes)
        is_plausible = limits.contains(minimums, maximums)
        is_plausible &= magnitudes >= limits.min_column_magnitudes
        for index in np.flatnonzero(~is_plausible).tolist():
            values = _get_values(inputs, index)
            missing_count = int(np.count_nonzero(np.isnan(values)))
            self._missing_counts[limits.features[index].name] += missing_count
            self._small_counts[index] += int(np.count_nonzero(values)) - missing_count
            self._max_magnitudes[index] = np.fmax.reduce(
                np.abs(values), initial=self._max_magnitudes.item(index)
            )
            rows = np.flatnonzero(limits.find_out_of_range(values, index))
            if rows.size:
                self._out_of_range_counts[index] += rows.size
                first_occurrence = int(row_numbers[rows.item(0)]), values.item(rows.item(0))
                self._first_out_of_range.setdefault(index, first_occurrence)

    def _add_plain_values(self, index: int, values: FloatArray, get_value: ValueGetter) -> None:
        """Accumulate the nonzero `values` of the feature at `index` that had no percent sign."""
        name = self._limits.features[index].name
        rows = np.flatnonzero(np.abs(values) > 0).tolist()
        plain_rows = [row for row in rows if not is_percent_text(get_value(name, row))]
        self._plain_values[index] += ValueSummary.from_values(values[plain_rows])

    def _get_percentage_warnings(self) -> Iterator[ApiWarning]:
        """Yield a warning for each feature that seems to confuse percent and fractions."""
        for index, summary in self._plain_values.items():
            if ambiguity := describe_unit_ambiguity(self._limits.features[index], summary):
                yield ApiWarning(
                    "ambiguous_percentage",
                    f"{ambiguity} The values are scored as sent. To state the unit, send text "
                    "with a percent sign, such as '12.5%'.",
                )

    def _get_range_warnings(self) -> Iterator[ApiWarning]:
        """Yield a warning for each feature with outliers, or with only very small values."""
        limits = self._limits
        for index in sorted(self._small_counts):
            name, small_count = format_value(limits.features[index].name), self._small_counts[index]
            magnitude = self._max_magnitudes.item(index)
            if index in self._first_out_of_range:
                row, value = self._first_out_of_range[index]
                finding = (
                    f"In {pluralize(self._out_of_range_counts[index], 'row')}, {name} is far "
                    f"outside its training range ({self._format_training_range(index)}); the "
                    f"first is {self._format_value(index, value)} in row {row}."
                )
            elif small_count >= MIN_COLUMN_ROWS and magnitude < limits.min_column_magnitudes[index]:
                finding = (
                    f"In all {pluralize(small_count, 'row')} where {name} is nonzero, its "
                    f"magnitude is at most {magnitude:.6g}, which is very small for its training "
                    f"range ({self._format_training_range(index)})."
                )
            else:
                continue
            yield ApiWarning(
                "out_of_range",
                f"{finding} Check the unit, and send a missing value as null or empty.",
            )

    def _get_missing_warnings(self) -> Iterator[ApiWarning]:
        """Yield a warning for each feature that is missing more often than training suggests."""
        for name, missing_count in self._missing_counts.items():
            rate = self._limits.missing_rates.get(name)
            if not missing_count or rate is None:
                continue
            finding = f"In {pluralize(missing_count, 'row')}, {format_value(name)} is missing"
            if rate == 0:
                yield ApiWarning(
                    "unexpected_missing",
                    f"{finding}, and no training row had a missing value there. "
                    "These rows are scored without that feature's information.",
                )
            elif (
                missing_count == self._row_count >= MIN_COLUMN_ROWS
                and min(abs(rate), 1) ** missing_count < MAX_FALSE_ALARM_PROBABILITY
            ):
                yield ApiWarning(
                    "unexpected_missing",
                    f"{finding}, which is every row. In training, {rate:.1%} of it was missing.",
                )

    def _format_training_range(self, index: int) -> str:
        """Format a feature's rounded training range, or else its mean and standard deviation."""
        feature, limits = self._limits.features[index], self._limits
        if feature.min is not None and feature.max is not None:
            return format_rounded_range(feature)
        unit = " days" if feature.type == "date" else ""
        return (
            f"mean {self._format_value(index, limits.means.item(index))}, "
            f"standard deviation {limits.deviations.item(index):.6g}{unit}"
        )

    def _format_value(self, index: int, value: float) -> str:
        """Format `value` as a date or a number, according to the feature at `index`."""
        is_date = self._limits.features[index].type == "date"
        return format_epoch_days(value) if is_date else f"{value:.10g}"


def _compute_extremes(inputs: FeatureArrays, feature_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the minimums and maximums of the first `feature_count` numbers of `inputs`.

    Each has shape (features, 1), with NaN for a feature that has a missing value.
    """
    numbers: Any = inputs.numbers
    if inputs.is_sparse:
        return numbers.min(axis=1).toarray()[:, None], numbers.max(axis=1).toarray()[:, None]
    numbers = numbers[:feature_count]
    return numbers.min(axis=1, keepdims=True), numbers.max(axis=1, keepdims=True)


def _get_values(inputs: FeatureArrays, index: int) -> FloatArray:
    """Return `inputs.numbers[index]`, one feature's values, as a dense array."""
    values: Any = inputs.numbers[index]
    return np.asarray(values.toarray() if inputs.is_sparse else values)
