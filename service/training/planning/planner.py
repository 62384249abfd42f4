"""Build a job's training plan, reading only the columns that determine the model's shape."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

from service.datasets.dataset import Dataset, load_dataset, retry_after_deletion, run_on_dataset
from service.errors import (
    ApiWarning,
    InvalidInputError,
    format_value,
    format_values,
    pluralize,
    truncate_warnings,
)
from service.glm.solvers.specs import SOLVER_SPECS
from service.names import Scalar, check_name, format_scalar
from service.preprocessing.layout import FeatureLayout
from service.registry.records import load_live_record
from service.storage.storage import Storage
from service.training.budget import TABLE_REQUEST_BYTES
from service.training.initial_theta import parse_initial_theta
from service.training.loader import (
    DatasetBatch,
    RowCounts,
    get_percentage_warnings,
    resolve_column_mapping,
)
from service.training.memory_usage import check_solver_memory, compute_partition_ranges
from service.training.options import ClassWeight, LambdaOption, TrainingOptions, WeightType
from service.training.plan import ColumnMapping, TrainingPlan
from service.training.planning.base_version import inherit_base_options
from service.training.planning.classes import (
    check_target_is_discrete,
    get_class_index,
    preserve_class_spellings,
    resolve_classes,
)
from service.training.planning.column_statistics import (
    ColumnStatistics,
    build_feature,
    compute_column_statistics,
    get_feature_warnings,
)
from service.training.planning.columns import (
    resolve_target_column,
    resolve_validation_option,
    select_feature_columns,
)
from service.training.planning.option_validation import (
    check_option_compatibility,
    check_plan_compatibility,
)


@retry_after_deletion
def build_training_plan(
    storage: Storage, request: dict[str, Any], budget_bytes: int
) -> TrainingPlan:
    """Validate the job body `request` against its dataset, and resolve its defaults.

    `budget_bytes` is the job's memory limit. Raise InvalidInputError if the job is invalid, and
    NotFoundError if a dataset does not exist.
    """
    requested_options = inherit_base_options(storage.database, request)
    options = TrainingOptions.from_dict(requested_options)
    check_option_compatibility(options)
    dataset = load_dataset(storage, options.dataset)
    model_name = check_name("model", dataset.name if options.model is None else options.model)
    with storage.database.read_transaction() as transaction:
        live_record = load_live_record(transaction, model_name)
    live_model = live_record.model if live_record else None
    target = resolve_target_column(dataset, options)
    validation_option, group_warnings = resolve_validation_option(dataset, options, target)
    group = (validation_option or {}).get("group")
    columns, column_warnings = select_feature_columns(dataset, options, group, live_model)
    weight = None if options.weight is None else dataset.get_column("weight", options.weight).name
    mapping = ColumnMapping(
        dataset_id=dataset.id,
        feature_columns={column.name: column.name for column in columns},
        target_column=target,
        weight_column=weight,
        label_mapping={},
    )

    statistics = compute_column_statistics(dataset, mapping, columns, options.missing)
    row_warnings = statistics.row_counts.get_exclusion_warnings(target)
    label_counts = statistics.value_counts[target]
    classes, class_warnings = resolve_classes(
        label_counts, statistics.row_counts.usable_count, target, options.positive
    )
    check_target_is_discrete(
        classes, target, is_declared=_is_target_declared_category(dataset, options)
    )
    classes = preserve_class_spellings(classes, live_model) if live_model else classes
    features = tuple(build_feature(column, statistics, options) for column in columns)
    layout = FeatureLayout(features, options.polynomial_degree)
    layout.validate()
    validation_mapping, validation_warnings = _resolve_validation_mapping(
        storage, options, mapping, layout, classes
    )
    resolved_options = replace(
        options,
        dataset=dataset.id,
        target=target,
        model=model_name,
        features=list(mapping.feature_columns),
        exclude=[],
        types={feature.name: feature.type for feature in features}
        | _get_target_type_override(dataset, options),
        positive=classes[1] if len(classes) == 2 else None,
        max_iterations=_resolve_max_iterations(options),
        lambda_=_resolve_lambda(options, layout),
        weight=weight,
        weight_type=_resolve_weight_type(options, statistics),
        class_weight=_resolve_class_weight(options, classes),
        validation={"dataset": validation_mapping.dataset_id}
        if validation_mapping
        else validation_option,
    )
    warnings = [
        *class_warnings,
        *row_warnings,
        *_get_imputation_warnings(resolved_options, statistics),
        *column_warnings,
        *group_warnings,
        *validation_warnings,
        *get_feature_warnings(dataset, features),
    ]
    plan = TrainingPlan(
        options=resolved_options,
        layout=layout,
        classes=classes,
        training_mapping=mapping,
        validation_mapping=validation_mapping,
        warnings=truncate_warnings(warnings),
        requested_options=requested_options,
    )
    check_option_compatibility(resolved_options)
    check_plan_compatibility(plan)
    check_solver_memory(plan, budget_bytes)
    parse_initial_theta(plan)
    return plan


def _resolve_lambda(options: TrainingOptions, layout: FeatureLayout) -> LambdaOption | None:
    """Return the `lambda` option, defaulting to `auto` for text features if a search can run.

    DEFAULT_LAMBDA is far too strong for TF-IDF values.
    """
    can_search = options.validation is not None and not options.firth
    return "auto" if options.lambda_ is None and layout.texts and can_search else options.lambda_


def _resolve_weight_type(
    options: TrainingOptions, statistics: ColumnStatistics
) -> WeightType | None:
    """Return `weight_type`, inferred from the weights if unset, or None without weights."""
    if options.weight is None:
        return None
    return options.weight_type or ("frequency" if statistics.has_integer_weights else "sampling")


def _get_imputation_warnings(
    options: TrainingOptions, statistics: ColumnStatistics
) -> Iterator[ApiWarning]:
    """Warn if an unpenalized fit imputes values, because R would drop those rows instead."""
    if statistics.incomplete_row_count and not options.is_penalized:
        columns = [name for name in options.features or () if name in statistics.columns_with_nulls]
        yield ApiWarning(
            "rows_imputed",
            f"Missing values of {format_values(columns)} were imputed in "
            f"{pluralize(statistics.incomplete_row_count, 'row')}, so the estimates differ from "
            "those of R's glm, which drops such rows. To drop them, set missing: drop.",
        )


def _is_target_declared_category(dataset: Dataset, options: TrainingOptions) -> bool:
    """Return whether `types` declares the target a category."""
    target = dataset.get_column("target", options.target)
    return any(
        column_type == "category" and dataset.get_column("types", name) is target
        for name, column_type in options.types.items()
    )


def _get_target_type_override(dataset: Dataset, options: TrainingOptions) -> dict[str, str]:
    """Return `{target: "category"}` if the resolved `types` option needs it, or else `{}`.

    It does if the target has mixed-type labels, or the job declared it a category.
    """
    column = dataset.get_column("target", options.target)
    needs_override = column.problem or _is_target_declared_category(dataset, options)
    return {column.name: "category"} if needs_override else {}


def _resolve_max_iterations(options: TrainingOptions) -> int:
    """Return `max_iterations`, or the solver's default if it is unset."""
    max_iterations = options.max_iterations
    return (
        SOLVER_SPECS[options.solver].default_max_iterations
        if max_iterations is None
        else max_iterations
    )


def _resolve_class_weight(options: TrainingOptions, classes: tuple[Scalar, ...]) -> ClassWeight:
    """Expand a `class_weight` map to all `classes`, in order, with a default weight of 1."""
    if not isinstance(options.class_weight, dict):
        return options.class_weight
    weights = dict.fromkeys(map(format_scalar, classes), 1.0)
    for label, weight in options.class_weight.items():
        weights[format_scalar(classes[get_class_index("class_weight", classes, label)])] = weight
    return weights


def _resolve_validation_mapping(
    storage: Storage,
    options: TrainingOptions,
    training_mapping: ColumnMapping,
    layout: FeatureLayout,
    classes: tuple[Scalar, ...],
) -> tuple[ColumnMapping | None, list[ApiWarning]]:
    """Check the validation dataset, if any, and return its column mapping and warnings."""
    if (name := (options.validation or {}).get("dataset")) is None:
        return None, []
    dataset = load_dataset(storage, name)
    if options.promote == "if_better" and dataset.id == training_mapping.dataset_id:
        message = (
            f"{format_value(dataset.name)} is the training dataset, and if_better compares "
            "versions on rows that the new one was not trained on. Set validation.dataset to "
            "another dataset."
        )
        raise InvalidInputError("incompatible_options", message, errors={"validation": [message]})
    mapping = resolve_column_mapping(
        dataset, layout, training_mapping.target_column, training_mapping.weight_column, {}
    )
    operation = partial(_check_validation_rows, dataset, mapping, layout, classes, options.missing)
    try:
        run_on_dataset(dataset, operation)
    except InvalidInputError as error:
        error.detail = f"In the validation dataset {format_value(dataset.name)}: {error.detail}"
        raise
    return mapping, list(get_percentage_warnings(dataset, layout, mapping))


def _check_validation_rows(
    dataset: Dataset,
    mapping: ColumnMapping,
    layout: FeatureLayout,
    classes: tuple[Scalar, ...],
    missing: str,
) -> None:
    """Raise InvalidInputError unless `dataset` has usable rows and all of them can be encoded.

    The trainer encodes them again. This pass only rejects an invalid job at submission.
    """

    def count_rows(row_range: range) -> RowCounts:
        batch = DatasetBatch.from_dataset(dataset, mapping, missing, row_range)
        batch.encode_labels(classes)
        batch.feature_reader.read_inputs(layout)
        return batch.row_counts

    reduce(
        add, map(count_rows, compute_partition_ranges(dataset, layout, 0, TABLE_REQUEST_BYTES))
    ).get_exclusion_warnings(mapping.target_column)
