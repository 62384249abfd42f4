"""Schemas that document /predict and validate the options of a file upload.

`service.serving` parses and encodes the JSON bodies, for both Flask and the fast path.
"""

from marshmallow import Schema, fields
from webargs.fields import DelimitedList

from service.api.schemas.common import BINARY_SCHEMA, make_upload_form_schema, make_warnings_field
from service.api.schemas.datasets import UploadOptionsSchema
from service.api.schemas.fields import (
    LabelField,
    OneOfField,
    bounded_float,
    describe,
    enum_field,
    nullable_float,
)
from service.serving.batch.output import CSV_MEDIA_TYPE, JSON_MEDIA_TYPE, PARQUET_MEDIA_TYPES

MODEL_HEADER, WARNINGS_HEADER = "Logitd-Model", "Logitd-Warnings"
EXAMPLE_ROW = {"months": 3, "monthly_fee": 80, "contract": "monthly", "support_calls": 2}


class PredictOptionsSchema(Schema):
    model = fields.String(
        required=True, metadata=describe("NAME, NAME:VERSION or NAME@ALIAS.", "churn")
    )
    threshold = bounded_float(0, 1, metadata=describe("Overrides the model's threshold."))
    explain = fields.Boolean(
        metadata=describe("Adds each feature's contribution to the logit.", default=False)
    )
    unknown_ = enum_field(
        "average",
        "error",
        data_key="unknown",
        metadata=describe(
            "How to handle a category that was not seen in training.", default="average"
        ),
    )


class PredictRequestSchema(PredictOptionsSchema):
    instances = fields.List(
        OneOfField(fields.Dict(), fields.List(fields.Raw(allow_none=True)), expected="a row"),
        required=True,
        metadata=describe("Rows as objects, or as arrays in the order of the model's features."),
    )


class FileOptionsSchema(PredictOptionsSchema, UploadOptionsSchema):
    class Meta:
        exclude = ("name",)

    model = fields.String(
        metadata=describe("NAME, NAME:VERSION or NAME@ALIAS. Required here for a file.")
    )
    keep = DelimitedList(
        fields.String(), metadata=describe("Input columns to copy to the response.")
    )


# The options that control how a file is parsed.
READ_OPTION_NAMES = frozenset(FileOptionsSchema().fields) - {*PredictOptionsSchema().fields, "keep"}


class PredictionSchema(Schema):
    label = LabelField(required=True, metadata={"examples": ["Yes"]})
    probability = fields.Float(
        required=True,
        metadata=describe(
            "The probability of the positive class, or of the label if there are more than two "
            "classes.",
            0.78,
        ),
    )
    probabilities = fields.Dict(
        fields.String(),
        fields.Float(),
        required=True,
        metadata={"examples": [{"No": 0.22, "Yes": 0.78}]},
    )
    scores = fields.Dict(
        fields.String(),
        fields.Float(),
        metadata=describe("One-vs-all: each classifier's own h(x)."),
    )
    logit = fields.Float(metadata=describe("With explain: the baseline plus the contributions."))
    baseline = fields.Float(metadata=describe("With explain: the logit of the mean training row."))
    contributions = fields.Dict(
        fields.String(), fields.Float(), metadata=describe("With explain: log-odds by feature.")
    )
    words = fields.Dict(
        fields.String(),
        fields.Float(),
        metadata=describe("With explain: log-odds by word of a text."),
    )
    kept = fields.Dict(metadata=describe("With keep: the row's values in those columns."))


class PredictionsSchema(Schema):
    model = fields.String(metadata={"examples": ["churn"]})
    version = fields.Integer(metadata={"examples": [1]})
    threshold = nullable_float()
    positive = LabelField(allow_none=True)
    warnings = make_warnings_field()
    predictions = fields.List(fields.Nested(PredictionSchema))


_BINARY_CONTENT = {"schema": BINARY_SCHEMA}
_TEXT_CONTENT = {"schema": {"type": "string"}}
PREDICT_BODY = {
    "required": True,
    "content": {
        JSON_MEDIA_TYPE: {
            "schema": PredictRequestSchema,
            "example": {"model": "churn", "instances": [EXAMPLE_ROW]},
        },
        "multipart/form-data": {
            "schema": make_upload_form_schema("PredictForm", FileOptionsSchema)
        },
        CSV_MEDIA_TYPE: _TEXT_CONTENT
        | {"example": "months,monthly_fee,contract,support_calls\n3,80,monthly,2\n"},
        **dict.fromkeys(("image/png", "image/jpeg", "application/octet-stream"), _BINARY_CONTENT),
    },
}
TABULAR_RESPONSE = {
    "content": {
        CSV_MEDIA_TYPE: _TEXT_CONTENT
        | {"example": "label,probability,No,Yes\nYes,0.78,0.22,0.78\n"},
        PARQUET_MEDIA_TYPES[0]: _BINARY_CONTENT,
    },
    "headers": {
        MODEL_HEADER: _TEXT_CONTENT | {"description": "With CSV or Parquet: NAME:VERSION."},
        WARNINGS_HEADER: _TEXT_CONTENT
        | {"description": "With CSV or Parquet: any warnings, as JSON."},
    },
}
