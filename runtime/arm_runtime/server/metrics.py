"""Prometheus metrics. No label takes its value from a request."""

import time
from collections.abc import Collection, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from arm_runtime.server.service import Service

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class _State(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        status = self._service.status()
        model = GaugeMetricFamily("arm_model_stale", "1 if its new files could not be used", labels=["fingerprint"])
        model.add_metric([status["model"]["fingerprint"]], status["model"]["stale"])
        yield model
        meanings = {
            "replies": "Replies",
            "feedback": "Stored examples",
            "stale": "1 if its new files could not be used",
        }
        for key, meaning in meanings.items():
            gauge = GaugeMetricFamily(f"arm_bank_{key}", meaning, labels=["bank"])
            for name, facts in status["banks"].items():
                gauge.add_metric([name], facts[key] or 0)
            yield gauge


def registry_of(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_State(service))
    ProcessCollector(registry=registry)
    return registry


class Measured:
    """Counts and times the requests to `routes`. Those to any other path count together."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry, routes: Collection[str]) -> None:
        self._app, self._routes = app, routes
        self._requests = Counter("arm_requests", "Requests", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "arm_request_seconds", "With the wait", ["route"], registry=registry, buckets=_SECONDS
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route, started = scope["path"] if scope.get("path") in self._routes else "other", time.perf_counter()

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._requests.labels(route, message["status"]).inc()
                self._seconds.labels(route).observe(time.perf_counter() - started)
            await send(message)

        await self._app(scope, receive, noting)
