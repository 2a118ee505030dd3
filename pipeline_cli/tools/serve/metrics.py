"""A server's counts, latency and drift, for Prometheus. Its labels are statuses and the run's field names."""

from __future__ import annotations

import functools
import time
from collections.abc import Awaitable, Iterator

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline_cli.learning.predicting.drift import DriftMonitor

_LATENCY_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_BATCH_REQUESTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
# By attribute of `FieldDrift`, the gauge's name and its meaning.
_DRIFT_GAUGES = {
    "drifted": ("pipe_drift", "1 if the field's latest values are unlike the run's data, else 0."),
    "missing": ("pipe_drift_missing_ratio", "The share of the latest records that have no value."),
    "unfamiliar": ("pipe_drift_unfamiliar_ratio", "The share with a new category, or outside the run's range."),
    "records": ("pipe_drift_records", "How many of the latest records were looked at."),
}


class Metrics(Collector):
    """What one server has done since it started."""

    def __init__(self, drift: DriftMonitor) -> None:
        prometheus.disable_created_metrics()
        self.drift = drift
        self._registry = own = prometheus.CollectorRegistry()
        requests = prometheus.Counter("pipe_requests", "Requests to /predict.", ["status"], registry=own)
        self._requests_of = functools.cache(requests.labels)
        # Prometheus can give no rate for a series until it exists.
        for status in (200, 422, 500, 503):
            self._requests_of(status)
        self._records = prometheus.Counter("pipe_records", "Records that were answered.", registry=own)
        self._latency = prometheus.Histogram(
            "pipe_request_seconds", "From a request's headers to its reply.", buckets=_LATENCY_SECONDS, registry=own
        )
        self._batches = prometheus.Histogram(
            "pipe_batch_requests", "Requests in one call of the model.", buckets=_BATCH_REQUESTS, registry=own
        )
        self.queued = prometheus.Gauge("pipe_queue_requests", "Requests that wait or are with the model.", registry=own)
        prometheus.ProcessCollector(registry=own)
        own.register(self)

    def counting(self, path: str, app: ASGIApp) -> ASGIApp:
        """The app, with its replies to this path counted and timed."""

        def counted(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
            if scope["path"] != path:
                return app(scope, receive, send)
            start = time.perf_counter()

            def sending(message: Message) -> Awaitable[None]:
                if "status" in message:
                    self._requests_of(message["status"]).inc()
                    self._latency.observe(time.perf_counter() - start)
                return send(message)

            return app(scope, receive, sending)

        return counted

    def count_batch(self, requests: int, answered_records: int) -> None:
        self._batches.observe(requests)
        self._records.inc(answered_records)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        report = self.drift.report()
        for attribute, (name, meaning) in _DRIFT_GAUGES.items():
            gauge = GaugeMetricFamily(name, meaning, labels=["field"])
            for field, drift in report.items():
                gauge.add_metric([field], float(getattr(drift, attribute)))
            yield gauge

    def page(self, request: Request) -> Response:
        return Response(prometheus.generate_latest(self._registry), media_type="text/plain; version=0.0.4")
