"""Schemas for models, versions, aliases, promotions, version comparisons and plot options."""

from typing import get_args

from marshmallow import Schema, fields, validate

from service.api.schemas.common import make_checks_field, make_page_schema, make_warnings_field
from service.api.schemas.fields import (
    THETA_ALTERNATIVES,
    FailFastList,
    LabelField,
    OneOfField,
    bounded_float,
    bounded_integer,
    class_field,
    describe,
    enum_field,
    non_empty_list,
    nullable_float,
    timestamp_field,
)
from service.api.schemas.metrics import MetricsSchema
from service.preprocessing.feature import FeatureType
from service.preprocessing.layout import MAX_DEGREE
from service.registry.promotion import PromotionPolicy
from service.registry.references import MAX_VERSION

MAX_COMPARED_VERSIONS = 7


class GivenModelSchema(Schema):
    name = fields.String(required=True)
    features = non_empty_list(
        fields.String(validate=validate.Length(min=1)),
        required=True,
        metadata=describe("The names of the numeric features."),
    )
    theta = OneOfField(
        *THETA_ALTERNATIVES,
        required=True,
        expected="a list of finite numbers, or a list for each class",
        metadata=describe(
            "The coefficients, intercept first; one list per class if there are more than two."
        ),
    )
    classes = FailFastList(
        LabelField(),
        validate=validate.Length(min=2),
        load_default=None,
        metadata=describe("With two classes, the second is positive. Defaults to 0, 1, ..."),
    )
    polynomial_degree = bounded_integer(1, MAX_DEGREE, load_default=1)
    multiclass = enum_field("one_vs_all", "softmax", load_default="one_vs_all")
    threshold = bounded_float(0, 1, load_default=0.5)
    target = fields.String(
        load_default=None, metadata=describe("The label column, for evaluation.")
    )
    promote = enum_field(*get_args(PromotionPolicy), load_default="auto")


class FeatureSchema(Schema):
    name = fields.String(metadata={"examples": ["tenure"]})
    type = enum_field(*get_args(FeatureType))
    levels = fields.List(fields.String(), metadata=describe("A category's levels."))
    size = fields.Integer(metadata=describe("The width and height to which an image is scaled."))
    colour = fields.Boolean(metadata=describe("Whether an image's color channels are used."))


class ThetaSchema(Schema):
    class_ = class_field()
    intercept = nullable_float()
    coefficients = fields.Dict(
        fields.String(),
        nullable_float(),
        metadata=describe("The coefficients, in the columns' original units.", {"tenure": -0.05}),
    )


class CandidateSchema(Schema):
    lambda_ = fields.Float(attribute="lambda", data_key="lambda")
    learning_rate = nullable_float()
    score = nullable_float("The score on all validation rows pooled; for cost, their log loss.")
    fold_scores = fields.List(nullable_float())
    converged = fields.Boolean(allow_none=True)
    chosen = fields.Boolean()
    reason = fields.String(allow_none=True, metadata=describe("Why the score is null, if it is."))


class SearchSchema(Schema):
    select_by = fields.String()
    candidates = fields.List(fields.Nested(CandidateSchema))


class ModelMetricsSchema(Schema):
    training = fields.Nested(MetricsSchema, allow_none=True)
    validation = fields.Nested(MetricsSchema, allow_none=True)


class VersionSchema(Schema):
    name = fields.String(metadata={"examples": ["churn"]})
    version = fields.Integer(metadata={"examples": [1]})
    aliases = fields.List(fields.String(), metadata={"examples": [["live"]]})
    created_at = timestamp_field()
    job = fields.String(allow_none=True)
    target = fields.String(allow_none=True)
    classes = fields.List(
        LabelField(),
        metadata=describe("The sorted classes; with two, the second is positive.", ["No", "Yes"]),
    )
    positive = LabelField(allow_none=True)
    rows = fields.Integer(allow_none=True)
    converged = fields.Boolean(allow_none=True)
    iterations = fields.Integer(allow_none=True)
    cost = nullable_float("The cost J; for one-vs-all, the mean over classifiers.")


class ModelSchema(VersionSchema):
    threshold = nullable_float()
    warnings = make_warnings_field()
    features = fields.List(fields.Nested(FeatureSchema))
    theta = fields.List(fields.Nested(ThetaSchema))
    options = fields.Dict(
        metadata=describe("All resolved options, as a job request that retrains the version.")
    )
    requested_options = fields.Dict(
        allow_none=True,
        metadata=describe("The options that the job set explicitly, which `base` inherits."),
    )
    checks = make_checks_field()
    search = fields.Nested(SearchSchema, allow_none=True)
    metrics = fields.Nested(ModelMetricsSchema)


class ModelNameSchema(Schema):
    name = fields.String()
    latest_version = fields.Integer()
    aliases = fields.Dict(fields.String(), fields.Integer(), metadata={"examples": [{"live": 1}]})
    updated_at = timestamp_field()


class DeleteOptionsSchema(Schema):
    all = fields.Boolean(load_default=False, metadata=describe("Delete every version and alias."))


ModelPageSchema = make_page_schema("Model", fields.Nested(ModelNameSchema))
VersionPageSchema = make_page_schema("Version", fields.Nested(VersionSchema))


class MoveSchema(Schema):
    expected = bounded_integer(
        1,
        MAX_VERSION,
        data_key="from",
        load_only=True,
        load_default=None,
        metadata=describe(
            "Move the alias only if it points to this version; otherwise return 409."
        ),
    )


class AliasSchema(MoveSchema):
    name = fields.String(dump_only=True)
    alias = fields.String(dump_only=True)
    version = bounded_integer(1, MAX_VERSION, required=True)
    previous = fields.Integer(
        dump_only=True,
        allow_none=True,
        metadata=describe("The version that the alias pointed to before."),
    )


class CheckedAliasSchema(AliasSchema):
    checks = make_checks_field()
    warnings = make_warnings_field()


class PromotionSchema(Schema):
    version = fields.Integer(allow_none=True, metadata=describe("Null while no version was live."))
    cause = enum_field("published", "promoted", "rolled_back", "removed")
    since = timestamp_field()
    until = timestamp_field()


PromotionPageSchema = make_page_schema("Promotion", fields.Nested(PromotionSchema))


class ComparisonRequestSchema(Schema):
    dataset = fields.String(
        load_default=None, metadata=describe("A dataset to score both versions on.")
    )


class VersionKeySchema(Schema):
    model = fields.String()
    version = fields.Integer()


class DifferenceSchema(Schema):
    version = fields.Raw(allow_none=True, metadata=describe("The value in `ref`."))
    other = fields.Raw(allow_none=True, metadata=describe("The value in `other`."))


class FeatureDifferencesSchema(Schema):
    added = fields.List(fields.String(), metadata=describe("Features that only `ref` has."))
    removed = fields.List(fields.String(), metadata=describe("Features that only `other` has."))
    retyped = fields.Dict(fields.String(), fields.Nested(DifferenceSchema))
    reordered = fields.Boolean(
        metadata=describe("Whether the order of the common features differs.")
    )


class ComparedMetricsSchema(Schema):
    version = fields.Nested(MetricsSchema)
    other = fields.Nested(MetricsSchema)


class ComparisonSchema(VersionKeySchema):
    other = fields.Nested(VersionKeySchema)
    checks = make_checks_field()
    features = fields.Nested(FeatureDifferencesSchema)
    options = fields.Dict(
        fields.String(),
        fields.Nested(DifferenceSchema),
        metadata=describe("The options that differ."),
    )
    dataset = fields.String(allow_none=True)
    metrics = fields.Nested(ComparedMetricsSchema, allow_none=True)
    label_change_rate = nullable_float(
        "The fraction of the dataset's rows whose predicted label differs."
    )
    warnings = make_warnings_field()


class PlotOptionsSchema(Schema):
    theme = enum_field("light", "dark", load_default="light")
    compare = fields.List(
        fields.String(),
        validate=validate.Length(
            max=MAX_COMPARED_VERSIONS, error="At most {max} versions can be compared."
        ),
        metadata=describe("learning-curve: another version to overlay. May be repeated."),
    )
    x = fields.String(metadata=describe("decision-boundary: a feature. cost-surface: a term."))
    y = fields.String(
        metadata=describe("Like `x`. The defaults are the two with the largest weights.")
    )
    iteration = fields.Integer(
        validate=validate.Range(0, 10**12),
        metadata=describe(
            "decision-boundary: use the last θ snapshot at or before this iteration."
        ),
    )
    class_ = fields.String(data_key="class", metadata=describe("Show only this class."))
    split = enum_field(
        "validation",
        "training",
        metadata=describe(
            "The rows that a metrics plot uses. Defaults to validation, if there are such rows."
        ),
    )
