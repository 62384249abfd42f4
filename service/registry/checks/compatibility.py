"""Checks that requests written for the live version mean the same to the new version."""

from collections.abc import Iterator
from typing import Any

import orjson

from service.errors import format_value, format_values
from service.model.model import Model
from service.names import NameIndex, normalize_name
from service.preprocessing.feature import Feature
from service.registry.records import VersionRecord

# The options that change what a probability or a label means.
GUARDED_OPTIONS = ("threshold", "class_weight", "weight")


def pair_features(new: Model, live: Model) -> list[tuple[Feature, Feature]]:
    """Return a (new, live) pair for each feature that both models have, in the order of `new`."""
    return [
        (feature, live.layout.features[index])
        for feature in new.layout.features
        if (index := live.layout.name_index.find(feature.name)) is not None
    ]


def list_absent_features(model: Model, other: Model) -> list[str]:
    """Return the names of the features of `model` that `other` lacks."""
    other_names = other.layout.name_index
    return [
        feature.name for feature in model.layout.features if other_names.find(feature.name) is None
    ]


def has_reordered_features(new: Model, live: Model) -> bool:
    """Return whether the features that both models have are in a different order."""
    indices = [
        live.layout.name_index.exact_indices[feature.name]
        for _, feature in pair_features(new, live)
    ]
    return indices != sorted(indices)


def find_feature_changes(new: VersionRecord, live: VersionRecord) -> Iterator[str]:
    """Yield a failure if features were added, reordered, or removed without being requested."""
    if added := list_absent_features(new.model, live.model):
        yield (
            f"it requires {format_values(added)}, which clients of {live.display_name} do not send"
        )
    removed = list_absent_features(live.model, new.model)
    if not added and not removed and has_reordered_features(new.model, live.model):
        yield (
            f"its features are in a different order from those of {live.display_name}, which "
            "would change the meaning of arrays and tensors"
        )
    if removed and not new.requested_options.get("features"):
        group = (new.requested_options.get("validation") or {}).get("group")
        excluded = new.requested_options.get("exclude") or ()
        named_columns = NameIndex(
            filter(None, [*excluded, new.requested_options.get("weight"), group])
        )
        if implicitly_removed := [name for name in removed if named_columns.find(name) is None]:
            yield (
                f"it lacks {format_values(implicitly_removed)}, which {live.display_name} uses "
                "(if that is intended, set features or exclude)"
            )


def find_type_changes(new: VersionRecord, live: VersionRecord) -> Iterator[str]:
    """Yield a failure for each feature whose type changed without the `types` option setting it."""
    explicitly_typed = NameIndex(new.requested_options.get("types") or ())
    for feature, live_feature in pair_features(new.model, live.model):
        if feature.type != live_feature.type and explicitly_typed.find(feature.name) is None:
            yield (
                f"the type of {format_value(feature.name)} is {feature.type}, but was "
                f"{live_feature.type} in {live.display_name} (if that is intended, set types)"
            )


def find_class_changes(new: VersionRecord, live: VersionRecord) -> Iterator[str]:
    """Yield a failure if the target, the classes or the positive class changed."""
    model, live_model = new.model, live.model
    if (
        model.target
        and live_model.target
        and normalize_name(model.target) != normalize_name(live_model.target)
    ):
        yield (
            f"it predicts {format_value(model.target)}, but {live.display_name} predicts "
            f"{format_value(live_model.target)}"
        )
    elif model.link == "binary" and set(model.class_keys) == set(live_model.class_keys):
        if model.class_keys != live_model.class_keys:
            yield (
                f"it has the positive class {format_value(model.positive_class)}, but "
                f"{live.display_name} has {format_value(live_model.positive_class)}"
            )
    elif model.class_keys != live_model.class_keys:
        yield (
            f"its classes are {format_values(model.classes)}, but those of {live.display_name} are "
            f"{format_values(live_model.classes)}"
        )


def find_omitted_options(new: VersionRecord, live: VersionRecord) -> Iterator[str]:
    """Yield a failure for each of GUARDED_OPTIONS that changed because the request omitted it."""
    for name in GUARDED_OPTIONS:
        value, live_value = new.options.get(name), live.options.get(name)
        if name in new.options and name not in new.requested_options and value != live_value:
            yield (
                f"{name} was omitted, so it is {_format_option(value)}, but {live.display_name} "
                f"has {_format_option(live_value)} (set it explicitly, or set base)"
            )


def find_convergence_regression(new: VersionRecord, live: VersionRecord) -> Iterator[str]:
    """Yield a failure if `live` converged and `new` did not."""
    if new.converged is False and live.converged:
        yield f"it did not converge, but {live.display_name} did"


def _format_option(value: Any) -> str:
    """Format a float with 4 significant digits, and other values as truncated JSON."""
    return f"{value:.4g}" if isinstance(value, float) else orjson.dumps(value).decode()[:200]
