"""Compute the statistics for a version's summary, which must outlive its training dataset."""

import math
from typing import Any

import numpy as np
from scipy.special import chdtrc

from service.glm import statistics as glm_statistics
from service.glm.arrays import FloatArray
from service.glm.firth import FirthObjective
from service.glm.metrics import MetricsAccumulator
from service.glm.profile_likelihood import compute_profiles
from service.model.summary import EMPTY_STATISTICS, LIKELIHOOD_STATISTIC_KEYS, NORMAL_QUANTILE
from service.training.data import TrainingData
from service.training.fit import FitResult
from service.training.options import TrainingOptions

SAMPLING_REASON = (
    "Sampling weights define no likelihood, so AIC, BIC and the likelihood-ratio test do not "
    "apply. If the weights count rows, train with weight_type frequency."
)
PROFILE_FAILURE_REASON = (
    "The profile likelihood could not be maximized for the intervals and p-values that are null. "
    "Remove extreme values, or use fewer terms."
)


def build_statistics_artifact(
    fit: FitResult, options: TrainingOptions, data: TrainingData, metrics: MetricsAccumulator
) -> dict[str, Any]:
    """Return the `statistics` artifact, in the format that `model/summary.py` reads."""
    is_sampling = _has_sampling_weights(options, data)
    reason = _get_no_inference_reason(fit, options, is_sampling=is_sampling)
    statistics = EMPTY_STATISTICS | {"rows": metrics.row_count, "reason": reason}
    statistics |= _compute_fit_statistics(
        fit, options, metrics, has_inference=not reason, is_sampling=is_sampling
    )
    if reason:
        return statistics
    contrasts = _build_contrast_matrix(fit)
    standard_errors = [
        glm_statistics.compute_standard_errors(
            objective, iterate.theta, contrasts, sandwich=is_sampling
        )
        for objective, iterate in fit.estimates
    ]
    statistics |= {
        "std_errors": _convert_to_lists(np.vstack(standard_errors)),
        "std_error_method": "sandwich" if is_sampling else "information",
        "interval_method": "wald",
        "reason": SAMPLING_REASON if is_sampling else None,
    }
    return statistics | _compute_profile_statistics(fit, contrasts) if options.firth else statistics


def _has_sampling_weights(options: TrainingOptions, data: TrainingData) -> bool:
    """Return whether the fit used sampling weights rather than frequency weights or none."""
    if options.weight is None or options.weight_type:
        return options.weight_type == "sampling"
    # A job queued by an earlier release has `weight` but no `weight_type`.
    return not data.has_integer_weights


def _get_no_inference_reason(
    fit: FitResult, options: TrainingOptions, *, is_sampling: bool
) -> str | None:
    """Return why standard errors are not valid for `fit`, or None if they are."""
    if fit.hyperparameters.lambda_ > 0:
        return (
            "A penalty shrinks the estimates, so standard errors, p-values and AIC do not apply. "
            "Train with lambda 0, or with firth."
        )
    if options.class_weight is not None:
        return (
            "Class weights change the likelihood, so standard errors, p-values and AIC do not "
            "apply. Train without class_weight."
        )
    if options.firth and is_sampling:
        return (
            "Sampling weights define no likelihood to profile, so Firth's fit has no standard "
            "errors, p-values or AIC. Train with lambda 0 and without firth for sandwich errors, "
            "or with weight_type frequency if the weights count rows."
        )
    if not options.max_iterations or not fit.is_near_optimum:
        return "The fit is too far from the optimum for standard errors. Use solver auto."
    return None


def _compute_fit_statistics(
    fit: FitResult,
    options: TrainingOptions,
    metrics: MetricsAccumulator,
    *,
    has_inference: bool,
    is_sampling: bool,
) -> dict[str, Any]:
    """Return the deviances, information criteria and likelihood-ratio test.

    For one-vs-all, the values are sums over the classifiers, which are also listed individually.
    """
    # Sampling weights are normalized to a mean of 1.
    total_weight = float(metrics.row_count) if is_sampling else metrics.total_weight
    scale = total_weight / metrics.total_weight
    class_totals = scale * metrics.class_totals
    classifier_fits = [(class_totals, total_weight * metrics.compute_log_loss())]
    if metrics.link == "one_vs_all":
        losses = [scale * loss for loss in metrics.get_classifier_losses()]
        classifier_fits = list(
            zip(np.column_stack([total_weight - class_totals, class_totals]), losses, strict=True)
        )
    additive_statistics = [
        _compute_additive_statistics(
            *classifier_fit,
            int(fit.model.active_mask.sum()),
            state.iterate.cost if options.firth else None,
        )
        for classifier_fit, state in zip(classifier_fits, fit.solver_states, strict=True)
    ]
    undefined_statistics = dict.fromkeys(LIKELIHOOD_STATISTIC_KEYS if is_sampling else ())

    def describe_fit(values: list[float]) -> dict[str, Any]:
        return (
            _derive_fit_statistics(values, total_weight, has_inference=has_inference)
            | undefined_statistics
        )

    statistics = describe_fit(np.sum(additive_statistics, axis=0).tolist())
    if len(classifier_fits) > 1:
        statistics["likelihood_ratio"] = None
        statistics["classifiers"] = [
            {"class": label, **describe_fit(values)}
            for label, values in zip(fit.model.classes, additive_statistics, strict=True)
        ]
    return statistics


def _compute_additive_statistics(
    class_totals: FloatArray, loss: float, term_count: int, firth_cost: float | None
) -> list[float]:
    """Return one classifier's statistics that can be summed over one-vs-all classifiers.

    They are [deviance, null deviance, likelihood ratio, parameter count, intercept count]. `loss`
    is the total log loss, and `firth_cost` is the final J of a Firth fit, or else None.
    """
    deviance, null_deviance = 2 * loss, glm_statistics.compute_null_deviance(class_totals)
    likelihood_ratio = null_deviance - deviance
    if firth_cost is not None:
        likelihood_ratio = (
            2
            * float(class_totals.sum())
            * (glm_statistics.compute_firth_null_cost(class_totals, term_count) - firth_cost)
        )
    intercept_count = len(class_totals) - 1
    return [
        deviance,
        null_deviance,
        likelihood_ratio,
        intercept_count * term_count,
        intercept_count,
    ]


def _derive_fit_statistics(
    additive_statistics: list[float], total_weight: float, *, has_inference: bool
) -> dict[str, Any]:
    """Derive degrees of freedom, AIC, BIC and the p-value from `additive_statistics`.

    That list is from `_compute_additive_statistics`. Without `has_inference`, all values but the
    deviances and `null_df` are None.
    """
    deviance, null_deviance, likelihood_ratio, parameter_count, intercept_count = (
        additive_statistics
    )
    slope_count = round(parameter_count - intercept_count)
    test = {
        "statistic": likelihood_ratio,
        "df": slope_count,
        "p_value": glm_statistics.compute_likelihood_ratio_p_value(likelihood_ratio, slope_count),
    }
    inference_statistics = {
        "residual_df": intercept_count * total_weight - parameter_count,
        "aic": deviance + 2 * parameter_count,
        "bic": deviance + math.log(total_weight) * parameter_count,
        "likelihood_ratio": test if slope_count else None,
    }
    return {
        "deviance": deviance,
        "null_deviance": null_deviance,
        "null_df": intercept_count * (total_weight - 1),
        **(inference_statistics if has_inference else dict.fromkeys(inference_statistics)),
    }


def _build_contrast_matrix(fit: FitResult) -> FloatArray:
    """Return the matrix that maps one logit's θ in `fit.estimates` to the reported estimates."""
    model = fit.model
    scaler = model.encoding.scaler.select_terms(model.active_mask)
    vectors = np.eye(model.active_mask.sum())
    if fit.basis:
        vectors = fit.basis.to_standardized(vectors)
    indices = np.searchsorted(np.flatnonzero(model.active_mask), model.active_term_indices)
    return scaler.unstandardize_theta(vectors).T[indices]


def _compute_profile_statistics(fit: FitResult, contrasts: FloatArray) -> dict[str, Any]:
    """Return profile-likelihood confidence intervals and p-values for a Firth fit.

    `contrasts` is the result of `_build_contrast_matrix`.
    """
    profiles = [
        compute_profiles(
            objective, iterate, contrasts, NORMAL_QUANTILE, has_extreme_values=bool(fit.basis)
        )
        for objective, iterate in fit.estimates
        if isinstance(objective, FirthObjective)
    ]
    lower_bounds, upper_bounds, chi_squares, is_approximate = map(
        np.array, zip(*profiles, strict=True)
    )
    has_failed = np.isnan(lower_bounds + upper_bounds + chi_squares).any()
    return {
        "ci_lows": _convert_to_lists(lower_bounds),
        "ci_highs": _convert_to_lists(upper_bounds),
        "p_values": _convert_to_lists(chdtrc(1, chi_squares)),
        "interval_method": "approximate_profile" if is_approximate.any() else "profile",
        "reason": PROFILE_FAILURE_REASON if has_failed else None,
    }


def _convert_to_lists(values: FloatArray) -> list[list[float | None]]:
    """Convert a matrix to nested lists, with None for non-finite values."""
    return [[value if math.isfinite(value) else None for value in row] for row in values.tolist()]
