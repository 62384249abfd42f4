"""Detect duplicate rows within a dataset, or between training and validation datasets.

A pattern is one combination of feature values. Repeated patterns are expected when the features
have few combinations, and such rows must be split like any others. They are duplicates only if the
columns' cardinalities make collisions improbable and their labels agree.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from service.glm.arrays import BoolArray
from service.glm.splits import KeySummary
from service.preprocessing.design_matrix import LabeledBatch
from service.preprocessing.layout import FeatureLayout
from service.preprocessing.row_hashes import RowHashes, hash_rows
from service.training.data import UNGROUPED, TrainingData, assign_groups

# A smaller fraction of duplicates cannot affect a metric.
MIN_DUPLICATE_FRACTION = 0.01
# Duplicates must be this many times as frequent as collisions between independent columns.
MIN_COLLISION_RATIO = 10
MIN_LABEL_AGREEMENT = 0.8
# A larger dataset is sampled by hash, which selects all rows of a pattern or none.
MAX_COUNTED_ROWS = 2**14
# Hashing a few of the first number columns rules out duplicates in most datasets, without a pass
# over all columns.
SCREENING_FEATURE_COUNT, SCREENING_CANDIDATE_COUNT = 3, 32
# A pattern above both this fraction of the rows and this multiple of the mean count is a common
# value, and is not grouped.
COMMON_PATTERN_FRACTION, COMMON_PATTERN_RATIO = 0.01, 10
NEGLIGIBLE_PROBABILITY = 1e-20


def group_duplicate_rows(
    data: TrainingData, layout: FeatureLayout, *, weights_are_counts: bool
) -> TrainingData | None:
    """Return `data` with `groups` that keep duplicate rows on one side of each split.

    Return None if it has too few duplicates. With `weights_are_counts`, a row of weight n counts as
    n rows.
    """
    sample = data.sample
    sampling_rate = min(MAX_COUNTED_ROWS / data.row_count, 1.0)
    max_hash = np.uint64(min(int(sampling_rate * 2**64), 2**64 - 1))

    def count_sampled_patterns(number_indices: Sequence[int] | None) -> KeySummary:
        return _count_patterns(
            data, lambda hashes: hashes <= max_hash, weights_are_counts, number_indices
        )

    screening_indices = _select_screening_features(sample)
    if (
        screening_indices
        and _get_duplicate_fraction(count_sampled_patterns(screening_indices))
        < MIN_DUPLICATE_FRACTION
    ):
        return None
    collision_probability = _estimate_collision_probability(sample, layout)
    patterns = count_sampled_patterns(None)
    expected_fraction = collision_probability * len(patterns.counts) / sampling_rate / 2
    if _get_duplicate_fraction(patterns) < max(
        MIN_DUPLICATE_FRACTION, MIN_COLLISION_RATIO * expected_fraction
    ):
        return None
    if not _has_consistent_labels(patterns, patterns.counts > 1, data):
        return None
    return _group_by_pattern(data, weights_are_counts)


def find_overlapping_hashes(
    training_data: TrainingData, validation_data: TrainingData, layout: FeatureLayout
) -> RowHashes:
    """Return the sorted hashes of the validation rows that duplicate training rows."""
    candidates = _count_patterns(validation_data, lambda hashes: np.ones(len(hashes), bool))
    candidate_hashes = candidates.keys
    matches = _count_patterns(
        training_data, lambda hashes: contains_hashes(candidate_hashes, hashes)
    )
    is_shared = contains_hashes(matches.keys, candidate_hashes)
    shared_fraction = candidates.counts[is_shared].sum() / candidates.counts.sum()
    collision_probability = _estimate_collision_probability(training_data.sample, layout)
    is_coincidental = (
        shared_fraction <= MIN_COLLISION_RATIO * collision_probability * training_data.row_count
    )
    if is_coincidental or not _has_consistent_labels(
        candidates + matches, is_shared, training_data
    ):
        return matches.keys[:0]
    return matches.keys


def contains_hashes(sorted_hashes: RowHashes, hashes: RowHashes) -> BoolArray:
    """Return whether each of `hashes` is in `sorted_hashes`."""
    if not len(sorted_hashes):
        return np.zeros(len(hashes), bool)
    return np.asarray(sorted_hashes.take(sorted_hashes.searchsorted(hashes), mode="clip") == hashes)


def _count_patterns(
    data: TrainingData,
    select_hashes: Callable[[RowHashes], BoolArray],
    weights_are_counts: bool = False,
    number_indices: Sequence[int] | None = None,
) -> KeySummary:
    """Return the row count and label range of each distinct combination of feature values.

    Only rows whose hash `select_hashes` accepts are counted, each with its sample weight if
    `weights_are_counts`. `number_indices` restricts the hash to those number columns.
    """

    def count_batch(batch: LabeledBatch) -> KeySummary:
        hashes = hash_rows(batch.inputs, number_indices)
        row_indices = np.flatnonzero(select_hashes(hashes))
        counts = (
            batch.sample_weight[row_indices] if weights_are_counts else np.ones(len(row_indices))
        )
        return KeySummary.from_rows(hashes[row_indices], counts, batch.labels[row_indices])

    return data.partitions.sum(count_batch)


def _get_duplicate_fraction(patterns: KeySummary) -> float:
    """Return the fraction of rows that repeat an earlier row's pattern."""
    return 1 - len(patterns.counts) / float(patterns.counts.sum()) if len(patterns.counts) else 0.0


def _has_consistent_labels(patterns: KeySummary, selected: BoolArray, data: TrainingData) -> bool:
    """Return whether at least MIN_LABEL_AGREEMENT of the `selected` patterns have one label.

    Patterns with only the majority class of `data` are skipped, since they often agree by
    coincidence.
    """
    majority_class = data.class_totals.argmax()
    is_informative = (patterns.min_labels != majority_class) | (
        patterns.max_labels != majority_class
    )
    is_consistent = (patterns.min_labels == patterns.max_labels)[selected & is_informative]
    return bool(is_consistent.sum() >= MIN_LABEL_AGREEMENT * len(is_consistent))


def _select_screening_features(sample: LabeledBatch) -> list[int]:
    """Return the indices of a few high-cardinality numbers, for a fast test for duplicates."""
    if sample.inputs.is_sparse:
        return []
    sorted_values = np.sort(sample.inputs.numbers[:SCREENING_CANDIDATE_COUNT], axis=1)
    distinct_counts = (sorted_values[:, 1:] > sorted_values[:, :-1]).sum(axis=1)
    return list(np.argsort(-distinct_counts, kind="stable")[:SCREENING_FEATURE_COUNT])


def _estimate_collision_probability(sample: LabeledBatch, layout: FeatureLayout) -> float:
    """Return the probability that two rows are equal, if the columns were independent.

    It is taken to be 0 for text features and sparse inputs.
    """
    if layout.texts or sample.inputs.is_sparse:
        return 0.0
    probability = 1.0
    # A date's weekday and month are determined by its trend, so their codes are skipped.
    for values in (
        *sample.inputs.numbers,
        *sample.inputs.codes[: len(layout.get_features("category"))],
    ):
        fractions = np.unique(values, return_counts=True)[1] / len(values)
        if (probability := probability * float(fractions @ fractions)) < NEGLIGIBLE_PROBABILITY:
            break
    return probability


def _group_by_pattern(data: TrainingData, weights_are_counts: bool) -> TrainingData:
    """Return `data` with one validation group per pattern. Common patterns stay UNGROUPED."""
    grouped = data.derive(
        lambda batch: replace(batch, groups=assign_groups(hash_rows(batch.inputs)))
    )

    def summarize_groups(batch: LabeledBatch) -> KeySummary:
        assert batch.groups is not None
        counts = batch.sample_weight if weights_are_counts else np.ones(len(batch.labels))
        return KeySummary.from_rows(batch.groups, counts, batch.labels)

    groups = grouped.partitions.sum(summarize_groups)
    min_fraction = max(COMMON_PATTERN_FRACTION, COMMON_PATTERN_RATIO / len(groups.keys))
    common_groups = groups.keys[groups.counts > min_fraction * groups.counts.sum()]

    def ungroup_common_patterns(batch: LabeledBatch) -> LabeledBatch:
        assert batch.groups is not None
        is_common = np.isin(batch.groups, common_groups)
        return replace(batch, groups=np.where(is_common, UNGROUPED, batch.groups))

    return grouped.derive(ungroup_common_patterns) if len(common_groups) else grouped
