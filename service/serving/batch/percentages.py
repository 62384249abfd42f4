"""Conversion of a file's percentage columns to the units of a model's features."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from service.errors import ApiWarning
from service.glm.arrays import BoolArray, FloatArray
from service.preprocessing.feature import Feature
from service.preprocessing.percentages import (
    ValueSummary,
    check_unambiguous_unit,
    resolve_unit_factor,
)
from service.tables.profile import Unit
from service.tables.schema_reader.reader import TypedBatch


class PercentageConverter:
    """Rescales the percentage columns of a file, consistently across its batches."""

    def __init__(self, features: Mapping[str, Feature], units: Mapping[str, Unit]) -> None:
        """Take `features` and `units` by column key, which is the column's position as a string.

        `units` holds the unit that the request declares for a column's cells without a `%` sign.
        """
        self._features = {
            key: feature for key, feature in features.items() if feature.type == "number"
        }
        self._units = units
        self._factors: dict[tuple[str, Unit], float] = {}
        self._plain_values: dict[str, ValueSummary] = defaultdict(ValueSummary)
        self.warnings: list[ApiWarning] = []

    def convert_batch(self, batch: TypedBatch) -> TypedBatch:
        """Return `batch` with its percentage columns in the units of their features."""
        columns = [
            pl.Series(key, self._convert_column(key, batch), nan_to_null=True)
            for key, feature in self._features.items()
            if feature.unit or key in self._units or key in batch.percent_keys
        ]
        return replace(batch, typed=batch.typed.with_columns(columns)) if columns else batch

    def check_plain_columns(self) -> None:
        """Raise InvalidInputError if numbers with no `%` sign or unit seem to have the wrong scale.

        Call this after the last batch.
        """
        for key, summary in self._plain_values.items():
            check_unambiguous_unit(self._features[key], summary, "Set")

    def _convert_column(self, key: str, batch: TypedBatch) -> FloatArray:
        """Return the values of column `key` in its feature's unit.

        Values with neither a `%` sign nor a column unit are unchanged, and are accumulated for
        `check_plain_columns`.
        """
        values: FloatArray = batch.typed[key].cast(pl.Float64).to_numpy(writable=True)
        has_percent_sign: BoolArray = np.zeros(len(values), bool)
        if key in batch.percent_keys:
            has_percent_sign = batch.raw[key].str.contains("%").fill_null(False).to_numpy()
            values[has_percent_sign] *= self._get_factor(key, "percent", values[has_percent_sign])
        if unit := self._units.get(key):
            values[~has_percent_sign] *= self._get_factor(key, unit, values[~has_percent_sign])
        else:
            self._plain_values[key] += ValueSummary.from_values(values[~has_percent_sign])
        return values

    def _get_factor(self, key: str, unit: Unit, values: FloatArray) -> float:
        """Return the factor that converts column `key` from `unit` to its feature's unit.

        The first batch with a nonzero value determines it, so that all batches use the same factor.
        """
        if (key, unit) not in self._factors:
            summary = ValueSummary.from_values(values)
            if not summary.magnitude:
                return 1
            self._factors[key, unit], warning = resolve_unit_factor(
                self._features[key], unit, summary
            )
            if warning:
                self.warnings.append(warning)
        return self._factors[key, unit]
