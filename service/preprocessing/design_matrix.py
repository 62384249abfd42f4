"""Fitting of the encoding on training rows, and construction of the design matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, hstack

from service.errors import InvalidInputError, format_value
from service.glm.arrays import FloatArray, IntArray
from service.glm.design_matrix import RowBlock
from service.glm.parallel import compute_block_slices, map_blocks
from service.glm.partitions import Partitions, add_elementwise
from service.glm.scaling import Moments
from service.preprocessing.encoding import Encoding
from service.preprocessing.inputs import FeatureArrays
from service.preprocessing.layout import FeatureLayout
from service.preprocessing.text import DocumentFrequencies, TokenCounts, compute_tf_idf

# A term whose standard deviation is below this fraction of its mean is constant up to rounding.
ROUNDING_TOLERANCE = 4 * np.finfo(float).eps
# Centering inside the matrix products has a rounding error proportional to
# |mean| / (standard deviation × √rows). Above this ratio, a centered copy is made instead.
MAX_IMPLICIT_CENTERING_RATIO = 10


@dataclass(frozen=True, eq=False)
class LabeledBatch:
    """A batch of input rows with their class indices and sample weights."""

    inputs: FeatureArrays
    labels: IntArray
    sample_weight: FloatArray
    row_offset: int = 0  # the dataset index of the first row of its partition
    # Each row's time and group index, for the validation splits that need them.
    times: FloatArray | None = None
    groups: IntArray | None = None

    def take(self, rows: IntArray) -> LabeledBatch:
        """Return the rows at the indices `rows`."""
        return LabeledBatch(
            self.inputs.take(rows),
            self.labels[rows],
            self.sample_weight[rows],
            self.row_offset,
            times=None if self.times is None else self.times[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    @staticmethod
    def concatenate(batches: Sequence[LabeledBatch]) -> LabeledBatch:
        """Concatenate the rows of `batches`, dropping their `row_offset`, `times` and `groups`.

        Text features keep only the tokens that occur in these rows.
        """
        numbers, codes, token_counts = zip(*(batch.inputs for batch in batches), strict=True)
        inputs = FeatureArrays(
            hstack(numbers, format="csc") if batches[0].inputs.is_sparse else np.hstack(numbers),
            np.hstack(codes),
            tuple(map(TokenCounts.concatenate, zip(*token_counts, strict=True))),
        )
        labels = np.concatenate([batch.labels for batch in batches])
        return LabeledBatch(
            inputs, labels, np.concatenate([batch.sample_weight for batch in batches])
        )


def build_design_blocks(
    layout: FeatureLayout, partitions: Partitions[LabeledBatch], class_weights: FloatArray | None
) -> tuple[Encoding, Partitions[list[RowBlock]]]:
    """Fit the encoding on `partitions`, and return it with the standardized row blocks.

    The encoding's layout is `layout` with the fitted vocabularies, and with measured ranges for the
    features that had none. `class_weights` multiplies each row's weight in the loss.
    """
    layout = _add_ranges(_fit_vocabularies(layout, partitions), partitions)
    fill_values = _compute_fill_values(layout, partitions)
    shapes = partitions.map(lambda batch: (batch.inputs.row_count, batch.inputs.is_sparse))
    row_count, is_sparse = sum(row_count for row_count, _ in shapes), shapes[0][1]
    unscaled = partitions.derive(lambda batch: _build_unscaled_block(layout, fill_values, batch))
    moments = unscaled.sum(lambda block: _compute_moments(block, is_sparse=is_sparse))
    encoding, inverse_scale = _fit_encoding(layout, moments, is_sparse=is_sparse)
    dense_terms = slice(1, layout.dense_term_count)
    center, inverse_scale = encoding.scaler.center[dense_terms], inverse_scale[dense_terms]
    needs_explicit_centering = (
        np.abs(center * inverse_scale) > MAX_IMPLICIT_CENTERING_RATIO * np.sqrt(row_count)
    ).any()

    def scale_block(block: RowBlock) -> list[RowBlock]:
        if class_weights is not None:
            block = replace(block, loss_weight=block.sample_weight * class_weights[block.labels])
        if is_sparse:
            return replace(
                block, sparse=_scale_columns(block.sparse, inverse_scale)
            ).split_into_blocks()
        if needs_explicit_centering:
            return replace(
                block, values=block.values - center[:, None], inverse_scale=inverse_scale
            ).split_into_blocks()
        return replace(block, center=center, inverse_scale=inverse_scale).split_into_blocks()

    return encoding, unscaled.derive(scale_block)


def _fit_encoding(
    layout: FeatureLayout, moments: Moments, *, is_sparse: bool
) -> tuple[Encoding, FloatArray]:
    """Return the encoding and each term's inverse scale, which is 0 for a constant term.

    Sparse numbers are not centered, which changes only the intercept of the solver's problem. Raise
    InvalidInputError if a term overflows.
    """
    means, deviations = np.append(1, moments.mean), np.sqrt(np.append(0, moments.variance))
    if not np.isfinite(deviations).all():
        raise InvalidInputError(
            "overflow",
            f"The term {format_value(layout.term_names[np.isfinite(deviations).argmin()])} is too "
            "large: its variance overflows float64. Rescale its column, or lower "
            "polynomial_degree.",
        )
    is_scaled = np.zeros(layout.term_count, dtype=bool)
    is_scaled[1 : 1 + layout.scaled_term_count] = True
    # A sparse term's variance is E[x²] − E[x]², which loses precision to cancellation.
    tolerance = np.sqrt(ROUNDING_TOLERANCE) if is_sparse else ROUNDING_TOLERANCE
    is_constant = is_scaled & (deviations <= tolerance * np.abs(means))
    scales = np.where(is_scaled & ~is_constant, deviations, 1)
    encoding = Encoding(layout, means=means, scales=scales, is_centered=not is_sparse)
    return encoding, np.where(is_constant, 0, 1 / scales)


def _fit_vocabularies(layout: FeatureLayout, partitions: Partitions[LabeledBatch]) -> FeatureLayout:
    """Return `layout` with the vocabulary and IDF of each text feature."""
    if not layout.texts:
        return layout
    frequencies_by_text = partitions.sum(
        lambda batch: [
            DocumentFrequencies.from_token_counts(counts, batch.sample_weight)
            for counts in batch.inputs.token_counts
        ],
        add_elementwise,
    )
    return layout.replace_features(
        frequencies.fit_vocabulary(feature)
        for feature, frequencies in zip(layout.texts, frequencies_by_text, strict=True)
    )


def _add_ranges(layout: FeatureLayout, partitions: Partitions[LabeledBatch]) -> FeatureLayout:
    """Return `layout` with a `min` and `max` for the numbers and dates that have none.

    They are computed from the rows with a positive weight. Sparse inputs get no range.
    """
    features = (*layout.get_features("number"), *layout.get_features("date"))
    indices = [index for index, feature in enumerate(features) if feature.min is None]
    if not indices:
        return layout

    def compute_extremes(batch: LabeledBatch) -> FloatArray:
        if batch.inputs.is_sparse:
            return np.full((2, len(indices)), np.nan)
        values, has_weight = batch.inputs.numbers[indices], batch.sample_weight > 0
        return np.array(
            [
                ufunc.reduce(values, 1, initial=np.nan, where=has_weight)
                for ufunc in (np.fmin, np.fmax)
            ]
        )

    extremes = np.array(partitions.map(compute_extremes))  # (partitions, 2, indices)
    minimums, maximums = np.fmin.reduce(extremes[:, 0]), np.fmax.reduce(extremes[:, 1])
    return layout.replace_features(
        replace(features[index], min=float(minimum), max=float(maximum))
        for index, minimum, maximum in zip(indices, minimums, maximums, strict=True)
        if minimum <= maximum
    )


def _compute_fill_values(layout: FeatureLayout, partitions: Partitions[LabeledBatch]) -> FloatArray:
    """Return the weighted mean of each number that has missing values, and 0 for the others."""
    fill_values, indices = np.zeros(len(layout.numbers)), layout.missing_indicator_indices

    def compute_present_moments(values: FloatArray, sample_weight: FloatArray) -> Moments:
        is_present = ~np.isnan(values)
        return Moments.from_values(values[None, is_present], sample_weight[is_present])

    if indices:
        moments = partitions.sum(
            lambda batch: [
                compute_present_moments(batch.inputs.numbers[index], batch.sample_weight)
                for index in indices
            ],
            add_elementwise,
        )
        fill_values[indices] = [column_moments.mean[0] for column_moments in moments]
    return fill_values


def _build_unscaled_block(
    layout: FeatureLayout, fill_values: FloatArray, batch: LabeledBatch
) -> RowBlock:
    """Return the terms of `batch` as one row block, with center 0 and scale 1."""
    inputs, sample_weight = batch.inputs, batch.sample_weight
    sparse: csr_array | None
    if inputs.is_sparse:
        values, sparse = np.empty((0, inputs.row_count)), csr_array(inputs.numbers.T)
    else:
        values = _build_dense_terms(layout, inputs.numbers, fill_values)
        sparse = _build_sparse_terms(layout, inputs)
    center, inverse_scale = np.zeros(len(values)), np.ones(len(values))
    return RowBlock(
        values=values,
        center=center,
        inverse_scale=inverse_scale,
        sparse=sparse,
        labels=batch.labels,
        sample_weight=sample_weight,
        loss_weight=sample_weight,
        start_index=batch.row_offset,
    )


@np.errstate(all="ignore")
def _compute_moments(block: RowBlock, *, is_sparse: bool) -> Moments:
    """Return the weighted mean and variance of each term in `block`, except the intercept.

    `is_sparse` means that `block.sparse` holds numbers. Otherwise it holds levels and words, whose
    variance is returned as 0.
    """
    dense = Moments.from_values(block.values, block.sample_weight)
    if block.sparse is None:
        return dense
    normalized_weights = block.sample_weight / (dense.total_weight or 1)
    means = normalized_weights @ block.sparse
    # Levels and words are not scaled, so their variance is not needed.
    variances = (
        np.maximum(normalized_weights @ block.sparse.power(2) - means**2, 0)
        if is_sparse
        else 0 * means
    )
    return Moments(
        dense.total_weight, np.append(dense.mean, means), np.append(dense.variance, variances)
    )


def _scale_columns(matrix: csr_array | None, inverse_scale: FloatArray) -> csr_array:
    """Return `matrix` with each column multiplied by its entry of `inverse_scale`."""
    assert matrix is not None
    scaled = matrix.data * inverse_scale[matrix.indices]
    return csr_array((scaled, matrix.indices, matrix.indptr), matrix.shape)


def _build_dense_terms(
    layout: FeatureLayout, numbers: FloatArray, fill_values: FloatArray
) -> FloatArray:
    """Return `layout.compute_dense_terms(numbers, fill_values)`, computed in parallel."""
    if layout.dense_term_count == 1 + len(numbers):
        return numbers
    terms = np.empty((layout.dense_term_count - 1, numbers.shape[1]))

    def write_block(block: slice) -> None:
        terms[:, block] = layout.compute_dense_terms(numbers[:, block], fill_values)

    map_blocks(write_block, compute_block_slices(numbers.shape[1], len(terms)))
    return terms


def _build_sparse_terms(layout: FeatureLayout, inputs: FeatureArrays) -> csr_array | None:
    """Return the one-hot and TF-IDF terms as a (rows, terms) matrix, or None if there are none."""
    matrices = [_build_one_hot_terms(layout, inputs.codes)] if layout.categories else []
    matrices += [
        compute_tf_idf(*text) for text in zip(layout.texts, inputs.token_counts, strict=True)
    ]
    return hstack(matrices, format="csr") if len(matrices) > 1 else next(iter(matrices), None)


def _build_one_hot_terms(layout: FeatureLayout, codes: IntArray) -> csr_array:
    """One-hot encode `codes`, with shape (categories, rows), as a (rows, level terms) matrix."""
    category_count, row_count = codes.shape
    index_dtype = np.int32 if codes.size < 2**31 else np.int64
    column_offsets = np.array(
        [terms.start - layout.dense_term_count for terms in layout.level_term_ranges], index_dtype
    )
    columns = np.add(codes.T, column_offsets, order="C").ravel()
    return csr_array(
        (
            np.ones(codes.size),
            columns,
            np.arange(0, codes.size + 1, category_count, dtype=index_dtype),
        ),
        shape=(row_count, sum(map(len, layout.level_term_ranges))),
    )
