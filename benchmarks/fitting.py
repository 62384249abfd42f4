"""Dense fits: `seconds.fit` compared with a peer's time to scale the data and converge."""

from functools import partial

import numpy as np
from glum import GeneralizedLinearRegressor
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import (
    Result,
    make_correlated_data,
    run_server,
    time_fastest_job,
    upload_arrays,
)
from benchmarks.peer_timing import find_fastest_peer, standardize

# The maximum excess of a peer's J over logitd's, which is taken as the optimum. The benchmark
# fails if a peer finds a lower J.
COST_TOLERANCE = 1e-6
ROUNDING_TOLERANCE = 1e-10


def run_binary():
    """Yield the results of binary fits of three sizes."""
    for row_count, feature_count, min_ratio in (
        (1_000_000, 50, 8),
        (200_000, 500, 8),
        (20_000, 20, 2),
    ):
        yield compare_fit(
            f"fit {row_count:,} × {feature_count}",
            *make_correlated_data(row_count, feature_count),
            min_ratio,
        )


def run_multiclass():
    """Yield the results of one-vs-all and softmax fits."""
    x, y = make_correlated_data(50_000, 200, class_count=10)
    for link, min_ratio in (("one_vs_all", 5), ("softmax", 3)):
        yield compare_fit(f"fit 50,000 × 200, 10 classes, {link}", x, y, min_ratio, link=link)


def compare_fit(case, x, y, min_ratio, link="one_vs_all", weights=None):
    """Time a fit of `x` and `y` at λ = 1 by logitd and by its peers, and return the result."""
    weight_columns = {} if weights is None else {"w": weights}
    with run_server() as server:
        dataset = upload_arrays(server.api, x, y, **weight_columns)
        options = {
            "multiclass": link,
            "validation": None,
            "weight": next(iter(weight_columns), None),
        }
        seconds, model = time_fastest_job(server.api, dataset, **options)
    print(f"{case}\n  logitd: {seconds:.3f} s, {model['iterations']} iterations", flush=True)
    class_count = y.max() + 1
    targets = (
        [y]
        if class_count == 2 or link == "softmax"
        else [y == label for label in range(class_count)]
    )
    scaled = standardize(x, weights=weights)

    def is_accurate(thetas):
        costs = [compute_cost(scaled, *pair, weights) for pair in zip(targets, thetas, strict=True)]
        return is_near_optimum(np.mean(costs), model)

    peer_seconds, peer = find_fastest_peer(_build_peers(x, targets, weights), is_accurate)
    return Result.from_comparison(
        case, f"{seconds:.3f} s", f"{peer_seconds:.3f} s, {peer}", peer_seconds / seconds, min_ratio
    )


def _build_peers(x, targets, weights):
    """Return, by name, functions that fit each of `targets` at a tolerance."""

    def fit(make_estimator, dtype, tolerance):
        scaled = standardize(x, dtype, weights)
        estimators = [
            make_estimator(tolerance).fit(scaled, target, sample_weight=weights)
            for target in targets
        ]
        return [(estimator.intercept_, estimator.coef_) for estimator in estimators]

    def make_glum_estimator(tolerance):
        """Return glum's IRLS estimator, because its L-BFGS does not run with SciPy 1.18."""
        total_weight = len(x) if weights is None else weights.sum()
        options = {"family": "binomial", "alpha": 1 / total_weight, "l1_ratio": 0, "max_iter": 5000}
        return GeneralizedLinearRegressor(solver="irls-ls", gradient_tol=tolerance, **options)

    # The peer that is likely to be fastest runs first, so that the others can time out early.
    is_binary = targets[0].max() == 1
    solvers = ["newton-cholesky", "newton-cg", "lbfgs"]
    factories = {
        f"scikit-learn {name}": partial(make_scikit_learn_classifier, name)
        for name in (solvers if is_binary and len(x) > x.shape[1] else [*solvers[1:], solvers[0]])
    }
    slower_solvers = ["newton-cd-gram", "newton-cd", "sag", "saga"]
    # Neither glum nor liblinear supports softmax.
    if is_binary:
        factories["glum"] = make_glum_estimator
        slower_solvers.append("liblinear")
    factories |= {
        f"scikit-learn {name}": partial(make_scikit_learn_classifier, name)
        for name in slower_solvers
    }
    return {
        f"{name} {dtype.__name__}": partial(fit, make_estimator, dtype)
        for name, make_estimator in factories.items()
        for dtype in (np.float32, np.float64)
    }


def make_scikit_learn_classifier(solver, tolerance):
    """Return an unfitted LogisticRegression with the default penalty, which is λ = 1."""
    return LogisticRegression(solver=solver, tol=tolerance, max_iter=5000)


def is_near_optimum(peer_cost, model):
    """Return whether `peer_cost` is within COST_TOLERANCE of the cost of `model`."""
    assert peer_cost > model["cost"] - ROUNDING_TOLERANCE, "A peer found a lower J."
    return peer_cost < model["cost"] + COST_TOLERANCE


def compute_cost(scaled, y, theta, weights=None):
    """Return J at λ = 1 for `theta`, a pair of intercepts and coefficients."""
    intercepts, coefficients = (np.atleast_2d(part).astype(float) for part in theta)
    logits = scaled @ coefficients.T + intercepts
    if len(coefficients) == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    losses = logsumexp(logits, axis=1) - logits[np.arange(len(y)), y.astype(int)]
    weights = np.ones(len(y)) if weights is None else weights
    return (losses @ weights + np.square(coefficients).sum() / 2) / weights.sum()
