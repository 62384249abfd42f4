"""The model summary: contrasts, sandwich errors, and statistics upgraded from format 1."""

import math
from importlib import import_module

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

from service.model.model import Model
from service.model.summary import build_summary
from tests.support.client import assert_success, get_theta
from tests.support.tables import build_columns, make_mixed_table, make_numeric_data

few_examples = settings(max_examples=4)
seeds = st.integers(0, 10**6)


def get_terms(api, model):
    return {term["term"]: term for term in api.get_summary(model)["terms"]}


def get_printed_table(api, model):
    return api.get(f"/models/{model['ref']}/summary", headers={"Accept": "text/plain"}).text


def predict_log_odds(api, model, row):
    negative, positive = api.predict_probabilities(model, [row])[0]
    return math.log(positive / negative)


@pytest.mark.parametrize("options", [{}, {"lam": 0}, {"l1_ratio": 1}, {"firth": True}], ids=str)
def test_level_odds_ratio_is_relative_to_reference_level(api, options):
    model = api.train_model(make_mixed_table(), features=["age", "plan"], **options)
    terms, base = get_terms(api, model), predict_log_odds(api, model, {"age": 0, "plan": "basic"})
    assert list(terms) == ["intercept", "age", "plan=Plus", "plan=pro", "plan:missing"]
    assert terms["intercept"]["estimate"] == pytest.approx(base)
    assert terms["age"]["reference"] is None
    for name, level in {"plan=Plus": "Plus", "plan=pro": "pro", "plan:missing": None}.items():
        change = predict_log_odds(api, model, {"age": 0, "plan": level}) - base
        assert terms[name]["reference"] == "basic"
        assert terms[name]["odds_ratio"] == pytest.approx(math.exp(change))
    assert "vs basic" in get_printed_table(api, model)
    page = api.get(f"/ui/models/{model['ref']}").text
    assert "vs basic" in page
    assert f"{terms['plan=pro']['odds_ratio']:.4f}" in page


@pytest.mark.parametrize(("lam", "reference"), [(1, "Jun"), (0, "Aug")])
def test_reference_month_has_training_rows(api, lam, reference):
    random = np.random.default_rng(0)
    days = random.choice(np.arange("2024-06", "2024-09", dtype="datetime64[D]"), 600).astype(str)
    model = api.train_model({"at": days, "y": random.integers(0, 2, 600)}, lam=lam)
    terms, coefficients = get_terms(api, model), model["theta"][0]["coefficients"]
    months = {name.removeprefix("at:month=") for name in terms if name.startswith("at:month")}
    assert months == {"Jun", "Jul", "Aug"} - {reference}
    for name, level in {"at:month=Jul": reference, "at:weekday=Fri": "Mon"}.items():
        expected = coefficients[name] - coefficients.get(f"{name[:-3]}{level}", 0)
        assert terms[name]["estimate"] == pytest.approx(expected)
        assert terms[name]["reference"] == level


def test_penalized_softmax_terms_are_relative_to_base_class(api):
    model = api.train_model(build_columns(*make_numeric_data(class_count=3)), multiclass="softmax")
    by_class = np.array([get_theta(model, index) for index in range(3)])
    estimates = [term["estimate"] for term in api.get_summary(model)["terms"]]
    assert estimates == pytest.approx(np.ravel(by_class[1:] - by_class[0]))
    assert "Coefficients for 2 against 0:" in get_printed_table(api, model)
    page = api.get(f"/ui/models/{model['ref']}?class=2").text
    assert "against the base class <b>0</b>" in page
    assert f"{math.exp(estimates[-1]):.4f}" in page


@pytest.mark.parametrize("options", [{"lam": 0}, {"firth": True}], ids=str)
def test_odds_ratio_interval_is_exponential_of_estimate_interval(api, options):
    for term in api.get_summary(api.train_model(make_mixed_table(), **options))["terms"]:
        actual = [term[name] for name in ("odds_ratio_low", "odds_ratio", "odds_ratio_high")]
        assert actual == pytest.approx(np.exp([term["ci_low"], term["estimate"], term["ci_high"]]))
        assert (term["p_value"] < 0.05) == (term["ci_low"] * term["ci_high"] > 0)


@few_examples
@given(seed=seeds, class_count=st.sampled_from([2, 3]))
def test_sampling_weights_give_sandwich_errors(api, seed, class_count):
    x, y = make_numeric_data(class_count=class_count, seed=seed)
    weights = np.random.default_rng(seed).lognormal(5, 1, len(y))
    summary = api.get_summary(api.train_model(build_columns(x, y, w=weights), lam=0, weight="w"))
    family = sm.families.Binomial()
    oracle = sm.GLM(y == class_count - 1, sm.add_constant(x), family, var_weights=weights)
    expected = oracle.fit(cov_type="HC0", tol=1e-12).bse
    actual = [term["std_error"] for term in summary["terms"][-4:]]
    assert actual == pytest.approx(expected, rel=1e-5)
    assert (summary["std_error_method"], summary["residual_df"] % 296) == ("sandwich", 0)
    for fit in [summary, *summary.get("classifiers", [])]:
        assert [fit[name] for name in ("aic", "bic", "likelihood_ratio")] == [None] * 3
    assert "AIC" in summary["reason"]


@few_examples
@given(seeds)
def test_softmax_sandwich_errors_treat_a_weight_as_a_cluster_of_copies(api, seed):
    x, y = make_numeric_data(class_count=3, seed=seed)
    weights = np.random.default_rng(seed).integers(1, 5, len(y))
    options = {"lam": 0, "weight": "w", "weight_type": "sampling", "multiclass": "softmax"}
    summary = api.get_summary(api.train_model(build_columns(x, y, w=weights), **options))
    rows = np.repeat(np.arange(len(y)), weights)
    cov_kwds = {"groups": rows, "use_correction": False}
    oracle = sm.MNLogit(y[rows], sm.add_constant(x[rows]))
    result = oracle.fit(disp=False, tol=1e-12, cov_type="cluster", cov_kwds=cov_kwds)
    expected = result.bse.T.ravel()
    assert [term["std_error"] for term in summary["terms"]] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "options", [{"lam": 0}, {"lam": 0, "multiclass": "softmax"}, {"firth": True}], ids=str
)
def test_summary_is_invariant_to_scale_of_sampling_weights(api, options):
    x, y = make_numeric_data(class_count=3)
    weights = np.random.default_rng(0).uniform(0.5, 3, len(y))
    small, large = (
        api.get_summary(
            api.train_model(build_columns(x, y, w=weights * scale), weight="w", **options)
        )
        for scale in (1e-3, 1e4)
    )
    for key in ("terms", "classifiers", "left_out"):
        for actual, expected in zip(large.pop(key, []), small.pop(key, []), strict=True):
            assert actual == pytest.approx(expected, abs=1e-6)
    assert large == pytest.approx(small | {"model": large["model"]})
    assert ("Firth" in large["reason"]) == ("firth" in options)


def build_first_format_statistics(api, model):
    """Return `model` as a `Model`, and its statistics in format 1."""
    summary = api.get_summary(model)
    keys = ("rows", "deviance", "null_deviance", "residual_df", "null_df", "aic", "bic")
    statistics = {key: summary[key] for key in (*keys, "likelihood_ratio", "reason")}
    statistics["std_errors"] = [[term["std_error"] for term in summary["terms"]]]
    return Model.from_dict(assert_success(api.get(f"/models/{model['ref']}/export"))), statistics


def summarize_first_format(model, statistics, sample_weights=()):
    migration = import_module("migrations.versions.0004_deletion_and_sessions")
    upgraded = migration.upgrade_statistics(model.to_dict(), statistics, sample_weights)
    return build_summary(model, upgraded)


def test_first_format_wald_statistics_are_kept(api):
    model = api.train_model(make_mixed_table() | {"w": 1 + np.arange(400) % 3}, lam=0, weight="w")
    summary = summarize_first_format(*build_first_format_statistics(api, model))
    assert summary.items() <= api.get_summary(model).items()


def test_first_format_firth_statistics_lose_their_wald_intervals(api):
    model = api.train_model(make_mixed_table(), firth=True)
    summary = summarize_first_format(*build_first_format_statistics(api, model))
    wald_values = {(term["p_value"], term["odds_ratio_low"]) for term in summary["terms"]}
    assert wald_values == {(None, None)}
    assert all(term["std_error"] > 0 for term in summary["terms"])
    assert "Retrain" in summary["reason"]


def test_first_format_softmax_errors_are_null(api):
    model = api.train_model(
        build_columns(*make_numeric_data(class_count=3)), lam=0, multiclass="softmax"
    )
    summary = summarize_first_format(*build_first_format_statistics(api, model))
    current = api.get_summary(model)
    for term, expected in zip(summary["terms"], current["terms"], strict=True):
        assert (term["odds_ratio"], term["std_error"]) == (expected["odds_ratio"], None)
    assert summary["aic"] == current["aic"]
    assert "Retrain" in summary["reason"]


@pytest.mark.parametrize(("weight", "sample_weights"), [(1.001, []), (1.5, [1.5])])
def test_first_format_statistics_of_non_integer_weights_are_null(api, weight, sample_weights):
    table = make_mixed_table() | {"w": np.full(400, weight)}
    model, statistics = build_first_format_statistics(
        api, api.train_model(table, lam=0, weight="w", weight_type="frequency")
    )
    summary = summarize_first_format(model, statistics, sample_weights)
    assert {summary["aic"], *(term["std_error"] for term in summary["terms"])} == {None}
    assert "Retrain" in summary["reason"]
