"""Reuse, error reporting and resource limits of request subprocesses."""

import os
import signal
import subprocess
import sys
import time
import traceback
from functools import partial

import pytest

from service import memory, subprocesses
from service.errors import InvalidInputError, ServiceError, TooManyRequestsError
from service.memory import MIB, MemoryBudget
from service.subprocesses import run_in_subprocess

# The child cannot import a test module, so operations are given as source text.
ALLOCATE_SOURCE = "import time; data = b'x' * 150 * 2**20; time.sleep(60)"


def run_source(source):
    return run_in_subprocess(partial(exec, source, {}), input_bytes=0)


def test_child_is_reused_after_a_result_and_after_an_error():
    pid = run_in_subprocess(os.getpid, input_bytes=0)
    with pytest.raises(InvalidInputError) as exc_info:
        run_source(
            "from service.errors import InvalidInputError\n"
            "raise InvalidInputError('code', 'detail', row=3)"
        )
    assert (exc_info.value.code, exc_info.value.members) == ("code", {"row": 3})
    assert run_in_subprocess(os.getpid, input_bytes=0) == pid != os.getpid()


@pytest.mark.parametrize(
    ("statement", "expected_type"),
    [
        ("raise KeyError(1) from OSError(28, 'full')", KeyError),
        ("raise type('PanicException', (BaseException,), {})()", RuntimeError),
    ],
)
def test_unexpected_error_keeps_its_traceback_for_the_log(statement, expected_type):
    with pytest.raises(expected_type) as exc_info:
        run_source(f"def read_rows():\n {statement}\nread_rows()")
    assert "read_rows" in [frame.name for frame in traceback.extract_tb(exc_info.tb)]
    assert expected_type is RuntimeError or exc_info.value.__cause__.errno == 28


@pytest.mark.parametrize(
    ("operation", "limits", "expected"),
    [
        (os.abort, {}, (422, "damaged_file")),
        (partial(signal.raise_signal, signal.SIGKILL), {}, (413, "out_of_memory")),
        (
            partial(exec, ALLOCATE_SOURCE, {}),
            {"MAX_MEMORY_BYTES": 140 * MIB},
            (413, "out_of_memory"),
        ),
        (partial(time.sleep, 60), {"TIMEOUT_SECONDS": 0}, (413, "reading_too_slow")),
    ],
)
def test_crash_or_exceeded_limit_is_a_client_error(monkeypatch, operation, limits, expected):
    for name, value in limits.items():
        monkeypatch.setattr(subprocesses, name, value)
    with pytest.raises(ServiceError) as exc_info:
        run_in_subprocess(operation, input_bytes=0)
    assert (exc_info.value.status, exc_info.value.code) == expected


def test_child_that_exceeds_the_budget_is_killed_and_its_request_waits():
    budget = MemoryBudget(400 * MIB)
    with budget.track_request(bool):
        memory.reserve(300 * MIB)
        with budget.track_request(lambda: True):
            pid = run_in_subprocess(os.getpid, input_bytes=0)
            with pytest.raises(TooManyRequestsError, match="while waiting for memory"):
                run_source(ALLOCATE_SOURCE)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_memory_retained_from_an_earlier_task_is_not_charged():
    run_source("import builtins; builtins.retained = b'x' * 110 * 2**20")
    pid, budget = run_in_subprocess(os.getpid, input_bytes=0), MemoryBudget(400 * MIB)
    with budget.track_request(bool):
        memory.reserve(300 * MIB)
        with budget.track_request(lambda: True):
            run_source("import builtins, time; time.sleep(0.1); del builtins.retained")
    assert run_in_subprocess(os.getpid, input_bytes=0) == pid


def test_upload_task_does_not_import_storage_layer():
    script = "import sys, service.datasets.conversion, service.tables.convert; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "polars" in modules
    assert "sqlalchemy" not in modules
