"""The fitted preprocessing state of a model, and its serialization."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from service.glm.arrays import FloatArray
from service.glm.scaling import Scaler
from service.preprocessing.feature import Feature
from service.preprocessing.layout import FeatureLayout

ESTIMATED_RANGE_DEVIATIONS = 3


@dataclass(frozen=True, eq=False)
class Encoding:
    """A feature layout with the training mean and scale of each term."""

    layout: FeatureLayout
    means: FloatArray  # (terms,): for a 0/1 term, the fraction of rows in which it is 1
    scales: FloatArray  # (terms,): the standard deviation of a non-constant scaled term, else 1
    is_centered: bool = True  # False for sparse numbers, which centering would make dense

    @staticmethod
    def identity(layout: FeatureLayout) -> Encoding:
        """Return an encoding that neither centers nor scales, for a model that was not trained."""
        return Encoding(
            layout, means=np.eye(1, layout.term_count)[0], scales=np.ones(layout.term_count)
        )

    @property
    def fill_values(self) -> FloatArray:
        """The value that is imputed for each of `layout.numbers`: its training mean."""
        return self.means[1 : 1 + len(self.layout.numbers)]

    @property
    def scaler(self) -> Scaler:
        """The transform between original and standardized terms."""
        center = np.zeros(self.layout.term_count)
        scaled_terms = slice(1, 1 + self.layout.scaled_term_count)
        center[scaled_terms] = self.means[scaled_terms] * self.is_centered
        return Scaler(center, self.scales)

    @cached_property
    def missing_rates(self) -> dict[str, float]:
        """The fraction of training rows with a missing value, by feature name, where known."""
        layout = self.layout
        rates = {
            feature.name: 0.0
            for feature in layout.features
            if feature.type in ("number", "date", "category") or feature.is_complete
        }
        # In reverse, so that a date's rate is that of its first term, the trend's.
        for term, name in reversed(layout.missing_terms.items()):
            rates[name] = float(self.means[term])
        return rates

    @cached_property
    def layout_with_ranges(self) -> FeatureLayout:
        """The layout, with a range estimated from the mean and scale where a number has none."""
        estimated = []
        for term, feature in enumerate(self.layout.get_features("number"), 1):
            mean, scale = self.means.item(term), self.scales.item(term)
            # A model with a provided θ has no statistics, and stores mean 0 and scale 1.
            if feature.min is None and (mean, scale) != (0, 1):
                margin = ESTIMATED_RANGE_DEVIATIONS * scale
                estimated.append(replace(feature, min=mean - margin, max=mean + margin))
        return self.layout.replace_features(estimated)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which is also the `encoding` of a JSON export."""
        return {
            **serialize_layout(self.layout),
            "is_centred": self.is_centered,
            "means": self.means.tolist(),
            "scales": self.scales.tolist(),
        }

    @staticmethod
    def from_dict(document: dict[str, Any]) -> Encoding:
        """Deserialize the output of `to_dict`."""
        means, scales = (np.array(document[name], dtype=float) for name in ("means", "scales"))
        return Encoding(
            deserialize_layout(document),
            means=means,
            scales=scales,
            is_centered=document["is_centred"],
        )


def serialize_layout(layout: FeatureLayout) -> dict[str, Any]:
    """Return the stored form of `layout`."""
    return {"features": [feature.to_dict() for feature in layout.features], "degree": layout.degree}


def deserialize_layout(document: dict[str, Any]) -> FeatureLayout:
    """Return the layout in the `features` and `degree` keys of `document`."""
    return FeatureLayout(tuple(map(Feature.from_dict, document["features"])), document["degree"])
