"""Helpers for the ONNX and SQL exports: supported feature types and level lookups."""

from collections.abc import Iterable

from service.errors import InvalidInputError, format_value
from service.glm.arrays import FloatArray
from service.model.model import Model
from service.model.scorer import Scorer
from service.names import NULL_TOKENS, normalize_name
from service.preprocessing.feature import Feature


def build_not_exportable_error(reason: str) -> InvalidInputError:
    """Return the `not_exportable` error for `reason`, which suggests the JSON format."""
    return InvalidInputError("not_exportable", f"{reason} format=json supports every model.")


def check_feature_types(model: Model, format_name: str) -> None:
    """Raise InvalidInputError if `model` has a text or image feature."""
    for feature in model.layout.features:
        if feature.type in ("text", "image"):
            raise build_not_exportable_error(
                f"{format_value(feature.name)} is of type {feature.type}, which the {format_name} "
                "export does not support. Retrain without it, or use another format:"
            )


def encode_spellings(feature: Feature, spellings: Iterable[str]) -> dict[str, int]:
    """Map each input string in `spellings` to its category code, omitting the unknown ones."""
    codes = {spelling: feature.encode_value(spelling) for spelling in spellings}
    return {spelling: code for spelling, code in codes.items() if code != feature.unknown_code}


def get_normalized_spellings(feature: Feature) -> list[str]:
    """Return the normalized levels, the integer levels as floats (`2.0`), and the null tokens."""
    values = feature.levels + feature.infrequent_categories
    float_spellings = [f"{value}.0" for value in values if value.removeprefix("-").isdecimal()]
    return [*map(normalize_name, values), *float_spellings, *sorted(NULL_TOKENS)]


def compute_level_effects(model: Model, scorer: Scorer) -> list[FloatArray]:
    """Return each category's contributions to the logits, as a (logits, codes) array.

    The entries of the missing code are NaN if `model` rejects missing values.
    """
    effects = [category_effects.copy() for category_effects in scorer.level_effects]
    if model.missing == "error":
        for feature, category_effects in zip(model.layout.categories, effects, strict=True):
            category_effects[:, feature.missing_code] = float("nan")
    return effects
