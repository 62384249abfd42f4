"""Runs a request's table work in a reusable child process, whose memory is charged to the request.

The memory that a file needs cannot be known before it is read, and a damaged file can make a Rust
reader abort. In a child process, the memory is measured, is returned to the system afterwards, and
can be reclaimed by killing the child. The child also cannot hold the HTTP process's GIL.
"""

import atexit
import os
import pickle
import queue
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn

import psutil
from tblib import pickling_support

from service import memory
from service.cgroups import get_cpu_limit
from service.errors import InvalidInputError, PayloadTooLargeError, ServiceError
from service.memory import MIB

MAX_MEMORY_BYTES = 6 * 1024 * MIB
TIMEOUT_SECONDS, TIMEOUT_SECONDS_PER_MIB = 600, 10
# The first reservation is BASE_BYTES plus a multiple of the input, and grows with measured use.
BASE_BYTES, BYTES_PER_INPUT_BYTE, MAX_INITIAL_BYTES = 56 * MIB, 8, 160 * MIB
GROWTH_FACTOR = 1.25
POLL_INTERVAL_SECONDS = 0.025
# A child is reused unless it retains more memory than this.
MAX_IDLE_BYTES = 256 * MIB
IDLE_TIMEOUT_SECONDS = 300
# Gives a child a quarter of a contended core: serving has priority, but the child is not starved.
NICENESS = 5

_idle_children: queue.LifoQueue[_ChildProcess] = queue.LifoQueue(max(get_cpu_limit(), 2))


def run_in_subprocess[Result](operation: Callable[[], Result], *, input_bytes: int) -> Result:
    """Run `operation` in a child process, and return its result or raise its exception.

    It must be picklable, and safe to repeat. `input_bytes` is the size of its input, which sets the
    initial memory reservation and the timeout.
    """
    task = pickle.dumps(operation, pickle.HIGHEST_PROTOCOL)
    response = memory.run_within_budget(lambda: _run_task(task, input_bytes))
    result, error = pickle.loads(response)
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


def start_python_module(
    module_name: str,
    *,
    stdin: int,
    stdout: int,
    stderr: int | None = None,
    extra_environment: Mapping[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    """Run `python -m module_name` at a lower priority, with this process's import path.

    The standard streams are as for `subprocess.Popen`. BLAS is limited to one thread.
    """
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "OPENBLAS_NUM_THREADS": "1",
        **(extra_environment or {}),
    }
    # multiprocessing is not used because it would import the server's main module again.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module_name],
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        env=environment,
    )
    lower_priority(process.pid)
    return process


def measure_private_memory(pid: int) -> int:
    """Return the resident bytes of `pid` without reclaimable mapped files, or 0 if it exited."""
    with suppress(psutil.Error):
        usage = psutil.Process(pid).memory_info()
        return int(usage.rss - getattr(usage, "shared", 0))
    return 0


def lower_priority(pid: int) -> None:
    """Make a process yield the CPU to HTTP processes, and be killed first for memory.

    Call it before the process starts a thread, since on Linux each thread inherits its niceness.
    """
    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        process.nice(min(process.nice() + NICENESS, 19))
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


def _run_task(task: bytes, input_bytes: int) -> bytes:
    """Run the pickled callable `task` in a child, and return the pickled (result, exception).

    The child's measured memory is reserved from the request's memory budget.
    """
    reserved_bytes = min(BASE_BYTES + BYTES_PER_INPUT_BYTE * input_bytes, MAX_INITIAL_BYTES)
    memory.reserve(reserved_bytes)
    timeout = TIMEOUT_SECONDS + TIMEOUT_SECONDS_PER_MIB * input_bytes // MIB
    child, deadline = _acquire_child(), time.monotonic() + timeout
    # Memory retained from earlier tasks is not charged, or a small request would queue as large.
    retained_bytes = max(child.measure_memory() - BASE_BYTES, 0)
    try:
        child.connection.send_bytes(task)
        while not child.connection.poll(POLL_INTERVAL_SECONDS):
            used_bytes = child.measure_memory()
            _check_limits(used_bytes, timeout, deadline)
            if (charged_bytes := used_bytes - retained_bytes) > reserved_bytes:
                extra_bytes = int(charged_bytes * GROWTH_FACTOR) - reserved_bytes
                memory.reserve(extra_bytes)
                reserved_bytes += extra_bytes
        response = child.connection.recv_bytes()
    except EOFError, ConnectionError:
        raise _create_exit_error(child.stop()) from None
    except BaseException:
        child.stop()
        raise
    _release_child(child)
    memory.release(reserved_bytes)
    return response


def _check_limits(used_bytes: int, timeout: int, deadline: float) -> None:
    """Raise PayloadTooLargeError if a task has exceeded MAX_MEMORY_BYTES or its `deadline`.

    `deadline` is a `time.monotonic` time. `timeout`, in seconds, is only for the message.
    """
    if used_bytes > MAX_MEMORY_BYTES:
        raise _create_memory_error(f"over {MAX_MEMORY_BYTES // MIB:,} MiB of memory")
    if time.monotonic() > deadline:
        raise PayloadTooLargeError(
            "reading_too_slow",
            f"Reading the data exceeded the timeout of {timeout:,} s. Split it, or send it as CSV.",
        )


def _create_exit_error(exit_code: int) -> Exception:
    """Return the error for a child that exited during a task. SIGKILL implies the OOM killer."""
    if exit_code == -signal.SIGKILL:
        return _create_memory_error("more memory than the server has")
    if exit_code < 0:
        return InvalidInputError("damaged_file", "The file is damaged: its reader crashed.")
    return RuntimeError(f"The subprocess exited with code {exit_code}.")


def _create_memory_error(amount: str) -> PayloadTooLargeError:
    """Return the error for a task that ran out of memory. `amount` is a phrase for the message."""
    return PayloadTooLargeError(
        "out_of_memory", f"Reading the data requires {amount}. Split it into smaller parts."
    )


def _acquire_child() -> _ChildProcess:
    """Return the most recently used idle child, or start a new one."""
    with suppress(queue.Empty):
        while not (child := _idle_children.get_nowait()).is_usable():
            child.stop()
        return child
    return _ChildProcess()


def _release_child(child: _ChildProcess) -> None:
    """Return `child` to the idle pool, or stop it if it retains too much or the pool is full."""
    child.idle_since = time.monotonic()
    if child.measure_memory() <= MAX_IDLE_BYTES:
        with suppress(queue.Full):
            _idle_children.put_nowait(child)
            return
    child.stop()


@atexit.register
def _stop_idle_children() -> None:
    """Stop all children in the idle pool."""
    with suppress(queue.Empty):
        while True:
            _idle_children.get_nowait().stop()


class _ChildProcess:
    """A subprocess that runs `_serve_tasks`, and the connection to it."""

    def __init__(self) -> None:
        self.connection, child_connection = Pipe()
        with child_connection:
            self._process = start_python_module(
                __name__,
                stdin=child_connection.fileno(),
                stdout=subprocess.DEVNULL,
                # A Rust panic's message may quote a row, which the log must not hold.
                stderr=subprocess.DEVNULL,
            )
        self.idle_since = time.monotonic()

    def is_usable(self) -> bool:
        """Return whether it is running, and not about to reach its idle timeout."""
        idle_seconds = time.monotonic() - self.idle_since
        return self._process.poll() is None and idle_seconds < IDLE_TIMEOUT_SECONDS

    def measure_memory(self) -> int:
        """Return the private memory of the process, in bytes."""
        return measure_private_memory(self._process.pid)

    def stop(self) -> int:
        """Kill the process unless it has exited already, and return its exit code."""
        self._process.kill()
        self.connection.close()
        return self._process.wait()


def _serve_tasks() -> NoReturn:
    """Run the child's main loop: execute tasks until the parent exits or the idle timeout."""
    # These may be sent to the whole process group, while the parent still finishes its requests.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection, tasks = Connection(sys.stdin.fileno()), queue.SimpleQueue[bytes]()

    def receive_tasks() -> None:
        # This thread ends the process when the parent exits, even during a task.
        with suppress(EOFError, OSError):
            while True:
                tasks.put(connection.recv_bytes())
        os._exit(0)

    threading.Thread(target=receive_tasks, daemon=True).start()
    with suppress(queue.Empty):
        while True:
            connection.send_bytes(_execute_task(tasks.get(timeout=IDLE_TIMEOUT_SECONDS + 10)))
    os._exit(0)


def _execute_task(task: bytes) -> bytes:
    """Call the pickled `task`, and return a pickled (result, None) or (None, exception)."""
    try:
        return pickle.dumps((pickle.loads(task)(), None), pickle.HIGHEST_PROTOCOL)
    except ServiceError as error:
        return pickle.dumps((None, error))
    except MemoryError:
        return pickle.dumps((None, _create_memory_error("more memory than the server has")))
    # A Rust panic is a BaseException.
    except BaseException as error:
        return pickle.dumps((None, _make_picklable(error)))


def _make_picklable(error: BaseException) -> Any:
    """Return `error` with its traceback and causes, or a RuntimeError if pickle cannot load it."""
    pickling_support.install(error)
    with suppress(Exception):
        if isinstance(pickle.loads(pickle.dumps(error)), Exception):
            return error
    substitute = RuntimeError(f"{type(error).__name__}: {error}")
    pickling_support.install(substitute.with_traceback(error.__traceback__))
    return substitute


if __name__ == "__main__":
    _serve_tasks()
