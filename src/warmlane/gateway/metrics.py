"""Prometheus metrics. The request path only adds to plain numbers; a scrape does the rest."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from msgspec import Struct, field
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from warmlane.cluster.link import Link
from warmlane.cluster.mirror import Mirror
from warmlane.core.attempt import Attempt
from warmlane.core.money import NANO_PER_USD
from warmlane.gateway.alerts import Alerts
from warmlane.ledger import Ledger
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.fleet import Fleet

TTFT_BUCKETS_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
MAX_MODELS = 200  # clients choose model names, and each is a series
LABELS = ("upstream", "model", "tenant")


class Series(Struct):
    results: Counter[str] = field(default_factory=Counter)
    misses: Counter[str] = field(default_factory=Counter)  # by cause
    lost_nano_usd: Counter[str] = field(default_factory=Counter)
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    billed_nano_usd: int = 0
    computed_nano_usd: int = 0
    no_cache_nano_usd: int = 0
    ttft_counts: list[int] = field(default_factory=lambda: [0] * (len(TTFT_BUCKETS_S) + 1))
    ttft_sum_s: float = 0


class Metrics(Collector):
    def __init__(
        self, dispatcher: Dispatcher, fleet: Fleet, ledger: Ledger, alerts: Alerts, link: Link, mirror: Mirror
    ) -> None:
        self._dispatcher, self._ledger, self._link, self._mirror = dispatcher, ledger, link, mirror
        self._fleet, self._alerts = fleet, alerts
        self._series: dict[tuple[str, str, str], Series] = {}
        self._models: set[str] = set()
        self._configured, self._removed = set[str](), set[str]()
        self.refusals: Counter[str] = Counter()
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def page(self) -> bytes:
        return generate_latest(self._registry)

    def follow(self, upstreams: set[str]) -> None:
        """Those that are configured now."""
        self._configured, self._removed = upstreams, (self._removed | self._configured) - upstreams

    def observe(self, attempt: Attempt) -> None:
        if attempt.result == "ok" and len(self._models) < MAX_MODELS:
            self._models.add(attempt.model)
        key = (
            attempt.upstream,
            attempt.model if attempt.model in self._models else "other",
            attempt.tenant or "",
        )
        series = self._series.get(key) or self._series.setdefault(key, Series())
        series.results[attempt.result if attempt.kind == "request" else attempt.kind] += 1
        if attempt.cause:
            series.misses[attempt.cause] += 1
            series.lost_nano_usd[attempt.cause] += attempt.lost_nano_usd or 0
        series.input_tokens += attempt.input_tokens or 0
        series.cache_read_tokens += attempt.cache_read_tokens or 0
        series.cache_write_tokens += attempt.cache_write_tokens or 0
        series.output_tokens += attempt.output_tokens or 0
        if attempt.billed_nano_usd is not None:
            series.billed_nano_usd += attempt.billed_nano_usd
        else:
            series.computed_nano_usd += attempt.computed_nano_usd or 0
        series.no_cache_nano_usd += attempt.no_cache_nano_usd or 0
        if attempt.streamed and attempt.ttft_s is not None:
            series.ttft_counts[bisect_left(TTFT_BUCKETS_S, attempt.ttft_s)] += 1
            series.ttft_sum_s += attempt.ttft_s

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        yield from self._condition()
        yield from self._pressure()
        yield from self._stores()

    def _traffic(self) -> Iterator[Metric]:
        attempts = _counter("attempts", "Calls to upstreams, by how they ended.", *LABELS, "result")
        cost = _counter("cost_usd", "Spend: billed if the reply stated it, else computed.", *LABELS, "basis")
        no_cache = _counter("no_cache_cost_usd", "The same tokens at list price with no cache.", *LABELS)
        misses = _counter("misses", "Requests that were not full hits.", *LABELS, "cause")
        lost = _counter(
            "lost_usd", "Estimated cost of misses, against the same requests warm.", *LABELS, "cause"
        )
        tokens = {
            "input_tokens": _counter("input_tokens", "Input tokens, cached ones included.", *LABELS),
            "cache_read_tokens": _counter("cache_read_tokens", "Input tokens reported as read.", *LABELS),
            "cache_write_tokens": _counter(
                "cache_write_tokens", "Input tokens reported as written.", *LABELS
            ),
            "output_tokens": _counter("output_tokens", "Output tokens, reasoning included.", *LABELS),
        }
        ttft = HistogramMetricFamily(
            "warmlane_ttft_seconds", "Time to a stream's first token.", labels=LABELS
        )
        bounds = [*map(str, TTFT_BUCKETS_S), "+Inf"]
        for key, series in self._series.items():
            for result, count in series.results.items():
                attempts.add_metric((*key, result), count)
            for cause, count in series.misses.items():
                misses.add_metric((*key, cause), count)
                lost.add_metric((*key, cause), series.lost_nano_usd[cause] / NANO_PER_USD)
            for name, family in tokens.items():
                family.add_metric(key, getattr(series, name))
            cost.add_metric((*key, "billed"), series.billed_nano_usd / NANO_PER_USD)
            cost.add_metric((*key, "computed"), series.computed_nano_usd / NANO_PER_USD)
            no_cache.add_metric(key, series.no_cache_nano_usd / NANO_PER_USD)
            ttft.add_metric(
                key, list(zip(bounds, accumulate(series.ttft_counts), strict=True)), series.ttft_sum_s
            )
        yield from (attempts, *tokens.values(), cost, no_cache, misses, lost, ttft)

    def _condition(self) -> Iterator[Metric]:
        up = GaugeMetricFamily(
            "warmlane_upstream_up",
            "0 from a failed connection until a request succeeds.",
            labels=["upstream"],
        )
        in_flight = GaugeMetricFamily("warmlane_in_flight", "Attempts under way.", labels=["upstream"])
        running = Counter({name: load.in_flight for name, load in self._dispatcher.loads.items()})
        running -= self._mirror.in_flight()
        used = {upstream for upstream, _, _ in self._series} - self._removed
        for name in sorted({*self._configured, *used, *running}):
            up.add_metric([name], self._dispatcher.health.is_up(name))
            in_flight.add_metric([name], running[name])
        refusals = _counter(
            "refusals", "Requests that the gateway answered with an error of its own.", "code"
        )
        for code, count in self.refusals.items():
            refusals.add_metric([code], count)
        alerts = GaugeMetricFamily(
            "warmlane_alert", "1 while an alert is firing.", labels=["kind", "subject"]
        )
        for alert in self._alerts.active:
            alerts.add_metric([alert.kind, alert.subject], 1)
        yield from (up, in_flight, refusals, alerts)
        yield GaugeMetricFamily(
            "warmlane_index_bytes", "Size of the prefix index.", self._dispatcher.warmth.size_bytes
        )

    def _stores(self) -> Iterator[Metric]:
        ledger, link, gauge = self._ledger, self._link, GaugeMetricFamily
        yield gauge("warmlane_ledger_up", "0 while the ledger cannot be written.", ledger.healthy)
        yield gauge("warmlane_ledger_waiting_rows", "Rows that are not in the ledger yet.", ledger.waiting)
        yield CounterMetricFamily("warmlane_ledger_dropped_rows", "Rows that were lost.", ledger.dropped)
        yield gauge(
            "warmlane_gateways",
            "Processes that shared the state when last heard.",
            len(link.members.peers) + 1,
        )
        if link.log:
            yield gauge("warmlane_state_up", "0 while the shared state cannot be reached.", link.up)

    def _pressure(self) -> Iterator[Metric]:
        held = GaugeMetricFamily(
            "warmlane_held_requests", "Requests that wait for a fleet.", labels=["place"]
        )
        held.add_metric(["room"], len(self._fleet.room))
        held.add_metric(["queue"], sum(map(len, self._fleet.queues.values())))
        cache = GaugeMetricFamily(
            "warmlane_cache_tokens", "Estimated size of a replica's cache.", labels=["upstream"]
        )
        for name, replica in self._dispatcher.replicas.by_name.items():
            if replica.shadow.capacity:
                cache.add_metric([name], replica.shadow.capacity)
        yield from (held, cache)


def _counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"warmlane_{name}", meaning, labels=labels)
