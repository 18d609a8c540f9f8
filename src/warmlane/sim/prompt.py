"""What a cache sees of a request, and what it did with it. No text, no JSON."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43200}


class Mark(NamedTuple):
    """A cache marker at the end of a block."""

    block: int
    ttl: str = "5m"


@dataclass(frozen=True, slots=True, kw_only=True)
class Prompt:
    """A request as blocks. An id stands for its block and all before it, model and account included."""

    ids: Sequence[Hashable]
    ends: Sequence[int]  # tokens up to the end of each block
    tokens: int  # of input; blocks that end later are the reply, which some hosts keep too
    marks: Sequence[Mark] = ()
    stops: Sequence[int] | None = None  # blocks that a look-back counts; None is all of them
    opening: int | None = None  # the block that ends the opening developer messages
    ttl: str | None = None  # the lifetime asked for the request as a whole
    explicit: bool = False  # no implicit breakpoint
    reads: bool = True
    writes: bool = True
    rented: int = 0  # leading tokens that a rented object holds
    hint: str | None = None  # pins a hidden replica

    @classmethod
    def of(cls, ids: Sequence[Hashable], sizes: int | Sequence[int], **fields: Any) -> "Prompt":
        """A prompt from block ids and their token counts: one count each, or one for all."""
        ends: Sequence[int]
        ends = range(sizes, sizes * len(ids) + 1, sizes) if isinstance(sizes, int) else [*accumulate(sizes)]
        fields.setdefault("tokens", ends[-1] if ends else 0)
        return cls(ids=ids, ends=ends, **fields)


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. `input` includes those read and written."""

    input: int = 0
    read: int = 0
    written_by_ttl: Mapping[str | None, int] = field(default_factory=dict)  # None: no lifetime was named
    output: int = 0

    @property
    def written(self) -> int:
        return sum(self.written_by_ttl.values())

    @property
    def fresh(self) -> int:
        return self.input - self.read - self.written


@dataclass(slots=True)
class Progress:
    """When a reply begins and ends. Entries share it with their writer, to know when they are readable."""

    begun: float
    ended: float
