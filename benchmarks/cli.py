"""The startup time of the command line."""

import statistics
import subprocess
import timeit

from benchmarks.harness import Result
from tests.support.servers import LOGITD_COMMAND

RUN_COUNT = 20
TARGET_SECONDS = 0.2


def run():
    """Yield the wall-clock time of the `logitd --help` process."""
    seconds = timeit.repeat(
        lambda: subprocess.check_output([*LOGITD_COMMAND, "--help"]), number=1, repeat=RUN_COUNT
    )
    median = statistics.median(seconds)
    yield Result(
        "logitd --help",
        f"median {median:.3f} s, slowest {max(seconds):.3f} s",
        target=f"{TARGET_SECONDS} s",
        is_met=median < TARGET_SECONDS,
    )
