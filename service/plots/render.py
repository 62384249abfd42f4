"""Rendering of a plot request to an image. Not thread-safe: matplotlib's rcParams are global."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from service.errors import InvalidInputError
from service.plots import coefficients, cost_surface, curves, decision_boundary, metrics
from service.plots.catalog import PLOT_KINDS, PlotRequest
from service.plots.data import PlotData
from service.plots.figure import THEMES, FigureBuilder

_DRAW_FUNCTIONS: dict[str, Callable[..., None]] = {
    "learning-curve": curves.draw_learning_curve,
    "decision-boundary": decision_boundary.draw_decision_boundary,
    "cost-surface": cost_surface.draw_cost_surface,
    "roc": metrics.draw_roc_curve,
    "precision-recall": metrics.draw_precision_recall_curve,
    "calibration": metrics.draw_calibration_curve,
    "confusion": metrics.draw_confusion_matrix,
    "coefficients": coefficients.draw_coefficients,
    "search": curves.draw_search_scores,
}
# Omit metadata such as the date, so that the output is reproducible.
_NO_METADATA = {
    "svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    "png": {"Software": None},
}


def render_image(request: PlotRequest, plot_data: Sequence[PlotData]) -> bytes:
    """Draw the requested plot and return it encoded in `request.format`."""
    with draw_figure(request, plot_data) as figure:
        buffer = io.BytesIO()
        figure.savefig(buffer, format=request.format, metadata=_NO_METADATA[request.format])
        return buffer.getvalue()


@contextmanager
def draw_figure(request: PlotRequest, plot_data: Sequence[PlotData]) -> Iterator[Figure]:
    """Draw the requested plot and yield the figure, with the theme's rcParams still applied.

    `plot_data` holds the plotted version, followed by any versions to compare it with. Raise
    InvalidInputError if the plot is unavailable for one of them.
    """
    for data in plot_data:
        if reason := PLOT_KINDS[request.kind].get_unavailable_reason(data):
            raise InvalidInputError(
                "plot_unavailable", f"{data.reference} has no {request.kind} plot: {reason}."
            )
    theme = THEMES[request.theme]
    with (
        matplotlib.rc_context(theme.rc_params),
        np.errstate(all="ignore"),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        builder = FigureBuilder(theme)
        _DRAW_FUNCTIONS[request.kind](builder, request, *plot_data)
        yield builder.figure
