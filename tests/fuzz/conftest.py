"""With --fuzz-seconds, repeat each module's hypothesis tests until that time has elapsed."""

import faulthandler
import math
import resource
import secrets
import sys
import time
from contextlib import suppress
from functools import wraps

import pytest
from hypothesis import is_hypothesis_test, seed
from hypothesis.errors import UnsatisfiedAssumption

EXAMPLE_TIMEOUT_SECONDS = 120
MAX_RESIDENT_MIB = 2048


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    module_seconds = pyfuncitem.config.getoption("--fuzz-seconds")
    if not module_seconds or not is_hypothesis_test(pyfuncitem.obj):
        return (yield)
    test_count = sum(
        item.path == pyfuncitem.path and is_hypothesis_test(item.obj)
        for item in pyfuncitem.session.items
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pyfuncitem, "obj", repeat_test(pyfuncitem.obj, module_seconds / test_count))
        return (yield)


class DeadlineReached(BaseException):
    """Ends a run. Hypothesis would report an Exception as a failing example."""


def repeat_test(test, seconds):
    """Return a function that runs `test` for `seconds` and prints the number of examples."""
    run_example, example_count, max_example_seconds = test.hypothesis.inner_test, 0, 0
    deadline = time.monotonic() + seconds

    @wraps(run_example)
    def run_monitored_example(*args, **kwargs):
        nonlocal deadline, example_count, max_example_seconds
        start = time.monotonic()
        # Unlike a signal handler, this also interrupts a hang in native code.
        faulthandler.dump_traceback_later(EXAMPLE_TIMEOUT_SECONDS, exit=True, file=sys.__stderr__)
        try:
            run_example(*args, **kwargs)
        except UnsatisfiedAssumption:
            raise
        # Not BaseException, with which hypothesis discards an example that draws too much data.
        except Exception, pytest.fail.Exception:
            # Let hypothesis shrink and report the failure.
            deadline = math.inf
            raise
        finally:
            faulthandler.cancel_dump_traceback_later()
        example_count += 1
        max_example_seconds = max(max_example_seconds, time.monotonic() - start)
        # Check after the example, because hypothesis reports one that skips its draws as flaky.
        if time.monotonic() > deadline:
            raise DeadlineReached

    def run_repeatedly(**fixtures):
        with pytest.MonkeyPatch.context() as patch, suppress(DeadlineReached):
            patch.setattr(test.hypothesis, "inner_test", run_monitored_example)
            while True:
                # Without an explicit seed, hypothesis prints DeadlineReached as a failure.
                seed(secrets.randbits(128))(test)(**fixtures)
        assert get_peak_resident_mib() < MAX_RESIDENT_MIB
        print(
            f"{example_count:,} examples, slowest {max_example_seconds:.2f} s, "
            f"peak resident memory {get_peak_resident_mib():,} MiB"
        )

    return run_repeatedly


def get_peak_resident_mib():
    units_per_mib = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // units_per_mib
