"""Conditions that cost money until somebody acts."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from warmlane.core.attempt import Attempt
from warmlane.core.fixes import fix_for
from warmlane.core.lease import Lease
from warmlane.core.recent import Recent
from warmlane.state.learnt import Record

RECENT = 20  # requests
MIN_REQUESTS = 8
USUAL_MEMORY = 200
DROP = 0.3
LOW_HITS = 0.3
MIN_EVIDENCE = 2.5  # three requests, a little faded: routing leaves a bad host after so few
STALE_S = 3600  # an alert about traffic ends when the traffic has

AlertKind = Literal["hit_rate_drop", "explicit_cache_unused", "host_not_delivering", "idle_rental"]


class Alert(Struct, frozen=True):
    kind: AlertKind
    subject: str
    message: str


class Stream(Struct):
    """The requests of one tenant for one model."""

    recent: deque[Attempt]
    usual_read: float = 0  # before the recent ones
    usual_tokens: float = 0
    usual_requests: int = 0


class Watch:
    def __init__(self) -> None:
        self._streams: Recent[tuple[str | None, str], Stream] = Recent(500)

    def observe(self, attempt: Attempt) -> None:
        if attempt.kind != "request" or attempt.cache_read_tokens is None or not attempt.input_tokens:
            return
        if (stream := self._streams.get(key := (attempt.tenant, attempt.model))) is None:
            self._streams.put(key, stream := Stream(deque()))
        stream.recent.append(attempt)
        if len(stream.recent) > RECENT:
            old, kept = stream.recent.popleft(), 1 - 1 / USUAL_MEMORY
            stream.usual_read = stream.usual_read * kept + (old.cache_read_tokens or 0)
            stream.usual_tokens = stream.usual_tokens * kept + (old.input_tokens or 0)
            stream.usual_requests += 1

    def alerts(
        self, records: Iterable[tuple[tuple[str, str], Record]], leases: Iterable[Lease], now: float
    ) -> Iterator[Alert]:
        for (tenant, model), stream in self._streams.items():
            if len(stream.recent) >= MIN_REQUESTS and now - stream.recent[-1].started_at < STALE_S:
                yield from _of_traffic(f"{model} for {tenant}" if tenant else model, stream)
        for (upstream, model), record in records:
            advertised, delivery = record.advertised or 0, record.delivery
            if (
                delivery.weight > MIN_EVIDENCE
                and delivery.discount(advertised) < advertised / 2
                and now - delivery.at < 24 * STALE_S
            ):
                delivered = max(0, delivery.measured() or 0)
                figures = f"advertises {advertised:.0%} off warm tokens and delivers {delivered:.0%}"
                yield Alert(
                    "host_not_delivering", f"{model} at {upstream}", f"It {figures}, by {delivery.basis}."
                )
        for lease in leases:
            if lease.is_idle(now):
                rent = f" at ${lease.usd_per_hour:.4f} an hour" if lease.usd_per_hour else ""
                message = (
                    f"A cache of {lease.tokens:,} tokens for {lease.model} is rented{rent}, and goes unused."
                )
                yield Alert("idle_rental", lease.id, message)


def _of_traffic(subject: str, stream: Stream) -> Iterator[Alert]:
    recent = stream.recent
    read, tokens = sum(a.cache_read_tokens or 0 for a in recent), sum(a.input_tokens or 0 for a in recent)
    usual = stream.usual_read / stream.usual_tokens if stream.usual_requests >= MIN_REQUESTS else 0
    # New conversations lower the hit rate too, so most of the drop must be real losses.
    losses = Counter((a.cause, a.change, a.location) for a in recent if a.lost_tokens)
    if (
        read / tokens < usual - DROP
        and sum(a.lost_tokens or 0 for a in recent) > DROP / 2 * tokens
        and losses.total() >= 4
    ):
        cause, change, location = losses.most_common(1)[0][0]
        why = f"{cause} at {location}" if location else cause
        message = (
            f"The hit rate fell from {usual:.0%} to {read / tokens:.0%}: {why}. {fix_for(cause, change)}"
        )
        yield Alert("hit_rate_drop", subject, message)
    paid = [a for a in recent if a.cache_write_tokens and a.rates and a.rates.cache_write > a.rates.input]
    written = sum(a.cache_write_tokens or 0 for a in paid)
    if 2 * len(paid) > max(RECENT, len(recent)) and read < LOW_HITS * (read + written):
        message = f"Only {read / (read + written):.0%} of cached tokens are reads: writes hardly pay."
        yield Alert("explicit_cache_unused", subject, message)
