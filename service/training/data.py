"""A job's encoded rows, partitioned and stored by its engine."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, batched
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from service.datasets.dataset import Dataset
from service.glm.arrays import FloatArray, IntArray
from service.glm.link import Predictions
from service.glm.metrics import MetricsAccumulator, MetricsDetail
from service.glm.partitions import Partitions, add_elementwise
from service.model.model import Model
from service.model.scorer import Scorer
from service.preprocessing.design_matrix import LabeledBatch
from service.preprocessing.from_dataframe import DataFrameReader
from service.training.engines import PartitionLoader
from service.training.loader import DatasetBatch, is_integer_valued
from service.training.plan import ColumnMapping, TrainingPlan

# Group values are hashed into this many buckets, which bounds a split's memory. A collision only
# keeps two groups on the same side, which leaks nothing.
GROUP_COUNT = 2**18
# The group of a row that is split independently of all others.
UNGROUPED = -1

# The number of logits that one matrix product computes when several models are scored.
MAX_STACKED_LOGITS = 20
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS = 500, 5000, 2_500_000

# Returns a new weight for each row of a partition; 0 excludes the row.
type WeightFunction = Callable[[LabeledBatch], FloatArray]


class LoadTimes(NamedTuple):
    """The wall-clock time of `TrainingData.load`, by stage."""

    reading_seconds: float
    encoding_seconds: float


class _TimedPartition(NamedTuple):
    """An encoded batch and the time taken to produce it."""

    batch: LabeledBatch
    stage_seconds: FloatArray  # [reading, encoding]


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The encoded inputs, labels and sample weights of a dataset's usable rows.

    Functions passed to `partitions` may be pickled and run on Dask workers, so they must not
    capture `self`.
    """

    partitions: Partitions[LabeledBatch]
    class_count: int
    dense_term_count: int

    @staticmethod
    def load(
        plan: TrainingPlan,
        dataset: Dataset,
        mapping: ColumnMapping,
        row_ranges: Sequence[range],
        load_partitions: PartitionLoader,
    ) -> tuple[TrainingData, LoadTimes]:
        """Read and encode `dataset`, and return the data and the time taken.

        `load_partitions`, from `open_engine`, stores one partition for each of `row_ranges`.
        """
        layout, classes, missing = plan.layout, plan.classes, plan.options.missing
        validation = plan.options.validation or {}
        group_column, time_column = validation.get("group"), validation.get("time")

        def read_partition(row_range: range) -> _TimedPartition:
            start_time = time.perf_counter()
            rows = DatasetBatch.from_dataset(dataset, mapping, missing, row_range)
            numbers = rows.feature_reader.read_number_features(layout, dataset.row_count)
            read_end_time = time.perf_counter()
            inputs = rows.feature_reader.read_inputs(layout, numbers)
            row_numbers = rows.reader.row_numbers
            batch = LabeledBatch(
                inputs,
                labels=rows.encode_labels(classes),
                sample_weight=rows.sample_weight,
                row_offset=row_range.start,
                times=read_times(dataset, time_column, row_numbers) if time_column else None,
                groups=read_groups(dataset, group_column, row_numbers) if group_column else None,
            )
            return _TimedPartition(batch, np.diff([start_time, read_end_time, time.perf_counter()]))

        load_start_time = time.perf_counter()
        partitions: Partitions[_TimedPartition] = load_partitions(read_partition, row_ranges)
        stage_seconds = partitions.sum(lambda partition: partition.stage_seconds)
        data = TrainingData(
            partitions.derive(lambda partition: partition.batch),
            class_count=len(classes),
            dense_term_count=layout.dense_term_count,
        )
        # Partitions may load in parallel, so scale their times to add up to the elapsed time.
        scale = (time.perf_counter() - load_start_time) / stage_seconds.sum()
        return data, LoadTimes(*(scale * stage_seconds).tolist())

    @cached_property
    def class_totals(self) -> FloatArray:
        """The total sample weight of each class."""
        class_count = self.class_count
        return self.partitions.sum(
            lambda batch: np.bincount(batch.labels, batch.sample_weight, class_count).astype(float)
        )

    @cached_property
    def has_integer_weights(self) -> bool:
        return all(self.partitions.map(lambda batch: is_integer_valued(batch.sample_weight)))

    @cached_property
    def row_count(self) -> int:
        return sum(self._partition_row_counts.values())

    @cached_property
    def row_offsets(self) -> dict[int, int]:
        """The number of usable rows before each partition, keyed by its `row_offset`."""
        offsets = accumulate(self._partition_row_counts.values(), initial=0)
        return dict(zip(self._partition_row_counts, offsets, strict=False))

    def derive(self, transform: Callable[[LabeledBatch], LabeledBatch]) -> TrainingData:
        """Return the data with `transform` applied to each partition."""
        return replace(self, partitions=self.partitions.derive(transform))

    def reweight(self, get_weights: WeightFunction, *, copy: bool) -> TrainingData:
        """Return the data with the sample weights that `get_weights` returns for each batch.

        With `copy`, the rows of nonzero weight are copied and the others removed. Otherwise all
        rows are kept, and the input arrays are shared.
        """
        if copy:
            return self.derive(lambda batch: _select_rows(batch, get_weights))
        return self.derive(lambda batch: replace(batch, sample_weight=get_weights(batch)))

    def score_models(
        self,
        models: Sequence[Model],
        detail: MetricsDetail = "all",
        get_weights: WeightFunction | None = None,
    ) -> list[MetricsAccumulator]:
        """Return the metrics of each of `models`, which must differ only in θ.

        `get_weights` selects and reweights the rows. None uses all rows.
        """
        first_model = models[0]
        link, threshold = first_model.link, first_model.threshold
        logit_count = len(first_model.theta)
        # Stacking θ computes the logits of several models in one matrix product.
        scorers = [
            Scorer(replace(first_model, theta=np.vstack([model.theta for model in model_group])))
            for model_group in batched(
                models, max(MAX_STACKED_LOGITS // logit_count, 1), strict=False
            )
        ]

        def score_batch(batch: LabeledBatch) -> list[MetricsAccumulator]:
            batch = _select_rows(batch, get_weights) if get_weights else batch
            return [
                MetricsAccumulator.from_predictions(
                    Predictions.from_logits(logits[start : start + logit_count], link, threshold),
                    batch.labels,
                    batch.sample_weight,
                    link,
                    detail,
                )
                for logits in (scorer.compute_logits(batch.inputs) for scorer in scorers)
                for start in range(0, len(logits), logit_count)
            ]

        return self.partitions.sum(score_batch, add_elementwise)

    def take_rows(self, row_indices: IntArray, *, with_texts: bool = True) -> LabeledBatch:
        """Gather the rows at the sorted `row_indices` into one in-memory batch.

        The indices count usable rows only. `with_texts=False` omits the text features.
        """
        offsets = self.row_offsets

        def take_batch_rows(batch: LabeledBatch) -> LabeledBatch:
            if not with_texts:
                batch = replace(batch, inputs=batch.inputs._replace(token_counts=()))
            indices = row_indices - offsets[batch.row_offset]
            return LabeledBatch.concatenate(
                [batch.take(indices[(indices >= 0) & (indices < len(batch.labels))])]
            )

        return LabeledBatch.concatenate(self.partitions.map(take_batch_rows))

    @cached_property
    def sample(self) -> LabeledBatch:
        """The rows of `draw_sample`, without text features."""
        return self.draw_sample(with_texts=False)

    def draw_sample(self, *, with_texts: bool) -> LabeledBatch:
        """Return a deterministic random sample in dataset order. Wide data gives fewer rows."""
        max_row_count = max(MAX_SAMPLE_CELLS // self.dense_term_count, MIN_SAMPLE_ROWS)
        sample_size = min(self.row_count, MAX_SAMPLE_ROWS, max_row_count)
        row_indices = np.sort(
            np.random.default_rng(0).choice(self.row_count, sample_size, replace=False)
        )
        return self.take_rows(row_indices, with_texts=with_texts)

    @cached_property
    def _partition_row_counts(self) -> dict[int, int]:
        return dict(self.partitions.map(lambda batch: (batch.row_offset, len(batch.labels))))


def assign_groups(hashes: NDArray[np.uint64]) -> IntArray:
    """Map each hash to a validation group index below GROUP_COUNT."""
    return (hashes % GROUP_COUNT).astype(np.int32)


def read_groups(dataset: Dataset, column: str, row_numbers: IntArray) -> IntArray:
    """Return the validation group index of each of `row_numbers`, by hashing `column`.

    A row in which `column` is missing is UNGROUPED.
    """
    values = _read_rows(dataset, column, row_numbers).get_texts(column)
    return np.where(values.is_null().to_numpy(), UNGROUPED, assign_groups(values.hash().to_numpy()))


def read_times(dataset: Dataset, column: str, row_numbers: IntArray) -> FloatArray:
    """Return the values of `column` at `row_numbers`. Dates become days since the epoch."""
    reader = _read_rows(dataset, column, row_numbers)
    is_date = dataset.get_column("validation.time", column).type == "date"
    return reader.get_epoch_days(column) if is_date else reader.read_numbers([column])[0]


def _read_rows(dataset: Dataset, column: str, row_numbers: IntArray) -> DataFrameReader:
    """Read one column at `row_numbers`, which are ascending and 1-based."""
    row_range = range(row_numbers[0] - 1, row_numbers[-1]) if len(row_numbers) else range(0)
    reader = DataFrameReader.from_parquet(dataset.path, [column], row_range)
    return reader.filter_rows(np.isin(reader.row_numbers, row_numbers, kind="table"))


def _select_rows(batch: LabeledBatch, get_weights: WeightFunction) -> LabeledBatch:
    """Return the rows of `batch` to which `get_weights` gives a nonzero weight."""
    weights = get_weights(batch)
    return replace(batch, sample_weight=weights).take(np.flatnonzero(weights))
