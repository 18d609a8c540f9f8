"""Rows wait here a moment, and are explained in batches once their replies have gone out."""

import asyncio
from collections.abc import Callable

from warmlane.core.attempt import Attempt
from warmlane.core.miss import Sighting
from warmlane.core.plan import Match
from warmlane.core.settle import note_miss
from warmlane.core.story import story_of
from warmlane.explain.explainer import Explainer
from warmlane.gateway.faults import log_fault
from warmlane.state.flight import Flight
from warmlane.wire.format import Request

GATHER_S = 0.02


class Explanations:
    def __init__(self, record: Callable[[Attempt], None]) -> None:
        self._record, self._explainer = record, Explainer()
        self._waiting: list[tuple[Attempt, Flight, Request]] = []

    def submit(self, attempt: Attempt, flight: Flight, request: Request) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_later(GATHER_S, self.drain)
        self._waiting.append((attempt, flight, request))

    def drain(self) -> None:
        waiting, self._waiting = self._waiting, []
        for attempt, flight, request in waiting:
            try:
                attempt.story = story_of(flight.plan, flight.prompt, request.tool_segments)
                if attempt.kind == "request" and attempt.result != "error" and attempt.status == 200:
                    self._explain(attempt, flight, request)
            except Exception as error:  # the row matters more than its explanation
                log_fault(attempt.request_id, error)
            self._record(attempt)

    def _explain(self, attempt: Attempt, flight: Flight, request: Request) -> None:
        outcome, target = flight.outcome, flight.candidate.target
        early = target.contract.readable == "first_byte" and outcome.ttft_s is not None
        routed = target.last_resort or outcome.served_by is not None
        seen = Sighting(
            id=attempt.request_id,
            started_at=outcome.started_at,
            readable_at=outcome.started_at + ((outcome.ttft_s or 0) if early else outcome.duration_s),
            upstream=attempt.upstream,
            contract=target.contract,
            rates=attempt.rates,
            usage=outcome.usage,
            lifetime_s=target.contract.lifetime_s,
            own_rates=attempt.upstream != target.name or bool(target.host) or not routed,
            moved=_why_moved(attempt.reason, flight.plan.match),
        )
        miss = self._explainer.explain(
            request,
            seen,
            sent=flight.prompt,
            left=flight.left,
            tenant=attempt.tenant,
            credential=flight.caller.credential,
            seen_depth=flight.plan.match.depth,
            self_hosted=target.self_hosted,
        )
        # With stored history, or a rented object, we cannot see all that could have been read.
        if miss and not ((flight.prompt.partial or flight.rented) and outcome.usage.read_tokens):
            note_miss(attempt, miss)


def _why_moved(reason: str, match: Match) -> str | None:
    if not match.continues and reason not in ("failover", "pinned", "only", "retry"):
        return "spread"
    return reason if reason in ("failover", "spilled", "cheapest", "fastest", "trial") else None
