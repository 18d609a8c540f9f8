"""Decoding a batch of KV events. Token ids and salts are stepped over, and never become values."""

from msgspec import Raw, Struct
from msgspec.msgpack import Decoder, encode

from warmlane.wire.values import Count

Hash = int | bytes

STORED, REMOVED, CLEARED = "BlockStored", "BlockRemoved", "AllBlocksCleared"


class Event(Struct):
    type: str
    block_hashes: list[Hash] = []
    block_size: Count = 0
    medium: str | None = None
    group_idx: int | None = None  # hybrid models keep each block once for every kind of layer


class _Batch(Struct, array_like=True):
    time: float
    events: list[Raw]


# Older releases send an event as an array, with its type first and then these fields.
_POSITIONS = {
    STORED: {"block_hashes": 1, "block_size": 4, "medium": 6},
    REMOVED: {"block_hashes": 1, "medium": 2},
}

_batch, _event, _name = Decoder(_Batch), Decoder(Event), Decoder(str)
_parts = Decoder(list[Raw])
_ARRAY_OPENINGS = frozenset((*range(0x90, 0xA0), 0xDC, 0xDD))


def events_in(payload: bytes) -> list[Event] | None:
    """None if it is not a batch."""
    try:
        return [_decoded(raw) for raw in _batch.decode(payload).events]
    except (ValueError, IndexError, RecursionError):
        return None


def _decoded(raw: Raw) -> Event:
    if memoryview(raw)[0] not in _ARRAY_OPENINGS:
        return _event.decode(raw)
    parts = _parts.decode(raw)
    kind = _name.decode(parts[0])
    fields = {name: parts[i] for name, i in _POSITIONS.get(kind, {}).items() if i < len(parts)}
    return _event.decode(encode({"type": kind, **fields}))
