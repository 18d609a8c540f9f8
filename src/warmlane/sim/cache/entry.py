"""What automatic and marked caches have in common."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from warmlane.sim.prompt import Progress, Prompt
from warmlane.sim.settings import Settings


class Hit(NamedTuple):
    blocks: int = 0
    tokens: int = 0


class Cache(Protocol):
    """Two steps, because the hit sets the latency and the latency sets when a write is readable."""

    def find(self, prompt: Prompt, now: float) -> Hit: ...

    def store(self, prompt: Prompt, hit: Hit, now: float, writer: Progress) -> Mapping[str | None, int]:
        """Renew what was read and keep what is new. Returns the tokens written, by lifetime."""


def readable_at(writer: Progress, rules: Settings) -> float:
    return (writer.ended if rules.readable == "ended" else writer.begun) + rules.warmup_s


def sooner(first: Progress, second: Progress, rules: Settings) -> Progress:
    """Of two writers of one entry, the one that makes it readable."""
    return first if readable_at(first, rules) <= readable_at(second, rules) else second
