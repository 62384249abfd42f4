"""Running an exported model in ONNX Runtime, SQLite or Postgres."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import onnx
import onnxruntime
import psycopg


def request_export(api, model, **query):
    reference = model if isinstance(model, str) else model["ref"]
    return api.get(f"/models/{reference}/export", params=query)


def fetch_export(api, model, **query):
    response = request_export(api, model, **query)
    assert response.status_code == 200, response.text
    return response


def predict_with_onnx(content, features, rows):
    """Return the labels and the class probabilities that the ONNX model `content` computes."""
    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options)
    feed = {
        tensor.name: _build_tensor(feature["type"], [row[feature["name"]] for row in rows])
        for tensor, feature in zip(session.get_inputs(), features, strict=True)
    }
    labels, probabilities = session.run(["predict", "predict_proba"], feed)
    return labels[:, 0].tolist(), probabilities


def _build_tensor(feature_type, values):
    if feature_type == "category":
        return np.array([["" if value is None else str(value)] for value in values], dtype=object)
    if feature_type == "date":
        timestamps = [value and datetime.fromisoformat(value) for value in values]
        values = [
            value and value.replace(tzinfo=value.tzinfo or UTC).timestamp() for value in timestamps
        ]
    return np.array(values, dtype=float)[:, None]


def quote_identifier(name):
    return '"' + name.replace('"', '""') + '"'


class SqlRunner:
    """Runs a query over rows in a temporary table: in Postgres at `url`, or in SQLite if None."""

    def __init__(self, url):
        self._url = url
        self.dialect = "postgresql" if url else "sqlite"

    def run_query(self, query, rows, table_name="input", types=None):
        types = types or {}
        columns = [
            f"{quote_identifier(column)} {types.get(column) or _infer_sql_type(column, rows)}"
            for column in rows[0]
        ]
        with closing(self._connect()) as connection:
            connection.execute(
                f"CREATE TEMP TABLE {quote_identifier(table_name)} ({', '.join(columns)})"
            )
            values = [list(row.values()) for row in rows]
            if self._url:
                with connection.cursor().copy(
                    f"COPY {quote_identifier(table_name)} FROM STDIN"
                ) as copy:
                    for row in values:
                        copy.write_row(row)
            else:
                placeholders = ", ".join("?" * len(columns))
                connection.executemany(
                    f"INSERT INTO {quote_identifier(table_name)} VALUES ({placeholders})", values
                )
            return connection.execute(query).fetchall()

    def _connect(self):
        if self._url:
            # Settings that a query must not depend on.
            return psycopg.connect(
                self._url, options="-c TimeZone=Asia/Tokyo -c standard_conforming_strings=off"
            )
        connection = sqlite3.connect(":memory:")
        # The limits of a standard build, which some builds raise.
        connection.setlimit(sqlite3.SQLITE_LIMIT_EXPR_DEPTH, 1000)
        connection.setlimit(sqlite3.SQLITE_LIMIT_FUNCTION_ARG, 127)
        return connection


def _infer_sql_type(column, rows):
    value_types = {type(row[column]) for row in rows} - {type(None)}
    if value_types == {bool}:
        return "boolean"
    return "text" if str in value_types else "double precision"
