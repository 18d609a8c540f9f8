"""A prompt as caches see it: digests and sizes, with no text, so that a trace line is one too."""

from bisect import bisect_left
from itertools import compress, count
from operator import ne

from msgspec import Struct

from warmlane.core.contract import Contract, Format

DIGEST_BYTES = 8

# What ends with a segment. Long text is cut into several segments, so that a change inside it is found.
INNER = 0  # nothing: the block goes on
BLOCK = 1  # a block that takes no marker
MARKABLE = 2
MARKABLE_IN_RUN = 3  # a tool call after a tool call, or a result after a result


class Mark(Struct, frozen=True, gc=False):
    """A request for a cache entry that holds the first `depth` segments."""

    depth: int
    ttl: str | None = None


class Prompt(Struct, kw_only=True):
    format: Format
    model: str
    digests: bytes = b""  # one a segment, in the order in which the host reads them
    ends: list[int] = []  # estimated tokens up to the end of each segment
    kinds: bytes = b""
    head: int = 0  # segments of tools and system prompt
    opening: int = 0  # segments before the model's first turn
    salt: int = 0  # digest of the fields by which the client isolates its cache
    settings: int = 0  # digest of the settings that split a paid host's cache
    cache_key: int = 0  # digest of the client's `prompt_cache_key`
    attribution: int = 0  # digest of a client's attribution line, which the other digests leave out
    marks: tuple[Mark, ...] = ()  # the client's own
    ttl: str | None = None  # a lifetime that the client set for the whole request
    manual: bool = False  # the client switched automatic caching off
    keeps_lifetime: bool = False  # the client has said how long to cache
    partial: bool = False  # the host puts stored history before it
    pingable: bool = True  # it can be repeated with next to no output
    answers_tools: bool = False  # it ends with a tool's result
    scale: float = 1  # real tokens for each estimated one, as learnt from traffic
    output_limit: int | None = None
    refs: tuple[int, ...] = ()  # keys of objects that live on one upstream, the most binding first
    depth: int = 0  # these two follow from `ends`
    tokens: int = 0

    def __post_init__(self) -> None:
        if self.ends:
            self.depth, self.tokens = len(self.ends), self.ends[-1]

    @property
    def is_later_turn(self) -> bool:
        return self.opening < self.depth or self.format == "completions"  # whose turns we cannot see

    def tokens_at(self, depth: int) -> int:
        return self.ends[depth - 1] if depth else 0

    def is_cacheable(self, depth: int, contract: Contract) -> bool:
        return depth > 0 and self.ends[depth - 1] * self.scale >= contract.min_tokens

    def least_cacheable(self, contract: Contract) -> int:
        return bisect_left(self.ends, contract.min_tokens / self.scale) + 1

    def markable_at(self, depth: int) -> int:
        """The deepest place for a marker that is not past `depth`, or 0."""
        depth = max(0, depth)
        found = self.kinds.rfind(MARKABLE, 0, depth)
        return max(found, self.kinds.rfind(MARKABLE_IN_RUN, found + 1, depth)) + 1

    def blocks_between(self, start: int, end: int, *, runs_count_once: bool) -> int:
        blocks = end - start - self.kinds.count(INNER, start, end)
        return blocks - self.kinds.count(MARKABLE_IN_RUN, start, end) if runs_count_once else blocks


def shared_depth(one: bytes, other: bytes, offset: int = 0) -> int:
    """How many digests of `one` the other has too, from `offset` on."""
    if other.startswith(one, offset):
        return len(one) // DIGEST_BYTES
    ours, theirs = memoryview(one).cast("Q"), memoryview(other)[offset:].cast("Q")
    return next(compress(count(), map(ne, ours, theirs)), min(len(ours), len(theirs)))
