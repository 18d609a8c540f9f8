"""Splicing cache markers into a request, in each host's dialect."""

import re
from collections.abc import Iterator

from msgspec.json import encode

from warmlane.core.marking import Marking
from warmlane.core.prompt import INNER
from warmlane.wire.document import Document, Splice
from warmlane.wire.format import Request
from warmlane.wire.members import extended
from warmlane.wire.responses import TOOL_RESULTS

_CLIENT_MARKER = re.compile(rb'"cache_control"\s*:\s*\{(?=\s*"type"\s*:\s*"ephemeral"\s*\})')


class UnmarkableError(Exception):
    """The client's markers or blocks are spelt in a way that we cannot edit."""


def request_options(request: Request, marking: Marking) -> dict[str, bytes]:
    """The members of the request itself that a marking sets."""
    if not (marking.ttl or marking.manual):
        return {}
    if request.prompt.format == "messages":
        return {"cache_control": encode({"type": "ephemeral", "ttl": marking.ttl})}
    options = {"mode": b'"explicit"' if marking.manual else b'"implicit"'}
    options |= {"ttl": encode(marking.ttl)} if marking.ttl else {}
    return extended(request.document, "prompt_cache_options", options)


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
    kinds, history = pieces[index].kinds, request.history
    body, (begin, end) = request.document.body, request.span_of(index)
    text_block = b'[{"type":"%s","text":' % request.wire.text_type
    if index >= len(request.head):
        if body[begin] == ord("{"):
            message = Document(body[begin:end])
            is_result = request.prompt.format == "responses" and message.get("type") in TOOL_RESULTS
            first, last = message.span("output" if is_result else "content")
            begin, end = begin + first, begin + last
        elif history.is_list:
            raise UnmarkableError
        else:  # a bare string in place of all messages
            yield begin, begin, b'[{"role":"user","content":' + text_block
            yield end, end, b",%s}]}]" % member
            return
    if body[begin] == ord('"'):
        yield begin, begin, text_block
        yield end, end, b",%s}]" % member
    elif body[begin] == ord("["):
        # Counting from the end passes over deferred tools, which have no segment.
        block = (
            -1 if depth - start == len(kinds) else depth - start - kinds.count(INNER, 0, depth - start) - 1
        )
        yield from _in_list(body, begin, end, block, name, value)
    else:
        raise UnmarkableError


def _in_list(body: bytes, begin: int, end: int, block: int, name: str, value: bytes) -> list[Splice]:
    if block == -1 and body.find(name.encode(), begin, end) < 0:  # the usual case, which needs no parsing
        brace = body.rfind(b"}", begin, end)
        if brace < 0 or body[brace + 1 : end - 1].strip():
            raise UnmarkableError
        return [(brace, brace, b',"%s":%s' % (name.encode(), value))]
    blocks = Document(b'{"":%s}' % body[begin:end])
    items = blocks.items("") or []
    begin += blocks.item_starts("", items)[block] - len(b'{"":')
    item = Document(bytes(items[block])) if body[begin] == ord("{") else None
    if item is None or bytes(item.fields.get(name, b"null")) != b"null":  # only a null gives way to ours
        raise UnmarkableError
    return [(begin + first, begin + last, text) for first, last, text in item.put({name: value})]
