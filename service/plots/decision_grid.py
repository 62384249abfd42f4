"""Evaluation of a model over a grid of one or two features, with the others at their means."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander

from service.glm.arrays import FloatArray, IntArray
from service.glm.link import Predictions
from service.model.model import Model
from service.model.scorer import Scorer
from service.plots.catalog import PlotRequest, select_axis_indices
from service.plots.data import TrainingSample
from service.preprocessing.feature import Feature
from service.preprocessing.inputs import FeatureArrays

MAX_GRID_STEPS, MAX_GRID_LOGITS = 181, 2_000_000
# With this many rows per distinct value, most points would overlap without jitter.
MIN_ROWS_PER_VALUE_FOR_JITTER = 15
MAX_AXIS_LEVELS = 8
# Logits are clipped to this, so that interpolation cannot overflow.
MAX_ABS_LOGIT = 1e200
# The axes are scaled by each factor in turn, until no class covers more than the maximum fraction.
ZOOM_FACTORS, MAX_CLASS_AREA_FRACTION = 2.0 ** np.r_[0:24, -1:-12:-1], 0.9


@dataclass(frozen=True, eq=False)
class AxisRange:
    """The range of one feature on a plot axis. Categorical levels are at 0, 1, 2, and so on."""

    feature_name: str
    column_index: int  # into the layout's `numbers`, or its `categories` if `level_codes` is set
    low: float
    high: float
    sample_coordinates: FloatArray | None  # NaN for a missing value or a level that is not shown
    level_codes: IntArray | None = None
    is_date: bool = False
    is_jittered: bool = False

    def build_grid(self, step_count: int) -> FloatArray:
        """Return `step_count` evenly spaced coordinates from `low` to `high`."""
        return np.linspace(self.low, self.high, step_count)

    def compute_knots(self, degree: int, step_count: int) -> tuple[FloatArray, FloatArray]:
        """Return the feature values to score (the knots), and their interpolation weights.

        The weights have shape (step_count, knots), and map logits at the knots to logits on the
        grid. A logit is a polynomial of `degree` in a numeric feature, so `degree` + 1 knots
        determine it exactly. The knots of a categorical feature are its `level_codes`.
        """
        if self.level_codes is not None:
            nearest_levels = np.clip(
                self.build_grid(step_count).round().astype(int), 0, len(self.level_codes) - 1
            )
            return self.level_codes.astype(float), np.eye(len(self.level_codes))[nearest_levels]
        knots = chebpts2(degree + 1)
        weights = chebvander(np.linspace(-1, 1, step_count), degree) @ np.linalg.inv(
            chebvander(knots, degree)
        )
        return self.low + (knots + 1) / 2 * (self.high - self.low), weights


def compute_grid_logits(
    scorer: Scorer, model: Model, axis_ranges: list[AxisRange], step_count: int = MAX_GRID_STEPS
) -> FloatArray:
    """Return the logits on the grid, with shape (θ rows, x steps) or (θ rows, y steps, x steps).

    Only a few points are scored and the rest are interpolated, so wide models stay cheap. The grid
    has at most `step_count` steps per axis.
    """
    layout = model.layout
    step_count = min(step_count, math.isqrt(MAX_GRID_LOGITS // len(model.theta)))
    knots, weights = zip(
        *(axis_range.compute_knots(layout.degree, step_count) for axis_range in axis_ranges),
        strict=True,
    )
    mesh = np.meshgrid(*knots)
    unknown_codes = np.array([feature.unknown_code for feature in layout.categories], dtype=int)
    numbers = np.tile(model.encoding.fill_values[:, None], mesh[0].size)
    codes = np.tile(unknown_codes[:, None], mesh[0].size)
    for axis_range, values in zip(axis_ranges, mesh, strict=True):
        (numbers if axis_range.level_codes is None else codes)[axis_range.column_index] = (
            values.ravel()
        )
    knot_logits = np.clip(
        scorer.compute_logits(FeatureArrays(numbers, codes)), -MAX_ABS_LOGIT, MAX_ABS_LOGIT
    )
    x_interpolated: FloatArray = knot_logits.reshape(-1, *mesh[0].shape) @ weights[0].T
    return weights[1] @ x_interpolated if len(axis_ranges) == 2 else x_interpolated


def select_axis_ranges(
    request: PlotRequest, model: Model, sample: TrainingSample | None
) -> list[AxisRange]:
    """Return the requested axes. By default, prefer influential numeric features to categories.

    The list is empty if the model has only text and image features.
    """
    layout = model.layout
    numeric_features = layout.get_features("number") + layout.get_features("date")
    features = numeric_features + layout.get_features("category")
    if not features:
        return []
    logit_indices = request.select_class_indices(model.classes) if len(model.theta) > 1 else [0]
    magnitudes = np.abs(model.theta[logit_indices]).max(axis=0)
    level_ranges = layout.level_term_ranges[: len(features) - len(numeric_features)]
    category_importances = np.array(
        [magnitudes[terms] @ model.encoding.means[terms] for terms in level_ranges]
    )
    preferred_indices = _rank_numeric_features(magnitudes[1 : 1 + len(numeric_features)], sample)
    preferred_indices += (
        len(numeric_features) + np.argsort(-category_importances, kind="stable")
    ).tolist()
    axis_ranges = [
        _build_numeric_range(model, sample, features[index], index)
        if index < len(numeric_features)
        else _build_categorical_range(model, sample, index - len(numeric_features))
        for index in select_axis_indices(
            request, [feature.name for feature in features], preferred_indices
        )
    ]
    has_training_statistics = (
        sample or model.encoding.means[1:].any() or (model.encoding.scales != 1).any()
    )
    return axis_ranges if has_training_statistics else _zoom_to_boundary(model, axis_ranges)


def _rank_numeric_features(magnitudes: FloatArray, sample: TrainingSample | None) -> list[int]:
    """Return the indices of the three numeric features with the largest coefficient `magnitudes`.

    Features are discounted by their correlation with the top one, because two collinear axes are
    uninformative.
    """
    importances = magnitudes.copy()
    if (
        sample
        and importances.size
        and (top_values := sample.compute_term_values(1 + int(magnitudes.argmax()))) is not None
    ):
        for column_index in sample.numbers.keys() - {int(magnitudes.argmax())}:
            correlation = np.corrcoef(
                top_values, np.asarray(sample.compute_term_values(1 + column_index))
            )[0, 1]
            importances[column_index] *= 1 - np.nan_to_num(correlation, nan=1) ** 2
    return np.argsort(-importances, kind="stable")[:3].tolist()  # type: ignore[no-any-return]


def _build_numeric_range(
    model: Model, sample: TrainingSample | None, feature: Feature, column_index: int
) -> AxisRange:
    """Return an axis that spans the sample, or else the mean ± 3 standard deviations."""
    coordinates = sample.numbers.get(column_index) if sample else None
    mean = model.encoding.fill_values[column_index]
    standard_deviation = model.encoding.scales[1 + column_index]
    radius = max(3 * standard_deviation, abs(mean) * 1e-9)
    low, high, jitter_scale = mean - radius, mean + radius, 0.0
    if (
        coordinates is not None
        and len(unique_values := np.unique(coordinates[~np.isnan(coordinates)])) > 1
    ):
        if len(coordinates) >= MIN_ROWS_PER_VALUE_FOR_JITTER * len(unique_values):
            jitter_scale = np.diff(unique_values).min()
            coordinates = coordinates + jitter_scale * _generate_jitter(
                column_index, len(coordinates)
            )
        margin = max(np.ptp(unique_values) / 20, jitter_scale / 2)
        low, high = unique_values[0] - margin, unique_values[-1] + margin
    return AxisRange(
        feature.name,
        column_index,
        low=low,
        high=high,
        sample_coordinates=coordinates,
        is_date=feature.type == "date",
        is_jittered=jitter_scale > 0,
    )


def _generate_jitter(seed: int, row_count: int) -> FloatArray:
    """Return reproducible uniform offsets in [-0.3, 0.3)."""
    return np.random.default_rng(seed).uniform(-0.3, 0.3, row_count)


def _build_categorical_range(
    model: Model, sample: TrainingSample | None, column_index: int
) -> AxisRange:
    """Return an axis with the MAX_AXIS_LEVELS most frequent levels of a categorical feature."""
    feature = model.layout.categories[column_index]
    level_fractions = model.encoding.means[model.layout.level_term_ranges[column_index]]
    codes = np.sort(np.argsort(-level_fractions, kind="stable")[:MAX_AXIS_LEVELS])
    coordinates = None
    if sample and column_index in sample.codes:
        coordinates_by_code = np.full(feature.unknown_code + 1, np.nan)
        coordinates_by_code[codes] = np.arange(len(codes))
        coordinates = coordinates_by_code[sample.codes[column_index]] + _generate_jitter(
            len(model.layout.numbers) + column_index, len(sample.labels)
        )
    return AxisRange(
        feature.name,
        column_index,
        low=-0.5,
        high=len(codes) - 0.5,
        sample_coordinates=coordinates,
        level_codes=codes,
    )


def _zoom_to_boundary(model: Model, axis_ranges: list[AxisRange]) -> list[AxisRange]:
    """Rescale the axes around 0 until they include the decision boundary.

    This is for a model that was not trained, and so has no statistics to derive a range from.
    """
    scorer = Scorer(model)

    def scale_ranges(zoom: float) -> list[AxisRange]:
        return [
            replace(axis_range, low=-zoom * unit, high=zoom * unit)
            for axis_range, unit in units.items()
        ]

    slopes = np.abs(model.theta).max(axis=0) * (model.layout.degree == 1)
    units = {
        axis_range: float(np.clip(1 / (slopes[1 + axis_range.column_index] or 1), 1e-9, 1e9))
        for axis_range in axis_ranges
    }
    for zoom in ZOOM_FACTORS:
        logits = compute_grid_logits(scorer, model, scale_ranges(zoom), step_count=21).reshape(
            len(model.theta), -1
        )
        labels = Predictions.from_logits(logits, model.link, model.threshold).class_indices
        if np.bincount(labels).max() <= MAX_CLASS_AREA_FRACTION * len(labels):
            return scale_ranges(zoom * (1.5 if len(axis_ranges) == 2 else 4))
    return axis_ranges
