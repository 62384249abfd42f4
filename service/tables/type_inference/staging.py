"""The first pass over a raw table, which casts plain numbers and writes a staged Parquet file.

All other cells are staged unchanged, as strings. The file has the stored format, so a table that
needs no further conversion is written only once.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import polars as pl

from service.tables import limits
from service.tables.batch_io import prefetch_batches, write_table
from service.tables.options import ReadOptions
from service.tables.parsing.cells import replace_missing_values
from service.tables.ranges import Floats
from service.tables.raw_table import RawTable, build_no_rows_error, rename_columns
from service.tables.type_inference.numeric import DtypesByKey, NumericCaster
from service.tables.type_inference.summary import ColumnSummary, SummaryAccumulator


@dataclass(frozen=True)
class StagedTable:
    """The staged Parquet file of a table, with the statistics collected while writing it."""

    path: Path
    row_group_size: int
    # The row range of each batch.
    row_ranges: list[range]
    first_batch: pl.DataFrame
    summaries: dict[str, ColumnSummary]
    # A uniform row sample of the numeric columns, by column key.
    sample: dict[str, Floats]
    text_bytes: int

    @property
    def row_count(self) -> int:
        return self.row_ranges[-1].stop

    def iter_batches(self, keys: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield the columns `keys`, with the original batch boundaries."""
        yield self.first_batch[keys]
        if remaining_ranges := self.row_ranges[1:]:
            scan = pl.scan_parquet(self.path, glob=False).select(pl.nth(list(map(int, keys))))
            slices = (
                scan.slice(row_range.start, len(row_range)).collect()
                for row_range in remaining_ranges
            )
            yield from prefetch_batches(rename_columns(batch, keys) for batch in slices)

    def read_cells(self, row_indices: dict[str, int]) -> dict[str, str]:
        """Return one cell per column key, from the row that `row_indices` has for that key."""
        cells, row_offset = {}, 0
        for batch in self.iter_batches(list(row_indices)) if row_indices else ():
            for key, row_index in row_indices.items():
                if row_offset <= row_index < row_offset + batch.height:
                    cells[key] = batch.item(row_index - row_offset, key)
            row_offset += batch.height
        return cells


def stage_table(
    table: RawTable, names: Sequence[str], options: ReadOptions, path: Path
) -> tuple[StagedTable, NumericCaster]:
    """Write `table` to the Parquet file `path`, with its plain numeric columns cast to numbers.

    `names` are the column names to store. Return the staged table and the caster that has its
    dtypes. This takes one pass, or two if a later batch needs wider dtypes or smaller row groups
    than the first. Raise InvalidInputError if the table has no rows.
    """
    batches = _clean_batches(table.iter_batches(), options)
    if (first_batch := next(batches, None)) is None:
        raise build_no_rows_error()
    caster = NumericCaster(first_batch, options, table.read_as.get("delimiter"))
    stager = _TableStager(caster, _get_row_group_size(first_batch))
    if table.iter_float_batches:
        # The whole first batch decides which columns are floats.
        first_batch = caster.cast_batch(first_batch)
    if table.iter_float_batches and caster.get_float_keys():
        batches = _start_pass(table, caster, options)
    else:
        batches = prefetch_batches(chain([first_batch], batches))
    del first_batch
    while (staged := stager.try_pass(batches, names, path)) is None:
        batches = _start_pass(table, caster, options)
    return staged, caster


def _start_pass(
    table: RawTable, caster: NumericCaster, options: ReadOptions
) -> Iterator[pl.DataFrame]:
    """Read `table` from the start, with the current float columns of `caster` as a hint."""
    read_floats = table.iter_float_batches
    batches = read_floats(caster.get_float_keys()) if read_floats else table.iter_batches()
    return prefetch_batches(_clean_batches(batches, options))


@dataclass
class _TableStager:
    """The state that carries over from one staging pass to the next."""

    caster: NumericCaster
    row_group_size: int

    def try_pass(
        self, batches: Iterator[pl.DataFrame], names: Sequence[str], path: Path
    ) -> StagedTable | None:
        """Stage `batches`, or return None if one needs wider dtypes or smaller row groups."""
        first_batch = self._cast_batch(next(batches))
        initial_layout = self._get_layout()
        # After a layout change, keep casting without writing, so that the next pass starts with the
        # final layout.
        remaining_batches = (
            batch
            for batch in map(self._cast_batch, batches)
            if self._get_layout() == initial_layout
        )
        staged = _write_staged_table(
            first_batch, remaining_batches, names, path, self.row_group_size
        )
        return staged if self._get_layout() == initial_layout else None

    def _get_layout(self) -> tuple[DtypesByKey, int]:
        """Return a snapshot of the dtypes and the row group size, which are fixed within a file."""
        return dict(self.caster.dtypes), self.row_group_size

    def _cast_batch(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Cast `batch`, and reduce the row group size if its rows are large."""
        batch = self.caster.cast_batch(batch)
        # polars buffers a whole row group, and can limit it only by row count.
        batches_per_group = self.row_group_size / _get_row_group_size(batch)
        if batches_per_group * batch.estimated_size() > limits.MAX_ROW_GROUP_BYTES:
            self.row_group_size = min(self.row_group_size, _get_row_group_size(batch))
        return batch


def _write_staged_table(
    first_batch: pl.DataFrame,
    remaining_batches: Iterable[pl.DataFrame],
    names: Sequence[str],
    path: Path,
    row_group_size: int,
) -> StagedTable:
    """Write the batches to `path` with the column names `names`, and summarize each column."""
    accumulator = SummaryAccumulator()
    named_batches = (
        rename_columns(accumulator.add(batch), names)
        for batch in chain([first_batch], remaining_batches)
    )
    write_table(named_batches, path, row_group_size)
    return StagedTable(
        path=path,
        row_group_size=row_group_size,
        row_ranges=accumulator.row_ranges,
        first_batch=first_batch,
        summaries=accumulator.get_summaries(),
        sample=accumulator.sampler.get_columns(),
        text_bytes=accumulator.text_bytes,
    )


def _get_row_group_size(batch: pl.DataFrame) -> int:
    """Return the row group size for batches with the height of `batch`."""
    return max(limits.MIN_ROW_GROUP_SIZE, batch.height)


def _clean_batches(batches: Iterable[pl.DataFrame], options: ReadOptions) -> Iterator[pl.DataFrame]:
    """Yield the non-empty batches with `missing_values` as null, enforcing the shape limits."""
    row_count = 0
    for batch in batches:
        row_count += batch.height
        limits.check_shape(row_count, batch.width)
        if batch.height:
            yield (
                replace_missing_values(batch, options.missing_values)
                if options.missing_values
                else batch
            )
