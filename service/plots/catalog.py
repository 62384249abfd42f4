"""The available plot kinds, and the options of a plot request."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from service.errors import InvalidInputError, format_value, format_values
from service.names import NameIndex, Scalar, format_scalar
from service.plots.data import PlotData
from service.preprocessing.feature import find_value_index

PLOT_MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png"}

NOT_TRAINED_REASON = "it was not trained on this server, so it has no rows, metrics or history"
NO_SAMPLE_REASON = "it has no training sample, which is deleted with the dataset. Retrain the model"


@dataclass(frozen=True)
class PlotKind:
    """The inputs of one kind of plot.

    `get_unavailable_reason` returns why a version cannot have this plot, or None if it can.
    """

    document_names: tuple[str, ...]  # keys of `PlotData.json_documents`
    options: tuple[str, ...]
    get_unavailable_reason: Callable[[PlotData], str | None]


def _get_no_history_reason(data: PlotData) -> str | None:
    """Return why `data` has no learning curve, or None if it has one."""
    return None if "history" in data.json_documents else NOT_TRAINED_REASON


def _get_no_metrics_reason(data: PlotData) -> str | None:
    """Return why `data` has no metrics, or None if it has them."""
    return None if data.report["metrics"]["training"] else NOT_TRAINED_REASON


def _get_no_search_reason(data: PlotData) -> str | None:
    """Return why `data` has no hyperparameter search results, or None if it has them."""
    if data.report["search"]:
        return None
    return (
        "it has no hyperparameter search results. Train with a list for lambda or learning_rate, "
        "or with lambda='auto'"
    )


def _get_no_sample_reason(data: PlotData) -> str | None:
    """Return why `data` has no training sample, or None if it has one."""
    if "sample" in data.json_documents:
        return None
    return NOT_TRAINED_REASON if data.metadata["rows"] is None else NO_SAMPLE_REASON


def _get_no_boundary_reason(data: PlotData) -> str | None:
    """Return why no decision boundary can be drawn, which needs an axis feature or a sample."""
    has_axis = any(feature.type not in ("text", "image") for feature in data.model.layout.features)
    return None if has_axis else _get_no_sample_reason(data)


def _get_no_surface_reason(data: PlotData) -> str | None:
    """Return why no cost surface can be drawn, which needs two terms in the sample."""
    if len(data.surface_term_indices) > 1:
        return None
    return _get_no_sample_reason(data) or (
        "its training sample has fewer than two terms. Word and pixel terms are not stored"
    )


_METRIC_CURVE_KIND = PlotKind(("report",), ("split", "class"), _get_no_metrics_reason)

PLOT_KINDS = {
    "learning-curve": PlotKind(("report", "history"), ("compare", "class"), _get_no_history_reason),
    "decision-boundary": PlotKind(
        ("model", "sample", "descent"), ("x", "y", "iteration", "class"), _get_no_boundary_reason
    ),
    "cost-surface": PlotKind(
        ("model", "report", "history", "sample", "descent"),
        ("x", "y", "class"),
        _get_no_surface_reason,
    ),
    "roc": _METRIC_CURVE_KIND,
    "precision-recall": _METRIC_CURVE_KIND,
    "calibration": _METRIC_CURVE_KIND,
    "confusion": PlotKind(("report",), ("split",), _get_no_metrics_reason),
    "coefficients": PlotKind(("model", "statistics"), ("class",), lambda _: None),
    "search": PlotKind(("report",), (), _get_no_search_reason),
}


@dataclass(frozen=True)
class PlotRequest:
    """A plot kind with its image format and query options. None means that an option is unset."""

    kind: str
    format: str = "svg"
    theme: str = "light"
    x: str | None = None
    y: str | None = None
    iteration: int | None = None
    class_: str | None = None
    split: str | None = None

    def select_class_indices(self, classes: Sequence[Scalar]) -> list[int]:
        """Return [index of `class_` in `classes`], or all indices if `class_` is unset."""
        if self.class_ is None:
            return list(range(len(classes)))
        return [
            _get_option_index("class", self.class_, [format_scalar(label) for label in classes])
        ]


def _get_option_index(option: str, value: str, names: Sequence[str]) -> int:
    """Return the index of `value` in `names`, or raise InvalidInputError for `option`."""
    if (index := find_value_index(NameIndex(names), value)) is None:
        message = (
            f"{format_value(value)} is not available in this plot. Expected one of "
            f"{format_values(names)}."
        )
        raise InvalidInputError(
            "invalid_option", f"{option}: {message}", errors={option: [message]}
        )
    return index


def select_axis_indices(
    request: PlotRequest, names: Sequence[str], preferred_indices: Sequence[int]
) -> list[int]:
    """Return the indices in `names` of the x and y axes, or of x alone if there is one name.

    An axis that `request` does not set is taken from `preferred_indices`. Raise InvalidInputError
    if x and y are the same.
    """
    x, y = (
        None if name is None else _get_option_index(option, name, names)
        for option, name in (("x", request.x), ("y", request.y))
    )
    if x is not None and x == y:
        raise InvalidInputError(
            "invalid_option", f"x and y must differ, but both are {format_value(names[x])}."
        )
    requested = [index for index in (x, y) if index is not None]
    defaults = sorted(
        [index for index in preferred_indices[:3] if index not in requested][: 2 - len(requested)]
    )
    return requested + defaults if y is None else defaults + requested
