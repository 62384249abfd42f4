"""Writing, prefetching and spooling streams of data frame batches."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

FORMAT_METADATA = {"logitd.format": "1"}
MAX_ROW_GROUP_SIZE = 250_000


def write_table(
    batches: Iterator[pl.DataFrame],
    destination: Path,
    row_group_size: int,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Stream `batches`, of which there must be at least one, to a Parquet dataset file.

    `metadata` is added to the file's key-value metadata.
    """
    first_batch = next(batches)
    # polars pulls batches from an IO source one at a time, whereas it reads far ahead in files.
    source = register_io_source(lambda *_: chain([first_batch], batches), schema=first_batch.schema)
    source.sink_parquet(
        destination,
        # Compression doubles the write time and saves little on floats and dictionary columns.
        compression="uncompressed",
        statistics=False,
        row_group_size=min(MAX_ROW_GROUP_SIZE, row_group_size),
        metadata={**FORMAT_METADATA, **(metadata or {})},
    )


def prefetch_batches(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield `batches`, reading each in a background thread while the previous one is processed."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, batches, None)
        while (batch := future.result()) is not None:
            future = executor.submit(next, batches, None)
            yield batch


def concat_horizontally(*streams: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Combine the columns of `streams`, whose corresponding batches must have the same rows."""
    return (pl.concat(batches, how="horizontal") for batches in zip(*streams, strict=True))


class BatchSpool:
    """A sequence of batches that can be iterated repeatedly.

    The constructor consumes `batches`. The last one stays in memory and the others are written
    under `temporary_directory`, so a single batch needs no disk I/O.
    """

    def __init__(self, temporary_directory: Path, batches: Iterable[pl.DataFrame]) -> None:
        self._directory = Path(tempfile.mkdtemp(dir=temporary_directory))
        self._paths: list[Path] = []
        self._last_batch = pl.DataFrame()
        self.row_count = 0
        for batch in batches:
            if batch.height:
                self._append_batch(batch)

    def _append_batch(self, batch: pl.DataFrame) -> None:
        """Keep `batch` in memory, and spill the previous batch to disk."""
        if self._last_batch.height:
            self._paths.append(self._directory / f"{len(self._paths)}.arrow")
            self._last_batch.write_ipc_stream(self._paths[-1])
        self._last_batch = batch
        self.row_count += batch.height

    @property
    def rows_per_batch(self) -> int:
        """The approximate row count of a full batch."""
        return self.row_count // max(1, len(self._paths))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if self._paths:
            yield from prefetch_batches(map(pl.read_ipc_stream, self._paths))
        if self._last_batch.height:
            yield self._last_batch
