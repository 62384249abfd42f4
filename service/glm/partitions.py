"""The map-reduce interface to a table's partitions: in memory, on disk, or on a cluster.

Training accesses rows only through `map`, `sum` and `derive`, so it is independent of the engine.
The `function` passed to them may be pickled, so its closure should capture only what it needs.
"""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

type Reducer[Total] = Callable[[Total, Total], Total]


class Partitions[Part](ABC):
    """An ordered, immutable collection of partitions of type `Part`."""

    # The maximum number of bytes of rows that may be collected in this process.
    memory_budget: float

    @abstractmethod
    def map[Result](self, function: Callable[[Part], Result]) -> list[Result]:
        """Return the result of `function` for each partition, in order."""

    @abstractmethod
    def sum[Total](
        self, function: Callable[[Part], Total], add: Reducer[Total] = operator.add
    ) -> Total:
        """Reduce the results of `function` with `add`, without holding all of them in memory."""

    @abstractmethod
    def derive[Other](self, function: Callable[[Part], Other]) -> Partitions[Other]:
        """Return the results of `function` as new partitions, stored by the same engine.

        An array that `function` passes through unchanged is shared, not copied.
        """


@dataclass(frozen=True, eq=False)
class InMemoryPartitions[Part](Partitions[Part]):
    """Partitions that are held in this process's memory."""

    partitions: Sequence[Part]
    memory_budget: float = math.inf

    def map[Result](self, function: Callable[[Part], Result]) -> list[Result]:
        """Apply `function` to each partition sequentially."""
        return [function(partition) for partition in self.partitions]

    def sum[Total](
        self, function: Callable[[Part], Total], add: Reducer[Total] = operator.add
    ) -> Total:
        """Reduce the results of `function` with `add`, from left to right."""
        return reduce(add, map(function, self.partitions))

    def derive[Other](self, function: Callable[[Part], Other]) -> Partitions[Other]:
        """Return the results of `function` as new in-memory partitions."""
        return InMemoryPartitions(self.map(function))


def add_elementwise[Total](left: Sequence[Total], right: Sequence[Total]) -> list[Total]:
    """Add two sequences of equal length. Use it as the reducer to sum several values in a pass."""
    return list(map(operator.add, left, right, strict=True))
