"""Compare two versions: promotion checks, differences, and metrics on a dataset."""

from dataclasses import replace
from functools import partial
from typing import Any

from service.datasets.dataset import Dataset, load_dataset, retry_after_deletion, run_on_dataset
from service.errors import ApiWarning, InvalidInputError, truncate_warnings
from service.glm.metrics import build_metrics_report
from service.registry.checks import run_promotion_checks
from service.registry.differences import describe_differences
from service.registry.records import VersionRecord, load_version_record
from service.registry.references import resolve_reference
from service.storage.storage import Storage
from service.training.evaluation import score_dataset
from service.training.live_evaluation import evaluate_live_version
from service.training.plan import find_training_dataset


@retry_after_deletion
def compare_versions(
    storage: Storage, reference: str, other_reference: str, dataset: str | None
) -> dict[str, Any]:
    """Return the promotion checks and differences of `reference` against `other_reference`.

    Both name versions, and the first is checked as a replacement for the second. If `dataset` is
    not None, also score both versions on it.
    """
    with storage.database.read_transaction() as transaction:
        rows = [
            resolve_reference(transaction, version_reference)
            for version_reference in (reference, other_reference)
        ]
        record, other_record = (load_version_record(transaction, row) for row in rows)
    display_names = [f"{row.model}:{row.version}" for row in rows]
    if rows[0].model != rows[1].model:
        # A stored live evaluation refers to a version of the same model, so it must not match.
        other_record = replace(other_record, display_name=display_names[1], version=None)
    comparison = {
        "model": rows[0].model,
        "version": rows[0].version,
        "other": {"model": rows[1].model, "version": rows[1].version},
        "checks": run_promotion_checks(
            _add_live_evaluation(storage, record, other_record), other_record
        ),
        **describe_differences(record, other_record),
        **dict.fromkeys(("dataset", "metrics", "label_change_rate")),
        "warnings": [],
    }
    if dataset is None:
        return comparison
    return comparison | _score_versions(
        [record, other_record], display_names, load_dataset(storage, dataset)
    )


def _add_live_evaluation(
    storage: Storage, record: VersionRecord, other_record: VersionRecord
) -> VersionRecord:
    """Return `record` with the evaluation of `other_record` on the training data of `record`.

    Return it unchanged if it already has that evaluation, if both were trained on one dataset, or
    if its training dataset is unavailable.
    """
    profile = record.profile
    if profile is None or record.options["dataset"] == other_record.options.get("dataset"):
        return record
    if profile.live_evaluation and profile.live_evaluation.version == other_record.version:
        return record
    if (dataset := find_training_dataset(storage, record)) is None:
        return record
    other_dataset = find_training_dataset(storage, other_record)
    operation = partial(evaluate_live_version, record, dataset, other_record, other_dataset)
    evaluation = run_on_dataset(dataset, operation)
    return replace(record, profile=replace(profile, live_evaluation=evaluation))


def _score_versions(
    records: list[VersionRecord], display_names: list[str], dataset: Dataset
) -> dict[str, Any]:
    """Return the comparison fields that result from scoring both `records` on `dataset`."""
    models = [record.model for record in records]
    if (target := models[0].target or models[1].target) is None:
        message = (
            "Neither version has a stored label column, so they cannot be scored on a dataset."
        )
        raise InvalidInputError("invalid_request", message, errors={"dataset": [message]})
    weight = records[0].options.get("weight") or records[1].options.get("weight")
    operation = partial(score_dataset, models, dataset, target=target, weight=weight)
    scores = run_on_dataset(dataset, operation)
    metrics = [
        build_metrics_report(accumulator, model.classes, model.class_keys)
        for accumulator, model in zip(scores.accumulators, models, strict=True)
    ]
    input_warnings = [
        ApiWarning(warning.code, f"{name}: {warning.message}")
        for name, warnings in zip(display_names, scores.input_warnings, strict=True)
        for warning in warnings
    ]
    return {
        "dataset": dataset.id,
        "metrics": {"version": metrics[0], "other": metrics[1]},
        "label_change_rate": scores.label_change_rate,
        "warnings": truncate_warnings([*scores.row_warnings, *input_warnings]),
    }
