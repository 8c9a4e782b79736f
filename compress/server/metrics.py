"""Prometheus metrics. No label holds a client's text, so their number is bounded."""

import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from compress.decoding.answer import DOUBTFUL, Answer


class Metrics:
    def __init__(self, in_flight: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "compress_requests", "HTTP requests.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "compress_request_seconds",
            "Time to reply, queue included.",
            ["route"],
            registry=registry,
        )
        self._answers = Counter(
            "compress_answers", "Answers, by quality.", ["database", "quality"], registry=registry
        )
        Gauge(
            "compress_questions_in_flight", "Questions waiting or at work.", registry=registry
        ).set_function(in_flight)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_answer(self, database: str, answer: Answer) -> None:
        if not answer.valid:
            quality = "invalid"
        elif answer.confidence < DOUBTFUL:
            quality = "doubtful"
        else:
            quality = "confident"
        self._answers.labels(database, quality).inc()


class RequestMetrics:
    """Middleware that counts and times each request."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        finally:
            if scope["type"] == "http":
                route = getattr(scope.get("route"), "path_format", "other")
                self._metrics.count_request(route, status, time.perf_counter() - start)
