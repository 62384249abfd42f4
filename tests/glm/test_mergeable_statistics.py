"""Statistics that are merged across partitions equal those of the whole table."""

from functools import reduce
from operator import add

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from service.glm.link import Predictions
from service.glm.metrics import MetricsAccumulator
from service.glm.ranking import ScoreDistribution
from service.glm.scaling import Moments

ROW_COUNT = 60

seeds = st.integers(0, 2**32 - 1)
partition_boundaries = st.lists(st.integers(0, ROW_COUNT), max_size=4).map(sorted)


@given(seeds, partition_boundaries, st.sampled_from([0, 1.7e9]))
def test_merged_moments_match_numpy(seed, boundaries, offset):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=(2, ROW_COUNT)), rng.integers(0, 3, ROW_COUNT).astype(float)
    partition_moments = map(
        Moments.from_values,
        np.split(values + offset, boundaries, axis=1),
        np.split(weights, boundaries),
        strict=True,
    )
    merged = reduce(add, partition_moments)
    repeated = np.repeat(values, weights.astype(int), axis=1)
    np.testing.assert_allclose(merged.mean - offset, repeated.mean(axis=1), atol=1e-6)
    np.testing.assert_allclose(merged.variance, repeated.var(axis=1), rtol=1e-5)


@given(seeds, partition_boundaries)
def test_merged_metrics_handle_tied_and_weighted_rows(seed, boundaries):
    rng = np.random.default_rng(seed)
    logits, weights = rng.integers(-3, 4, ROW_COUNT) / 2, rng.uniform(0.1, 5, ROW_COUNT)
    labels = rng.permutation(np.arange(ROW_COUNT) % 2)
    accumulators = [
        MetricsAccumulator.from_predictions(
            Predictions.from_logits(logits[None, rows], "binary", 0.5),
            labels[rows],
            weights[rows],
            "binary",
        )
        for rows in np.split(np.arange(ROW_COUNT), boundaries)
    ]
    merged = reduce(add, accumulators)
    expected_auc = roc_auc_score(labels, logits, sample_weight=weights)
    expected_accuracy = np.average((logits >= 0) == labels, weights=weights)
    assert merged.compute_auc() == pytest.approx(expected_auc)
    assert merged.compute_accuracy() == pytest.approx(expected_accuracy)


@pytest.mark.parametrize("positive_fraction", [0.5, 0.002])
@pytest.mark.parametrize("order", ["shuffled", "by_label", "by_score"])
def test_compressed_score_distribution_stays_within_error_bound(positive_fraction, order):
    rng, row_count, max_entries = np.random.default_rng(0), 200_000, 2**14
    labels = rng.random(row_count) < positive_fraction
    scores = -7 + (labels + rng.standard_t(3, row_count)) / 1000
    sort_keys = {"shuffled": rng.random(row_count), "by_label": labels, "by_score": scores}
    distributions = [
        ScoreDistribution.from_scores(scores[rows], labels[rows], np.ones(len(rows)), max_entries)
        for rows in np.split(np.argsort(sort_keys[order]), 40)
    ]
    merged = reduce(add, distributions)
    assert len(merged.scores) <= max_entries
    assert merged.compute_auc() == pytest.approx(roc_auc_score(labels, scores), abs=1 / max_entries)
    expected_precision = average_precision_score(labels, scores)
    assert merged.compute_average_precision() == pytest.approx(expected_precision, rel=0.01)
