"""Cutting one part of a request (a message, the tools, the system prompt) into segments."""

import re
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_digest, xxh3_64_intdigest, xxh3_128_digest

from warmlane.core.prompt import BLOCK, INNER, MARKABLE, Mark
from warmlane.core.recent import Recent
from warmlane.wire import objects

Role = Literal["system", "user", "tool", "model"]

BYTES_PER_TOKEN = 4
CHUNK_BYTES = 1024
MEDIA_TOKENS = 1000  # about an image; longer media is guessed from its size
DOCUMENT_TOKENS = 5000  # of unknown length, and taken to be worth caching
MEDIA_BYTES_PER_TOKEN = 1000
MARKER_FIELDS = ("cache_control", "prompt_cache_breakpoint")
ATTRIBUTION = "x-anthropic-billing-header:"

UNKNOWN_TTL = "unknown"

_MARKERS = re.compile(
    rb'"(?:cache_control|prompt_cache_breakpoint)"\s*:\s*\{[^{}]*?"(?:type"\s*:\s*"ephemeral|ttl"|mode")'
).findall
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


class Piece(Struct, frozen=True, gc=False):
    role: Role
    digests: bytes
    sizes: tuple[int, ...]
    kinds: bytes
    marks: tuple[Mark, ...]  # depths count from the start of the piece
    refs: tuple[int, ...]
    attribution: int


class Cutter(Struct, gc=False):
    """Builds a piece. Equal content gives equal digests however the client spelt it."""

    marked: bool  # if not, there is no marker to look for
    role: Role = "system"
    seed: int = 0
    attribution: int = 0
    digests: list[bytes] = []
    sizes: list[int] = []
    kinds: list[int] = []
    marks: tuple[Mark, ...] = ()
    refs: tuple[int, ...] = ()

    def begin(self, role: Role, *header: object) -> None:
        """Start a turn. Its header counts toward the digest of its first segment."""
        self.role, self.seed = role, xxh3_64_intdigest(_encode((role, header)))

    def text(self, text: str, *, markable: bool = True, whole: bool = False) -> None:
        if self.role == "system" and text.startswith(ATTRIBUTION):
            # The line differs in each request and Anthropic leaves it out of the prompt.
            line, _, text = text.partition("\n")
            self.attribution, markable = xxh3_64_intdigest(line.encode()), False
        data = text.encode()
        if not whole and len(data) > CHUNK_BYTES:
            last = (len(data) - 1) // CHUNK_BYTES * CHUNK_BYTES
            self.add_all([data[start : start + CHUNK_BYTES] for start in range(0, last, CHUNK_BYTES)])
            data = data[last:]
        self.add(data, MARKABLE if markable and text and not text.isspace() else BLOCK)

    def value(self, value: object, kind: int = BLOCK, *, ignoring: tuple[str, ...] = ()) -> None:
        self.add(canonical(value, ignoring), kind)

    def media(self, block: dict[str, Any], kind: int = BLOCK) -> None:
        data = canonical(block)
        least = DOCUMENT_TOKENS if block.get("type") in ("document", "file", "input_file") else MEDIA_TOKENS
        self.add(data, kind, max(least, len(data) // MEDIA_BYTES_PER_TOKEN))

    def add(self, data: bytes | Raw, kind: int, tokens: int | None = None) -> None:
        self.digests.append(xxh3_64_digest(data, self.seed))
        self.sizes.append(-(-len(data) // BYTES_PER_TOKEN) if tokens is None else tokens)
        self.kinds.append(kind)
        self.seed = 0

    def add_all(self, chunks: list[bytes]) -> None:
        """Stretches of one block."""
        self.add(chunks[0], INNER)
        self.digests += map(xxh3_64_digest, chunks[1:])
        self.sizes += [size // BYTES_PER_TOKEN for size in map(len, chunks[1:])]
        self.kinds += bytes(len(chunks) - 1)

    def end_block(self, kind: int) -> None:
        self.kinds[-1] = kind

    def marker(self, block: object) -> None:
        """Note a marker of the client's on the block that was cut last."""
        if self.marked and isinstance(block, dict):
            for name in MARKER_FIELDS:
                marker = block.get(name)
                if isinstance(marker, dict) and (
                    marker.get("type") == "ephemeral" or "mode" in marker or "ttl" in marker
                ):
                    self.marks += (Mark(len(self.sizes), ttl_of(marker)),)

    def names(self, object_id: object) -> None:
        if isinstance(object_id, str) and object_id:
            self.refs += (objects.id_key(object_id),)

    def sealed(self, blob: object) -> None:
        if blob and (key := objects.sealed_key(blob)):
            self.refs += (key,)


Cut = Callable[[Cutter, Any], None]


class Pieces:
    """One way of cutting, with a memory: a conversation sends the same messages again and again."""

    def __init__(self, cut: Cut, *, parses: bool = True) -> None:
        self._cut, self._decode = cut, _decode if parses else bytes
        self._known: Recent[bytes, Piece] = Recent(max_weight=12 * 2**20)

    def __call__(self, raw: Raw) -> Piece:
        key = xxh3_128_digest(raw)
        return self._known.get(key) or self._new(key, raw)

    def of_all(self, items: list[Raw]) -> list[Piece]:
        keys = list(map(xxh3_128_digest, items))
        known = zip(self._known.get_all(keys), keys, items, strict=True)
        return [piece or self._new(key, raw) for piece, key, raw in known]

    def _new(self, key: bytes, raw: Raw) -> Piece:
        data = bytes(raw)
        markers = len(_MARKERS(data)) if b"cache_" in data else 0
        try:
            self._cut(cutter := Cutter(markers > 0), self._decode(data))
        except (ValueError, TypeError, AttributeError, LookupError):
            # A shape that we do not know is the host's to judge. Its bytes still identify it.
            cutter = Cutter(False, "user")
            cutter.add(raw, BLOCK)
        if markers > len(cutter.marks):
            # A marker in a place that we do not know still counts toward the limits, so we must add none.
            cutter.marks += (Mark(len(cutter.sizes), UNKNOWN_TTL),)
        digests, sizes, kinds = b"".join(cutter.digests), tuple(cutter.sizes), bytes(cutter.kinds)
        piece = Piece(cutter.role, digests, sizes, kinds, cutter.marks, cutter.refs, cutter.attribution)
        self._known.put(key, piece, 400 + 20 * len(sizes))
        return piece


def canonical(value: object, ignoring: tuple[str, ...] = ()) -> bytes:
    """A block's own keys are sorted. Deeper ones are not: their order reaches the model."""
    if isinstance(value, dict):
        skipped = MARKER_FIELDS + ignoring
        value = [item for item in sorted(value.items()) if item[1] is not None and item[0] not in skipped]
    return _encode(value)


def ttl_of(options: object) -> str | None:
    ttl = options.get("ttl") if isinstance(options, dict) else None
    return ttl if isinstance(ttl, str) else None


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def cut_tools(cutter: Cutter, tools: object) -> None:
    cutter.begin("system", "tools")
    for tool in as_list(tools):
        # A deferred tool is no part of the prompt until the model searches for it.
        if not (isinstance(tool, dict) and tool.get("defer_loading")):
            cutter.value(tool)
        cutter.marker(tool)
