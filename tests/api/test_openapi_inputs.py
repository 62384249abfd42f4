"""openapi.yaml names every operation, and lists every input that a route reads."""

import json
import re
import subprocess
import sys

import pytest

from service.serving.request import PREDICT_OPTIONS
from tests.support.client import assert_success, make_unique_name
from tests.support.openapi import DOCUMENT, OPERATIONS
from tests.support.servers import ADMIN_KEY
from tests.support.tables import ROOT, make_mixed_table

# OpenAPI describes Accept and Authorization by other means, and HTTP defines the rest.
IMPLICIT_HEADERS = {
    "accept",
    "authorization",
    "connection",
    "cookie",
    "host",
    "transfer-encoding",
    "upgrade",
}


def resolve_reference(node):
    if "$ref" not in node:
        return node
    _, _, section, name = node["$ref"].split("/")
    return DOCUMENT["components"][section][name]


def list_parameters(operation, location):
    parameters = map(resolve_reference, operation["parameters"])
    return {parameter["name"] for parameter in parameters if parameter["in"] == location}


def get_body(operation, media_type):
    return operation.get("requestBody", {}).get("content", {}).get(media_type, {})


def list_accepted_fields(response):
    """Return the field names that an unknown-field error lists; empty if there is no error."""
    _, _, names = response.text.partition("The fields are ") if response.is_error else ("",) * 3
    return set(re.findall(r"'(\w+)'", names))


@pytest.fixture(scope="module")
def sample_requests(api):
    """Return the method, path, query and JSON body of a valid request for each operation."""
    model = api.train_model(make_mixed_table())
    row, dataset = [30, "pro", 9000], model["options"]["dataset"]
    tensor = {"name": "x", "datatype": "BYTES", "shape": [1, 3], "data": row}
    path_values = dict.fromkeys(("ref", "other", "name"), model["name"]) | {
        "version": 1,
        "id": model["job"],
        "dataset": dataset,
        "alias": "staging",
        "kind": "coefficients",
        "format": "svg",
    }
    bodies = {
        "uploadDataset": [{"x": 1, "y": 0}],
        "createJob": {"base": model["ref"], "model": make_unique_name()},
        "createModel": {"name": make_unique_name(), "features": ["x"], "theta": [0, 1]},
        "evaluateModel": {"dataset": dataset},
        "setAlias": {"version": 1},
        "predictRows": {"model": model["name"], "instances": [row]},
        "inferWithModel": {"inputs": [tensor]},
        "inferWithVersion": {"inputs": [tensor]},
        "createKey": {"name": make_unique_name(), "scope": "predict"},
    }
    row_query = {"model": model["name"], "age": 30, "plan": "pro", "income": 9000}
    absent_values = dict.fromkeys(path_values, "absent")
    return {
        (method, path): {
            "method": method,
            "path": path.format(**absent_values if method == "delete" else path_values),
            "query_string": row_query if operation["operationId"] == "predictRow" else {},
            "json": bodies.get(operation["operationId"]),
            # If-None-Match avoids rendering the plot.
            "headers": {"Authorization": f"Bearer {ADMIN_KEY}", "If-None-Match": "*"},
        }
        for (method, path), operation in OPERATIONS.items()
    }


def test_operation_ids_are_unique_camel_case_phrases():
    operation_ids = [operation["operationId"] for operation in OPERATIONS.values()]
    assert len(set(operation_ids)) == len(operation_ids)
    assert [
        operation_id
        for operation_id in operation_ids
        if not re.fullmatch("[a-z]+([A-Z][a-z]+)+", operation_id)
    ] == []


def test_every_header_and_query_parameter_that_is_read_is_documented(server, sample_requests):
    command = [sys.executable, "-m", "tests.support.input_recorder"]
    output = subprocess.check_output(
        command,
        input=json.dumps([*sample_requests.values()]).encode(),
        env=server.environment,
        cwd=ROOT,
    )
    undocumented, all_names = set(), set()
    for key, result in zip(sample_requests, json.loads(output.splitlines()[-1]), strict=True):
        expected_statuses = (404,) if key[0] == "delete" else (200, 201, 202, 304, 409)
        assert result["status"] in expected_statuses, key
        operation = OPERATIONS[key]
        documented = {
            "header": IMPLICIT_HEADERS | set(map(str.lower, list_parameters(operation, "header"))),
            "query": list_parameters(operation, "query"),
        }
        for location, name in result["inputs"]:
            all_names.add(name)
            if name not in documented[location]:
                undocumented.add((*key, location, name))
    assert all_names >= {"idempotency-key", "if-none-match", "content-encoding", "keep"}
    assert undocumented == set()


def test_every_field_of_query_schema_is_documented(api, sample_requests):
    for (method, path), request in sample_requests.items():
        documented = list_parameters(OPERATIONS[method, path], "query")
        if path == "/predict":
            assert documented >= set(PREDICT_OPTIONS)
        else:
            response = api.request(method, request["path"], params="?=1", json=request["json"])
            assert list_accepted_fields(response) == documented, (method, path)


def test_every_form_field_is_documented_and_is_also_query_parameter(api):
    forms = {
        key: get_body(operation, "multipart/form-data") for key, operation in OPERATIONS.items()
    }
    assert [key for key in forms if forms[key]] == [("post", "/datasets"), ("post", "/predict")]
    for path in ("/datasets", "/predict"):
        response = api.post(path, files={"file": b"x\n1\n"}, data={"model": "m", "?": "1"})
        accepted = list_accepted_fields(response)
        assert {*resolve_reference(forms["post", path]["schema"])["properties"]} == {
            "file",
            *accepted,
        }
        assert list_parameters(OPERATIONS["post", path], "query") == accepted


def test_no_schema_has_default_keyword():
    def list_defaults(node, key):
        if isinstance(node, dict):
            if "default" in node and key != "responses":
                yield key
            for child_key, child in node.items():
                yield from list_defaults(child, child_key)
        elif isinstance(node, list):
            for child in node:
                yield from list_defaults(child, key)

    assert list(list_defaults(DOCUMENT, None)) == []
    assert (
        "Default: `auto`."
        in DOCUMENT["components"]["schemas"]["JobRequest"]["properties"]["solver"]["description"]
    )


def test_list_and_map_job_options_are_nullable(api):
    # OpenAPI Generator's Java client sends an omitted non-nullable list or map as an empty one.
    options = DOCUMENT["components"]["schemas"]["JobRequest"]["properties"]
    assert [name for name in options if options[name].get("type") in ("array", "object")] == []
    base = api.train_model(make_mixed_table(), exclude=["plan"], types={"age": "number"})
    model = api.train_model(base["options"]["dataset"], base=base["ref"], exclude=None, types=None)
    assert [feature["name"] for feature in model["features"]] == ["age", "plan", "income"]


def test_operations_with_body_document_413_and_429_in_their_error_format():
    for (_, path), operation in OPERATIONS.items():
        if "requestBody" in operation:
            default, *limit_responses = (
                resolve_reference(operation["responses"][status])["content"]
                for status in ("default", "413", "429")
            )
            assert limit_responses == [default, default]
            assert ("application/json" in default) == path.startswith("/v2")


@pytest.mark.parametrize("location", ["params", "data"])
def test_list_option_may_be_repeated(api, location):
    options = {"columns": ["a", "b,c"], "missing_values": ["-1", "-2"]}
    upload = {"file": b"1,-1,3\n4,5,-2\n"}
    dataset = assert_success(api.post("/datasets", files=upload, **{location: options}), 201)
    missing_counts = {column["name"]: column["missing"] for column in dataset["columns"]}
    assert missing_counts == {"a": 0, "b": 1, "c": 1}
