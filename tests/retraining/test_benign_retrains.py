"""The false-positive rate of the promotion checks, on new samples with ordinary drift."""

import numpy as np
import polars as pl

from tests.support.client import assert_success, make_unique_name
from tests.support.retraining import get_failed_checks, load_table, upload_frame

TABLE_NAMES = (
    "telco",
    "adult",
    "bank",
    "credit",
    "spam",
    "wells",
    "admissions",
    "default",
    "plans",
    "noise",
)
RETRAINS_PER_TABLE = 30


def draw_sample(table, random):
    """Return 400 to 3,500 rows. Half of the samples have selection bias and one rescaled column."""
    size = min(int(np.exp(random.uniform(np.log(400), np.log(3500)))), len(table))
    if random.random() < 0.5:
        return table[random.choice(len(table), size, replace=size > len(table) / 2)]
    numbers = [column for column in table.drop("y") if column.dtype.is_numeric()]
    bias_column, scaled_column = (numbers[index] for index in random.integers(len(numbers), size=2))
    ranks = bias_column.fill_null(0).rank().to_numpy() / len(table)
    is_first_class = (table["y"] == table["y"].min()).to_numpy()
    weights = np.exp(random.uniform(-1, 1) * ranks + random.uniform(-0.3, 0.3) * is_first_class)
    sample = table[random.choice(len(table), size, p=weights / weights.sum())]
    return sample.with_columns(pl.col(scaled_column.name) * random.uniform(0.9, 1.1))


def run_retrains(api, seed):
    """Return the failed checks of each retrained version that was not promoted."""
    random, rejections = np.random.default_rng(seed), []
    for name in TABLE_NAMES:
        table, model = load_table(name), make_unique_name()
        for _ in range(1 + RETRAINS_PER_TABLE):
            job = assert_success(
                api.submit_job(upload_frame(api, draw_sample(table, random)), model=model)
            )
            if not job["live"]:
                rejections.append((name, get_failed_checks(job)))
    return rejections


def test_at_least_297_of_300_valid_retrains_are_promoted(api):
    rejections = run_retrains(api, seed=0)
    assert len(rejections) <= 3, rejections
