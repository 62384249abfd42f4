"""Generated tables, and the public datasets that have published results."""

import os
from pathlib import Path

import numpy as np
import pytest

from service.glm.splits import FoldSplit

ROOT = Path(__file__).parents[2]


def get_reference_path(name):
    """Return the path of the public dataset `name`, or skip the test if there is none."""
    if not (directory := os.environ.get("LOGITD_REFERENCE_DATA")):
        pytest.skip("LOGITD_REFERENCE_DATA is not set")
    return Path(directory) / name


def build_columns(x, y, **extra_columns):
    """Return a table with the columns x1, x2, … of the matrix `x`, and the labels `y`."""
    return {f"x{number}": values for number, values in enumerate(np.asarray(x).T, 1)} | {
        "y": y,
        **extra_columns,
    }


def make_numeric_data(row_count=300, feature_count=3, class_count=2, seed=0):
    """Return `(x, y)`: correlated features on different scales, and labels from a softmax model."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(row_count, feature_count)) + random.normal(size=(row_count, 1)) / 2
    logits = x @ random.normal(size=(feature_count, class_count)) * 1.5 / np.sqrt(feature_count)
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    return x * random.uniform(0.5, 20, feature_count) + random.normal(size=feature_count) * 5, y


def make_mixed_table(row_count=400, seed=0):
    """Return a table of two numbers and a category. `income` and `plan` have missing values."""
    random = np.random.default_rng(seed)
    age, income = random.uniform(18, 80, row_count), random.lognormal(10, 0.5, row_count)
    plan = random.choice(["basic", "Plus", "pro"], row_count, p=[0.5, 0.3, 0.2])
    logit = (age - 45) / 15 - np.log(income / 22_000) + (plan == "pro")

    def add_missing_values(values):
        return [None if random.random() < 0.1 else value for value in values.tolist()]

    y = np.where(logit + random.logistic(size=row_count) > 0, "yes", "no")
    return {
        "age": age,
        "plan": add_missing_values(plan),
        "income": add_missing_values(income),
        "y": y,
    }


def to_records(table):
    """Convert a dict of columns to a list of row objects."""
    lists = [values if isinstance(values, list) else values.tolist() for values in table.values()]
    return [dict(zip(table, row, strict=True)) for row in zip(*lists, strict=True)]


# Options under which a job runs until it is stopped.
ENDLESS_JOB_OPTIONS = {
    "solver": "gradient_descent",
    "tolerance": 0,
    "max_iterations": 10**9,
    "wait": 0,
}
# Options for a job that is long enough to observe running, and short enough to wait for.
SLOW_JOB_OPTIONS = ENDLESS_JOB_OPTIONS | {"max_iterations": 15_000, "validation": None}


def compute_fold_masks(labels, fold_count, seed):
    """Return, for each fold of a job with `seed`, the mask of the rows that it holds out."""
    class_counts = np.bincount(labels).astype(float)
    splits = [FoldSplit(class_counts, seed, index, fold_count) for index in range(fold_count)]
    return [split.count_held_out(labels, 0 * class_counts) > 0 for split in splits]
