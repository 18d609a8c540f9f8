"""The facts that a decision takes, and the plan that it gives."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from warmlane.core.contract import Amount, Contract, Terms
from warmlane.core.delivery import Delivery
from warmlane.core.entries import Entry
from warmlane.core.money import Rates
from warmlane.core.prompt import Prompt
from warmlane.core.returns import Bet
from warmlane.core.speed import Speed
from warmlane.core.spending import Allowance, Part
from warmlane.core.traffic import Traffic

Preference = Literal["cost", "latency"]
Reason = Literal[
    "only",
    "pinned",
    "warm",
    "shared_prefix",
    "least_loaded",
    "cheapest",
    "fastest",
    "spilled",
    "trial",
    "failover",
    "retry",
]


class Policy(Terms, frozen=True, kw_only=True):
    prefer: Preference = "cost"
    spill_after_s: Amount = 10  # the wait at our own replicas beyond which a paid host takes over
    deadline_s: Amount = 240  # the longest that a request is held for a fleet under pressure; 0: never
    poll_s: Amount = 2  # how often engines are asked for their capacity and load; 0: never


class Target(Struct, frozen=True, kw_only=True):
    """One place that can serve a model, with a cache of its own."""

    name: str
    model: str  # as this host names it
    account: str  # targets with one account share files, stored responses and signatures
    self_hosted: bool
    contract: Contract
    rates: Callable[[int, float], Rates | None]  # for a prompt size and a time
    origin: str = ""
    max_input: float = inf  # tokens, where a router lists its hosts' limits
    max_output: float = inf
    draining: bool = False  # it takes no new conversation
    shared_tier: str | None = None  # targets with the same one can reload each other's prefixes
    host: str | None = None  # the tag that pins it, behind a router
    last_resort: bool = False  # a router, left to its own routing


class Pool:
    """The targets that a request may go to, with what holds for them all worked out once."""

    def __init__(self, targets: Sequence[Target], policy: Policy) -> None:
        self.targets, self.policy = targets, policy
        self.by_name = {target.name: target for target in targets}
        self.self_hosted = any(target.self_hosted for target in targets)
        self.paid = not all(target.self_hosted for target in targets)
        self.keyed = all(target.contract.key_splits_cache for target in targets)
        self.takes_markers = any(target.contract.markers for target in targets)
        self.takes_hints = any(target.contract.hint for target in targets)


class Match(Struct, kw_only=True):
    """What earlier traffic says about a prompt."""

    depth: int = 0  # segments that some earlier prompt shared
    extends: bool = False  # it holds the whole of an earlier prompt
    continues: bool = False  # it is the next turn of a conversation, not a new one on a shared prefix
    home: str | None = None  # who served the earlier prompt
    last_at: float = 0
    hint: int = 0  # the affinity hint that it had
    turn: int = 0  # how many requests its conversation has had
    won: list[Bet] = []  # the bets that this prompt settles
    along: list[tuple[dict[str, list[Entry]], int]] = []  # each target's entries, and how deep they count

    def held(self, target: str, now: float) -> list[Entry]:
        """The target's live entries along the prompt."""
        return [
            entry if entry.depth <= depth else replace(entry, depth=depth)
            for held, depth in self.along
            for entry in held.get(target, ())
            if entry.until > now and (entry.depth <= depth or not entry.exact)
        ]


class Candidate(Struct, eq=False, gc=False):
    """A target, with what is known of it now."""

    target: Target
    delivery: Delivery
    speed: Speed
    rates: Rates | None = None
    held: Sequence[Entry] = ()
    backlog: float = 0  # prefill work sent there that has no first token yet
    in_flight: int = 0
    crowd: float = 0  # conversations that used it lately
    down_until: float = 0  # it failed
    throttled_until: float = 0  # it asked us to wait
    # Filled in by the decision:
    read: Entry | None = None
    warm_tokens: int = 0
    stalls: float = 0  # the wait, as work, that its prefill would cause conversations about to return there
    work: float = 0
    bill: float = 0  # for the whole conversation, in dollars or seconds

    def reads(self, prompt: Prompt, entry: Entry | None) -> None:
        self.read, self.warm_tokens = entry, prompt.tokens_at(entry.depth) if entry else 0

    def is_cold(self, prompt: Prompt) -> bool:
        return 2 * self.warm_tokens < prompt.tokens

    @property
    def wait_s(self) -> float:
        return self.backlog * self.speed.fresh_s if self.target.self_hosted else 0


class Plan(Struct, kw_only=True):
    prompt: Prompt
    pool: Pool
    scope: int  # prompts share cache entries only within one scope
    match: Match
    traffic: Traffic
    allowance: Allowance | None  # None: we only watch
    owner: str | None = None  # the account that holds the state which the prompt names, if that is known
    candidates: list[Candidate] = []  # best first
    complete: bool = False  # no other target is worth a try
    reason: Reason = "only"  # why the first
    trial_cost: float = 0
    parts: list[Part] = []  # only where we may spend on caching
    hint: int = 0

    @property
    def owner_unknown(self) -> bool:
        """Whether the prompt names state that any of the candidates may hold."""
        return bool(self.prompt.refs) and self.candidates[0].target.account != self.owner
