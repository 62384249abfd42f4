"""Prometheus metrics for requests, predictions and the job queue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from service.errors import ServiceUnavailableError
from service.monitoring.counters import CounterValues
from service.monitoring.request_recorder import LATENCY_BUCKETS_SECONDS
from service.storage import job_queries
from service.storage.database import Database, Transaction
from service.storage.revision_poller import RevisionPoller

METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
JOB_BUCKETS_SECONDS = (0.1, 0.5, 1, 5, 30, 120, 600, 3600)


def render_metrics(
    counter_values: CounterValues, database: Database, revision_poller: RevisionPoller
) -> bytes:
    """Return the body of `/metrics` in Prometheus's text format."""
    return generate_latest(_ServiceCollector(counter_values, database, revision_poller))


@dataclass(frozen=True)
class _ServiceCollector(Collector):
    """Builds the metrics from the server's counters and from the database."""

    counter_values: CounterValues
    database: Database
    revision_poller: RevisionPoller

    def collect(self) -> Iterator[Metric]:
        """Yield all metrics. The queue's are omitted if the database is unavailable."""
        yield self._build_counter(
            "requests", "HTTP requests handled.", ["method", "route", "status"]
        )
        yield self._build_latency_histogram()
        yield self._build_counter("predictions", "Rows scored.", ["model", "label"])
        try:
            self.revision_poller.check_responsive()
            with self.database.read_transaction() as transaction:
                queue_metrics = list(_collect_queue_metrics(transaction))
        except ServiceUnavailableError:
            queue_metrics = []
        yield from queue_metrics
        yield GaugeMetricFamily(
            "logitd_database_up", "1 if the database is reachable.", bool(queue_metrics)
        )

    def _build_counter(self, name: str, description: str, label_names: list[str]) -> Metric:
        """Return the counter `logitd_{name}` with all of its series."""
        metric = CounterMetricFamily(f"logitd_{name}", description, labels=label_names)
        for label_values, value in self._get_series(name):
            metric.add_metric(label_values, value)
        return metric

    def _build_latency_histogram(self) -> Metric:
        """Return the histogram of request durations, by method and route."""
        metric = HistogramMetricFamily(
            "logitd_request_seconds", "HTTP request duration.", labels=["method", "route"]
        )
        for label_values, total_seconds in self._get_series("seconds"):
            request_counts = (
                self.counter_values.get(("latency", *label_values, str(bucket_index)), 0)
                for bucket_index in range(len(LATENCY_BUCKETS_SECONDS) + 1)
            )
            buckets = _build_buckets(LATENCY_BUCKETS_SECONDS, list(accumulate(request_counts)))
            metric.add_metric(label_values, buckets, total_seconds)
        return metric

    def _get_series(self, name: str) -> list[tuple[Sequence[str], float]]:
        """Return the label values and the value of each series of `name`, sorted by labels."""
        return sorted(
            (key[1:], value) for key, value in self.counter_values.items() if key[0] == name
        )


def _collect_queue_metrics(transaction: Transaction) -> Iterator[Metric]:
    """Yield the job metrics. They come from the database, so they cover all workers."""
    yield GaugeMetricFamily(
        "logitd_queue_depth",
        "Jobs waiting for a worker.",
        job_queries.count_jobs(transaction, "queued"),
    )
    yield GaugeMetricFamily(
        "logitd_queue_oldest_seconds",
        "Age of the oldest queued job.",
        job_queries.get_oldest_queued_seconds(transaction),
    )
    yield GaugeMetricFamily(
        "logitd_jobs_running",
        "Jobs leased by a worker.",
        job_queries.count_jobs(transaction, "running"),
    )
    duration_metrics = (
        HistogramMetricFamily(
            "logitd_job_queued_seconds", "Queue time of finished jobs.", labels=["status"]
        ),
        HistogramMetricFamily(
            "logitd_job_seconds", "Run time of finished jobs.", labels=["status"]
        ),
    )
    histograms_by_status = job_queries.compute_duration_histograms(transaction, JOB_BUCKETS_SECONDS)
    for status, histograms in histograms_by_status.items():
        for metric, (total_seconds, *cumulative_counts) in zip(
            duration_metrics, histograms, strict=True
        ):
            metric.add_metric(
                [status], _build_buckets(JOB_BUCKETS_SECONDS, cumulative_counts), total_seconds
            )
    yield from duration_metrics


def _build_buckets(
    upper_bounds: Sequence[float], cumulative_counts: Sequence[float]
) -> list[tuple[str, float]]:
    """Pair each upper bound, and a final `+Inf`, with its cumulative count."""
    return list(zip([*map(str, map(float, upper_bounds)), "+Inf"], cumulative_counts, strict=True))
