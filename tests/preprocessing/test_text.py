"""Text features: tokenization, vocabulary selection and TF-IDF."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

from service.preprocessing.feature import MAX_VOCABULARY_SIZE, Feature
from service.preprocessing.text import DocumentFrequencies, TokenCounts
from tests.support.client import assert_problem, assert_success, get_theta
from tests.support.tables import compute_fold_masks, get_reference_path, to_records


def make_message_table(row_count=300, seed=0):
    random = np.random.default_rng(seed)
    y = random.random(row_count) < 0.4
    neutral_words = [f"word{number}" for number in range(400)]
    spam_words = ["FREE", "prize!", "Größe"]
    texts = [
        " ".join(
            [
                *random.choice(neutral_words, 6),
                *random.choice(spam_words, random.poisson(0.2 + 2 * is_spam)),
            ]
        )
        for is_spam in y
    ]
    return {"message": texts, "y": y}


def build_sklearn_pipeline():
    return make_pipeline(
        TfidfVectorizer(), LogisticRegression(alpha=0.1, solver="newton-cg", tol=1e-10)
    )


def test_tf_idf_matches_scikit_learn(api):
    table = make_message_table()
    new_texts = [*make_message_table(20, seed=1)["message"], "nothing known", ""]
    model = api.train_model(table, lam=0.1)
    expected = build_sklearn_pipeline().fit(table["message"], table["y"])
    names = [f"message~{word}" for word in expected[0].get_feature_names_out()]
    assert list(model["theta"][0]["coefficients"]) == names
    np.testing.assert_allclose(
        api.predict_probabilities(model, [[text] for text in new_texts]),
        expected.predict_proba(new_texts),
        atol=1e-5,
    )


def test_vocabulary_is_fitted_without_held_out_rows(api):
    table = make_message_table()
    texts, y, probabilities = np.array(table["message"]), table["y"], np.empty(300)
    for held_out in compute_fold_masks(y.astype(int), 3, seed=0):
        pipeline = build_sklearn_pipeline().fit(texts[~held_out], y[~held_out])
        probabilities[held_out] = pipeline.predict_proba(texts[held_out])[:, 1]
    model = api.train_model(table, lam=0.1, validation={"folds": 3})
    expected = log_loss(y, probabilities)
    assert model["metrics"]["validation"]["log_loss"] == pytest.approx(expected, rel=1e-5)


def test_integer_weights_are_equivalent_to_repeated_rows(api):
    table, counts = make_message_table(), np.arange(300) % 3
    copies = {name: np.repeat(values, counts) for name, values in table.items()}
    options = {"lam": 0.1, "types": {"message": "text"}, "tolerance": 1e-11}
    weighted = api.train_model(table | {"w": counts}, weight="w", **options)
    expected = get_theta(api.train_model(copies, **options))
    assert get_theta(weighted) == pytest.approx(expected, abs=1e-6)


def test_explanation_lists_words_and_sums_to_logit(api):
    table = make_message_table() | {"hour": np.arange(300) % 24 + 0.5, "via": list("abc") * 100}
    model = api.train_model(table)
    rows = [
        {"message": "word1 ＦＲＥＥ unheard", "hour": 3, "via": "a"},
        *to_records(table)[:5],
        {"message": None, "hour": 3, "via": "a"},
    ]
    predictions = api.predict(model, rows, explain=True)
    assert len(model["search"]["candidates"]) == 20
    assert list(predictions[0]["words"]) == ["message~free", "message~word1"]
    assert predictions[-1]["words"] == {}
    for prediction in predictions:
        logit = prediction["baseline"] + sum(prediction["contributions"].values())
        assert expit(logit) == pytest.approx(prediction["probability"])
    response = api.get("/predict", params={"model": model["ref"], **rows[0]})
    by_query = assert_success(response)["predictions"][0]
    assert by_query["probability"] == pytest.approx(predictions[0]["probability"], abs=1e-14)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't STOP, a café!", ["café", "don", "stop"]),
        ("cafe\u0301", ["café"]),
        ("नमस्ते दुनिया", ["दुनिया", "नमस्ते"]),
        ("免费领 now", ["now", "免", "免费", "费", "费领", "领"]),
        ("N/A", []),
    ],
)
def test_tokenizer_supports_any_script(text, words):
    assert TokenCounts.from_texts([text]).tokens == words


def test_model_learns_from_text_without_spaces(api):
    random, characters = np.random.default_rng(0), list("的一是不了人我在有他这中大来上国个到说们")
    y = np.arange(200) % 2
    texts = [
        "".join(
            [*random.choice(characters, 8), ("费免", "免费")[label], *random.choice(characters, 8)]
        )
        for label in y
    ]
    model = api.train_model({"message": texts, "y": y})
    assert model["features"] == [{"name": "message", "type": "text"}]
    assert model["metrics"]["validation"]["accuracy"] > 0.95


def test_vocabulary_keeps_most_frequent_words():
    token_counts = TokenCounts.from_texts(
        [
            " ".join(f"w{number}" for number in range(MAX_VOCABULARY_SIZE + 10)),
            "zebra",
            "zebra " + "x" * 99,
        ]
    )
    frequencies = DocumentFrequencies.from_token_counts(token_counts, np.ones(3))
    words = frequencies.fit_vocabulary(Feature("text", "text")).levels
    assert (len(words), words[-1]) == (MAX_VOCABULARY_SIZE, "zebra")
    assert "x" * 99 not in words


@pytest.mark.parametrize(
    "options", [{"lam": 0}, {"firth": True}, {"solver": "newton"}, {"initial_theta": [0]}], ids=str
)
def test_options_that_need_a_small_known_term_count_are_rejected(api, options):
    assert_problem(api.submit_job(make_message_table(), **options), 422, "incompatible_options")


def test_default_penalty_classifies_sms_spam(api):
    dataset = api.upload_dataset(get_reference_path("SMSSpamCollection"))
    model = api.train_model(dataset, "x1", validation={"folds": 5})
    held_out = model["metrics"]["validation"]
    assert (model["rows"], model["converged"]) == (5574, True)
    assert held_out["accuracy"] >= 0.98
    assert held_out["by_class"]["spam"]["recall"] >= 0.88
