"""Construction and validation of models from a provided θ or from a JSON export."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from service.errors import InvalidInputError, format_value, format_values
from service.glm.arrays import FloatArray
from service.glm.link import Link
from service.model.model import Model, ThetaLists
from service.model.scorer import MAX_CONTRIBUTION, Scorer
from service.names import Scalar, format_scalar
from service.preprocessing.encoding import Encoding, deserialize_layout
from service.preprocessing.feature import Feature
from service.preprocessing.layout import MAX_TERMS, FeatureLayout

# With this bound on each term, the sum over all terms is finite.
MAX_EFFECT = MAX_CONTRIBUTION / MAX_TERMS
# The limit on the total length of the term names, each of which repeats its feature's name.
MAX_NAME_CHARACTERS = 200_000_000
# The optional keys of a serialized feature that apply to each type.
_FIELDS_BY_TYPE = {
    "number": {"has_gaps", "min", "max", "unit"},
    "date": {"has_gaps", "min", "max"},
    "category": {"has_gaps", "levels", "pooled", "row_counts"},
    "text": {"levels", "rarities", "is_complete", "row_counts"},
    "image": {"side", "colour"},
}


def build_model_from_theta(
    *,
    features: Sequence[str],
    theta: ThetaLists,
    classes: Sequence[Scalar] | None,
    polynomial_degree: int,
    multiclass: Link,
    threshold: float,
    target: str | None,
) -> Model:
    """Return a model over the number features `features`, with `theta` in their original units.

    The parameters are the fields of the request body. `classes=None` numbers the classes from 0.
    `multiclass` is the link if there are more than two classes.
    """
    if classes is None:
        classes = range(max(len(theta), 2) if isinstance(theta[0], Sequence) else 2)
    check_unique_names("features", features)
    check_unique_names("classes", [format_scalar(label) for label in classes])
    layout = FeatureLayout(tuple(Feature(name, "number") for name in features), polynomial_degree)
    layout.validate()
    is_binary = len(classes) == 2
    return Model(
        encoding=Encoding.identity(layout),
        theta=parse_theta("theta", theta, 1 if is_binary else len(classes), layout.term_names),
        active_mask=np.ones(layout.term_count, dtype=bool),
        link="binary" if is_binary else multiclass,
        classes=tuple(classes),
        target=target,
        # There are no training means to impute.
        missing="error",
        threshold=threshold,
    )


def parse_theta(
    field: str, theta: ThetaLists, logit_count: int, term_names: Sequence[str]
) -> FloatArray:
    """Return `theta`, a flat list or one list per logit, as a (logits, terms) array.

    A wrong shape raises InvalidInputError, which names the request field `field`.
    """
    rows: Sequence[Any] = theta if isinstance(theta[0], Sequence) else [theta]
    if len(rows) != logit_count:
        expected = "one list" if logit_count == 1 else f"{logit_count} lists, one per class"
        raise InvalidInputError("invalid_theta", f"{field} must have {expected}; got {len(rows)}.")
    for row in rows:
        if len(row) != len(term_names):
            raise InvalidInputError(
                "invalid_theta",
                f"{field} must have {len(term_names)} numbers, for the terms "
                f"{format_values(term_names)}; got {len(row)}.",
            )
    return np.array(rows, dtype=float)


def check_unique_names(field: str, names: Sequence[str]) -> None:
    """Raise InvalidInputError if the non-empty `names` has a duplicate. `field` names the list."""
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InvalidInputError(
            "duplicate_name", f"{field} lists {format_value(name)} more than once."
        )


def build_model_from_export(document: dict[str, Any]) -> Model:
    """Return the model in an exported `document`, whose field types are already validated.

    Raise InvalidInputError if the fields are inconsistent with each other.
    """
    for feature_document in document["encoding"]["features"]:
        _check_fields(feature_document)
    layout = deserialize_layout(document["encoding"])
    _check_layout(layout, len(document["encoding"]["means"]))
    _check_shapes(document, layout.term_count)
    model = Model.from_dict(document)
    _check_parameters(model)
    return model


def _check_condition(condition: object, problem: str) -> None:
    """Raise the `invalid_export` error that describes `problem` if `condition` is false."""
    if not condition:
        raise InvalidInputError("invalid_export", f"{problem}. Export the model again.")


def _check_fields(feature_document: dict[str, Any]) -> None:
    """Reject a serialized feature that sets a field that does not apply to its type."""
    unexpected_fields = (
        feature_document.keys() - _FIELDS_BY_TYPE[feature_document["type"]] - {"name", "type"}
    )
    for field in sorted(unexpected_fields):
        _check_condition(
            not feature_document[field],
            f"The {feature_document['type']} feature {format_value(feature_document['name'])} must "
            f"not have {field}",
        )


def _check_layout(layout: FeatureLayout, term_count: int) -> None:
    """Reject a layout that is invalid or does not have `term_count` terms.

    Sizes are checked before any term is built, because a short document can describe millions.
    """
    check_unique_names("features", [feature.name for feature in layout.features])
    for feature in layout.features:
        _check_feature(feature)
    pixel_count = sum(feature.image_size**2 for feature in layout.features)
    _check_condition(
        pixel_count <= min(term_count, MAX_TERMS),
        "The images have more pixels than there are terms",
    )
    character_count = sum(
        len(feature.name) * (3 * feature.image_size**2 + len(feature.levels))
        for feature in layout.features
    )
    if layout.degree > 1:
        max_name_length = max(
            (len(feature.name) for feature in layout.get_features("number")), default=0
        )
        character_count += max_name_length * layout.degree * term_count
    _check_condition(character_count <= MAX_NAME_CHARACTERS, "The feature names are too long")
    layout.check_size()
    _check_condition(
        term_count == layout.term_count,
        f"encoding.means has {term_count:,} numbers, but the features produce "
        f"{layout.term_count:,} terms",
    )
    layout.validate()


def _check_feature(feature: Feature) -> None:
    """Reject a feature whose fields are inconsistent or incomplete for its type."""
    name = format_value(feature.name)
    if values := feature.levels + feature.infrequent_categories:
        check_unique_names(f"The feature {name}", values)
    _check_condition(
        len(feature.row_counts) in (0, len(feature.levels)),
        f"The row_counts of {name} must have one number for each level",
    )
    if feature.min is None or feature.max is None:
        _check_condition(
            feature.min is feature.max, f"{name} must have both min and max, or neither"
        )
    else:
        _check_condition(feature.min <= feature.max, f"The min of {name} is greater than its max")
    if feature.type == "category":
        is_always_missing = feature.has_missing and not feature.infrequent_categories
        _check_condition(feature.levels or is_always_missing, f"The category {name} has no levels")
    elif feature.type == "text":
        _check_condition(
            len(feature.idf) == len(feature.levels),
            f"The rarities of {name} must have one number for each word",
        )
    elif feature.type == "image":
        _check_condition(feature.image_size, f"The image {name} has no side")


def _check_shapes(document: dict[str, Any], term_count: int) -> None:
    """Reject a `document` whose classes, link, arrays and `term_count` are inconsistent."""
    classes, link, theta = document["classes"], document["link"], document["theta"]
    check_unique_names("classes", [format_scalar(label) for label in classes])
    _check_condition(
        (link == "binary") == (len(classes) == 2),
        f"link cannot be {link} with {len(classes):,} classes",
    )
    logit_count = 1 if link == "binary" else len(classes)
    _check_condition(
        len(theta) == logit_count, f"theta must have {logit_count:,} lists; got {len(theta):,}"
    )
    _check_condition(
        set(map(len, theta)) == {term_count}, f"Each list of theta must have {term_count:,} numbers"
    )
    _check_condition(
        len(document["encoding"]["scales"]) == term_count,
        f"encoding.scales must have {term_count:,} numbers",
    )
    _check_condition(
        all(0 < term < term_count for term in document["unused"]),
        f"unused must contain only term indices from 1 to {term_count - 1:,}",
    )


@np.errstate(all="ignore")
def _check_parameters(model: Model) -> None:
    """Reject means, scales or coefficients that are out of range or could overflow in scoring."""
    means, scales = model.encoding.means, model.encoding.scales
    _check_condition(means[0] == scales[0] == 1, "The intercept's mean and scale must be 1")
    _check_condition((scales > 0).all(), "encoding.scales must be greater than 0")
    _check_condition(
        not model.theta[:, ~model.active_mask].any(), "theta must be 0 for the unused terms"
    )
    fractions = means[1 + model.layout.scaled_term_count :]
    # Rounding can put a fraction slightly outside [0, 1].
    _check_condition(
        (abs(fractions - 0.5) < 0.501).all(), "The mean of a level or a word must be from 0 to 1"
    )
    scorer = Scorer(model)
    effects = (model.theta / scales, model.estimates, means, scorer.baseline, *scorer.level_effects)
    _check_condition(
        all((abs(values) <= MAX_EFFECT).all() for values in effects),
        "theta or encoding.means is too large, and could overflow in scoring",
    )
