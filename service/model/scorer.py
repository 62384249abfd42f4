"""Computation of predictions, their logits, and each feature's contribution to the logits."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from service.errors import InvalidInputError, format_value
from service.glm.arrays import FloatArray, IntArray
from service.glm.link import Predictions
from service.glm.parallel import compute_block_slices, map_blocks
from service.model.input_validation import InputMonitor, ValueGetter, check_no_missing_values
from service.model.model import Model
from service.preprocessing.inputs import FeatureArrays, RowNumbers

# Probabilities saturate far below this bound, and sums and differences of such values stay finite.
MAX_CONTRIBUTION = 1e300
MAX_EXPLAINED_WORDS = 50


class Scorer:
    """Computes z = baseline + Σ coefficient × (term − training mean of the term).

    The baseline is the logit of the mean training row. An unknown level is treated as that mean, so
    it contributes 0.
    """

    def __init__(self, model: Model) -> None:
        self._layout = layout = model.layout
        self._link, self._rejects_missing = model.link, model.missing == "error"
        encoding = model.encoding
        self._coefficients = coefficients = model.theta / encoding.scales
        dense_terms = slice(1, layout.dense_term_count)
        self.baseline: FloatArray = coefficients @ (encoding.means - encoding.scaler.center)
        self._baseline_column = self.baseline[:, None]
        self._fill_values = encoding.fill_values
        self._dense_means = encoding.means[dense_terms, None]
        self.dense_coefficients: FloatArray = coefficients[:, dense_terms].copy()

        code_counts = [feature.unknown_code + 1 for feature in layout.categories]
        self._code_offsets = np.cumsum([0, *code_counts])[:-1, None]
        self._effects_by_code = np.zeros((len(coefficients), sum(code_counts)))
        for offset, terms in zip(self._code_offsets[:, 0], layout.level_term_ranges, strict=True):
            level_coefficients, level_fractions = coefficients[:, terms], encoding.means[terms]
            effects = level_coefficients - (level_coefficients @ level_fractions)[:, None]
            self._effects_by_code[:, offset : offset + len(terms)] = np.where(
                level_fractions > 0, effects, 0
            )
        word_slices = [slice(terms.start, terms.stop) for terms in layout.word_term_ranges]
        self._text_parameters = [
            (
                coefficients[:, word_slice].T.copy(),
                coefficients[:, word_slice] @ encoding.means[word_slice],
            )
            for word_slice in word_slices
        ]

    @property
    def level_effects(self) -> list[FloatArray]:
        """The logit contribution of each category code, as one (logits, codes) array per category.

        The codes are those of `Feature.encode_value`: the levels, then missing, then unknown.
        """
        bounds = [*self._code_offsets[:, 0], None]
        return [self._effects_by_code[:, start:stop] for start, stop in pairwise(bounds)]

    def predict_batch(
        self,
        inputs: FeatureArrays,
        row_numbers: RowNumbers,
        get_value: ValueGetter,
        threshold: float,
        monitor: InputMonitor | None,
    ) -> Predictions:
        """Validate and score `inputs`, and pass them to `monitor`, which collects the warnings.

        Messages identify a row by its entry in `row_numbers`, and quote a value as it was sent,
        from `get_value(feature_name, row_index)`.
        """
        if self._rejects_missing and not inputs.is_sparse:
            check_no_missing_values(self._layout, inputs, row_numbers)
        if monitor:
            monitor.update(inputs, get_value, row_numbers)
        logits = self.compute_logits(inputs, row_numbers)
        return Predictions.from_logits(logits, self._link, threshold)

    def compute_logits(
        self, inputs: FeatureArrays, row_numbers: RowNumbers | None = None
    ) -> FloatArray:
        """Return finite logits with shape (logits, rows).

        A term that overflows raises InvalidInputError. The message has the row's entry of
        `row_numbers`, or no row number if that is None.
        """
        if inputs.is_sparse:
            return self._compute_sparse_logits(inputs, row_numbers)
        if inputs.row_count == 1:
            logits = self._compute_dense_logits(inputs, row_numbers)
        else:
            inputs_without_text = inputs._replace(token_counts=())
            blocks = compute_block_slices(inputs.row_count, self._layout.dense_term_count)
            logits = np.hstack(
                map_blocks(
                    lambda block: self._compute_dense_logits(
                        inputs_without_text.take(block),
                        None if row_numbers is None else row_numbers[block],
                    ),
                    blocks,
                )
            )
        return (
            logits + self._compute_text_contributions(inputs).sum(axis=1)
            if inputs.token_counts
            else logits
        )

    def compute_contributions(self, inputs: FeatureArrays) -> FloatArray:
        """Return each feature's contribution to each logit, with shape (logits, features, rows).

        The contribution of a product is divided equally among its factors.
        """
        layout, by_term = self._layout, self._compute_term_contributions(inputs, None)
        by_number, by_derived_term = np.split(by_term, [len(layout.numbers)], axis=1)
        if by_derived_term.size:
            by_number = by_number + self._attribution_matrix @ by_derived_term
        by_expanded_feature = np.hstack(
            [
                by_number,
                self._compute_level_contributions(inputs),
                self._compute_text_contributions(inputs),
            ]
        )
        contributions = np.zeros((len(self.baseline), len(layout.features), inputs.row_count))
        np.add.at(
            contributions.swapaxes(0, 1),
            layout.source_feature_indices,
            by_expanded_feature.swapaxes(0, 1),
        )
        return contributions

    def compute_word_contributions(
        self, inputs: FeatureArrays, logit_indices: IntArray
    ) -> list[dict[str, float]]:
        """Return, for each row i, its words' contributions to the logit `logit_indices[i]`.

        Each dict is keyed by term name, and has at most `MAX_EXPLAINED_WORDS` entries, in
        descending order of absolute value.
        """
        rows: list[list[tuple[str, float]]] = [[] for _ in logit_indices]
        for terms, tf_idf in self._iter_tf_idf(inputs):
            entries = tf_idf.tocoo()
            term_indices = terms.start + entries.col
            contributions = (
                self._coefficients[logit_indices[entries.row], term_indices] * entries.data
            )
            for row, term, contribution in zip(
                entries.row.tolist(), term_indices.tolist(), contributions.tolist(), strict=True
            ):
                rows[row].append((self._layout.term_names[term], contribution))
        return [
            dict(sorted(row, key=lambda word: -abs(word[1]))[:MAX_EXPLAINED_WORDS]) for row in rows
        ]

    @np.errstate(all="ignore")
    def _compute_dense_logits(
        self, inputs: FeatureArrays, row_numbers: RowNumbers | None
    ) -> FloatArray:
        """Return the logits of dense `inputs`, without the contributions of text features."""
        # For one row, `dot` and `+` take half the time of `@` and `+=`.
        logits: FloatArray = self.dense_coefficients.dot(self._compute_centered_terms(inputs))
        if not math.isfinite(logits.item() if logits.size == 1 else np.vdot(logits, logits)):
            logits = self._compute_term_contributions(inputs, row_numbers).sum(axis=1)
        if self._layout.categories:
            logits = logits + np.add.reduce(self._compute_level_contributions(inputs), axis=1)
        result: FloatArray = logits + self._baseline_column
        return result

    @np.errstate(all="ignore")
    def _compute_sparse_logits(
        self, inputs: FeatureArrays, row_numbers: RowNumbers | None
    ) -> FloatArray:
        """Return the logits of sparse `inputs`. Rows that overflow are recomputed with clipping."""
        logits = np.asarray(
            self.dense_coefficients @ inputs.numbers - self.dense_coefficients @ self._dense_means
        )
        for row in np.flatnonzero(~np.isfinite(logits).all(axis=0)).tolist():
            numbers: Any = inputs.numbers[:, [row]]
            dense_row = FeatureArrays(numbers.toarray(), inputs.codes[:, [row]])
            row_number = None if row_numbers is None else row_numbers[row : row + 1]
            logits[:, [row]] = self._compute_term_contributions(dense_row, row_number).sum(axis=1)
        return np.asarray(logits + self._baseline_column)

    def _compute_text_contributions(self, inputs: FeatureArrays) -> FloatArray:
        """Return the contribution of each text feature, with shape (logits, texts, rows)."""
        contributions = np.empty((len(self.baseline), len(inputs.token_counts), inputs.row_count))
        for index, (_, tf_idf) in enumerate(self._iter_tf_idf(inputs)):
            coefficients, mean_contribution = self._text_parameters[index]
            contributions[:, index] = (tf_idf @ coefficients - mean_contribution).T
        return contributions

    def _iter_tf_idf(self, inputs: FeatureArrays) -> Iterator[tuple[range, Any]]:
        """Yield the term indices and the TF-IDF matrix of each text feature."""
        for feature, terms, token_counts in zip(
            self._layout.texts, self._layout.word_term_ranges, inputs.token_counts, strict=True
        ):
            # Imported lazily: only a model with text features needs polars and SciPy to predict.
            from service.preprocessing.text import compute_tf_idf

            yield terms, compute_tf_idf(feature, token_counts)

    def _compute_centered_terms(self, inputs: FeatureArrays) -> FloatArray:
        """Return the dense terms minus their training means, with shape (terms, rows)."""
        return (
            self._layout.compute_dense_terms(inputs.numbers, self._fill_values) - self._dense_means
        )

    def _compute_level_contributions(self, inputs: FeatureArrays) -> FloatArray:
        """Return the contribution of each category, with shape (logits, categories, rows)."""
        contributions: FloatArray = self._effects_by_code.take(
            inputs.codes + self._code_offsets, axis=1
        )
        return contributions

    @np.errstate(all="ignore")
    def _compute_term_contributions(
        self, inputs: FeatureArrays, row_numbers: RowNumbers | None
    ) -> FloatArray:
        """Return the clipped contribution of each dense term, with shape (logits, terms, rows).

        A term that is not finite raises InvalidInputError, as described in `compute_logits`.
        """
        centered_terms = self._compute_centered_terms(inputs)
        if not np.isfinite(centered_terms).all():
            row, term = np.argwhere(~np.isfinite(centered_terms.T))[0]
            location = "a row" if row_numbers is None else f"row {row_numbers[int(row)]}"
            raise InvalidInputError(
                "not_finite",
                f"In {location}, the term "
                f"{format_value(self._layout.term_names[1 + term])} is too large: it overflows "
                "float64.",
            )
        return np.clip(
            self.dense_coefficients[:, :, None] * centered_terms,
            -MAX_CONTRIBUTION,
            MAX_CONTRIBUTION,
        )

    @cached_property
    def _attribution_matrix(self) -> FloatArray:
        """The fraction of each product and `:missing` term that is attributed to each number.

        The shape is (numbers, products + missing indicators).
        """
        factors_by_term = [
            *self._layout.products,
            *((index,) for index in self._layout.missing_indicator_indices),
        ]
        fractions = np.zeros((len(self._layout.numbers), len(factors_by_term)))
        for term, factors in enumerate(factors_by_term):
            np.add.at(fractions[:, term], list(factors), 1 / len(factors))
        return fractions
