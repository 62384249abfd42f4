"""End-to-end tasks, compared with equivalent pandas, numpy and statsmodels scripts."""

import time
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn import metrics
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.harness import (
    REPEAT_COUNT,
    Result,
    make_correlated_data,
    run_server,
    time_fastest_job,
    upload_arrays,
)
from benchmarks.peer_timing import standardize
from tests.support.client import assert_success


def run():
    """Yield the results of training from a file, gradient descent, and the summary."""
    with run_server() as server:
        for row_count in (5000, 500_000):
            yield _compare_file_to_model(server, row_count)
        for row_count, feature_count, iterations in ((100, 2, 5000), (200_000, 50, 100)):
            yield _compare_gradient_descent(server.api, row_count, feature_count, iterations)
        yield _compare_summary(server.api, 500_000, 30)


def _time_fastest(function):
    """Call `function` repeatedly; return its minimum seconds and its last result."""
    timings = []
    for _ in range(REPEAT_COUNT):
        start = time.perf_counter()
        result = function()
        timings.append(time.perf_counter() - start)
    return min(timings), result


def _build_result(case, seconds, peer_seconds, peer):
    """Print and return a comparison whose target ratio is 2."""
    measured, peer_measured = f"{seconds:.3g} s", f"{peer_seconds:.3g} s, {peer}"
    print(f"{case}: {measured}, peer {peer_measured}", flush=True)
    return Result.from_comparison(case, measured, peer_measured, peer_seconds / seconds, 2)


def _compare_file_to_model(server, row_count):
    """Compare the time from a CSV file of `row_count` rows to a first prediction."""
    (x, y), rng = make_correlated_data(row_count, 15), np.random.default_rng(0)
    table = pd.DataFrame(x.round(4)).add_prefix("x")
    for level_count in (2, 3, 5, 12, 30):
        table[f"c{level_count}"] = rng.choice(
            [f"level{level}" for level in range(level_count)], row_count
        )
    table.assign(y=y).to_csv(file := server.directory / "table.csv", index=False)
    first_row = table.head(1)

    def train_and_predict():
        job = assert_success(server.api.submit_job(server.api.upload_dataset(file)))
        return server.api.predict(job["model"], first_row.to_dict("records"))[0]["probability"]

    seconds, probability = _time_fastest(train_and_predict)
    peer_seconds, solver, pipeline = min(
        (seconds, solver, fitted)
        for solver in ("newton-cholesky", "lbfgs")
        for seconds, fitted in [_time_fastest(partial(_train_with_pandas, file, solver))]
    )
    np.testing.assert_allclose(pipeline.predict_proba(first_row)[0, 1], probability, atol=0.01)
    case = f"CSV to servable model, {row_count:,} mixed rows"
    return _build_result(case, seconds, peer_seconds, f"pandas and scikit-learn {solver}")


def _train_with_pandas(file, solver):
    """Do the work of a default job: a holdout fit, a fit on all rows, and their metrics."""
    x = pd.read_csv(file, engine="pyarrow")
    y = x.pop("y")
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")), remainder=OneHotEncoder()
    )
    pipeline = make_pipeline(encoder, LogisticRegression(solver=solver, max_iter=1000))
    x_train, x_test, y_train, y_test = train_test_split(x, y, test_size=0.2, stratify=y)
    for fitted, x_scored, y_scored in (
        (clone(pipeline).fit(x_train, y_train), x_test, y_test),
        (pipeline.fit(x, y), x, y),
    ):
        probabilities = fitted.predict_proba(x_scored)[:, 1]
        for metric in (metrics.log_loss, metrics.roc_auc_score, metrics.average_precision_score):
            metric(y_scored, probabilities)
        metrics.confusion_matrix(y_scored, probabilities >= 0.5)
    return pipeline


def _compare_gradient_descent(api, row_count, feature_count, iterations):
    """Compare `iterations` steps of gradient descent with the formula in numpy."""
    (x, y), learning_rate = make_correlated_data(row_count, feature_count), 0.1
    options = {"solver": "gradient_descent", "learning_rate": learning_rate, "tolerance": 0}
    dataset = upload_arrays(api, x, y)
    (setup_seconds, _), (seconds, model) = (
        time_fastest_job(
            api, dataset, should_converge=False, max_iterations=count, validation=None, **options
        )
        for count in (0, iterations)
    )
    design = np.column_stack([np.ones(row_count), standardize(x)])
    is_penalized = np.arange(feature_count + 1) > 0

    def run_numpy_descent():
        """Return the final J, computing it at each step as logitd does for its history."""
        theta = np.zeros(feature_count + 1)
        for _ in range(iterations + 1):
            h, l2_gradient = 1 / (1 + np.exp(-(design @ theta))), theta * is_penalized
            cost = (
                -y @ np.log(h) - (1 - y) @ np.log(1 - h) + l2_gradient @ l2_gradient / 2
            ) / row_count
            theta = theta - learning_rate * (design.T @ (h - y) + l2_gradient) / row_count
        return cost

    peer_seconds, cost = _time_fastest(run_numpy_descent)
    np.testing.assert_allclose(model["cost"], cost, rtol=1e-9)
    case = f"{iterations:,} iterations of gradient descent, {row_count:,} × {feature_count}"
    return _build_result(case, seconds - setup_seconds, peer_seconds, "the numpy formula")


def _compare_summary(api, row_count, feature_count):
    """Compare an unpenalized fit and its standard errors with statsmodels."""
    x, y = make_correlated_data(row_count, feature_count)
    dataset = upload_arrays(api, x, y)
    seconds, summary = _time_fastest(
        lambda: api.get_summary(api.train_model(dataset, lam=0, validation=None))
    )
    peer_seconds, standard_errors = _time_fastest(
        lambda: sm.Logit(y, sm.add_constant(x)).fit(disp=False).bse
    )
    np.testing.assert_allclose(
        [term["std_error"] for term in summary["terms"]], standard_errors, rtol=1e-5
    )
    case = f"stored table to summary, {row_count:,} × {feature_count}"
    return _build_result(case, seconds, peer_seconds, "statsmodels Logit")
