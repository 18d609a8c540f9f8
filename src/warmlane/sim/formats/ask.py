"""A request and its answer, in terms that every format shares."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from warmlane.sim.content import MEDIA_TOKENS, Piece, chain, digest, opaque, size
from warmlane.sim.errors import ErrorStyle, Json, Refused
from warmlane.sim.host import Host, Memory
from warmlane.sim.prompt import Mark, Prompt, Usage
from warmlane.sim.site import Call

MARKERS = ("cache_control", "prompt_cache_breakpoint")
# Fields that steer a cache or a router somewhere, without "cache" in their names.
_STEERING = ("session_id", "user_id", "extra_key", "provider")


@dataclass(slots=True)
class Ask:
    """A request being read. A format's `read` fills it in, and refuses what its API would."""

    host: Host
    call: Call
    body: Json
    model: str = ""
    stream: bool = False
    pieces: list[Piece] = field(default_factory=list)
    scope: Json = field(default_factory=dict)  # settings that select a separate cache, by what to blame
    limit: int | None = None  # on output tokens
    thinks: bool = False
    tool: str | None = None  # the one that the model will call
    opening: int | None = None  # the piece that ends the opening developer messages
    # The rest are as in `Prompt`.
    ttl: str | None = None
    explicit: bool = False
    reads: bool = True
    writes: bool = True
    rented: int = 0
    reply_headers: dict[str, str] = field(default_factory=dict)

    @property
    def account(self) -> str:
        return self.host.account(self.call.key)

    @property
    def routed(self) -> bool:
        return self.call.provider is not None

    @property
    def strict(self) -> bool:
        """A router strips or converts the fields that a host would refuse."""
        return self.host.strict and not self.routed

    @property
    def marked(self) -> bool:
        return self.host.uses_markers(any(piece.ttls for piece in self.pieces))

    @property
    def prices_writes(self) -> bool:
        """Hosts report writes where they price them."""
        return self.marked if self.host.markers else bool(self.host.prices.write)

    def unknown(self, where: str) -> Refused:
        if self.host.flavor == "anthropic":
            return Refused(f"{where}: Extra inputs are not permitted")
        if self.host.flavor in ("gemini", "vertex"):
            return Refused(f'Invalid JSON payload received. Unknown name "{where}": Cannot find field.')
        return Refused(f"Unknown parameter: '{where}'.", param=where, code="unknown_parameter")

    def check_fields(self, also: Collection[str] = ()) -> None:
        host = self.host
        known = {*host.options, *host.splits_by, *host.pins_by, *also}
        for name, value in self.body.items():
            steers = "cache" in name.lower() or name in _STEERING
            if self.strict and steers and value is not None and name not in known:
                raise self.unknown(name)

    def option(self, name: str) -> Any:
        """A top-level cache field, if this host knows it."""
        return self.body.get(name) if name in self.host.options else None

    def markers(self, holder: Json, where: str) -> list[str]:
        """The lifetimes of the markers on a block."""
        host, ttls = self.host, []
        native = host.markers and MARKERS[host.markers == "breakpoint"]
        for name in MARKERS:
            if (marker := holder.get(name)) is None:
                continue
            if name == native:
                ttls.append(self.marker(name, marker, f"{where}.{name}"))
            elif self.routed and native:  # a router converts the marker, though not its lifetime
                ttls.append(host.default_ttl)
            elif self.strict:
                raise self.unknown(f"{where}.{name}")
        return ttls

    def marker(self, name: str, marker: Json, where: str) -> str:
        key, value = ("type", "ephemeral") if name == "cache_control" else ("mode", "explicit")
        if marker.get(key) != value:
            raise Refused(f"{where}.{key}: Input should be '{value}'", param=f"{where}.{key}")
        for extra in marker.keys() - {key, "ttl"}:
            raise self.unknown(f"{where}.{extra}")
        return self.lifetime(marker.get("ttl"), f"{where}.ttl")

    def lifetime(self, ttl: str | None, where: str) -> str:
        allowed = [*self.host.prices.write] or [self.host.default_ttl]
        if ttl is not None and ttl not in allowed:
            raise Refused(f"{where}: Input should be {' or '.join(map(repr, allowed))}", param=where)
        return ttl or self.ttl or allowed[0]

    def no_marker(self, holder: Json, where: str) -> None:
        for name in MARKERS:
            if self.strict and holder.get(name) is not None:
                raise self.unknown(f"{where}.{name}")

    def media(self, role: str, kind: str, source: Any, file_id: str | None = None) -> Piece:
        if file_id and (self.account, file_id) not in self.host.files:
            raise Refused(f"No such File object: {file_id}", 404)
        return opaque(role, source, MEDIA_TOKENS[kind])

    def pick_tool(self, names: Sequence[str | None], forced: bool, named: str | None = None) -> None:
        answered = bool(self.pieces) and self.pieces[-1].role == "tool"
        if forced or (self.host.calls_tools and not answered):
            self.tool = named or next(filter(None, names), None)

    def prompt(self, echo: Sequence[Piece] = ()) -> Prompt:
        """What the cache sees. `echo` is the answer, as a later request would send it back."""
        host, pieces = self.host, self.pieces
        seed = digest([self.account, self.model, self.scope, [*self._values(host.splits_by)]])
        if self.marked or not host.automatic:
            ids, ends = chain(pieces, seed)
        else:
            ids, ends = chain([*pieces, *echo], seed, host.block)
        blocks = [bisect_left(ends, end) for end in accumulate(piece.tokens for piece in pieces)]
        return Prompt(
            ids=ids,
            ends=ends,
            tokens=size(pieces),
            marks=[Mark(at, ttl) for at, piece in zip(blocks, pieces, strict=True) for ttl in piece.ttls],
            stops=[at for at, piece in zip(blocks, pieces, strict=True) if piece.stop],
            opening=None if self.opening is None else blocks[self.opening],
            ttl=self.ttl,
            explicit=self.explicit,
            reads=self.reads,
            writes=self.writes,
            rented=self.rented,
            hint=next((str(value) for value in self._values(host.pins_by) if value), None),
        )

    def memory(self, sections: Collection[str], **stored: Any) -> Memory:
        """This request, boiled down to what a later one can be compared with."""
        facets: Json = {"model": self.model}
        for role in sections:
            facets[role] = chain(piece for piece in self.pieces if piece.role == role)[0]
        facets |= self.scope | {name: self.body.get(name) for name in self.host.splits_by}
        return Memory(facets, *chain(self.pieces), **stored)

    def _values(self, names: Sequence[str]) -> Iterator[Any]:
        return (self.body.get(name) or self.call.headers.get(name) for name in names)


def unmarked(holder: Json) -> Json:
    return {key: value for key, value in holder.items() if key not in MARKERS}


def difference(earlier: Memory, later: Memory, otherwise: str) -> tuple[str, int] | None:
    """What changed between two requests and the tokens that it cost, or None if the later only adds."""
    blamed = next((name for name, value in later.facets.items() if earlier.facets.get(name) != value), None)
    shared = sum(a == b for a, b in zip(earlier.ids, later.ids, strict=False))
    if not blamed and shared == len(earlier.ids):
        return None
    kept = earlier.ends[shared - 1] if 0 < shared < len(earlier.ids) else 0
    return blamed or otherwise, earlier.ends[-1] - kept


@dataclass(slots=True)
class Answer:
    """What the model says, and then what the host claims about the cache."""

    id: str
    words: list[str]
    tool: str | None = None
    signature: str | None = None  # set if it thought
    reasoning: int = 0
    truncated: bool = False
    usage: Usage = field(default_factory=Usage)
    read: int | None = None
    written: Mapping[str | None, int] = field(default_factory=dict)
    charge: Json = field(default_factory=dict)  # fields of the usage object that state a cost
    extra: Json = field(default_factory=dict)  # top-level fields that a router adds

    @property
    def text(self) -> str:
        return "".join(self.words)


@dataclass(frozen=True, slots=True)
class Format:
    errors: ErrorStyle
    read: Callable[[Ask], None]
    whole: Callable[[Ask, Answer], Json]
    events: Callable[[Ask, Answer], Iterator[bytes]]
    error_event: Callable[[Json], bytes]
    echo: Callable[[Ask, Answer], list[Piece]] = lambda ask, answer: []
