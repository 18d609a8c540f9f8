"""The facts that a decision takes, and the plan that it gives."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from warmlane.core.contract import Contract
from warmlane.core.entries import Entry
from warmlane.core.prompt import Prompt

Reason = Literal["only", "pinned", "warm", "shared_prefix", "least_loaded", "failover", "retry"]


class Target(Struct, frozen=True, kw_only=True):
    """One place that can serve a model, with a cache of its own."""

    name: str
    model: str  # as this host names it
    account: str  # targets with one account share files, stored responses and signatures
    self_hosted: bool
    contract: Contract


class Match(Struct, kw_only=True):
    """What earlier traffic says about a prompt."""

    depth: int = 0  # segments that some earlier prompt shared
    extends: bool = False  # it holds the whole of an earlier prompt
    continues: bool = False  # it is the next turn of a conversation, not a new one on a shared prefix
    home: str | None = None  # who served the earlier prompt
    last_at: float = 0
    held: dict[str, list[Entry]] = {}  # live entries along the prompt, by target


class Candidate(Struct, gc=False):
    """A target, with what is known of it now."""

    target: Target
    held: Sequence[Entry] = ()
    backlog: float = 0  # prefill work sent there that has no first token yet
    in_flight: int = 0
    crowd: float = 0  # conversations that used it lately
    down_until: float = 0  # it failed
    throttled_until: float = 0  # it asked us to wait
    # Filled in by the decision:
    read: Entry | None = None
    warm_tokens: int = 0
    work: float = 0


class Plan(Struct, kw_only=True):
    prompt: Prompt
    scope: int  # prompts share cache entries only within one scope
    match: Match
    candidates: list[Candidate]  # best first
    reason: Reason  # why the first
    owner_unknown: bool  # the prompt names state that one of the candidates may hold
