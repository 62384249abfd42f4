"""Read the labeled rows of a stored dataset in batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from service.datasets.dataset import Dataset
from service.errors import ApiWarning, InvalidInputError, format_value, format_values, pluralize
from service.glm.arrays import FloatArray, IntArray
from service.names import NameIndex, Scalar, format_scalar
from service.preprocessing.feature import find_value_index
from service.preprocessing.from_dataframe import (
    DataFrameReader,
    ValueCounts,
    add_implicit_zero_columns,
)
from service.preprocessing.from_records import match_columns
from service.preprocessing.layout import FeatureLayout
from service.preprocessing.percentages import (
    ValueSummary,
    check_unambiguous_unit,
    resolve_unit_factor,
)
from service.tables.profile import ColumnProfile
from service.training.plan import ColumnMapping

MAX_WEIGHT = 1e15


@dataclass(frozen=True)
class RowCounts:
    """The number of usable rows, and the number excluded for each reason."""

    usable_count: int
    unlabeled_count: int
    dropped_count: int  # rows excluded by `missing: drop`
    columns_with_nulls: tuple[str, ...]  # the columns whose missing values caused drops

    def __add__(self, other: RowCounts) -> RowCounts:
        return RowCounts(
            usable_count=self.usable_count + other.usable_count,
            unlabeled_count=self.unlabeled_count + other.unlabeled_count,
            dropped_count=self.dropped_count + other.dropped_count,
            columns_with_nulls=tuple(
                dict.fromkeys(self.columns_with_nulls + other.columns_with_nulls)
            ),
        )

    def get_exclusion_warnings(self, target: str) -> list[ApiWarning]:
        """Return one warning per exclusion reason. Raise InvalidInputError if no rows remain."""
        reasons = [
            (
                "rows_without_label",
                self.unlabeled_count,
                f"with a missing label in {format_value(target)}",
            ),
            (
                "rows_dropped",
                self.dropped_count,
                f"with missing values in {format_values(self.columns_with_nulls)} (missing is "
                "drop)",
            ),
        ]
        warnings = [
            ApiWarning(code, f"Excluded {pluralize(row_count, 'row')} {reason}.")
            for code, row_count, reason in reasons
            if row_count
        ]
        if not self.usable_count:
            causes = " ".join(warning.message for warning in warnings) or "Every weight is 0."
            raise InvalidInputError("no_rows", f"No usable rows remain. {causes}")
        return warnings


@dataclass(frozen=True, eq=False)
class DatasetBatch:
    """The usable rows of one row range of a dataset, before encoding."""

    mapping: ColumnMapping
    reader: DataFrameReader
    sample_weight: FloatArray
    row_counts: RowCounts
    dataset: Dataset

    @staticmethod
    def from_dataset(
        dataset: Dataset,
        mapping: ColumnMapping,
        missing: str,
        row_range: range,
        columns: Iterable[str] | None = None,
    ) -> DatasetBatch:
        """Read `row_range`, excluding unlabeled and zero-weight rows.

        `missing` is the policy for missing feature values: `impute`, `drop` or `error`. `columns`
        restricts the feature columns that are read, and must include every one that has missing
        values.
        """
        feature_columns = list(mapping.feature_columns.values() if columns is None else columns)
        column_names = [
            mapping.target_column,
            *filter(None, [mapping.weight_column]),
            *feature_columns,
        ]
        reader = DataFrameReader.from_parquet(dataset.path, column_names, row_range)
        labeled = reader = reader.filter_rows(~reader.get_missing_mask(mapping.target_column))
        columns_with_nulls = (
            [name for name in feature_columns if reader.has_missing(name)]
            if missing == "drop"
            else []
        )
        if columns_with_nulls:
            reader = reader.filter_rows(
                ~np.any([reader.get_missing_mask(name) for name in columns_with_nulls], axis=0)
            )
        sample_weight = _read_sample_weight(reader, mapping.weight_column)
        row_counts = RowCounts(
            usable_count=int(np.count_nonzero(sample_weight)),
            unlabeled_count=len(row_range) - len(labeled.row_numbers),
            dropped_count=len(labeled.row_numbers) - len(reader.row_numbers),
            columns_with_nulls=tuple(columns_with_nulls),
        )
        reader = reader.filter_rows(sample_weight > 0)
        sample_weight = sample_weight[sample_weight > 0]
        if missing == "error":
            _check_no_missing_values(reader, feature_columns)
        return DatasetBatch(
            mapping=mapping,
            reader=reader,
            sample_weight=sample_weight,
            row_counts=row_counts,
            dataset=dataset,
        )

    @property
    def feature_reader(self) -> DataFrameReader:
        """A reader whose columns are renamed to their feature names."""
        percentage_columns = _get_percentage_columns(self.dataset, self.mapping)
        return replace(
            self.reader.rename_columns(self.mapping.feature_columns),
            percentage_columns=percentage_columns,
        )

    def encode_labels(self, classes: Sequence[Scalar]) -> IntArray:
        """Return each row's index in `classes`. Raise InvalidInputError for an unknown label."""
        class_index = NameIndex(map(format_scalar, classes))
        mapping_index = NameIndex(self.mapping.label_mapping)
        mapped_classes = list(self.mapping.label_mapping.values())

        def get_class_index(label: Any) -> int:
            mapped_index = find_value_index(mapping_index, format_scalar(label))
            index = find_value_index(
                class_index,
                format_scalar(label if mapped_index is None else mapped_classes[mapped_index]),
            )
            if index is None:
                labels = ValueCounts.from_column(
                    self.reader, self.mapping.target_column
                ).get_sorted_values()
                raise InvalidInputError(
                    "unknown_label",
                    f"The label {format_value(label)} is not one of the model's classes. "
                    f"{format_value(self.mapping.target_column)} contains "
                    f"{format_values(labels)}, and the classes are {format_values(classes)}.",
                )
            return index

        return self.reader.encode_column(self.mapping.target_column, get_class_index)


def is_integer_valued(sample_weight: FloatArray) -> bool:
    """Return whether every weight is an integer, and so can be a row count."""
    return not (sample_weight % 1).any()


def resolve_column_mapping(
    dataset: Dataset,
    layout: FeatureLayout,
    target: str,
    weight: str | None,
    label_mapping: dict[str, Scalar],
) -> ColumnMapping:
    """Match the features of `layout` to the columns of `dataset`.

    `weight` is ignored if the dataset has no such column. Raise InvalidInputError if a percentage
    feature maps to a column of plain numbers whose unit is ambiguous.
    """
    column_names = [column.name for column in dataset.columns]
    if dataset.is_sparse:
        column_names = add_implicit_zero_columns(column_names, layout.name_index.exact_indices)
    feature_columns = match_columns(
        layout, column_names, f"The dataset {format_value(dataset.name)}"
    )
    for feature, name in zip(layout.features, feature_columns, strict=True):
        if (
            feature.unit
            and not dataset.is_sparse
            and not (column := dataset.get_column("", name)).unit
        ):
            remedy = f"Upload the dataset {format_value(dataset.name)} again with"
            check_unambiguous_unit(feature, ValueSummary.from_column(column), remedy)
    weight_index = NameIndex(column_names).find(weight) if weight else None
    return ColumnMapping(
        dataset_id=dataset.id,
        feature_columns=dict(
            zip((feature.name for feature in layout.features), feature_columns, strict=True)
        ),
        target_column=dataset.get_column("target", target).name,
        weight_column=None if weight_index is None else column_names[weight_index],
        label_mapping=label_mapping,
    )


def get_percentage_warnings(
    dataset: Dataset, layout: FeatureLayout, mapping: ColumnMapping
) -> Iterator[ApiWarning]:
    """Yield a warning for each percentage column that `resolve_unit_factor` warns about.

    The feature of such a column has no stored unit, so the conversion is inferred.
    """
    percentage_columns = _get_percentage_columns(dataset, mapping)
    for feature in layout.get_features("number"):
        if (column := percentage_columns.get(feature.name)) and column.unit:
            _, warning = resolve_unit_factor(feature, column.unit, ValueSummary.from_column(column))
            if warning:
                yield warning


def _get_percentage_columns(dataset: Dataset, mapping: ColumnMapping) -> dict[str, ColumnProfile]:
    """Return the profiles of the mapped columns that contain percentages, by feature name."""
    columns = dataset.percentage_columns
    return {
        feature_name: columns[column_name]
        for feature_name, column_name in mapping.feature_columns.items()
        if column_name in columns
    }


def _read_sample_weight(reader: DataFrameReader, column: str | None) -> FloatArray:
    """Return the weights in `column`, or ones if it is None. Reject weights out of range."""
    if column is None:
        return np.ones(len(reader.row_numbers))
    weights: FloatArray = reader.read_numbers([column])[0]
    if not (is_valid := (weights >= 0) & (weights <= MAX_WEIGHT)).all():
        row_index = int(is_valid.argmin())
        raise InvalidInputError(
            "invalid_weight",
            f"Invalid weight {format_value(reader.get_value(column, row_index))} in row "
            f"{reader.row_numbers[row_index]} of {format_value(column)}. A weight must be a "
            f"number from 0 to {MAX_WEIGHT:g}.",
        )
    return weights


def _check_no_missing_values(reader: DataFrameReader, columns: Iterable[str]) -> None:
    """Raise InvalidInputError for the first of `columns` that has a missing value."""
    for name in columns:
        if reader.has_missing(name):
            row_number = reader.row_numbers[reader.get_missing_mask(name).argmax()]
            raise InvalidInputError(
                "missing_value",
                f"{format_value(name)} has a missing value in row {row_number}, and missing is "
                "error. Provide the missing values, or train with missing: impute or drop.",
            )
