"""Published results from textbooks, R and scikit-learn, reproduced on both databases."""

import pytest

from tests.support.client import (
    assert_problem,
    assert_success,
    get_theta,
    get_warning_codes,
    get_warning_message,
)
from tests.support.tables import get_reference_path


@pytest.fixture
def api(any_database_api):
    """Return a client of each database in turn, for every test in this module."""
    return any_database_api


def approx_printed(text, relative_tolerance=0.0):
    """Return a `pytest.approx` of the number `text`, to the precision of its last digit."""
    rounding_error = 0.5 * 10.0 ** -len(text.partition(".")[2])
    return pytest.approx(
        float(text), abs=rounding_error + 1e-5 + relative_tolerance * abs(float(text))
    )


def assert_terms(summary, expected):
    """Assert each term's estimate and standard error, which `expected` gives as printed."""
    terms = {term["term"]: term for term in summary["terms"]}
    for name, (estimate, standard_error) in expected.items():
        assert terms[name]["estimate"] == approx_printed(estimate), name
        # R stops iterating early, which affects its standard errors.
        assert terms[name]["std_error"] == approx_printed(
            standard_error, relative_tolerance=1e-4
        ), name


def train_on_reference(api, file_name, target, **options):
    """Upload the public dataset `file_name`, and return a model trained on it."""
    return api.train_model(api.upload_dataset(get_reference_path(file_name)), target, **options)


@pytest.mark.parametrize("solver", ["auto", "gradient_descent", "cg", "bfgs", "lbfgs", "newton"])
def test_exam_scores_match_published_optimum(api, solver):
    model = train_on_reference(api, "ex2data1.txt", "x3", lam=0, solver=solver)
    assert model["converged"]
    assert api.get_curves(model)[0]["cost"][0] == approx_printed("0.693")
    assert model["cost"] == approx_printed("0.203498")
    assert get_theta(model) == [
        approx_printed("-25.1613"),
        approx_printed("0.206232"),
        approx_printed("0.201472"),
    ]
    assert api.predict(model, [[45, 85]])[0]["probability"] == approx_printed("0.776")
    assert model["metrics"]["training"]["accuracy"] == 0.89


def test_exam_scores_match_published_cost_at_initial_theta(api):
    model = train_on_reference(
        api, "ex2data1.txt", "x3", lam=0, initial_theta=[-24, 0.2, 0.2], max_iterations=0
    )
    assert model["cost"] == approx_printed("0.218")
    assert get_theta(model) == pytest.approx([-24, 0.2, 0.2])


def test_microchips_match_published_results_at_degree_six(api):
    options = {"polynomial_degree": 6, "standardize": False}
    model = train_on_reference(api, "ex2data2.txt", "x3", **options)
    assert len(get_theta(model)) == 28
    term_names = list(model["theta"][0]["coefficients"])
    assert term_names[:6] == ["x1", "x2", "x1^2", "x1*x2", "x2^2", "x1^3"]
    assert model["metrics"]["training"]["accuracy"] == 98 / 118
    model_at_ones = train_on_reference(
        api, "ex2data2.txt", "x3", lam=10, initial_theta=[1] * 28, max_iterations=0, **options
    )
    assert model_at_ones["cost"] == approx_printed("3.16")


def test_admissions_match_glm(api):
    summary = api.get_summary(
        train_on_reference(api, "ucla_binary.csv", "admit", lam=0, types={"rank": "category"})
    )
    expected = {
        "intercept": ("-3.989979", "1.139951"),
        "gre": ("0.002264", "0.001094"),
        "gpa": ("0.804038", "0.331819"),
        "rank=2": ("-0.675443", "0.316490"),
        "rank=3": ("-1.340204", "0.345306"),
        "rank=4": ("-1.551464", "0.417832"),
    }
    assert [term["term"] for term in summary["terms"]] == list(expected)
    assert_terms(summary, expected)
    assert summary["deviance"] == approx_printed("458.52")
    assert summary["null_deviance"] == approx_printed("499.98")
    assert summary["aic"] == approx_printed("470.52")


def test_credit_default_matches_glm(api):
    model = train_on_reference(api, "Default.csv", "default", lam=0)
    expected = {
        "intercept": ("-10.869045", "0.492273"),
        "balance": ("0.005737", "0.000232"),
        "student=Yes": ("-0.646776", "0.236257"),
    }
    assert_terms(api.get_summary(model), expected)
    assert model["cost"] == approx_printed("0.078577")


def test_penalized_odds_ratio_is_relative_to_reference_level(api):
    terms = {
        term["term"]: term
        for term in api.get_summary(train_on_reference(api, "Default.csv", "default"))["terms"]
    }
    assert terms["student=Yes"]["odds_ratio"] == approx_printed("0.539")
    assert terms["student=Yes"]["reference"] == "No"


def test_breast_cancer_matches_glm(api):
    features = [f"x{number}" for number in range(2, 11)]
    model = train_on_reference(
        api, "breast-cancer-wisconsin.data", "x11", features=features, lam=0, missing="drop"
    )
    summary = api.get_summary(model)
    assert (model["rows"], model["positive"]) == (683, 4)
    assert_terms(summary, {"intercept": ("-10.10394", "1.17488")})
    assert summary["deviance"] == approx_printed("102.89")
    assert model["metrics"]["training"]["accuracy"] == 662 / 683


def test_penguins_match_glm(api):
    model = train_on_reference(
        api, "penguins.csv", "sex", features=["body_mass_g"], lam=0, missing="drop"
    )
    assert model["rows"] == 333
    assert get_theta(model) == [approx_printed("-5.1625416"), pytest.approx(0.0012398, abs=5e-8)]
    assert api.get_summary(model)["deviance"] == approx_printed("396.64")


@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs", "bfgs", "cg"])
def test_firth_fit_matches_logistf(api, solver):
    model = train_on_reference(api, "sex2.csv", "case", firth=True, solver=solver)
    expected = [
        "0.120254",
        "-1.105981",
        "-0.068817",
        "2.268875",
        "-2.111408",
        "-0.788317",
        "3.096012",
    ]
    assert model["converged"]
    assert get_theta(model) == [approx_printed(text) for text in expected]
    terms = api.get_summary(model)["terms"]
    assert all(term["std_error"] > 0 for term in terms)
    actual = [terms[-1][name] for name in ("ci_low", "ci_high", "p_value")]
    assert actual == [
        approx_printed("0.774568"),
        approx_printed("8.030294"),
        approx_printed("0.004952"),
    ]


@pytest.mark.parametrize(
    "solver", ["auto", "gradient_descent", "sgd", "cg", "bfgs", "lbfgs", "newton"]
)
def test_separating_column_is_reported_with_every_solver(api, solver):
    response = api.submit_job(
        api.upload_dataset(get_reference_path("sex2.csv")),
        "case",
        lam=0,
        solver=solver,
        max_iterations=50,
    )
    problem = assert_problem(response, 422, "separation", "'dia'", "lambda", "firth")
    assert "'vic'" not in problem["detail"]


def test_telco_matches_scikit_learn(api):
    model = train_on_reference(api, "Telco-Customer-Churn.csv", "Churn", missing="drop")
    assert model["rows"] == 7032
    assert "customerID" in get_warning_message(model, "column_left_out")
    assert model["cost"] == pytest.approx(0.4146723, abs=1e-7)
    assert model["metrics"]["training"]["accuracy"] == approx_printed("0.8067")
    assert model["metrics"]["training"]["auc"] == approx_printed("0.8481")
    assert not {"overfit", "underfit", "leakage"} & set(get_warning_codes(model))


def test_telco_redundant_terms_are_reported_and_excluded(api):
    model = train_on_reference(api, "Telco-Customer-Churn.csv", "Churn", missing="drop", lam=0)
    summary = api.get_summary(model)
    assert (len(summary["terms"]), len(summary["left_out"])) == (24, 7)
    assert "OnlineSecurity=No internet service" in get_warning_message(model, "redundant_terms")


@pytest.mark.parametrize(
    ("file_name", "target", "row_count", "cost", "auc"),
    [
        ("bank.csv", "y", 4521, 0.2421362, "0.9030"),
        ("adult.data", "x15", 30162, 0.3240181, "0.9069"),
    ],
)
def test_mixed_tables_match_scikit_learn(api, file_name, target, row_count, cost, auc):
    model = train_on_reference(api, file_name, target, missing="drop")
    assert (model["rows"], model["converged"]) == (row_count, True)
    assert model["cost"] == pytest.approx(cost, abs=1e-7)
    assert model["metrics"]["training"]["auc"] == approx_printed(auc)


def test_one_vs_all_matches_expected_accuracy_on_digits(api):
    model = train_on_reference(api, "optdigits.tra", "x65")
    body = {"dataset": api.upload_dataset(get_reference_path("optdigits.tes"))}
    assert model["converged"]
    metrics = assert_success(api.post(f"/models/{model['ref']}/evaluate", json=body))
    assert metrics["accuracy"] == 1710 / 1797
