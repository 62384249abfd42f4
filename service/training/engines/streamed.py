"""The streamed engine, which spills partitions to disk and memory-maps one at a time.

The spill files are anonymous, so they disappear however the job ends. The operating system's page
cache keeps them in memory while there is space.
"""

import io
import mmap
import operator
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from service.glm.partitions import Partitions, Reducer

# Smaller arrays are stored inline in the pickle.
MIN_MAPPED_ARRAY_BYTES = 4096
ARRAY_ALIGNMENT_BYTES = 64


class _SpillFile:
    """An anonymous append-only file that is closed when it is garbage collected."""

    def __init__(self, directory: Path) -> None:
        self.handle = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        weakref.finalize(self, self.handle.close)

    def append(self, content: Any, alignment: int) -> int:
        """Write `content` at the next multiple of `alignment` bytes, and return that offset."""
        offset = self.handle.seek(-self.handle.tell() % alignment, io.SEEK_CUR)
        self.handle.write(content)
        return offset


@dataclass(frozen=True, eq=False)
class _FileRegion:
    """A page-aligned byte range of a spill file."""

    file: _SpillFile
    offset: int
    size_bytes: int

    def map_into_memory(self) -> np.ndarray:
        """Map the region as a byte array. It is unmapped when its last view is released."""
        # Copy-on-write, because SciPy may sort a matrix's indices in place.
        descriptor, access = self.file.handle.fileno(), mmap.ACCESS_COPY
        mapping = mmap.mmap(
            descriptor, self.size_bytes, access=access, offset=self.offset, trackfd=False
        )
        return np.frombuffer(mapping, np.uint8)


class _SpilledPartition(NamedTuple):
    """A partition on disk. Its arrays are in `regions`, and its pickle ends the last region."""

    regions: list[_FileRegion]
    pickle_size_bytes: int


@dataclass(frozen=True, eq=False)
class StreamedPartitions[Partition](Partitions[Partition]):
    """Partitions stored in spill files in `directory`."""

    directory: Path
    memory_budget: float
    spilled_partitions: list[_SpilledPartition]

    @staticmethod
    def from_row_ranges(
        read_partition: Callable[[range], Partition],
        row_ranges: Iterable[range],
        directory: Path,
        memory_budget: float,
    ) -> StreamedPartitions[Partition]:
        """Call `read_partition` on each row range in turn, and spill each result."""
        file = _SpillFile(directory)
        return StreamedPartitions(
            directory,
            memory_budget,
            [_spill_partition(read_partition(row_range), file, {}) for row_range in row_ranges],
        )

    def map[Result](self, function: Callable[[Partition], Result]) -> list[Result]:
        """Apply `function` to each partition, and return the results in order."""
        return [function(_load_partition(spilled)[0]) for spilled in self.spilled_partitions]

    def sum[Total](
        self, function: Callable[[Partition], Total], add: Reducer[Total] = operator.add
    ) -> Total:
        """Apply `function` to each partition, and combine the results incrementally with `add`."""
        return reduce(
            add, (function(_load_partition(spilled)[0]) for spilled in self.spilled_partitions)
        )

    def derive[Other](self, function: Callable[[Partition], Other]) -> Partitions[Other]:
        """Apply `function` to each partition, and spill the results to a new file."""
        file, loaded = _SpillFile(self.directory), map(_load_partition, self.spilled_partitions)
        spilled_partitions = [
            _spill_partition(function(partition), file, mapped_regions)
            for partition, mapped_regions in loaded
        ]
        return StreamedPartitions(self.directory, self.memory_budget, spilled_partitions)


def _spill_partition(
    partition: object, file: _SpillFile, mapped_regions: dict[_FileRegion, np.ndarray]
) -> _SpilledPartition:
    """Write `partition` to `file`. Views of `mapped_regions` are stored as references."""
    pickler = _ArrayPickler(buffer := io.BytesIO(), file, mapped_regions.values())
    pickler.dump(partition)
    size_bytes = file.append(buffer.getbuffer(), 1) + buffer.tell() - pickler.start_offset
    file.handle.flush()
    return _SpilledPartition(
        [*mapped_regions, _FileRegion(file, pickler.start_offset, size_bytes)], buffer.tell()
    )


def _load_partition(spilled: _SpilledPartition) -> tuple[Any, dict[_FileRegion, np.ndarray]]:
    """Return the partition, whose arrays are views of its mapped regions, and those regions."""
    buffers = [region.map_into_memory() for region in spilled.regions]
    unpickler = _ArrayUnpickler(io.BytesIO(buffers[-1][-spilled.pickle_size_bytes :].tobytes()))
    unpickler.region_buffers = buffers
    return unpickler.load(), dict(zip(spilled.regions, buffers, strict=True))


class _ArrayPickler(pickle.Pickler):
    """Writes large arrays to a spill file, unless they are views of an already mapped region."""

    def __init__(
        self, buffer: io.BytesIO, file: _SpillFile, mapped_buffers: Iterable[np.ndarray]
    ) -> None:
        super().__init__(buffer, pickle.HIGHEST_PROTOCOL)
        self.start_offset = file.append(b"", mmap.PAGESIZE)
        self._file = file
        self._mapped_bounds = list(map(byte_bounds, mapped_buffers))

    def persistent_id(self, array: Any) -> Any:
        """Return (shape, dtype, region_index, offset, strides), or None to pickle `array` inline.

        A large array that is in no mapped region is appended to the file, and has region index -1.
        """
        if type(array) is not np.ndarray or array.nbytes < MIN_MAPPED_ARRAY_BYTES:
            return None
        address = array.ctypes.data
        for region_index, (low, high) in enumerate(self._mapped_bounds):
            if low <= address < high:
                return array.shape, array.dtype.str, region_index, address - low, array.strides
        offset = (
            self._file.append(np.ascontiguousarray(array), ARRAY_ALIGNMENT_BYTES)
            - self.start_offset
        )
        return array.shape, array.dtype.str, -1, offset, None


class _ArrayUnpickler(pickle.Unpickler):
    """Restores the arrays that `_ArrayPickler` wrote as views of `region_buffers`."""

    region_buffers: list[np.ndarray]

    def persistent_load(self, array_id: Any) -> np.ndarray:
        """Return the array that `array_id` locates, without copying it."""
        shape, dtype, region_index, offset, strides = array_id
        return np.ndarray(shape, dtype, self.region_buffers[region_index], offset, strides)
