"""Tables whose shape or distribution is difficult for a solver that samples rows."""

from functools import partial

import numpy as np
from liblinear import liblinearutil
from scipy.sparse import csr_matrix
from sklearn.datasets import dump_svmlight_file

from benchmarks.fitting import (
    compare_fit,
    compute_cost,
    is_near_optimum,
    make_scikit_learn_classifier,
)
from benchmarks.harness import Result, make_correlated_data, run_server, time_fastest_job
from benchmarks.peer_timing import find_fastest_peer, standardize

ROW_COUNT, FEATURE_COUNT = 300_000, 40
SPARSE_ROW_COUNT, SPARSE_FEATURE_COUNT, NONZEROS_PER_ROW = 200_000, 50_000, 40
MIN_RATIO = 2


def run():
    """Yield the result of a fit on each kind of table."""
    rng, size = np.random.default_rng(1), f"{ROW_COUNT:,} × {FEATURE_COUNT}"
    x, y = make_correlated_data(ROW_COUNT, FEATURE_COUNT, seed=1)
    logits = standardize(x) @ rng.normal(0, 0.3, FEATURE_COUNT)
    noise, order = rng.logistic(size=ROW_COUNT), np.lexsort((x[:, 0], y))
    yield compare_fit(f"sorted rows, {size}", x[order], y[order], MIN_RATIO)
    is_rare = logits + noise > np.quantile(logits + noise, 0.998)
    yield compare_fit(f"0.2% positives, {size}", x, is_rare.astype(int), MIN_RATIO)
    yield compare_fit(
        f"nearly separable, {size}", x, (100 * logits + noise > 0).astype(int), MIN_RATIO
    )
    yield compare_fit(f"weights, {size}", x, y, MIN_RATIO, weights=rng.lognormal(0, 1.5, ROW_COUNT))
    heavy_tailed = rng.standard_t(1.5, (ROW_COUNT, FEATURE_COUNT))
    labels = heavy_tailed @ rng.normal(0, 0.2, FEATURE_COUNT) + noise > 0
    yield compare_fit(f"heavy tails, {size}", heavy_tailed, labels.astype(int), MIN_RATIO)
    yield compare_fit("wide, 2,000 × 20,000", *make_correlated_data(2000, 20_000), MIN_RATIO)
    multiclass_data = make_correlated_data(30_000, 50, class_count=100)
    yield compare_fit("100 classes, 30,000 × 50, one_vs_all", *multiclass_data, 5)
    yield compare_fit(
        "100 classes, 30,000 × 50, softmax", *multiclass_data, MIN_RATIO, link="softmax"
    )
    yield _compare_sparse()


def _compare_sparse():
    """Compare a fit of a large sparse table with LIBLINEAR and scikit-learn."""
    rng, case = np.random.default_rng(0), f"sparse, {SPARSE_ROW_COUNT:,} × {SPARSE_FEATURE_COUNT:,}"
    rows = np.repeat(np.arange(SPARSE_ROW_COUNT), NONZEROS_PER_ROW)
    # A few columns are common and most are rare, as words are.
    columns = (SPARSE_FEATURE_COUNT ** rng.random(len(rows))).astype(int)
    x = csr_matrix((rng.integers(1, 20, len(rows)) / 64, (rows, columns)))[:, 1:]
    logits = x @ rng.normal(0, 2, x.shape[1])
    y = (logits - np.median(logits) + rng.logistic(size=SPARSE_ROW_COUNT) > 0).astype(int)
    with run_server() as server:
        dump_svmlight_file(x, y, str(file := server.directory / "table"), zero_based=False)
        options = {"target": "label", "standardize": False, "validation": None}
        seconds, model = time_fastest_job(server.api, server.api.upload_dataset(file), **options)
    print(f"{case}\n  logitd: {seconds:.3f} s, {model['iterations']} iterations", flush=True)
    problem = liblinearutil.problem(y, x)
    problem.set_bias(1)

    def fit_liblinear(tolerance):
        """Return θ from LIBLINEAR. The option -R excludes the intercept from the penalty."""
        fit = liblinearutil.train(problem, f"-s 0 -c 1 -B 1 -R -q -e {tolerance}")
        coefficients, intercept = fit.get_decfun(fit.get_labels().index(1))
        return intercept, coefficients

    def fit_scikit_learn(solver, dtype, tolerance):
        fit = make_scikit_learn_classifier(solver, tolerance).fit(x.astype(dtype, copy=False), y)
        return fit.intercept_, fit.coef_

    peers = {"LIBLINEAR": fit_liblinear} | {
        f"scikit-learn {solver} {dtype.__name__}": partial(fit_scikit_learn, solver, dtype)
        for solver in ("newton-cg", "lbfgs", "newton-cd", "sag")
        for dtype in (np.float64, np.float32)
    }
    peer_seconds, peer = find_fastest_peer(
        peers, lambda theta: is_near_optimum(compute_cost(x, y, theta), model)
    )
    return Result.from_comparison(
        case, f"{seconds:.3f} s", f"{peer_seconds:.3f} s, {peer}", peer_seconds / seconds, MIN_RATIO
    )
