"""Determine a model's classes, and its positive class, from the target column."""

from collections.abc import Sequence

from service.errors import ApiWarning, InvalidInputError, format_value, format_values
from service.model.model import Model
from service.names import NameIndex, Scalar, format_scalar, normalize_name
from service.preprocessing.feature import find_value_index
from service.preprocessing.from_dataframe import ValueCounts

MAX_CLASSES = 256
# Above this count, mostly unique labels indicate a measurement or an identifier.
MAX_CLASSES_WITHOUT_ROW_CHECK = 20
_BOOLEAN_LABEL_PAIRS = {("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t"), ("0", "1")}


def resolve_classes(
    label_counts: ValueCounts, row_count: int, target: str, positive: Scalar | None
) -> tuple[tuple[Scalar, ...], list[ApiWarning]]:
    """Return the classes and any warning about the choice of the positive class.

    Classes are sorted, except that with two classes the positive class is second. Raise
    InvalidInputError if `positive` is set for more than two classes.
    """
    _check_class_count(label_counts, row_count, target)
    classes = [
        int(label)
        if isinstance(label, float) and format_scalar(label).lstrip("-").isdigit()
        else label
        for label in label_counts.get_sorted_values()
    ]
    if positive is not None:
        positive_index = get_class_index("positive", classes, positive)
        if len(classes) > 2:
            raise InvalidInputError(
                "incompatible_options",
                f"positive requires a binary target, but {format_value(target)} has "
                f"{len(classes)} classes: {format_values(classes)}. Omit positive; a multiclass "
                "model returns a probability for each class.",
            )
        return (classes[1 - positive_index], classes[positive_index]), []
    text_labels = tuple(normalize_name(label) for label in classes if isinstance(label, str))
    if len(text_labels) != 2 or text_labels in _BOOLEAN_LABEL_PAIRS:
        return tuple(classes), []
    message = (
        f"Using {format_value(classes[1])} as the positive class because it sorts last. To "
        f"predict the probability of {format_value(classes[0])}, set positive."
    )
    return tuple(classes), [ApiWarning("positive_guessed", message)]


def check_target_is_discrete(classes: Sequence[Scalar], target: str, *, is_declared: bool) -> None:
    """Reject a multiclass target with fractional labels, unless it `is_declared` a category."""
    fractional_labels = [label for label in classes if isinstance(label, float) and label % 1]
    if fractional_labels and len(classes) > 2 and not is_declared:
        raise InvalidInputError(
            "fractional_target",
            f"{format_value(target)} has fractional values such as "
            f"{format_values(fractional_labels[:3])}, so it is a measurement or a proportion, not "
            "classes. For proportions, provide one row for each outcome, with its count in a "
            f"weight column. If the values are classes, set the type of {format_value(target)} to "
            "category in types.",
        )


def preserve_class_spellings(classes: Sequence[Scalar], live_model: Model) -> tuple[Scalar, ...]:
    """Return `classes`, each replaced by the class of `live_model` that it matches, if any.

    Matching is by `NameIndex`, which ignores letter case. Classes with the same match are
    unchanged.
    """
    name_index = NameIndex(live_model.class_keys)
    indices = [name_index.find(format_scalar(label)) for label in classes]
    return tuple(
        label if index is None or indices.count(index) > 1 else live_model.classes[index]
        for label, index in zip(classes, indices, strict=True)
    )


def get_class_index(field: str, classes: Sequence[Scalar], label: Scalar) -> int:
    """Return the index of `label` in `classes`, or raise InvalidInputError for `field`."""
    if (
        index := find_value_index(NameIndex(map(format_scalar, classes)), format_scalar(label))
    ) is None:
        message = f"{format_value(label)} is not one of the classes {format_values(classes)}."
        raise InvalidInputError("unknown_label", f"{field}: {message}", errors={field: [message]})
    return index


def _check_class_count(label_counts: ValueCounts, row_count: int, target: str) -> None:
    """Raise InvalidInputError if the target has one class, or too many for `row_count`."""
    class_count = len(label_counts)
    if class_count == 1:
        raise InvalidInputError(
            "one_class",
            f"{format_value(target)} has only one class, "
            f"{format_value(label_counts.get_sorted_values()[0])}, in the usable rows. Training "
            "requires at least two.",
        )
    if class_count > MAX_CLASSES or class_count > max(MAX_CLASSES_WITHOUT_ROW_CHECK, row_count / 2):
        raise InvalidInputError(
            "too_many_classes",
            f"{format_value(target)} has {class_count:,} distinct values in {row_count:,} rows, "
            "which suggests a measurement or an identifier. A target can have at most "
            f"{MAX_CLASSES} classes, each with several rows.",
        )
