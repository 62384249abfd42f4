"""Tests that a `predict` key cannot see a value that belongs to a single training row."""

import json
import re
import sqlite3
from collections import Counter
from contextlib import closing

import jsonschema
import polars as pl
import pytest

from service.preprocessing.disclosure import format_rounded_range
from service.preprocessing.feature import Feature
from tests.support.client import ApiClient, assert_problem, assert_success, make_unique_name
from tests.support.export_runners import fetch_export

# The first row has every extreme value, and a weight of 1,000.
TABLE = {
    "contact": [f"private{row}@example.org" for row in range(11)]
    + ["private-four"] * 4
    + ["five"] * 5
    + ["office"] * 20,
    "note": ["private"] * 4 + ["hello"] * 36,
    "salary": [87_654, *range(30_000, 69_000, 1000)],
    "rate": ["76.54%"] + [f"{20 + row}%" for row in range(39)],
    "born": ["1931-07-06"] + [f"{1960 + row}-01-01" for row in range(39)],
    "bonus": [4321] + [None] * 39,
    "weight": [1000] + [1] * 39,
    "y": [0, 1] * 20,
}
PRIVATE_VALUES = ["private", "87654", "76.54", "1931-07", "4321"]
ROW = {
    "contact": "privat0@example.org",
    "note": "hello privat",
    "salary": 1e9,
    "rate": 0.3,
    "born": "9999-01-01",
    "bonus": 1,
}
TYPES = {"contact": "category", "note": "text"}


@pytest.fixture(scope="module")
def predict_client(server):
    """Yield a client whose key has the `predict` scope."""
    with ApiClient(server.url, server.api.create_key("predict")["key"]) as client:
        yield client


@pytest.fixture(scope="module")
def model_names(server):
    """Return model names, keyed by how each version was created."""
    api, names = server.api, {}
    dataset = api.upload_dataset(TABLE)
    for kind, weight in (("plain", None), ("weighted", "weight")):
        options = {"features": list(ROW), "weight": weight, "lam": 1, "validation": None}
        names[kind] = api.train_model(dataset, types=TYPES, **options)["name"]
        names[f"earlier {kind}"] = name = api.train_model(dataset, types=TYPES, **options)["name"]
        document = remove_row_counts(fetch_export(api, name).json())
        with closing(
            sqlite3.connect(server.directory / "data" / "logitd.sqlite", timeout=30)
        ) as database:
            statement = "UPDATE versions SET document = ? WHERE model = ?"
            database.execute(statement, (json.dumps(document), name))
            database.commit()
    document = fetch_export(api, names["plain"]).json()
    names["imported"] = import_document(api, document)
    names["imported without counts"] = import_document(api, remove_row_counts(document))
    return names


def remove_row_counts(document):
    """Remove `row_counts` from an export, as earlier releases stored it, and return the export."""
    for feature in document["encoding"]["features"][:2]:
        del feature["row_counts"]
    return document


def import_document(api, document):
    """Import the export `document` under a new name, and return that name."""
    return assert_success(api.post("/models", json=document | {"name": make_unique_name()}))["name"]


def collect_responses(predict_client, name):
    """Return the text of every kind of response that `predict_client` can get about the model."""
    tensors = [
        {"name": feature, "shape": [1], "datatype": "BYTES", "data": [str(value)]}
        for feature, value in ROW.items()
    ]
    responses = [
        predict_client.get(f"/models/{name}/schema"),
        predict_client.get(f"/v2/models/{name}"),
    ]
    for options in ({}, {"unknown": "error"}):
        query = {"model": name, "explain": "true", **options}
        body = {"inputs": tensors, "parameters": options}
        responses += [
            predict_client.get("/predict", params=ROW | query),
            predict_client.post_predict(name, [ROW], explain=True, **options),
            predict_client.post(f"/v2/models/{name}/infer", json=body),
        ]
        responses += [
            predict_client.post(
                "/predict",
                params=query,
                content=pl.DataFrame([ROW | {"rate": rate}]).write_csv(),
                headers={"Accept": media_type},
            )
            for rate in (0.3, "30%")
            for media_type in ("application/json", "text/csv")
        ]
    return "\n".join(
        f"{response.headers.get('Logitd-Warnings')} {response.text}" for response in responses
    )


@pytest.mark.parametrize(
    ("kind", "has_counts"),
    [
        ("plain", True),
        ("weighted", True),
        ("earlier plain", True),
        ("earlier weighted", False),
        ("imported", True),
        ("imported without counts", False),
    ],
)
def test_predict_key_sees_only_values_common_to_several_rows(
    api, predict_client, model_names, kind, has_counts
):
    name = model_names[kind]
    # Computed numbers may contain any digits.
    text = re.sub(r"\d\.\d{8,}", "", collect_responses(predict_client, name))
    for code in ("unknown_category", "out_of_range", "ambiguous_percentage", "note~hello"):
        assert code in text
    assert [value for value in PRIVATE_VALUES if value in text] == []
    assert ("'five', 'office'" in text) == has_counts

    schema = assert_success(predict_client.get(f"/models/{name}/schema"))
    (example,), contact = schema["examples"], schema["properties"]["contact"]
    if has_counts:
        assert contact["anyOf"][0] == {"enum": ["five", "office"]}
        assert (example["contact"], example["note"]) == ("office", "hello")
    else:
        assert "anyOf" not in contact
    rare_row = example | {"contact": "private1@example.org"}
    for row in (example, rare_row):
        jsonschema.validate(row, schema)
    assert_success(predict_client.post_predict(name, [example]))
    assert (
        assert_success(predict_client.post_predict(name, [rare_row], unknown="error"))["warnings"]
        == []
    )

    full_schema = assert_success(api.get(f"/models/{name}/schema"))
    assert set(full_schema["properties"]["contact"]["anyOf"][0]["enum"]) == set(TABLE["contact"])


def test_row_counts_are_exported_validated_and_do_not_affect_predictions(api, model_names):
    document = fetch_export(api, model_names["weighted"]).json()
    rows = [ROW, ROW | {"contact": "five"}]
    contact, note, *_ = document["encoding"]["features"]
    assert dict(zip(contact["levels"], contact["row_counts"], strict=True)) == Counter(
        TABLE["contact"]
    )
    assert (note["levels"], note["row_counts"]) == (["hello", "private"], [36, 4])
    assert api.predict(model_names["imported without counts"], rows) == api.predict(
        model_names["plain"], rows
    )
    note["row_counts"].pop()
    assert_problem(api.post("/models", json=document), 422, "invalid_export", "row_counts")


@pytest.mark.parametrize(
    ("minimum", "maximum", "expected"),
    [
        (18, 83, "10 to 90"),
        (-0.31, 0.7, "-1 to 1"),
        (0.1, 0.3, "0.1 to 0.3"),
        (4321, 4321, "4000 to 5000"),
        (0, 0, "0 to 0"),
        (1_700_000_123_456, 1_700_086_400_001, "1700000000000 to 1700090000000"),
        (-1e308, 1e308, "-1e+308 to 1e+308"),
    ],
)
def test_range_is_rounded_outward(minimum, maximum, expected):
    feature = Feature("x", "number", min=float(minimum), max=float(maximum))
    assert format_rounded_range(feature) == f"within {expected}"
