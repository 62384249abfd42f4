"""Choose a job's held-out rows from its `validation` option and its data.

The held-out rows are divided into selection parts. Each part is scored with the hyperparameters and
threshold that the other parts select, so that selection does not bias the validation metrics.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from service.errors import ApiWarning, pluralize
from service.glm.arrays import FloatArray
from service.preprocessing.design_matrix import LabeledBatch
from service.preprocessing.row_hashes import RowHashes, hash_rows
from service.training.data import TrainingData, WeightFunction
from service.training.model_selection.duplicates import (
    contains_hashes,
    find_overlapping_hashes,
    group_duplicate_rows,
)
from service.training.model_selection.splitters import RandomSplitter, Split, split_by_time
from service.training.plan import TrainingPlan

SELECTION_PART_COUNT = 5
# The warning `duplicate_rows` applies when at most this fraction of the rows is distinct.
MAX_DISTINCT_FRACTION = 0.5
# With fewer distinct rows than this, the default holdout is too small, so k-fold is used.
MIN_HOLDOUT_DISTINCT_ROWS, FALLBACK_VALIDATION = 250, {"folds": 5}


class HeldOutSegment(NamedTuple):
    """The held-out rows that belong to one split and one selection part."""

    data: TrainingData
    get_weights: WeightFunction | None
    split_index: int
    part_index: int


@dataclass(frozen=True, eq=False)
class HeldOutData:
    """The training and held-out sides of a job's validation splits."""

    training_data: TrainingData
    validation_option: dict[str, Any] | None  # the `validation` option after any fallback
    # Effective sample sizes of the training data and of the held-out rows.
    sample_size: float
    held_out_size: float = 0
    row_count: int = 0  # rows with any held-out weight
    # Each split's training weights. None means all rows, as with a validation dataset.
    training_weights: Sequence[WeightFunction | None] = ()
    segments: Sequence[HeldOutSegment] = ()
    failure_reason: str | None = None  # set if no split is usable
    # The hashes of the validation dataset's rows that duplicate training rows.
    excluded_hashes: RowHashes = field(default_factory=lambda: np.empty(0, np.uint64))
    warnings: Sequence[ApiWarning] = ()


def prepare_held_out_data(
    plan: TrainingPlan, training_data: TrainingData, validation_data: TrainingData | None
) -> HeldOutData:
    """Return the splits that the `validation` option of `plan` specifies.

    `validation_data` is the validation dataset, if any.
    """
    validation = plan.options.validation
    held_out = HeldOutData(training_data, validation, sample_size=_compute_kish_size(training_data))
    if validation is None:
        return held_out
    if validation_data is not None:
        return _hold_out_dataset(plan, held_out, validation_data)
    return (
        _hold_out_by_time(plan, held_out)
        if validation.get("time")
        else _hold_out_randomly(plan, held_out)
    )


def _hold_out_dataset(
    plan: TrainingPlan, held_out: HeldOutData, validation_data: TrainingData
) -> HeldOutData:
    """Validate on `validation_data`, excluding the rows that duplicate training rows."""
    if len(
        shared_hashes := find_overlapping_hashes(
            held_out.training_data, validation_data, plan.layout
        )
    ):
        unseen_data = validation_data.reweight(
            lambda batch: (
                batch.sample_weight * ~contains_hashes(shared_hashes, hash_rows(batch.inputs))
            ),
            copy=True,
        )
        message = (
            f"The training dataset also has {validation_data.row_count - unseen_data.row_count:,} "
            f"of the validation dataset's {pluralize(validation_data.row_count, 'row')}. "
        )
        # A dataset of only training rows is treated as a request for their metrics.
        if unseen_data.row_count or plan.options.promote == "if_better":
            validation_data, message = unseen_data, f"{message}They are excluded from validation."
        else:
            message += "No row is held out, so metrics.validation is optimistic."
        warnings = [ApiWarning("validation_overlap", message)]
        held_out = replace(held_out, excluded_hashes=shared_hashes, warnings=warnings)
    if not validation_data.row_count:
        return replace(held_out, failure_reason="Every validation row is also a training row.")
    return replace(
        held_out,
        held_out_size=_compute_kish_size(validation_data),
        row_count=validation_data.row_count,
        training_weights=[None],
        segments=_make_segments(plan, validation_data, [None]),
    )


def _hold_out_by_time(plan: TrainingPlan, held_out: HeldOutData) -> HeldOutData:
    """Hold out the latest rows, or successive periods with `folds`."""
    data, validation = held_out.training_data, held_out.validation_option or {}
    if fold_count := validation.get("folds"):
        quantiles = [index / (fold_count + 1) for index in range(1, fold_count + 1)]
    else:
        quantiles = [1 - validation["fraction"]]
    weights_are_counts = _has_count_weights(plan, data)
    splits = split_by_time(data, quantiles, weights_are_counts=weights_are_counts)
    failure_reason = (
        "Time-ordered validation requires every class in the earlier rows, and at least two "
        "classes in the later rows."
    )
    return _apply_splits(plan, held_out, splits, failure_reason, min_split_count=1)


def _hold_out_randomly(plan: TrainingPlan, held_out: HeldOutData) -> HeldOutData:
    """Hold out a stratified random sample or folds, keeping groups and duplicates together."""
    data, validation = held_out.training_data, held_out.validation_option or {}
    weights_are_counts, has_group = _has_count_weights(plan, data), validation.get("group")
    if not has_group:
        data = (
            group_duplicate_rows(data, plan.layout, weights_are_counts=weights_are_counts) or data
        )
    splitter = RandomSplitter(data, plan.options.seed, weights_are_counts=weights_are_counts)
    unit_count, warnings = splitter.count_independent_units(), []
    if not has_group and unit_count <= MAX_DISTINCT_FRACTION * data.row_count:
        message = (
            f"The {data.row_count:,} rows are duplicates of about {unit_count:,.0f} distinct "
            "rows. Validation keeps the duplicates of a row on one side of each split."
        )
        warnings.append(ApiWarning("duplicate_rows", message))
        is_default = "validation" not in plan.requested_options
        if is_default and unit_count < MIN_HOLDOUT_DISTINCT_ROWS:
            validation = FALLBACK_VALIDATION
    if fold_count := validation.get("folds"):
        splits = splitter.make_folds(fold_count)
    else:
        splits = [splitter.make_holdout(validation["fraction"])]
    sample_size = unit_count if weights_are_counts else min(held_out.sample_size, unit_count)
    held_out = HeldOutData(data, validation, sample_size=sample_size, warnings=warnings)
    unit_name = "groups" if has_group else "rows"
    failure_reason = f"The dataset has too few {unit_name} per class for a validation split."
    return _apply_splits(plan, held_out, splits, failure_reason, min_split_count=len(splits))


def _apply_splits(
    plan: TrainingPlan,
    held_out: HeldOutData,
    splits: Sequence[Split],
    failure_reason: str,
    min_split_count: int,
) -> HeldOutData:
    """Return `held_out` with those `splits` whose training side has every class.

    Set `failure_reason` instead if there are fewer than `min_split_count` such splits, or if the
    held-out rows have only one class.
    """
    data = held_out.training_data
    class_count, usable_splits = data.class_count, list[Split]()
    class_totals, row_count = np.zeros(class_count), 0
    for split in splits:

        def sum_split(batch: LabeledBatch, split: Split = split) -> FloatArray:
            """Return the training weight, held-out weight and held-out row count by class."""
            held_out_weights = split.get_held_out_weights(batch)
            sides = (
                split.get_training_weights(batch, held_out_weights),
                held_out_weights,
                held_out_weights > 0,
            )
            return np.array([np.bincount(batch.labels, side, class_count) for side in sides], float)

        training_totals, held_out_totals, row_counts = data.partitions.sum(sum_split)
        if training_totals.all() and held_out_totals.any():
            usable_splits.append(split)
            class_totals += held_out_totals
            row_count += int(row_counts.sum())
    if len(usable_splits) < min_split_count or np.count_nonzero(class_totals) < 2:
        return replace(held_out, failure_reason=failure_reason)
    return replace(
        held_out,
        held_out_size=held_out.sample_size * float(class_totals.sum() / data.class_totals.sum()),
        # A row whose weight is divided is counted once per fold that holds out part of it.
        row_count=min(row_count, data.row_count),
        training_weights=[split.get_training_weights for split in usable_splits],
        segments=_make_segments(
            plan, data, [split.get_held_out_weights for split in usable_splits]
        ),
    )


def _make_segments(
    plan: TrainingPlan, data: TrainingData, weight_functions: Sequence[WeightFunction | None]
) -> list[HeldOutSegment]:
    """Assign the held-out rows to selection parts: by fold, or by dividing a single split.

    `weight_functions` gives each split's held-out weights. An entry of None means all of `data`.
    """
    if len(weight_functions) > 1 or not plan.options.selects_on_held_out_rows:
        return [
            HeldOutSegment(
                data, get_weights, split_index=index, part_index=index % SELECTION_PART_COUNT
            )
            for index, get_weights in enumerate(weight_functions)
        ]
    held_out_rows = data.reweight(weight_functions[0], copy=True) if weight_functions[0] else data
    weights_are_counts = _has_count_weights(plan, held_out_rows)
    splitter = RandomSplitter(
        held_out_rows, plan.options.seed, weights_are_counts=weights_are_counts
    )
    parts = splitter.make_folds(SELECTION_PART_COUNT, min_class_count=1)
    return [
        HeldOutSegment(held_out_rows, part.get_held_out_weights, split_index=0, part_index=index)
        for index, part in enumerate(parts)
    ]


def _has_count_weights(plan: TrainingPlan, data: TrainingData) -> bool:
    """Return whether the weights are integer frequency weights."""
    return plan.options.weight_type == "frequency" and data.has_integer_weights


def _compute_kish_size(data: TrainingData) -> float:
    """Return Kish's effective sample size, (Σw)² / Σw²."""
    total_weight = float(data.class_totals.sum())
    return 1 / data.partitions.sum(
        lambda batch: float(np.square(batch.sample_weight / total_weight).sum())
    )
