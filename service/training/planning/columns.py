"""Resolve a job's columns: the target, the features, and the validation group or time column."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from service.datasets.dataset import Dataset
from service.errors import ApiWarning, InvalidInputError, format_value, format_values, pluralize
from service.model.model import Model
from service.tables.profile import ColumnProfile
from service.tables.type_inference.rules import UNIQUE_FRACTION_THRESHOLD, is_identifier_name
from service.training.options import DEFAULT_VALIDATION_FRACTION, TrainingOptions

_EXCLUSION_REASONS = {
    "identifier": "identifier columns (list one in features to use it)",
    "constant": "constant columns",
}

# A key with fewer values, such as a branch ID, is a category whose levels recur in new rows.
MIN_GROUP_COUNT = 30


def select_feature_columns(
    dataset: Dataset, options: TrainingOptions, group: str | None, live_model: Model | None
) -> tuple[list[ColumnProfile], list[ApiWarning]]:
    """Return the feature columns in order, with type overrides applied, and exclusion warnings.

    `group` is the validation group column, if any.
    """
    columns_by_name = _apply_type_overrides(dataset, options)
    target = dataset.get_column("target", options.target).name
    excluded = {dataset.get_column("exclude", name).name for name in options.exclude}
    excluded_by_reason = defaultdict(list)
    if options.features is None:
        excluded.add(target)
        if options.weight is not None:
            excluded.add(dataset.get_column("weight", options.weight).name)
        if group is not None and not _should_keep_group_as_feature(
            dataset, options, group, live_model
        ):
            excluded.add(group)
        for column in columns_by_name.values():
            is_constant = column.is_constant and not _is_live_feature(column, live_model)
            reason = "constant" if is_constant else column.type
            if column.name not in excluded and reason in _EXCLUSION_REASONS:
                excluded_by_reason[reason].append(column.name)
        excluded.update(*excluded_by_reason.values())
        names = list(columns_by_name)
    else:
        names = [dataset.get_column("features", name).name for name in options.features]
    warnings = [
        ApiWarning(
            "column_left_out", f"Excluded {_EXCLUSION_REASONS[reason]}: {format_values(columns)}."
        )
        for reason, columns in excluded_by_reason.items()
    ]
    feature_columns = [columns_by_name[name] for name in names if name not in excluded]
    _check_feature_columns(feature_columns, target, warnings)
    if live_model and options.features is None:
        feature_columns = preserve_feature_order(feature_columns, live_model)
    return feature_columns, warnings


def preserve_feature_order(
    columns: Sequence[ColumnProfile], live_model: Model
) -> list[ColumnProfile]:
    """Sort `columns` in the feature order of `live_model`, if it uses all of them.

    Clients that send rows as arrays depend on that order.
    """
    find_index = live_model.layout.name_index.find
    if any(find_index(column.name) is None for column in columns):
        return list(columns)
    return sorted(columns, key=lambda column: find_index(column.name) or 0)


def _is_live_feature(column: ColumnProfile, live_model: Model | None) -> bool:
    """Return whether `column` is a feature of `live_model` and is not entirely missing."""
    is_empty = column.is_constant and column.missing_count > 0
    return bool(
        live_model and not is_empty and live_model.layout.name_index.find(column.name) is not None
    )


def _should_keep_group_as_feature(
    dataset: Dataset, options: TrainingOptions, group: str, live_model: Model | None
) -> bool:
    """Return whether the validation group column `group` is also a feature.

    It is if the job did not set `validation.group`, and `types` or `live_model` has the column.
    """
    if "group" in (options.validation or {}):
        return False
    column = dataset.get_column("validation.group", group)
    has_type_override = any(dataset.get_column("types", name) is column for name in options.types)
    return has_type_override or _is_live_feature(column, live_model)


def resolve_target_column(dataset: Dataset, options: TrainingOptions) -> str:
    """Return the target column's stored name. Raise InvalidInputError if it is unusable."""
    column = _apply_type_overrides(dataset, options)[
        dataset.get_column("target", options.target).name
    ]
    if column.problem:
        raise InvalidInputError("invalid_value", column.problem)
    if column.type == "image":
        raise InvalidInputError(
            "invalid_feature",
            f"{format_value(column.name)} is an image column, so it cannot be the target.",
        )
    return column.name


def _apply_type_overrides(dataset: Dataset, options: TrainingOptions) -> dict[str, ColumnProfile]:
    """Return the dataset's columns by name, with the `types` option applied.

    Raise InvalidInputError if a column cannot have the requested type.
    """
    columns = {column.name: column for column in dataset.columns}
    for name, column_type in options.types.items():
        column = dataset.get_column("types", name)
        if column_type != column.type:
            if "image" in (column_type, column.type):
                raise InvalidInputError(
                    "invalid_feature",
                    f"{format_value(column.name)} has type {column.type}, which cannot be "
                    f"converted to {column_type}.",
                )
            columns[column.name] = replace(column, type=column_type, problem=None)  # type: ignore[arg-type]
    return columns


def _check_feature_columns(
    columns: list[ColumnProfile], target: str, exclusion_warnings: list[ApiWarning]
) -> None:
    """Reject an empty feature list, the target, duplicates, and columns with invalid values."""
    if not columns:
        reasons = "".join(f" {warning.message}" for warning in exclusion_warnings)
        raise InvalidInputError("no_features", f"No feature columns remain.{reasons}")
    name_counts = Counter(column.name for column in columns)
    for column in columns:
        name = format_value(column.name)
        if column.name == target:
            raise InvalidInputError(
                "invalid_feature", f"{name} is the target, so it cannot be a feature."
            )
        if name_counts[column.name] > 1:
            raise InvalidInputError("invalid_feature", f"features lists {name} more than once.")
        if column.problem:
            raise InvalidInputError("invalid_value", column.problem)


def resolve_validation_option(
    dataset: Dataset, options: TrainingOptions, target: str
) -> tuple[dict[str, Any] | None, list[ApiWarning]]:
    """Return `options.validation` with its columns resolved, and any warning about them."""
    validation = options.validation
    if validation is None or "dataset" in validation:
        return validation, []
    if "folds" not in validation:
        validation = {"fraction": DEFAULT_VALIDATION_FRACTION} | validation
    if validation.get("time") is not None:
        column = _get_validation_column(dataset, "time", validation["time"], target)
        _check_time_column(column)
        return validation | {"time": column.name}, []
    if validation.get("group") is not None:
        column = _get_validation_column(dataset, "group", validation["group"], target)
        return validation | {"group": column.name}, []
    reserved_columns = {
        target,
        options.weight and dataset.get_column("weight", options.weight).name,
    }
    if "group" in validation or (group := _find_default_group(dataset, reserved_columns)) is None:
        return validation, []
    warning = ApiWarning(
        "grouped_validation",
        f"{format_value(group)} is named like a key and has repeated values, so it is used as "
        "validation.group: rows with the same value stay on one side of each split. It is not a "
        'feature unless features lists it. To split by row, set validation to {"group": null}.',
    )
    return validation | {"group": group}, [warning]


def _get_validation_column(dataset: Dataset, field: str, name: str, target: str) -> ColumnProfile:
    """Return the column `name` for `validation.<field>`, rejecting the target and images."""
    column = dataset.get_column(f"validation.{field}", name)
    if column.name == target or column.type == "image":
        role = "is the target" if column.name == target else "is an image column"
        raise _build_validation_error(
            field, f"{format_value(column.name)} {role}. Specify another column."
        )
    return column


def _check_time_column(column: ColumnProfile) -> None:
    """Raise InvalidInputError unless `column` has a date or number in every row."""
    name = format_value(column.name)
    if column.problem:
        raise InvalidInputError("invalid_value", column.problem)
    if column.type not in ("date", "number", "identifier"):
        raise _build_validation_error(
            "time", f"{name} has type {column.type}; it must contain dates or numbers."
        )
    if column.missing_count:
        raise _build_validation_error(
            "time",
            f"{name} has {pluralize(column.missing_count, 'missing value')}; every row needs a "
            "time. Fill them or remove those rows.",
        )


def _find_default_group(dataset: Dataset, reserved_columns: set[str | None]) -> str | None:
    """Return the column to use as `validation.group` by default, or None.

    A candidate is named like an ID (`is_identifier_name`), has repeated values and is not in
    `reserved_columns`. The one with the most distinct values is chosen.
    """
    key_columns = [
        column
        for index, column in enumerate(dataset.columns)
        if column.name not in reserved_columns
        and column.type in ("category", "identifier", "number")
        and is_identifier_name(column.name, str(index))
    ]
    if not key_columns:
        return None
    # Exact distinct counts would take memory proportional to the row count.
    selection = pl.selectors.by_name(*(column.name for column in key_columns)).approx_n_unique()
    frame = pl.scan_parquet(dataset.path, glob=False).select(selection).collect(engine="streaming")
    distinct_counts = frame.row(0, named=True)
    candidates = [
        column.name
        for column in key_columns
        if MIN_GROUP_COUNT
        <= distinct_counts[column.name]
        <= UNIQUE_FRACTION_THRESHOLD * (dataset.row_count - column.missing_count)
    ]
    return max(candidates, key=distinct_counts.__getitem__, default=None)


def _build_validation_error(field: str, message: str) -> InvalidInputError:
    """Return an `invalid_option` error for `validation.<field>`."""
    return InvalidInputError(
        "invalid_option",
        f"validation.{field}: {message}",
        errors={f"validation.{field}": [message]},
    )
