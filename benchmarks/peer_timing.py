"""Timing of peer solvers, each at the loosest tolerance that is accurate enough."""

import math
import multiprocessing
import time
import warnings

import numpy as np

from benchmarks.harness import REPEAT_COUNT

TOLERANCES = [10 ** (-exponent / 2) for exponent in range(4, 15)]
# A run that takes longer than this varies little, so it is timed only once.
SINGLE_RUN_SECONDS = 5
MAX_TIMEOUT_SECONDS = 60


def standardize(x, dtype=np.float64, weights=None):
    """Return `x` standardized as by StandardScaler, but considerably faster."""
    scaled = np.empty(x.shape, dtype)
    np.subtract(x, x.mean(axis=0) if weights is None else weights @ x / weights.sum(), out=scaled)
    if weights is None:
        variances = np.einsum("ij,ij->j", scaled, scaled, dtype=np.float64) / len(x)
    else:
        variances = np.einsum("i,ij,ij->j", weights / weights.sum(), scaled, scaled)
    scaled /= np.sqrt(variances).astype(dtype)
    return scaled


def find_fastest_peer(peers, is_accurate):
    """Return the seconds and name of the fastest peer whose result satisfies `is_accurate`.

    `peers` maps names to functions that take a tolerance and return a result.
    """
    best = (math.inf, None)
    for name, fit in peers.items():
        seconds = _measure_time_to_accuracy(
            fit, is_accurate, min(1.1 * best[0], MAX_TIMEOUT_SECONDS)
        )
        print(
            f"  {name}: {f'{seconds:.2f} s' if seconds else 'slower, or never accurate'}",
            flush=True,
        )
        if seconds and seconds < best[0]:
            best = (seconds, name)
    assert best[1], "No peer agrees with logitd."
    return best


def _measure_time_to_accuracy(fit, is_accurate, timeout_seconds):
    """Return the best time of `fit` at its loosest accurate tolerance, or None if there is none."""
    for tolerance in TOLERANCES:
        if (attempt := _time_fit(fit, tolerance, timeout_seconds)) is None:
            return None
        seconds, result = attempt
        if is_accurate(result):
            repeat_count = 0 if seconds > SINGLE_RUN_SECONDS else REPEAT_COUNT - 1
            repeated_attempts = filter(
                None, (_time_fit(fit, tolerance, timeout_seconds) for _ in range(repeat_count))
            )
            return min(seconds, *(duration for duration, _ in repeated_attempts), math.inf)
    return None


def _time_fit(fit, tolerance, timeout_seconds):
    """Return the seconds and result of `fit(tolerance)`, or None on a timeout or crash.

    It runs in a forked process, which shares the data and can be killed at the timeout.
    """

    def run_fit():
        warnings.simplefilter("ignore")
        start = time.perf_counter()
        result = fit(tolerance)
        sender.send((time.perf_counter() - start, result))

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe()
    child = context.Process(target=run_fit)
    child.start()
    sender.close()
    try:
        attempt = receiver.recv() if receiver.poll(timeout_seconds + 0.2) else None
    except EOFError:
        print("  The next peer crashed.", flush=True)
        attempt = None
    child.kill()
    child.join()
    return attempt
