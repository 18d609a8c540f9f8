"""Edits to bytes. Everything outside a splice leaves as it came."""

from msgspec.json import encode

from warmlane.core.edits import Edits
from warmlane.wire.cache_objects import APIS
from warmlane.wire.document import spliced
from warmlane.wire.format import Request
from warmlane.wire.markers import block_splices, request_options
from warmlane.wire.router import pinning
from warmlane.wire.unasked_usage import asking_for_usage


def rewritten(request: Request, edits: Edits) -> bytes:
    document, members = request.document, {}
    if edits.model and "model" in document.fields:
        members["model"] = encode(edits.model)
    if edits.salt:
        members[edits.salt[0]] = encode(edits.salt[1])
    if edits.host:
        members |= pinning(document, edits.host)
    if edits.hint and (field := edits.hint[0].field):
        members[field] = encode(edits.hint[1])
    if edits.ask_usage:
        members |= asking_for_usage(document)
    if edits.slot is not None:
        members["id_slot"] = encode(edits.slot)
    splices = []
    if edits.markers:
        members |= request_options(request, edits.markers)
        splices = block_splices(request, edits.markers)
    if use := edits.rental:
        splices += APIS[use.api].splices(request, use.depth, use.name)
    return spliced(document.body, splices + document.put(members)) if members or splices else document.body
