from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from warmlane.core.entries import Entry
from warmlane.core.outcome import Outcome
from warmlane.core.plan import Candidate, Plan, Target
from warmlane.core.prompt import Prompt
from warmlane.core.returns import Bet
from warmlane.state.shadow import Resident


class Caller(Struct, frozen=True):
    tenant: str | None = None
    credential: int = 0  # a digest of the client's own key, where that is what the host sees


class Flight(Struct):
    """An attempt under way."""

    plan: Plan
    candidate: Candidate
    caller: Caller
    outcome: Outcome
    prompt: Prompt  # as it is sent, with our markers
    backlog: float
    slot: int = 0  # its conversation in an engine's cache
    reads: Resident | None = None  # what it expects to find there
    idle_since: float | None = None  # when that was last used
    ahead: float | None = None  # prefill work in the engine when it got there; None until then
    held_s: float = 0  # in the gateway
    streamed: bool = False
    rented: bool = False
    foreign: bool = False  # another gateway's
    number: int = 0  # by which the other gateways know it
    left: list[Entry] = []  # what it puts in the host's cache
    bets: list[Bet] = []  # one for each of the plan's parts
    unaided: tuple[Entry | None, list[Entry]] | None = None  # what it would read and leave without us

    @property
    def was_aided(self) -> bool:
        """Whether an edit of ours, now or earlier, made a difference to it."""
        read, ours = self.unaided[0] if self.unaided else None, self.candidate.read
        return (
            self.rented
            or self.prompt is not self.plan.prompt
            or (read and read.depth) != (ours and ours.depth)
        )


class Witness(Protocol):
    """Is told what becomes of our own flights."""

    def dispatched(self, flight: Flight, now: float) -> None: ...

    def seated(self, flight: Flight, seat: int) -> None: ...

    def accepted(self, flight: Flight, served_by: Target | None) -> None: ...

    def prefilled(self, flight: Flight, now: float) -> None: ...

    def settled(self, flight: Flight, now: float) -> None: ...

    def renewed(
        self, scope: int, prompt: Prompt, target: str, entries: Sequence[Entry], now: float
    ) -> None: ...
