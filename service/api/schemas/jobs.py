"""Schemas for training jobs and their options."""

from typing import Any, get_args

from marshmallow import Schema, ValidationError, fields, post_load, validates_schema

from service.api.schemas.common import (
    NoticeSchema,
    PagingSchema,
    make_checks_field,
    make_page_schema,
    make_warnings_field,
)
from service.api.schemas.fields import (
    THETA_ALTERNATIVES,
    FailFastList,
    LabelField,
    OneOfField,
    bounded_float,
    bounded_integer,
    describe,
    enum_field,
    non_empty_list,
    nullable_float,
    timestamp_field,
)
from service.glm.solvers.specs import SOLVER_SPECS
from service.preprocessing.feature import MAX_IMAGE_SIZE
from service.preprocessing.layout import MAX_DEGREE
from service.registry.promotion import JobPromotionPolicy
from service.storage.job_queries import JobStatus
from service.tables.profile import ColumnType
from service.training.options import Engine, TrainingOptions, WeightType

MAX_WAIT_SECONDS = 3600
MAX_LAMBDA = 1e30
MAX_CLASS_WEIGHT = 1e15

_DEFAULTS = TrainingOptions(dataset="", target="").to_dict()


def _describe_option(name: str, description: str) -> dict[str, Any]:
    """Return the field arguments that document the job option `name` and its default.

    The schema does not apply the default; TrainingOptions does.
    """
    if _DEFAULTS[name] is None:
        return {"allow_none": True, "metadata": describe(description)}
    return {"metadata": describe(description, default=_DEFAULTS[name])}


class ValidationSchema(Schema):
    fraction = bounded_float(
        0, 1, inclusive=False, metadata=describe("The fraction of each class to hold out.")
    )
    folds = bounded_integer(
        2, 100, metadata=describe("The number of stratified cross-validation folds.")
    )
    dataset = fields.String(metadata=describe("A validation dataset with the same columns."))

    group = fields.String(
        allow_none=True,
        metadata=describe(
            "A column of group IDs; no group is split between training and validation. Defaults "
            "to a column that is named like a key and has many repeated values; null disables "
            "grouping."
        ),
    )
    time = fields.String(
        metadata=describe("A date or number column. The latest rows are held out.")
    )

    @validates_schema
    def _check_combination(self, provided: dict[str, Any], **_: Any) -> None:
        """Reject an empty object, and options that are mutually exclusive."""
        if not provided or len(provided.keys() & {"fraction", "folds", "dataset"}) > 1:
            raise ValidationError("Provide exactly one of fraction, folds and dataset, or null.")
        columns = [name for name in ("group", "time") if provided.get(name) is not None]
        if len(columns) + ("dataset" in provided) > 1:
            raise ValidationError(
                "Provide only one of group, time and dataset. Either column combines with "
                "fraction or folds."
            )


class JobRequestSchema(Schema):
    base = fields.String(
        metadata=describe("A version whose requested options this job inherits, and may override.")
    )
    dataset = fields.String(
        metadata=describe(
            "A dataset ID, or a name for the newest such dataset. Required without base."
        )
    )
    target = fields.String(metadata=describe("The label column. Required without base."))
    model = fields.String(
        **_describe_option(
            "model", "The model that gets the new version. Defaults to the dataset's name."
        )
    )
    features = non_empty_list(
        fields.String(), **_describe_option("features", "The columns to use, in this order.")
    )
    # `exclude` and `types` are nullable because generated Java clients send an unset non-nullable
    # list or map as an empty one, which would override `base`.
    exclude_ = FailFastList(
        fields.String(),
        allow_none=True,
        attribute="exclude",
        data_key="exclude",
        metadata=describe("Columns to exclude."),
    )
    types = fields.Dict(
        fields.String(),
        enum_field(*get_args(ColumnType)),
        allow_none=True,
        metadata=describe("Type overrides, by column."),
    )
    positive = LabelField(
        **_describe_option(
            "positive", "The positive class (y = 1). Defaults to the greater of two labels."
        )
    )
    solver = enum_field(
        *SOLVER_SPECS, **_describe_option("solver", "The algorithm that minimizes J.")
    )
    learning_rate = OneOfField(
        bounded_float(0, inclusive=False),
        non_empty_list(bounded_float(0, inclusive=False)),
        expected="a number above 0, or a list of them",
        **_describe_option(
            "learning_rate", "The step size α of gradient_descent and sgd. A list is searched."
        ),
    )
    max_iterations = bounded_integer(
        0, 10**9, **_describe_option("max_iterations", "The iteration limit; 0 only evaluates J.")
    )
    tolerance = bounded_float(
        0,
        **_describe_option(
            "tolerance", "The fit has converged when no gradient entry exceeds this."
        ),
    )
    initial_theta = OneOfField(
        enum_field("zeros", "random"),
        *THETA_ALTERNATIVES,
        expected="zeros, random, a list of numbers, or a list for each class",
        **_describe_option(
            "initial_theta",
            "The starting θ. A list starts with the intercept and uses the columns' units.",
        ),
    )
    lambda_ = OneOfField(
        bounded_float(0, MAX_LAMBDA),
        non_empty_list(bounded_float(0, MAX_LAMBDA)),
        enum_field("auto"),
        data_key="lambda",
        expected=f"a number from 0 to {MAX_LAMBDA:g}, a list of them, or auto",
        **_describe_option(
            "lambda",
            "The regularization strength. Defaults to 1, to 0 with firth, and to auto with "
            "text. A list or auto is searched.",
        ),
    )
    l1_ratio = bounded_float(
        0,
        1,
        **_describe_option(
            "l1_ratio", "The L1 fraction of the penalty: 0 is ridge, and 1 is lasso."
        ),
    )
    standardize = fields.Boolean(
        **_describe_option(
            "standardize", "Whether the penalty and gradient steps apply to standardized features."
        )
    )
    polynomial_degree = bounded_integer(
        1,
        MAX_DEGREE,
        **_describe_option(
            "polynomial_degree", "The maximum degree of products of numeric features."
        ),
    )
    image_size = bounded_integer(
        1,
        MAX_IMAGE_SIZE,
        **_describe_option("image_size", "The width and height to which images are scaled."),
    )
    image_colour = fields.Boolean(
        **_describe_option(
            "image_colour",
            "Whether to use color or grayscale. Defaults to color if any image has color.",
        )
    )
    multiclass = enum_field(
        "one_vs_all",
        "softmax",
        **_describe_option("multiclass", "The strategy for more than two classes."),
    )
    missing = enum_field(
        "impute", "drop", "error", **_describe_option("missing", "How to handle missing values.")
    )
    weight = fields.String(**_describe_option("weight", "A column of sample weights."))
    weight_type = enum_field(
        *get_args(WeightType),
        **_describe_option(
            "weight_type",
            "Defaults to frequency if every weight is an integer, and otherwise to sampling.",
        ),
    )
    class_weight = OneOfField(
        enum_field("balanced"),
        fields.Dict(fields.String(), bounded_float(0, MAX_CLASS_WEIGHT, inclusive=False)),
        expected="balanced, or a map from classes to numbers above 0",
        **_describe_option("class_weight", "Multiplies each class's loss in J."),
    )
    firth = fields.Boolean(
        **_describe_option("firth", "Whether to use Firth's bias reduction instead of the penalty.")
    )
    threshold = OneOfField(
        bounded_float(0, 1),
        enum_field("best_f1"),
        expected="a number from 0 to 1, or best_f1",
        **_describe_option(
            "threshold", "The minimum probability at which the positive class is predicted."
        ),
    )
    validation = fields.Nested(
        ValidationSchema,
        allow_none=True,
        metadata=describe("The validation split. Defaults to a fraction of 0.2."),
    )
    select_by = enum_field(
        "cost",
        "accuracy",
        "auc",
        **_describe_option("select_by", "The metric that a hyperparameter search optimizes."),
    )
    promote = enum_field(
        *get_args(JobPromotionPolicy),
        **_describe_option("promote", "When to promote the new version to live."),
    )
    seed = bounded_integer(
        0,
        2**63 - 1,
        **_describe_option("seed", "The random seed for splits, shuffling and a random initial θ."),
    )
    engine = enum_field(
        *get_args(Engine),
        **_describe_option(
            "engine",
            "Where the training rows are held. local streams them from disk if they do not fit "
            "in memory.",
        ),
    )

    @validates_schema(pass_original=True, skip_on_field_errors=False)
    def _check_required_fields(self, _provided: Any, body: Any, **_: Any) -> None:
        """Require `dataset` and `target`, unless the job inherits them from `base`."""
        if not isinstance(body, dict) or "base" in body:
            return
        if absent := [name for name in ("dataset", "target") if name not in body]:
            raise ValidationError({name: ["Missing data for required field."] for name in absent})

    @post_load
    def _restore_field_names(self, provided: dict[str, Any], **_: Any) -> dict[str, Any]:
        """Rename `lambda_` to `lambda`, and replace a null `exclude` or `types` by an empty one."""
        options = {name.removesuffix("_"): value for name, value in provided.items()}
        empty_values: dict[str, Any] = {"exclude": [], "types": {}}
        return options | {
            name: options[name] or empty for name, empty in empty_values.items() if name in options
        }


class WaitSchema(Schema):
    wait = bounded_float(
        0,
        MAX_WAIT_SECONDS,
        load_default=0,
        metadata=describe("Respond when the job ends, or after this many seconds."),
    )


class JobFilterSchema(PagingSchema):
    status = enum_field(*get_args(JobStatus), load_default=None)


class ProgressSchema(Schema):
    fraction = nullable_float("The estimated fraction completed.")
    iteration = fields.Integer()
    cost = nullable_float("The cost J; for one-vs-all, the mean over classifiers.")


class SecondsSchema(Schema):
    queued = nullable_float()
    load_ = fields.Float(
        allow_none=True,
        attribute="load",
        data_key="load",
        metadata=describe("Loading the dataset."),
    )
    fit = nullable_float("From the loaded dataset to the θ fitted on all rows.")
    validation = nullable_float("Fitting the validation splits, including any search.")
    checks = nullable_float("Computing statistics for the promotion checks.")
    total = nullable_float("From submission to the end.")


class JobSchema(Schema):
    id = fields.String()
    status = enum_field(*get_args(JobStatus))
    dataset = fields.String(metadata=describe("The dataset ID, resolved at submission."))
    model = fields.String(metadata={"examples": ["churn"]})
    attempts = fields.Integer(metadata=describe("More than 1 if a worker died during the job."))
    version = fields.Integer(allow_none=True, metadata={"examples": [1]})
    live = fields.Boolean(
        allow_none=True, metadata=describe("Whether the version was promoted to live.")
    )
    positive = LabelField(allow_none=True, metadata={"examples": ["Yes"]})
    error = fields.Nested(NoticeSchema, allow_none=True)
    warnings = make_warnings_field()
    checks = make_checks_field()
    progress = fields.Nested(ProgressSchema)
    seconds = fields.Nested(SecondsSchema)
    created_at = timestamp_field()
    started_at = timestamp_field()
    ended_at = timestamp_field()


JobPageSchema = make_page_schema("Job", fields.Nested(JobSchema))
