"""Text and mixed tables: `seconds.fit` compared with pipelines that also encode the table."""

import io
from functools import partial

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from scipy.sparse import csr_matrix, hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

from benchmarks.fitting import compute_cost, is_near_optimum, make_scikit_learn_classifier
from benchmarks.harness import Result, make_correlated_data, run_server, time_fastest_job
from benchmarks.peer_timing import find_fastest_peer, standardize

DOCUMENT_COUNT, VOCABULARY_SIZE = 200_000, 30_000
ROW_COUNT, NUMERIC_FEATURE_COUNT = 500_000, 10
LEVEL_COUNTS = (2, 3, 5, 10, 20, 50, 100, 250, 500, 1000)
SOLVERS = ("newton-cg", "liblinear", "lbfgs", "newton-cd", "sag")


def run():
    """Yield the results for a text table and for a table of numbers and categories."""
    yield _compare_pipelines(
        f"text, {DOCUMENT_COUNT:,} documents", _make_text_table(), _encode_tf_idf, SOLVERS
    )
    case = f"mixed, {ROW_COUNT:,} rows, {len(LEVEL_COUNTS)} categories"
    yield _compare_pipelines(
        case, _make_mixed_table(), _encode_one_hot, ("newton-cholesky", *SOLVERS)
    )


def _sample_zipf(rng, count, size):
    """Return `size` integers below `count`, with Zipf-distributed frequencies."""
    probabilities = 1 / np.arange(1, count + 1)
    return rng.choice(count, size, p=probabilities / probabilities.sum())


def _make_text_table():
    """Return a table of random documents, labeled by a linear model of their words."""
    rng = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = np.array(
        ["".join(rng.choice(letters, rng.integers(3, 10))) for _ in range(VOCABULARY_SIZE)]
    )
    ends = rng.integers(5, 26, DOCUMENT_COUNT).cumsum()
    word_indices = _sample_zipf(rng, VOCABULARY_SIZE, ends[-1])
    logits = np.add.reduceat(
        rng.normal(0, 0.6, VOCABULARY_SIZE)[word_indices], np.append(0, ends[:-1])
    )
    texts = [
        " ".join(document_words.tolist()).capitalize() + "."
        for document_words in np.split(words[word_indices], ends[:-1])
    ]
    y = logits - np.median(logits) + rng.logistic(size=DOCUMENT_COUNT) > 0
    return pd.DataFrame({"text": texts, "y": y.astype(int)})


def _make_mixed_table():
    """Return a table of numeric and categorical features, labeled by a linear model."""
    rng = np.random.default_rng(0)
    x, _ = make_correlated_data(ROW_COUNT, NUMERIC_FEATURE_COUNT)
    table = pd.DataFrame(x, columns=[f"x{index}" for index in range(NUMERIC_FEATURE_COUNT)])
    logits = standardize(x) @ rng.normal(0, 0.3, NUMERIC_FEATURE_COUNT)
    for count in LEVEL_COUNTS:
        levels = _sample_zipf(rng, count, ROW_COUNT)
        table[f"c{count}"] = np.array([f"level{level:04}" for level in range(count)])[levels]
        logits += rng.normal(0, 0.5, count)[levels]
    return table.assign(y=(logits + rng.logistic(size=ROW_COUNT) > 0).astype(int))


def _encode_tf_idf(table, dtype):
    """Return the TF-IDF matrix of the `text` column."""
    return TfidfVectorizer(dtype=dtype).fit_transform(table["text"])


def _encode_one_hot(table, dtype):
    """Return a sparse matrix of the standardized numbers and one-hot categories."""
    numbers = standardize(table.filter(regex="^x").to_numpy(), dtype)
    levels = OneHotEncoder(dtype=dtype).fit_transform(table.filter(regex="^c"))
    return hstack([csr_matrix(numbers), levels], format="csr")


def _fit_glum(table, dtype, tolerance):
    """Fit glum on pandas categoricals, which it never expands and is fastest on; return θ."""
    numbers = table.filter(regex="^x")
    frame = pd.DataFrame(standardize(numbers.to_numpy(), dtype), columns=numbers.columns)
    frame = frame.join(table.filter(regex="^c").astype("category"))
    options = {"family": "binomial", "alpha": 1 / len(table), "l1_ratio": 0}
    fitted = GeneralizedLinearRegressor(gradient_tol=tolerance, **options).fit(frame, table["y"])
    return fitted.intercept_, fitted.coef_


def _compare_pipelines(case, table, encode, solvers):
    """Time logitd, and each of `solvers` after `encode`, on `table`, and return the result."""

    def fit_pipeline(solver, dtype, tolerance):
        fitted = make_scikit_learn_classifier(solver, tolerance).fit(
            encode(table, dtype), table["y"]
        )
        return fitted.intercept_, fitted.coef_

    table.to_parquet(buffer := io.BytesIO())
    with run_server() as server:
        dataset = server.api.upload_dataset(buffer.getvalue())
        seconds, model = time_fastest_job(server.api, dataset, lam=1, validation=None)
    print(f"{case}\n  logitd: {seconds:.3f} s, {model['iterations']} iterations", flush=True)
    fits = {"glum": partial(_fit_glum, table)} if encode is _encode_one_hot else {}
    fits |= {f"scikit-learn {solver}": partial(fit_pipeline, solver) for solver in solvers}
    peers = {
        f"{name} {dtype.__name__}": partial(fit, dtype)
        for name, fit in fits.items()
        for dtype in (np.float64, np.float32)
    }
    encoded, y = encode(table, np.float64), table["y"].to_numpy()
    peer_seconds, peer = find_fastest_peer(
        peers, lambda theta: is_near_optimum(compute_cost(encoded, y, theta), model)
    )
    return Result.from_comparison(
        case, f"{seconds:.2f} s", f"{peer_seconds:.2f} s, {peer}", peer_seconds / seconds, 2
    )
