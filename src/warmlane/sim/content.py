"""The stand-in tokenizer: a request is a row of pieces, and a token is four bytes of one."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

TOKEN_BYTES = 4
MEDIA_TOKENS = {"image": 1000, "audio": 1500, "document": 3000, "video": 8000}


@dataclass(slots=True)
class Piece:
    """One tool, content part or tool call, as the model's template would render it."""

    role: str  # "tools" for a tool definition, "tool" for a tool's result
    data: bytes
    tokens: int
    salt: bytes = b""  # costs no tokens, yet changes every hash from here on
    ttls: list[str] = field(default_factory=list)  # its markers; nested ones can make several
    stop: bool = True  # a look-back position ends here


def text(role: str, value: Any) -> Piece:
    """Text as it is, anything else as JSON in the client's key order."""
    data = value.encode() if isinstance(value, str) else msgspec.json.encode(value)
    return Piece(role, data, max(count(data), 1), role.encode())


def opaque(role: str, value: Any, tokens: int) -> Piece:
    """Media or hidden reasoning, whose size in tokens has nothing to do with its bytes."""
    return Piece(role, b"", tokens, b"%s%d" % (role.encode(), digest(value)))


def count(data: bytes | str) -> int:
    return -(-len(data) // TOKEN_BYTES)


def size(pieces: Iterable[Piece]) -> int:
    return sum(piece.tokens for piece in pieces)


def digest(value: Any) -> int:
    return xxh3_64_intdigest(msgspec.json.encode(value))


def chain(pieces: Iterable[Piece], seed: int = 0, block: int | None = None) -> tuple[list[int], list[int]]:
    """Chained ids and running token counts, cut at the end of each piece and at multiples of `block`."""
    ids, ends, start = [], [], 0
    for piece in pieces:
        seed = xxh3_64_intdigest(piece.salt, seed)
        cuts = range(block - start % block, piece.tokens, block) if block else ()
        done = 0
        for cut in (*cuts, piece.tokens):
            seed = xxh3_64_intdigest(piece.data[done * TOKEN_BYTES : cut * TOKEN_BYTES], seed)
            ids.append(seed)
            ends.append(start + cut)
            done = cut
        start += piece.tokens
    return ids, ends
