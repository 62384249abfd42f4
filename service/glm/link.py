"""Inverse link functions, which map logits z = θᵀx to probabilities and labels."""

from typing import Literal, NamedTuple

import numpy as np

from service.glm.arrays import BoolArray, FloatArray, IntArray

# "binary" has one logit, for the second of two classes. The others have one logit per class.
type Link = Literal["binary", "one_vs_all", "softmax"]

# Multiplying a binary logit by these signs gives the log-odds of class 0 and of class 1.
_BINARY_SIGNS = np.array([[-1.0], [1.0]])
_NEGATED_BINARY_SIGNS = -_BINARY_SIGNS
# These are arrays because converting Python scalars would dominate the time to score one row.
_ONE, _MAX_EXPONENT = np.array(1.0), np.array(709.0)


def sigmoid(logits: FloatArray) -> FloatArray:
    """Return 1 / (1 + e⁻ᶻ) elementwise, without overflow."""
    return _compute_sigmoid_of_negated(-logits)


def _compute_sigmoid_of_negated(values: FloatArray) -> FloatArray:
    """Return sigmoid(−v) = 1 / (1 + eᵛ) elementwise."""
    probabilities: FloatArray = _ONE / (_ONE + np.exp(np.minimum(values, _MAX_EXPONENT)))
    return probabilities


def log_sigmoid(logits: FloatArray) -> FloatArray:
    """Return log sigmoid(z) elementwise, accurately in both tails."""
    return np.minimum(logits, 0) - np.log1p(np.exp(-np.abs(logits)))


def log_softmax(scores: FloatArray) -> FloatArray:
    """Return the logarithm of the softmax over the classes of `scores`, (classes, rows)."""
    shifted: FloatArray = scores - scores.max(axis=0)
    shifted -= np.log(np.exp(shifted).sum(axis=0))
    return shifted


def compute_log_probabilities(logits: FloatArray, link: Link) -> FloatArray:
    """Return the log-probability of each class: (logits, rows) -> (classes, rows).

    One-vs-all is normalized in log space, because all of a row's sigmoids can underflow to 0.
    """
    if link == "binary":
        return log_sigmoid(logits * _BINARY_SIGNS)
    return log_softmax(logits if link == "softmax" else log_sigmoid(logits))


def compute_probabilities(logits: FloatArray, link: Link) -> FloatArray:
    """Return the probability of each class: (logits, rows) -> (classes, rows)."""
    if link == "binary":
        return _compute_sigmoid_of_negated(logits * _NEGATED_BINARY_SIGNS)
    return np.exp(compute_log_probabilities(logits, link))


class Predictions(NamedTuple):
    """A model's output for a batch of rows."""

    logits: FloatArray  # (logits, rows)
    probabilities: FloatArray  # (classes, rows)
    class_indices: IntArray  # (rows,): the index of each row's predicted class

    @staticmethod
    def from_logits(logits: FloatArray, link: Link, threshold: float) -> Predictions:
        """Compute the probabilities and the predicted classes of `logits`, (logits, rows).

        A binary model predicts class 1 where its probability is at least `threshold`. A multiclass
        model predicts the class with the largest logit, and ignores `threshold`.
        """
        probabilities = compute_probabilities(logits, link)
        if link == "binary":
            return Predictions(logits, probabilities, (probabilities[1] >= threshold).view(np.int8))
        return Predictions(logits, probabilities, logits.argmax(axis=0))

    def take(self, rows: BoolArray | slice) -> Predictions:
        """Return the predictions of `rows`."""
        return Predictions(
            self.logits[:, rows], self.probabilities[:, rows], self.class_indices[rows]
        )

    def count_labels(self) -> dict[int, int]:
        """Return the row count of each predicted class, by class index."""
        if len(self.class_indices) == 1:
            return {self.class_indices.item(): 1}
        row_counts = np.bincount(self.class_indices).tolist()
        return {index: row_count for index, row_count in enumerate(row_counts) if row_count}
