"""Schemas for evaluation metrics and for a model's statistical summary."""

from marshmallow import Schema, fields

from service.api.schemas.common import make_warnings_field
from service.api.schemas.fields import LabelField, class_field, describe, enum_field, nullable_float


class BaselineSchema(Schema):
    class_ = class_field()
    accuracy = nullable_float("The accuracy of always predicting the most frequent class.")
    log_loss = nullable_float("The log loss of always predicting the class frequencies.")


class ClassScoresSchema(Schema):
    precision = nullable_float()
    recall = nullable_float()
    f1 = nullable_float()
    support = nullable_float("The total weight of the class's rows.")


class ConfusionSchema(Schema):
    classes = fields.List(LabelField())
    matrix = fields.List(
        fields.List(nullable_float()),
        metadata=describe("Rows are actual classes, and columns are predicted classes."),
    )


def _make_curves_field(name: str, *axes: str) -> fields.List[object]:
    """Return a field for a list of per-class curves, each with one array for each of `axes`."""
    curve_fields = {
        "class_": class_field(),
        **{axis: fields.List(nullable_float()) for axis in axes},
    }
    return fields.List(fields.Nested(Schema.from_dict(curve_fields, name=name)))


class MetricsSchema(Schema):
    rows = fields.Integer()
    accuracy = nullable_float()
    log_loss = nullable_float()
    auc = nullable_float("For multiclass models, the mean one-vs-rest AUC.")
    average_precision = nullable_float()
    brier = nullable_float()
    baseline = fields.Nested(BaselineSchema)
    by_class = fields.Dict(fields.String(), fields.Nested(ClassScoresSchema))
    confusion = fields.Nested(ConfusionSchema)
    roc = _make_curves_field("Roc", "threshold", "false_positive_rate", "true_positive_rate")
    precision_recall = _make_curves_field("PrecisionRecall", "threshold", "precision", "recall")
    calibration = _make_curves_field("Calibration", "predicted", "observed", "weight")


class EvaluationRequestSchema(Schema):
    dataset = fields.String(required=True)
    target = fields.String(
        load_default=None, metadata=describe("The label column. Defaults to the model's target.")
    )
    labels = fields.Dict(
        fields.String(),
        LabelField(),
        load_default=dict,
        metadata=describe("A map from the dataset's label values to the model's classes."),
    )


class EvaluationSchema(MetricsSchema):
    model = fields.String()
    version = fields.Integer()
    dataset = fields.String()
    warnings = make_warnings_field()


class TermSchema(Schema):
    term = fields.String(metadata={"examples": ["intercept"]})
    class_ = class_field()
    reference = fields.String(
        allow_none=True, metadata=describe("For a category level, its reference level.")
    )
    estimate = nullable_float()
    std_error = nullable_float()
    z = nullable_float()
    p_value = nullable_float()
    ci_low = nullable_float("The lower bound of the 95% interval; see `interval_method`.")
    ci_high = nullable_float()
    odds_ratio = nullable_float()
    odds_ratio_low = nullable_float("The lower bound of the odds ratio's 95% interval.")
    odds_ratio_high = nullable_float()


class LikelihoodRatioSchema(Schema):
    statistic = nullable_float()
    df = fields.Integer()
    p_value = nullable_float()


class FitFiguresSchema(Schema):
    deviance = nullable_float()
    null_deviance = nullable_float()
    residual_df = nullable_float()
    null_df = nullable_float()
    aic = nullable_float()
    bic = nullable_float()
    likelihood_ratio = fields.Nested(LikelihoodRatioSchema, allow_none=True)


class ClassifierFiguresSchema(FitFiguresSchema):
    class_ = class_field()


class SummarySchema(FitFiguresSchema):
    model = fields.String()
    version = fields.Integer()
    rows = fields.Integer(allow_none=True)
    reason = fields.String(allow_none=True, metadata=describe("Why values are null, if any are."))
    base_class = fields.Raw(
        allow_none=True,
        metadata=describe("For softmax, the reference class."),
    )
    std_error_method = enum_field("information", "sandwich", allow_none=True)
    interval_method = enum_field(
        "wald",
        "profile",
        "approximate_profile",
        allow_none=True,
        metadata=describe("How the intervals and p-values are computed."),
    )
    terms = fields.List(fields.Nested(TermSchema))
    left_out = fields.List(
        fields.String(),
        metadata=describe("Terms excluded because they are linearly dependent on earlier terms."),
    )
    classifiers = fields.List(
        fields.Nested(ClassifierFiguresSchema),
        metadata=describe("For one-vs-all, the fit statistics of each classifier."),
    )
