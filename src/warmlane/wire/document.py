"""A JSON request body: where its members and list items lie, and how to splice it."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any

import msgspec
from msgspec import Raw

from warmlane.core.errors import InputError

Splice = tuple[int, int, bytes]  # replace body[start:end]

MAX_NESTING = 500  # the depth that the parser takes on every supported Python
# Parsed, a small value takes up to a hundred times its bytes.
MAX_VALUES = 2**20
MAX_ITEMS = 100_000  # of a list that we look into, such as the messages
TOO_DEEP = f"is nested over {MAX_NESTING} levels deep"
SLICE_BYTES = 2**20

_members = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_KEY = re.compile(rb"(?:\xef\xbb\xbf)?\s*[{,]\s*" + _STRING + rb"\s*:\s*").match
_SEPARATOR = re.compile(rb"\s*[\[,]\s*").match
_CLOSE = re.compile(rb"\s*}").match


class RepeatedKeyError(InputError):
    def __init__(self) -> None:
        super().__init__("The request's JSON repeats a key, so it cannot be rewritten safely.")


class TooComplexError(InputError):
    def __init__(self, how: str) -> None:
        super().__init__(f"The request's JSON {how}.")


class Document:
    """A JSON object. `skip` is a stretch of list items that are known already and need no parsing."""

    def __init__(self, body: bytes, skip: tuple[int, int] = (0, 0)) -> None:
        self.body = body
        self._skip_at, self._skipped = skip[0], skip[1] - skip[0]
        self._text = body[: skip[0]] + body[skip[1] :] if self._skipped else body
        if len(self._text) > MAX_VALUES and _has_too_many_values(self._text):
            raise TooComplexError(f"holds over {MAX_VALUES:,} values, or {TOO_DEEP}")
        try:
            try:
                self.fields = _members(self._text)
            except msgspec.ValidationError:
                raise InputError("The request body must be a JSON object.") from None
            except ValueError:
                self._text = _strict(self._text)
                self.fields = _members(self._text)
        except RecursionError:
            raise TooComplexError(TOO_DEEP) from None
        except ValueError as error:
            raise InputError(f"The request body is not valid JSON: {error}.") from None

    def get(self, name: str) -> Any:
        raw = self.fields.get(name)
        try:
            return None if raw is None else msgspec.json.decode(raw)
        except (ValueError, RecursionError):  # bad UTF-8, or a number out of range: the host's to judge
            return None

    def items(self, name: str) -> list[Raw] | None:
        """The items of a member that were not skipped, or None if it is not a list."""
        raw = self.fields.get(name)
        if raw is None or memoryview(raw)[0] != ord("["):
            return None
        if len(items := _items(raw)) > MAX_ITEMS:
            raise TooComplexError(f"has a list of over {MAX_ITEMS:,} items")
        return items

    def span(self, name: str) -> tuple[int, int]:
        start = self._starts[name]
        return self._unskipped(start), self._unskipped(start + len(self.fields[name]))

    def item_starts(self, name: str, items: Iterable[Raw]) -> list[int]:
        sizes, position, text = list(map(len, items)), self._starts[name], self._text
        if (
            sizes and len(self.fields[name]) == sum(sizes) + len(sizes) + 1
        ):  # no spaces, so only commas lie between
            return list(accumulate([size + 1 for size in sizes[:-1]], initial=self._unskipped(position + 1)))
        starts = []
        for size in sizes:
            separator = _SEPARATOR(text, position)
            assert separator
            starts.append(self._unskipped(separator.end()))
            position = separator.end() + size
        return starts

    def put(self, members: Mapping[str, bytes]) -> list[Splice]:
        """Splices that set members to JSON values: in place where they exist, else at the end."""
        splices = [(*self.span(name), value) for name, value in members.items() if name in self.fields]
        if new := [b'"%s":%s' % (k.encode(), value) for k, value in members.items() if k not in self.fields]:
            end = self.body.rindex(b"}")
            splices.append((end, end, (b"," if self.fields else b"") + b",".join(new)))
        return splices

    def remove(self, names: Iterable[str]) -> list[Splice]:
        """Splices that take members out. At least one must stay."""
        splices, kept_one, names = [], False, set(names)
        end = self.body.index(b"{") + 1
        for name in self.fields:
            start, end = end, self.span(name)[1]
            if name in names:
                splices.append((start, end, b""))
            elif not kept_one:
                kept_one = True
                if splices:  # it is the first now, and loses its comma
                    splices.append((start, self.body.index(b",", start) + 1, b""))
        return splices

    def bytes_of(self, name: str) -> bytes:
        return self.body[slice(*self.span(name))]

    @cached_property
    def _starts(self) -> dict[str, int]:
        starts, position = {}, 0
        for name, raw in self.fields.items():
            key = _KEY(self._text, position)
            if not key or not self._text.startswith(raw, key.end()):
                raise RepeatedKeyError
            starts[name] = key.end()
            position = key.end() + len(raw)
        if self.fields and not _CLOSE(self._text, position):
            raise RepeatedKeyError
        return starts

    def _unskipped(self, position: int) -> int:
        return position + self._skipped if position >= self._skip_at else position


def spliced(body: bytes, splices: Iterable[Splice]) -> bytes:
    parts: list[bytes | memoryview] = []
    view, position = memoryview(body), 0
    for start, end, replacement in sorted(splices, key=lambda splice: splice[:2]):
        parts += (view[position:start], replacement)
        position = end
    return b"".join((*parts, view[position:])) if parts else body


def with_members(value: bytes | Raw | None, members: Mapping[str, bytes]) -> bytes:
    """A JSON object, which may be absent or null, with some members set."""
    document = Document(b"{}" if value is None or bytes(value) == b"null" else bytes(value))
    return spliced(document.body, document.put(members))


_UNCOUNTED = bytes(set(range(256)) - set(b'",[{'))


def _has_too_many_values(text: bytes) -> bool:
    """Counts the commas and opening brackets outside strings, with no parsing, and stops early."""
    starts = range(0, len(text), SLICE_BYTES)
    at_most = accumulate(len(text[at : at + SLICE_BYTES].translate(None, _UNCOUNTED)) for at in starts)
    if all(count <= MAX_VALUES for count in at_most):  # even with those inside strings
        return False
    values = quotes = 0
    escape = b""
    for start in starts:
        part = escape + text[start : start + SLICE_BYTES]
        if b"\\" in part:
            part = part.replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if part.endswith(b"\\") else b""
        runs = part.translate(None, _UNCOUNTED).split(b'"')
        values += sum(map(len, runs[quotes % 2 :: 2]))
        quotes += len(runs) - 1
        if values > MAX_VALUES or quotes > 4 * MAX_VALUES:  # a value and its key have four at most
            return True
    return False


_LOOSE = re.compile(_STRING + rb"|NaN|Infinity|^\xef\xbb\xbf")
_ESCAPE = re.compile(rb"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F]..)|\\.")
_STAND_INS = {b"NaN": b"0.0", b"Infinity": b"0.000000", b"\xef\xbb\xbf": b"   "}


def _strict(text: bytes) -> bytes:
    """A strict twin, equally long, of JSON that many hosts accept: NaN, half an emoji, a byte-order mark."""
    if text.count(b"\\") > MAX_VALUES:  # each would cost a call
        raise ValueError("it breaks the standard, and has too many escapes to be read leniently")
    json.loads(text)

    def stand_in(token: re.Match[bytes]) -> bytes:
        return _STAND_INS.get(token[0]) or _ESCAPE.sub(lambda e: rb"\ufffd" if e[1] else e[0], token[0])

    return _LOOSE.sub(stand_in, text)
