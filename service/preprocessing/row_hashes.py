"""A 64-bit hash of each row's feature values, equal for equal rows of any table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from service.glm.arrays import FloatArray
from service.glm.parallel import compute_block_slices, map_blocks
from service.preprocessing.inputs import FeatureArrays

type RowHashes = NDArray[np.uint64]


def hash_rows(inputs: FeatureArrays, number_indices: Sequence[int] | None = None) -> RowHashes:
    """Return each row's hash: Σ multiplierⱼ × bits(xⱼ) mod 2⁶⁴, followed by `_mix_bits`.

    A zero adds nothing, so dense and sparse numbers have equal hashes. With `number_indices`, only
    those entries of the dense `inputs.numbers` are hashed, and no category or text.
    """
    number_count = inputs.numbers.shape[0]
    multipliers = _generate_multipliers(number_count + len(inputs.codes) + len(inputs.token_counts))
    if number_indices is not None:
        return _mix_bits(_sum_dense(inputs.numbers, number_indices, multipliers))
    if inputs.is_sparse:
        matrix = csr_array(inputs.numbers.T)
        sums = _sum_sparse(matrix, _get_bits(matrix.data), multipliers[:number_count])
    else:
        sums = _sum_dense(inputs.numbers, range(number_count), multipliers)
    for index, codes in enumerate(inputs.codes, number_count):
        sums += multipliers[index] * codes.astype(np.uint64)
    for index, token_counts in enumerate(inputs.token_counts, number_count + len(inputs.codes)):
        word_hashes = pl.Series(token_counts.tokens, dtype=pl.String).hash().to_numpy()
        counts = token_counts.counts.data.astype(np.uint64)
        sums += multipliers[index] * _sum_sparse(token_counts.counts, counts, word_hashes)
    return _mix_bits(sums)


def _generate_multipliers(count: int) -> RowHashes:
    """Return the first `count` values of a fixed sequence of odd pseudorandom integers."""
    return np.asarray(np.random.PCG64(0).random_raw(count)) | np.uint64(1)


def _get_bits(values: FloatArray) -> RowHashes:
    """Return the bit patterns of `values`, with the high half XORed into the low half."""
    # Adding 0 turns −0 into 0. A round number has only high bits, which a product would discard.
    bits = (values + 0.0).view(np.uint64)
    bits ^= bits >> np.uint64(32)
    return bits


def _sum_dense(numbers: FloatArray, indices: Sequence[int], multipliers: RowHashes) -> RowHashes:
    """Return each row's weighted sum of bit patterns over the features at `indices`."""
    sums = np.zeros(numbers.shape[1], np.uint64)

    def add_block(rows: slice) -> None:
        for index in indices:
            sums[rows] += multipliers[index] * _get_bits(numbers[index, rows])

    map_blocks(add_block, compute_block_slices(len(sums), 1))
    return sums


def _sum_sparse(matrix: Any, bits: RowHashes, multipliers: RowHashes) -> RowHashes:
    """Return the sum of `bits` × `multipliers` over each row's entries in the CSR `matrix`.

    `bits` has one value per stored entry, and `multipliers` one per column.
    """
    running_sums = np.cumulative_sum(bits * multipliers[matrix.indices], include_initial=True)
    return np.asarray(np.diff(running_sums[matrix.indptr]))


def _mix_bits(sums: RowHashes) -> RowHashes:
    """Finalize the hashes `sums` in place, so that their low bits depend on their high bits."""
    sums ^= sums >> np.uint64(32)
    sums *= _generate_multipliers(1)
    sums ^= sums >> np.uint64(32)
    return sums
