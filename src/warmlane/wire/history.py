"""Reading a request's list of messages without parsing again what an earlier turn sent.

If a body starts with the same bytes as an earlier one, its items lie at the same places. So the body
is hashed in strides, which is about twenty times quicker than parsing, and the known items are skipped.
"""

import secrets
from array import array
from bisect import bisect_right
from functools import cached_property

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from warmlane.core.errors import InputError
from warmlane.core.recent import Recent
from warmlane.wire.document import Document, RepeatedKeyError
from warmlane.wire.pieces import Piece, Pieces

STRIDE = 16 * 1024
_SEED = secrets.randbits(64)  # so that nobody can aim a body at another's outline


class Outline(Struct, frozen=True):
    starts: "array[int]"
    pieces: list[Piece]


class History:
    """A body, and the pieces of its list of messages."""

    def __init__(
        self, document: Document, name: str, cut: Pieces, known: Outline | None = None, *, whole: bool = False
    ) -> None:
        self.document = document
        self.name, self._known = name, known
        items = None if whole else document.items(name)
        self.is_list = items is not None
        self._items: list[Raw] = items or []
        self.pieces: list[Piece]
        if items is None:
            self.pieces = [cut(raw)] if (raw := document.fields.get(name)) else []
        else:
            self.pieces = (known.pieces if known else []) + cut.of_all(items)

    @cached_property
    def starts(self) -> "array[int]":
        """Where each item begins in the body."""
        starts = array("I", self.document.item_starts(self.name, self._items))
        return self._known.starts + starts if self._known else starts

    def span_of(self, index: int) -> tuple[int, int]:
        if not self.is_list:
            return self.document.span(self.name)
        starts, body = self.starts, self.document.body
        end = starts[index + 1] if index + 1 < len(starts) else self.document.span(self.name)[1] - 1
        while body[end - 1] in b", \t\r\n":
            end -= 1
        return starts[index], end


class HistoryReader:
    def __init__(self, name: str, cut: Pieces) -> None:
        self.name, self._cut = name, cut
        self._outlines: Recent[int, Outline] = Recent(max_weight=16 * 2**20)

    def read(self, body: bytes) -> History:
        if len(body) < 2 * STRIDE:
            return History(Document(body), self.name, self._cut)
        keys = _stride_keys(body)
        strides, history = len(keys), None
        while strides and not (outline := self._outlines.get(keys[strides - 1])):
            strides -= 1
        if strides and outline:
            history = self._resume(body, outline, strides * STRIDE)
        history = history or History(Document(body), self.name, self._cut)
        if strides < len(keys) and history.is_list:
            self._remember(history, keys[strides:])
        return history

    def _resume(self, body: bytes, outline: Outline, same_bytes: int) -> History | None:
        count = bisect_right(outline.starts, same_bytes - 1) - 1
        if count < 1:
            return None
        try:
            document = Document(body, skip=(outline.starts[0], outline.starts[count]))
            document.span(self.name)  # a repeated key would hide the list that we skipped into
        except InputError:
            return None
        return History(
            document, self.name, self._cut, Outline(outline.starts[:count], outline.pieces[:count])
        )

    def _remember(self, history: History, keys: list[int]) -> None:
        try:
            outline = Outline(history.starts, history.pieces)
        except RepeatedKeyError:
            return
        self._outlines.put_all(keys, outline)
        self._outlines.put(keys[-1], outline, 100 * len(keys) + 60 * len(outline.pieces))


def _stride_keys(body: bytes) -> list[int]:
    view, key = memoryview(body), _SEED
    return [
        key := xxh3_64_intdigest(view[end - STRIDE : end], key)
        for end in range(STRIDE, len(body) + 1, STRIDE)
    ]
