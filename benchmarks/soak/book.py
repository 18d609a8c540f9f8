"""What the clients asked and saw, and what the hosts did: the truth that the ledger is held against."""

from collections import Counter
from dataclasses import dataclass, field
from math import inf


@dataclass(slots=True)
class Visit:
    """One attempt, as its host saw it."""

    host: int
    at: float
    usage: tuple | None = None  # input, cached and output tokens, if the reply was completed


@dataclass(slots=True)
class Entry:
    """One request. Times are monotonic."""

    nonce: int
    gateway: int
    habit: str  # of its client
    faults: list  # for its attempts to meet in turn, unless they come to the sound host
    began_at: float
    ended_at: float = inf
    request_id: str | None = None
    outcome: str = "hung"
    error: str | None = None
    visits: list = field(default_factory=list)
    was_cut: bool = False  # by its last host, after the first byte


@dataclass
class Outage:
    """A gateway's stop, from the signal until it is healthy again."""

    gateway: int
    signal: str
    began_at: float
    ended_at: float = inf

    def touches(self, entry, margin_s=0):
        return (
            entry.gateway == self.gateway
            and entry.began_at <= self.ended_at
            and entry.ended_at >= self.began_at - margin_s
        )


@dataclass
class Book:
    entries: list = field(default_factory=list)  # by nonce
    outages: list = field(default_factory=list)
    injected: Counter = field(default_factory=Counter)
    open_visits: set = field(default_factory=set)  # the nonces of replies that hosts have not ended
