"""Detection of distribution shift between the training data of two versions.

The check uses the means, standard deviations and level frequencies that every trained model stores.
Each limit is a tolerance for ordinary drift plus STANDARD_ERROR_MULTIPLIER standard errors.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from service.errors import format_value, format_values
from service.glm.arrays import FloatArray
from service.model.model import Model
from service.preprocessing.feature import Feature
from service.registry.checks.compatibility import pair_features
from service.registry.records import VersionRecord

STANDARD_ERROR_MULTIPLIER = 4
MAX_MEAN_SHIFT = 1.0  # in standard deviations
MAX_SCALE_RATIO = 1.75
MAX_MISSING_RATE_CHANGE = 0.2
MAX_LEVEL_DISTANCE = 0.35  # total variation
# The maximum fraction of rows whose levels may vanish. The second applies if new levels appeared.
MAX_VANISHED_FRACTION, MAX_RENAMED_FRACTION = 0.15, 0.02
# A level with a lower expected row count can be absent because of sampling noise alone.
MIN_EXPECTED_LEVEL_ROWS = 12
NORMAL_KURTOSIS = 3.0


class FeatureDistribution(NamedTuple):
    """Summary statistics of one feature in one version's training data."""

    feature: Feature
    sample_size: float
    missing_rate: float
    mean: float = 0
    standard_deviation: float = 0
    kurtosis: float | None = None
    level_fractions: FloatArray = np.empty(0)  # of the non-missing values

    @property
    def present_count(self) -> float:
        """The number of non-missing observations, at least 1."""
        return max(self.sample_size * (1 - self.missing_rate), 1)


def find_input_shifts(new: VersionRecord, live: VersionRecord) -> Iterator[str]:
    """Yield a failure for each shared feature whose distribution shifted beyond its limit."""
    assert new.profile is not None
    # A model created from a provided θ has no training statistics.
    if not live.model.encoding.means[1:].any() and live.profile is None:
        return
    new_distributions = _build_distributions(new, new.profile.sample_size)
    live_distributions = _build_distributions(live, (live.profile or new.profile).sample_size)
    time_column = (new.options.get("validation") or {}).get("time")
    for feature, live_feature in pair_features(new.model, live.model):
        if feature.type != live_feature.type or feature.name not in new_distributions:
            continue
        after, before = new_distributions[feature.name], live_distributions[live_feature.name]
        shift = _describe_missing_rate_shift(after, before)
        if not shift and feature.type == "category":
            shift = _describe_level_shift(after, before)
        elif not shift and feature.type == "number" and feature.name != time_column:
            shift = _describe_number_shift(after, before)
        if shift:
            yield f"{format_value(feature.name)} {shift} in {live.display_name}"


def _build_distributions(
    record: VersionRecord, sample_size: float
) -> dict[str, FeatureDistribution]:
    """Return the distribution of each numeric, date and categorical feature, by name."""
    model, layout = record.model, record.model.layout
    means, kurtoses = model.encoding.means, record.profile.kurtoses if record.profile else {}
    missing_rates = model.encoding.missing_rates
    distributions = {}
    for index, feature in enumerate(layout.get_features("number") + layout.get_features("date")):
        missing_rate = missing_rates[feature.name]
        # Imputing the mean multiplies the variance by the fraction of values present.
        standard_deviation = _get_standard_deviation(model, 1 + index) / math.sqrt(
            max(1 - missing_rate, 1e-12)
        )
        distributions[feature.name] = FeatureDistribution(
            feature,
            sample_size,
            missing_rate,
            mean=float(means[1 + index]),
            standard_deviation=standard_deviation,
            kurtosis=kurtoses.get(feature.name),
        )
    for feature, term_range in zip(
        layout.get_features("category"), layout.level_term_ranges, strict=False
    ):
        fractions = means[term_range.start : term_range.start + len(feature.levels)]
        distributions[feature.name] = FeatureDistribution(
            feature,
            sample_size,
            missing_rates[feature.name],
            level_fractions=fractions / (fractions.sum() or 1),
        )
    return distributions


def _get_standard_deviation(model: Model, term_index: int) -> float:
    """Return a term's standard deviation, or 0 for a constant term (stored as scale 1, θ = 0)."""
    scale = float(model.encoding.scales[term_index])
    return 0.0 if scale == 1 and not model.theta[:, term_index].any() else scale


def _describe_missing_rate_shift(
    after: FeatureDistribution, before: FeatureDistribution
) -> str | None:
    """Describe the change in the missing rate, or return None if it is within the limit."""
    variance = sum(
        distribution.missing_rate * (1 - distribution.missing_rate) / distribution.sample_size
        for distribution in (after, before)
    )
    limit = MAX_MISSING_RATE_CHANGE + STANDARD_ERROR_MULTIPLIER * math.sqrt(max(variance, 0))
    if abs(after.missing_rate - before.missing_rate) <= limit:
        return None
    return f"is missing in {after.missing_rate:.0%} of rows, against {before.missing_rate:.0%}"


def _describe_number_shift(after: FeatureDistribution, before: FeatureDistribution) -> str | None:
    """Describe a change in unit, mean or scale, or return None if all are within the limits."""
    if after.feature.unit and before.feature.unit not in (None, after.feature.unit):
        return f"has the unit {after.feature.unit}, against {before.feature.unit}"
    standard_error = math.sqrt(1 / after.present_count + 1 / before.present_count)
    scale = max(after.standard_deviation, before.standard_deviation) or 1e-9 * abs(before.mean)
    has_mean_shifted = (
        abs(after.mean - before.mean)
        > (MAX_MEAN_SHIFT + STANDARD_ERROR_MULTIPLIER * standard_error) * scale
    )
    if not has_mean_shifted and not _has_scale_shifted(after, before):
        return None
    return (
        f"has mean {after.mean:.4g} and standard deviation {after.standard_deviation:.4g}, against "
        f"{before.mean:.4g} and {before.standard_deviation:.4g}"
    )


def _has_scale_shifted(after: FeatureDistribution, before: FeatureDistribution) -> bool:
    """Return whether the ratio of the standard deviations significantly exceeds MAX_SCALE_RATIO.

    The ratio is the larger standard deviation over the smaller one.
    """
    narrow, wide = sorted((after, before), key=lambda distribution: distribution.standard_deviation)
    if not wide.standard_deviation:
        return False
    # Without a shift the kurtoses are equal, and a sample that missed the tail understates it.
    kurtosis = max(distribution.kurtosis or NORMAL_KURTOSIS for distribution in (after, before))
    # About 1 / kurtosis of the rows dominate the variance, and a small sample can lack them all.
    if not narrow.standard_deviation:
        return narrow.present_count / kurtosis > MIN_EXPECTED_LEVEL_ROWS
    # The variance of the logarithm of a standard deviation is (kurtosis − 1) / 4n.
    variance = sum(
        min(max(kurtosis - 1, 1) / distribution.present_count, 1) / 4
        for distribution in (after, before)
    )
    limit = math.log(MAX_SCALE_RATIO) + STANDARD_ERROR_MULTIPLIER * math.sqrt(variance)
    return math.log(wide.standard_deviation / narrow.standard_deviation) > limit


def _describe_level_shift(after: FeatureDistribution, before: FeatureDistribution) -> str | None:
    """Describe vanished levels or changed frequencies, or return None if within the limits."""
    # The live version's levels are matched as the new version would match them in a request.
    level_count = len(after.feature.levels)
    codes = np.array(
        [after.feature.encode_value(level) for level in before.feature.levels], np.intp
    )
    is_matched = codes < level_count
    matched_fractions = np.bincount(
        codes[is_matched], before.level_fractions[is_matched], level_count
    )
    new_fractions = np.append(after.level_fractions, np.zeros(np.count_nonzero(~is_matched)))
    old_fractions = np.append(matched_fractions, before.level_fractions[~is_matched])
    levels = [*after.feature.levels, *np.array(before.feature.levels, object)[~is_matched]]

    min_fraction = MIN_EXPECTED_LEVEL_ROWS / min(after.present_count, before.present_count)
    is_vanished = (new_fractions == 0) & (old_fractions >= min_fraction)
    vanished_fraction = float(old_fractions[is_vanished].sum())
    appeared_fraction = float(new_fractions[old_fractions == 0].sum())
    is_renamed = appeared_fraction >= vanished_fraction / 2
    if vanished_fraction > (MAX_RENAMED_FRACTION if is_renamed else MAX_VANISHED_FRACTION):
        names = format_values((levels[index] for index in np.flatnonzero(is_vanished)), max_count=5)
        return f"no longer has the levels {names}, which had {vanished_fraction:.0%} of the rows"

    changes = np.abs(new_fractions - old_fractions)
    pooled_fractions = (new_fractions + old_fractions) / 2
    variance_factor = 1 / after.present_count + 1 / before.present_count
    # The mean of |N(0, v)| is √(2v/π), and the distance has variance < `variance_factor` / 4.
    expected_distance = (
        float(
            np.sqrt(
                2 / np.pi * pooled_fractions * (1 - pooled_fractions).clip(0) * variance_factor
            ).sum()
        )
        / 2
    )
    limit = (
        MAX_LEVEL_DISTANCE
        + expected_distance
        + STANDARD_ERROR_MULTIPLIER * math.sqrt(variance_factor) / 2
    )
    if changes.sum() / 2 <= limit:
        return None
    index = int(changes.argmax())
    return (
        f"has different level frequencies, such as {new_fractions[index]:.1%} for "
        f"{format_value(levels[index])}, against {old_fractions[index]:.1%}"
    )
