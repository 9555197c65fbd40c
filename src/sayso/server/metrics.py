"""Figures for Prometheus."""

from collections.abc import Callable, Iterator

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sayso.engine.engine import Engine
from sayso.engine.report import Report
from sayso.loading.catalog import Catalog
from sayso.loading.listed import Listed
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


def _of_engine(measure: Callable[[Engine], float]) -> Callable[[Listed], float]:
    return lambda listed: measure(model.engine) if (model := listed.model) else 0


_GAUGES: dict[str, tuple[str, Callable[[Listed], float]]] = {
    "running_sequences": ("Choices that are being computed.", _of_engine(Engine.count_running)),
    "waiting_sequences": (
        "Choices that wait for a place or for memory.",
        _of_engine(Engine.count_waiting),
    ),
    "kv_usage_ratio": (
        "The share of KV memory that running choices hold.",
        _of_engine(lambda engine: engine.runtime.cache.usage()),
    ),
    "model_loaded": ("1 if the model is in memory.", _of_engine(lambda engine: 1)),
}
_COUNTERS: dict[str, tuple[str, Callable[[Listed], float]]] = {
    "model_loads": ("Loads that succeeded.", lambda listed: listed.loads),
    "model_load_failures": ("Loads that failed.", lambda listed: listed.failed_loads),
}


class _Models(Collector):
    """It looks afresh each time, so it keeps no model in memory."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def collect(self) -> Iterator[Metric]:
        for kind, table in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for name, (help, measure) in table.items():
                family = kind(f"sayso_{name}", help, labels=["model"])
                for listed in self._catalog.models:
                    family.add_metric([listed.name], measure(listed))
                yield family


class Metrics:
    def __init__(self, catalog: Catalog) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_Models(catalog))

        def seconds(name: str, help: str) -> Histogram:
            return Histogram(
                f"sayso_{name}_seconds", help, ["model"], registry=registry, buckets=_SECONDS
            )

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"sayso_{name}", help, [*labels, "model"], registry=registry)

        self.responses = counter("responses", "HTTP responses.", "route", "status")
        self.failures = counter("failures", "Requests that failed after they had begun.")
        self._tokens = {kind: counter(f"{kind}_tokens", help) for kind, help in _TOKENS.items()}
        self._first_token = seconds("time_to_first_token", "From a request's arrival.")
        self._queue = seconds("queue", "Spent waiting for a place in the batch.")
        self._gaps = seconds("token_gap", "Between the steps that extend one choice.")
        for listed in catalog.models:  # a series that begins above 0 loses its first rise
            for each in (self.failures, *self._tokens.values()):
                each.labels(listed.name)

    def watch(self, model: LoadedModel) -> None:
        model.engine.on_gap = self._gaps.labels(model.name).observe

    def record(self, model: str, report: Report, preparing_seconds: float) -> None:
        for kind, counter in self._tokens.items():
            counter.labels(model).inc(getattr(report, kind))
        self._queue.labels(model).observe(report.queue_ms / 1000)
        if report.generated:
            self._first_token.labels(model).observe(
                preparing_seconds + (report.queue_ms + report.prompt_ms) / 1000
            )

    def render(self) -> bytes:
        return generate_latest(self._registry)
