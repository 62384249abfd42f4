"""A Dask scheduler and worker processes on loopback."""

import sys
from contextlib import ExitStack, contextmanager

from service.jobs.trainer_process import MALLOC_ENVIRONMENT
from tests.support.servers import Process, find_free_port, wait_until


@contextmanager
def run_dask_cluster(directory, worker_count=2, python=sys.executable):
    """Yield the scheduler's address and the worker processes."""
    address, dask = f"tcp://127.0.0.1:{find_free_port()}", [python, "-m", "dask"]
    dashboard_options = ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    worker_command = ["env", *map("=".join, MALLOC_ENVIRONMENT.items())]
    worker_command += [
        *dask,
        "worker",
        address,
        "--host=127.0.0.1",
        "--nthreads=1",
        *dashboard_options,
    ]
    worker_command += [f"--local-directory={directory}", "--memory-limit=0"]
    with ExitStack() as stack:
        stack.enter_context(
            Process([*dask, "scheduler", f"--host={address}", *dashboard_options], directory)
        )
        workers = [
            stack.enter_context(Process(worker_command, directory)) for _ in range(worker_count)
        ]
        wait_until(lambda: all("Registered to" in worker.log for worker in workers))
        yield address, workers
