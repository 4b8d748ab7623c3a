"""What a server counts, for Prometheus and for the status page."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily

from sigmamem_jax._base.texts import printable
from sigmamem_jax.service.requests import Reply
from sigmamem_jax.service.store import Store

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.registry = CollectorRegistry()
        shared: dict[str, Any] = {"namespace": "sigmamem", "registry": self.registry}
        self.requests = Histogram(
            "request_seconds", "Requests", ["path", "status"], buckets=_SECONDS, **shared
        )
        self.routes = Counter("routes", "Routes to each peer", ["peer"], **shared)
        self.labels = Counter("labels", "New labels", **shared)
        self.latency = Histogram(
            "upstream_seconds",
            "Until an upstream's whole reply",
            ["peer"],
            buckets=_SECONDS,
            **shared,
        )
        self.failures = Counter("upstream_failures", "Failed calls", ["peer", "cause"], **shared)
        self.spent = Counter("upstream_spent", "Token costs", ["peer"], **shared)
        self.judged = Counter("judged", "Calls of the judge", ["outcome"], **shared)
        self.registry.register(self)

    def count(self, reply: Reply) -> None:
        if "peer" in reply:
            self.routes.labels(printable(reply["peer"])).inc()
        elif reply.get("new_labels"):
            self.labels.inc(reply["new_labels"])

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """The gauges, which are read from the store's summary at each scrape."""
        summary = self._store.held.summary()
        position = self._store.position
        figures = {name: value for name, value in summary.items() if isinstance(value, int | float)}
        for part in ("gain", "saving", "judge"):
            found = summary.get(part, {}).items()
            figures |= {f"{part}_{key}": value for key, value in found if value is not None}
        figures["journal_entries"] = position.applied - position.saved
        for name, value in figures.items():
            yield GaugeMetricFamily(f"sigmamem_{name}", "As in /summary", value)
        for name in ("accuracy", "evidence", "cost"):
            family = GaugeMetricFamily(f"sigmamem_peer_{name}", "As in /summary", labels=["peer"])
            for peer, standing in summary.get("by_peer", {}).items():
                if standing[name] is not None:
                    family.add_metric([printable(peer)], standing[name])
            yield family
