"""The Open Inference Protocol (`/v2`): request parsing, inference and model metadata.

The rows arrive as one [rows, features] tensor, or as one tensor per feature. As for `/predict`,
validation is inline for speed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import orjson

from service.errors import format_value, format_values
from service.model.model import OUTPUT_NAMES
from service.preprocessing.feature import Feature
from service.preprocessing.from_records import build_invalid_number_error, match_columns
from service.preprocessing.inputs import FeatureArrays
from service.preprocessing.layout import FeatureLayout
from service.serving.body import StoredBody, check_parsed_size, parse_json_body
from service.serving.model_cache import LoadedModel
from service.serving.predict import (
    PredictionRecorder,
    check_request_cost,
    estimate_request_cost,
    predict_and_record,
    resolve_threshold,
)
from service.serving.request import PredictRequest, build_predict_request
from service.serving.tensor_codec import (
    NUMPY_CONTENT_TYPE,
    OUTPUT_CONTENT_TYPES,
    PANDAS_CONTENT_TYPE,
    REQUEST_CONTENT_TYPES,
    STRING_CONTENT_TYPE,
    Tensor,
    TensorValues,
    create_request_error,
    decode_tensor,
    get_content_type,
    get_parameters,
    parse_tensor,
    serialize_tensor,
)

HEADER_LENGTH_HEADER = "Inference-Header-Content-Length"
_LABEL_DATATYPES: dict[type, str] = {bool: "BOOL", int: "INT64", float: "FP64", str: "BYTES"}
# Enough for 64 MiB of one-digit numbers. A large request is parsed in a subprocess.
MAX_PARSED_INFERENCE_BYTES = 1536 * 2**20


class OutputFormat(NamedTuple):
    """The encoding requested for one output tensor."""

    is_binary: bool
    content_type: str | None


_DEFAULT_OUTPUTS = {
    is_binary: dict.fromkeys(OUTPUT_NAMES, OutputFormat(is_binary, None))
    for is_binary in (False, True)
}


class InferenceRequest(NamedTuple):
    """A parsed request, whose tensors are not yet matched to the model's features."""

    id: str | None
    options: PredictRequest  # has no instances, since the rows are in `inputs`
    inputs: list[Tensor]
    outputs: dict[str, OutputFormat]  # the requested outputs, by name
    content_type: str | None


class InferenceResponse(NamedTuple):
    """A serialized response: JSON, optionally followed by binary tensors."""

    body: bytes
    header_length: int | None  # the length of the JSON, or None if no binary tensors follow it


def parse_inference_request(
    reference: str, body: bytes, header_length: str | bytes | None
) -> InferenceRequest:
    """Parse the `body` of a request for the model `reference`.

    `header_length` is the value of HEADER_LENGTH_HEADER, or None if the whole body is JSON.
    Unknown keys are ignored, since clients add their own.
    """
    json_length = _parse_header_length(header_length, len(body))
    document = parse_json_body(body[:json_length], MAX_PARSED_INFERENCE_BYTES)
    binary_data = memoryview(body)[json_length:]
    if not isinstance(document, dict) or not isinstance(document.get("inputs"), list):
        raise create_request_error('The body must be an object with a list of tensors as "inputs".')
    if not isinstance(document.get("id"), str | None):
        raise create_request_error("id must be a string.")
    inputs = []
    for input_document in document["inputs"]:
        tensor, binary_data = parse_tensor(input_document, binary_data)
        if input_parameters := input_document.get("parameters"):
            tensor = decode_tensor(tensor, input_document["datatype"], input_parameters)
        inputs.append(tensor)
    if binary_data:
        raise create_request_error(
            f"{len(binary_data):,} bytes after the JSON are not part of any input."
        )
    parameters = get_parameters(document)
    content_type = get_content_type(parameters, REQUEST_CONTENT_TYPES)
    if content_type not in (None, PANDAS_CONTENT_TYPE) and len(inputs) != 1:
        raise create_request_error(
            f"The content_type {format_value(content_type)} requires one input, "
            f"not {len(inputs):,}. "
            f"For one input per feature, set it to {format_value(PANDAS_CONTENT_TYPE)}."
        )
    is_binary = parameters.get("binary_data_output") is True
    outputs = _parse_outputs(document.get("outputs"), is_binary, content_type)
    options = PredictRequest(reference, [], None, explain=False, reject_unknown=False)
    if "threshold" in parameters or "unknown" in parameters:
        options = build_predict_request(parameters | {"model": reference, "explain": False}, [])
    return InferenceRequest(document.get("id"), options, inputs, outputs, content_type)


def check_inference_request_size(body: StoredBody, header_length: str | None) -> None:
    """Apply the size check of `parse_inference_request` before the request waits for memory."""
    json_length = _parse_header_length(header_length, body.size_bytes)
    check_parsed_size(body, json_length, MAX_PARSED_INFERENCE_BYTES)


def count_request_rows(layout: FeatureLayout, request: InferenceRequest) -> int:
    """Return the number of rows in the request's tensors, without validating them."""
    tensors = request.inputs
    if _is_matrix(layout, request):
        return len(tensors[0].values) // len(layout.features)
    return max((len(tensor.values) for tensor in tensors), default=0)


def estimate_inference_cost(loaded_model: LoadedModel, request: InferenceRequest) -> int:
    """Return the cost of `request`, in the units of `estimate_request_cost`."""
    row_count = count_request_rows(loaded_model.model.layout, request)
    return estimate_request_cost(loaded_model, row_count, explain=False)


def run_inference(
    loaded_model: LoadedModel, request: InferenceRequest, recorder: PredictionRecorder
) -> InferenceResponse:
    """Score `request`, and serialize the requested output tensors."""
    check_request_cost(estimate_inference_cost(loaded_model, request))
    threshold = resolve_threshold(loaded_model, request.options.threshold)
    inputs, get_value = _read_features(loaded_model, request)
    predictions, warnings = predict_and_record(
        loaded_model, inputs, get_value, threshold, request.options.reject_unknown, recorder
    )
    outputs, binary_chunks = [], list[bytes]()
    for name, (is_binary, content_type) in request.outputs.items():
        datatype, values = "FP64", predictions.probabilities.T
        if name == "predict":
            model = loaded_model.model
            if content_type == STRING_CONTENT_TYPE:
                datatype, classes = "BYTES", np.array(model.class_keys, object)
            else:
                datatype, classes = _LABEL_DATATYPES[model.label_type], model.label_array
            values = classes.take(predictions.class_indices)[:, None]
        outputs.append(
            serialize_tensor(name, datatype, values, binary_chunks if is_binary else None)
        )
        if content_type:
            outputs[-1].setdefault("parameters", {})["content_type"] = content_type
    document: dict[str, Any] = {
        "model_name": loaded_model.name,
        "model_version": str(loaded_model.version),
        "outputs": outputs,
    }
    if request.id is not None:
        document["id"] = request.id
    if warnings:
        # The protocol allows only scalar parameters.
        document["parameters"] = {"warnings": orjson.dumps(warnings).decode()}
    header = orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    return InferenceResponse(
        b"".join([header, *binary_chunks]), len(header) if binary_chunks else None
    )


def build_model_metadata(loaded_model: LoadedModel) -> dict[str, Any]:
    """Return the protocol's model metadata, with one input tensor per feature."""
    model = loaded_model.model

    def describe_tensor(name: str, datatype: str, column_count: int = 1) -> dict[str, Any]:
        return {"name": name, "datatype": datatype, "shape": [-1, column_count]}

    return {
        "name": loaded_model.name,
        "versions": [str(loaded_model.version)],
        "platform": "logitd",
        "inputs": [
            describe_tensor(feature.name, "FP64" if feature.type == "number" else "BYTES")
            for feature in model.layout.features
        ],
        "outputs": [
            describe_tensor("predict", _LABEL_DATATYPES[model.label_type]),
            describe_tensor("predict_proba", "FP64", len(model.classes)),
        ],
        "properties": {"classes": orjson.dumps(model.classes).decode()},
    }


def _parse_header_length(value: str | bytes | None, body_bytes: int) -> int:
    """Return the length of the body's JSON: the header's `value`, or `body_bytes` if it is None.

    Raise BadRequestError if `value` is not a length within the body.
    """
    if value is None:
        return body_bytes
    if not (value.isascii() and value.isdigit() and len(value) < 20 and int(value) <= body_bytes):
        raise create_request_error(
            f"{HEADER_LENGTH_HEADER} must be an integer from 0 to the body size, "
            f"which is {body_bytes:,} bytes."
        )
    return int(value)


def _parse_outputs(
    requested_outputs: Any, is_binary: bool, content_type: str | None
) -> dict[str, OutputFormat]:
    """Return the format of each requested output, or of the default outputs if none is listed.

    `is_binary` and `content_type` are the request-level parameters.
    """
    if not requested_outputs:
        if content_type is None:
            return _DEFAULT_OUTPUTS[is_binary]
        # MLServer's request codecs decode a single tensor, or tensors of one column.
        requested_outputs = [{"name": "predict"}]
    if not isinstance(requested_outputs, list) or not all(
        isinstance(output, dict) for output in requested_outputs
    ):
        raise create_request_error("outputs must be a list of objects, each with a name.")
    formats = {}
    for output in requested_outputs:
        if (name := output.get("name")) not in OUTPUT_NAMES:
            raise create_request_error(
                f"Unknown output {format_value(name)}. "
                f"The outputs are {format_values(OUTPUT_NAMES)}."
            )
        parameters = get_parameters(output)
        output_type = get_content_type(parameters, OUTPUT_CONTENT_TYPES[name], name)
        formats[name] = OutputFormat(
            is_binary=parameters.get("binary_data", is_binary) is True,
            content_type=output_type or (NUMPY_CONTENT_TYPE if content_type else None),
        )
    return formats


def _read_features(
    loaded_model: LoadedModel, request: InferenceRequest
) -> tuple[FeatureArrays, Callable[[str, int], Any]]:
    """Convert the request's tensors to feature arrays.

    Also return a function from a feature name and a row index to the value sent, for messages.
    """
    layout = loaded_model.model.layout
    feature_count, indices = len(layout.features), layout.name_index.exact_indices
    if _is_matrix(layout, request):
        flat_values = request.inputs[0].values
        is_numeric = len(layout.get_features("number")) == feature_count
        if is_numeric and (inputs := loaded_model.reader.read_numeric_inputs(flat_values)):
            return inputs, lambda name, row: flat_values[row * feature_count + indices[name]]
        columns = [flat_values[index::feature_count] for index in range(feature_count)]
    else:
        columns = _match_feature_tensors(layout, request)
    rows = list(zip(*map(_convert_column, layout.features, columns, strict=True), strict=True))
    return loaded_model.reader.read_inputs(rows), lambda name, row: rows[row][indices[name]]


def _is_matrix(layout: FeatureLayout, request: InferenceRequest) -> bool:
    """Return whether the request has all features in one tensor, instead of one per feature.

    Its shape is [rows, features], [features] for one row, or [rows] for a one-feature model.
    """
    if not _may_be_matrix(request):
        return False
    (name, shape, _), feature_count = request.inputs[0], len(layout.features)
    # A flat tensor with a feature's name is that feature's column, whatever its length.
    is_column = len(shape) < 2 and feature_count > 1 and layout.name_index.find(name) is not None
    is_only_feature = len(shape) < 2 and feature_count == 1
    return (shape[-1:] == [feature_count] and not is_column) or is_only_feature


def _may_be_matrix(request: InferenceRequest) -> bool:
    """Return whether the request has exactly one input, and its content type is not `pd`."""
    return len(request.inputs) == 1 and request.content_type != PANDAS_CONTENT_TYPE


def _match_feature_tensors(layout: FeatureLayout, request: InferenceRequest) -> list[TensorValues]:
    """Return each feature's values, from tensors that are matched by name and equal in length."""
    tensors = request.inputs
    tensors_by_name = {tensor.name: tensor for tensor in tensors}
    if len(tensors_by_name) < len(tensors):
        raise create_request_error("Two inputs have the same name.")
    if _may_be_matrix(request) and layout.name_index.find(tensors[0].name) is None:
        names = [feature.name for feature in layout.features]
        raise create_request_error(
            f"{format_value(tensors[0].name)} has the shape {tensors[0].shape}. Send one tensor of "
            f"[rows, {len(names)}], or one for each feature: {format_values(names)}."
        )
    first, *_ = feature_tensors = [
        tensors_by_name[name] for name in match_columns(layout, [*tensors_by_name], "The request")
    ]
    for name, shape, values in feature_tensors:
        if shape[1:] not in ([], [1]) or len(values) != len(first.values):
            raise create_request_error(
                f"{format_value(name)} has the shape {shape}, "
                f"and {format_value(first.name)} has {first.shape}. "
                "Each feature's tensor must be [rows] or [rows, 1], with the same row count."
            )
    return [tensor.values for tensor in feature_tensors]


def _convert_column(feature: Feature, values: TensorValues) -> list[Any]:
    """Convert a tensor's `values` to Python scalars, rejecting non-finite numeric features."""
    if isinstance(values, np.ndarray):
        if feature.type == "number" and not (is_finite := np.isfinite(values)).all():
            row_index = int(is_finite.argmin())
            raise build_invalid_number_error(row_index + 1, feature.name, values.item(row_index))
        # FP32 0.1 widens to 0.100000001, so convert through text for it to match the level 0.1.
        is_float_category = feature.type == "category" and values.dtype.kind == "f"
        return (values.astype(str).astype(float) if is_float_category else values).tolist()  # type: ignore[no-any-return]
    if not values or not isinstance(values[0], bytes):
        return values
    return [_decode_text(feature, value, row_number) for row_number, value in enumerate(values, 1)]


def _decode_text(feature: Feature, value: bytes, row_number: int) -> str | bytes:
    """Decode a BYTES element as UTF-8. Raw image data is returned unchanged."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        # Raw PNG and JPEG data is never valid UTF-8, whereas base64 always is.
        if feature.type == "image":
            return value
        raise create_request_error(
            f"Row {row_number} of {format_value(feature.name)} is not valid UTF-8."
        ) from None
