"""Differences between the features and options of two versions."""

from typing import Any

from service.registry.checks.compatibility import (
    has_reordered_features,
    list_absent_features,
    pair_features,
)
from service.registry.records import VersionRecord

# Changes to these options are reported as feature differences.
_FEATURE_OPTIONS = ("features", "types")


def describe_differences(record: VersionRecord, other: VersionRecord) -> dict[str, Any]:
    """Return the features and options that change if `record` replaces `other`.

    In each {"version": ..., "other": ...} pair of the result, "version" is the value in `record`.
    """
    model, other_model = record.model, other.model
    return {
        "features": {
            "added": list_absent_features(model, other_model),
            "removed": list_absent_features(other_model, model),
            "retyped": {
                feature.name: {"version": feature.type, "other": other_feature.type}
                for feature, other_feature in pair_features(model, other_model)
                if feature.type != other_feature.type
            },
            "reordered": has_reordered_features(model, other_model),
        },
        "options": {
            name: {"version": record.options.get(name), "other": other.options.get(name)}
            for name in {**record.options, **other.options}
            if name not in _FEATURE_OPTIONS and record.options.get(name) != other.options.get(name)
        },
    }
