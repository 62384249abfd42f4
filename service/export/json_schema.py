"""The JSON Schema of a model's input rows, with an example row."""

import base64
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from service.model.model import Model
from service.preprocessing.dates import format_epoch_days
from service.preprocessing.disclosure import get_disclosable_levels
from service.preprocessing.feature import Feature
from service.preprocessing.percentages import UNIT_EXAMPLES

JSON_SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"
EXAMPLE_WORD_COUNT = 3
# The example of a category whose levels are all hidden.
PLACEHOLDER_LEVEL = "example"

_SCHEMAS_BY_TYPE: dict[str, dict[str, Any]] = {
    "number": {"type": ["number"]},
    "category": {"type": ["string", "number", "boolean"]},
    "date": {"type": ["string"], "description": "An ISO date or time; with no zone it is in UTC."},
    "text": {"type": ["string"]},
    "image": {"type": ["string"], "contentEncoding": "base64", "description": "A PNG or JPEG."},
}


def build_row_schema(model: Model, title: str, *, hide_rare_values: bool) -> dict[str, Any]:
    """Return the JSON Schema of one input row of `model`.

    `hide_rare_values` omits the values that could identify a training row.
    """
    features = model.layout.features
    properties = {
        feature.name: _build_property_schema(
            feature, _get_levels(feature, hide_rare_values), model.missing != "error"
        )
        for feature in features
    }
    return {
        "$schema": JSON_SCHEMA_DIALECT,
        "title": title,
        "type": "object",
        "properties": properties,
        "required": [feature.name for feature in features],
        "examples": [build_example_row(model, hide_rare_values=hide_rare_values)],
    }


def _get_levels(feature: Feature, hide_rare_values: bool) -> Sequence[str]:
    """Return the levels of `feature`; with `hide_rare_values`, only those known to be frequent."""
    return get_disclosable_levels(feature) if hide_rare_values else feature.levels


def _build_property_schema(
    feature: Feature, levels: Sequence[str], allows_missing: bool
) -> dict[str, Any]:
    """Return the schema of one feature's value. A category lists `levels` as suggestions."""
    schema = dict(_SCHEMAS_BY_TYPE[feature.type])
    is_nullable = allows_missing and feature.type != "image"
    types = [*schema["type"], "null"] if is_nullable else schema["type"]
    schema["type"] = types if len(types) > 1 else types[0]
    if feature.unit:
        schema["description"] = f"A percentage: {UNIT_EXAMPLES[feature.unit]}."
    if feature.type == "category" and levels:
        # The levels are only suggestions, because /predict also accepts unknown values.
        return {"anyOf": [{"enum": levels}, schema]}
    return schema


def build_example_row(model: Model, *, hide_rare_values: bool = False) -> dict[str, Any]:
    """Return a typical input row: the training means, and the most frequent levels and words.

    `hide_rare_values` omits the values that could identify a training row.
    """
    layout, means, scales = model.layout, model.encoding.means, model.encoding.scales
    number_count = len(layout.get_features("number"))
    row: dict[str, Any] = {}
    for term, feature in enumerate(layout.get_features("number"), 1):
        # Round to about a tenth of the column's standard deviation.
        row[feature.name] = round(float(means[term]), 1 - math.floor(math.log10(scales[term])))
    for term, feature in enumerate(layout.get_features("date"), 1 + number_count):
        row[feature.name] = format_epoch_days(means[term])
    for feature, terms in zip(
        layout.get_features("category"), layout.level_term_ranges, strict=False
    ):
        levels = _sort_by_frequency(model, feature, terms, hide_rare_values)
        row[feature.name] = next(iter(levels), PLACEHOLDER_LEVEL if feature.levels else None)
    for feature, terms in zip(layout.texts, layout.word_term_ranges, strict=True):
        words = _sort_by_frequency(model, feature, terms, hide_rare_values)
        row[feature.name] = " ".join(words[:EXAMPLE_WORD_COUNT]) or "text"
    for feature in layout.get_features("image"):
        row[feature.name] = _build_gray_image()
    if hide_rare_values and model.missing != "error":
        row |= dict.fromkeys(_find_rarely_present_features(model))
    return {feature.name: row[feature.name] for feature in layout.features}


def _find_rarely_present_features(model: Model) -> Iterator[str]:
    """Yield the names of the numbers and dates whose mean may be the value of a single row."""
    features = (*model.layout.get_features("number"), *model.layout.get_features("date"))
    for term, feature in enumerate(features, 1):
        # Weights can hide a high missing rate. A column with one value is stored with scale 1.
        is_constant = model.encoding.scales[term] == 1
        if feature.has_missing and (
            is_constant or model.encoding.missing_rates[feature.name] > 0.5
        ):
            yield feature.name


def _sort_by_frequency(
    model: Model, feature: Feature, terms: range, hide_rare_values: bool
) -> list[str]:
    """Return the result of `_get_levels`, in descending order of each term's training mean.

    `terms` is the range of the feature's term indices in the design matrix.
    """
    term_means = model.encoding.means[terms.start : terms.start + len(feature.levels)]
    levels = (feature.levels[index] for index in np.argsort(-term_means, kind="stable"))
    visible_levels = set(_get_levels(feature, hide_rare_values))
    return [level for level in levels if level in visible_levels]


def _build_gray_image() -> str:
    """Return a uniformly gray 8×8 PNG in base64."""
    from PIL import Image

    Image.new("L", (8, 8), "grey").save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
