"""Scoring of in-memory requests, shared by the Flask views and the fast path."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, cast

import orjson

from service.errors import (
    ApiWarning,
    InvalidInputError,
    PayloadTooLargeError,
    format_value,
    truncate_warnings,
)
from service.glm.arrays import FloatArray, IntArray
from service.glm.link import Predictions, sigmoid
from service.model.input_validation import InputMonitor, ValueGetter
from service.model.model import Model
from service.monitoring.request_recorder import LabelCounts
from service.preprocessing.inputs import FeatureArrays
from service.serving.model_cache import LoadedModel
from service.serving.request import PREDICT_OPTIONS, PredictRequest

# In the units of `estimate_request_cost`.
MAX_REQUEST_COST = 50_000_000


class PredictionRecorder(Protocol):
    """A sink for the prediction counts that `/metrics` reports."""

    def record_predictions(
        self, model_name: str, classes: Sequence[str], label_counts: LabelCounts
    ) -> None:
        """Record `label_counts`, whose keys are indices into `classes`."""


class Explanations(NamedTuple):
    """One logit per row, decomposed into a baseline and a contribution from each feature."""

    logit_indices: IntArray  # (rows,): which of the model's logits is explained
    logits: FloatArray  # (rows,)
    baselines: FloatArray  # (rows,)
    contributions: FloatArray  # (rows, features)


def run_prediction(
    loaded_model: LoadedModel, request: PredictRequest, recorder: PredictionRecorder
) -> bytes:
    """Score the instances of `request` as one batch, and return the JSON response body.

    Raise PayloadTooLargeError above MAX_REQUEST_COST, and InvalidInputError for an invalid row.
    """
    check_request_cost(estimate_request_cost(loaded_model, len(request.instances), request.explain))
    threshold = resolve_threshold(loaded_model, request.threshold)
    rows = _read_rows(loaded_model, request)
    feature_indices = loaded_model.model.layout.name_index.exact_indices
    inputs = loaded_model.reader.read_inputs(rows)
    predictions, warnings = predict_and_record(
        loaded_model,
        inputs,
        lambda name, row_index: rows[row_index][feature_indices[name]],
        threshold,
        request.reject_unknown,
        recorder,
    )
    records = build_prediction_records(loaded_model, inputs, predictions, request.explain)
    return encode_response(loaded_model, threshold, warnings, records)


def estimate_request_cost(loaded_model: LoadedModel, row_count: int, explain: bool) -> int:
    """Return the estimated cost of scoring `row_count` rows.

    One unit is the work for one value of the response, such as a label or a probability.
    """
    return row_count * loaded_model.row_costs[explain]


def check_request_cost(cost: int) -> None:
    """Raise PayloadTooLargeError if `cost` exceeds MAX_REQUEST_COST."""
    if cost > MAX_REQUEST_COST:
        raise PayloadTooLargeError(
            "answer_too_large",
            f"The request is {cost / MAX_REQUEST_COST:,.2f} times the size limit for this model. "
            "Send fewer rows in a request, or send them as a file.",
        )


def resolve_threshold(loaded_model: LoadedModel, requested_threshold: float | None) -> float:
    """Return `requested_threshold`, or the model's threshold if it is None.

    Raise InvalidInputError if a threshold is requested for a multiclass model.
    """
    if requested_threshold is None:
        return loaded_model.model.threshold
    if loaded_model.model.link != "binary":
        raise InvalidInputError(
            "invalid_request",
            f"{format_value(loaded_model.name)} has more than two classes and predicts the most "
            "probable one, so it does not accept a threshold.",
        )
    return requested_threshold


def predict_and_record(
    loaded_model: LoadedModel,
    inputs: FeatureArrays,
    get_value: ValueGetter,
    threshold: float,
    reject_unknown: bool,
    recorder: PredictionRecorder,
) -> tuple[Predictions, tuple[ApiWarning, ...]]:
    """Score a whole `/predict` or `/v2` request as one batch, and record the label counts.

    Return the predictions and the input warnings. With `reject_unknown`, a category that was not
    seen in training is an error. See `Scorer.predict_batch` for `get_value`.
    """
    limits, monitor = loaded_model.input_limits, None
    # A monitor takes longer than scoring a row, and most requests cannot produce a warning.
    if not limits.is_warning_free(inputs):
        monitor = InputMonitor(limits, reject_unknown=reject_unknown, check_percentages=True)
    row_numbers = range(1, inputs.row_count + 1)
    predictions = loaded_model.scorer.predict_batch(
        inputs, row_numbers, get_value, threshold, monitor
    )
    class_keys = loaded_model.model.class_keys
    recorder.record_predictions(loaded_model.name, class_keys, predictions.count_labels())
    return predictions, truncate_warnings(monitor.get_warnings()) if monitor else ()


def compute_explanations(
    loaded_model: LoadedModel, inputs: FeatureArrays, logits: FloatArray
) -> Explanations:
    """Decompose one logit per row into a baseline and a contribution from each feature.

    It is the positive class's logit for a binary model, and the predicted class's otherwise.
    """
    scorer, logit_indices = loaded_model.scorer, logits.argmax(axis=0)
    contributions = scorer.compute_contributions(inputs)[logit_indices, :, range(inputs.row_count)]
    baselines = scorer.baseline[logit_indices]
    return Explanations(logit_indices, logits.max(axis=0), baselines, contributions)


def build_prediction_records(
    loaded_model: LoadedModel, inputs: FeatureArrays, predictions: Predictions, explain: bool
) -> list[dict[str, Any]]:
    """Return the response's `predictions` list, which has one dictionary per row."""
    records = _build_label_records(
        loaded_model.model,
        predictions.logits,
        predictions.probabilities,
        predictions.class_indices.tolist(),
    )
    if explain:
        _add_explanations(loaded_model, inputs, predictions.logits, records)
    return records


def encode_response(
    loaded_model: LoadedModel,
    threshold: float,
    warnings: Sequence[ApiWarning],
    records: list[dict[str, Any]],
) -> bytes:
    """Serialize a `/predict` response. `predictions` comes last, so batches can be appended."""
    return orjson.dumps(
        {
            "model": loaded_model.name,
            "version": loaded_model.version,
            "threshold": threshold if loaded_model.model.link == "binary" else None,
            "positive": loaded_model.model.positive_class,
            "warnings": warnings,
            "predictions": records,
        }
    )


def _read_rows(loaded_model: LoadedModel, request: PredictRequest) -> list[list[Any]]:
    """Return each instance's values in feature order.

    If a missing feature has the name of an option, the error explains the `x.` prefix.
    """
    try:
        return loaded_model.reader.parse_instances(cast(list[Any], request.instances))
    except InvalidInputError as error:
        for name in set(PREDICT_OPTIONS).intersection(error.members.get("features", ())):
            error.detail += f" In a query, {name}= is an option; pass the feature as x.{name}=."
        raise


def _build_label_records(
    model: Model, logits: FloatArray, probabilities: FloatArray, class_indices: list[int]
) -> list[dict[str, Any]]:
    """Return each row's label and probabilities, and for one-vs-all each classifier's sigmoid."""
    classes, class_keys = model.classes, model.class_keys
    if model.link == "binary":
        # A dictionary literal is twice as fast as the general case below.
        negative_key, positive_key = class_keys
        return [
            {
                "label": classes[class_index],
                "probability": positive,
                "probabilities": {negative_key: negative, positive_key: positive},
            }
            for class_index, negative, positive in zip(
                class_indices, *probabilities.tolist(), strict=True
            )
        ]
    records = [
        {
            "label": classes[class_index],
            "probability": row[class_index],
            "probabilities": dict(zip(class_keys, row, strict=True)),
        }
        for class_index, row in zip(class_indices, probabilities.T.tolist(), strict=True)
    ]
    if model.link == "one_vs_all":
        for record, row in zip(records, sigmoid(logits).T.tolist(), strict=True):
            record["scores"] = dict(zip(class_keys, row, strict=True))
    return records


def _add_explanations(
    loaded_model: LoadedModel,
    inputs: FeatureArrays,
    logits: FloatArray,
    records: list[dict[str, Any]],
) -> None:
    """Add each row's explanation to `records`, with the contributions of its words, if any."""
    explanations = compute_explanations(loaded_model, inputs, logits)
    feature_names = [feature.name for feature in loaded_model.model.layout.features]
    for record, logit, baseline, row in zip(
        records,
        explanations.logits.tolist(),
        explanations.baselines.tolist(),
        explanations.contributions.tolist(),
        strict=True,
    ):
        contributions = dict(zip(feature_names, row, strict=True))
        record |= {"logit": logit, "baseline": baseline, "contributions": contributions}
    if inputs.token_counts:
        words_by_row = loaded_model.scorer.compute_word_contributions(
            inputs, explanations.logit_indices
        )
        for record, words in zip(records, words_by_row, strict=True):
            record["words"] = words
