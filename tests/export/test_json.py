"""The JSON export, its import by `POST /models`, and the JSON Schema of a model's rows."""

import copy
import random

import jsonschema
import pytest

from tests.support.client import ApiClient, assert_problem, assert_success, make_unique_name
from tests.support.export_runners import fetch_export, request_export
from tests.support.tables import make_mixed_table


@pytest.fixture(scope="module")
def document(api):
    """Return an export that has a feature of every type."""
    table = make_mixed_table(60) | {
        "day": [f"2024-0{1 + row % 9}-1{row % 7}" for row in range(60)],
        "note": [f"call number {row} went {('well', 'badly')[row % 2]}" for row in range(60)],
    }
    exported = fetch_export(api, api.train_model(table, lam=1, validation=None)).json()
    encoding = exported["encoding"]
    encoding["features"].append({"name": "photo", "type": "image", "side": 1})
    # The pixel's term follows the intercept, two numbers and the date's trend.
    for values, value in (
        (encoding["means"], 0.5),
        (encoding["scales"], 1),
        (exported["theta"][0], 2),
    ):
        values.insert(4, value)
    return exported


def import_document(api, document):
    return api.post("/models", json=document | {"name": make_unique_name()})


def fetch_example_row(api, reference):
    schema = assert_success(api.get(f"/models/{reference}/schema"))
    jsonschema.Draft202012Validator.check_schema(schema)
    jsonschema.validate(schema["examples"][0], schema)
    return schema["examples"][0]


def test_export_predicts_identically_on_another_server(api, postgres_server, case):
    (model, rows, predictions), other_api = case, postgres_server.api
    imported_model = assert_success(
        other_api.post("/models", content=fetch_export(api, model).content), 201
    )
    assert other_api.predict(model["name"], rows) == predictions
    for field in ("name", "theta", "features", "classes", "target", "threshold"):
        assert imported_model[field] == model[field]
    assert fetch_export(other_api, model["name"]).content == fetch_export(api, model).content


def test_imported_text_model_predicts_identically(api, text_model):
    name = assert_success(import_document(api, fetch_export(api, text_model).json()))["name"]
    rows = [["a dull film"]]
    assert api.predict(name, rows) == api.predict(text_model, rows)


def test_import_supports_promote_never_and_idempotency_key(api, document):
    body = document | {"name": make_unique_name(), "promote": "never"}
    first, retried = (
        assert_success(api.post("/models", json=body, headers={"Idempotency-Key": body["name"]}))
        for _ in "12"
    )
    assert (first["version"], retried["version"], retried["aliases"]) == (1, 1, [])


def replace_at_path(document, path, value):
    """Return a deep copy of `document` with `value` at the key sequence `path`."""
    *parents, last_key = path
    container = result = copy.deepcopy(document)
    for key in parents:
        container = container[key]
    container[last_key] = value
    return result


OVERSIZED_IMAGE_FEATURES = [
    {"name": f"p{index}", "type": "image", "side": 64} for index in range(1000)
]


@pytest.mark.parametrize(
    ("path", "value", "code", "cause"),
    [
        (["format"], 2, "invalid_request", "only format 1"),
        (["theta", 0, 1], "1", "invalid_request", "list of numbers"),
        (["theta", 0], [1], "invalid_export", "Each list of theta"),
        (["theta", 0, 1], 1e308, "invalid_export", "too large"),
        (["link"], "softmax", "invalid_export", "2 classes"),
        (["classes"], [1, "1"], "duplicate_name", "'1'"),
        (["unused"], [10**6], "invalid_export", "unused"),
        (["unused"], [1], "invalid_export", "must be 0"),
        (["encoding", "scales", 1], 0, "invalid_export", "greater than 0"),
        (["encoding", "degree"], 2, "invalid_export", "terms"),
        (["encoding", "features"], OVERSIZED_IMAGE_FEATURES, "invalid_export", "pixels"),
        (
            ["encoding", "features", 0, "levels"],
            ["a"],
            "invalid_export",
            "'age' must not have levels",
        ),
        (["encoding", "features", 0, "name"], "plan", "duplicate_name", "'plan'"),
        (["encoding", "features", 0, "min"], 1000, "invalid_export", "greater than its max"),
        (
            ["encoding", "features", 0],
            {"name": "age", "type": "number", "min": 0},
            "invalid_export",
            "both",
        ),
        (["encoding", "features", 0, "unit"], "metre", "invalid_request", "fraction"),
        (["encoding", "features", 1, "max"], 1, "invalid_export", "'plan' must not have max"),
        (["encoding", "features", 4, "rarities"], [1], "invalid_export", "each word"),
    ],
)
def test_invalid_export_is_rejected_with_its_cause(api, document, path, value, code, cause):
    assert_problem(import_document(api, replace_at_path(document, path, value)), 422, code, cause)


def iter_paths(value, path=()):
    """Yield the key sequences of nested values, with at most six items of each list."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value))[:6]:
            yield (*path, key)
            yield from iter_paths(value[key], (*path, key))


def test_mutated_export_is_rejected_or_usable(api, document):
    values = [
        None,
        True,
        0,
        -1,
        2,
        0.5,
        1e308,
        5e-324,
        2**63,
        "",
        "\0",
        "date",
        [],
        ["a"],
        [[]],
        {},
    ]
    generator, paths, accepted_count = random.Random(0), list(iter_paths(document)), 0
    for _ in range(300):
        change = generator.choice(paths), generator.choice(values)
        response = import_document(api, replace_at_path(document, *change))
        assert response.status_code in (201, 422), change
        if response.is_success:
            accepted_count, name = accepted_count + 1, response.json()["name"]
            assert_success(api.get(f"/models/{name}/summary"))
            response = api.post_predict(name, [fetch_example_row(api, name)], explain=True)
            assert response.is_success or response.json()["code"] == "not_finite", change
            assert response.is_error or 0 <= response.json()["predictions"][0]["probability"] <= 1
    assert 10 < accepted_count < 200


def test_schema_has_valid_example_and_accepts_model_rows(api, case):
    model, rows, _ = case
    response = api.post_predict(model, [fetch_example_row(api, model["ref"])], unknown="error")
    assert assert_success(response)["warnings"] == []
    schema = assert_success(api.get(f"/models/{model['ref']}/schema"))
    validator = jsonschema.Draft202012Validator(schema)
    assert all(map(validator.is_valid, rows[-20:]))
    assert not validator.is_valid({})


def test_predict_key_can_read_schema_but_not_export(server):
    name = server.api.create_model([0, 1, 1])
    with ApiClient(server.url, server.api.create_key("predict")["key"]) as client:
        schema = assert_success(client.get(f"/models/{name}/schema"))
        assert request_export(client, name).status_code == 403
    # A model with a provided θ has no means to impute, so null is not allowed.
    assert schema["properties"] == {"x1": {"type": "number"}, "x2": {"type": "number"}}
