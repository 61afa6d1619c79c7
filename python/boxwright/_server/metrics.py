"""What `/metrics` reports. No label's value comes from a request, so a client cannot add a series."""

from __future__ import annotations

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._requests = Counter(
            "boxwright_requests", "Requests for a result", ["model", "route", "status"], registry=self._registry
        )
        self._seconds = Histogram(
            "boxwright_request_seconds",
            "The time from a successful request's headers to the end of its response",
            ["model", "route"],
            registry=self._registry,
            buckets=_BUCKETS,
        )

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"boxwright_{name}", meaning, registry=self._registry).set_function(read)

    def count(self, model: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(model, route, status).inc()
        if status == 200:
            self._seconds.labels(model, route).observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)
