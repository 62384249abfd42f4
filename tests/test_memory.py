"""The memory budget. Of its 400 MiB, 100 are for small reservations and 300 for large ones."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest

from service import memory
from service.errors import TooManyRequestsError
from service.memory import MIB, MemoryBudget
from tests.support.servers import wait_until


@pytest.fixture
def budget():
    return MemoryBudget(400 * MIB)


@pytest.fixture
def submit_request(budget):
    """Yield a function that runs an operation as a request in another thread."""

    def run_request(operation, is_aborted):
        with budget.track_request(is_aborted):
            return memory.run_within_budget(operation)

    with ThreadPoolExecutor(16) as pool:
        yield lambda operation, is_aborted=bool: pool.submit(run_request, operation, is_aborted)


@contextmanager
def hold_memory(budget, size_mib):
    with budget.track_request(bool):
        memory.reserve(size_mib * MIB)
        yield


def submit_queued_request(submit_request, size_mib, completed):
    """Submit a request for `size_mib`, and return once it is in the queue."""
    is_queued = threading.Event()

    def reserve():
        memory.reserve(size_mib * MIB)
        completed.append(size_mib)

    future = submit_request(reserve, is_aborted=is_queued.set)
    wait_until(is_queued.is_set)
    return future


def test_waiting_requests_run_in_order_and_small_ones_do_not_wait(budget, submit_request):
    completed = []
    with hold_memory(budget, 150):
        # The second would fit now, but must not overtake the first, which exceeds the budget.
        futures = [
            submit_queued_request(submit_request, size_mib, completed) for size_mib in (5000, 120)
        ]
        submit_request(lambda: memory.reserve(100 * MIB)).result()
        assert completed == []
    for future in futures:
        future.result()
    assert completed == [5000, 120]


def test_request_is_rejected_if_aborted_or_if_the_queue_is_full(
    budget, submit_request, monkeypatch
):
    monkeypatch.setattr(memory, "MAX_WAITING_REQUESTS", 1)
    with hold_memory(budget, 300):
        with pytest.raises(TooManyRequestsError, match="aborted"):
            submit_request(lambda: memory.reserve(200 * MIB), is_aborted=lambda: True).result()
        queued_future = submit_queued_request(submit_request, 200, [])
        with pytest.raises(TooManyRequestsError, match="LOGITD_REQUEST_MEMORY_MB"):
            submit_request(lambda: memory.reserve(200 * MIB)).result()
    queued_future.result()


def test_operation_with_an_effect_is_charged_and_not_repeated(budget, submit_request):
    effects = []

    def write_then_reserve():
        memory.disable_restart()
        effects.append("written")
        memory.reserve(200 * MIB)

    with hold_memory(budget, 300):
        submit_request(write_then_reserve).result()
    assert effects == ["written"]


def test_growing_requests_all_finish_and_never_exceed_the_budget(submit_request):
    reserved_mib, totals = {}, []

    def reserve_in_steps(request_id, steps):
        try:
            for step in steps:
                memory.reserve(step * MIB)
                reserved_mib[request_id] = reserved_mib.get(request_id, 0) + step
                totals.append(sum(reserved_mib.copy().values()))
                time.sleep(0.001)
        finally:
            reserved_mib.pop(request_id, None)

    rng = random.Random(0)
    requests = [[rng.randint(1, 75) for _ in range(4)] for _ in range(80)]
    futures = [
        submit_request(partial(reserve_in_steps, index, steps))
        for index, steps in enumerate(requests)
    ]
    for future in futures:
        future.result()
    assert 200 < max(totals) <= 400
