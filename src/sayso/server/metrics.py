"""Figures for Prometheus."""

from collections.abc import Sequence

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from sayso.engine.report import Report
from sayso.loading.loaded import LoadedModel

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)
_TOKENS = {
    "prompt": "Prompt tokens, after trimming.",
    "reused": "Prompt tokens that the prefix cache had.",
    "trimmed": "Prompt tokens that were dropped to fit the context.",
    "generated": "Tokens generated.",
    "drafted": "Tokens guessed ahead.",
    "accepted": "Guesses that were right.",
}


class Metrics:
    def __init__(self, models: Sequence[LoadedModel]) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def seconds(name: str, help: str, *labels: str) -> Histogram:
            return Histogram(
                f"sayso_{name}_seconds", help, labels, registry=registry, buckets=_SECONDS
            )

        def gauge(name: str, help: str) -> Gauge:
            return Gauge(f"sayso_{name}", help, ["model"], registry=registry)

        self.responses = Counter(
            "sayso_responses", "HTTP responses.", ["route", "status"], registry=registry
        )
        self.failures = Counter(
            "sayso_failures", "Requests that failed after they had begun.", registry=registry
        )
        self._tokens = {
            kind: Counter(f"sayso_{kind}_tokens", help, registry=registry)
            for kind, help in _TOKENS.items()
        }
        self._first_token = seconds("time_to_first_token", "From a request's arrival.")
        self._queue = seconds("queue", "Spent waiting for a place in the batch.")
        gaps = seconds("token_gap", "Between the steps that extend one choice.", "model")
        running = gauge("running_sequences", "Choices that are being computed.")
        waiting = gauge("waiting_sequences", "Choices that wait for a place or for memory.")
        usage = gauge("kv_usage_ratio", "The share of KV memory that running choices hold.")
        for model in models:
            engine = model.engine
            engine.on_gap = gaps.labels(model.name).observe
            running.labels(model.name).set_function(engine.count_running)
            waiting.labels(model.name).set_function(engine.count_waiting)
            usage.labels(model.name).set_function(engine.runtime.cache.usage)

    def record(self, report: Report, preparing_seconds: float) -> None:
        for kind, counter in self._tokens.items():
            counter.inc(getattr(report, kind))
        self._queue.observe(report.queue_ms / 1000)
        if report.generated:
            self._first_token.observe(
                preparing_seconds + (report.queue_ms + report.prompt_ms) / 1000
            )

    def render(self) -> bytes:
        return generate_latest(self._registry)
