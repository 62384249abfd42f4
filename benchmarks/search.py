"""A 5-fold search over 20 values of λ, with its final fit. All solvers use the same folds."""

from functools import partial

import numpy as np
from glum import GeneralizedLinearRegressorCV
from joblib import parallel_config
from sklearn.linear_model import LogisticRegressionCV

from benchmarks.harness import (
    Result,
    make_correlated_data,
    run_server,
    time_fastest_job,
    upload_arrays,
)
from benchmarks.peer_timing import find_fastest_peer, standardize
from tests.support.tables import compute_fold_masks

ROW_COUNT, FEATURE_COUNT, FOLD_COUNT = 100_000, 100, 5
LAMBDAS = np.geomspace(1e3, 1e-2, 20)
# The allowed difference from logitd's held-out log loss at each λ. The absolute part is about the
# difference between adjacent candidates near the best one. The relative part applies to a
# candidate's distance from the best, because the peers scale once instead of in each fold, which
# matters where the penalty is strong.
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 1e-5, 0.05
RIDGE_SOLVERS = ("newton-cholesky", "newton-cd-gram", "lbfgs", "newton-cg")
LASSO_SOLVERS = ("newton-cd-gram", "newton-cd", "saga", "liblinear")


def run():
    """Yield the results of a ridge search and a lasso search."""
    x, y = make_correlated_data(ROW_COUNT, FEATURE_COUNT)
    for name, l1_ratio in (("ridge", 0), ("lasso", 1)):
        yield _compare_search(f"{name} search, {ROW_COUNT:,} × {FEATURE_COUNT}", x, y, l1_ratio)


def _compare_search(case, x, y, l1_ratio):
    """Time the search with logitd and with its peers, and return the result."""
    options = {"lam": LAMBDAS.tolist(), "l1_ratio": l1_ratio, "validation": {"folds": FOLD_COUNT}}
    with run_server() as server:
        seconds, model = time_fastest_job(server.api, upload_arrays(server.api, x, y), **options)
    print(f"{case}\n  logitd: {seconds:.3f} s", flush=True)
    expected_scores = np.array([candidate["score"] for candidate in model["search"]["candidates"]])
    splits = [
        (np.flatnonzero(~mask), np.flatnonzero(mask))
        for mask in compute_fold_masks(y, FOLD_COUNT, seed=0)
    ]
    # The peer that is likely to be fastest runs first, so that the others can time out early.
    solvers = LASSO_SOLVERS if l1_ratio else RIDGE_SOLVERS
    searches = {
        f"scikit-learn {name}": partial(_search_with_scikit_learn, name) for name in solvers
    }
    searches["glum"] = _search_with_glum
    peers = {
        f"{name} {dtype.__name__}": partial(search, x, y, dtype, splits, l1_ratio)
        for name, search in searches.items()
        for dtype in (np.float64, np.float32)
    }
    tolerances = ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * (expected_scores - expected_scores.min())
    peer_seconds, peer = find_fastest_peer(
        peers, lambda scores: (np.abs(scores - expected_scores) < tolerances).all()
    )
    return Result.from_comparison(
        case, f"{seconds:.2f} s", f"{peer_seconds:.2f} s, {peer}", peer_seconds / seconds, 5
    )


def _search_with_scikit_learn(solver, x, y, dtype, splits, l1_ratio, tolerance):
    """Return the held-out log loss at each λ, from LogisticRegressionCV."""
    search = LogisticRegressionCV(
        alphas=LAMBDAS,
        l1_ratios=[l1_ratio],
        cv=splits,
        solver=solver,
        tol=tolerance,
        max_iter=5000,
        scoring="neg_log_loss",
        # These solvers use one core, so their folds run in parallel.
        n_jobs=-1 if solver in ("newton-cd", "saga", "liblinear") else None,
    )
    with parallel_config("threading"):
        return -search.fit(standardize(x, dtype), y).scores_.mean(axis=0).ravel()


def _search_with_glum(x, y, dtype, splits, l1_ratio, tolerance):
    """Return the held-out log loss at each λ, from glum's cross-validation."""
    alphas = LAMBDAS / len(splits[0][0])
    search = GeneralizedLinearRegressorCV(
        family="binomial", alphas=alphas, l1_ratio=l1_ratio, cv=splits, gradient_tol=tolerance
    )
    return search.fit(standardize(x, dtype), y).deviance_path_.mean(axis=0).ravel() / 2
