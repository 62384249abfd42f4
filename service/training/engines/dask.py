"""The Dask engine, which stores partitions in the memory of a cluster's workers.

Each partition is read and encoded once. If its worker dies, the scheduler recomputes it on another
worker from its task graph.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from importlib.metadata import version
from itertools import batched
from typing import Any

from distributed import Client, Future, KilledWorker
from distributed.client import FutureCancelledError

from service.errors import ServiceUnavailableError
from service.glm.partitions import Partitions, Reducer
from service.storage.s3_errors import find_s3_error
from service.training.memory_usage import PARTITION_BYTES

CONNECT_TIMEOUT_SECONDS = 5
WORKER_TIMEOUT_SECONDS = 30
# Above this count, results are reduced on the cluster in groups of this size.
REDUCTION_FAN_IN = 32


@dataclass(frozen=True)
class _SizedPartition:
    """A partition with an explicit size, which the scheduler uses to estimate transfer costs.

    Dask cannot measure the arrays nested in a partition.
    """

    partition: Any
    size_bytes: int

    def __sizeof__(self) -> int:
        return self.size_bytes


@dataclass(frozen=True, eq=False)
class DaskPartitions[Partition](Partitions[Partition]):
    """Partitions stored as futures on a Dask cluster."""

    client: Any
    memory_budget: float
    # For each partition, its future and those of its ancestors. A task depends on all of them,
    # because a derived partition may be only a view of an ancestor.
    lineages: list[list[Future[Any]]]

    @staticmethod
    def from_row_ranges(
        read_partition: Callable[[range], Partition],
        row_ranges: Sequence[range],
        client: Any,
        memory_budget: float,
    ) -> DaskPartitions[Partition]:
        """Submit one `read_partition` task per row range, without waiting for the results."""
        futures = client.map(partial(_load_partition, read_partition), row_ranges, pure=False)
        return DaskPartitions(client, memory_budget, [[future] for future in futures])

    def map[Result](self, function: Callable[[Partition], Result]) -> list[Result]:
        """Apply `function` to each partition on the cluster, and return the results in order."""
        return list(self.client.gather(self._submit_tasks(partial(_apply_to_partition, function))))

    def sum[Total](
        self, function: Callable[[Partition], Total], add: Reducer[Total] = operator.add
    ) -> Total:
        """Apply `function` to each partition, and combine the results in a tree reduction."""
        futures = self._submit_tasks(partial(_apply_to_partition, function))
        while len(futures) > REDUCTION_FAN_IN:
            groups = [list(group) for group in batched(futures, REDUCTION_FAN_IN, strict=False)]
            futures = self.client.map(partial(reduce, add), groups, pure=False)
        results: list[Total] = self.client.gather(futures)
        return reduce(add, results)

    def derive[Other](self, function: Callable[[Partition], Other]) -> Partitions[Other]:
        """Apply `function` to each partition, and keep the results on the cluster."""
        futures = self._submit_tasks(partial(_derive_partition, function))
        lineages = [
            [*lineage, future] for lineage, future in zip(self.lineages, futures, strict=True)
        ]
        return DaskPartitions(self.client, self.memory_budget, lineages)

    def _submit_tasks(self, task: Callable[..., Any]) -> list[Future[Any]]:
        """Submit `task` once per partition, with the partition's lineage as its argument."""
        return list(self.client.map(task, self.lineages, pure=False))


@contextmanager
def connect_to_cluster(address: str) -> Iterator[Any]:
    """Yield a Dask client, and convert cluster failures to the error `dask_unavailable`."""
    try:
        client: Any = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except OSError, ValueError:
        raise build_dask_error(
            f"Cannot connect to a Dask scheduler at {address}. Start one, or change "
            "LOGITD_DASK_SCHEDULER."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise build_dask_error(f"The Dask scheduler at {address} has no worker.") from None
        _check_worker_versions(client)
        try:
            yield client
        except KilledWorker:
            raise build_dask_error(
                "Dask workers crashed repeatedly during this job. Increase their memory, or add "
                "workers."
            ) from None
        except FutureCancelledError:
            raise build_dask_error(
                f"The connection to the Dask scheduler at {address} was lost during the job."
            ) from None
        except FileNotFoundError, PermissionError:
            raise build_dask_error(
                "A Dask worker cannot open the dataset. Give the workers read access to its "
                "directory at the same path, or set LOGITD_DATASET_URL to a bucket."
            ) from None


def build_dask_error(detail: str) -> ServiceUnavailableError:
    """Return a `dask_unavailable` error with the message `detail`."""
    return ServiceUnavailableError("dask_unavailable", detail)


def _check_worker_versions(client: Any) -> None:
    """Require this logitd release on every worker, because workers run its pickled functions."""
    local_version = version("logitd")
    worker_versions = client.run(version, "logitd", on_error="return")
    for worker, worker_version in worker_versions.items():
        if worker_version != local_version:
            raise build_dask_error(
                f"The Dask worker {worker} needs logitd {local_version} installed."
            )


def _load_partition(read_partition: Callable[[range], Any], row_range: range) -> _SizedPartition:
    """Read one partition on a Dask worker."""
    try:
        return _SizedPartition(read_partition(row_range), PARTITION_BYTES)
    except Exception as error:
        # Dask logs the error message, which would contain the presigned URL.
        if s3_error := find_s3_error(error):
            raise s3_error from None
        raise


def _derive_partition(
    function: Callable[[Any], Any], lineage: list[_SizedPartition]
) -> _SizedPartition:
    """Apply `function` to the last partition in `lineage`, and wrap the result with size 0."""
    return _SizedPartition(_apply_to_partition(function, lineage), 0)


def _apply_to_partition(function: Callable[[Any], Any], lineage: list[_SizedPartition]) -> Any:
    """Apply `function` to the last partition in `lineage`. The others are its ancestors."""
    return function(lineage[-1].partition)
