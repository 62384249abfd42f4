"""Score the live version on a job's data, for the promotion checks and `promote: if_better`."""

from dataclasses import replace

import numpy as np
import polars as pl

from service.datasets.dataset import Dataset
from service.errors import InvalidInputError
from service.glm.arrays import BoolArray
from service.glm.metrics import SCORERS
from service.glm.parallel import split_row_range
from service.model.model import Model
from service.preprocessing.inputs import FeatureArrays
from service.preprocessing.row_hashes import RowHashes, hash_rows
from service.registry.checks import run_data_checks
from service.registry.promotion import ComparisonResult
from service.registry.records import LiveEvaluation, VersionRecord
from service.training.evaluation import score_dataset
from service.training.model_selection.duplicates import contains_hashes
from service.training.plan import TrainingPlan

# A large dataset is scored on this many evenly spaced row ranges, in case it is sorted.
SCORED_RANGE_COUNT = 4
MAX_SCORED_CELLS, MIN_SCORED_ROWS, MAX_SCORED_ROWS = 2_000_000, 400, 20_000
COMPARISON_BATCH_CELLS = 4_000_000

# Two fits of the same problem can differ in score by this much.
SCORE_TIE_TOLERANCE = 1e-7


def evaluate_live_version(
    new: VersionRecord, dataset: Dataset, live: VersionRecord, live_dataset: Dataset | None
) -> LiveEvaluation:
    """Return the AUC of `live` on a sample of `dataset`, the training dataset of `new`.

    `live_dataset` is the training dataset of `live`, or None if it has been deleted. If a data
    check fails, the two datasets are compared to set `is_same_data`.
    """
    assert new.profile is not None
    evaluation = _score_live_version(new, dataset, live)
    evaluated_record = replace(new, profile=replace(new.profile, live_evaluation=evaluation))
    # Comparing two files is slow, and matters only when a check fails.
    if live_dataset is None or all(
        check.passed for check in run_data_checks(evaluated_record, live)
    ):
        return evaluation
    try:
        return replace(evaluation, is_same_data=_has_equal_values(dataset, live_dataset))
    except OSError, pl.exceptions.PolarsError:
        # A running job does not prevent the deletion of `live_dataset`.
        return evaluation


def _score_live_version(
    new: VersionRecord, dataset: Dataset, live: VersionRecord
) -> LiveEvaluation:
    """Return the AUC of `live` on a sample of `dataset`, or an empty evaluation on failure."""
    assert new.profile is not None
    assert new.row_count is not None
    model = replace(live.model, missing="impute")
    try:
        (metrics,) = score_dataset(
            [model],
            dataset,
            target=new.options["target"],
            weight=new.options["weight"],
            detail="auc",
            row_ranges=_choose_row_ranges(dataset.row_count, model.layout.dense_term_count),
        ).accumulators
    except InvalidInputError:
        # The feature, type and class checks report the cause.
        return LiveEvaluation(live.version)
    sample_size = min(
        new.profile.sample_size * metrics.row_count / new.row_count, new.profile.sample_size
    )
    return LiveEvaluation(
        live.version,
        auc=metrics.compute_auc(),
        class_totals=metrics.class_totals.tolist(),
        sample_size=sample_size,
    )


def _choose_row_ranges(row_count: int, term_count: int) -> list[range]:
    """Return the row ranges to score. A model with more terms gets fewer rows."""
    max_rows = min(max(MAX_SCORED_CELLS // term_count, MIN_SCORED_ROWS), MAX_SCORED_ROWS)
    if row_count <= max_rows:
        return [range(row_count)]
    range_length = max_rows // SCORED_RANGE_COUNT
    starts = np.linspace(0, row_count - range_length, SCORED_RANGE_COUNT).astype(int).tolist()
    return [range(start, start + range_length) for start in starts]


def _has_equal_values(first: Dataset, second: Dataset) -> bool:
    """Return whether two datasets contain the same values, such as two uploads of one file."""
    if (first.row_count, first.columns) != (second.row_count, second.columns):
        return False

    def read_batch(dataset: Dataset, row_range: range) -> pl.DataFrame:
        return (
            pl.scan_parquet(dataset.path, glob=False)
            .slice(row_range.start, len(row_range))
            .collect()
        )

    max_rows = max(COMPARISON_BATCH_CELLS * first.row_count // max(first.size_bytes // 8, 1), 1)
    return all(
        read_batch(first, row_range).equals(read_batch(second, row_range))
        for row_range in split_row_range(first.row_count, max_rows)
    )


def compare_with_live_version(
    plan: TrainingPlan,
    model: Model,
    live_record: VersionRecord | None,
    dataset: Dataset,
    excluded_hashes: RowHashes,
) -> ComparisonResult:
    """Compare `model` with the live version on `dataset`, by the metric `select_by`.

    Rows whose hashes are in `excluded_hashes` are skipped. The result has a rejection reason unless
    `model` is better or there is no live version. The job's encoded validation rows are not reused,
    because the live version has its own encoding, and its `missing` policy may drop other rows.
    """
    if live_record is None:
        return ComparisonResult(None)
    select_by = plan.options.select_by

    def select_unseen_rows(inputs: FeatureArrays) -> BoolArray:
        return ~contains_hashes(excluded_hashes, hash_rows(inputs))

    try:
        accumulators = score_dataset(
            [model, live_record.model],
            dataset,
            target=plan.options.target,
            weight=plan.options.weight,
            detail=select_by,
            select_rows=select_unseen_rows if len(excluded_hashes) else None,
        ).accumulators
    except InvalidInputError as error:
        return ComparisonResult(
            live_record.version,
            f"Version {live_record.version} could not be scored: {error.detail}",
        )
    if not accumulators[0].row_count:
        return ComparisonResult(
            live_record.version, "It was trained on every row of the validation dataset."
        )
    scorer, sign = SCORERS[select_by]
    score, live_score = map(scorer, accumulators)
    if score is None or live_score is None:
        return ComparisonResult(
            live_record.version,
            f"The validation rows have only one class, so {select_by} is undefined.",
        )
    if sign * (score - live_score) < -SCORE_TIE_TOLERANCE:
        return ComparisonResult(live_record.version)
    return ComparisonResult(
        live_record.version,
        f"Its held-out {select_by} of {score:.6g} is no better than {live_score:.6g} for "
        f"{live_record.display_name}.",
    )
