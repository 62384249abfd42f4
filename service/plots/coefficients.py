"""The coefficients plot: bars for one class, a heatmap for several, or per-pixel images.

Coefficients are shown for standardized terms, so that their magnitudes are comparable. Bars and
heatmaps show the same contrasts as the summary.
"""

import math

import numpy as np

from service.glm.arrays import FloatArray, IntArray
from service.model.contrasts import Contrasts
from service.model.model import Model, rank_terms
from service.model.summary import EMPTY_STATISTICS, describe_term
from service.plots.catalog import PlotRequest
from service.plots.data import PlotData
from service.plots.figure import FigureBuilder, format_class_label, truncate_classes, truncate_label
from service.preprocessing.feature import Feature

MAX_TERMS, MAX_CLASSES = 15, 20
CHANNEL_NAMES = ("red", "green", "blue")


def draw_coefficients(builder: FigureBuilder, request: PlotRequest, data: PlotData) -> None:
    """Draw the pixel coefficients of the first image feature, or else the largest coefficients."""
    model = data.model
    logit_indices, truncation_note = truncate_classes(
        request.select_class_indices(model.logit_classes), MAX_CLASSES
    )
    if image_features := model.layout.get_features("image"):
        notes = _draw_pixel_coefficients(builder, model, logit_indices, image_features[0])
        if model.link == "softmax":
            notes.append("relative to the mean of the classes")
    else:
        notes = _draw_contrasts(builder, data, logit_indices)
    builder.finalize_figure(
        "Coefficients", [truncate_label(data.reference), *notes, truncation_note]
    )


def _draw_contrasts(builder: FigureBuilder, data: PlotData, logit_indices: list[int]) -> list[str]:
    """Draw the largest coefficients as bars or a heatmap, and return the subtitle notes.

    `logit_indices` are the rows of θ to draw. The values are those of `Contrasts`, which are
    relative to the base class, if there is one.
    """
    model, contrasts = data.model, Contrasts.from_model(data.model)
    offset = len(model.theta) - len(contrasts.theta)
    class_indices = [logit_index - offset for logit_index in logit_indices if logit_index >= offset]
    # Softmax's base class has no contrast of its own, so it is shown against the second class.
    is_reversed, class_indices = not class_indices, class_indices or [0]
    term_count = len(contrasts.term_indices) - 1
    top_indices = 1 + rank_terms(contrasts.theta[class_indices, 1:], MAX_TERMS)
    if len(class_indices) == 1:
        _draw_bars(builder, data, contrasts, class_indices[0], top_indices, is_reversed=is_reversed)
    else:
        _draw_heatmap(builder, contrasts, class_indices, top_indices)
    notes = []
    if len(top_indices) < term_count:
        notes.append(f"the {len(top_indices)} largest of {term_count:,} terms")
    if (model.encoding.scales != 1).any():
        notes.append("numeric terms per standard deviation")
    return notes


def _draw_bars(
    builder: FigureBuilder,
    data: PlotData,
    contrasts: Contrasts,
    class_index: int,
    term_indices: IntArray,
    *,
    is_reversed: bool,
) -> None:
    """Draw one class's coefficients and confidence intervals, negated if `is_reversed`.

    `class_index` and `term_indices` index the rows and the columns of `contrasts.theta`.
    """
    model, theme, sign = data.model, builder.theme, -1 if is_reversed else 1
    theta = sign * contrasts.theta[class_index, term_indices]
    positions = np.arange(len(term_indices))
    classes = [contrasts.classes[class_index], contrasts.base_class][::sign]
    comparison_label = " against ".join(
        format_class_label(label) for label in classes if label is not None
    )
    axes = builder.add_axes(f"change in the log-odds of {comparison_label}", "")
    axes.barh(positions, theta, 0.68, color=[theme.palette[int(value > 0)] for value in theta])
    axes.axvline(0, color=theme.muted, linewidth=1)
    statistics = data.parse_document("statistics") or EMPTY_STATISTICS
    if statistics["interval_method"] and len(term_indices):
        term_summaries = (
            describe_term(model, contrasts, statistics, class_index, index)
            for index in term_indices
        )
        bounds = np.array(
            [(term["ci_low"], term["ci_high"]) for term in term_summaries], dtype=float
        )
        low, high = sign * bounds.T * model.encoding.scales[contrasts.term_indices[term_indices]]
        axes.hlines(positions, low, high, theme.foreground, linewidth=1.2, gid="intervals")
        builder.add_legend_entry("95% interval", color=theme.foreground, linewidth=1.2)
    axes.set_yticks(
        positions, [truncate_label(contrasts.format_label(term), 34) for term in term_indices]
    )
    # Pad the axis, so that fewer than five bars are not drawn thicker.
    padding = max(5 - len(term_indices), 0) / 2 + 0.6
    axes.set_ylim(len(term_indices) - 1 + padding, -padding)
    axes.tick_params("y", length=0, labelcolor=theme.foreground)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    axes.locator_params("x", nbins=6)


def _draw_heatmap(
    builder: FigureBuilder, contrasts: Contrasts, class_indices: list[int], term_indices: IntArray
) -> None:
    """Draw the coefficients as a heatmap, with one row per term and one column per class."""
    theta, base_class = contrasts.theta[np.ix_(class_indices, term_indices)].T, contrasts.base_class
    axes, color_limit = builder.add_axes("class", ""), _compute_color_limit(theta)
    heatmap = axes.imshow(
        theta, builder.theme.diverging_colormap, vmin=-color_limit, vmax=color_limit, aspect="auto"
    )
    base_class_note = "" if base_class is None else f" against {format_class_label(base_class)}"
    builder.figure.colorbar(heatmap, label=f"change in log-odds{base_class_note}")
    builder.label_heatmap(
        axes,
        dict(enumerate(truncate_label(contrasts.classes[index], 14) for index in class_indices)),
        dict(enumerate(truncate_label(contrasts.format_label(term), 34) for term in term_indices)),
    )


def _draw_pixel_coefficients(
    builder: FigureBuilder, model: Model, logit_indices: list[int], image: Feature
) -> list[str]:
    """Draw the rows `logit_indices` of θ as one image each, and return the subtitle notes.

    A single class of a color feature gets one image per channel.
    """
    layout = model.layout
    pixel_indices = 1 + np.flatnonzero(
        layout.source_feature_indices == layout.features.index(image)
    )
    theta = model.theta[np.ix_(logit_indices, pixel_indices)].reshape(
        len(logit_indices), image.image_size, image.image_size, -1
    )
    names = [truncate_label(model.logit_classes[logit_index], 12) for logit_index in logit_indices]
    if image.is_color and len(logit_indices) == 1:
        theta = theta.transpose(3, 1, 2, 0)
        names = [f"{names[0]}: {channel}" for channel in CHANNEL_NAMES]
    is_rgb, color_limit = theta.shape[-1] > 1, _compute_color_limit(theta)
    row_count = max(round(math.sqrt(len(names) / 2)), 1)
    for subplot_index, (name, pixel_theta) in enumerate(zip(names, theta, strict=True), 1):
        axes = builder.figure.add_subplot(
            row_count, -(-len(names) // row_count), subplot_index, xticks=[], yticks=[]
        )
        axes.set_title(name)
        axes.spines[:].set_visible(True)
        if is_rgb:
            axes.imshow(0.5 + pixel_theta / color_limit / 2)
        else:
            heatmap = axes.imshow(
                pixel_theta, builder.theme.diverging_colormap, vmin=-color_limit, vmax=color_limit
            )
    notes = [f"the pixels of {truncate_label(image.name)}"]
    if is_rgb:
        return [*notes, "gray is 0; a color favors the class"]
    label = "change in log-odds per standard deviation of pixel intensity"
    builder.figure.colorbar(
        heatmap, ax=builder.figure.axes, label=label, location="bottom", aspect=40, panchor=False
    )
    return notes


def _compute_color_limit(theta: FloatArray) -> float:
    """Return the largest absolute value in `theta`, or 1 if all values are 0."""
    return float(np.abs(theta).max(initial=0)) or 1.0
