"""Prometheus metrics. No label holds anything that a client chose."""

import time
from collections import deque

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .schemas import ModelInfo

# Each class is a time series, and a model may have tens of thousands.
_MOST_CLASSES, _OTHER_CLASSES = 100, "(other)"
_RECENT = 200
_SCORE_BUCKETS = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99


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
        self.reloads = Counter(
            "arfnet_zoo_reloads", "Replacements tried.", ["model", "result"], registry=registry
        )
        self._models = Info("arfnet_zoo_model", "The weights served.", ["model"], registry=registry)
        self._predictions = Counter(
            "arfnet_zoo_predictions", "Images by best class.", ["model", "class"], registry=registry
        )
        self._scores = Histogram(
            "arfnet_zoo_score",
            "Each image's best score.",
            ["model"],
            buckets=_SCORE_BUCKETS,
            registry=registry,
        )
        self._unfamiliar = Counter(
            "arfnet_zoo_unfamiliar", "Images flagged as unfamiliar.", ["model"], registry=registry
        )
        self._gauges = {
            name: Gauge(f"arfnet_zoo_{name}", meaning, ["model"], registry=registry)
            for name, meaning in {
                "recent_images": f"Images since the model was loaded, up to {_RECENT}.",
                "unfamiliar_share": "The share of the recent images that was flagged.",
                "recorded_unfamiliar_share": "The share of the model's own images that it flags.",
            }.items()
        }
        self._counted: dict[str, set[str]] = {}
        self._flags: dict[str, deque[bool]] = {}

    def introduce(self, model: ModelInfo) -> None:
        """Start a model's series at zero, or carry on those that suit its replacement."""
        self._models.labels(model.name).info({"weights": model.weights})
        self._scores.labels(model.name)
        classes, before = set(model.classes), self._counted.get(model.name, set())
        for label in before - classes:
            self._predictions.remove(model.name, label)
        self._counted[model.name] = classes if len(classes) <= _MOST_CLASSES else before & classes
        for label in self._counted[model.name]:
            self._predictions.labels(model.name, label)
        self._restart_flags(model.name, model.recorded_unfamiliar_share)

    def _restart_flags(self, name: str, recorded: float | None) -> None:
        """What was unfamiliar to the last model says nothing of its replacement."""
        if self._flags.pop(name, None) is not None:
            for gauge in self._gauges.values():
                gauge.remove(name)
        if recorded is not None:
            self._flags[name] = deque(maxlen=_RECENT)
            for series in (self._unfamiliar, *self._gauges.values()):
                series.labels(name)
            self._gauges["recorded_unfamiliar_share"].labels(name).set(recorded)

    def count_flag(self, name: str, unfamiliar: bool) -> None:
        flags = self._flags[name]
        flags.append(unfamiliar)
        self._unfamiliar.labels(name).inc(unfamiliar)
        self._gauges["recent_images"].labels(name).set(len(flags))
        self._gauges["unfamiliar_share"].labels(name).set(sum(flags) / len(flags))

    def count(self, name: str, label: str, score: float) -> None:
        """Of a long list of classes, those predicted first get a series of their own."""
        counted = self._counted[name]
        if len(counted) < _MOST_CLASSES:
            counted.add(label)
        self._predictions.labels(name, label if label in counted else _OTHER_CLASSES).inc()
        self._scores.labels(name).observe(score)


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
