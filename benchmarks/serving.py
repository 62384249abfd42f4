"""Prediction throughput of /predict and the Open Inference Protocol, with authentication."""

from urllib.parse import urlencode

import numpy as np
import orjson

from benchmarks.harness import make_correlated_data, run_server, upload_arrays
from benchmarks.peer_servers import run_fastapi, run_mlserver
from benchmarks.throughput import BenchmarkRequest, compare_throughput, pin_to_first_cpu
from service.errors import pluralize
from tests.support.tables import to_records

ROW_COUNT, FEATURE_COUNT = 5000, 30
FASTAPI, MLSERVER = "FastAPI + ONNX Runtime", "MLServer"
INFER_PATH = "/v2/models/bench/infer"


def run_numeric():
    """Yield the throughput of a model of 30 numeric features, by route and batch size."""
    x, y = make_correlated_data(ROW_COUNT, FEATURE_COUNT)
    rows = x.round(4)
    with (
        run_server() as server,
        run_fastapi(server.directory, x, y, {}) as fastapi,
        run_mlserver(server.directory, x, y) as mlserver,
    ):
        api = server.api
        api.train_model(upload_arrays(api, x, y), model="bench")
        pin_to_first_cpu(server)

        def compare(case, logitd_request, peer_requests, min_ratio, **options):
            return _check_and_compare(
                case, server.directory, logitd_request, peer_requests, min_ratio, **options
            )

        row = {f"x{index}": value for index, value in enumerate(rows[0].tolist())}
        yield compare(
            "GET /predict, one row", _build_get(api, row), {FASTAPI: _build_get(fastapi, row)}, 2.5
        )
        for row_count, min_ratio in ((1, 2.5), (100, None), (1000, 2), (ROW_COUNT, None)):
            peer_requests = {FASTAPI: _build_post(fastapi, rows[:row_count].tolist())}
            if row_count == 1000:
                peer_requests[MLSERVER] = _build_infer(mlserver, rows[:row_count])
            logitd_request = _build_post(api, rows[:row_count].tolist())
            seconds = 3 if row_count == ROW_COUNT else 1
            yield compare(
                f"POST /predict, {pluralize(row_count, 'row')}",
                logitd_request,
                peer_requests,
                min_ratio,
                round_seconds=seconds,
            )
        for case, row_count, build_request, min_ratio in (
            ("one row", 1, _build_infer, 6),
            ("1,000 rows as JSON", 1000, _build_infer, 1.5),
            ("1,000 rows as a binary tensor", 1000, _build_binary_infer, 8),
        ):
            peer_requests = {MLSERVER: _build_infer(mlserver, rows[:row_count])}
            yield compare(
                f"/v2 infer, {case}", build_request(api, rows[:row_count]), peer_requests, min_ratio
            )


def run_mixed():
    """Yield the one-row throughput of a model of numeric and categorical features."""
    x, y = make_correlated_data(ROW_COUNT, 10)
    rng = np.random.default_rng(0)
    categories = {
        f"c{index}": rng.choice([f"level{level}" for level in range(2 + index)], ROW_COUNT)
        for index in range(10)
    }
    table = {f"x{index}": values.round(4) for index, values in enumerate(x.T)} | categories
    with run_server() as server, run_fastapi(server.directory, x, y, categories) as fastapi:
        api, row = server.api, to_records(table)[0]
        api.train_model(table | {"y": y}, model="bench")
        pin_to_first_cpu(server)
        for method, logitd_request, peer_request in (
            ("GET", _build_get(api, row), _build_get(fastapi, row)),
            ("POST", _build_post(api, [row]), _build_post(fastapi, [row])),
        ):
            case = f"{method} /predict, one row of named, mixed columns"
            yield _check_and_compare(
                case, server.directory, logitd_request, {FASTAPI: peer_request}, 2.5
            )


def _check_and_compare(case, directory, logitd_request, peer_requests, min_ratio, **options):
    """Assert that all servers return the same probabilities, then compare their throughput."""
    for request in peer_requests.values():
        np.testing.assert_allclose(
            _fetch_probabilities(logitd_request), _fetch_probabilities(request), atol=1e-3
        )
    return compare_throughput(case, directory, logitd_request, peer_requests, min_ratio, **options)


def _build_get(api, row):
    """Return a GET /predict request for one `row`."""
    return BenchmarkRequest(api, f"/predict?{urlencode({'model': 'bench'} | row)}")


def _build_post(api, instances):
    """Return a POST /predict request for `instances`."""
    return BenchmarkRequest(
        api, "/predict", orjson.dumps({"model": "bench", "instances": instances})
    )


def _encode_infer_body(rows, content, **extra_fields):
    """Return an inference body with one output, since MLServer computes each separately."""
    tensor = {"name": "rows", "datatype": "FP64", "shape": rows.shape, **content}
    return orjson.dumps(
        {"inputs": [tensor], "outputs": [{"name": "predict_proba"}], **extra_fields}
    )


def _build_infer(api, rows):
    """Return an inference request with `rows` as JSON."""
    return BenchmarkRequest(
        api, INFER_PATH, _encode_infer_body(rows, {"data": rows.ravel().tolist()})
    )


def _build_binary_infer(api, rows):
    """Return an inference request with `rows` and the output as binary tensors."""
    size = {"parameters": {"binary_data_size": rows.nbytes}}
    header = _encode_infer_body(rows, size, parameters={"binary_data_output": True})
    length = {"Inference-Header-Content-Length": str(len(header))}
    return BenchmarkRequest(api, INFER_PATH, header + rows.tobytes(), length)


def _fetch_probabilities(request):
    """Send `request`, and return the probability of the positive class for each row."""
    response = request.send()
    if header_length := response.headers.get("Inference-Header-Content-Length"):
        return np.frombuffer(response.content[int(header_length) :])[1::2]
    if request.path == INFER_PATH:
        return response.json()["outputs"][0]["data"][1::2]
    return [prediction["probability"] for prediction in response.json()["predictions"]]
