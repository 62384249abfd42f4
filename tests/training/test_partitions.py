"""Deriving and sampling the partitions of the training data."""

import numpy as np

from service.glm.partitions import InMemoryPartitions
from service.preprocessing.design_matrix import LabeledBatch
from service.preprocessing.inputs import FeatureArrays
from service.preprocessing.text import TokenCounts
from service.training.data import TrainingData
from service.training.engines.streamed import StreamedPartitions


def test_streamed_partitions_are_written_once_and_leave_no_file(tmp_path):
    def read_partition(row_range):
        return np.arange(row_range.start, row_range.stop, dtype=float).reshape(4, -1)

    row_ranges = [range(40_000), range(40_000, 80_000)]
    partitions = StreamedPartitions.from_row_ranges(
        read_partition, row_ranges, tmp_path, memory_budget=0
    )
    views = partitions.derive(lambda values: values[:, 5000:])
    assert all(spilled.regions[-1].size_bytes < 1000 for spilled in views.spilled_partitions)
    del partitions
    expected = [read_partition(row_range)[:, 5000:] * 2 for row_range in row_ranges]
    np.testing.assert_array_equal(views.derive(lambda values: values * 2).map(np.copy), expected)
    assert list(tmp_path.iterdir()) == []


def test_take_rows_keeps_only_tokens_of_selected_rows():
    def make_partition(texts, start_index):
        token_counts = (TokenCounts.from_texts(texts),)
        inputs = FeatureArrays(np.empty((0, 2)), np.empty((0, 2), int), token_counts)
        return LabeledBatch(inputs, np.array([0, 1]), np.ones(2), start_index)

    partitions = InMemoryPartitions(
        [make_partition(["aa bb", "cc"], 0), make_partition(["dd", "bb ee ee"], 2)]
    )
    sample = TrainingData(partitions, 2, dense_term_count=1).take_rows(np.array([0, 3]))
    (token_counts,) = sample.inputs.token_counts
    assert token_counts.tokens == ["aa", "bb", "ee"]
    assert token_counts.counts.toarray().tolist() == [[1, 1, 0], [0, 1, 2]]
