"""The decision boundary plot: over two features, along one feature, or along the logit."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from service.errors import InvalidInputError
from service.glm.arrays import FloatArray, IntArray
from service.glm.link import compute_probabilities
from service.model.model import Model
from service.model.scorer import Scorer
from service.plots.catalog import PlotRequest
from service.plots.data import PlotData, TrainingSample
from service.plots.decision_grid import AxisRange, compute_grid_logits, select_axis_ranges
from service.plots.figure import FigureBuilder, format_class_label, truncate_classes, truncate_label

HISTOGRAM_BIN_COUNT = 40
# In log-odds. The histogram draws the boundary at most this far beyond the data and 0.
MAX_BOUNDARY_DISTANCE = 40
# Replaces the infinite logit of a threshold of 0 or 1.
MAX_THRESHOLD_LOGIT = 1e250
# A region is labeled if it covers more than this fraction of the axes.
MIN_LABELED_AREA_FRACTION = 0.015


def draw_decision_boundary(builder: FigureBuilder, request: PlotRequest, data: PlotData) -> None:
    """Draw the boundary in feature space, or as a logit histogram if no feature can be an axis."""
    if axis_ranges := select_axis_ranges(request, data.model, data.sample):
        notes = _draw_feature_space(builder, request, data, axis_ranges)
    elif request == PlotRequest(request.kind, request.format, request.theme):
        assert data.sample
        _draw_logit_histogram(builder, data.model, data.sample)
        notes = [data.sample.format_caption(data.metadata["rows"])]
    else:
        raise InvalidInputError(
            "plot_unavailable",
            f"{data.reference} has only text or image features, so its boundary is a histogram of "
            "the final log-odds. Omit x, y, iteration and class.",
        )
    builder.finalize_figure("Decision boundary", [truncate_label(data.reference), *notes])


def _draw_feature_space(
    builder: FigureBuilder, request: PlotRequest, data: PlotData, axis_ranges: list[AxisRange]
) -> list[str]:
    """Draw the boundary and the sampled rows over one or two features. Return subtitle notes."""
    model, iteration_note = _get_model_at_iteration(data, request.iteration)
    logits = compute_grid_logits(Scorer(model), model, axis_ranges)
    margins = _compute_margins(model, logits)
    areas = (margins > 0).reshape(len(margins), -1).sum(axis=1)
    classes_by_area = sorted(
        request.select_class_indices(model.classes), key=lambda class_index: -areas[class_index]
    )
    class_indices, truncation_note = truncate_classes(classes_by_area)
    class_indices.sort()
    axes = builder.add_axes("", "", xlim=(axis_ranges[0].low, axis_ranges[0].high))
    for axis, axis_range in zip((axes.xaxis, axes.yaxis), axis_ranges, strict=False):
        _format_axis(axis, model, axis_range)
    if len(axis_ranges) == 2:
        has_boundary = _draw_regions(builder, axes, model, axis_ranges, margins, class_indices)
    else:
        _draw_probability_curves(builder, axes, model, axis_ranges[0], logits, class_indices)
        has_boundary = _draw_label_changes(builder, axes, axis_ranges[0], margins)
    notes = [iteration_note]
    coordinates = [
        axis_range.sample_coordinates
        for axis_range in axis_ranges
        if axis_range.sample_coordinates is not None
    ]
    if data.sample and len(coordinates) == len(axis_ranges):
        _draw_sample_points(builder, axes, model, data.sample.labels, coordinates, class_indices)
        caption = data.sample.format_caption(data.metadata["rows"])
        is_jittered = any(axis_range.is_jittered for axis_range in axis_ranges)
        notes.append(f"{caption}, jittered" if is_jittered else caption)
        if hidden_row_count := int(np.isnan(np.array(coordinates)).any(axis=0).sum()):
            notes.append(f"{hidden_row_count:,} not shown: missing value or infrequent level")
    if len(model.layout.features) > len(axis_ranges):
        notes.append(f"other features at {'their means' if model.encoding.means[1:].any() else 0}")
    return [*notes, truncation_note, "" if has_boundary else "no boundary in this view"]


def _get_model_at_iteration(data: PlotData, iteration: int | None) -> tuple[Model, str]:
    """Return the model at the last θ snapshot up to `iteration`, and a subtitle note.

    If `iteration` is None, return the final model and an empty note. Raise InvalidInputError if
    there is no such snapshot.
    """
    if iteration is None:
        return data.model, ""
    candidates = [number for number in data.theta_snapshots if number <= iteration]
    if not candidates:
        raise InvalidInputError(
            "plot_unavailable",
            f"iteration: {data.reference} has no θ snapshot at or before iteration "
            f"{iteration:,}, because its θ was provided, is too large, or was saved without "
            "snapshots. Omit iteration.",
        )
    snapshot_iteration, final_iteration = candidates[-1], data.metadata["iterations"]
    note = f"iteration {snapshot_iteration:,} of {final_iteration:,}"
    if snapshot_iteration < min(iteration, final_iteration):
        note += f", the last snapshot up to {iteration:,}"
    return replace(data.model, theta=data.theta_snapshots[snapshot_iteration]), note


def _compute_margins(model: Model, logits: FloatArray) -> FloatArray:
    """Return each class's logit minus the best other class's: positive where it is predicted.

    The first axis of the result is the class. For a binary model, the logit is compared with that
    of the threshold.
    """
    if model.link == "binary":
        margin = logits[0] - _compute_threshold_logit(model)
        return np.stack([-margin, margin])
    second, best = np.partition(logits, -2, axis=0)[-2:]
    return np.asarray(logits - np.where(logits == best, second, best))


def _compute_threshold_logit(model: Model) -> float:
    """Return the logit of the model's threshold, clipped to a finite value."""
    logit = np.log(model.threshold) - np.log1p(-model.threshold)
    return float(np.clip(logit, -MAX_THRESHOLD_LOGIT, MAX_THRESHOLD_LOGIT))


def _draw_regions(
    builder: FigureBuilder,
    axes: Axes,
    model: Model,
    axis_ranges: list[AxisRange],
    margins: FloatArray,
    class_indices: list[int],
) -> bool:
    """Shade the region where each class is predicted. Return whether a boundary was drawn.

    `margins` is the result of `_compute_margins`, with shape (classes, y, x).
    """
    theme = builder.theme
    x, y = (axis_range.build_grid(margins.shape[-1]) for axis_range in axis_ranges)
    axes.set_ylim(y[0], y[-1])
    axes.grid(False)
    is_binary, has_boundary = model.link == "binary", False
    for series_index, class_index in enumerate(class_indices):
        margin, name = margins[class_index], truncate_label(model.classes[class_index], 16)
        builder.add_legend_entry(
            name, linestyle="", markersize=6, **theme.get_marker_style(series_index)
        )
        if not (is_inside := margin > 0).any():
            continue
        axes.contourf(x, y, margin, [0, np.inf], colors=[theme.palette[series_index]], alpha=0.16)
        if (margin < 0).any() and not (is_binary and has_boundary):
            axes.contour(
                x, y, margin, [0], colors=theme.foreground, linewidths=1.4, zorder=3
            ).set_gid(f"boundary-{class_index}")
            has_boundary = True
        if is_inside.mean() > MIN_LABELED_AREA_FRACTION and (
            not is_binary or axis_ranges[0].sample_coordinates is None
        ):
            row, column = _find_label_cell(np.argwhere(is_inside))
            box_style = {
                "boxstyle": "round",
                "fc": theme.background,
                "ec": theme.palette[series_index],
                "alpha": 0.9,
            }
            position = (x[column], y[row])
            axes.annotate(
                name, position, ha="center", va="center", bbox=box_style, zorder=4, in_layout=False
            )
    if has_boundary and is_binary:
        builder.add_legend_entry(
            f"probability {model.threshold:.3g}", color=theme.foreground, linewidth=1.4
        )
    return has_boundary


def _find_label_cell(cells: IntArray) -> IntArray:
    """Return the grid cell in which to label a region, given its (row, column) `cells`.

    It is the cell nearest the centroid or, if the centroid is outside the region, the cell at the
    median distance from it.
    """
    center = cells.mean(axis=0)
    distances: FloatArray = np.square(cells - center).sum(axis=1)
    # As one nested expression, this takes mypy minutes to resolve numpy's overloads.
    order: IntArray = np.argsort(distances)
    index = int(distances.argmin() if distances.min() < 2 else order[len(cells) // 2])
    cell: IntArray = cells[index]
    return cell


def _draw_probability_curves(
    builder: FigureBuilder,
    axes: Axes,
    model: Model,
    axis_range: AxisRange,
    logits: FloatArray,
    class_indices: list[int],
) -> None:
    """Draw the predicted probabilities along one feature. `logits` has shape (θ rows, steps)."""
    theme = builder.theme
    x = axis_range.build_grid(logits.shape[-1])
    probabilities = compute_probabilities(logits, model.link)
    axes.set(ylabel="probability", ylim=(-0.1, 1.1))
    if model.link == "binary":
        axes.set_ylabel(f"probability of {format_class_label(model.classes[1])}")
        axes.plot(x, probabilities[1], color=theme.foreground, zorder=3, gid="probability")
    for series_index, class_index in enumerate(class_indices):
        name = truncate_label(model.classes[class_index], 16)
        if model.link != "binary":
            axes.plot(
                x, probabilities[class_index], markevery=0.2, **theme.get_line_style(series_index)
            )
            builder.add_legend_entry(name, **theme.get_line_style(series_index))
        elif axis_range.sample_coordinates is not None:
            builder.add_legend_entry(
                name, linestyle="", markersize=6, **theme.get_marker_style(series_index)
            )


def _draw_label_changes(
    builder: FigureBuilder, axes: Axes, axis_range: AxisRange, margins: FloatArray
) -> bool:
    """Draw a vertical line where the predicted label changes. Return whether there is one."""
    theme = builder.theme
    x = axis_range.build_grid(margins.shape[-1])
    labels = margins.argmax(axis=0)
    change_indices = np.flatnonzero(np.diff(labels))
    for index in change_indices:
        before, after = margins[labels[index], index : index + 2]
        crossing = x[index] + (x[index + 1] - x[index]) * before / (before - after)
        axes.axvline(crossing, gid=f"boundary-{index}", **theme.reference_line_style)
    if len(change_indices):
        builder.add_legend_entry("decision boundary", **theme.reference_line_style)
    return bool(len(change_indices))


def _draw_sample_points(
    builder: FigureBuilder,
    axes: Axes,
    model: Model,
    labels: IntArray,
    coordinates: list[FloatArray],
    class_indices: list[int],
) -> None:
    """Scatter the sampled rows by true class. `coordinates` has one array per axis."""
    theme, is_dense = builder.theme, len(labels) > 300
    if len(coordinates) == 1:
        # With one feature, binary rows are drawn at y = 0 or 1, and multiclass rows below 0.
        baseline = labels if model.link == "binary" else -0.055
        coordinates = [
            *coordinates,
            baseline + np.random.default_rng(0).uniform(-0.03, 0.03, len(labels)),
        ]
    x, y = coordinates
    point_style: dict[str, Any] = {
        "linestyle": "",
        "markersize": 3.8 if is_dense else 5.5,
        "alpha": 0.75 if is_dense else 0.95,
        "markeredgewidth": 0,
    }
    if (is_other_class := ~np.isin(labels, class_indices)).any():
        axes.plot(
            x[is_other_class], y[is_other_class], color=theme.muted, marker=".", **point_style
        )
        builder.add_legend_entry("others", color=theme.muted, marker=".", linestyle="")
    for series_index, class_index in enumerate(class_indices):
        is_in_class = labels == class_index
        axes.plot(
            x[is_in_class],
            y[is_in_class],
            gid=f"rows-{class_index}",
            **theme.get_marker_style(series_index),
            **point_style,
        )


def _format_axis(axis: Axis, model: Model, axis_range: AxisRange) -> None:
    """Set the label and ticks of `axis` for a numeric, date or categorical feature."""
    axis.set_label_text(truncate_label(axis_range.feature_name, 36))
    if axis_range.level_codes is not None:
        levels = (*model.layout.categories[axis_range.column_index].levels, "(missing)")
        max_width = 60 // len(axis_range.level_codes) if axis is axis.axes.xaxis else 18
        names = [truncate_label(levels[code], max_width) for code in axis_range.level_codes]
        axis.set_ticks(range(len(names)), names)
    elif axis_range.is_date:
        axis.set_major_locator(MaxNLocator(4, integer=True))
        axis.set_major_formatter(lambda days, _: str(np.datetime64(round(days), "D")))
    else:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))


def _draw_logit_histogram(builder: FigureBuilder, model: Model, sample: TrainingSample) -> None:
    """Draw histograms of the sample's logits by class, or of its margins for multiclass."""
    if model.link == "binary":
        values, groups, boundary = sample.logits[0], sample.labels, _compute_threshold_logit(model)
        lower_limit = min(values.min(), 0) - MAX_BOUNDARY_DISTANCE
        upper_limit = max(values.max(), 0) + MAX_BOUNDARY_DISTANCE
        boundary = float(np.clip(boundary, lower_limit, upper_limit))
        names = [format_class_label(label) for label in model.classes]
        axes = builder.add_axes(f"log-odds of {names[1]}", "rows")
    else:
        values = _compute_margins(model, sample.logits)[
            sample.labels, np.arange(len(sample.labels))
        ]
        groups = (values <= 0).astype(int)
        boundary = 0.0
        names = ["correctly classified", "misclassified"]
        axes = builder.add_axes("margin of the true class, in log-odds", "rows")
    extent = np.append(values, (boundary - 1, boundary + 1))
    bin_width = np.ptp(extent) / HISTOGRAM_BIN_COUNT
    # Align the bins so that the boundary is a bin edge.
    first_bin = (extent.min() - boundary) // bin_width
    last_bin = (extent.max() - boundary) // bin_width + 1
    bin_edges = boundary + bin_width * np.arange(first_bin, last_bin + 1)
    for series_index, name in enumerate(names):
        counts = np.histogram(values[groups == series_index], bin_edges)[0]
        style = builder.theme.get_line_style(series_index) | {"marker": ""}
        axes.stairs(counts, bin_edges, fill=True, color=style["color"], alpha=0.25, linewidth=0)
        axes.stairs(counts, bin_edges, color=style["color"], linestyle=style["linestyle"], lw=1.5)
        builder.add_legend_entry(name, **style)
    axes.axvline(boundary, color=builder.theme.foreground, linewidth=1.4, gid="boundary")
    builder.add_legend_entry("boundary", color=builder.theme.foreground, linewidth=1.4)
