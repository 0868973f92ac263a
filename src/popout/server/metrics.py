"""Prometheus metrics. Every label value comes from a fixed set, so that clients cannot increase their cardinality."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

ROUTES = ("/api/predict", "/api/describe", "/api/remove", "/api/pair", "/api/preview", "/api/archive")


class ServerMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("popout_requests", "Completed requests.", ["route", "status"], registry=registry)
        self._request_seconds = Histogram(
            "popout_request_seconds", "Request duration, including queueing.", ["route"], registry=registry
        )
        self.work_seconds = Histogram("popout_work_seconds", "Worker time per image.", ["model"], registry=registry)
        self.pending_requests = Gauge("popout_queue_requests", "Pending POST requests.", registry=registry)
        self.pending_bytes = Gauge("popout_queue_bytes", "Body bytes of pending requests.", registry=registry)
        self.cache_bytes = Gauge("popout_cache_bytes", "Bytes of cached features.", registry=registry)
        self.cache_lookups = Counter("popout_cache_lookups", "Feature cache lookups.", ["result"], registry=registry)

    def record_request(self, path: str, status_code: int, seconds: float) -> None:
        route = path if path in ROUTES else "other"
        self._requests.labels(route, status_code).inc()
        self._request_seconds.labels(route).observe(seconds)
