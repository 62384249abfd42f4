"""Transformations of a table under which the fitted model must be invariant."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.client import get_theta
from tests.support.tables import build_columns, make_mixed_table, make_numeric_data, to_records

few_examples = settings(max_examples=6)
seeds = st.integers(0, 10**6)
fit_options = st.sampled_from(
    [{}, {"lam": 0}, {"lam": 3, "l1_ratio": 1}, {"firth": True}, {"class_weight": "balanced"}]
)


def take_rows(table, row_indices):
    """Return the rows of `table`, a dict of columns, at `row_indices`."""
    return {
        name: [values[index] for index in row_indices]
        if isinstance(values, list)
        else values[row_indices]
        for name, values in table.items()
    }


def assert_same_predictions(api, table, transformed, **options):
    """Assert that `transformed` gives the predictions of a model trained and tested on `table`.

    `transformed` is a pair of a training table and a test table.
    """
    expected, actual = (
        api.predict_probabilities(
            api.train_model(training_table, tolerance=1e-11, validation=None, **options),
            to_records(test_table),
        )
        for training_table, test_table in ((table, table), transformed)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-7)


@few_examples
@given(seeds, fit_options)
def test_integer_weight_is_equivalent_to_repeated_rows(api, seed, options):
    table = make_mixed_table(seed=seed)
    counts = np.random.default_rng(seed).integers(0, 4, len(table["y"]))
    weighted = api.train_model(table | {"w": counts}, weight="w", tolerance=1e-11, **options)
    repeated = api.train_model(
        take_rows(table, np.repeat(np.arange(len(counts)), counts)), tolerance=1e-11, **options
    )
    assert weighted["cost"] == pytest.approx(repeated["cost"], rel=1e-9)
    assert weighted["metrics"]["training"]["auc"] == pytest.approx(
        repeated["metrics"]["training"]["auc"]
    )
    # With L1, θ is not unique: a constant can move between a category's levels and the intercept.
    if "l1_ratio" not in options:
        assert get_theta(weighted) == pytest.approx(get_theta(repeated), abs=1e-7)


@few_examples
@given(seeds, fit_options)
def test_predictions_are_invariant_to_row_and_column_order(api, seed, options):
    table, rng = make_mixed_table(seed=seed), np.random.default_rng(seed)
    shuffled = take_rows(table, rng.permutation(len(table["y"])))
    shuffled = {name: shuffled[name] for name in rng.permutation(list(table)).tolist()}
    assert_same_predictions(api, table, (shuffled, table), **options)


@few_examples
@given(seeds, fit_options, st.sampled_from([1e-9, -1, 86_400, 1e12]))
def test_predictions_are_invariant_to_column_scale(api, seed, options, scale):
    table = make_mixed_table(seed=seed)
    scaled = table | {"age": table["age"] * scale}
    assert_same_predictions(api, table, (scaled, scaled), **options)


@few_examples
@given(seeds, fit_options)
def test_predictions_are_invariant_to_timestamp_offset(api, seed, options):
    table = make_mixed_table(seed=seed)
    table["age"] = table["age"].round()
    shifted = table | {"age": table["age"] + 1_700_000_000}
    assert_same_predictions(api, table, (shifted, shifted), **options)


def test_standard_errors_are_invariant_to_large_offset(api):
    x, y = make_numeric_data()
    x = x.round()
    original, shifted = (
        api.get_summary(api.train_model(build_columns(values, y), lam=0))["terms"][1:]
        for values in (x, x + 1e9)
    )
    assert [term["std_error"] for term in shifted] == pytest.approx(
        [term["std_error"] for term in original], rel=1e-7
    )


@pytest.mark.parametrize(
    ("class_count", "multiclass"), [(2, "one_vs_all"), (4, "one_vs_all"), (4, "softmax")]
)
def test_probabilities_stay_finite_and_sum_to_one_for_huge_values(api, class_count, multiclass):
    x, y = make_numeric_data(class_count=class_count)
    model = api.train_model(build_columns(x / 1000, y), multiclass=multiclass)
    magnitudes = [-1.7e308, -1e30, 0, 1e6, 1.7e308]
    probabilities = np.array(
        api.predict_probabilities(
            model, [[a, b, c] for a in magnitudes for b in magnitudes for c in magnitudes]
        ),
        dtype=float,
    )
    assert ((probabilities >= 0) & (probabilities <= 1)).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-12)


def test_reported_options_reproduce_model_on_another_dataset(api):
    table = make_mixed_table() | {"w": 1 + np.arange(400) % 3}
    original = api.train_model(
        table,
        weight="w",
        lam=[0.1, 10],
        threshold="best_f1",
        class_weight={"yes": 2},
        polynomial_degree=2,
    )
    retrained = api.train_model(**original["options"] | {"dataset": api.upload_dataset(table)})
    assert (retrained["name"], retrained["version"]) == (original["name"], 2)
    assert (retrained["theta"], retrained["threshold"]) == (
        original["theta"],
        original["threshold"],
    )
