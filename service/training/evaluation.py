"""Score one or more models on the same rows of a stored dataset, in batches."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from service.datasets.dataset import Dataset, load_dataset, retry_after_deletion, run_on_dataset
from service.errors import ApiWarning, InvalidInputError, truncate_warnings
from service.glm.arrays import BoolArray
from service.glm.link import Predictions
from service.glm.metrics import MetricsAccumulator, MetricsDetail, build_metrics_report
from service.glm.partitions import add_elementwise
from service.model.input_limits import InputLimits
from service.model.input_validation import InputMonitor
from service.model.model import Model
from service.model.scorer import Scorer
from service.names import Scalar, normalize_name
from service.preprocessing.inputs import FeatureArrays
from service.registry.records import load_version_record
from service.registry.references import resolve_reference
from service.storage.storage import Storage
from service.training.budget import TABLE_REQUEST_BYTES
from service.training.loader import (
    DatasetBatch,
    RowCounts,
    get_percentage_warnings,
    resolve_column_mapping,
)
from service.training.memory_usage import compute_partition_ranges


class DatasetScores(NamedTuple):
    """The metrics and warnings from `score_dataset`."""

    accumulators: list[MetricsAccumulator]  # one per model
    # The weighted fraction of rows on which the first and last models predict different labels.
    label_change_rate: float
    row_warnings: list[ApiWarning]
    input_warnings: list[list[ApiWarning]]  # one list per model


@retry_after_deletion
def evaluate_model(
    storage: Storage,
    reference: str,
    dataset: str,
    target: str | None,
    label_mapping: dict[str, Scalar],
) -> dict[str, Any]:
    """Return the response of `/evaluate`: the metrics of version `reference` on `dataset`.

    `target` defaults to the model's label column. `label_mapping` maps the dataset's labels to the
    model's classes.
    """
    with storage.database.read_transaction() as transaction:
        row = resolve_reference(transaction, reference)
        record = load_version_record(transaction, row)
    model, weight = record.model, record.options.get("weight")
    if (target := target or model.target) is None:
        message = "This model has no stored label column, so target is required."
        raise InvalidInputError("invalid_request", message, errors={"target": [message]})
    loaded_dataset = load_dataset(storage, dataset)
    operation = partial(
        score_dataset,
        [model],
        loaded_dataset,
        target=target,
        weight=weight,
        label_mapping=label_mapping,
    )
    try:
        scores = run_on_dataset(loaded_dataset, operation)
    except InvalidInputError as error:
        if error.code == "unknown_label":
            error.detail += ' To map labels to classes, set labels: {"label": class}.'
        raise
    return {
        "model": row.model,
        "version": row.version,
        "dataset": loaded_dataset.id,
        "warnings": truncate_warnings([*scores.row_warnings, *scores.input_warnings[0]]),
        **build_metrics_report(scores.accumulators[0], model.classes, model.class_keys),
    }


def score_dataset(
    models: Sequence[Model],
    dataset: Dataset,
    *,
    target: str,
    weight: str | None,
    label_mapping: Mapping[str, Scalar] | None = None,
    detail: MetricsDetail = "all",
    row_ranges: Iterable[range] | None = None,
    select_rows: Callable[[FeatureArrays], BoolArray] | None = None,
) -> DatasetScores:
    """Score `models` on `row_ranges` of `dataset`, or on all rows if it is None.

    `target` and `weight` are column names. One `missing` policy applies to the columns of all
    models, so that they are scored on the same rows: the first of `drop`, `error` and `impute` that
    any model has. `select_rows` receives the first model's inputs and returns a mask of the rows to
    score.
    """
    scorers = [
        _DatasetScorer(
            model, dataset, target=target, weight=weight, label_mapping=dict(label_mapping or {})
        )
        for model in models
    ]
    columns = dict.fromkeys(
        name for scorer in scorers for name in scorer.mapping.feature_columns.values()
    )
    policies = {model.missing for model in models}
    missing = next(policy for policy in ("drop", "error", "impute") if policy in policies)
    if row_ranges is None:
        row_ranges = max(
            (
                compute_partition_ranges(
                    dataset, model.layout, len(model.classes), TABLE_REQUEST_BYTES
                )
                for model in models
            ),
            key=len,
        )
    batch_row_counts, changed_weights = list[RowCounts](), list[float]()

    def score_range(row_range: range) -> list[MetricsAccumulator]:
        batch = DatasetBatch.from_dataset(dataset, scorers[0].mapping, missing, row_range, columns)
        batch_row_counts.append(batch.row_counts)
        labels_by_model = [batch.encode_labels(model.classes) for model in models]
        inputs, predictions = zip(*(scorer.predict_batch(batch) for scorer in scorers), strict=True)
        selected = select_rows(inputs[0]) if select_rows else slice(None)
        sample_weight = batch.sample_weight[selected]
        if len(models) > 1:
            first_labels, last_labels = (
                _normalize_classes(models[index])[predictions[index].class_indices[selected]]
                for index in (0, -1)
            )
            changed_weights.append(float(sample_weight @ (first_labels != last_labels)))
        return [
            MetricsAccumulator.from_predictions(
                model_predictions.take(selected),
                labels[selected],
                sample_weight,
                model.link,
                detail,
            )
            for model, model_predictions, labels in zip(
                models, predictions, labels_by_model, strict=True
            )
        ]

    accumulators = reduce(add_elementwise, map(score_range, row_ranges))
    return DatasetScores(
        accumulators,
        label_change_rate=sum(changed_weights) / (accumulators[0].total_weight or 1),
        row_warnings=reduce(add, batch_row_counts).get_exclusion_warnings(
            scorers[0].mapping.target_column
        ),
        input_warnings=[scorer.get_warnings() for scorer in scorers],
    )


class _DatasetScorer:
    """Scores dataset batches with one model, and collects warnings about their values."""

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        target: str,
        weight: str | None,
        label_mapping: dict[str, Scalar],
    ) -> None:
        self.mapping = resolve_column_mapping(dataset, model.layout, target, weight, label_mapping)
        # `DatasetBatch` has already applied the `missing` policy that all models share.
        self._scorer = Scorer(replace(model, missing="impute"))
        self._threshold = model.threshold
        self._dataset = dataset
        has_percentages = dataset.percentage_columns
        self._layout = model.encoding.layout_with_ranges if has_percentages else model.layout
        self._monitor = InputMonitor(
            InputLimits(model.encoding), reject_unknown=False, check_percentages=False
        )

    def predict_batch(self, batch: DatasetBatch) -> tuple[FeatureArrays, Predictions]:
        """Return the model's inputs and predictions for `batch`, and update the input warnings."""
        reader = replace(batch, mapping=self.mapping).feature_reader
        inputs = reader.read_inputs(self._layout)
        return inputs, self._scorer.predict_batch(
            inputs, reader.row_numbers, reader.get_value, self._threshold, self._monitor
        )

    def get_warnings(self) -> list[ApiWarning]:
        """Return the warnings about all batches read so far."""
        percentage_warnings = get_percentage_warnings(self._dataset, self._layout, self.mapping)
        return [*percentage_warnings, *self._monitor.get_warnings()]


def _normalize_classes(model: Model) -> NDArray[np.object_]:
    """Return the classes of `model` as normalized text, which can be compared between models."""
    return np.array([normalize_name(key) for key in model.class_keys], object)
