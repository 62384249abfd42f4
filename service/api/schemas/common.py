"""Schemas that resources share: errors, warnings, pagination, history and promotion checks."""

from typing import Any

from marshmallow import Schema, fields, post_load, validate

from service.api.schemas.fields import class_field, describe, enum_field, nullable_float
from service.registry.checks import CHECK_CODES
from service.storage.pagination import PageRequest

MAX_IDEMPOTENCY_KEY_LENGTH = 255

BINARY_SCHEMA = {"type": "string", "format": "binary"}
IDEMPOTENCY_KEY_PARAMETER = {
    "in": "header",
    "name": "Idempotency-Key",
    "description": "For 24 hours, repeating a request with the same value creates no new resource.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_IDEMPOTENCY_KEY_LENGTH},
}
# Keyed by OpenAPI component name.
SHARED_HEADERS = {
    "RequestId": {
        "name": "X-Request-ID",
        "description": "A request ID for the log, echoed in the response. It is replaced unless it "
        "consists of 1 to 64 letters, digits or characters from `_.:=-`.",
        "schema": {"type": "string"},
    },
    "ContentEncoding": {
        "name": "Content-Encoding",
        "description": "The compression that the client has applied to a JSON body.",
        "schema": {"type": "string", "enum": ["identity", "gzip", "deflate"]},
    },
}
PAYLOAD_TOO_LARGE_RESPONSE = {
    "description": "The request or its result exceeds a size or memory limit."
}
TOO_MANY_REQUESTS_RESPONSE = {
    "description": "The server is at its concurrency or memory limit. Retry the request.",
    "headers": {
        "Retry-After": {"description": "The delay in seconds.", "schema": {"type": "integer"}}
    },
}


def make_upload_form_schema(name: str, options: type[Schema]) -> type[Schema]:
    """Return the schema of a multipart form with the field `file` and the fields of `options`."""
    file = fields.String(required=True, metadata={"format": "binary"})
    return options.from_dict({"file": file}, name=name)


class NoticeSchema(Schema):
    code = fields.String(
        required=True, metadata=describe("A stable, machine-readable code.", "not_converged")
    )
    message = fields.String(required=True, metadata=describe("A human-readable message."))


class ProblemSchema(Schema):
    status = fields.Integer(required=True, metadata=describe("The HTTP status.", 422))
    title = fields.String(
        required=True, metadata=describe("The HTTP reason phrase.", "Unprocessable Entity")
    )
    code = fields.String(
        required=True, metadata=describe("A stable, machine-readable code.", "unknown_column")
    )
    detail = fields.String(
        required=True,
        metadata=describe(
            "The cause and the remedy.", "target: 'churn' is not a column of 'customers'."
        ),
    )
    errors = fields.Dict(
        fields.String(),
        fields.List(fields.String()),
        metadata=describe("The error messages for each invalid field."),
    )
    features = fields.List(
        fields.String(), metadata=describe("The features that are absent from a row.")
    )
    job = fields.Dict(metadata=describe("The failed job, if the request waited for it."))


class PagingSchema(Schema):
    limit = fields.Integer(load_default=50, validate=validate.Range(1, 10_000))
    cursor = fields.String(
        validate=validate.Regexp(
            r"^[0-9]{1,9}$", error="Must be the `next` value of a previous page."
        ),
        metadata=describe("The `next` value of the previous page."),
    )

    @post_load
    def _build_paging(self, parameters: dict[str, Any], **_: Any) -> dict[str, Any]:
        """Replace `limit` and `cursor` in `parameters` with a PageRequest named `paging`."""
        cursor = parameters.pop("cursor", None)
        return {
            "paging": PageRequest(parameters.pop("limit"), cursor and int(cursor)),
            **parameters,
        }


def make_page_schema(name: str, item_field: fields.Field[Any]) -> type[Schema]:
    """Return the schema of a page of `item_field`, with the component name `{name}Page`."""
    next_field = fields.String(
        allow_none=True, metadata=describe("The cursor of the next page; null on the last page.")
    )
    return Schema.from_dict(
        {"items": fields.List(item_field), "next": next_field}, name=f"{name}Page"
    )


def make_warnings_field() -> fields.List[Any]:
    """Return the field for a response's list of warnings."""
    return fields.List(fields.Nested(NoticeSchema))


class CurveSchema(Schema):
    class_ = class_field()
    iteration = fields.List(
        fields.Integer(), metadata=describe("The iteration numbers; 0 is the initial θ.", [0, 1, 2])
    )
    cost = fields.List(
        nullable_float(), metadata=describe("J on all training rows.", [0.6931, 0.43, 0.41])
    )
    error = fields.List(
        nullable_float(), metadata=describe("The misclassification rate.", [0.73, 0.21, 0.2])
    )


class HistorySchema(Schema):
    curves = fields.List(fields.Nested(CurveSchema), metadata=describe("One curve per classifier."))


class CheckSchema(Schema):
    code = enum_field(*CHECK_CODES)
    passed = fields.Boolean()
    message = fields.String()


def make_checks_field() -> fields.List[Any]:
    """Return the field for a response's list of promotion check results."""
    return fields.List(
        fields.Nested(CheckSchema),
        metadata=describe("The promotion checks; empty if there was no version to compare with."),
    )
