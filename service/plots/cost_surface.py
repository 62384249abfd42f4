"""The cost surface plot: contours of J over two entries of θ, with the solver's path."""

from typing import Any

import numpy as np
from matplotlib.colors import BoundaryNorm

from service.glm.arrays import FloatArray
from service.glm.link import log_sigmoid, sigmoid
from service.glm.scaling import Scaler
from service.plots.catalog import PlotRequest, select_axis_indices
from service.plots.data import PlotData
from service.plots.figure import FigureBuilder, truncate_label

GRID_STEP_COUNT, CONTOUR_COUNT = 49, 12
# The minimum extent of the axes around the fitted θ, in standardized units.
MIN_RADIUS = 0.25


class CostSurface:
    """The cost J as a function of two entries of θ, with the others fixed at their fitted values.

    The entries are in row `logit_index` and the columns `term_indices`. The cost and the gradient
    at the fitted θ come from all training rows, and the curvature comes from the stored sample.
    `path` has the solver's iterates, with shape (snapshots, 2).
    """

    def __init__(self, data: PlotData, logit_index: int, term_indices: list[int]) -> None:
        model, sample = data.model, data.sample
        assert sample
        scaler = model.encoding.scaler
        # The axes are in original units. If the solver used centered features, center them here
        # too, or the plot would show ill-conditioning that the solver did not encounter.
        self.is_centered = data.report["options"]["standardize"] and scaler.center.any()
        axis_scaler = Scaler(scaler.center * (not self.is_centered), scaler.scale)
        self.path: FloatArray = np.array(
            [
                axis_scaler.unstandardize_theta(theta[logit_index])[term_indices]
                for theta in data.theta_snapshots.values()
            ]
        )
        self.scales: FloatArray = scaler.scale[term_indices]

        trace_vectors = [
            np.array(data.solver_trace[name][logit_index])
            for name in ("gradient", "ridge", "lasso")
        ]
        varying_terms = sorted({0, *term_indices})
        self._gradient, self._ridge, self._lasso = (
            vector[varying_terms] for vector in trace_vectors
        )
        self._theta = model.theta[logit_index, varying_terms]
        # The change in the standardized θ, and in each row's logit, per unit along each axis.
        unit_steps = np.equal.outer(term_indices, varying_terms).astype(float)
        self._theta_directions = Scaler(
            axis_scaler.center[varying_terms], axis_scaler.scale[varying_terms]
        ).standardize_theta(unit_steps)
        term_values = np.array([sample.compute_term_values(term) for term in varying_terms])
        self._logit_directions = (
            self._theta_directions
            @ ((term_values.T - scaler.center[varying_terms]) / scaler.scale[varying_terms]).T
        )

        logits = sample.logits[logit_index]
        if model.link == "softmax":
            # With the other classes fixed, softmax is the logistic loss against their sum.
            logits = logits - np.logaddexp.reduce(np.delete(sample.logits, logit_index, axis=0))
        is_positive = sample.labels == len(model.classes) - len(model.theta) + logit_index
        self._signs = np.where(is_positive, 1, -1)
        self._margins = logits * self._signs
        self._sample_weight = (
            sample.sample_weight * sample.class_weights[sample.labels] / sample.sample_weight.sum()
        )
        history = data.parse_document("history")
        self._final_cost = history[0 if model.link == "softmax" else logit_index]["cost"][-1]

    def compute_cost(self, points: FloatArray) -> FloatArray:
        """Return J at each row of `points`, which has shape (points, 2)."""
        offsets = points - self.path[-1]
        theta_change, margins = offsets @ self._theta_directions, self._margins
        margin_changes = offsets @ self._logit_directions * self._signs
        # The loss minus its first-order Taylor expansion at the fitted θ.
        loss_remainder = (
            log_sigmoid(margins)
            - log_sigmoid(margins + margin_changes)
            + sigmoid(-margins) * margin_changes
        )
        smooth_change = (
            loss_remainder @ self._sample_weight
            + theta_change @ self._gradient
            + theta_change**2 @ self._ridge / 2
        )
        l1_change = (np.abs(self._theta + theta_change) - np.abs(self._theta)) @ self._lasso
        return np.asarray(self._final_cost + smooth_change + l1_change)


def draw_cost_surface(builder: FigureBuilder, request: PlotRequest, data: PlotData) -> None:
    """Draw the contours of J and the solver's path, for the requested terms and class."""
    model, theme, term_indices = data.model, builder.theme, data.surface_term_indices
    logit_index = request.select_class_indices(model.logit_classes)[0]
    names = [model.layout.term_names[term] for term in term_indices]
    # The intercept is term 0, and has the lowest priority as a default axis.
    ranked_indices = 1 + np.argsort(
        -_compute_term_importances(data, logit_index, term_indices[1:]), kind="stable"
    )
    axis_indices = select_axis_indices(request, names, [*ranked_indices.tolist(), 0])
    surface = CostSurface(data, logit_index, [term_indices[index] for index in axis_indices])
    intercept_label = "intercept, with centered features" if surface.is_centered else "intercept"
    x_label, y_label = (
        f"θ of {truncate_label(names[index], 34)}" if index else intercept_label
        for index in axis_indices
    )
    axes = builder.add_axes(x_label, y_label)
    axes.grid(False)
    axes.locator_params(nbins=6)

    x, y = _build_grid(surface).T
    costs = np.array(
        [
            surface.compute_cost(np.column_stack([x, np.full(GRID_STEP_COUNT, y_value)]))
            for y_value in y
        ]
    )
    # Quadratically spaced levels give evenly spaced contours where J is approximately quadratic.
    levels = costs.min() + max(np.ptp(costs), 1e-9) * np.linspace(0, 1, CONTOUR_COUNT + 1) ** 2
    colormap = theme.sequential_colormap.reversed()
    contours = axes.contourf(
        x, y, costs, levels, cmap=colormap, norm=BoundaryNorm(levels, colormap.N), alpha=0.6
    )
    axes.contour(x, y, costs, levels[1:-1], colors=theme.palette[0], linewidths=0.5, linestyles="-")
    builder.figure.colorbar(contours, label="cost J", format="{x:.3g}", ticks=levels[::2].tolist())

    overlays: dict[str, tuple[FloatArray, dict[str, Any]]] = {
        "path": (surface.path, {"color": theme.palette[1], "marker": "o", "ms": 3.5, "lw": 1.5}),
        "start": (surface.path[:1], {"color": theme.foreground, "marker": "s", "ms": 6, "ls": ""}),
        "end": (surface.path[-1:], theme.highlight_style),
    }
    for name, (points, style) in overlays.items():
        if name == "end" or len(surface.path) > 1:
            axes.plot(*points.T, gid=name, **style)
            builder.add_legend_entry(name, **style)
    builder.finalize_figure("Cost surface", _build_notes(data, logit_index))


def _build_notes(data: PlotData, logit_index: int) -> list[str]:
    """Return the subtitle notes, which say what the surface includes."""
    assert data.sample
    model, notes = data.model, [truncate_label(data.reference)]
    if model.link != "binary":
        notes.append(f"class {truncate_label(model.logit_classes[logit_index], 16)}")
    notes.append(f"J from {data.sample.format_caption(data.metadata['rows'])}")
    if model.active_mask.sum() > 2:
        notes.append("other terms as fitted")
    if data.report["options"]["firth"]:
        notes.append("without the curvature of Firth's penalty")
    return notes


def _compute_term_importances(
    data: PlotData, logit_index: int, term_indices: list[int]
) -> FloatArray:
    """Return the standard deviation of each term's contribution to the logit.

    |θ| alone would favor rare levels, along which J is almost flat.
    """
    assert data.sample
    slopes = data.model.theta[logit_index, term_indices] / data.model.encoding.scales[term_indices]
    values = np.array([data.sample.compute_term_values(term) for term in term_indices])
    return np.asarray(np.abs(slopes) * values.std(axis=1))


def _build_grid(surface: CostSurface) -> FloatArray:
    """Return (steps, 2) axis coordinates that cover the solver's path and surround its end."""
    end = surface.path[-1]
    radius = np.abs(surface.path - end).max(axis=0) * surface.scales
    radius = np.maximum(radius, max(radius.max() / 2, MIN_RADIUS)) / surface.scales
    low = np.minimum(surface.path.min(axis=0) - radius / 5, end - radius * 0.7)
    high = np.maximum(surface.path.max(axis=0) + radius / 5, end + radius * 0.7)
    return np.linspace(low, high, GRID_STEP_COUNT)
