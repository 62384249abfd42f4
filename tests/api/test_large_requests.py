"""Compressed bodies, requests that run in a subprocess, and size-limited pages."""

import base64
import gzip
import zlib

import numpy as np
import orjson
import polars as pl
import pytest

from tests.support.client import assert_problem, assert_success, make_unique_name
from tests.support.file_writers import make_image, make_zip, write_to_bytes

GZIP_HEADERS = {"Content-Encoding": "gzip"}
ROW_COUNT = 60_000


@pytest.fixture(scope="module")
def model(api):
    return api.create_model([0.5, 1, -2])


@pytest.fixture(scope="module")
def rows():
    return np.random.default_rng(0).normal(size=(ROW_COUNT, 2))


def compute_probabilities(rows):
    return 1 / (1 + np.exp(-(0.5 + rows @ [1, -2])))


def post_gzip(api, path, document, **options):
    return api.post(
        path, content=gzip.compress(orjson.dumps(document)), headers=GZIP_HEADERS, **options
    )


def test_gzip_is_accepted_by_every_route_with_a_body(any_server):
    api, name = any_server.api, make_unique_name()
    table = [{"x": index % 7, "y": index % 2} for index in range(40)]
    assert_success(post_gzip(api, "/datasets", table, params={"name": name}), 201)
    assert_success(post_gzip(api, "/jobs?wait=60", {"dataset": name, "target": "y"}), 200)
    evaluation = assert_success(post_gzip(api, f"/models/{name}/evaluate", {"dataset": name}))
    assert evaluation["rows"] == 40
    expected = assert_success(api.post_predict(name, [[1]]))
    response = post_gzip(api, "/predict", {"model": name, "instances": [[1]]})
    assert assert_success(response) == expected
    response = post_gzip(api, f"/predict?model={name}", {"instances": [[1]]})
    assert assert_success(response) == expected
    assert_success(
        post_gzip(api, "/models", {"name": name, "features": ["x"], "theta": [0, 1]}), 201
    )


def test_compressed_body_may_have_several_members_but_must_be_complete(api, model):
    body, path = b'{"instances": [[1, 2]]}', f"/predict?model={model}"
    members = gzip.compress(body[:9]) + gzip.compress(body[9:])
    expected = assert_success(api.post(path, content=body))
    assert assert_success(api.post(path, content=members, headers=GZIP_HEADERS)) == expected
    deflate_headers = {"Content-Encoding": "deflate"}
    assert (
        assert_success(api.post(path, content=zlib.compress(body), headers=deflate_headers))
        == expected
    )
    for content in (members[:-4], members + b"trailing", body, b""):
        assert_problem(
            api.post(path, content=content, headers=GZIP_HEADERS), 400, "invalid_encoding"
        )
    response = api.post(path, content=body, headers={"Content-Encoding": "br"})
    assert_problem(response, 415, "unsupported_encoding", "'br'")


def test_body_that_decompresses_beyond_a_limit_is_rejected(api, model):
    content = gzip.compress(b'{"inputs":[' + b"{}," * 8_000_000 + b"{}]}", 1)
    response = api.post(f"/v2/models/{model}/infer", content=content, headers=GZIP_HEADERS)
    assert (response.status_code, "too many values" in response.json()["error"]) == (413, True)
    assert_problem(
        api.post("/jobs", content=content, headers=GZIP_HEADERS), 413, "body_too_large", "256 MiB"
    )
    content = gzip.compress(bytes(2**20)) * 65
    assert_problem(
        api.post("/jobs", content=content, headers=GZIP_HEADERS), 413, "body_too_large", "64 MiB"
    )
    assert_problem(
        api.post("/datasets", content=content, headers=GZIP_HEADERS), 413, "unpacked_too_large"
    )


def test_only_the_first_invalid_item_of_a_list_is_reported(api):
    response = api.post("/jobs", json={"dataset": "d", "target": "y", "features": ["x", 1, 2]})
    assert list(assert_problem(response, 422, "invalid_request")["errors"]) == ["features.1"]


def test_form_fields_have_a_total_size_limit(api):
    fields = {f"field{index}": "x" * 400_000 for index in range(4)}
    response = api.post("/datasets", data=fields, files={"file": b"a,b\n1,2\n"})
    assert_problem(response, 413, "body_too_large", "form fields")


def test_large_json_request_returns_all_predictions_in_order(api, model, rows):
    count_before = api.get_metric("predictions_total", model=model)
    predictions = api.predict(model, rows.tolist(), explain=True)
    probabilities = [prediction["probability"] for prediction in predictions]
    np.testing.assert_allclose(probabilities, compute_probabilities(rows), atol=1e-12)
    assert predictions[-1] == api.predict(model, rows[-2:].tolist(), explain=True)[-1]
    assert api.get_metric("predictions_total", model=model) == count_before + ROW_COUNT + 2


def test_errors_in_a_large_json_request_name_the_row_or_line(api, model, rows):
    instances = rows.tolist()
    assert_problem(
        api.post_predict(model, [*instances, [1, "x"]]),
        422,
        "invalid_value",
        f"Row {ROW_COUNT + 1} ",
    )
    assert_problem(
        api.post_predict(model, [*instances, [1]]), 422, "invalid_row", f"Row {ROW_COUNT + 1} "
    )
    content = b"[" + b",\n".join(map(orjson.dumps, instances)) + b",\n[1, NaN]]"
    response = api.post(f"/predict?model={model}", content=content)
    assert_problem(response, 422, "not_finite", f"line {ROW_COUNT + 1}, column 5")


def test_large_tensor_request_returns_all_predictions_in_order(api, model, rows):
    count_before = api.get_metric("predictions_total", model=model)
    tensor = {"name": "x", "datatype": "FP64", "shape": rows.shape, "data": rows.tolist()}
    response = api.post(f"/v2/models/{model}/infer", json={"inputs": [tensor]})
    _, output = assert_success(response)["outputs"]
    np.testing.assert_allclose(output["data"][1::2], compute_probabilities(rows), atol=1e-12)
    assert api.get_metric("predictions_total", model=model) == count_before + ROW_COUNT


def test_size_limit_applies_to_every_response_type(api):
    images = {f"{name}/{index}.png": make_image() for name in "ab" for index in range(4)}
    image_model = api.train_model(api.upload_dataset(make_zip(images)), "label", validation=None)
    instances = [{"id": 1, "image": base64.b64encode(make_image()).decode()}] * 2100
    body = {"model": image_model["ref"], "instances": instances}
    for options in ({}, {"headers": {"Accept": "text/csv"}}, {"params": {"keep": "id"}}):
        assert_problem(api.post("/predict", json=body, **options), 413, "answer_too_large")


def test_file_that_crashes_its_reader_is_a_client_error(api):
    content = write_to_bytes(pl.DataFrame({"x": range(1000)}).write_ipc_stream)
    damaged = content.replace((8000).to_bytes(8, "little"), (2**45).to_bytes(8, "little"))
    assert_problem(api.post("/datasets", content=damaged), 422, "damaged_file")
    assert_success(api.post("/datasets", content=content), 201)


def iter_pages(api, path, **query):
    page = assert_success(api.get(path, params=query))
    yield page["items"]
    while page["next"]:
        page = assert_success(api.get(path, params=query | {"cursor": page["next"]}))
        yield page["items"]


def test_page_of_large_rows_is_shortened_without_losing_rows(api):
    texts = ["some words " * 50_000] * 20
    dataset = api.upload_dataset(
        write_to_bytes(pl.DataFrame({"id": range(20), "text": texts}).write_parquet)
    )
    pages = list(iter_pages(api, f"/datasets/{dataset}/rows"))
    assert [len(page) for page in pages] == [7, 7, 6]
    assert [row["id"] for page in pages for row in page] == list(range(20))


def test_page_of_large_profiles_is_shortened_without_losing_fields(any_database_api):
    api, header = any_database_api, ",".join(letter * 800_000 for letter in "ab")
    ids = [api.upload_dataset(f"{header}\n1,2\n3,4\n", header=True) for _ in range(3)]
    pages = iter_pages(api, "/datasets")
    first, second = next(pages), next(pages)
    assert [item["id"] for item in (*first, second[0])] == ids[::-1]
    assert first[0] == assert_success(api.get(f"/datasets/{ids[-1]}"))
    for dataset in ids:
        assert api.delete(f"/datasets/{dataset}").status_code == 204
