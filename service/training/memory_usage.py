"""Estimate a job's memory from its shape, and choose its partition size."""

from service.datasets.dataset import Dataset
from service.errors import InvalidInputError
from service.glm.parallel import split_row_range
from service.glm.solvers.specs import MAX_HESSIAN_SIZE
from service.memory import MIB
from service.preprocessing.from_dataframe import should_stay_sparse
from service.preprocessing.layout import FeatureLayout
from service.training.plan import TrainingPlan

# Encoded size of a row: its fixed overhead, each number, and each category.
ROW_BYTES, NUMBER_BYTES, CATEGORY_BYTES = 32, 8, 30
# Ratio of in-memory size to Parquet file size, for text and sparse values.
FILE_EXPANSION_FACTOR = 8
# Temporary memory for scoring one row, per class.
CLASS_BYTES = 40
HESSIAN_COPY_COUNT = 6

PARTITION_BYTES = 64 * MIB
# Each column of a partition has Python overhead, so wide tables exceed PARTITION_BYTES if the
# budget allows.
MIN_PARTITION_ROWS = 16_384
# Each distinct word of a partition has similar overhead, so text partitions are larger.
TEXT_PARTITION_FACTOR = 4
# The Dask scheduler takes about 1 ms per partition on every pass.
MAX_PARTITION_COUNT = 1000
# Reading, encoding or scoring a partition takes this multiple of its size.
WORKING_COPY_COUNT = 4
# Fraction of the budget for those copies. A solver may use the same fraction again for the rows
# that it gathers.
WORKING_MEMORY_FRACTION = 1 / 4


def estimate_row_bytes(dataset: Dataset, layout: FeatureLayout) -> float:
    """Return the average size of one encoded row of `dataset`."""
    size_bytes = ROW_BYTES + CATEGORY_BYTES * len(layout.categories)
    is_sparse = dataset.is_sparse and should_stay_sparse(layout, dataset.row_count)
    if not is_sparse:
        has_derived_terms = layout.dense_term_count > 1 + len(layout.numbers)
        size_bytes += NUMBER_BYTES * (
            len(layout.numbers) + has_derived_terms * layout.dense_term_count
        )
    return size_bytes + (
        FILE_EXPANSION_FACTOR * dataset.size_bytes / dataset.row_count
        if is_sparse or layout.texts
        else 0
    )


def compute_partition_ranges(
    dataset: Dataset, layout: FeatureLayout, class_count: int, budget_bytes: int
) -> list[range]:
    """Split `dataset` into row ranges that can each be processed within `budget_bytes`."""
    row_bytes = estimate_row_bytes(dataset, layout) + CLASS_BYTES * class_count / WORKING_COPY_COUNT
    preferred_row_count = max(
        PARTITION_BYTES * (TEXT_PARTITION_FACTOR if layout.texts else 1) / row_bytes,
        MIN_PARTITION_ROWS,
        dataset.row_count / MAX_PARTITION_COUNT,
    )
    max_row_count = budget_bytes * WORKING_MEMORY_FRACTION / WORKING_COPY_COUNT / row_bytes
    return split_row_range(dataset.row_count, max(int(min(preferred_row_count, max_row_count)), 1))


def can_fit_in_memory(plan: TrainingPlan, datasets: list[Dataset], budget_bytes: int) -> bool:
    """Return whether the encoded `datasets` and the solver's state fit in `budget_bytes`."""
    # A search copies each fold's rows, and sgd shuffles a copy.
    copy_count = 1 + plan.options.is_search + 2 * (plan.options.solver == "sgd")
    data_bytes = sum(
        dataset.row_count * estimate_row_bytes(dataset, plan.layout) for dataset in datasets
    )
    return copy_count * data_bytes + _estimate_solver_bytes(plan) <= budget_bytes * (
        1 - WORKING_MEMORY_FRACTION
    )


def check_solver_memory(plan: TrainingPlan, budget_bytes: int) -> None:
    """Raise InvalidInputError if the solver's state, which cannot be streamed, is over budget."""
    if (solver_bytes := _estimate_solver_bytes(plan)) > budget_bytes:
        raise InvalidInputError(
            "job_too_large",
            f"{plan.layout.term_count:,} terms need about {solver_bytes // MIB:,} MB, but the job "
            f"memory limit is {budget_bytes // MIB:,} MB (LOGITD_JOB_MEMORY_MB). Use fewer "
            "features, or a lower polynomial_degree.",
        )


def _estimate_solver_bytes(plan: TrainingPlan) -> int:
    """Return the bytes of the Hessian copies, plus those of one θ per candidate and split."""
    term_count, options = plan.layout.term_count, plan.options
    hessian_value_count = (
        HESSIAN_COPY_COUNT * term_count**2 if term_count <= MAX_HESSIAN_SIZE else 0
    )
    model_count = options.candidate_count * options.split_count
    return int(8 * (hessian_value_count + model_count * plan.logit_count * term_count))
