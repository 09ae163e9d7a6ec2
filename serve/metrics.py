"""Prometheus metrics. No label holds anything that a client chose."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "arfnet_zoo_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "arfnet_zoo_request_seconds", "Time to answer.", ["route"], registry=registry
        )
        self.batch_images = Histogram(
            "arfnet_zoo_batch_images",
            "Images in each forward pass.",
            ["model"],
            buckets=[2**n for n in range(8)],
            registry=registry,
        )
        self.queued = Gauge(
            "arfnet_zoo_queued_images", "Images accepted and not yet answered.", registry=registry
        )


class Measured:
    """Middleware that counts and times every response."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting_status)
        finally:
            if scope["type"] == "http":
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.requests.labels(route, status).inc()
                self._metrics.seconds.labels(route).observe(time.perf_counter() - started)
