"""Stratified holdout and k-fold splits, with and without frequency weights."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.glm.splits import FoldSplit, HoldoutSplit
from tests.support.tables import compute_fold_masks

class_sizes = st.lists(st.integers(1, 40), min_size=2, max_size=5)


def make_labels(sizes):
    """Return sorted labels with `sizes[k]` rows of class k."""
    return np.repeat(np.arange(len(sizes)), sizes)


def make_splits(class_counts, fraction, fold_count):
    """Return a holdout split and one fold of a k-fold split."""
    class_counts = np.array(class_counts, float)
    return HoldoutSplit(class_counts, 0, fraction), FoldSplit(class_counts, 0, 1, fold_count)


@given(class_sizes, st.integers(2, 6), st.integers(0, 99))
def test_folds_hold_out_each_row_once_and_are_stratified(sizes, fold_count, seed):
    labels = make_labels(sizes)
    masks = compute_fold_masks(labels, fold_count, seed)
    assert np.sum(masks, axis=0).tolist() == [int(sizes[label] > 1) for label in labels]
    by_fold = np.array([np.bincount(labels[mask], minlength=len(sizes)) for mask in masks])
    assert np.ptp(by_fold, axis=0).max() <= 1


@given(class_sizes, st.floats(0.01, 0.99), st.integers(0, 99))
def test_holdout_takes_fraction_of_each_class_but_never_all_rows(sizes, fraction, seed):
    labels, split = make_labels(sizes), HoldoutSplit(np.array(sizes, float), seed, fraction)
    held_out = np.bincount(labels, split.count_held_out(labels, np.zeros(len(sizes))))
    assert (held_out < sizes).all()
    assert np.abs(held_out - np.array(sizes) * fraction).max() <= 1


@given(class_sizes, st.floats(0.01, 0.99), st.integers(2, 6), st.integers(0, 200))
def test_splits_are_independent_of_partition_boundaries(sizes, fraction, fold_count, boundary):
    labels, zeros = np.random.default_rng(0).permutation(make_labels(sizes)), np.zeros(len(sizes))
    offsets = np.bincount(labels[:boundary], minlength=len(sizes)).astype(float)
    for split in make_splits(sizes, fraction, fold_count):
        first = split.count_held_out(labels[:boundary], zeros)
        second = split.count_held_out(labels[boundary:], offsets)
        assert [*first, *second] == split.count_held_out(labels, zeros).tolist()


@given(class_sizes, st.floats(0.01, 0.99), st.integers(2, 6), st.integers(0, 99))
def test_frequency_weight_is_split_like_repeated_rows(sizes, fraction, fold_count, seed):
    rng, zeros = np.random.default_rng(seed), np.zeros(len(sizes))
    labels = rng.permutation(make_labels(sizes))
    copy_counts = rng.integers(0, 12, len(labels))
    source_rows = np.repeat(np.arange(len(labels)), copy_counts)
    for split in make_splits(np.bincount(labels, copy_counts), fraction, fold_count):
        by_copy = split.count_held_out(labels[source_rows], zeros)
        expected = np.bincount(source_rows, by_copy, len(labels))
        assert split.count_held_out(labels, zeros, 1.0 * copy_counts).tolist() == expected.tolist()


def test_huge_weights_are_split_without_repeating_rows():
    labels, copy_counts = np.arange(20_000) % 2, np.full(20_000, 1e15)
    for split in make_splits([1e19, 1e19], 0.2, 5):
        assert split.count_held_out(labels, np.zeros(2), copy_counts) == pytest.approx(2e14, 1e-9)
