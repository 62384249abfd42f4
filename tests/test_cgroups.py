"""CPU and memory limits, read from simulated cgroup file systems."""

import os

import psutil
import pytest

from service.cgroups import get_cpu_limit, get_memory_limit

MOUNTINFO_V2 = "30 24 0:26 {root} {base}/unified rw shared:4 - cgroup2 cgroup2 rw"
MOUNTINFO_V1 = (
    "33 32 0:30 {root} {base}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "36 32 0:33 {root} {base}/memory rw - cgroup cgroup rw,memory"
)


@pytest.fixture
def read_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)

    def read_limits(cgroup, mountinfo, files, root="/"):
        proc_files = {"cgroup": cgroup, "mountinfo": mountinfo.format(base=tmp_path, root=root)}
        for name, text in (proc_files | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        return get_memory_limit(tmp_path), get_cpu_limit(tmp_path)

    return read_limits


def test_cgroup_v2_uses_the_lowest_limit_among_ancestors(read_limits):
    files = {
        "unified/system.slice/memory.max": "1000",
        "unified/system.slice/cpu.max": "max 100000",
        "unified/system.slice/logitd.service/memory.max": "max",
        "unified/system.slice/logitd.service/cpu.max": "250000 100000",
        "unified/system.slice/other.service/memory.max": "5",
    }
    assert read_limits("0::/system.slice/logitd.service", MOUNTINFO_V2, files) == (1000, 3)


@pytest.mark.parametrize(("root", "directory"), [("/", "/docker/abc"), ("/docker/abc", "")])
def test_cgroup_v1_is_read_on_a_host_and_in_a_container(read_limits, root, directory):
    files = {
        f"memory{directory}/memory.limit_in_bytes": "2000",
        f"cpu{directory}/cpu.cfs_quota_us": "50000",
        f"cpu{directory}/cpu.cfs_period_us": "100000",
    }
    cgroup = "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/"
    assert read_limits(cgroup, MOUNTINFO_V1, files, root) == (2000, 1)


def test_machine_resources_apply_without_a_limit(read_limits, tmp_path):
    files = {
        "memory/memory.limit_in_bytes": str(2**63 - 4096),
        "cpu/cpu.cfs_quota_us": "-1",
        "cpu/cpu.cfs_period_us": "100000",
    }
    expected = psutil.virtual_memory().total, 64
    assert read_limits("4:memory:/\n2:cpu:/", MOUNTINFO_V1, files) == expected
    assert (get_memory_limit(tmp_path / "absent"), get_cpu_limit(tmp_path / "absent")) == expected
