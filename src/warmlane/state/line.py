"""The order in which the cold sessions of one fleet wait."""

from bisect import insort
from collections.abc import Callable, Mapping
from itertools import takewhile
from math import inf
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from warmlane.core.plan import Plan
from warmlane.state.flight import Caller, Flight

Verdict = Literal["waiting", "go", "refused", "replan"]
SHORT = 200  # one request less makes little difference to a longer line
SINCE, RANK, DUE_AT = attrgetter("since"), attrgetter("rank"), attrgetter("due_at")


class Ticket(Struct, eq=False):
    plan: Plan
    caller: Caller
    size: int
    arrived_at: float
    streamed: bool
    on_verdict: Callable[[], object] | None = None
    verdict: Verdict = "waiting"
    flight: Flight | None = None  # once it has a target
    since: float = 0  # earlier than its arrival, if it was refused before
    rank: float = 0  # in a line, least first

    @property
    def due_at(self) -> float:
        """From then on it is looked at wherever it stands, to be spilled, sent or refused."""
        pool = self.plan.pool
        return self.arrived_at + min(pool.policy.deadline_s, pool.policy.spill_after_s if pool.paid else inf)


class Line:
    def __init__(self) -> None:
        self._by_tenant: dict[str | None, list[Ticket]] = {}  # each by rank
        self.by_age: list[Ticket] = []
        self.by_due: list[Ticket] = []
        self.hurry_at, self.reckoned_at = inf, -inf  # when it must move, and when that was worked out

    def __len__(self) -> int:
        return len(self.by_due)

    def add(self, ticket: Ticket) -> None:
        insort(self._by_tenant.setdefault(ticket.caller.tenant, []), ticket, key=RANK)
        insort(self.by_age, ticket, key=SINCE)
        insort(self.by_due, ticket, key=DUE_AT)

    def remove(self, ticket: Ticket) -> None:
        self.by_due.remove(ticket)
        self.by_age.remove(ticket)
        self._by_tenant[ticket.caller.tenant].remove(ticket)
        if not self._by_tenant[ticket.caller.tenant]:
            del self._by_tenant[ticket.caller.tenant]
        if len(self) < SHORT:
            self.reckoned_at = -inf

    def head(self, served: Mapping[str | None, int]) -> Ticket:
        """The first request of the tenant that has been served least."""
        heads = (tickets[0] for tickets in self._by_tenant.values())
        return min(heads, key=lambda ticket: (served[ticket.caller.tenant], ticket.rank))

    def due(self, now: float) -> list[Ticket]:
        return list(takewhile(lambda ticket: ticket.due_at <= now, self.by_due))
