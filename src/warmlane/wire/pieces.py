"""Cutting one part of a request (a message, the tools, the system prompt) into segments."""

import re
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_digest, xxh3_64_intdigest, xxh3_128_intdigest

from warmlane.core.prompt import BLOCK, INNER, MARKABLE, Mark
from warmlane.core.recent import Recent
from warmlane.wire import objects

Role = Literal["system", "user", "tool", "model"]

BYTES_PER_TOKEN = 4
CHUNK_BYTES = 1024
MEDIA_TOKENS = 1000  # about an image; longer media is guessed from its size
MEDIA_BYTES_PER_TOKEN = 1000
MARKER_FIELDS = ("cache_control", "prompt_cache_breakpoint")
ATTRIBUTION = "x-anthropic-billing-header:"

UNKNOWN_TTL = "unknown"

_ANY_MARKER = re.compile(rb'"cache_control"\s*:\s*(?:null|\{\s*"(?:type"\s*:\s*"ephemeral|ttl))').findall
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


class Cutter:
    """Builds a piece. Equal content gives equal digests however the client spelt it."""

    def __init__(self) -> None:
        self.role: Role = "system"
        self._seed = self._attribution = 0
        self._digests: list[bytes] = []
        self._sizes: list[int] = []
        self._kinds = bytearray()
        self._marks: list[Mark] = []
        self._refs: list[int] = []

    def begin(self, role: Role, *header: object) -> None:
        """Start a turn. Its header counts toward the digest of its first segment."""
        self.role = role
        self._seed = xxh3_64_intdigest(_encode((role, header)))

    def text(self, text: str, *, markable: bool = True, whole: bool = False) -> None:
        if self.role == "system" and text.startswith(ATTRIBUTION):
            # The line differs in each request and Anthropic leaves it out of the prompt.
            line, _, text = text.partition("\n")
            self._attribution, markable = xxh3_64_intdigest(line.encode()), False
        data = text.encode()
        start = 0
        while not whole and len(data) - start > CHUNK_BYTES:
            self.add(data[start : start + CHUNK_BYTES], INNER)
            start += CHUNK_BYTES
        self.add(data[start:], MARKABLE if markable and text and not text.isspace() else BLOCK)

    def value(self, value: object, kind: int = BLOCK, *, ignoring: tuple[str, ...] = ()) -> None:
        self.add(canonical(value, ignoring), kind)

    def media(self, block: dict[str, Any], kind: int = BLOCK) -> None:
        data = canonical(block)
        self.add(data, kind, max(MEDIA_TOKENS, len(data) // MEDIA_BYTES_PER_TOKEN))

    def add(self, data: bytes | memoryview | Raw, kind: int, tokens: int | None = None) -> None:
        self._digests.append(xxh3_64_digest(data, self._seed))
        self._sizes.append(-(-len(data) // BYTES_PER_TOKEN) if tokens is None else tokens)
        self._kinds.append(kind)
        self._seed = 0

    def end_block(self, kind: int) -> None:
        self._kinds[-1] = kind

    def marker(self, block: object) -> None:
        """Note a marker of the client's on the block that was cut last."""
        if isinstance(block, dict):
            for name in MARKER_FIELDS:
                if isinstance(marker := block.get(name), dict):
                    self._marks.append(Mark(len(self._sizes), ttl_of(marker)))

    def overlooked(self, raw: Raw) -> None:
        """A marker in a place that we do not know still counts toward the limits, so we must add none."""
        if len(_ANY_MARKER(raw)) > len(self._marks):
            self._marks.append(Mark(len(self._sizes), UNKNOWN_TTL))

    def names(self, object_id: object) -> None:
        if isinstance(object_id, str) and object_id:
            self._refs.append(objects.id_key(object_id))

    def sealed(self, blob: object) -> None:
        if key := objects.sealed_key(blob):
            self._refs.append(key)

    def piece(self) -> Piece:
        digests, kinds = b"".join(self._digests), bytes(self._kinds)
        return Piece(
            self.role,
            digests,
            tuple(self._sizes),
            kinds,
            tuple(self._marks),
            tuple(self._refs),
            self._attribution,
        )


Cut = Callable[[Cutter, Any], None]


class Pieces:
    """One way of cutting, with a memory: a conversation sends the same messages again and again."""

    def __init__(self, cut: Cut) -> None:
        self._cut = cut
        self._known: Recent[int, Piece] = Recent(max_weight=16 * 2**20)

    def __call__(self, raw: Raw) -> Piece:
        key = xxh3_128_intdigest(raw)
        piece = self._known.get(key)
        if piece is None:
            cutter = Cutter()
            try:
                self._cut(cutter, _decode(raw))
            except (ValueError, TypeError, AttributeError, LookupError):
                # A shape that we do not know is the host's to judge. Its bytes still identify it.
                cutter = Cutter()
                cutter.begin("user")
                cutter.add(raw, BLOCK)
            cutter.overlooked(raw)
            piece = cutter.piece()
            self._known.put(key, piece, weight=400 + 20 * len(piece.sizes))
        return piece


def canonical(value: object, ignoring: tuple[str, ...] = ()) -> bytes:
    """A block's own keys are sorted. Deeper ones are not: their order reaches the model."""
    if isinstance(value, dict):
        skipped = MARKER_FIELDS + ignoring
        value = {key: value[key] for key in sorted(value) if key not in skipped and value[key] is not None}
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
