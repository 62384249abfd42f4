"""Fuzzing of Open Inference Protocol requests, compared with `/predict`."""

import json
from unittest.mock import Mock

import numpy as np
import tritonclient.http as triton
from hypothesis import given, note
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from tritonclient.utils import np_to_triton_dtype

from service.monitoring.request_recorder import RequestRecorder
from service.preprocessing.feature import Feature
from service.serving.inference_protocol import OUTPUT_NAMES, parse_inference_request, run_inference
from service.serving.predict import run_prediction
from service.serving.request import build_predict_request
from service.serving.tensor_codec import (
    INPUT_CONTENT_TYPES,
    REQUEST_CONTENT_TYPES,
    TENSOR_DATATYPES,
)
from tests.support.fuzzing import allow_client_error, load_model

LEVELS = ("red", "né", "1")
NUMBER_FEATURE = Feature("a", "number")
NUMERIC_MODEL = load_model(NUMBER_FEATURE, Feature("b", "number"))
MIXED_MODEL = load_model(NUMBER_FEATURE, Feature("b", "category", levels=LEVELS))
MODELS = [
    NUMERIC_MODEL,
    MIXED_MODEL,
    load_model(NUMBER_FEATURE),
    load_model(NUMBER_FEATURE, Feature("b", "date")),
    load_model(Feature("a", "text", levels=("red",), idf=(1.0,))),
    load_model(Feature("a", "image", image_size=1)),
]
RECORDER = Mock(RequestRecorder, record_predictions=lambda *_: None)
TEXTS = ["", "1", "-2.5", "5%", "nan", "red", "né", "2024-01-31", "0001-01-01T00:00+23", "\0"]
TEXTS += ["cmVk", "MQ==", "/w==", '"red"', "null", "[1]", "1e999", "true"]
NUMBERS = st.integers(-2, 2) | st.floats(allow_nan=False, allow_infinity=False) | st.integers()
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | st.sampled_from(TEXTS),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.just("name"), values),
    max_leaves=3,
)
PARAMETERS = {
    "content_type": st.sampled_from(REQUEST_CONTENT_TYPES),
    "threshold": st.floats(0, 1),
    "unknown": st.just("error"),
    "binary_data_output": st.booleans(),
}
OUTPUTS = st.fixed_dictionaries(
    {"name": st.sampled_from(OUTPUT_NAMES)},
    optional={
        "parameters": st.fixed_dictionaries({"content_type": st.sampled_from(["np", "str"])})
    },
)


@st.composite
def generate_input(draw, name, shape):
    """Draw an input whose size matches `shape`, and the bytes that it appends to the body."""
    datatype = draw(st.just("BYTES") | st.sampled_from(list(TENSOR_DATATYPES)))
    element_count, parameters = int(np.prod(shape)), {}
    tensor = {"name": name, "shape": list(shape), "datatype": datatype, "parameters": parameters}
    if datatype == "BYTES" and draw(st.booleans()):
        parameters["content_type"] = draw(st.sampled_from(INPUT_CONTENT_TYPES))
    if draw(st.booleans()):
        element = draw(st.sampled_from([NUMBERS, st.sampled_from(TEXTS), JSON_VALUES]))
        return tensor | {"data": [draw(element) for _ in range(element_count)]}, b""
    if datatype == "BYTES":
        element = st.sampled_from(TEXTS).map(str.encode) | st.binary(max_size=4)
        elements = [draw(element) for _ in range(element_count)]
        binary = b"".join(len(item).to_bytes(4, "little") + item for item in elements)
    else:
        byte_count = element_count * np.dtype(TENSOR_DATATYPES[datatype]).itemsize
        binary = draw(st.binary(min_size=byte_count, max_size=byte_count))
    parameters["binary_data_size"] = len(binary)
    return tensor, binary


def iter_slots(node):
    """Yield (container, key) for every value in the JSON document `node`."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from iter_slots(node[key])


@st.composite
def generate_request(draw):
    """Draw a well-formed body and its header length, then corrupt up to two values."""
    row_count = draw(st.integers(0, 3))
    shapes = st.sampled_from([[row_count], [row_count, 1], [row_count, 2], []])
    names, shape = draw(st.sampled_from(["ab", "a", "x", "bax"])), draw(shapes)
    inputs, chunks = zip(*(draw(generate_input(name, shape)) for name in names), strict=True)
    optional = {
        "parameters": st.fixed_dictionaries({}, optional=PARAMETERS),
        "outputs": st.lists(OUTPUTS, max_size=2),
        "id": st.just("1"),
    }
    fields = {"inputs": list(inputs)} | draw(st.fixed_dictionaries({}, optional=optional))
    for _ in range(draw(st.sampled_from([0, 0, 1, 2]))):
        container, key = draw(st.sampled_from(list(iter_slots(fields))))
        container[key] = draw(JSON_VALUES)
    header, binary = json.dumps(fields).encode(), b"".join(chunks)
    if draw(st.integers(0, 9)) == 9:
        return header + draw(st.binary()), draw(st.none() | st.text("0123456789-²", max_size=3))
    return header + binary, str(len(header))


def post_tensors(model, body, header_length):
    note(f"{body=}, {header_length=}, {model.model.layout=}")
    response = run_inference(model, parse_inference_request("model", body, header_length), RECORDER)
    return triton.InferenceServerClient.parse_response_body(
        response.body, header_length=response.header_length
    )


@given(http_request=generate_request())
def test_any_request_returns_probabilities_or_a_client_error(http_request):
    for model in MODELS:
        with allow_client_error():
            probabilities = post_tensors(model, *http_request).as_numpy("predict_proba")
            if probabilities is not None:
                np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def assert_matches_predict(model, tensors, rows, is_binary):
    """Assert that `tensors`, encoded by tritonclient, get the predictions that `rows` get."""
    inputs = [
        triton.InferInput(
            name, list(array.shape), np_to_triton_dtype(array.dtype)
        ).set_data_from_numpy(array, binary_data=is_binary)
        for name, array in tensors.items()
    ]
    outputs = [triton.InferRequestedOutput(name, binary_data=is_binary) for name in OUTPUT_NAMES]
    body, header_length = triton.InferenceServerClient.generate_request_body(inputs, outputs)
    result = post_tensors(model, body, header_length and str(header_length))
    request = build_predict_request({"model": "model"}, rows)
    expected = json.loads(run_prediction(model, request, RECORDER))
    np.testing.assert_allclose(
        result.as_numpy("predict_proba")[:, 1],
        [prediction["probability"] for prediction in expected["predictions"]],
        rtol=1e-9,
    )


def generate_numbers(shape):
    dtypes = st.sampled_from([dtype for dtype in TENSOR_DATATYPES.values() if dtype not in "?O"])
    return arrays(dtypes, shape, elements={"allow_nan": False, "allow_infinity": False}).map(
        # Larger magnitudes overflow the logit, which is an error in both protocols.
        lambda array: np.clip(array, -1e300, 1e300) if array.dtype == float else array
    )


@given(data=st.data(), row_count=st.integers(0, 5), is_binary=st.booleans())
def test_tensors_from_tritonclient_match_predict(data, row_count, is_binary):
    matrix = data.draw(generate_numbers((row_count, 2)))
    assert_matches_predict(NUMERIC_MODEL, {"x": matrix}, matrix.tolist(), is_binary)
    level = st.sampled_from(LEVELS) | st.text(max_size=3)
    levels = [data.draw(level) for _ in range(row_count)]
    tensors = {"b": np.array(levels, object), "a": matrix[:, :1]}
    rows = [list(row) for row in zip(matrix[:, 0].tolist(), levels, strict=True)]
    assert_matches_predict(MIXED_MODEL, tensors, rows, is_binary)
