"""Splitting of row ranges, and thread-parallel map and sum over cache-sized row blocks."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from service.cgroups import get_cpu_limit
from service.glm.arrays import FloatArray

CPU_COUNT = get_cpu_limit()
BLOCK_BYTES = 8 * 2**20
# Python overhead dominates shorter blocks. In longer ones, the per-row arrays exceed the cache.
MIN_BLOCK_ROWS = 1024
MAX_BLOCK_ROWS = 32768


def split_evenly(length: int, range_count: int) -> list[range]:
    """Split `range(length)` into `range_count` ranges whose lengths differ by at most 1."""
    return [
        range(length * index // range_count, length * (index + 1) // range_count)
        for index in range(range_count)
    ]


def split_row_range(row_count: int, max_rows: int) -> list[range]:
    """Split `range(row_count)` evenly into the minimum number of ranges of at most `max_rows`.

    A `row_count` of 0 returns one empty range.
    """
    return split_evenly(row_count, max(-(-row_count // max_rows), 1))


def compute_block_slices(row_count: int, column_count: int) -> list[slice]:
    """Return one or more cache-sized row slices of a float64 matrix, of nearly equal length."""
    max_rows = min(max(BLOCK_BYTES // (8 * max(column_count, 1)), MIN_BLOCK_ROWS), MAX_BLOCK_ROWS)
    return [slice(rows.start, rows.stop) for rows in split_row_range(row_count, max_rows)]


def map_blocks[Item, Result](
    function: Callable[[Item], Result], blocks: Sequence[Item]
) -> list[Result]:
    """Apply `function` to `blocks` in parallel, and return the results in order."""
    chunk_results = _map_chunks_in_threads(
        lambda chunk: [function(block) for block in chunk], blocks
    )
    return [result for results in chunk_results for result in results]


@np.errstate(all="ignore")
def sum_blocks[Item](function: Callable[[Item], FloatArray], blocks: Sequence[Item]) -> FloatArray:
    """Return Σ `function(block)`, computed in parallel.

    `function` must return a new array, because the sum is accumulated in place.
    """
    if len(blocks) == 1:
        return function(blocks[0])

    def sum_chunk(chunk: Sequence[Item]) -> FloatArray:
        total = function(chunk[0])
        for block in chunk[1:]:
            total += function(block)
        return total

    first_sum, *other_sums = _map_chunks_in_threads(sum_chunk, blocks)
    return sum(other_sums, first_sum)


def _map_chunks_in_threads[Item, Result](
    function: Callable[[Sequence[Item]], Result], blocks: Sequence[Item]
) -> list[Result]:
    """Apply `function` to one chunk of `blocks` per CPU. The first runs on the calling thread."""

    def process_chunk(chunk: Sequence[Item]) -> Result:
        # Callers check their results for overflow, and can report its cause.
        with np.errstate(all="ignore"):
            return function(chunk)

    chunk_count = max(min(CPU_COUNT, len(blocks)), 1)
    first_chunk, *other_chunks = (
        blocks[indices.start : indices.stop] for indices in split_evenly(len(blocks), chunk_count)
    )
    futures = [_get_thread_pool().submit(process_chunk, chunk) for chunk in other_chunks]
    return [process_chunk(first_chunk), *(future.result() for future in futures)]


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    """Return the process-wide pool, which leaves one CPU for the calling thread."""
    return ThreadPoolExecutor(CPU_COUNT - 1, thread_name_prefix="blocks")
