"""A simulated host: its caches, its bill and the things that only it knows."""

import secrets
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from warmlane.sim.billing import Totals
from warmlane.sim.cache.automatic import PrefixCache, UnitCache
from warmlane.sim.cache.entry import Cache, Hit
from warmlane.sim.cache.marked import MarkedCache, check_marks
from warmlane.sim.cache.rented import Rental
from warmlane.sim.content import Piece, digest
from warmlane.sim.errors import Json, Refused
from warmlane.sim.prompt import Progress, Prompt, Usage
from warmlane.sim.settings import Settings
from warmlane.sim.site import Site

_CACHES = {"prefix": PrefixCache, "units": UnitCache}


@dataclass(frozen=True, slots=True)
class Result:
    """The truth about one inference."""

    usage: Usage
    cost_usd: float
    first_byte_s: float
    output_s: float
    replica: int
    progress: Progress


@dataclass(frozen=True, slots=True)
class Memory:
    """What a host keeps of a reply, for requests that name it later."""

    facets: Json  # the parts of the request that diagnostics compare
    ids: Sequence[int]
    ends: Sequence[int]
    history: Sequence[Piece] | None = None  # of a stored response: its input and output
    body: Json | None = None


@dataclass(kw_only=True, eq=False)
class Host(Settings, Site):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.rentals: dict[str, Rental] = {}  # every object ever made, by id
        self.files: dict[tuple[str, str], tuple[Json, bytes]] = {}  # by account and id
        self.memories: dict[tuple[str, str], Memory] = {}
        self._caches: dict[tuple[str, int], Cache] = {}
        self._hinted: defaultdict[str, deque[float]] = defaultdict(deque)
        self._totals = Totals()
        self._secret = secrets.token_hex()  # not from the seed: twins must refuse each other's signatures

    def run(self, prompt: Prompt, now: float, output: int = 0) -> Result:
        """Serve and bill a prompt that arrives at `now`. Raises `Refused` where the real host would."""
        check_marks(prompt.marks, self)
        if self.context is not None and prompt.tokens > self.context:
            limit = f"This model's maximum context length is {self.context} tokens."
            raise Refused(f"{limit} Your prompt has {prompt.tokens}.", code="context_length_exceeded")

        replica = self._replica(prompt.hint, now)
        marked = self.uses_markers(bool(prompt.marks))
        # What follows a rented object gets no implicit caching.
        cache = None if prompt.rented else self._cache("marked" if marked else self.automatic, replica)
        hit = cache.find(prompt, now) if cache and prompt.reads else Hit()
        if hit.tokens and self.hit_share < 1 and self.random.random() >= self.hit_share:
            hit = Hit()
        read = prompt.rented or hit.tokens

        wait = self.base_s + self.per_token_s * (prompt.tokens - read)
        if self.noise:
            wait *= self.random.lognormvariate(0, self.noise)
        output_s = self.per_output_token_s * output
        progress = Progress(now + wait, now + wait + output_s)

        usage = Usage(prompt.tokens, read, cache.store(prompt, hit, now, progress) if cache else {}, output)
        cost = self.prices.charge(usage, now, explicit=marked or prompt.rented > 0, discount=self.discounts)
        cost += self.prices.hit_fee if prompt.rented else 0.0
        self._count(usage, cost, now)
        return Result(usage, cost, wait, output_s, replica, progress)

    def uses_markers(self, marked: bool) -> bool:
        """A request uses the marked cache or the automatic one, never both."""
        return self.markers is not None and (marked or self.automatic is None)

    def flush(self) -> None:
        """Lose every cached prefix, as a restart does."""
        self._caches.clear()

    def totals(self, now: float | None = None) -> Totals:
        """Everything so far, with rent up to `now` (by default, the clock's)."""
        until = self.clock() if now is None else now
        return replace(self._totals, rent_usd=sum(each.rent_usd(until) for each in self.rentals.values()))

    def rent(self, tokens: int, now: float, expires: float, **fields: Any) -> Rental:
        """Make a cache object. To extend it, set its `expires`; to use it, set `Prompt.rented`."""
        if tokens < self.rent_minimum:
            counts = f"total_token_count={tokens}, min_total_token_count={self.rent_minimum}"
            raise Refused(f"Cached content is too small. {counts}")
        rate = tokens * self.prices.rent / 1e6
        name = str(secrets.randbits(63))
        rental = Rental(id=name, tokens=tokens, usd_per_hour=rate, created=now, expires=expires, **fields)
        self.rentals[name] = rental
        self._totals.tokens_usd += self.creation_usd(tokens)
        return rental

    def creation_usd(self, tokens: int) -> float:
        return tokens * self.prices.input * self.prices.create / 1e6

    def release(self, rental: Rental, now: float) -> None:
        rental.deleted = True
        if self.delete_stops_rent:
            rental.expires = min(rental.expires, now)

    def reported(self, usage: Usage) -> tuple[int | None, Mapping[str | None, int]]:
        """The tokens read and written, as the host tells them. None is a count that it leaves out."""
        if self.reports != "true":
            return (0 if self.reports == "zero" else None), {}
        if self.markers == "last":  # a router makes the object and then reads it, so both counts hold it
            return usage.read + usage.written, usage.written_by_ttl
        if not usage.read and self.cold_count:
            return min(self.cold_count, usage.input), {}
        return usage.read, usage.written_by_ttl

    def account(self, key: str | None) -> str:
        return self.accounts.get(key or "", key or "") if self.per_key else ""

    def sign(self, account: str, nonce: str | None = None) -> str:
        """A token that only this host and account accept. Hex, so that it survives as base64 too."""
        nonce = nonce or secrets.token_hex(8)
        return f"{nonce}{digest([self._secret, account, nonce]):016x}"

    def signed(self, account: str, signature: str) -> bool:
        return signature == self.sign(account, signature[:16])

    def remember(self, account: str, reply_id: str, memory: Memory) -> None:
        self.memories[account, reply_id] = memory
        while len(self.memories) > self.remembers:
            del self.memories[next(iter(self.memories))]

    def _cache(self, kind: str | None, replica: int) -> Cache | None:
        if kind is None:
            return None
        if (kind, replica) not in self._caches:
            self._caches[kind, replica] = MarkedCache(self) if kind == "marked" else _CACHES[kind](self)
        return self._caches[kind, replica]

    def _replica(self, hint: str | None, now: float) -> int:
        if self.replicas == 1:
            return 0
        if hint is None or self._overflows(hint, now):
            return self.random.randrange(self.replicas)
        return digest(hint) % self.replicas

    def _overflows(self, hint: str, now: float) -> bool:
        if self.pin_rpm is None:
            return False
        recent = self._hinted[hint]
        recent.append(now)
        while recent[0] <= now - 60:
            recent.popleft()
        return len(recent) > self.pin_rpm

    def _count(self, usage: Usage, cost: float, now: float) -> None:
        totals = self._totals
        totals.requests += 1
        totals.input += usage.input
        totals.read += usage.read
        totals.written += usage.written
        totals.output += usage.output
        totals.tokens_usd += cost
        totals.no_cache_usd += self.prices.charge(Usage(usage.input, output=usage.output), now)
