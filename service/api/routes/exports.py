"""Routes that export a model version and the JSON Schema of its input rows."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import orjson
from flask import Response, g, jsonify, send_file

from service.api.blueprint import Blueprint
from service.api.schemas.common import BINARY_SCHEMA
from service.api.schemas.exports import ExportedModelSchema, ExportOptionsSchema
from service.api.state import get_app_state
from service.export.json_schema import build_row_schema
from service.export.sql import export_sql
from service.export.sql_dialects import SQL_DIALECTS
from service.model.model import Model
from service.registry import versions

blueprint = Blueprint(
    "exports",
    __name__,
    description="Model versions with their preprocessing, for scoring outside the service.",
)

MEDIA_TYPES = {"json": "application/json", "onnx": "application/octet-stream", "sql": "text/plain"}


@blueprint.get("/models/<ref>/export", scope="train")
@blueprint.arguments(ExportOptionsSchema, location="query", as_kwargs=True)
@blueprint.response(200, ExportedModelSchema)
@blueprint.alt_response(200, schema={"type": "string"}, content_type="text/plain", success=True)
@blueprint.alt_response(
    200,
    schema=BINARY_SCHEMA,
    content_type=MEDIA_TYPES["onnx"],
    success=True,
)
def export_model(ref: str, format: str, **sql_options: Any) -> Response:
    """Export a version as JSON, ONNX or SQL

    `POST /models` imports the JSON export. ONNX and SQL do not support text or image features.
    """
    row, model = versions.load_version(get_app_state().database, ref)
    if format == "json":
        content = orjson.dumps({"name": row.model, "version": row.version} | model.to_dict())
    elif format == "onnx":
        content = _export_onnx(model, f"{row.model}:{row.version}")
    else:
        content = _export_sql(model, **sql_options).encode()
    filename = f"{row.model}-{row.version}.{format}"
    return send_file(
        BytesIO(content),
        mimetype=MEDIA_TYPES[format],
        as_attachment=True,
        download_name=filename,
        conditional=False,
    )


@blueprint.get("/models/<ref>/schema", scope="predict")
@blueprint.response(200, {"type": "object", "description": "A JSON Schema, draft 2020-12."})
def show_row_schema(ref: str) -> Response:
    """Get the JSON Schema of a version's input rows, with an example

    A `predict` key gets only the levels and words that occur in several training rows.
    """
    loaded_model = get_app_state().model_cache.get_model(ref)
    title = f"{loaded_model.name}:{loaded_model.version}"
    return jsonify(
        build_row_schema(loaded_model.model, title, hide_rare_values=g.principal.scope == "predict")
    )


def _export_onnx(model: Model, title: str) -> bytes:
    """Return `model` as a serialized ONNX model named `title`."""
    # Imported here, so that a process that only serves predictions never loads onnx.
    from service.export.onnx import export_onnx

    return export_onnx(model, title)


def _export_sql(
    model: Model,
    dialect: str = "postgresql",
    table: str = "input",
    schema: str | None = None,
    keep: Sequence[str] = (),
) -> str:
    """Return a query that scores `table`. The parameters are ExportOptionsSchema's fields."""
    table_path = [schema, table] if schema else [table]
    return export_sql(model, SQL_DIALECTS[dialect], table_path, list(dict.fromkeys(keep)))
