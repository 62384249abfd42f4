"""Classification metrics from sums that are mergeable across partitions.

All metrics are weighted by the sample weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from service.glm.arrays import FloatArray, IntArray
from service.glm.link import (
    Link,
    Predictions,
    compute_log_probabilities,
    log_sigmoid,
    sigmoid,
)
from service.glm.partitions import add_elementwise
from service.glm.ranking import ScoreDistribution

CALIBRATION_BIN_COUNT = 10
MAX_CURVE_POINTS = 40
MAX_LOSS = 1e100
# The size limit of the score distributions of all classes together, by `MetricsDetail`.
MAX_SCORE_ENTRIES = {"auc": 2**15, "all": 2**18}
MIN_SCORE_ENTRIES_PER_CLASS = 2**11

# Which metrics to accumulate. A search needs only its selection metric for each candidate.
type MetricsDetail = Literal["cost", "accuracy", "auc", "all"]


@dataclass(frozen=True, eq=False)
class MetricsAccumulator:
    """The sufficient statistics of a model's metrics. `+` merges those of disjoint rows."""

    link: Link
    row_count: int
    confusion_matrix: FloatArray  # (classes, classes): weights by true and by predicted class
    loss_sums: FloatArray  # Σ w·loss and Σ w·loss²
    # One per logit if the detail is "auc" or "all", and otherwise empty.
    score_distributions: list[ScoreDistribution]
    # Empty unless the detail is "all": Σ w·squared error; Σ w·loss of each logit as a binary
    # classifier, (logits,); and the calibration sums of w, w·h and w·y, (logits, 3, bins).
    detail_sums: list[FloatArray]

    @staticmethod
    def from_predictions(
        predictions: Predictions,
        labels: IntArray,
        sample_weight: FloatArray,
        link: Link,
        detail: MetricsDetail = "all",
    ) -> MetricsAccumulator:
        """Accumulate the sums that `detail` needs from `predictions` and the true `labels`."""
        logits, probabilities, predicted_labels = predictions
        log_probabilities = compute_log_probabilities(logits, link)
        class_count, true_class = len(log_probabilities), (labels, np.arange(len(labels)))
        cells = labels * np.intp(class_count) + predicted_labels
        confusion_matrix = (
            np.bincount(cells, sample_weight, class_count**2)
            .astype(float)
            .reshape(class_count, class_count)
        )
        loss = -log_probabilities[true_class]
        loss_sums = np.array([loss @ sample_weight, np.square(loss) @ sample_weight])
        metrics = MetricsAccumulator(
            link=link,
            row_count=len(labels),
            confusion_matrix=confusion_matrix,
            loss_sums=loss_sums,
            score_distributions=[],
            detail_sums=[],
        )
        if detail not in MAX_SCORE_ENTRIES:
            return metrics
        one_hot = labels == np.arange(class_count - len(logits), class_count)[:, None]
        max_entries = max(MAX_SCORE_ENTRIES[detail] // len(logits), MIN_SCORE_ENTRIES_PER_CLASS)
        distributions = [
            ScoreDistribution.from_scores(scores, is_positive, sample_weight, max_entries)
            for scores, is_positive in zip(
                logits if link == "binary" else log_probabilities, one_hot, strict=True
            )
        ]
        if detail == "auc":
            return replace(metrics, score_distributions=distributions)
        squared_errors = np.square(probabilities).sum(axis=0) - 2 * probabilities[true_class] + 1
        binary_losses = (
            loss[None] if link == "binary" else -log_sigmoid(np.where(one_hot, logits, -logits))
        )
        calibration_sums = [
            _sum_calibration_bins(*class_arrays, sample_weight)
            for class_arrays in zip(probabilities[-len(logits) :], one_hot, strict=True)
        ]
        detail_sums = [
            squared_errors @ sample_weight,
            binary_losses @ sample_weight,
            np.array(calibration_sums),
        ]
        return replace(metrics, score_distributions=distributions, detail_sums=detail_sums)

    def __add__(self, other: MetricsAccumulator) -> MetricsAccumulator:
        return MetricsAccumulator(
            link=self.link,
            row_count=self.row_count + other.row_count,
            confusion_matrix=self.confusion_matrix + other.confusion_matrix,
            loss_sums=self.loss_sums + other.loss_sums,
            score_distributions=add_elementwise(
                self.score_distributions, other.score_distributions
            ),
            detail_sums=add_elementwise(self.detail_sums, other.detail_sums),
        )

    @property
    def class_totals(self) -> FloatArray:
        """The total sample weight of each true class."""
        return np.asarray(self.confusion_matrix.sum(axis=1))

    @property
    def total_weight(self) -> float:
        return float(self.confusion_matrix.sum())

    @property
    def distributions_by_class(self) -> dict[int, ScoreDistribution]:
        """The score distributions by class index; a binary model has one, for class 1.

        A class without both positive and negative rows is omitted.
        """
        first_label = len(self.confusion_matrix) - len(self.score_distributions)
        return {
            label: distribution
            for label, distribution in enumerate(self.score_distributions, first_label)
            if distribution
        }

    def compute_accuracy(self) -> float:
        """Return the weighted fraction of rows that are classified correctly."""
        return float(self.confusion_matrix.trace()) / self.total_weight

    def compute_log_loss(self) -> float:
        """Return the weighted mean of −log p(true class)."""
        return float(self.loss_sums[0]) / self.total_weight

    def compute_log_loss_standard_error(self, sample_size: float) -> float:
        """Return the standard error of the log loss over `sample_size` independent observations."""
        # The square of an extreme row's loss can overflow.
        mean_square = min(float(self.loss_sums[1]) / self.total_weight, MAX_LOSS**2)
        variance = max(mean_square - min(self.compute_log_loss(), MAX_LOSS / 2) ** 2, 0)
        return float(np.sqrt(variance / sample_size))

    def compute_auc(self) -> float | None:
        """Return the ROC AUC, macro-averaged one-vs-rest if multiclass, or None if undefined."""
        areas = [
            distribution.compute_auc() for distribution in self.distributions_by_class.values()
        ]
        return sum(areas) / len(areas) if areas else None

    def compute_brier_score(self) -> float:
        """Return the mean squared error of the probabilities; if binary, of class 1's only."""
        return float(self.detail_sums[0]) / self.total_weight / (2 if self.link == "binary" else 1)

    def get_classifier_losses(self) -> list[float]:
        """Return Σ w·loss for each logit, treated as a one-vs-rest binary classifier."""
        return [float(loss) for loss in self.detail_sums[1]]

    def get_calibration_sums(self, label: int) -> FloatArray:
        """Return the sums of w, w·h and w·y in each probability bin of class `label`, (3, bins)."""
        return np.asarray(self.detail_sums[2][label - len(self.confusion_matrix)])

    def scores_to_probabilities(self, scores: FloatArray) -> FloatArray:
        """Convert `scores` (logits if binary, and otherwise log-probabilities) to probabilities."""
        return sigmoid(scores) if self.link == "binary" else np.exp(scores)

    def find_best_f1_threshold(self) -> float | None:
        """Return the threshold that maximizes a binary model's F1, or None if a class is absent.

        It is halfway between the lowest probability predicted as positive and the next lower one.
        """
        if not (distribution := self.distributions_by_class.get(1)):
            return None
        index = distribution.find_best_f1_index()
        return float(self.scores_to_probabilities(distribution.scores[index : index + 2]).mean())


# For each value of `select_by`: the metric, and the sign that makes lower values better.
SCORERS = {
    "cost": (MetricsAccumulator.compute_log_loss, 1),
    "accuracy": (MetricsAccumulator.compute_accuracy, -1),
    "auc": (MetricsAccumulator.compute_auc, -1),
}


def build_metrics_report(
    metrics: MetricsAccumulator, classes: Sequence[object], class_keys: Sequence[str]
) -> dict[str, Any]:
    """Return all metrics and curves in the API's format. `metrics` must have the detail "all".

    `class_keys` are the `classes` as strings, for use as the keys of JSON objects.
    """
    support, distributions = metrics.class_totals, metrics.distributions_by_class
    priors = support[support > 0] / metrics.total_weight
    precisions = [
        distribution.compute_average_precision() for distribution in distributions.values()
    ]
    return {
        "rows": metrics.row_count,
        "accuracy": metrics.compute_accuracy(),
        "log_loss": metrics.compute_log_loss(),
        "auc": metrics.compute_auc(),
        "average_precision": sum(precisions) / len(precisions) if precisions else None,
        "brier": metrics.compute_brier_score(),
        "baseline": {
            "class": classes[int(support.argmax())],
            "accuracy": float(priors.max()),
            "log_loss": float(priors @ np.log(1 / priors)),
        },
        "by_class": {
            key: _compute_class_metrics(metrics.confusion_matrix, label)
            for label, key in enumerate(class_keys)
        },
        "confusion": {"classes": list(classes), "matrix": metrics.confusion_matrix.tolist()},
        **{
            name: [
                {"class": classes[label], **build_curve(metrics, label)} for label in distributions
            ]
            for name, build_curve in _CURVE_BUILDERS.items()
        },
    }


def _sum_calibration_bins(
    probabilities: FloatArray, is_positive: FloatArray, sample_weight: FloatArray
) -> list[FloatArray]:
    """Return the sums of w, w·h and w·y in equal-width bins that are closed on the right."""
    bins = np.maximum(np.ceil(probabilities * CALIBRATION_BIN_COUNT).astype(np.intp) - 1, 0)
    return [
        np.bincount(bins, values, CALIBRATION_BIN_COUNT).astype(float)
        for values in (sample_weight, sample_weight * probabilities, sample_weight * is_positive)
    ]


def _compute_class_metrics(confusion_matrix: FloatArray, label: int) -> dict[str, float | None]:
    """Return the precision, recall, F1 and support of class `label`; None where undefined."""
    true_positives = float(confusion_matrix[label, label])
    actual = float(confusion_matrix[label].sum())
    predicted = float(confusion_matrix[:, label].sum())
    return {
        "precision": true_positives / predicted if predicted else None,
        "recall": true_positives / actual if actual else None,
        "f1": 2 * true_positives / (actual + predicted) if actual + predicted else None,
        "support": actual,
    }


def _build_roc_curve(metrics: MetricsAccumulator, label: int) -> dict[str, list[Any]]:
    """Return the downsampled ROC curve of class `label`, starting at (0, 0) with no threshold."""
    distribution = metrics.distributions_by_class[label]
    indices = distribution.select_curve_indices(MAX_CURVE_POINTS)
    return {
        "threshold": [
            None,
            *metrics.scores_to_probabilities(distribution.scores[indices]).tolist(),
        ],
        "false_positive_rate": [0.0, *distribution.false_positive_rate[indices].tolist()],
        "true_positive_rate": [0.0, *distribution.recall[indices].tolist()],
    }


def _build_precision_recall_curve(metrics: MetricsAccumulator, label: int) -> dict[str, list[Any]]:
    """Return the downsampled precision-recall curve of class `label`."""
    distribution = metrics.distributions_by_class[label]
    indices = distribution.select_curve_indices(MAX_CURVE_POINTS)
    return {
        "threshold": metrics.scores_to_probabilities(distribution.scores[indices]).tolist(),
        "precision": distribution.precision[indices].tolist(),
        "recall": distribution.recall[indices].tolist(),
    }


def _build_calibration_curve(metrics: MetricsAccumulator, label: int) -> dict[str, list[Any]]:
    """Return the mean probability, frequency and weight of class `label` in each nonempty bin."""
    weight, predicted, observed = metrics.get_calibration_sums(label)
    is_nonempty = weight > 0
    return {
        "predicted": (predicted[is_nonempty] / weight[is_nonempty]).tolist(),
        "observed": (observed[is_nonempty] / weight[is_nonempty]).tolist(),
        "weight": weight[is_nonempty].tolist(),
    }


_CURVE_BUILDERS = {
    "roc": _build_roc_curve,
    "precision_recall": _build_precision_recall_curve,
    "calibration": _build_calibration_curve,
}
