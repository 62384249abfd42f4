"""Checks for truncated tables, corrupt labels and new leakage."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from service.registry.records import VersionRecord

MIN_ROW_FRACTION = 0.1
# A table of under SMALL_ROW_COUNT rows needs a larger fraction of the live version's.
SMALL_ROW_COUNT, MIN_SMALL_ROW_FRACTION = 100, 0.25
# A metric has regressed if it retains less than this fraction of the live version's gain over the
# baseline, and the drop exceeds STANDARD_ERROR_MULTIPLIER standard errors.
MIN_GAIN_FRACTION = 0.5
MIN_LOG_LOSS_GAIN_FRACTION = 0.25
STANDARD_ERROR_MULTIPLIER = 3.3
# The live version is scored on all new rows, so sampling noise seldom halves its gain there.
LIVE_STANDARD_ERROR_MULTIPLIER = 2.75


class Estimate(NamedTuple):
    """A statistic and its sampling variance."""

    value: float
    variance: float


def find_row_count_drop(new: VersionRecord, live: VersionRecord) -> Iterator[str]:
    """Yield a failure if `new` was trained on far fewer rows than `live`."""
    if not (new.row_count and new.profile and live.row_count and live.profile):
        return
    # With frequency weights, the sample is larger than the table.
    row_count = max(new.row_count, new.profile.sample_size)
    live_row_count = max(live.row_count, live.profile.sample_size)
    min_fraction = MIN_SMALL_ROW_FRACTION if row_count < SMALL_ROW_COUNT else MIN_ROW_FRACTION
    if row_count < min_fraction * live_row_count and new.row_count <= live.row_count:
        yield f"it has {row_count:,.0f} rows, against {live_row_count:,.0f} in {live.display_name}"


def find_quality_regressions(new: VersionRecord, live: VersionRecord) -> Iterator[str]:
    """Yield a failure for new leakage, a large metric regression, or mismatched labels."""
    if "leakage" in new.warning_codes and "leakage" not in live.warning_codes:
        yield f"it has a leakage warning, which {live.display_name} does not have"
    # Removing a leak is expected to lower the metrics.
    if "leakage" not in live.warning_codes or "leakage" in new.warning_codes:
        yield from _find_metric_regression(new, live)
        yield from _find_label_mismatch(new, live)


def _find_metric_regression(new: VersionRecord, live: VersionRecord) -> Iterator[str]:
    """Yield a failure if the AUC or the log loss lost most of its gain over the baseline."""
    auc, live_auc = _get_auc(new), _get_reference_auc(live)
    if auc and live_auc and _has_auc_regressed(auc, live_auc, STANDARD_ERROR_MULTIPLIER):
        yield f"its AUC is {auc.value:.3f}, against {live_auc.value:.3f} for {live.display_name}"
        return
    gain, live_gain = _get_log_loss_gain(new), _get_log_loss_gain(live)
    if gain is None or live_gain is None or live_gain <= 0 or "underfit" in live.warning_codes:
        return
    assert new.profile is not None
    # A calibrated model's log-likelihood ratio has a variance of about twice its mean. A few
    # confident errors add far more, which the measured standard error captures.
    variance = max(2 * live_gain / _get_sample_size(new), new.profile.log_loss_standard_error**2)
    variance += 2 * live_gain / _get_sample_size(live)
    limit = min(
        MIN_LOG_LOSS_GAIN_FRACTION * live_gain,
        live_gain - STANDARD_ERROR_MULTIPLIER * variance**0.5,
    )
    if gain < limit:
        yield (
            f"its log loss improves on the baseline's by {gain:.3f}, against {live_gain:.3f} for "
            f"{live.display_name}"
        )


def _find_label_mismatch(new: VersionRecord, live: VersionRecord) -> Iterator[str]:
    """Yield a failure if the live version's AUC on the new training rows is far below its own.

    An AUC significantly below 0.5 also fails, unless the live version's own is at most 0.5.
    """
    evaluation = new.profile and new.profile.live_evaluation
    if not evaluation or evaluation.version != live.version or evaluation.auc is None:
        return
    auc = _estimate_auc(evaluation.auc, evaluation.class_totals, evaluation.sample_size)
    live_auc = _get_reference_auc(live)
    is_inverted = 0.5 - auc.value > STANDARD_ERROR_MULTIPLIER * math.sqrt(auc.variance)
    # A version that was never better than the baseline is no evidence about the new labels.
    if live_auc is None:
        has_failed = is_inverted
    else:
        has_failed = _has_auc_regressed(auc, live_auc, LIVE_STANDARD_ERROR_MULTIPLIER)
        has_failed |= is_inverted and live_auc.value > 0.5
    if has_failed:
        yield (
            f"the AUC of {live.display_name} on the new rows is {auc.value:.3f} (baseline 0.5), "
            "so the labels may be inverted or misaligned"
        )


def _has_auc_regressed(auc: Estimate, reference: Estimate, multiplier: float) -> bool:
    """Return whether `auc` retains under MIN_GAIN_FRACTION of `reference`'s gain over 0.5.

    The drop must also exceed `multiplier` standard errors.
    """
    standard_error = math.sqrt(auc.variance + reference.variance)
    return (
        reference.value > 0.5
        and auc.value - 0.5 < MIN_GAIN_FRACTION * (reference.value - 0.5)
        and reference.value - auc.value > multiplier * standard_error
    )


def _get_metrics(record: VersionRecord) -> Any:
    """Return the validation metrics, or else the training metrics, or None if it has neither."""
    return record.metrics["validation"] or record.metrics["training"]


def _get_sample_size(record: VersionRecord) -> float:
    """Return the number of independent observations behind `_get_metrics`."""
    assert record.profile is not None
    is_held_out = record.metrics["validation"] is not None
    return record.profile.validation_sample_size if is_held_out else record.profile.sample_size


def _get_auc(record: VersionRecord) -> Estimate | None:
    """Return the AUC of `_get_metrics` with its variance, or None if there is no AUC."""
    if (metrics := _get_metrics(record)) is None or metrics["auc"] is None:
        return None
    supports = [scores["support"] for scores in metrics["by_class"].values()]
    return _estimate_auc(metrics["auc"], supports, _get_sample_size(record))


def _get_reference_auc(record: VersionRecord) -> Estimate | None:
    """Return the AUC to expect on new rows: that of `_get_auc`, capped at the training AUC.

    A validation AUC above the training AUC is sampling noise.
    """
    if (auc := _get_auc(record)) is None:
        return None
    return auc._replace(value=min(auc.value, record.metrics["training"]["auc"]))


def _get_log_loss_gain(record: VersionRecord) -> float | None:
    """Return the baseline's log loss minus the model's.

    Return None if the version has no metrics, or was trained with class weights.
    """
    # Class weights are expected to raise the log loss.
    if (metrics := _get_metrics(record)) is None or record.options.get("class_weight"):
        return None
    return float(metrics["baseline"]["log_loss"] - metrics["log_loss"])


def _estimate_auc(auc: float, class_totals: Sequence[float], sample_size: float) -> Estimate:
    """Return `auc` with its approximate variance. For multiclass, `auc` is the one-vs-rest mean.

    `class_totals` has the total weight of each class, and `sample_size` is the number of
    independent observations.
    """
    total = sum(class_totals)
    fractions = [min(max(weight / total, 1e-9), 1 - 1e-9) for weight in class_totals if weight > 0]
    # A(1 − A)/3 × (1/n₁ + 1/n₀) is exact at 0.5, and within a quarter of the binormal value to 0.9.
    base_variance = max(auc * (1 - auc), 0.09) / 3
    variances = [
        base_variance / (sample_size * fraction * (1 - fraction)) for fraction in fractions
    ]
    # The classes' AUCs are correlated: K classes have K − 1 degrees of freedom.
    return Estimate(auc, sum(variances) / len(variances) / (len(variances) - 1))
