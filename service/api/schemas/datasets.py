"""Schemas for dataset uploads and profiles."""

from typing import get_args

from marshmallow import Schema, fields
from webargs.fields import DelimitedList

from service.api.schemas.common import (
    BINARY_SCHEMA,
    make_page_schema,
    make_upload_form_schema,
    make_warnings_field,
)
from service.api.schemas.fields import (
    SerializedList,
    describe,
    enum_field,
    nullable_float,
    timestamp_field,
)
from service.tables.options import FORMATS
from service.tables.profile import ColumnType


class UploadOptionsSchema(Schema):
    name = fields.String(
        metadata=describe(
            "The dataset name. Defaults to the file name without its extension, or else the ID."
        )
    )
    columns = DelimitedList(
        fields.String(), metadata=describe("Column names, for a file without a header.")
    )
    format = enum_field(*FORMATS)
    header = fields.Boolean(metadata=describe("Whether the first line has the column names."))
    delimiter = fields.String(
        metadata=describe("A single character, or comma, semicolon, tab, pipe or space.")
    )
    decimal = fields.String(metadata=describe("The decimal separator: a point or a comma."))
    encoding = fields.String(
        metadata=describe("The text encoding if it is not UTF-8, such as cp1252.")
    )
    skip_rows = fields.Integer(metadata=describe("The number of lines to skip before the table."))
    sheet = fields.String(metadata=describe("The worksheet, by name or by 1-based position."))
    missing_values = DelimitedList(
        fields.String(), metadata=describe("Strings that represent a missing value.")
    )
    date_format = fields.String(metadata=describe("The date format, such as %d/%m/%Y."))
    percent_columns = DelimitedList(
        fields.String(), metadata=describe("Columns in which a plain 12.5 means 12.5%.")
    )
    fraction_columns = DelimitedList(
        fields.String(), metadata=describe("Columns in which a plain 0.125 means 12.5%.")
    )


class ColumnSchema(Schema):
    name = fields.String(metadata={"examples": ["tenure"]})
    type = enum_field(*get_args(ColumnType))
    missing = fields.Integer(metadata=describe("The number of missing values."))
    constant = fields.Boolean(metadata=describe("Whether all rows have the same value."))
    mean = nullable_float()
    min = nullable_float()
    max = nullable_float()
    levels = fields.Integer(
        allow_none=True, metadata=describe("The number of levels of a category column.")
    )
    problem = fields.String(
        allow_none=True, metadata=describe("Why the column cannot be used as its type.")
    )
    colour = fields.Boolean(allow_none=True, metadata=describe("Whether any image is in color."))
    unit = fields.String(
        allow_none=True,
        metadata=describe(
            "For percentages: `percent` if 12.5% is 12.5, `fraction` if it is 0.125."
        ),
    )
    extreme_values = fields.Dict(
        fields.String(),
        fields.Integer(),
        allow_none=True,
        metadata=describe(
            "Outliers that account for nearly all of the variance, with their counts."
        ),
    )


class DatasetSchema(Schema):
    id = fields.String()
    name = fields.String(metadata={"examples": ["churn"]})
    rows = fields.Integer(metadata={"examples": [1000]})
    created_at = timestamp_field()
    read_as = fields.Dict(
        metadata=describe(
            "The options with which the file was parsed.", {"format": "csv", "header": True}
        )
    )
    warnings = make_warnings_field()
    columns = SerializedList(fields.Nested(ColumnSchema))


DatasetPageSchema = make_page_schema("Dataset", fields.Nested(DatasetSchema))
RowPageSchema = make_page_schema("Row", fields.Dict())

UPLOAD_BODY = {
    "required": True,
    "description": "A body in any supported format, JSON included, may have any `Content-Type`.",
    # Generated clients prefer application/json if it is listed, even when they send a form.
    "content": {
        "multipart/form-data": {
            "schema": make_upload_form_schema("UploadForm", UploadOptionsSchema)
        },
        "text/csv": {"schema": {"type": "string"}, "example": "hours,passed\n1,0\n3,1\n4,0\n6,1\n"},
        "application/octet-stream": {"schema": BINARY_SCHEMA},
    },
}
