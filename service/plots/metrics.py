"""Plots of a version's stored metrics: ROC, precision-recall, calibration and confusion matrix."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, PercentFormatter

from service.errors import InvalidInputError, pluralize
from service.glm.metrics import CALIBRATION_BIN_COUNT
from service.names import format_scalar
from service.plots.catalog import PlotRequest
from service.plots.data import PlotData
from service.plots.figure import FigureBuilder, format_class_label, truncate_classes, truncate_label

UNIT_AXIS_LIMITS = (-0.02, 1.02)
MAX_ANNOTATED_CLASSES, MAX_LABELED_CLASSES = 12, 26
MAX_CALIBRATION_CURVES = 3

type MetricCurve = dict[str, Any]


class _SplitMetrics:
    """The metrics of the requested split, and the notes that accumulate while they are drawn.

    The default split is validation if it has `metric`, or else training.
    """

    def __init__(self, request: PlotRequest, data: PlotData, metric: str = "roc") -> None:
        metrics_by_split = data.report["metrics"]
        # A validation split with a single class has a confusion matrix, but no curve.
        validation_metric = (
            metrics_by_split["validation"] and metrics_by_split["validation"][metric]
        )
        split = request.split or ("validation" if validation_metric else "training")
        if not metrics_by_split[split]:
            raise InvalidInputError(
                "plot_unavailable", f"{data.reference} has no held-out rows. Use split=training."
            )
        self.metrics: dict[str, Any] = metrics_by_split[split]
        self.classes = self.metrics["confusion"]["classes"]
        self.confusion_matrix = np.array(self.metrics["confusion"]["matrix"], dtype=float)
        self.is_binary = len(self.classes) == 2
        self.threshold = data.report["options"]["threshold"]
        row_noun = "held-out row" if split == "validation" else "training row"
        self.notes = [truncate_label(data.reference), pluralize(self.metrics["rows"], row_noun)]
        self._request = request

    def add_metric_note(self, label: str, metric: str) -> None:
        """Append `label` and the value of `metric` to the subtitle notes."""
        suffix = "" if self.is_binary else " over all classes"
        self.notes.append(f"{label} {self.metrics[metric]:.3f}{suffix}")

    def select_curves(self, name: str) -> list[MetricCurve]:
        """Return the one-vs-rest curve `name` of the requested class, or of every class.

        Raise InvalidInputError if the rows have only one class.
        """
        if not (curves := self.metrics[name]):
            raise InvalidInputError(
                "plot_unavailable", "The held-out rows contain only one class. Use split=training."
            )
        return [
            curves[index]
            for index in self._request.select_class_indices([curve["class"] for curve in curves])
        ]

    def draw_curves(
        self,
        builder: FigureBuilder,
        axes: Axes,
        curves: list[MetricCurve],
        x_key: str,
        y_key: str,
        **style: Any,
    ) -> None:
        """Plot `curve[y_key]` against `curve[x_key]` for up to MAX_SERIES curves."""
        visible_curves, note = truncate_classes(curves)
        self.notes.append(note)
        for series_index, curve in enumerate(visible_curves):
            line_style = builder.theme.get_line_style(series_index)
            if len(visible_curves) == 1 and "markevery" in style:
                line_style["marker"] = ""
            axes.plot(curve[x_key], curve[y_key], **line_style, **style)
            builder.add_legend_entry(format_class_label(curve["class"]), **line_style)

    def mark_threshold(self, builder: FigureBuilder, axes: Axes, x: float, y: float) -> None:
        """Highlight (`x`, `y`) as the operating point of the model's threshold."""
        axes.plot(x, y, gid="threshold", **builder.theme.highlight_style)
        builder.add_legend_entry(f"threshold {self.threshold:.3g}", **builder.theme.highlight_style)


def draw_roc_curve(builder: FigureBuilder, request: PlotRequest, data: PlotData) -> None:
    """Draw the ROC curves, with the threshold's operating point for a binary model."""
    split_metrics = _SplitMetrics(request, data)
    axes = builder.add_axes(
        "false positive rate", "true positive rate", xlim=UNIT_AXIS_LIMITS, ylim=UNIT_AXIS_LIMITS
    )
    split_metrics.draw_curves(
        builder,
        axes,
        split_metrics.select_curves("roc"),
        "false_positive_rate",
        "true_positive_rate",
        markevery=0.2,
    )
    _draw_reference_line(builder, axes, (0, 1), "random classifier")
    if split_metrics.is_binary:
        positive_rates = split_metrics.confusion_matrix[:, 1] / split_metrics.confusion_matrix.sum(
            axis=1
        )
        split_metrics.mark_threshold(builder, axes, *positive_rates)
    split_metrics.add_metric_note("AUC", "auc")
    builder.finalize_figure("ROC curve", split_metrics.notes)


def draw_precision_recall_curve(
    builder: FigureBuilder, request: PlotRequest, data: PlotData
) -> None:
    """Draw the precision-recall curves, with the threshold's operating point for a binary model."""
    split_metrics = _SplitMetrics(request, data)
    axes = builder.add_axes("recall", "precision", xlim=UNIT_AXIS_LIMITS, ylim=UNIT_AXIS_LIMITS)
    split_metrics.draw_curves(
        builder,
        axes,
        split_metrics.select_curves("precision_recall"),
        "recall",
        "precision",
        markevery=0.2,
    )
    if split_metrics.is_binary:
        prevalence = split_metrics.confusion_matrix[1].sum() / split_metrics.confusion_matrix.sum()
        _draw_reference_line(builder, axes, (prevalence, prevalence), "random classifier")
        scores = split_metrics.metrics["by_class"][format_scalar(split_metrics.classes[1])]
        if scores["precision"] is not None:
            split_metrics.mark_threshold(builder, axes, scores["recall"], scores["precision"])
    split_metrics.add_metric_note("average precision", "average_precision")
    builder.finalize_figure("Precision and recall", split_metrics.notes)


def draw_calibration_curve(builder: FigureBuilder, request: PlotRequest, data: PlotData) -> None:
    """Draw the observed frequency against the predicted probability in each bin."""
    split_metrics = _SplitMetrics(request, data)
    axes = builder.add_axes(
        "predicted probability", "observed frequency", xlim=UNIT_AXIS_LIMITS, ylim=UNIT_AXIS_LIMITS
    )
    curves = split_metrics.select_curves("calibration")
    if len(curves) > MAX_CALIBRATION_CURVES:
        curves = [_pool_calibration_curves(curves)]
    split_metrics.draw_curves(builder, axes, curves, "predicted", "observed")
    if len(curves) == 1:
        (curve,) = curves
        areas = 500 * np.array(curve["weight"]) / max(curve["weight"])
        bubble_style: dict[str, Any] = {
            "color": builder.theme.palette[0],
            "alpha": 0.25,
            "linewidth": 0,
        }
        axes.scatter(
            curve["predicted"],
            curve["observed"],
            areas,
            clip_on=False,
            in_layout=False,
            **bubble_style,
        )
        builder.add_legend_entry("area: rows in the bin", marker="o", markersize=11, **bubble_style)
    _draw_reference_line(builder, axes, (0, 1), "perfect")
    split_metrics.add_metric_note("Brier score", "brier")
    builder.finalize_figure("Calibration", split_metrics.notes)


def _pool_calibration_curves(curves: list[MetricCurve]) -> MetricCurve:
    """Merge per-class curves, whose bins are too small to be reliable, into a weighted mean."""
    predicted, observed, weight = (
        np.concatenate([curve[name] for curve in curves])
        for name in ("predicted", "observed", "weight")
    )
    # Recover each bin's index from its mean prediction, which lies within the bin.
    bin_indices = np.linspace(0, 1, CALIBRATION_BIN_COUNT + 1)[1:-1].searchsorted(predicted)
    occupied_bins = np.unique(bin_indices)
    bin_weights, predicted_sums, observed_sums = (
        np.bincount(bin_indices, weight * values)[occupied_bins]
        for values in (1, predicted, observed)
    )
    return {
        "class": "all classes",
        "predicted": predicted_sums / bin_weights,
        "observed": observed_sums / bin_weights,
        "weight": bin_weights,
    }


def draw_confusion_matrix(builder: FigureBuilder, request: PlotRequest, data: PlotData) -> None:
    """Draw the confusion matrix, shaded by each cell's fraction of its actual class."""
    split_metrics, theme = _SplitMetrics(request, data, "confusion"), builder.theme
    matrix, class_count = split_metrics.confusion_matrix, len(split_metrics.classes)
    fractions = np.nan_to_num(matrix / matrix.sum(axis=1, keepdims=True))
    axes = builder.add_axes("predicted class", "actual class")
    heatmap = axes.imshow(fractions, theme.sequential_colormap, vmin=0, vmax=1, aspect="auto")
    builder.figure.colorbar(
        heatmap, label="fraction of the actual class", format=PercentFormatter(1)
    )
    labeled_indices = range(0, class_count, -(-class_count // MAX_LABELED_CLASSES))
    labels = {index: truncate_label(split_metrics.classes[index], 14) for index in labeled_indices}
    builder.label_heatmap(axes, column_labels=labels, row_labels=labels)
    if class_count <= MAX_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(matrix):
            if count or class_count <= 4:
                text = _format_cell_count(count, 7 if class_count <= 4 else 4)
                if class_count <= 4:
                    text += f"\n{fractions[row, column]:.0%}"
                axes.annotate(
                    text,
                    (column, row),
                    color=theme.background if fractions[row, column] > 0.7 else theme.foreground,
                    size=11 if class_count <= 4 else 8,
                    ha="center",
                    va="center",
                    in_layout=False,
                )
    builder.finalize_figure(
        "Confusion matrix",
        [*split_metrics.notes, f"accuracy {split_metrics.metrics['accuracy']:.1%}"],
    )


def _format_cell_count(count: float, max_digits: int) -> str:
    """Format a weighted, possibly fractional `count`. Use an SI prefix above `max_digits`."""
    if count >= 10**max_digits:
        return EngFormatter(places=0, sep="")(count)
    return f"{count:,.0f}" if count >= 100 else f"{count:.3g}"


def _draw_reference_line(
    builder: FigureBuilder, axes: Axes, y_values: tuple[float, float], label: str
) -> None:
    """Draw a baseline from (0, `y_values[0]`) to (1, `y_values[1]`)."""
    axes.plot((0, 1), y_values, **builder.theme.reference_line_style)
    builder.add_legend_entry(label, **builder.theme.reference_line_style)
