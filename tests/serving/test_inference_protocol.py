"""The Open Inference Protocol, tested with Triton's client and with raw JSON."""

import gzip
import json
import struct
from contextlib import closing

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support.client import ApiClient, assert_success
from tests.support.servers import ADMIN_KEY
from tests.support.tables import build_columns, make_mixed_table, make_numeric_data, to_records


def make_auth_headers():
    """Return a new dictionary for each request, since tritonclient mutates it."""
    return {"Authorization": f"Bearer {ADMIN_KEY}"}


@pytest.fixture
def client(any_server):
    with closing(triton.InferenceServerClient(f"127.0.0.1:{any_server.port}")) as triton_client:
        yield triton_client


@pytest.fixture(scope="module")
def multiclass_model_and_rows(api):
    x, y = make_numeric_data(3000, 4, class_count=3)
    return api.train_model(build_columns(x, y)), x


@pytest.fixture(scope="module")
def mixed_model(api):
    return api.train_model(make_mixed_table())


@pytest.fixture(scope="module")
def linear_model(api):
    return api.create_model([-3, 1, 1])


def build_triton_input(name, array, **options):
    triton_input = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return triton_input.set_data_from_numpy(array, **options)


def build_requested_outputs(is_binary):
    """Return both outputs in JSON format, or None for tritonclient's default, which is binary."""
    names = ("predict", "predict_proba")
    return None if is_binary else [triton.InferRequestedOutput(name, False) for name in names]


def build_json_input(data, shape=(1, 2), datatype="FP64", name="rows", **fields):
    return {"name": name, "shape": shape, "datatype": datatype, "data": data, **fields}


def post_infer(api, model, *inputs, **fields):
    return api.post(f"/v2/models/{model}/infer", json={"inputs": inputs, **fields})


def assert_protocol_error(response, status, detail_fragment):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/json"
    assert list(response.json()) == ["error"]
    assert detail_fragment in response.json()["error"]


def test_health_and_metadata_routes_work_with_tritonclient(client, any_server, mixed_model):
    name = mixed_model["name"]
    assert client.is_server_live()
    assert client.is_server_ready()
    assert assert_success(any_server.api.get("/v2/health/ready")) == {"live": True, "ready": True}
    server_metadata = client.get_server_metadata(headers=make_auth_headers())
    assert server_metadata == assert_success(any_server.api.get("/v2/"))
    assert assert_success(any_server.api.get("/v2"))["extensions"] == ["binary_tensor_data"]
    assert client.is_model_ready(name, "1", headers=make_auth_headers())
    assert not client.is_model_ready(name, "2", headers=make_auth_headers())
    assert not client.is_model_ready("nothing", headers=make_auth_headers())
    metadata = client.get_model_metadata(name, headers=make_auth_headers())
    assert metadata == client.get_model_metadata(name, "1", headers=make_auth_headers())
    assert [list(spec.values()) for spec in metadata["inputs"] + metadata["outputs"]] == [
        ["age", "FP64", [-1, 1]],
        ["plan", "BYTES", [-1, 1]],
        ["income", "FP64", [-1, 1]],
        ["predict", "BYTES", [-1, 1]],
        ["predict_proba", "FP64", [-1, 2]],
    ]


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize(("row_count", "dtype"), [(0, "f8"), (1, "f4"), (7, "i4"), (3000, "f8")])
def test_numeric_matrix_gets_the_same_predictions_as_predict(
    client, api, multiclass_model_and_rows, is_binary, row_count, dtype
):
    model, x = multiclass_model_and_rows
    x = x[:row_count].astype(dtype)
    expected = api.predict(model, x.tolist())
    result = client.infer(
        model["name"],
        [build_triton_input("input-0", x, binary_data=is_binary)],
        outputs=build_requested_outputs(is_binary),
        request_id="42",
        headers=make_auth_headers(),
    )
    response = result.get_response()
    assert (response["id"], response["model_name"]) == ("42", model["name"])
    assert ("data" not in response["outputs"][0]) == is_binary
    assert result.as_numpy("predict").tolist() == [[prediction["label"]] for prediction in expected]
    expected_probabilities = np.reshape(
        [list(prediction["probabilities"].values()) for prediction in expected], (row_count, 3)
    )
    np.testing.assert_allclose(result.as_numpy("predict_proba"), expected_probabilities, rtol=1e-12)


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_per_feature_tensors_get_the_same_predictions_as_predict(
    client, api, mixed_model, is_binary, compression
):
    table = {
        "income": np.array([20_000, 35_000, 9000]),
        "plan": np.array(["pro", "", "né"], object),
        "age": np.array([30.5, 61, 45]),
    }
    expected = api.predict(mixed_model, to_records(table))
    result = client.infer(
        mixed_model["name"],
        [
            build_triton_input(name, values[:, None], binary_data=is_binary)
            for name, values in table.items()
        ],
        model_version="1",
        outputs=build_requested_outputs(is_binary),
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
        headers=make_auth_headers(),
    )
    labels = result.as_numpy("predict").astype(str).tolist()
    assert labels == [[prediction["label"]] for prediction in expected]
    assert result.as_numpy("predict_proba")[:, 1] == pytest.approx(
        [prediction["probability"] for prediction in expected], abs=1e-12
    )
    (warning,) = json.loads(result.get_response()["parameters"]["warnings"])
    assert "né" in warning["message"]


def test_string_matrix_supports_mixed_feature_types(client, api, mixed_model):
    rows = [["30.5", "pro", ""], ["61", "basic", "9000"]]
    result = client.infer(
        mixed_model["name"],
        [build_triton_input("x", np.array(rows, object))],
        headers=make_auth_headers(),
    )
    assert result.as_numpy("predict_proba").tolist() == api.predict_probabilities(mixed_model, rows)


def test_fp32_value_matches_its_category_level(client, api):
    table = {"dose": [0.1, 0.2, 0.1, 0.2] * 5, "y": [0, 1, 0, 1] * 5}
    model = api.train_model(table, types={"dose": "category"})
    doses = np.array([0.1, 0.2], np.float32)
    result = client.infer(
        model["name"], [build_triton_input("x", doses)], headers=make_auth_headers()
    )
    expected = api.predict_probabilities(model, [[0.1], [0.2]])
    assert result.as_numpy("predict_proba").tolist() == expected


@pytest.mark.parametrize(
    ("classes", "datatype"),
    [([False, True], "BOOL"), ([0, 1], "INT64"), ([0, 1.5], "FP64"), (["a", "b"], "BYTES")],
)
def test_labels_keep_their_type(api, classes, datatype):
    name = api.create_model([-3, 1, 1], classes=classes)
    body = assert_success(
        post_infer(
            api, name, build_json_input([[0, 0], [2, 2]], (2, 2)), outputs=[{"name": "predict"}]
        )
    )
    assert body["outputs"] == [
        {"name": "predict", "datatype": datatype, "shape": [2, 1], "data": classes}
    ]


def test_parameters_set_options_and_unknown_keys_are_ignored(any_server, linear_model):
    extra_fields = {"model_name": "x", "parameters": {"content_type": "np", "threshold": 0.9}}
    for _ in range(2):
        response = post_infer(
            any_server.api, linear_model, build_json_input([2, 2]), **extra_fields
        )
        assert assert_success(response)["outputs"][0]["data"] == [0]
    response = post_infer(any_server.api, f"{linear_model}@live", build_json_input([2, 2], [2]))
    assert assert_success(response)["outputs"][0]["data"] == [1]


def test_output_binary_data_overrides_the_request_parameter(api, linear_model):
    outputs = [{"name": "predict"}, {"name": "predict_proba", "parameters": {"binary_data": False}}]
    parameters = {"binary_data_output": True}
    response = post_infer(
        api, linear_model, build_json_input([1, 2]), outputs=outputs, parameters=parameters
    )
    header_length = int(response.headers["Inference-Header-Content-Length"])
    assert json.loads(response.content[:header_length])["outputs"][1]["data"] == [0.5, 0.5]
    assert struct.unpack("<q", response.content[header_length:]) == (1,)


@pytest.mark.parametrize(
    ("inputs", "detail_fragment"),
    [
        ([], "lacks the features 'x1', 'x2'"),
        ([build_json_input([1, 2, 3], (1, 3))], "[rows, 2]"),
        ([build_json_input([1, 2, 3])], "3 values"),
        ([build_json_input([[1], [2, 3, 4]], (2, 2))], "match its shape"),
        ([build_json_input([[1, 2, 3], [4, 5, 6]], (3, 2))], "match its shape"),
        ([build_json_input([1, "two"])], "Row 1 of 'x2' contains 'two'"),
        ([build_json_input([1, None])], "no value for 'x2'"),
        ([build_json_input([1, 2], datatype="FLOAT")], "datatype"),
        ([build_json_input([1, 2], [2], name="x1")], "lacks the features 'x2'"),
        (
            [build_json_input([1, 2], [2], name="x1"), build_json_input([1], [1], name="x2")],
            "same row count",
        ),
        ([build_json_input([1], [1], name="x1")] * 2, "same name"),
        ([build_json_input(None, parameters={"binary_data_size": 16})], "0 bytes"),
    ],
)
def test_invalid_inputs_get_a_specific_error(any_server, linear_model, inputs, detail_fragment):
    assert_protocol_error(post_infer(any_server.api, linear_model, *inputs), 400, detail_fragment)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("is_per_feature", [True, False])
def test_non_finite_number_is_rejected(client, linear_model, value, is_per_feature):
    x = np.array([[1, 2], [3, value]])
    arrays = {"x1": x[:, 0], "x2": x[:, 1]} if is_per_feature else {"x": x}
    inputs = [build_triton_input(name, array) for name, array in arrays.items()]
    with pytest.raises(InferenceServerException, match=f"Row 2 of 'x2' contains {value}"):
        client.infer(linear_model, inputs, headers=make_auth_headers())


def test_all_errors_use_the_protocol_format(any_server, linear_model):
    assert_protocol_error(
        post_infer(any_server.api, "nothing", build_json_input([1, 2])), 404, "nothing"
    )
    assert_protocol_error(
        post_infer(any_server.api, linear_model, build_json_input([1, 2]), outputs=[{"name": "z"}]),
        400,
        "predict_proba",
    )
    assert_protocol_error(any_server.api.get(f"/v2/models/{linear_model}/infer"), 405, "POST")
    with ApiClient(any_server.url) as anonymous_client:
        assert_protocol_error(
            post_infer(anonymous_client, linear_model, build_json_input([1, 2])), 401, "key"
        )
    path, gzip_headers = f"/v2/models/{linear_model}/infer", {"Content-Encoding": "gzip"}
    assert_protocol_error(
        any_server.api.post(path, content=b"{}", headers=gzip_headers), 400, "gzip"
    )
    oversized_body = gzip.compress(b" " * (2**26 + 1), 1)
    assert_protocol_error(
        any_server.api.post(path, content=oversized_body, headers=gzip_headers), 413, "64 MiB"
    )


@settings(max_examples=150)
@given(
    datatype=st.sampled_from(["BOOL", "UINT8", "INT16", "FP16", "FP32", "FP64", "BYTES"]),
    shape=st.lists(st.integers(0, 3), max_size=3),
    binary_data=st.binary(max_size=24),
    size_error=st.sampled_from([0, 0, 0, -1, 1]),
)
def test_arbitrary_binary_data_causes_no_server_error(
    api, linear_model, mixed_model, datatype, shape, binary_data, size_error
):
    parameters = {"binary_data_size": len(binary_data) + size_error}
    header = json.dumps(
        {"inputs": [build_json_input(None, shape, datatype, parameters=parameters)]}
    ).encode()
    for model in (linear_model, mixed_model["name"]):
        response = api.post(
            f"/v2/models/{model}/infer",
            content=header + binary_data,
            headers={"Inference-Header-Content-Length": str(len(header))},
        )
        assert response.status_code in ((400,) if size_error else (200, 400)), response.text


def encode_column(name, data, content_type=None, datatype="BYTES"):
    """Return an input as MLServer's codecs encode it."""
    return build_json_input(
        data, [len(data), 1], datatype, name, parameters={"content_type": content_type}
    )


@pytest.mark.parametrize(
    ("content_type", "plans"),
    [
        ("str", ["pro", "basic", None]),
        ("np", ["pro", "basic", ""]),
        ("base64", ["cHJv", "YmFz\naWM=", None]),
        ("pd_json", ['"pro"', '"basic"', "null"]),
    ],
)
def test_data_frame_inputs_are_decoded_by_content_type(
    any_server, mixed_model, content_type, plans
):
    rows = [[30.5, "pro", 20_000], [61, "basic", None], [45, None, 9000]]
    inputs = [
        encode_column("plan", plans, content_type),
        encode_column("income", [20_000, None, 9000], datatype="FP64"),
        encode_column("age", [30.5, 61, 45], datatype="FP64"),
    ]
    fields = {"parameters": {"content_type": "pd"}, "outputs": [{"name": "predict_proba"}]}
    expected = any_server.api.predict_probabilities(mixed_model, rows)
    response = post_infer(any_server.api, mixed_model["name"], *inputs, **fields)
    (output,) = assert_success(response)["outputs"]
    assert np.reshape(output["data"], output["shape"]).tolist() == expected


@pytest.mark.parametrize("content_type", ["np", "pd", "str"])
def test_request_content_type_returns_only_the_predict_output(api, content_type):
    column = encode_column("x", ["-1", "1"], "str")
    model = api.create_model([0, 1], features=["x"])
    response = assert_success(
        post_infer(api, model, column, parameters={"content_type": content_type})
    )
    assert response["outputs"] == [encode_column("predict", [0, 1], "np", "INT64")]


def test_labels_are_strings_with_the_output_content_type_str(api, linear_model):
    outputs = [{"name": "predict", "parameters": {"content_type": "str"}}]
    response = assert_success(
        post_infer(api, linear_model, build_json_input([2, 2]), outputs=outputs)
    )
    assert response["outputs"] == [encode_column("predict", ["1"], "str")]


@pytest.mark.parametrize(
    ("content_type", "inputs", "detail_fragment"),
    [
        (
            "base64",
            [build_json_input([1], [1])],
            "the request is 'base64', but must be one of 'np', 'pd'",
        ),
        ("np", [build_json_input([1], [1])] * 2, "requires one input, not 2"),
        ("pd", [encode_column("z", ["1"])], "lacks the features 'x'"),
        (None, [encode_column("x", ["1"], "pd")], "content_type of 'x' is 'pd'"),
        (None, [encode_column("x", [1], "datetime", "FP64")], "must be BYTES, not FP64"),
        (None, [encode_column("x", ["MQ==", "M!"], "base64")], "Element 2 of 'x' is 'M!'"),
        (None, [encode_column("x", [1], "base64")], "Element 1 of 'x' is 1"),
        (None, [encode_column("x", ["[1]"], "pd_json")], "not a valid scalar"),
    ],
)
def test_invalid_content_type_is_rejected(api, content_type, inputs, detail_fragment):
    model = api.create_model([0, 1], features=["x"])
    assert_protocol_error(
        post_infer(api, model, *inputs, parameters={"content_type": content_type}),
        400,
        detail_fragment,
    )
