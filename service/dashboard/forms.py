"""The fields of the upload, training and prediction forms.

An option's help text, default and choices come from the API's schemas.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import orjson
from marshmallow import Schema, fields, validate

from service.api.schemas.datasets import UploadOptionsSchema
from service.api.schemas.jobs import JobRequestSchema
from service.export.json_schema import build_example_row
from service.model.model import Model
from service.names import Scalar
from service.preprocessing.feature import FeatureType

MAX_FEATURE_FIELDS = 100
MAX_LEVELS = 100
_READ_OPTION_NAMES = (
    "name",
    "columns",
    "header",
    "delimiter",
    "decimal",
    "encoding",
    "skip_rows",
    "sheet",
    "missing_values",
    "percent_columns",
    "fraction_columns",
)
_TRAINING_OPTION_GROUPS = {
    "Terms and rows": ("polynomial_degree", "image_size", "missing", "weight", "weight_type"),
    "Classes": ("positive", "threshold", "class_weight", "multiclass"),
    "Penalty": ("lambda", "l1_ratio", "standardize", "firth"),
    "Solver": ("solver", "learning_rate", "max_iterations", "tolerance"),
    "Validation": (
        "validation",
        "validation.group",
        "validation.time",
        "select_by",
        "promote",
        "seed",
    ),
}
# The common values of options whose schema accepts more than a drop-down list can offer.
_PRESET_CHOICES: dict[str, dict[str, object]] = {
    "class_weight": {"balanced": "balanced"},
    "validation": {"5 folds": {"folds": 5}, "10 folds": {"folds": 10}, "none": None},
}


@dataclass(frozen=True)
class OptionField:
    """A form control for one read option or training option."""

    name: str
    help: str
    default: str
    choices: Mapping[str, str]  # the JSON value of each drop-down label; empty for a text input
    is_text: bool  # the input is sent as a string even if it looks like a number


@cache
def build_read_option_fields() -> list[OptionField]:
    """Return the upload form's controls for the read options."""
    return _build_option_fields(UploadOptionsSchema(), _READ_OPTION_NAMES)


@cache
def build_training_option_fields() -> dict[str, list[OptionField]]:
    """Return the training form's controls for the job options, by group title."""
    return {
        group: _build_option_fields(JobRequestSchema(), names)
        for group, names in _TRAINING_OPTION_GROUPS.items()
    }


def _build_option_fields(schema: Schema, names: tuple[str, ...]) -> list[OptionField]:
    """Return a control for each of the fields `names` of `schema`."""
    return [_build_option_field(name, _find_field(schema, name)) for name in names]


def _find_field(schema: Schema, path: str) -> fields.Field[object]:
    """Return the field at `path`, in which a dot leads into a nested schema."""
    name, _, nested_path = path.partition(".")
    field = {child.data_key or key: child for key, child in schema.fields.items()}[name]
    if nested_path and isinstance(field, fields.Nested):
        return _find_field(field.schema, nested_path)
    return field


def _build_option_field(name: str, field: fields.Field[object]) -> OptionField:
    """Return the control for the schema field `field`, which the request calls `name`."""
    choices = _PRESET_CHOICES.get(name, {})
    if isinstance(field, fields.Boolean):
        choices = {"true": True, "false": False}
    elif isinstance(field.validate, validate.OneOf):
        choices = {choice: choice for choice in field.validate.choices}
    return OptionField(
        name,
        field.metadata["description"],
        str(field.metadata.get("default", "")).lower(),
        {label: orjson.dumps(value).decode() for label, value in choices.items()},
        is_text=isinstance(field, fields.String) or name == "positive",
    )


@dataclass(frozen=True)
class FeatureField:
    """A control of the prediction form, with the feature's typical value as its default."""

    name: str
    type: FeatureType
    value: Scalar | None
    levels: tuple[str, ...]
    has_more_levels: bool


def build_feature_fields(model: Model) -> list[FeatureField] | None:
    """Return a control for each feature, or None if there are over MAX_FEATURE_FIELDS."""
    if len(model.layout.features) > MAX_FEATURE_FIELDS:
        return None
    row = build_example_row(model)
    return [
        FeatureField(
            feature.name,
            feature.type,
            row[feature.name],
            feature.levels[:MAX_LEVELS],
            has_more_levels=len(feature.levels) > MAX_LEVELS,
        )
        for feature in model.layout.features
    ]
