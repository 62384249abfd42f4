"""Training on LIBSVM files, and on the public reference files with default options."""

import io

import numpy as np
import pytest
from scipy.sparse import random_array
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from tests.support.client import assert_success, get_theta
from tests.support.tables import build_columns, get_reference_path


def make_libsvm_data(row_count, column_count, density):
    """Return a sparse matrix, its labels, and both as the bytes of a LIBSVM file."""
    random = np.random.default_rng(0)
    x = random_array((row_count, column_count), density=density, format="lil", rng=random)
    x[0, column_count - 1] = 1
    x = x.tocsr()
    x.data = np.ceil(x.data * 100)
    y = np.where(
        x @ random.normal(size=column_count) / 50 + random.logistic(size=row_count) > 0, 1, -1
    )
    dump_svmlight_file(x, y, buffer := io.BytesIO(), zero_based=False)
    return x, y, buffer.getvalue()


def test_small_libsvm_file_matches_dense_table(api):
    x, y, content = make_libsvm_data(300, 8, 0.4)
    dataset = api.upload_dataset(content)
    model = api.train_model(dataset, "label", lam=0)
    assert get_theta(model) == pytest.approx(
        get_theta(api.train_model(build_columns(x.toarray(), y), lam=0))
    )
    rows = assert_success(api.get(f"/datasets/{dataset}/rows"))["items"]
    assert list(rows[1].values()) == [y[1], *x.toarray()[1]]


def test_wide_libsvm_file_matches_scikit_learn_on_scaled_columns(api):
    x, y, content = make_libsvm_data(3000, 5000, 0.004)
    dataset = api.upload_dataset(content)
    model = api.train_model(
        dataset, "label", lam=30, features=[f"x{number}" for number in range(1, 5001)]
    )
    scaled = StandardScaler(with_mean=False).fit_transform(x)
    expected = (
        LogisticRegression(alpha=30, solver="newton-cg", tol=1e-10)
        .fit(scaled, y)
        .predict_proba(scaled)
    )
    assert model["converged"]
    np.testing.assert_allclose(
        api.predict_probabilities(model, x[:5].toarray().tolist()), expected[:5], atol=1e-5
    )
    metrics = assert_success(
        api.post(f"/models/{model['ref']}/evaluate", json={"dataset": dataset})
    )
    assert metrics["log_loss"] == pytest.approx(
        -np.log(expected[np.arange(3000), (y + 1) // 2]).mean(), rel=1e-5
    )


@pytest.mark.parametrize(
    ("filename", "target"),
    [
        ("Default.csv", "default"),
        ("Default.xlsx", "default"),
        ("SMSSpamCollection", "x1"),
        ("Telco-Customer-Churn.csv", "Churn"),
        ("adult.data", "x15"),
        ("bank.csv", "y"),
        ("breast-cancer-wisconsin.data", "x11"),
        ("ex2data1.txt", "x3"),
        ("ex2data2.txt", "x3"),
        ("heart_scale", "label"),
        ("optdigits.tes", "x65"),
        ("optdigits.tra", "x65"),
        ("penguins.csv", "species"),
        ("sex2.csv", "case"),
        ("ucla_binary.csv", "admit"),
        ("winequality-red.csv", "quality"),
    ],
)
def test_reference_file_trains_with_default_options(api, filename, target):
    model = api.train_model(api.upload_dataset(get_reference_path(filename)), target)
    training = model["metrics"]["training"]
    assert model["converged"]
    assert training["log_loss"] < training["baseline"]["log_loss"]


def test_features_absent_from_libsvm_file_are_zero(api):
    narrow_dataset = api.upload_dataset("1 1:2\n-1 1:-1 2:1\n1 2:3\n")
    model = api.train_model(
        api.upload_dataset(make_libsvm_data(300, 8, 0.4)[2]),
        "label",
        validation={"dataset": narrow_dataset},
    )
    probabilities = api.predict_probabilities(
        model, [[*row, *[0] * 6] for row in ([2, 0], [-1, 1], [0, 3])]
    )
    expected = -np.log([probabilities[0][1], probabilities[1][0], probabilities[2][1]]).mean()
    assert model["metrics"]["validation"]["log_loss"] == pytest.approx(expected)
    metrics = assert_success(
        api.post(f"/models/{model['ref']}/evaluate", json={"dataset": narrow_dataset})
    )
    assert metrics["log_loss"] == pytest.approx(expected)


def test_huge_sparse_value_gives_valid_probability(api):
    name = api.create_model([0, 10, -20, *[1] * 4998], [f"x{number}" for number in range(1, 5001)])
    content = "0 1:1e308 2:1e308\n0 1:1e308\n" + "0 3:1\n" * 1000
    body = assert_success(
        api.post("/predict", params={"model": name, "format": "libsvm"}, content=content)
    )
    assert all(0 <= prediction["probability"] <= 1 for prediction in body["predictions"])
