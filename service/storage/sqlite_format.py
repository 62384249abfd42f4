"""Overwrite the bytes that SQLite no longer uses, but that no SQL statement clears.

The layouts are those of SQLite's documented file format. The caller of every function that writes
must hold the database's write lock.
"""

import os
import struct
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_CHUNK_BYTES = 2**16
# The size of a b-tree page's header, by page type: interior index and table, leaf index and table.
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
_INTERIOR_HEADER_BYTES = 12
_WAL_HEADER_BYTES = 32
WAL_FRAME_HEADER_BYTES = 24


def zero_unallocated_regions(database_file: Path, page_size: int, roots: Iterable[int]) -> None:
    """Zero the region between the cell pointers and the cells of each b-tree page.

    `roots` has the root page number of each b-tree. Rebalancing leaves copies of moved rows in that
    region, which `secure_delete` does not clear when the rows are deleted. A WAL must be fully
    checkpointed, so that nothing else writes to the file.
    """
    descriptor = _open_permanently(database_file, database_file.stat().st_ino)
    pending, visited = list(roots), set()
    while pending:
        visited.add(page_number := pending.pop())
        offset = (page_number - 1) * page_size
        page = os.pread(descriptor, page_size, offset) if page_number > 1 else b""
        if len(page) < page_size or (header_size := _HEADER_BYTES.get(page[0])) is None:
            continue
        cell_count, content_start = struct.unpack_from(">HH", page, 3)
        start, end = header_size + 2 * cell_count, content_start or 2**16
        if not start <= end <= page_size:
            continue
        if page[start:end] != (zeros := bytes(end - start)):
            os.pwrite(descriptor, zeros, offset + start)
        if header_size == _INTERIOR_HEADER_BYTES:
            # A child's page number starts each cell, and the last child's is at offset 8.
            pointers = (*struct.unpack_from(f">{cell_count}H", page, header_size), 8)
            pending += {
                int.from_bytes(page[pointer : pointer + 4]) for pointer in pointers
            } - visited
    os.fsync(descriptor)


def read_wal_salt(wal_file: Path) -> bytes:
    """Return the WAL's salt, which changes whenever SQLite restarts the log from its beginning."""
    with wal_file.open("rb") as file:
        return file.read(_WAL_HEADER_BYTES)[16:24]


def find_wal_end(wal_file: Path, page_size: int) -> int:
    """Return the offset after the last frame that was written since the log's last restart."""
    salt, offset = read_wal_salt(wal_file), _WAL_HEADER_BYTES
    with wal_file.open("rb") as file:
        while salt and os.pread(file.fileno(), len(salt), offset + 8) == salt:
            offset += WAL_FRAME_HEADER_BYTES + page_size
    return offset


def zero_log(log_file: Path, start: int, max_size: int) -> None:
    """Zero a WAL or journal from offset `start`, and truncate it to max(`start`, `max_size`)."""
    with log_file.open("r+b") as file:
        if log_file.stat().st_size > (size := max(start, max_size)):
            file.truncate(size)
        file.seek(start)
        while chunk := file.read(_CHUNK_BYTES):
            if chunk != (zeros := bytes(len(chunk))):
                file.seek(-len(chunk), os.SEEK_CUR)
                file.write(zeros)
        file.flush()
        os.fsync(file.fileno())


def extend_log(log_file: Path, size: int) -> None:
    """Append zeros, which SQLite ignores, until a WAL or journal has `size` bytes."""
    with log_file.open("ab", buffering=0) as file:
        while (missing := size - file.tell()) > 0:
            file.write(bytes(min(missing, _CHUNK_BYTES)))


@cache
def _open_permanently(path: Path, _inode: int) -> int:
    """Return a cached descriptor for `path`. `_inode` is only part of the cache key.

    It is never closed, since that would release this process's POSIX locks on the file.
    """
    return os.open(path, os.O_RDWR)
