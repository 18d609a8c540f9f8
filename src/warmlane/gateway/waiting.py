"""Where a request waits until the fleet lets it through."""

import asyncio
from collections.abc import Callable

from warmlane.gateway.refusal import Refusal
from warmlane.state.fleet import RETRY_AFTER_SHARE, Fleet
from warmlane.state.flight import Flight
from warmlane.state.health import JUMP_S
from warmlane.state.line import Ticket


class Waiting:
    def __init__(self, fleet: Fleet, clock: Callable[[], float]) -> None:
        self.fleet, self._clock = fleet, clock
        self._timer: asyncio.TimerHandle | None = None
        self._latest = 0.0  # arrival among those who wait

    async def turn(self, ticket: Ticket, now: float) -> Flight | None:
        """None if the fleet has changed meanwhile, so that the request needs a new plan."""
        self.fleet.submit(ticket, now)
        if ticket.verdict == "waiting":
            await self._verdict(ticket)
        if ticket.verdict == "replan":
            return None
        if ticket.verdict != "go" or ticket.flight is None:
            wait_s = RETRY_AFTER_SHARE * ticket.plan.pool.policy.deadline_s
            headers = {"Retry-After": str(max(1, round(wait_s))), "Retry-After-Ms": str(round(1000 * wait_s))}
            advice = "The fleet is overloaded. Send the same request again, and it keeps its place in line."
            raise Refusal(429, "fleet_overloaded", advice, headers)
        return ticket.flight

    def pump(self) -> None:
        if self.fleet.queued_bytes:
            try:
                if (now := self._clock()) < self._latest - JUMP_S:  # it was set back, so deadlines begin anew
                    self._latest = now
                    self.fleet.dismiss("replan", now)
                self.fleet.pump(now)
            finally:
                self._set_timer()

    async def _verdict(self, ticket: Ticket) -> None:
        self._latest = max(self._latest, ticket.arrived_at)
        ticket.on_verdict = (decided := asyncio.Event()).set
        self._set_timer()
        try:
            await decided.wait()
        except asyncio.CancelledError:
            self.fleet.leave(ticket, self._clock())
            raise

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        at = self.fleet.next_at(now := self._clock())
        self._timer = None if at is None else asyncio.get_running_loop().call_later(at - now, self.pump)
