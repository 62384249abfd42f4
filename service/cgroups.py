"""The CPU and memory that this process may use: the machine's, or less under a cgroup limit.

A limit may be set on the process's own cgroup or on any ancestor, in either version of cgroups.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

PROC_SELF = Path("/proc/self")


def get_memory_limit(proc_directory: Path = PROC_SELF) -> int:
    """Return the smaller of the machine's memory and any cgroup limit, in bytes."""
    limits = [psutil.virtual_memory().total]
    for directory in _find_cgroup_directories(proc_directory, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            limits += _read_integers(directory / name)
    return min(limits)


def get_cpu_limit(proc_directory: Path = PROC_SELF) -> int:
    """Return the number of usable CPUs. A fractional quota is rounded up."""
    limits = [os.process_cpu_count() or 1]
    for directory in _find_cgroup_directories(proc_directory, "cpu"):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match [value for name in names for value in _read_integers(directory / name)]:
            case [quota, period] if quota > 0:
                limits.append(math.ceil(quota / period))
    return min(limits)


def _find_cgroup_directories(proc_directory: Path, controller: str) -> Iterator[Path]:
    """Yield the directory of the process's cgroup for `controller`, and its mounted ancestors."""
    paths = {}
    for line in _read_lines(proc_directory / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read_lines(proc_directory / "mountinfo"):
        # The optional fields before the file system type vary in number.
        _, _, _, root, mount_point, *_, file_system, _, options = line.split(" ")
        if file_system == "cgroup" and controller not in options.split(","):
            continue
        if (cgroup_path := paths.get(file_system)) is not None:
            # A container may have only its own subtree mounted, under another name.
            is_below_root = cgroup_path.is_relative_to(root)
            relative = cgroup_path.relative_to(root) if is_below_root else PurePosixPath()
            yield from (Path(mount_point, path) for path in (relative, *relative.parents))


def _read_lines(path: Path) -> list[str]:
    """Return the file's lines, or [] if it is unreadable, as on systems other than Linux."""
    with suppress(OSError):
        return path.read_text(errors="surrogateescape").splitlines()
    return []


def _read_integers(path: Path) -> list[int]:
    """Return the file's integers, or [] if it is unreadable or holds `max` (no limit)."""
    with suppress(ValueError):
        return [int(token) for line in _read_lines(path) for token in line.split()]
    return []
