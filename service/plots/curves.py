"""Line plots of a training run: the learning curve and the hyperparameter search scores."""

import math
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from service.errors import InvalidInputError, pluralize
from service.glm.arrays import FloatArray
from service.glm.metrics import SCORERS
from service.plots.catalog import PlotRequest
from service.plots.data import PlotData
from service.plots.figure import MAX_SERIES, FigureBuilder, truncate_label

# Beyond this many iterations, a linear axis would compress the initial decrease to a few pixels.
MAX_LINEAR_AXIS_ITERATIONS = 500
MAX_MARKED_ITERATIONS = 30
SCORE_LABELS = {"cost": "log loss", "accuracy": "accuracy", "auc": "AUC"}
HYPERPARAMETER_SYMBOLS = {"lambda": "λ", "learning_rate": "α"}
MAX_TICKS = 7


class LearningCurve(NamedTuple):
    """The cost and error rate at each recorded iteration. An empty label has no legend entry."""

    label: str
    iterations: FloatArray
    costs: FloatArray
    error_rates: FloatArray


def draw_learning_curve(
    builder: FigureBuilder, request: PlotRequest, data: PlotData, *compared_data: PlotData
) -> None:
    """Draw the cost and the error rate by iteration, for one version or a comparison."""
    if compared_data:
        curves = [
            _average_curves(
                _format_version_label(version_data), _load_classifier_curves(request, version_data)
            )
            for version_data in (data, *compared_data)
        ]
        notes = ["J and error on each version's training rows"]
    else:
        curves, notes = _build_single_version_curves(request, data)
    cost_axes, error_axes = builder.figure.subplots(2, sharex=True, height_ratios=(3, 2))
    for series_index, curve in enumerate(curves):
        style = builder.theme.get_line_style(series_index)
        marked_indices = None if len(curve.iterations) <= MAX_MARKED_ITERATIONS else [0, -1]
        cost_axes.plot(curve.iterations, curve.costs, markevery=marked_indices, **style)
        error_axes.plot(curve.iterations, curve.error_rates, markevery=marked_indices, **style)
        if curve.label:
            builder.add_legend_entry(curve.label, **style)
    cost_axes.set_ylabel("cost J")
    error_axes.set(xlabel="iteration", ylabel="misclassified", ylim=(0, None))
    error_axes.yaxis.set_major_formatter(lambda fraction, _: f"{100 * fraction:.3g}%")
    error_axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if (
        max_iteration := max(curve.iterations[-1] for curve in curves)
    ) > MAX_LINEAR_AXIS_ITERATIONS:
        error_axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        error_axes.set(xlabel="iteration (log scale)", xlim=(-0.2, max_iteration * 1.3))
    else:
        error_axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    error_axes.xaxis.set_major_formatter("{x:g}")
    builder.figure.align_ylabels()
    builder.finalize_figure("Learning curve", notes)


def _build_single_version_curves(
    request: PlotRequest, data: PlotData
) -> tuple[list[LearningCurve], list[str]]:
    """Return one version's curves, averaged if there are over MAX_SERIES, and subtitle notes."""
    curves, metadata = _load_classifier_curves(request, data), data.metadata
    outcome = "converged in" if metadata["converged"] else "stopped after"
    notes = [
        _format_version_label(data),
        f"{outcome} {pluralize(metadata['iterations'], 'iteration')}",
    ]
    if len(curves) > MAX_SERIES:
        return [_average_curves(f"mean of {len(curves)} classifiers", curves)], notes
    if len(curves) == 1:
        notes.append(f"J = {curves[0].costs[-1]:.4g}")
        return [curves[0] if request.class_ else curves[0]._replace(label="")], notes
    return curves, [*notes, "one curve for each class"]


def _load_classifier_curves(request: PlotRequest, data: PlotData) -> list[LearningCurve]:
    """Return the curve of the requested class, or all curves if no class is requested.

    A one-vs-all model has one curve per class, and other models have a single curve. Raise
    InvalidInputError if a class is requested of a softmax model, which has one curve.
    """
    history: list[dict[str, Any]] = data.parse_document("history")
    if request.class_ is not None and history[0]["class"] is None:
        raise InvalidInputError(
            "invalid_option",
            f"class: {data.reference} is a softmax model, which has one curve for all classes.",
        )
    return [
        LearningCurve(
            truncate_label(history[index]["class"], 16),
            *(
                np.array(history[index][name], dtype=float)
                for name in ("iteration", "cost", "error")
            ),
        )
        for index in request.select_class_indices([curve["class"] for curve in history])
    ]


def _average_curves(label: str, curves: list[LearningCurve]) -> LearningCurve:
    """Average `curves`, extending each shorter curve with its final value."""
    iterations = max((curve.iterations for curve in curves), key=lambda values: values[-1])
    costs = np.mean(
        [np.interp(iterations, curve.iterations, curve.costs) for curve in curves], axis=0
    )
    error_rates = np.mean(
        [np.interp(iterations, curve.iterations, curve.error_rates) for curve in curves], axis=0
    )
    return LearningCurve(label, iterations=iterations, costs=costs, error_rates=error_rates)


def _format_version_label(data: PlotData) -> str:
    """Return a label with the version's reference, solver, learning rate and λ."""
    options = data.report["options"]
    rate_label = f", α = {options['learning_rate']:.3g}" if options["learning_rate"] else ""
    return (
        f"{truncate_label(data.reference, 22)} "
        f"({options['solver']}{rate_label}, λ = {options['lambda']:g})"
    )


def draw_search_scores(builder: FigureBuilder, _: PlotRequest, data: PlotData) -> None:
    """Draw each candidate's validation score, and highlight the chosen candidate.

    The hyperparameter with more values is the x axis. Each value of the other has its own line.
    """
    search, theme = data.report["search"], builder.theme
    candidates: list[dict[str, Any]] = search["candidates"]
    values = {
        name: sorted({candidate[name] for candidate in candidates})
        for name in HYPERPARAMETER_SYMBOLS
    }
    x_parameter, line_parameter = sorted(
        HYPERPARAMETER_SYMBOLS, key=lambda name: -len(values[name])
    )
    score_label = SCORE_LABELS[search["select_by"]]
    axes = builder.add_axes(
        f"{x_parameter} {HYPERPARAMETER_SYMBOLS[x_parameter]}", f"held-out {score_label}"
    )
    _set_log_scale(axes, values[x_parameter])
    # Only MAX_SERIES lines are drawn, so sort the chosen candidate's line first.
    (chosen,) = (candidate for candidate in candidates if candidate["chosen"])
    candidates.sort(
        key=lambda candidate: (
            candidate[line_parameter] != chosen[line_parameter],
            candidate[line_parameter],
            candidate[x_parameter],
        )
    )
    lines = [list(line) for _, line in groupby(candidates, itemgetter(line_parameter))]
    for series_index, line in enumerate(lines[:MAX_SERIES]):
        scores = np.array([candidate["score"] for candidate in line], dtype=float)
        axes.plot(
            [candidate[x_parameter] for candidate in line],
            scores,
            **theme.get_line_style(series_index),
        )
        if len(lines) > 1:
            builder.add_legend_entry(
                f"{HYPERPARAMETER_SYMBOLS[line_parameter]} = "
                f"{_format_hyperparameter(line[0][line_parameter])}",
                **theme.get_line_style(series_index),
            )
    if len(lines) == 1 and len(chosen["fold_scores"]) > 1:
        _draw_fold_range(builder, axes, candidates, x_parameter)
    if failed_values := [
        candidate[x_parameter] for candidate in candidates if candidate["score"] is None
    ]:
        failure_style: dict[str, Any] = {
            "color": theme.foreground,
            "marker": "x",
            "ms": 7,
            "ls": "",
        }
        axes.plot(
            failed_values,
            [0.04] * len(failed_values),
            transform=axes.get_xaxis_transform(),
            **failure_style,
        )
        builder.add_legend_entry("no score", **failure_style)
    if chosen["score"] is None:
        axes.set_yticks([])
    else:
        axes.plot(chosen[x_parameter], chosen["score"], gid="chosen", **theme.highlight_style)
    chosen_labels = [
        f"{symbol} = {_format_hyperparameter(chosen[name])}"
        for name, symbol in HYPERPARAMETER_SYMBOLS.items()
        if values[name][1:]
    ]
    builder.add_legend_entry(
        f"chosen: {', '.join(chosen_labels) or 'the only candidate'}", **theme.highlight_style
    )
    axes.margins(0.06, 0.12)
    _scorer, sign = SCORERS[search["select_by"]]
    direction = "lower" if sign > 0 else "higher"
    truncation_note = f"{MAX_SERIES} of {len(lines)} lines" if len(lines) > MAX_SERIES else ""
    notes = [pluralize(len(candidates), "candidate"), f"{direction} is better", truncation_note]
    builder.finalize_figure("Search", [truncate_label(data.reference), *notes])


def _format_hyperparameter(value: float) -> str:
    """Format `value` with three significant digits, as 1000 rather than 1e+03."""
    return f"{float(f'{value:.3g}'):g}"


def _set_log_scale(axes: Axes, values: list[float]) -> None:
    """Set a log x scale and its ticks for the sorted `values`. Use symlog if they include 0."""
    if values[0] > 0:
        axes.set_xscale("log")
    elif len(values) > 1:
        axes.set_xscale("symlog", linthresh=values[1])
    ticks = values[:: -(-len(values) // MAX_TICKS)]
    if (positive_values := [value for value in values if value]) and len(values) > MAX_TICKS:
        powers = range(
            math.ceil(math.log10(positive_values[0])),
            math.floor(math.log10(positive_values[-1])) + 1,
        )
        if len(powers) > 2:
            ticks = [10.0**power for power in powers[:: -(-len(powers) // MAX_TICKS)]]
    axes.set_xticks(ticks, [_format_hyperparameter(tick) for tick in ticks])
    axes.minorticks_off()


def _draw_fold_range(
    builder: FigureBuilder, axes: Axes, candidates: list[dict[str, Any]], x_parameter: str
) -> None:
    """Shade the range between each candidate's lowest and highest fold score."""
    fold_scores = [
        np.array(candidate["fold_scores"] or [None], dtype=float) for candidate in candidates
    ]
    min_scores, max_scores = (
        [extremum.reduce(scores) for scores in fold_scores] for extremum in (np.fmin, np.fmax)
    )
    band_style: dict[str, Any] = {"color": builder.theme.palette[0], "alpha": 0.18}
    axes.fill_between(
        [candidate[x_parameter] for candidate in candidates],
        min_scores,
        max_scores,
        linewidth=0,
        **band_style,
    )
    builder.add_legend_entry("range of the folds", linewidth=8, solid_capstyle="butt", **band_style)
