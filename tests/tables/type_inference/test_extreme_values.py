"""Tests of the detection of extreme values, such as the sentinel -999."""

import numpy as np
import polars as pl
import pytest

from tests.support.client import assert_success, get_warning_codes, get_warning_message

ROW_COUNT = 600


def make_column(distribution, seed=0, row_count=ROW_COUNT):
    random = np.random.default_rng(seed)
    is_nonzero = random.random(row_count) < 0.1
    return {
        "normal": random.normal(size=row_count).round(2),
        "age": random.integers(18, 80, row_count),
        "rating": random.integers(1, 6, row_count),
        "flag": random.integers(0, 2, row_count),
        "rare_flag": (np.arange(row_count) == 7) * 1,
        "count": random.poisson(2, row_count),
        "year": random.integers(1990, 2025, row_count),
        "lognormal": random.lognormal(3, 1.5, row_count),
        "zero_inflated": random.lognormal(8, 1, row_count).round() * is_nonzero,
        "fixed_fee": random.uniform(990, 1010, row_count) * is_nonzero,
    }[distribution].astype(float)


def insert_values(values, counts):
    inserted = np.repeat([float(value) for value in counts], list(counts.values()))
    return np.append(values[len(inserted) :], inserted)


def write_csv(values):
    return pl.DataFrame({"x": values, "y": np.arange(len(values)) % 2}).write_csv()


@pytest.mark.parametrize(
    ("distribution", "counts"),
    [
        ("normal", {"-999": 60}),
        ("normal", {"-999": 400}),
        ("normal", {"999999999": 1}),
        ("normal", {"-99.9": 20, "9999": 3}),
        ("normal", {"1e+300": 1}),
        ("age", {"999": 6}),
        ("rating", {"99": 20, "98": 10, "97": 5}),
        ("flag", {"99": 30}),
        ("year", {"0": 12}),
        ("lognormal", {"9999999": 2}),
    ],
)
def test_outliers_are_reported_with_row_counts(read_table, distribution, counts):
    stored = read_table(write_csv(insert_values(make_column(distribution), counts)))
    assert (stored.get_column("x").extreme_values, stored.warnings) == (counts, ["extreme_values"])


@pytest.mark.parametrize(
    "distribution",
    ["normal", "flag", "rare_flag", "count", "lognormal", "zero_inflated", "fixed_fee"],
)
def test_ordinary_distributions_give_no_warning(read_table, distribution):
    table = pl.DataFrame({f"x{seed}": make_column(distribution, seed) for seed in range(40)})
    assert read_table(table.write_csv()).warnings == []


@pytest.mark.usefixtures("small_batches")
def test_counts_are_exact_for_sorted_table_larger_than_sample(read_table):
    values = insert_values(np.sort(make_column("age", row_count=5000)), {"-9999": 3})
    cells = [None if row % 50 == 0 else f"${value:g}" for row, value in enumerate(values)]
    stored = read_table(pl.DataFrame({"plain": values, "money": cells}).write_csv())
    assert [column.extreme_values for column in stored.profile.columns] == [{"-9999": 3}] * 2


def test_outliers_in_libsvm_columns_are_reported(read_table):
    values = insert_values(make_column("normal"), {"-999": 9})
    stored = read_table("".join(f"{row % 2} 1:1 3:{value}\n" for row, value in enumerate(values)))
    assert stored.get_column("x3").extreme_values == {"-999": 9}
    assert stored.warnings == ["extreme_values"]


def test_upload_and_job_warnings_suggest_missing_values_option(api):
    values = insert_values(make_column("normal"), {"-999": 30})
    content = pl.DataFrame(
        {"x": values, "z": make_column("age"), "y": make_column("flag")}
    ).write_csv()
    dataset = assert_success(api.post("/datasets", content=content))
    for resource in (dataset, api.train_model(dataset["id"])):
        warning = get_warning_message(resource, "extreme_values")
        assert "'x' comes from -999 in 30 rows" in warning
        assert "missing_values=-999" in warning
    assert "extreme_values" not in get_warning_codes(api.train_model(dataset["id"], exclude=["x"]))
    cleaned_dataset = assert_success(api.post("/datasets?missing_values=-999", content=content))
    assert get_warning_codes(cleaned_dataset) == []
