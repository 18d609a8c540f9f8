"""Splicing cache markers into a request, in each host's dialect."""

import re
from collections.abc import Iterator

from msgspec.json import encode

from warmlane.core.marking import Marking
from warmlane.core.prompt import INNER
from warmlane.wire.document import Document, Splice, with_members
from warmlane.wire.format import Request

_CLIENT_MARKER = re.compile(rb'"cache_control"\s*:\s*\{(?=\s*"type"\s*:\s*"ephemeral"\s*\})')


class UnmarkableError(Exception):
    """The client's markers are spelt in a way that we cannot lengthen."""


def request_options(request: Request, marking: Marking) -> dict[str, bytes]:
    """The members of the request itself that a marking sets."""
    if not (marking.ttl or marking.manual):
        return {}
    if request.prompt.format == "messages":
        return {"cache_control": encode({"type": "ephemeral", "ttl": marking.ttl})}
    options = {"mode": b'"explicit"' if marking.manual else b'"implicit"'}
    options |= {"ttl": encode(marking.ttl)} if marking.ttl else {}
    return {
        "prompt_cache_options": with_members(request.document.fields.get("prompt_cache_options"), options)
    }


def block_splices(request: Request, marking: Marking) -> list[Splice]:
    splices: list[Splice] = []
    if marking.lengthened:
        splices += _lengthened(request, marking.lengthened)
    for mark in marking.added:
        if marking.markers.dialect == "breakpoint":
            name, value = "prompt_cache_breakpoint", b'{"mode":"explicit"}'
        else:
            name, value = (
                "cache_control",
                encode({"type": "ephemeral"} | ({"ttl": mark.ttl} if mark.ttl else {})),
            )
        splices += _marked(request, mark.depth, name, value)
    return splices


def _lengthened(request: Request, ttl: str) -> list[Splice]:
    document = request.document
    spans = [request.span_of(index) for index, piece in enumerate(request.pieces) if piece.marks]
    places = [found.end() for span in spans for found in _CLIENT_MARKER.finditer(document.body, *span)]
    if document.get("cache_control") == {"type": "ephemeral"}:
        places.append(document.span("cache_control")[0] + 1)
    if len(places) != len(request.prompt.marks):
        raise UnmarkableError
    return [(place, place, b'"ttl":%s,' % encode(ttl)) for place in places]


def _marked(request: Request, depth: int, name: str, value: bytes) -> Iterator[Splice]:
    member = b'"%s":%s' % (name.encode(), value)
    pieces, start = request.pieces, request.prompt.depth
    index = len(pieces)
    while start >= depth:
        index -= 1
        start -= len(pieces[index].kinds)
    kinds = pieces[index].kinds
    block = depth - start - kinds.count(INNER, 0, depth - start) - 1
    body, (begin, end) = request.document.body, request.span_of(index)
    text_block = b'[{"type":"%s","text":' % request.wire.text_type
    if body[begin] == ord("{"):  # a message
        message = Document(body[begin:end])
        first, last = message.span("content" if "content" in message.fields else "output")
        begin, end = begin + first, begin + last
    elif body[begin] == ord('"') and index >= len(request.head):  # a bare string in place of all messages
        yield begin, begin, b'[{"role":"user","content":' + text_block
        yield end, end, b",%s}]}]" % member
        return
    if body[begin] == ord('"'):
        yield begin, begin, text_block
        yield end, end, b",%s}]" % member
        return
    if depth - start == len(kinds) and body.find(name.encode(), begin, end) < 0:  # the last block
        end = body.rindex(b"}", begin, end)
        yield end, end, b"," + member
        return
    blocks = Document(b'{"":%s}' % body[begin:end])
    items = blocks.items("") or []
    begin += blocks.item_starts("", items)[block] - len(b'{"":')
    for first, last, text in Document(bytes(items[block])).put({name: value}):  # it may hold a null
        yield begin + first, begin + last, text
