"""The description of one model input, and the parsing of its individual values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np

from service.glm.arrays import FloatArray
from service.names import NULL_TOKENS, NameIndex, Scalar, format_scalar, normalize_name
from service.preprocessing.dates import MONTHS, WEEKDAYS
from service.tables.profile import Unit

FeatureType = Literal["number", "category", "date", "text", "image"]

MAX_LEVELS = 10_000
MAX_VOCABULARY_SIZE = 50_000
MAX_IMAGE_SIZE = 64


@dataclass(frozen=True)
class Feature:
    """An input column of a model, with the metadata that training recorded for it.

    A category's values are encoded as the level's index, `missing_code` or `unknown_code`.
    """

    name: str
    type: FeatureType
    has_missing: bool = False
    levels: tuple[str, ...] = ()  # a category's levels, or a text's vocabulary
    infrequent_categories: tuple[str, ...] = ()  # the values that are grouped into the last level
    idf: tuple[float, ...] = ()  # each word's inverse document frequency
    image_size: int = 0  # an image's width and height in pixels
    is_color: bool = False
    # The training range of a number, or of a date in days since 1970. None if it is unknown.
    min: float | None = None
    max: float | None = None
    unit: Unit | None = None  # the scale of a number that is a percentage
    is_complete: bool = False  # True for a text that is known to have had no missing value
    row_counts: tuple[int, ...] = ()  # the training row count of each level; empty if unknown

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which omits the fields that have their default value."""
        fields = (
            ("has_gaps", self.has_missing, False),
            ("levels", self.levels, ()),
            ("pooled", self.infrequent_categories, ()),
            ("rarities", self.idf, ()),
            ("side", self.image_size, 0),
            ("colour", self.is_color, False),
            ("min", self.min, None),
            ("max", self.max, None),
            ("unit", self.unit, None),
            ("is_complete", self.is_complete, False),
            ("row_counts", self.row_counts, ()),
        )
        non_defaults = {key: value for key, value, default in fields if value != default}
        return {"name": self.name, "type": self.type, **non_defaults}

    @staticmethod
    def from_dict(document: dict[str, Any]) -> Feature:
        """Deserialize the output of `to_dict`."""
        return Feature(
            name=document["name"],
            type=document["type"],
            has_missing=document.get("has_gaps", False),
            levels=tuple(document.get("levels", ())),
            infrequent_categories=tuple(document.get("pooled", ())),
            idf=tuple(document.get("rarities", ())),
            image_size=document.get("side", 0),
            is_color=document.get("colour", False),
            min=document.get("min"),
            max=document.get("max"),
            unit=document.get("unit"),
            is_complete=document.get("is_complete", False),
            row_counts=tuple(document.get("row_counts", ())),
        )

    @property
    def missing_code(self) -> int:
        return len(self.levels)

    @property
    def unknown_code(self) -> int:
        return len(self.levels) + 1

    def encode_value(self, value: Scalar | None) -> int:
        """Return the category code of `value`. Infrequent categories get the last level's code."""
        if value is None:
            return self.missing_code
        text = format_scalar(value)
        if (level_index := find_value_index(self._category_index, text)) is not None:
            return min(level_index, len(self.levels) - 1)
        return self.missing_code if normalize_name(text) in NULL_TOKENS else self.unknown_code

    @cached_property
    def level_indices(self) -> dict[str, int]:
        """The index of each level, keyed by its exact spelling."""
        return {level: index for index, level in enumerate(self.levels)}

    @cached_property
    def idf_array(self) -> FloatArray:
        return np.array(self.idf)

    @cached_property
    def _category_index(self) -> NameIndex:
        return NameIndex(self.levels + self.infrequent_categories)


def find_value_index(name_index: NameIndex, text: str) -> int | None:
    """Return the index in `name_index` of the level or class that `text` matches, or None.

    Text with a decimal point is also compared numerically: `2.0` matches `2`, but `02` does not.
    """
    index = name_index.find(text)
    if index is None and "." in text and (number := parse_number(text)) is not None:
        return name_index.exact_indices.get(format_scalar(number))
    return index


def parse_number(text: str) -> float | None:
    """Return `text` as a float, or None if it is not a finite number."""
    numbers = parse_numbers([text])
    return numbers[0] if numbers else None


def parse_numbers(texts: Sequence[str]) -> list[float] | None:
    """Return `texts` as floats, or None unless all of them are finite numbers.

    The decimal separator must be a point, and digit grouping is not accepted.
    """
    try:
        numbers = list(map(float, texts))
    except ValueError:
        return None
    return numbers if "_" not in "".join(texts) and all(map(math.isfinite, numbers)) else None


def expand_feature(feature: Feature) -> list[Feature]:
    """Return the number and category features that are derived from a date or an image.

    A date expands to a trend, a weekday and a month, and an image to one number per pixel and
    channel. Any other feature expands to itself.
    """
    name, has_missing = feature.name, feature.has_missing
    if feature.type == "date":
        return [
            Feature(f"{name}:trend", "number", has_missing),
            Feature(f"{name}:weekday", "category", has_missing, WEEKDAYS),
            Feature(f"{name}:month", "category", has_missing, MONTHS),
        ]
    if feature.type == "image":
        channels = (",red", ",green", ",blue") if feature.is_color else ("",)
        pixels = product(range(feature.image_size), range(feature.image_size), channels)
        return [Feature(f"{name}[{y},{x}{channel}]", "number") for y, x, channel in pixels]
    return [feature]
