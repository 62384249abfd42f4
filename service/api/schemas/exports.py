"""Schemas for export options, and for the JSON export that `POST /models` imports."""

from collections.abc import Mapping
from typing import Any, get_args, override

from marshmallow import Schema, ValidationError, fields, validate, validates_schema
from webargs.fields import DelimitedList

from service.api.schemas.fields import (
    FailFastList,
    LabelField,
    bounded_float,
    bounded_integer,
    describe,
    enum_field,
)
from service.export.sql_dialects import SQL_DIALECTS
from service.model.model import DOCUMENT_FORMAT
from service.preprocessing.feature import MAX_IMAGE_SIZE, FeatureType
from service.preprocessing.layout import MAX_DEGREE, MAX_TERMS
from service.registry.promotion import PromotionPolicy
from service.tables.profile import Unit

MAX_CLASSES = 10_000
# An IDF is a logarithm, so this exceeds the IDF for any row count or sum of sample weights.
MAX_IDF = 1000

_NON_EMPTY = validate.Length(min=1)
# For each field class: the Python types that it accepts, and their name in error messages.
_JSON_TYPES: dict[type, tuple[set[type], str]] = {
    fields.Float: ({int, float}, "numbers"),
    fields.Integer: ({int}, "integers"),
    fields.String: ({str}, "strings"),
}


class _BoundedList(FailFastList):
    """A list field that validates its length before its items."""

    def __init__(
        self, item: fields.Field[Any], min_length: int, max_length: int, **options: Any
    ) -> None:
        self._validate_length = validate.Length(min_length, max_length)
        super().__init__(item, validate=self._validate_length, **options)

    @override
    def _deserialize(
        self, value: Any, attr: str | None, data: Mapping[str, Any] | None, **options: Any
    ) -> Any:
        if isinstance(value, list):
            self._validate_length(value)
        return super()._deserialize(value, attr, data, **options)


class _PrimitiveList(fields.List[Any]):
    """A list field of one JSON type, validated in one pass since it may have millions of items."""

    def __init__(self, item_class: type[fields.Field[Any]], **options: Any) -> None:
        """Create the field. `item_class` is fields.Float, fields.Integer or fields.String."""
        super().__init__(item_class(), **options)
        self._allowed_types, self._type_description = _JSON_TYPES[item_class]

    @override
    def _deserialize(
        self, value: Any, attr: str | None, data: Mapping[str, Any] | None, **_: Any
    ) -> Any:
        if not isinstance(value, list) or not self._allowed_types.issuperset(map(type, value)):
            raise ValidationError(f"Must be a list of {self._type_description}.")
        return value


def _check_idf_range(idf_values: list[float]) -> None:
    """Raise ValidationError unless every inverse document frequency is from 0.5 to MAX_IDF."""
    if not all(0.5 <= idf <= MAX_IDF for idf in idf_values):
        raise ValidationError(f"Each value must be from 0.5 to {MAX_IDF:,}.")


class ExportedFeatureSchema(Schema):
    name = fields.String(required=True, validate=_NON_EMPTY)
    type = enum_field(*get_args(FeatureType), required=True)
    has_gaps = fields.Boolean(metadata=describe("Whether the feature has a `:missing` term."))
    levels = _PrimitiveList(
        fields.String, metadata=describe("The levels of a category, or the vocabulary of a text.")
    )
    pooled = _PrimitiveList(
        fields.String, metadata=describe("Infrequent values that are grouped into the last level.")
    )
    rarities = _PrimitiveList(
        fields.Float, validate=_check_idf_range, metadata=describe("Inverse document frequencies.")
    )
    row_counts = _PrimitiveList(
        fields.Integer, metadata=describe("The number of training rows with each level or word.")
    )
    side = bounded_integer(
        1, MAX_IMAGE_SIZE, metadata=describe("The width and height of an image, in pixels.")
    )
    colour = fields.Boolean()
    min = fields.Float(metadata=describe("The training minimum; for a date, in days since 1970."))
    max = fields.Float(metadata=describe("The training maximum; for a date, in days since 1970."))
    unit = enum_field(
        *get_args(Unit), metadata=describe("The scale of a number that is a percentage.")
    )
    is_complete = fields.Boolean(
        metadata=describe("Whether a text had no missing value in training.")
    )


class EncodingSchema(Schema):
    features = _BoundedList(fields.Nested(ExportedFeatureSchema), 1, MAX_TERMS, required=True)
    degree = bounded_integer(1, MAX_DEGREE, required=True)
    is_centred = fields.Boolean(required=True)
    means = _PrimitiveList(
        fields.Float, required=True, metadata=describe("The training mean of each term.")
    )
    scales = _PrimitiveList(
        fields.Float, required=True, metadata=describe("The scale that each term is divided by.")
    )


class ExportedModelSchema(Schema):
    format = fields.Integer(
        required=True,
        strict=True,
        validate=validate.Equal(
            DOCUMENT_FORMAT, error="This release supports only format {other}."
        ),
    )
    name = fields.String(
        required=True, metadata=describe("The model to which an import adds a version.")
    )
    version = fields.Integer(
        metadata=describe("The exported version; an import gets a new number.")
    )
    target = fields.String(required=True, allow_none=True)
    classes = _BoundedList(LabelField(), 2, MAX_CLASSES, required=True)
    link = enum_field("binary", "one_vs_all", "softmax", required=True)
    threshold = bounded_float(0, 1, required=True)
    missing = enum_field("impute", "drop", "error", required=True)
    encoding = fields.Nested(EncodingSchema, required=True)
    theta = _BoundedList(
        _PrimitiveList(fields.Float),
        1,
        MAX_CLASSES,
        required=True,
        metadata=describe("The coefficients of the scaled terms."),
    )
    unused = _PrimitiveList(
        fields.Integer,
        required=True,
        metadata=describe("The indices of the terms that were excluded from the fit."),
    )
    promote = enum_field(*get_args(PromotionPolicy), load_default="auto", load_only=True)


class ExportOptionsSchema(Schema):
    format = enum_field("json", "onnx", "sql", load_default="json")
    dialect = enum_field(*SQL_DIALECTS, metadata=describe("The SQL dialect.", default="postgresql"))
    table = fields.String(
        validate=_NON_EMPTY, metadata=describe("The table to score.", default="input")
    )
    schema = fields.String(validate=_NON_EMPTY, metadata=describe("The table's schema."))
    keep = DelimitedList(
        fields.String(validate=_NON_EMPTY),
        metadata=describe("Input columns to include in the query's output."),
    )

    @validates_schema
    def _check_sql_only_options(self, options: dict[str, Any], **_: Any) -> None:
        """Reject the SQL options unless `format` is `sql`."""
        if options["format"] != "sql" and (sql_options := options.keys() - {"format"}):
            raise ValidationError(
                {option: ["This option requires format=sql."] for option in sql_options}
            )
