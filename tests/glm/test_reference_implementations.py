"""Fits and metrics, compared with scikit-learn and statsmodels on their bundled datasets."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler

from tests.support.client import assert_success, get_theta
from tests.support.tables import build_columns, make_mixed_table, to_records

CANCER, IRIS, WINE = (load(return_X_y=True) for load in (load_breast_cancer, load_iris, load_wine))


def make_exact_classifier(**options):
    """Return scikit-learn's logistic regression with a tight tolerance."""
    return LogisticRegression(solver="newton-cholesky", tol=1e-12, max_iter=200, **options)


def assert_same_probabilities(api, model, x, expected, tolerance=1e-5):
    """Assert that `model` predicts the `expected` probabilities for the rows of `x`."""
    np.testing.assert_allclose(
        api.predict_probabilities(model, x.tolist()), expected, atol=tolerance
    )


@pytest.mark.parametrize(
    ("data", "options", "oracle"),
    [
        (CANCER, {}, make_exact_classifier()),
        (CANCER, {"lam": 20}, make_exact_classifier(alpha=20)),
        (CANCER, {"class_weight": "balanced"}, make_exact_classifier(class_weight="balanced")),
        (CANCER, {"class_weight": {"0": 5}}, make_exact_classifier(class_weight={0: 5, 1: 1})),
        (WINE, {}, OneVsRestClassifier(make_exact_classifier())),
        (IRIS, {}, OneVsRestClassifier(make_exact_classifier())),
        (WINE, {"multiclass": "softmax"}, make_exact_classifier()),
        (
            IRIS,
            {"multiclass": "softmax", "class_weight": {"2": 3}},
            make_exact_classifier(class_weight={0: 1, 1: 1, 2: 3}),
        ),
    ],
)
def test_ridge_probabilities_match_scikit_learn(api, data, options, oracle):
    x, y = data
    expected = make_pipeline(StandardScaler(), oracle).fit(x, y).predict_proba(x)
    assert_same_probabilities(api, api.train_model(build_columns(x, y), **options), x, expected)


def test_unstandardized_penalty_matches_scikit_learn(api):
    x, y = IRIS
    model = api.train_model(build_columns(x, y), standardize=False, multiclass="softmax")
    oracle = make_exact_classifier().fit(x, y)
    actual = np.array([get_theta(model, label) for label in range(3)])
    np.testing.assert_allclose(actual[:, 1:], oracle.coef_, atol=1e-5)
    np.testing.assert_allclose(
        actual[:, 0], oracle.intercept_ - oracle.intercept_.mean(), atol=1e-4
    )


def test_polynomial_terms_match_scikit_learn(api):
    x, y = IRIS[0], (IRIS[1] == 1).astype(int)
    oracle = make_pipeline(
        PolynomialFeatures(3, include_bias=False), StandardScaler(), make_exact_classifier()
    ).fit(x, y)
    model = api.train_model(build_columns(x, y), polynomial_degree=3)
    names = oracle[0].get_feature_names_out(["x1", "x2", "x3", "x4"])
    assert list(model["theta"][0]["coefficients"]) == [name.replace(" ", "*") for name in names]
    assert_same_probabilities(api, model, x, oracle.predict_proba(x))


@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs"])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize(("data", "multiclass"), [(CANCER, "one_vs_all"), (WINE, "softmax")])
def test_lasso_and_elastic_net_match_scikit_learn_including_exact_zeros(
    api, data, multiclass, l1_ratio, solver
):
    x, y = data
    saga = LogisticRegression(
        solver="saga", alpha=10, l1_ratio=l1_ratio, tol=1e-9, max_iter=10**5, random_state=0
    )
    oracle = make_pipeline(StandardScaler(), saga).fit(x, y)
    model = api.train_model(
        build_columns(x, y), lam=10, l1_ratio=l1_ratio, multiclass=multiclass, solver=solver
    )
    actual = np.array([get_theta(model, index)[1:] for index in range(len(saga.coef_))])
    assert model["converged"]
    assert (saga.coef_ == 0).any()
    np.testing.assert_array_equal(actual == 0, saga.coef_ == 0)
    assert_same_probabilities(api, model, x, oracle.predict_proba(x), 1e-4)


def test_sample_weights_match_scikit_learn(api):
    x, y = WINE
    weights = np.random.default_rng(0).uniform(0.2, 4, len(y))
    scaled = StandardScaler().fit(x, sample_weight=weights).transform(x)
    expected = (
        make_exact_classifier(class_weight="balanced")
        .fit(scaled, y, sample_weight=weights)
        .predict_proba(scaled)
    )
    model = api.train_model(
        build_columns(x, y, w=weights), weight="w", multiclass="softmax", class_weight="balanced"
    )
    assert_same_probabilities(api, model, x, expected)


def test_categories_and_missing_values_match_scikit_learn(api):
    table = make_mixed_table()
    frame = pd.DataFrame(table).fillna({"plan": "missing"})
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income"]),
        (MissingIndicator(), ["income"]),
        (OneHotEncoder(), ["plan"]),
    )
    expected = (
        make_pipeline(encoder, make_exact_classifier()).fit(frame, frame.y).predict_proba(frame)
    )
    model = api.train_model(table)
    terms = [
        "age",
        "plan=basic",
        "plan=Plus",
        "plan=pro",
        "plan:missing",
        "income",
        "income:missing",
    ]
    assert list(model["theta"][0]["coefficients"]) == terms
    np.testing.assert_allclose(
        api.predict_probabilities(model, to_records(table)), expected, atol=1e-6
    )


@pytest.mark.parametrize("is_weighted", [False, True])
def test_summary_matches_statsmodels(api, is_weighted):
    data = sm.datasets.spector.load()
    x, y = data.exog.to_numpy(), data.endog.to_numpy()
    counts = 1 + np.arange(len(y)) % 3 * is_weighted
    oracle = sm.Logit(y.repeat(counts), sm.add_constant(x.repeat(counts, axis=0))).fit(
        disp=False, tol=1e-12
    )
    summary = api.get_summary(api.train_model(build_columns(x, y, w=counts), lam=0, weight="w"))
    low, high = oracle.conf_int().T
    expected = {
        "estimate": oracle.params,
        "std_error": oracle.bse,
        "z": oracle.tvalues,
        "p_value": oracle.pvalues,
    }
    for name, values in (
        expected | {"ci_low": low, "ci_high": high, "odds_ratio": np.exp(oracle.params)}
    ).items():
        assert [term[name] for term in summary["terms"]] == pytest.approx(values, rel=1e-5), name
    assert_same_fit_statistics(summary, oracle)


def assert_same_fit_statistics(statistics, oracle):
    """Assert that the deviances, AIC, BIC and likelihood-ratio test match statsmodels."""
    actual = [statistics[name] for name in ("deviance", "null_deviance", "aic", "bic")]
    assert actual == pytest.approx(
        [-2 * oracle.llf, -2 * oracle.llnull, oracle.aic, oracle.bic], rel=1e-6
    )
    likelihood_ratio = {
        "statistic": oracle.llr,
        "df": oracle.df_model,
        "p_value": oracle.llr_pvalue,
    }
    assert statistics["likelihood_ratio"] == pytest.approx(likelihood_ratio, rel=1e-3)


def test_unpenalized_softmax_summary_matches_statsmodels(api):
    data = sm.datasets.anes96.load()
    x, y = data.exog.to_numpy(), data.endog.to_numpy().astype(int)
    oracle = sm.MNLogit(y, sm.add_constant(x)).fit(disp=False, tol=1e-12)
    summary = api.get_summary(api.train_model(build_columns(x, y), lam=0, multiclass="softmax"))
    for name, expected in {"estimate": oracle.params, "std_error": oracle.bse}.items():
        actual = [term[name] for term in summary["terms"]]
        assert actual == pytest.approx(expected.T.ravel(), rel=1e-5, abs=1e-6), name
    assert summary["base_class"] == 0
    assert [term["class"] for term in summary["terms"]] == np.repeat(range(1, 7), 6).tolist()
    assert_same_fit_statistics(summary, oracle)


def test_one_vs_all_classifier_summary_matches_statsmodels(api):
    data = sm.datasets.anes96.load()
    x, y = data.exog.to_numpy(), data.endog.to_numpy().astype(int)
    oracle = sm.Logit(y == 2, sm.add_constant(x)).fit(disp=False, tol=1e-12)
    summary = api.get_summary(api.train_model(build_columns(x, y), lam=0))
    errors = [term["std_error"] for term in summary["terms"] if term["class"] == 2]
    assert errors == pytest.approx(oracle.bse, rel=1e-5)
    assert_same_fit_statistics(summary["classifiers"][2], oracle)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("data", "multiclass"), [(CANCER, "one_vs_all"), (WINE, "one_vs_all"), (IRIS, "softmax")]
)
def test_metrics_match_scikit_learn(api, data, multiclass, is_weighted):
    # Using two rounded columns produces misclassified rows and tied scores.
    x, y = data[0][:, :2].round(), data[1]
    weights = 1.0 + np.arange(len(y)) % 4 * is_weighted
    dataset = api.upload_dataset(build_columns(x, y, w=weights))
    model = api.train_model(dataset, multiclass=multiclass, weight="w")
    actual = model["metrics"]["training"]
    probabilities = np.array(api.predict_probabilities(model, x.tolist()))
    labels, weighting = probabilities.argmax(axis=1), {"sample_weight": weights}
    y_true, scores = (y, probabilities[:, 1]) if y.max() == 1 else (np.eye(3)[y], probabilities)
    expected = {
        "accuracy": metrics.accuracy_score(y, labels, **weighting),
        "log_loss": metrics.log_loss(y, probabilities, **weighting),
        "auc": metrics.roc_auc_score(y_true, scores, **weighting),
        "average_precision": metrics.average_precision_score(y_true, scores, **weighting),
        "brier": metrics.brier_score_loss(y, scores, **weighting),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    by_class = [list(class_metrics.values()) for class_metrics in actual["by_class"].values()]
    np.testing.assert_allclose(
        np.transpose(by_class),
        metrics.precision_recall_fscore_support(y, labels, average=None, **weighting),
    )
    assert (
        actual["confusion"]["matrix"] == metrics.confusion_matrix(y, labels, **weighting).tolist()
    )
    assert actual["baseline"]["accuracy"] == pytest.approx(
        np.bincount(y, weights).max() / weights.sum()
    )
    evaluated = assert_success(
        api.post(f"/models/{model['ref']}/evaluate", json={"dataset": dataset})
    )
    assert {name: evaluated[name] for name in actual} == actual


def test_curve_points_match_scikit_learn(api):
    x, y = CANCER[0][:, :2], CANCER[1]
    model = api.train_model(build_columns(x, y))
    actual = model["metrics"]["training"]
    probabilities = np.array(api.predict_probabilities(model, x.tolist()))[:, 1]
    (roc,) = actual["roc"]
    (precision_recall,) = actual["precision_recall"]
    (calibration,) = actual["calibration"]
    for points, expected in (
        (
            (roc["false_positive_rate"], roc["true_positive_rate"]),
            metrics.roc_curve(y, probabilities, drop_intermediate=False),
        ),
        (
            (precision_recall["precision"], precision_recall["recall"]),
            metrics.precision_recall_curve(y, probabilities),
        ),
    ):
        assert len(points[0]) > 20
        assert set(zip(*np.round(points, 9), strict=True)) <= set(
            zip(*np.round(expected[:2], 9), strict=True)
        )
    np.testing.assert_allclose(
        [calibration["observed"], calibration["predicted"]],
        calibration_curve(y, probabilities, n_bins=10, strategy="uniform"),
    )
