"""Schemas that document the Open Inference Protocol.

`service.serving` parses and encodes the inference bodies.
"""

from marshmallow import Schema, fields

from service.api.schemas.common import (
    BINARY_SCHEMA,
    PAYLOAD_TOO_LARGE_RESPONSE,
    TOO_MANY_REQUESTS_RESPONSE,
)
from service.api.schemas.fields import describe, enum_field
from service.model.model import OUTPUT_NAMES
from service.serving.inference_protocol import HEADER_LENGTH_HEADER
from service.serving.tensor_codec import TENSOR_DATATYPES


class TensorMetadataSchema(Schema):
    name = fields.String(required=True)
    datatype = enum_field(*TENSOR_DATATYPES, required=True)
    shape = fields.List(fields.Integer(), required=True)


class TensorSchema(TensorMetadataSchema):
    data = fields.List(fields.Raw(allow_none=True), metadata=describe("Row-major; flat or nested."))
    parameters = fields.Dict(
        metadata=describe("`content_type`, and `binary_data_size` instead of `data`.")
    )


class WantedOutputSchema(Schema):
    name = enum_field(*OUTPUT_NAMES, required=True)
    parameters = fields.Dict(metadata=describe("`binary_data` and `content_type`."))


class InferenceRequestSchema(Schema):
    id = fields.String()
    parameters = fields.Dict(
        metadata=describe("`threshold`, `unknown`, `content_type` and `binary_data_output`.")
    )
    inputs = fields.List(
        fields.Nested(TensorSchema),
        required=True,
        metadata=describe("One tensor of shape [rows, features], or one tensor per feature."),
    )
    outputs = fields.List(
        fields.Nested(WantedOutputSchema),
        metadata=describe("Defaults to both outputs, or to `predict` with a `content_type`."),
    )


class InferenceSchema(Schema):
    model_name = fields.String(required=True)
    model_version = fields.String()
    id = fields.String()
    parameters = fields.Dict(metadata=describe("`warnings`, as JSON text, if there are any."))
    outputs = fields.List(fields.Nested(TensorSchema), required=True)


class ModelMetadataSchema(Schema):
    name = fields.String()
    versions = fields.List(
        fields.String(), metadata=describe("The version that this metadata describes.")
    )
    platform = fields.String()
    inputs = fields.List(fields.Nested(TensorMetadataSchema))
    outputs = fields.List(fields.Nested(TensorMetadataSchema))
    properties = fields.Dict(metadata=describe("`classes`, as JSON text."))


class ServerMetadataSchema(Schema):
    name = fields.String()
    version = fields.String()
    extensions = fields.List(fields.String())


class ReadinessSchema(Schema):
    name = fields.String()
    live = fields.Boolean()
    ready = fields.Boolean()


class InferenceErrorSchema(Schema):
    error = fields.String(required=True)


_BINARY_CONTENT = {"application/octet-stream": {"schema": BINARY_SCHEMA}}
_EXAMPLE = {"inputs": [{"name": "rows", "datatype": "FP64", "shape": [1, 2], "data": [1.5, 2]}]}
_ERROR_CONTENT = {"content": {"application/json": {"schema": InferenceErrorSchema}}}
ERROR_COMPONENTS = {
    "InferenceFailure": {"description": "The request was rejected, or failed."} | _ERROR_CONTENT,
    "InferencePayloadTooLarge": PAYLOAD_TOO_LARGE_RESPONSE | _ERROR_CONTENT,
    "InferenceTooManyRequests": TOO_MANY_REQUESTS_RESPONSE | _ERROR_CONTENT,
}
ERROR_RESPONSES = dict(zip(("default", "413", "429"), ERROR_COMPONENTS, strict=True))
_HEADER_LENGTH_SPEC = {
    "description": "The length in bytes of the body's JSON, if binary tensors follow it.",
    "schema": {"type": "integer", "minimum": 0},
}
INFERENCE_OPERATION = {
    "parameters": [{"in": "header", "name": HEADER_LENGTH_HEADER, **_HEADER_LENGTH_SPEC}],
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": InferenceRequestSchema, "example": _EXAMPLE}}
        | _BINARY_CONTENT,
    },
    "responses": {
        200: {"content": _BINARY_CONTENT, "headers": {HEADER_LENGTH_HEADER: _HEADER_LENGTH_SPEC}}
    },
}
