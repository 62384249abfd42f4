"""Data computed from the training rows and saved with a version, which can outlive its dataset.

This covers the size-bounded plot artifacts, the kurtosis of each number feature, and the row count
of each level and word. The plot sample contains users' rows, so it stores only numbers, level codes
and logits, never text or pixels.
"""

from typing import Any

import numpy as np

from service.glm.arrays import FloatArray, IntArray
from service.glm.partitions import add_elementwise
from service.glm.solvers.state import MAX_SNAPSHOT_VALUES
from service.model.model import Model, rank_terms
from service.model.scorer import Scorer
from service.preprocessing.design_matrix import LabeledBatch
from service.preprocessing.encoding import Encoding
from service.preprocessing.feature import Feature
from service.preprocessing.text import TokenCounts
from service.training.data import TrainingData
from service.training.fit import FitResult

MAX_PLOT_SAMPLE_ROWS = 1000
MAX_NUMBER_COLUMNS = 64
MAX_CATEGORY_COLUMNS = 32
MAX_PLOT_SAMPLE_CELLS = 30_000
# Scoring the sample reads all terms, including those not stored, so wide models get fewer rows.
MAX_SCORED_CELLS, MIN_SCORED_ROWS = 2_000_000, 200
MAX_COST_SURFACE_VALUES = 2000


def select_plot_sample_rows(model: Model, row_count: int, seed: int) -> IntArray:
    """Return the sorted indices of a size-bounded random sample of `range(row_count)`."""
    column_count = len(_select_number_columns(model)) + len(
        model.layout.categories[:MAX_CATEGORY_COLUMNS]
    )
    sample_size = min(
        row_count,
        MAX_PLOT_SAMPLE_ROWS,
        MAX_PLOT_SAMPLE_CELLS // (column_count + len(model.theta)),
        max(MAX_SCORED_CELLS // model.layout.dense_term_count, MIN_SCORED_ROWS),
    )
    return np.sort(np.random.default_rng(seed).choice(row_count, sample_size, replace=False))


def build_plot_artifacts(fit: FitResult, sample: LabeledBatch) -> dict[str, Any]:
    """Return the plot artifacts by name. Every θ is for standardized terms, as in the model."""
    return {
        "sample": _build_sample_artifact(fit, sample),
        "descent": _build_theta_snapshots(fit) | _build_cost_surface_data(fit),
    }


def _build_sample_artifact(fit: FitResult, sample: LabeledBatch) -> dict[str, Any]:
    """Return the inputs, logits, labels and weights of `sample` as JSON-compatible lists.

    The inputs are only the columns from `_select_number_columns` and the first
    MAX_CATEGORY_COLUMNS categories.
    """
    inputs, number_columns = sample.inputs, _select_number_columns(fit.model)
    numbers: Any = inputs.numbers[number_columns]
    return {
        "number_columns": number_columns.tolist(),
        "numbers": (numbers.toarray() if inputs.is_sparse else numbers).tolist(),
        "codes": inputs.codes[:MAX_CATEGORY_COLUMNS].tolist(),
        "logits": Scorer(fit.model).compute_logits(inputs).tolist(),
        "labels": sample.labels.tolist(),
        "weights": sample.sample_weight.tolist(),
        "class_weights": fit.class_weights.tolist(),
    }


def _select_number_columns(model: Model) -> IntArray:
    """Return the `layout.numbers` indices of the numbers and dates with the largest |θ|."""
    column_count = len(model.layout.get_features("number")) + len(model.layout.get_features("date"))
    return np.sort(rank_terms(model.theta[:, 1 : 1 + column_count], MAX_NUMBER_COLUMNS))


def _build_theta_snapshots(fit: FitResult) -> dict[str, Any]:
    """Return a bounded list of `iterations`, and the (logits, terms) `theta` at each.

    The last iteration is omitted, since its θ is in the model.
    """
    longest_state = max(fit.solver_states, key=lambda state: state.iteration_count)
    available_iterations = [
        iteration
        for iteration in longest_state.snapshots
        if iteration < longest_state.iteration_count
    ]
    snapshot_count = min(len(available_iterations), MAX_SNAPSHOT_VALUES // fit.model.theta.size)
    iterations = [
        available_iterations[round(index)]
        for index in np.linspace(0, len(available_iterations) - 1, snapshot_count)
    ]

    def get_theta(iteration: int) -> FloatArray:
        # A classifier without a snapshot at `iteration` had already stopped.
        classifier_thetas = [
            objective.center_theta(state.snapshots.get(iteration, state.iterate.theta))
            for objective, state in zip(fit.objectives, fit.solver_states, strict=True)
        ]
        return _expand_to_all_terms(fit.model, classifier_thetas)

    return {
        "iterations": iterations,
        "theta": [get_theta(iteration).tolist() for iteration in iterations],
    }


def _build_cost_surface_data(fit: FitResult) -> dict[str, Any]:
    """Return the L2 and L1 strengths and the final gradient, as (logits, terms) lists.

    Each is truncated to its first terms, so that it has at most MAX_COST_SURFACE_VALUES values.
    """
    vectors = {
        "ridge": [objective.l2_strength for objective in fit.objectives],
        "lasso": [objective.l1_strength for objective in fit.objectives],
        "gradient": [state.iterate.gradient for state in fit.solver_states],
    }
    term_count = MAX_COST_SURFACE_VALUES // len(fit.model.theta)
    return {
        name: _expand_to_all_terms(fit.model, classifier_vectors)[:, :term_count].tolist()
        for name, classifier_vectors in vectors.items()
    }


def _expand_to_all_terms(model: Model, classifier_vectors: list[FloatArray]) -> FloatArray:
    """Return a (logit_count, term_count) array with 0 for the inactive terms.

    `classifier_vectors` has one flat vector per objective, with values for the active terms only.
    """
    expanded = np.zeros_like(model.theta)
    expanded[:, model.active_mask] = np.concatenate(classifier_vectors).reshape(len(expanded), -1)
    return expanded


@np.errstate(all="ignore")
def estimate_kurtoses(encoding: Encoding, sample: LabeledBatch, row_count: int) -> dict[str, float]:
    """Estimate E[(x − mean)⁴] / variance² of each number feature, by name.

    The estimate uses `sample`, and the feature's min and max over all `row_count` training rows.
    Kurtosis determines how much a feature's standard deviation varies between samples.
    """
    features = encoding.layout.get_features("number")
    terms = slice(1, 1 + len(features))
    means, scales = encoding.means[terms, None], encoding.scales[terms, None]
    numbers: Any = sample.inputs.numbers[: len(features)]
    if sample.inputs.is_sparse:
        # Centering would densify the matrix, and a sparse column's mean is relatively small.
        fourth_moments = numbers.multiply(1 / scales).power(4).mean(axis=1)
    else:
        squares = np.square((numbers - means) / scales)
        fourth_moments = np.nansum(squares * squares, axis=1) / squares.shape[1]
    # The sample may lack the extreme rows, each of which adds z⁴ / n.
    extremes = np.array([[feature.min, feature.max] for feature in features], float).reshape(-1, 2)
    extreme_moments = np.nansum(((extremes - means) / scales) ** 4, axis=1) / row_count
    kurtoses = np.maximum(fourth_moments, extreme_moments).clip(1, row_count).round(1)
    return dict(zip((feature.name for feature in features), kurtoses.tolist(), strict=True))


def add_row_counts(model: Model, data: TrainingData) -> Model:
    """Return `model` with the unweighted number of rows in `data` for each level and word."""
    categories, texts = model.layout.get_features("category"), model.layout.texts
    if not categories and not texts:
        return model

    def count_rows(batch: LabeledBatch) -> list[IntArray]:
        # The weekdays and months of dates follow the categories in `codes`.
        return [
            *map(_count_levels, categories, batch.inputs.codes, strict=False),
            *map(_count_words, texts, batch.inputs.token_counts, strict=True),
        ]

    return model.with_row_counts(
        (*categories, *texts), data.partitions.sum(count_rows, add_elementwise)
    )


def _count_levels(feature: Feature, codes: IntArray) -> IntArray:
    """Return the number of rows with each level of `feature`."""
    return np.bincount(codes, minlength=len(feature.levels))[: len(feature.levels)]


def _count_words(feature: Feature, token_counts: TokenCounts) -> IntArray:
    """Return the number of rows that contain each vocabulary word of `feature`."""
    row_counts = np.bincount(token_counts.counts.indices, minlength=len(token_counts.tokens))
    counts_by_word = dict(zip(token_counts.tokens, row_counts.tolist(), strict=True))
    return np.array([counts_by_word.get(word, 0) for word in feature.levels], np.intp)
