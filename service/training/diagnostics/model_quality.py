"""Detect overfitting, underfitting and target leakage. Warnings require clear evidence."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from service.errors import ApiWarning, format_values, pluralize
from service.glm.arrays import FloatArray, IntArray
from service.glm.link import compute_probabilities
from service.glm.metrics import MetricsAccumulator
from service.glm.statistics import compute_null_deviance
from service.model.model import Model, rank_terms
from service.model.scorer import Scorer
from service.preprocessing.design_matrix import LabeledBatch
from service.training.data import TrainingData
from service.training.fit import FitResult
from service.training.plan import TrainingPlan

MIN_DIAGNOSIS_ROWS = 30
# Overfitting: the held-out log loss exceeds the training log loss by this ratio and difference.
OVERFIT_LOSS_RATIO, OVERFIT_LOSS_DIFFERENCE = 1.5, 0.1
# Underfitting: the training log loss exceeds this fraction of the baseline's.
UNDERFIT_LOSS_FRACTION = 0.97
MAX_UNDERFIT_AUC = 0.6

SIGNIFICANCE_LEVEL = 1e-3
MAX_RESIDUAL_TEST_FEATURES, MAX_RESIDUAL_TEST_CLASSES = 30, 5
SINGLE_FEATURE_BIN_COUNT, FEATURE_PAIR_BIN_COUNT = 8, 3
HIGH_MISSING_RATE = 0.5

# Leakage: sorted by the column, the label changes at most this fraction as often as in random
# order.
MAX_LABEL_CHANGE_FRACTION = 0.02
MIN_LABEL_CHANGES = 20
# Thresholds on a number must also eliminate this fraction of the baseline's errors.
MIN_ERROR_REDUCTION = 0.8
# A number with at most this many distinct values is treated as categorical.
MAX_DISCRETE_VALUES = 10
# A leaking column gets a large coefficient, so only the numbers with the largest |θ| are tested.
MAX_LEAKAGE_FEATURES = 200


def get_model_quality_warnings(
    plan: TrainingPlan,
    fit: FitResult,
    data: TrainingData,
    training_metrics: MetricsAccumulator,
    validation_metrics: MetricsAccumulator | None,
) -> Iterator[ApiWarning]:
    """Yield the warnings `underfit`, `overfit` and `leakage` that apply to `fit`."""
    loss = training_metrics.compute_log_loss()
    null_deviance = compute_null_deviance(training_metrics.class_totals)
    baseline_loss = null_deviance / (2 * training_metrics.total_weight)
    # Class weights shift the probabilities by design, so a weighted fit must also have a low AUC.
    is_weak = loss > UNDERFIT_LOSS_FRACTION * baseline_loss and (
        plan.options.class_weight is None
        or (training_metrics.compute_auc() or 1) < MAX_UNDERFIT_AUC
    )
    if is_weak and fit.is_near_optimum and training_metrics.row_count >= MIN_DIAGNOSIS_ROWS:
        has_extreme_values = any(warning.code == "extreme_values" for warning in plan.warnings)
        advice = (
            "Resolve the warning about extreme values first."
            if has_extreme_values
            else get_underfit_advice(fit, data.draw_sample(with_texts=True))
        )
        yield ApiWarning(
            "underfit",
            f"The training log loss, {loss:.3f}, is close to the baseline of {baseline_loss:.3f} "
            f"from predicting the class frequencies. {advice}",
        )
    elif validation_metrics and _is_overfit(loss, validation_metrics, baseline_loss):
        yield ApiWarning(
            "overfit",
            f"The log loss is {loss:.3f} on the training rows but "
            f"{validation_metrics.compute_log_loss():.3f} on held-out rows. Raise lambda (auto "
            "searches it), use fewer terms, or add rows.",
        )
    if loss < baseline_loss / 2 and (
        leaking_features := find_leaking_features(fit.model, data.sample)
    ):
        yield ApiWarning(
            "leakage",
            f"{format_values(leaking_features)} alone determines the label, which suggests target "
            "leakage. If it is known only after the outcome, exclude it, because the model "
            "will not work on new rows.",
        )


def _is_overfit(
    training_loss: float, validation_metrics: MetricsAccumulator, baseline_loss: float
) -> bool:
    """Return whether the validation loss is substantially higher than `training_loss`.

    Their ratio must exceed OVERFIT_LOSS_RATIO, and their difference OVERFIT_LOSS_DIFFERENCE. In
    addition, either the difference must exceed two standard errors, or the validation loss must
    exceed `baseline_loss` on at least MIN_DIAGNOSIS_ROWS rows.
    """
    loss = validation_metrics.compute_log_loss()
    is_worse = loss > max(
        OVERFIT_LOSS_RATIO * training_loss, training_loss + OVERFIT_LOSS_DIFFERENCE
    )
    is_significant = loss - training_loss > 2 * validation_metrics.compute_log_loss_standard_error(
        validation_metrics.row_count
    )
    return is_worse and (
        is_significant
        or (loss > baseline_loss and validation_metrics.row_count >= MIN_DIAGNOSIS_ROWS)
    )


def get_underfit_advice(fit: FitResult, sample: LabeledBatch) -> str:
    """Return the likely cause of underfitting and its remedy, using score tests on `sample`."""
    if _is_over_regularized(fit):
        return "The penalty suppresses a significant effect. Lower lambda, or set it to auto."
    if _has_structured_residuals(fit, sample):
        return (
            "The label has a nonlinear dependence on the number features. Raise polynomial_degree."
        )
    missing_rates = fit.model.encoding.missing_rates.values()
    if mostly_missing_count := sum(rate > HIGH_MISSING_RATE for rate in missing_rates):
        return (
            f"Most values are missing in {pluralize(mostly_missing_count, 'feature')}. Check the "
            "table."
        )
    return (
        "The features have little relation to the label. Check that each label belongs to its "
        "row and that no column was lost, or add features."
    )


def _is_over_regularized(fit: FitResult) -> bool:
    """Return whether the unpenalized loss has a significant gradient at the optimum."""
    if not fit.hyperparameters.lambda_:
        return False
    model, total_weight = fit.model, fit.objectives[0].design.total_weight
    gradients = np.concatenate(
        [state.iterate.loss_gradient.gradient for state in fit.solver_states]
    )
    # A standardized number has a mean square of 1, and any other term at most its mean.
    mean_squares = model.encoding.means.copy()
    mean_squares[: 1 + model.layout.scaled_term_count] = 1
    baseline = compute_probabilities(Scorer(model).baseline[:, None], model.link)[
        -len(model.theta) :
    ]
    residual_variances = baseline * (1 - baseline) * fit.class_weights.max()
    variances = residual_variances * np.maximum(mean_squares, 1 / total_weight) / total_weight
    statistics = (
        np.square(gradients.reshape(len(model.theta), -1)) / variances[:, model.active_mask]
    )
    return bool(chdtrc(1, statistics.max()) * statistics.size < SIGNIFICANCE_LEVEL)


def _has_structured_residuals(fit: FitResult, sample: LabeledBatch) -> bool:
    """Return whether the residuals on `sample` depend significantly on the number features.

    The mean residual is tested in the quantile bins of each feature, and of each pair of features.
    """
    model = fit.model
    number_count = min(len(model.layout.get_features("number")), MAX_RESIDUAL_TEST_FEATURES)
    if not number_count or sample.inputs.is_sparse:
        return False
    # Dividing by the class weights undoes their effect on the probabilities.
    predicted = compute_probabilities(Scorer(model).compute_logits(sample.inputs), model.link)
    predicted /= fit.class_weights[:, None]
    predicted /= predicted.sum(axis=0)
    weights = sample.sample_weight
    is_class = sample.labels == np.arange(len(predicted))[:, None]
    residuals = (weights * (is_class - predicted))[-len(model.theta) :]
    variances = (np.square(weights) * predicted * (1 - predicted))[-len(model.theta) :]

    numbers = sample.inputs.numbers[:number_count]
    coarse_bins = [_assign_bins(values, FEATURE_PAIR_BIN_COUNT) for values in numbers]
    groupings = [_assign_bins(values, SINGLE_FEATURE_BIN_COUNT) for values in numbers]
    groupings += [
        first * FEATURE_PAIR_BIN_COUNT + second for first, second in combinations(coarse_bins, 2)
    ]
    p_values = [
        _compute_bin_p_value(bins, *class_moments)
        for class_moments in zip(residuals[:MAX_RESIDUAL_TEST_CLASSES], variances, strict=False)
        for bins in groupings
    ]
    return min(p_values) * len(p_values) < SIGNIFICANCE_LEVEL


def _assign_bins(values: FloatArray, bin_count: int) -> IntArray:
    """Return each value's quantile bin. Equal values share a bin, and NaN is in the last."""
    return np.sort(values).searchsorted(values) * bin_count // len(values)


def _compute_bin_p_value(bins: IntArray, residuals: FloatArray, variances: FloatArray) -> float:
    """Return a conservative χ² p-value for a mean residual of 0 in each bin.

    The arguments have one entry per row: its bin index, its residual and that residual's variance.
    """
    sums, sum_variances = np.bincount(bins, residuals), np.bincount(bins, variances)
    # One more row's variance keeps a bin with few expected events from dominating.
    sum_variances += np.square(residuals).max()
    return float(chdtrc(len(sums), (np.square(sums) / sum_variances).sum()))


def find_leaking_features(model: Model, sample: LabeledBatch) -> list[str]:
    """Return the names of the features that alone determine the label in `sample`.

    `sample` must be in dataset order, so that a date by which the table is sorted can be skipped.
    """
    # Shuffle, so that dataset order cannot make equal labels adjacent among tied values.
    order = np.random.default_rng(0).permutation(len(sample.labels))
    labels, inputs, layout = sample.labels[order], sample.inputs, model.layout
    expected_changes = int(np.count_nonzero(np.diff(labels)))
    if expected_changes < MIN_LABEL_CHANGES or inputs.is_sparse:
        return []
    number_theta = model.theta[:, 1 : 1 + len(layout.numbers)]
    tested_indices = np.sort(rank_terms(number_theta, MAX_LEAKAGE_FEATURES)).tolist()
    columns = [(layout.numbers[index], inputs.numbers[index]) for index in tested_indices]
    columns += zip(layout.categories, inputs.codes, strict=True)
    feature_indices = layout.source_feature_indices[
        [*tested_indices, *range(len(layout.numbers), len(layout.source_feature_indices))]
    ]
    sorted_dates = _find_sorted_dates(model, sample)
    leaking_features = []
    for (feature, values), feature_index in zip(columns, feature_indices, strict=False):
        sorted_labels = labels[np.argsort(values[order])]
        # The label may change between classes, and between levels if each has many rows.
        allowed_changes = (
            max(len(model.classes), min(len(feature.levels), expected_changes // 10)) - 1
        )
        excess_changes = np.count_nonzero(np.diff(sorted_labels)) - allowed_changes
        if (
            excess_changes > MAX_LABEL_CHANGE_FRACTION * expected_changes
            or feature_index in sorted_dates
        ):
            continue
        if feature.type == "category" or _can_separate_classes(values, sorted_labels):
            leaking_features.append(feature.name)
    return leaking_features


def _find_sorted_dates(model: Model, sample: LabeledBatch) -> set[int]:
    """Return the `layout.features` indices of the dates by which `sample` is sorted."""
    layout, first_date_index = model.layout, len(model.layout.get_features("number"))
    differences = np.diff(
        sample.inputs.numbers[
            first_date_index : first_date_index + len(layout.get_features("date"))
        ]
    )
    is_sorted = (differences >= 0).all(axis=1) | (differences <= 0).all(axis=1)
    return set(layout.source_feature_indices[first_date_index + np.flatnonzero(is_sorted)].tolist())


def _can_separate_classes(values: FloatArray, sorted_labels: IntArray) -> bool:
    """Return whether thresholds on `values` separate the classes, or `values` are discrete.

    `sorted_labels` has the labels in ascending order of `values`. The result is False for a time
    series, whose label also changes rarely, but in alternating runs.
    """
    if len(np.unique(values)) <= MAX_DISCRETE_VALUES:
        return True
    counts = np.bincount(sorted_labels)
    mean_ranks = np.bincount(sorted_labels, np.arange(len(sorted_labels))) / counts.clip(1)
    classes = mean_ranks.argsort()
    mismatch_count = np.count_nonzero(np.repeat(classes, counts[classes]) != sorted_labels)
    return bool(mismatch_count <= (1 - MIN_ERROR_REDUCTION) * (counts.sum() - counts.max()))
