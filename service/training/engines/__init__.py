"""Training engines, which store a job's partitions in memory, on disk or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

from service.errors import ServiceUnavailableError
from service.glm.partitions import InMemoryPartitions, Partitions
from service.settings import Settings
from service.storage.disk import translate_disk_full_errors
from service.training.engines.streamed import StreamedPartitions
from service.training.options import Engine

# Calls the function on each row range, and stores the results as partitions.
type PartitionLoader = Callable[[Callable[[range], Any], Sequence[range]], Partitions[Any]]


@contextmanager
def open_engine(
    engine: Engine, settings: Settings, memory_budget: float
) -> Iterator[PartitionLoader]:
    """Yield the partition loader of `engine`. Its partitions are valid inside the `with` block.

    `memory_budget` is the number of bytes of rows that a solver may gather in this process.
    """
    if engine == "local":
        yield lambda read_partition, row_ranges: InMemoryPartitions(
            [read_partition(row_range) for row_range in row_ranges]
        )
    elif engine == "streamed":
        # The system's temporary directory is often a tmpfs, so use the data directory.
        with translate_disk_full_errors():
            yield partial(
                StreamedPartitions.from_row_ranges,
                directory=settings.data_directory,
                memory_budget=memory_budget,
            )
    else:
        address = _get_scheduler_address(settings)
        from service.training.engines.dask import DaskPartitions, connect_to_cluster

        with connect_to_cluster(address) as client:
            yield partial(
                DaskPartitions.from_row_ranges, client=client, memory_budget=memory_budget
            )


def _get_scheduler_address(settings: Settings) -> str:
    """Return the Dask scheduler's address. Raise ServiceUnavailableError if Dask is not set up."""
    if find_spec("distributed") is None:
        message = "Dask is not installed on the worker. Install the extra: pip install '.[dask]'."
    elif settings.dask_scheduler is None:
        message = "Start the worker with LOGITD_DASK_SCHEDULER set, such as tcp://scheduler:8786."
    else:
        return settings.dask_scheduler
    raise ServiceUnavailableError("dask_unavailable", message)
