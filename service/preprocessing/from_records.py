"""Parsing of JSON records and query parameters into `FeatureArrays`, without polars."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from service.errors import InvalidInputError, format_value, format_values
from service.glm.arrays import FloatArray, IntArray
from service.names import NULL_TOKENS, NameIndex, format_scalar, normalize_name
from service.preprocessing.dates import parse_epoch_days
from service.preprocessing.feature import parse_number, parse_numbers
from service.preprocessing.inputs import FeatureArrays, append_derived_features
from service.preprocessing.layout import FeatureLayout
from service.preprocessing.percentages import parse_percentage

# Up to this many items, a per-item check is faster than setting up a bulk check.
MAX_ITEMWISE_CHECK_COUNT = 100
_NUMBER_TYPES = {float, int}
# NaN usually results from a failed calculation, so in a request it is invalid, not missing.
_NUMBER_NULL_TOKENS = NULL_TOKENS - {"nan"}


class RecordReader:
    """Parses the instances of a prediction request according to the feature types of a layout."""

    def __init__(self, layout: FeatureLayout) -> None:
        self._layout = layout
        self._feature_names = [feature.name for feature in layout.features]
        self._number_indices = [
            layout.name_index.exact_indices[feature.name]
            for feature in layout.get_features("number")
        ]
        self._categories = [
            (layout.name_index.exact_indices[feature.name], feature)
            for feature in layout.get_features("category")
        ]
        self._exact_level_lookups = [
            (index, feature.level_indices) for index, feature in self._categories
        ]

    def parse_instances(
        self, instances: Sequence[Any], first_row_number: int = 1
    ) -> list[list[Any]]:
        """Return each instance, an object or an array, as a list of values in feature order.

        Error messages number the instances from `first_row_number`.
        """
        if len(instances) > MAX_ITEMWISE_CHECK_COUNT and self._are_complete_arrays(instances):
            return list(instances)
        return [
            self._parse_instance(instance, row_number)
            for row_number, instance in enumerate(instances, first_row_number)
        ]

    def read_inputs(
        self, rows: Sequence[Sequence[Any]], first_row_number: int = 1
    ) -> FeatureArrays:
        """Convert the output of `parse_instances` to arrays.

        An invalid value raises InvalidInputError, with rows numbered from `first_row_number`.
        """
        values: Sequence[Any]
        if len(self._number_indices) < len(self._feature_names):
            values = [row[index] for row in rows for index in self._number_indices]
        else:
            values = rows[0] if len(rows) == 1 else reduce(iadd, rows, [])
        if (floats := _convert_to_floats(values)) is None:
            floats = np.array(self._parse_numbers(values, first_row_number))
        basic_inputs = FeatureArrays(
            floats.reshape(len(rows), len(self._number_indices)).T,
            self._encode_categories(rows, first_row_number)
            if self._categories
            else np.empty((0, len(rows)), np.intp),
        )
        if self._layout.has_only_basic_features:
            return basic_inputs
        columns = _RecordColumns(self._layout, rows, first_row_number)
        return append_derived_features(
            self._layout,
            basic_inputs,
            columns,
            range(first_row_number, first_row_number + len(rows)),
        )

    def read_numeric_inputs(self, values: list[Any] | NDArray[Any]) -> FeatureArrays | None:
        """Convert flat, row-major `values` to arrays, for a model that has only number features.

        Return None unless every value is a finite number. The caller then falls back to
        `read_inputs`, which handles missing and invalid values.
        """
        if isinstance(values, list):
            floats = _convert_to_floats(values)
        else:
            # Copy, because binary data after a JSON header is unaligned, which slows numpy down.
            floats = values.astype(float)
            floats = floats if values.dtype.kind != "b" and np.isfinite(floats).all() else None
        if floats is None:
            return None
        matrix = floats.reshape(-1, len(self._feature_names))
        return FeatureArrays(matrix.T, np.empty((0, len(matrix)), np.intp))

    def _encode_categories(self, rows: Sequence[Sequence[Any]], first_row_number: int) -> IntArray:
        """Return the category codes of `rows`, with shape (categories, rows)."""
        # Exact spellings are tried first, for speed.
        try:
            codes = [
                level_indices[row[index]]
                for index, level_indices in self._exact_level_lookups
                for row in rows
            ]
        except KeyError, TypeError:
            codes = [
                feature.encode_value(_require_scalar(row[index], feature.name, row_number))
                for index, feature in self._categories
                for row_number, row in enumerate(rows, first_row_number)
            ]
        return np.fromiter(codes, np.intp, len(codes)).reshape(len(self._categories), len(rows))

    def _are_complete_arrays(self, instances: Sequence[Any]) -> bool:
        """Return whether every instance is a list with one value per feature."""
        return set(map(type, instances)) == {list} and set(map(len, instances)) == {
            len(self._feature_names)
        }

    def _parse_instance(self, instance: Any, row_number: int) -> list[Any]:
        """Return the values of one instance in feature order, or raise InvalidInputError."""
        if isinstance(instance, dict):
            try:
                return list(map(instance.__getitem__, self._feature_names))
            except KeyError:
                keys = match_columns(self._layout, list(instance), f"Row {row_number}")
                return [instance[key] for key in keys]
        if isinstance(instance, list) and len(instance) == len(self._feature_names):
            return instance
        problem = f"has {len(instance)} values" if isinstance(instance, list) else "is a scalar"
        raise InvalidInputError(
            "invalid_row",
            f"Row {row_number} {problem}. Each row must be an object, or an array of "
            f"{len(self._feature_names)} values in the order {format_values(self._feature_names)}.",
        )

    def _parse_numbers(self, values: Sequence[Any], first_row_number: int) -> list[float]:
        """Parse flat, row-major `values` one by one, accepting missing values and percentages.

        `values` has only the number features. A missing value becomes NaN, and an invalid one
        raises InvalidInputError.
        """
        numbers = [_convert_to_number(value) for value in values]
        if None in numbers:
            for index in [index for index, number in enumerate(numbers) if number is None]:
                row_index, feature_index = divmod(index, len(self._number_indices))
                feature = self._layout.numbers[feature_index]
                numbers[index] = parse_percentage(feature, values[index])
                if numbers[index] is None:
                    raise build_invalid_number_error(
                        first_row_number + row_index, feature.name, values[index]
                    )
        return numbers  # type: ignore[return-value]


@dataclass(frozen=True)
class _RecordColumns:
    """The `ColumnSource` for rows that are lists of values in feature order."""

    layout: FeatureLayout
    rows: Sequence[Sequence[Any]]
    first_row_number: int

    def get_epoch_days(self, name: str) -> FloatArray:
        """Return a date column as days since 1970, with NaN for a missing value."""
        return np.array(
            [
                parse_epoch_days(value, name, row_number)
                for row_number, value in enumerate(self.get_raw_values(name), self.first_row_number)
            ]
        )

    def get_raw_values(self, name: str) -> list[Any]:
        """Return a column's values. Raise InvalidInputError for an array or an object."""
        index = self.layout.name_index.exact_indices[name]
        return [
            _require_scalar(row[index], name, row_number)
            for row_number, row in enumerate(self.rows, self.first_row_number)
        ]

    def get_texts(self, name: str) -> list[str | None]:
        """Return a column's values as strings, with None for a missing value."""
        return [
            None if value is None else format_scalar(value) for value in self.get_raw_values(name)
        ]


def match_columns(layout: FeatureLayout, columns: list[str], source_description: str) -> list[str]:
    """Return the name in `columns` that matches each feature of `layout`, in feature order.

    If a feature has no column, raise InvalidInputError with a message that starts with
    `source_description`.
    """
    column_index = NameIndex(columns)
    matches = {feature.name: column_index.find(feature.name) for feature in layout.features}
    # One column must not match both `age` and `Age`.
    absent_names = [
        name
        for name, index in matches.items()
        if index is None
        or layout.name_index.find(columns[index]) != layout.name_index.exact_indices[name]
    ]
    if absent_names:
        raise InvalidInputError(
            "absent_features",
            f"{source_description} lacks the features "
            f"{format_values(absent_names, max_count=200)}. Provide every feature, with null or an "
            "empty value if it is missing.",
            features=absent_names,
        )
    return [columns[index] for index in matches.values() if index is not None]


def build_invalid_number_error(row_number: int, column: str, value: object) -> InvalidInputError:
    """Return the error for a `value` of a number feature that is not a finite number."""
    return InvalidInputError(
        "invalid_value",
        f"Row {row_number} of {format_value(column)} contains {format_value(value)}, which is not "
        "a finite number. Use a decimal point, and null or an empty value for a missing number.",
    )


def _convert_to_floats(values: Sequence[Any]) -> FloatArray | None:
    """Convert `values` in bulk. Return None unless all are numbers or all are numeric strings."""
    try:
        if values and type(values[0]) is str:
            numbers = parse_numbers(values)
            return np.fromiter(numbers, float, len(numbers)) if numbers else None
        floats = np.frombuffer(struct.pack(f"{len(values)}d", *values))
    except TypeError, struct.error:
        return None
    # struct.pack converts booleans to 1 and 0, so those values need a type check.
    if len(values) > MAX_ITEMWISE_CHECK_COUNT:
        values = [values[index] for index in np.flatnonzero((floats == 0) | (floats == 1)).tolist()]
    return None if bool in map(type, values) else floats


def _convert_to_number(value: Any) -> float | None:
    """Return `value` as a number, NaN if it is missing, or None if it is invalid."""
    if isinstance(value, str):
        number = parse_number(value)
        return (
            math.nan if number is None and normalize_name(value) in _NUMBER_NULL_TOKENS else number
        )
    if value is None:
        return math.nan
    return value if type(value) in _NUMBER_TYPES else None


def _require_scalar(value: Any, column: str, row_number: int) -> Any:
    """Return `value`, or raise InvalidInputError if it is an array or an object."""
    if isinstance(value, list | dict):
        raise InvalidInputError(
            "invalid_value",
            f"Row {row_number} of {format_value(column)} contains {format_value(value)}; expected "
            "a scalar value.",
        )
    return value
