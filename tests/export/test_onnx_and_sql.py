"""The ONNX and SQL exports agree with /predict, and reject models that they cannot represent."""

import sqlite3

import numpy as np
import pytest

from tests.support.client import assert_problem, assert_success
from tests.support.databases import DATABASE_KINDS, create_empty_database
from tests.support.export_runners import SqlRunner, fetch_export, predict_with_onnx, request_export
from tests.support.tables import make_mixed_table, to_records


@pytest.fixture(scope="module", params=DATABASE_KINDS)
def sql_runner(request):
    with create_empty_database(request.param) as url:
        yield SqlRunner(url)


def predict_with_sql(api, sql_runner, model, rows, **options):
    query = fetch_export(api, model, format="sql", dialect=sql_runner.dialect).text
    return sql_runner.run_query(query, rows, **options)


def assert_results_match(results, predictions):
    labels, probabilities = zip(*results, strict=True)
    assert list(labels) == [prediction["label"] for prediction in predictions]
    assert probabilities == pytest.approx(
        [prediction["probability"] for prediction in predictions], abs=1e-9, rel=0
    )


def test_onnx_matches_predict(api, case):
    model, rows, predictions = case
    content = fetch_export(api, model, format="onnx").content
    labels, probabilities = predict_with_onnx(content, model["features"], rows)
    expected = [list(prediction["probabilities"].values()) for prediction in predictions]
    assert labels == [prediction["label"] for prediction in predictions]
    np.testing.assert_allclose(probabilities, expected, atol=1e-9, rtol=0)


def test_sql_matches_predict(api, sql_runner, case):
    model, rows, predictions = case
    assert_results_match(predict_with_sql(api, sql_runner, model, rows), predictions)


@pytest.mark.parametrize("seed", range(4))
def test_sql_matches_predict_with_many_terms_or_classes(api, sql_runner, seed):
    random = np.random.default_rng(seed)
    feature_count, degree, term_count, class_count = [(50, 2, 1326, 2), (1, 1, 2, 151)][seed % 2]
    features = [f"x{number}" for number in range(feature_count)]
    theta = random.normal(size=(1 if class_count == 2 else class_count, term_count)) * 10.0 ** (
        seed - 1
    )
    name = api.create_model(
        theta.tolist(), features, polynomial_degree=degree, classes=[*range(class_count)]
    )
    rows = to_records(dict(zip(features, random.normal(size=(feature_count, 20)), strict=True)))
    assert_results_match(predict_with_sql(api, sql_runner, name, rows), api.predict(name, rows))


def test_sql_parses_text_cells_like_predict(api, sql_runner):
    """Use the values that a table has after a CSV file is loaded as text."""
    model = api.train_model(make_mixed_table() | {"member": [True, False, True, True] * 100})
    rows = [
        {"age": "30", "plan": " PRO ", "income": "", "member": True},
        {"age": " 41.5", "plan": "n/a", "income": "NA", "member": False},
    ]
    assert_results_match(predict_with_sql(api, sql_runner, model, rows), api.predict(model, rows))


@pytest.mark.parametrize("column_type", ["timestamp", "timestamptz", "date"])
def test_sql_reads_temporal_columns(api, sql_runner, get_case, column_type):
    timestamps = {"timestamp": "1971-05-31 23:00", "timestamptz": "1971-05-31 23:00Z"}
    model = get_case("dates")[0]
    rows = [{"when": timestamps.get(column_type, "1971-05-31"), "stamp": 1.7e9}]
    assert_results_match(
        predict_with_sql(api, sql_runner, model, rows, types={"when": column_type}),
        api.predict(model, rows),
    )


def test_rejected_missing_value_gives_null_or_nan(api, sql_runner):
    table = {"age": make_mixed_table()["age"], "plan": ["a", "b"] * 200, "y": [0, 1, 2, 1] * 100}
    model = api.train_model(table, missing="error")
    rows = [{"age": None, "plan": "a"}, {"age": 30, "plan": None}]
    assert predict_with_sql(api, sql_runner, model, rows) == [(None, None)] * 2
    content = fetch_export(api, model, format="onnx").content
    _, probabilities = predict_with_onnx(content, model["features"], rows)
    assert np.isnan(probabilities).all()


def test_sql_quotes_table_name_and_keeps_columns(api, sql_runner):
    name, source = api.create_model([0, 1, 1], classes=["no", 1]), 'my "table"; --'
    schema = "temp" if sql_runner.dialect == "sqlite" else "pg_temp"
    options = {"dialect": sql_runner.dialect, "table": source, "schema": schema, "keep": "id,x1"}
    query = fetch_export(api, name, format="sql", **options).text
    assert sql_runner.run_query(query, [{"id": "a", "x1": 1, "x2": -1}], source) == [
        ("a", 1, "1", 0.5)
    ]


def test_absent_column_is_an_error_in_sqlite(api):
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        predict_with_sql(api, SqlRunner(None), api.create_model([0, 1, 1]), [{"x1": 1}])


def test_sql_supports_nul_in_level(api, sql_runner):
    levels = ["a\0b", "a", "a\0b", "c"] * 10
    dataset = assert_success(
        api.post("/datasets", json=to_records({"x": levels, "y": [1, 0, 1, 1] * 10}))
    )
    model = api.train_model(dataset["id"])
    rows = [{"x": level} for level in levels[sql_runner.dialect != "sqlite" : 2]]
    assert_results_match(predict_with_sql(api, sql_runner, model, rows), api.predict(model, rows))


@pytest.mark.parametrize(
    ("fields", "dialect", "cause"),
    [
        ({"features": ["a\0", "b"]}, "sqlite", "NUL"),
        ({"classes": ["a\0", "b"]}, "postgresql", "NUL"),
        ({"features": ["age", "Age"]}, "sqlite", "as identical"),
        ({"features": ["x" * 63, "x" * 64]}, "postgresql", "as identical"),
        ({"features": list(map(str, range(1601))), "theta": [0] * 1602}, "postgresql", "1,600"),
    ],
)
def test_sql_rejects_model_that_dialect_cannot_represent(api, fields, dialect, cause):
    name = api.create_model(**{"theta": [0, 1, 1]} | fields)
    assert_problem(
        request_export(api, name, format="sql", dialect=dialect), 422, "not_exportable", cause
    )


@pytest.mark.parametrize("export_format", ["onnx", "sql"])
def test_text_feature_is_not_exportable(api, text_model, export_format):
    assert_problem(
        request_export(api, text_model, format=export_format),
        422,
        "not_exportable",
        "'review'",
        "type text",
    )


def test_invalid_export_options_are_rejected(api):
    name = api.create_model([0, 1, 1])
    assert_problem(
        request_export(api, name, format="pmml"), 422, "invalid_request", "json, onnx, sql"
    )
    assert_problem(
        request_export(api, name, table="t"), 422, "invalid_request", "table", "format=sql"
    )
    assert_problem(
        request_export(api, name, format="sql", keep="Label"), 422, "invalid_request", "'Label'"
    )
