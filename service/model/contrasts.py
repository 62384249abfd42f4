"""Treatment contrasts: θ relative to reference levels and, for softmax, to a base class.

A penalized fit has a coefficient for every level, and softmax has one for every class. Only their
differences are log odds ratios.
"""

from dataclasses import dataclass

import numpy as np

from service.glm.arrays import FloatArray, IntArray
from service.model.model import Model
from service.names import Scalar


@dataclass(frozen=True, eq=False)
class Contrasts:
    """The coefficients of a model as log odds ratios, for summaries and plots."""

    classes: tuple[Scalar, ...]  # the class of each row of `theta` and `estimates`
    base_class: Scalar | None  # None unless the link is softmax
    term_indices: IntArray  # indices in the layout, in display order, starting with the intercept
    term_names: list[str]
    reference_levels: list[str | None]  # one per term; None for a term that is not a level
    theta: FloatArray  # (classes, terms): for standardized terms, so that sizes are comparable
    estimates: FloatArray  # (classes, terms): in the columns' units

    @staticmethod
    def from_model(model: Model) -> Contrasts:
        """Return the coefficients of `model` minus those of its reference levels and base class."""
        theta, is_reported = model.theta.copy(), model.active_mask.copy()
        classes, base_class = model.logit_classes, None
        if model.link == "softmax":
            theta, classes, base_class = theta[1:] - theta[0], classes[1:], classes[0]
        references: dict[int, str] = {}
        for feature, terms in zip(
            model.layout.categories, model.layout.level_term_ranges, strict=True
        ):
            reference = _find_reference_term(model, terms)
            reference_theta = theta[:, [reference]]
            theta[:, terms] -= reference_theta
            theta[:, :1] += reference_theta
            if model.active_mask[terms].all():
                # Only the penalty determines the coefficient of a level that has no rows.
                is_reported[terms] = model.encoding.means[terms] > 0
            is_reported[reference] = False
            # A category that has only missing values has no reference level.
            references |= dict.fromkeys(terms, (*feature.levels, "")[reference - terms.start])
        term_indices = model.layout.display_order[is_reported[model.layout.display_order]]
        # Adding 0 turns −0 into 0.
        estimates = model.encoding.scaler.unstandardize_theta(theta)[:, term_indices] + 0.0
        names = [model.layout.term_names[term] for term in term_indices]
        levels = [references.get(term) for term in term_indices.tolist()]
        return Contrasts(
            classes=classes,
            base_class=base_class,
            term_indices=term_indices,
            term_names=names,
            reference_levels=levels,
            theta=theta[:, term_indices],
            estimates=estimates,
        )

    def format_label(self, index: int) -> str:
        """Return `term_names[index]`, followed by its reference level if it has one."""
        reference = self.reference_levels[index]
        return self.term_names[index] + ("" if reference is None else f" vs {reference}")


def _find_reference_term(model: Model, terms: range) -> int:
    """Return the index in θ of the reference level among one category's `terms`.

    It is the first level that has training rows, preferring an inactive one. Without a penalty, an
    empty first level (January, in a summer's data) makes the last level redundant, and the other
    coefficients are relative to that one.
    """
    has_rows = model.encoding.means[terms] > 0
    return terms[int(np.argmax(has_rows * (2 - model.active_mask[terms])))]
