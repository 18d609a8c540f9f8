"""Rows wait here a moment, and are explained in batches once their replies have gone out."""

import asyncio
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from warmlane.cluster.link import Link
from warmlane.cluster.mirror import Mirror
from warmlane.core.attempt import Attempt
from warmlane.core.miss import Sighting
from warmlane.core.money import Rates
from warmlane.core.plan import Match
from warmlane.core.settle import note_miss
from warmlane.core.story import story_of
from warmlane.explain.explainer import Explainer
from warmlane.gateway.faults import log_fault
from warmlane.state.flight import Flight
from warmlane.wire.format import Request

GATHER_S = 0.02


class Served(Struct, array_like=True):
    """What the other gateways need, beside the flight, to take a request for an ancestor."""

    flight: int
    request_id: str
    upstream: str
    rates: Rates | None
    moved: str | None


class Explanations:
    def __init__(self, record: Callable[[Attempt], None], link: Link, mirror: Mirror) -> None:
        self._record, self._link, self._mirror, self._explainer = record, link, mirror, Explainer()
        self._waiting: list[Callable[[], None]] = []
        link.on(Served, self._heard)

    def submit(self, attempt: Attempt, flight: Flight, request: Request) -> None:
        served = None
        if attempt.kind == "request" and attempt.result != "error" and attempt.status == 200:
            moved = _why_moved(attempt.reason, flight.plan.match)
            self._link.tell(
                served := Served(flight.number, attempt.request_id, attempt.upstream, attempt.rates, moved)
            )
        self._later(partial(self._finish, attempt, flight, request, served))

    def drain(self) -> None:
        waiting, self._waiting = self._waiting, []
        for job in waiting:
            try:
                job()
            except Exception as error:
                log_fault("an explanation", error)

    def _later(self, job: Callable[[], None]) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_later(GATHER_S, self.drain)
        self._waiting.append(job)

    def _heard(self, served: Served, sender: str) -> None:
        if flight := self._mirror.landed.get((sender, served.flight)):
            seen, caller, depth = _sighting(served, flight), flight.caller, flight.plan.match.depth
            remember = self._explainer.remember
            self._later(
                partial(remember, flight.prompt, seen, flight.left, caller.tenant, caller.credential, depth)
            )

    def _finish(self, attempt: Attempt, flight: Flight, request: Request, served: Served | None) -> None:
        try:
            attempt.story = story_of(flight.plan, flight.prompt, request.tool_segments)
            if served:
                self._explain(attempt, flight, request, _sighting(served, flight))
        finally:  # the row matters more than its explanation
            self._record(attempt)

    def _explain(self, attempt: Attempt, flight: Flight, request: Request, seen: Sighting) -> None:
        miss = self._explainer.explain(
            request,
            seen,
            sent=flight.prompt,
            left=flight.left,
            tenant=attempt.tenant,
            credential=flight.caller.credential,
            seen_depth=flight.plan.match.depth,
            self_hosted=flight.candidate.target.self_hosted,
        )
        # With stored history, or a rented object, we cannot see all that could have been read.
        if miss and not ((flight.prompt.partial or flight.rented) and flight.outcome.usage.read_tokens):
            note_miss(attempt, miss)


def _sighting(served: Served, flight: Flight) -> Sighting:
    outcome, target = flight.outcome, flight.candidate.target
    early = target.contract.readable == "first_byte" and outcome.ttft_s is not None
    routed = target.last_resort or outcome.served_by is not None
    return Sighting(
        id=served.request_id,
        started_at=outcome.started_at,
        readable_at=outcome.started_at + ((outcome.ttft_s or 0) if early else outcome.duration_s),
        upstream=served.upstream,
        contract=target.contract,
        rates=served.rates,
        usage=outcome.usage,
        lifetime_s=target.contract.lifetime_s,
        own_rates=served.upstream != target.name or bool(target.host) or not routed,
        moved=served.moved,
    )


def _why_moved(reason: str, match: Match) -> str | None:
    if not match.continues and reason not in ("failover", "pinned", "only", "retry"):
        return "spread"
    return reason if reason in ("failover", "spilled", "cheapest", "fastest", "trial") else None
