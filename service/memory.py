"""The memory budget that the requests of one HTTP process share.

Code that is about to use much memory calls `reserve`. If that would exceed the budget, the
operation is unwound to the nearest `run_within_budget`, waits there in FIFO order, and starts
again. A waiting request therefore holds no reservation or transaction, and cannot deadlock.

Outside a request, as in a worker, these functions have no effect.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from service.errors import TooManyRequestsError

MIB = 2**20
# A request that needs less than this is not counted, and never waits.
MIN_RESERVATION_BYTES = MIB
# Small reservations have this fraction of the budget, so that they never wait for large ones.
SMALL_POOL_FRACTION = 1 / 4
MAX_WAITING_REQUESTS = 192  # for each pool
# How often a waiting request checks whether it was aborted.
ABORT_POLL_INTERVAL_SECONDS = 0.5

_current_reservation: ContextVar[_Reservation | None] = ContextVar("reservation", default=None)


class MemoryBudget:
    """A byte budget, divided into one pool for small reservations and one for large ones."""

    def __init__(self, total_bytes: int) -> None:
        small_bytes = int(total_bytes * SMALL_POOL_FRACTION)
        self._pools = _Pool(small_bytes), _Pool(total_bytes - small_bytes)

    @contextmanager
    def track_request(self, is_aborted: Callable[[], bool]) -> Iterator[None]:
        """Charge this thread's `reserve` calls to the budget until the block ends.

        The request stops waiting for memory once `is_aborted` returns True.
        """
        reservation = _Reservation(*self._pools, is_aborted)
        token = _current_reservation.set(reservation)
        try:
            yield
        finally:
            reservation.release_all()
            _current_reservation.reset(token)


def run_within_budget[Result](operation: Callable[[], Result]) -> Result:
    """Run `operation`, and restart it after waiting if one of its reservations does not fit.

    `operation` must be safe to repeat until it calls `disable_restart`. Raise TooManyRequestsError
    if too many requests are waiting, or if the request is aborted while it waits. Outside
    `MemoryBudget.track_request`, which owns the reservations, this only calls `operation`.
    """
    reservation = _current_reservation.get()
    return reservation.run(operation) if reservation else operation()


def reserve(byte_count: int) -> None:
    """Add `byte_count` to the request's reservation.

    If it does not fit, the enclosing `run_within_budget` waits and restarts its operation. One that
    cannot be restarted is charged anyway, which delays later requests. A request that needs more
    than the large pool's capacity waits until it has that pool to itself.
    """
    if reservation := _current_reservation.get():
        reservation.reserve(byte_count)


def release(byte_count: int) -> None:
    """Subtract `byte_count` from the request's reservation."""
    if reservation := _current_reservation.get():
        reservation.release(byte_count)


def release_all() -> None:
    """Release the request's whole reservation."""
    if reservation := _current_reservation.get():
        reservation.release_all()


def disable_restart() -> None:
    """Stop the enclosing `run_within_budget` calls from restarting their operations.

    Call this before a side effect that must not be repeated. Later reservations never wait.
    """
    if reservation := _current_reservation.get():
        reservation.is_restartable = False


@contextmanager
def without_waiting() -> Iterator[None]:
    """Charge the block's reservations at once, even if they exceed the budget."""
    reservation = _current_reservation.get()
    was_restartable = bool(reservation and reservation.is_restartable)
    disable_restart()
    try:
        yield
    finally:
        if reservation:
            reservation.is_restartable = was_restartable


class _Restart(BaseException):
    """Unwinds an operation that must wait for memory.

    It is not an Exception, so that no error handler between `reserve` and `run` intercepts it.
    """


class _Pool:
    """A semaphore that counts bytes, with a FIFO queue of waiting requests."""

    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self._used_bytes = 0
        self._queue: deque[object] = deque()
        self._condition = threading.Condition()

    def try_acquire(self, byte_count: int, *, skip_queue: bool) -> bool:
        """Acquire `byte_count` if it fits and, unless `skip_queue`, no request is waiting."""
        with self._condition:
            if (self._queue and not skip_queue) or not self._has_capacity(byte_count):
                return False
            self._used_bytes += byte_count
            return True

    def acquire(self, byte_count: int, is_aborted: Callable[[], bool]) -> None:
        """Wait in the queue until `byte_count` fits, and acquire it.

        Raise TooManyRequestsError if the queue is full, or once `is_aborted` returns True.
        """
        ticket = object()
        with self._condition:
            if len(self._queue) >= MAX_WAITING_REQUESTS:
                raise _create_overload_error(f"{len(self._queue)} requests are waiting for memory")
            self._queue.append(ticket)
            try:
                while self._queue[0] is not ticket or not self._has_capacity(byte_count):
                    if is_aborted():
                        raise _create_overload_error(
                            "The request was aborted while waiting for memory"
                        )
                    self._condition.wait(ABORT_POLL_INTERVAL_SECONDS)
                self._used_bytes += byte_count
            finally:
                self._queue.remove(ticket)
                self._condition.notify_all()

    def adjust(self, byte_count: int) -> None:
        """Add `byte_count`, which may be negative, to the used bytes, ignoring the capacity."""
        with self._condition:
            self._used_bytes += byte_count
            self._condition.notify_all()

    def _has_capacity(self, byte_count: int) -> bool:
        """Return whether `byte_count` more bytes fit. The caller holds the lock."""
        return self._used_bytes + byte_count <= self.capacity_bytes


class _Reservation:
    """One request's part of the budget. Not thread-safe.

    `required_bytes` is what the request has reserved, `_held_bytes` is what it has acquired from
    its pool, and `_granted_bytes` is what the last restart waited for.
    """

    def __init__(
        self, small_pool: _Pool, large_pool: _Pool, is_aborted: Callable[[], bool]
    ) -> None:
        self.required_bytes = 0
        self.is_restartable = False
        self._small_pool, self._large_pool, self._is_aborted = small_pool, large_pool, is_aborted
        self._pool, self._held_bytes = small_pool, 0
        # The bytes that a restarted operation waited for stay held, which guarantees progress.
        self._granted_bytes = 0

    def run[Result](self, operation: Callable[[], Result]) -> Result:
        """Call `operation`, waiting for memory and retrying each time it raises _Restart."""
        initial_bytes, was_restartable = self.required_bytes, self.is_restartable
        outer_granted_bytes, self.is_restartable = self._granted_bytes, True
        try:
            while True:
                try:
                    return operation()
                except _Restart:
                    pool, byte_count = self._select_pool()
                # Outside the except clause, whose traceback keeps the operation's objects alive.
                self.required_bytes = initial_bytes
                self._replace_holding(pool, 0)
                pool.acquire(byte_count, self._is_aborted)
                self._held_bytes = self._granted_bytes = byte_count
        finally:
            self.is_restartable &= was_restartable
            self._granted_bytes = min(self._granted_bytes, outer_granted_bytes)
            self.release(0)

    def reserve(self, byte_count: int) -> None:
        """Add `byte_count`. Raise _Restart if it does not fit and the operation is restartable."""
        self.required_bytes += byte_count
        pool, total_bytes = self._select_pool()
        if total_bytes <= self._held_bytes or self.required_bytes < MIN_RESERVATION_BYTES:
            return
        is_growing = pool is self._pool and self._held_bytes > 0
        extra_bytes = total_bytes - self._held_bytes if is_growing else total_bytes
        if not pool.try_acquire(extra_bytes, skip_queue=is_growing):
            if self.is_restartable:
                raise _Restart
            pool.adjust(extra_bytes)
        if is_growing:
            self._held_bytes = total_bytes
        else:
            self._replace_holding(pool, total_bytes)

    def release(self, byte_count: int) -> None:
        """Subtract `byte_count` from `required_bytes`, and release any surplus to the pool."""
        self.required_bytes = max(self.required_bytes - byte_count, 0)
        if (surplus := self._held_bytes - max(self.required_bytes, self._granted_bytes)) > 0:
            self._pool.adjust(-surplus)
            self._held_bytes -= surplus

    def release_all(self) -> None:
        """Release all held bytes to the pool, including the granted ones."""
        self._granted_bytes = 0
        self.release(self.required_bytes)

    def _select_pool(self) -> tuple[_Pool, int]:
        """Return the pool for `required_bytes`, and the bytes to hold in it."""
        pool = (
            self._small_pool
            if self.required_bytes <= self._small_pool.capacity_bytes
            else self._large_pool
        )
        return pool, min(self.required_bytes, pool.capacity_bytes)

    def _replace_holding(self, pool: _Pool, byte_count: int) -> None:
        """Release what is held, and record `byte_count` as already acquired from `pool`."""
        self._pool.adjust(-self._held_bytes)
        self._pool, self._held_bytes = pool, byte_count


def _create_overload_error(cause: str) -> TooManyRequestsError:
    """Return the 429 error for a request that cannot wait for memory because of `cause`."""
    return TooManyRequestsError(
        "too_many_calls", f"{cause} (LOGITD_REQUEST_MEMORY_MB). Try again shortly."
    )
