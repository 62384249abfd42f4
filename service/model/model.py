"""The trained model, and its stored JSON document."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from service.glm.arrays import BoolArray, FloatArray, IntArray
from service.glm.link import Link
from service.names import Scalar, format_scalar
from service.preprocessing.encoding import Encoding
from service.preprocessing.feature import Feature
from service.preprocessing.layout import FeatureLayout

DOCUMENT_FORMAT = 1
# The output tensors, in ONNX exports and in the Open Inference Protocol.
OUTPUT_NAMES = ("predict", "predict_proba")
_MAX_INT64 = 2**63 - 1

# θ as a request provides it: one list of coefficients, or one list per class.
type ThetaLists = Sequence[float] | Sequence[Sequence[float]]


@dataclass(frozen=True, eq=False)
class Model:
    """An immutable logistic regression model: everything that a prediction needs."""

    encoding: Encoding
    # (logits, terms), for standardized terms, which preserves precision for values like timestamps.
    theta: FloatArray
    # (terms,): False for a reference level or a redundant term, whose θ is 0.
    active_mask: BoolArray
    link: Link
    classes: tuple[Scalar, ...]  # in a binary model, the second is the positive class
    target: str | None
    missing: str  # the policy for missing values: "impute", "drop" or "error"
    threshold: float = 0.5

    @property
    def layout(self) -> FeatureLayout:
        return self.encoding.layout

    @cached_property
    def class_keys(self) -> tuple[str, ...]:
        """The classes as strings, for use as the keys of a JSON object."""
        return tuple(map(format_scalar, self.classes))

    @cached_property
    def label_type(self) -> type:
        """The one type that represents all classes, for outputs that have a typed label column.

        A mix of integers and floats is `float`. Any other mix is `str`, and so are integers that
        do not fit in an int64.
        """
        if any(isinstance(label, int) and abs(label) > _MAX_INT64 for label in self.classes):
            return str
        types = {type(label) for label in self.classes}
        if types == {int, float}:
            return float
        return types.pop() if len(types) == 1 else str

    @cached_property
    def label_array(self) -> NDArray[Any]:
        """The classes as an array of `label_type`. Strings have the dtype `object`."""
        if self.label_type is str:
            return np.array(self.class_keys, object)
        return np.array(self.classes, self.label_type)

    @property
    def positive_class(self) -> Scalar | None:
        return self.classes[1] if self.link == "binary" else None

    @property
    def logit_classes(self) -> tuple[Scalar, ...]:
        """The class of each row of θ."""
        return self.classes[-len(self.theta) :]

    @cached_property
    def active_term_indices(self) -> IntArray:
        """The indices where `active_mask` is True, in display order, with the intercept first."""
        order = self.layout.display_order
        return order[self.active_mask[order]]

    @property
    def redundant_term_names(self) -> list[str]:
        """The names of the inactive terms that are not reference levels, in display order."""
        is_redundant = self.layout.get_non_reference_mask() & ~self.active_mask
        return [
            self.layout.term_names[term] for term in self.layout.display_order if is_redundant[term]
        ]

    @cached_property
    def estimates(self) -> FloatArray:
        """θ in the columns' original units, with shape (logits, active terms)."""
        # Adding 0 turns −0 into 0.
        return (
            self.encoding.scaler.unstandardize_theta(self.theta)[:, self.active_term_indices] + 0.0
        )

    def with_row_counts(self, features: Sequence[Feature], row_counts: Sequence[IntArray]) -> Model:
        """Return a copy in which `features[i]` has the per-level row counts `row_counts[i]`."""
        layout = self.layout.replace_features(
            replace(feature, row_counts=tuple(counts.tolist()))
            for feature, counts in zip(features, row_counts, strict=True)
        )
        return replace(self, encoding=replace(self.encoding, layout=layout))

    def describe(self) -> dict[str, Any]:
        """Return the fields of the API's model response: classes, features and θ by term name."""
        names = [self.layout.term_names[term] for term in self.active_term_indices[1:]]
        return {
            "target": self.target,
            "classes": self.classes,
            "positive": self.positive_class,
            "threshold": self.threshold if self.link == "binary" else None,
            "features": [
                {"name": feature.name, "type": feature.type}
                | ({"levels": feature.levels} if feature.type == "category" else {})
                | (
                    {"size": feature.image_size, "colour": feature.is_color}
                    if feature.image_size
                    else {}
                )
                for feature in self.layout.features
            ],
            "theta": [
                {
                    "class": label,
                    "intercept": intercept,
                    "coefficients": dict(zip(names, coefficients, strict=True)),
                }
                for label, (intercept, *coefficients) in zip(
                    self.logit_classes, self.estimates.tolist(), strict=True
                )
            ],
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the stored document, which is also the body of a JSON export."""
        return {
            "format": DOCUMENT_FORMAT,
            "encoding": self.encoding.to_dict(),
            "theta": self.theta.tolist(),
            "unused": np.flatnonzero(~self.active_mask).tolist(),
            "link": self.link,
            "classes": self.classes,
            "target": self.target,
            "missing": self.missing,
            "threshold": self.threshold,
        }

    @staticmethod
    def from_dict(document: dict[str, Any]) -> Model:
        """Deserialize the output of `to_dict`, without validating it."""
        theta = np.array(document["theta"], dtype=float)
        active_mask = np.ones(theta.shape[1], dtype=bool)
        active_mask[document["unused"]] = False
        return Model(
            encoding=Encoding.from_dict(document["encoding"]),
            theta=theta,
            active_mask=active_mask,
            link=document["link"],
            classes=tuple(document["classes"]),
            target=document["target"],
            missing=document["missing"],
            threshold=document["threshold"],
        )


def rank_terms(theta: FloatArray, limit: int) -> IntArray:
    """Return the indices of the `limit` columns of `theta` with the largest absolute value.

    `theta` has shape (classes, terms). The order is descending, and ties go to the lower index.
    """
    return np.argsort(-np.abs(theta).max(axis=0), kind="stable")[:limit]
