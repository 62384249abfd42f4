"""Request logging and counting. Requests only enqueue records, which a thread processes."""

import logging
import re
import secrets
import threading
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import orjson

from service.monitoring import logs
from service.monitoring.counters import CounterValues, MultiprocessCounters
from service.storage.database import Transaction
from service.storage.model_queries import filter_existing_models

type LabelCounts = Mapping[int, int]  # the number of predicted rows, by class index

FLUSH_INTERVAL_SECONDS = 0.02
SAVE_INTERVAL_SECONDS, IDLE_SAVE_INTERVAL_SECONDS = 0.25, 60
# If writing the log blocks, the oldest records are dropped so that requests can continue.
MAX_PENDING_RECORDS = 100_000
MAX_PREDICTION_SERIES = 2000
MAX_LABEL_LENGTH = 100
OTHER_LABEL = "(other)"
LATENCY_BUCKETS_SECONDS = (
    0.0005,
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    1,
    5,
    30,
    300,
)

_KNOWN_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_REQUEST_ID_PATTERN = re.compile(rb"[\w.:=-]{1,64}")

log = logging.getLogger(__name__)


class RequestRecord(NamedTuple):
    """The logged fields of one request.

    The path and query string are excluded, since they may contain feature values or an API key.
    """

    request_id: str
    method: str
    route: str
    status: int
    duration_seconds: float
    key_id: str | None
    error_code: str | None = None  # None for a successful request


class RequestRecorder:
    """Queues records of requests and predictions, and flushes them to the log and the counters."""

    def __init__(self, counters_directory: Path) -> None:
        self.counters = MultiprocessCounters(counters_directory)
        self.pending_requests: deque[RequestRecord] = deque(maxlen=MAX_PENDING_RECORDS)
        self._pending_predictions: deque[tuple[str, Sequence[str], LabelCounts]] = deque(
            maxlen=MAX_PENDING_RECORDS
        )
        self._prediction_series: set[tuple[str, ...]] = set()
        self._request_ids = map(f"{secrets.token_hex(6)}-{{:x}}".format, count(1))
        self._counters_lock = threading.Lock()
        self._has_unsaved_changes = True
        self._closed = threading.Event()

    def resolve_request_id(self, header_value: bytes | None) -> str:
        """Return the client's `X-Request-ID` if it is valid, and a new ID otherwise."""
        if header_value and _REQUEST_ID_PATTERN.fullmatch(header_value):
            return header_value.decode()
        return next(self._request_ids)

    def record_predictions(
        self, model_name: str, classes: Sequence[str], label_counts: LabelCounts
    ) -> None:
        """Queue `label_counts`, the predicted rows per index into `classes`. This never blocks."""
        self._pending_predictions.append((model_name, classes, label_counts))

    def collect_totals(self) -> CounterValues:
        """Flush the queues, and return the counters summed over all HTTP processes."""
        self._flush()
        with self._counters_lock:
            return self.counters.collect_totals()

    def drop_deleted_models(self, transaction: Transaction) -> None:
        """Remove the prediction counters of deleted models, since their labels hold class names.

        The caller holds the revision poller's lock, so no model that is newer than `transaction`
        has a counter.
        """
        with self._counters_lock:
            self._count_predictions()
            # The first save loads the counters of the process that this one replaced.
            self.counters.save()
            series_keys = [
                series for series in self.counters.local_values if series[0] == "predictions"
            ]
        model_names = {series[1] for series in series_keys} - {OTHER_LABEL}
        deleted_names = model_names - filter_existing_models(transaction, model_names)
        with self._counters_lock:
            for series in series_keys:
                if series[1] in deleted_names:
                    del self.counters.local_values[series]
                    self._prediction_series.discard(series)
            self.counters.save()

    def run(self) -> None:
        """Flush the queues and save the counters periodically, until `close` is called."""
        saved_at = -float(IDLE_SAVE_INTERVAL_SECONDS)
        while not self._closed.wait(FLUSH_INTERVAL_SECONDS):
            self._flush()
            if time.monotonic() - saved_at > (
                SAVE_INTERVAL_SECONDS if self._has_unsaved_changes else IDLE_SAVE_INTERVAL_SECONDS
            ):
                saved_at = time.monotonic()
                self._save_counters()

    def close(self) -> None:
        """Stop `run`, and flush and save what remains."""
        self._closed.set()
        self._flush()
        self._save_counters()

    def _save_counters(self) -> None:
        """Save the counters for the other processes to read."""
        with self._counters_lock:
            self._has_unsaved_changes = False
            self.counters.save()

    def _flush(self) -> None:
        """Add the queued records to the counters, and log the requests."""
        if not self.pending_requests and not self._pending_predictions:
            return
        with self._counters_lock:
            self._count_requests(records := list(_drain_queue(self.pending_requests)))
            self._count_predictions()
            self._has_unsaved_changes = True
        if log.isEnabledFor(logging.INFO):
            logs.write_log_lines(_format_log_lines(records))

    def _count_requests(self, records: list[RequestRecord]) -> None:
        """Add `records` to the request and latency counters. The caller holds the lock."""
        values = self.counters.local_values
        for _, method, route, status, duration_seconds, _, _ in records:
            method = method if method in _KNOWN_METHODS else OTHER_LABEL
            values["requests", method, route, str(status)] += 1
            values["seconds", method, route] += duration_seconds
            bucket_index = bisect_left(LATENCY_BUCKETS_SECONDS, duration_seconds)
            values["latency", method, route, str(bucket_index)] += 1

    def _count_predictions(self) -> None:
        """Add the queued label counts to the counters. The caller holds the lock.

        Series beyond MAX_PREDICTION_SERIES are counted under OTHER_LABEL.
        """
        known_series = self._prediction_series
        for model_name, classes, label_counts in _drain_queue(self._pending_predictions):
            for class_index, row_count in label_counts.items():
                series = ("predictions", model_name, classes[class_index][:MAX_LABEL_LENGTH])
                if series not in known_series and len(known_series) >= MAX_PREDICTION_SERIES:
                    series = ("predictions", OTHER_LABEL, OTHER_LABEL)
                known_series.add(series)
                self.counters.local_values[series] += row_count


def _drain_queue[Entry](entries: deque[Entry]) -> Iterator[Entry]:
    """Pop and yield the entries that are queued now, while other threads may append more."""
    return (entries.popleft() for _ in range(len(entries)))


def _format_log_lines(records: list[RequestRecord]) -> Iterator[bytes]:
    """Yield one JSON log line per record, except for successful health checks."""
    # All lines of a batch have the same timestamp, so their common prefix is serialized once.
    prefix = logs.format_log_line(time.time(), "info", "request", {})[:-2] + b","
    for request_id, method, route, status, duration_seconds, key_id, error_code in records:
        # Health checks are frequent, so only their failures are logged.
        if status != 200 or "/health/" not in route:
            fields = {
                "request_id": request_id,
                "method": method,
                "route": route,
                "status": status,
                "code": error_code,
                "seconds": round(duration_seconds, 6),
                "key": key_id,
            }
            yield prefix + orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)[1:]
