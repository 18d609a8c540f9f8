"""Everything that is not inference goes to one upstream, as it came."""

import re

import aiohttp
from aiohttp import web
from msgspec.json import encode

from warmlane.core.errors import InputError
from warmlane.core.outcome import Outcome
from warmlane.gateway import bodies
from warmlane.gateway.call import Call
from warmlane.gateway.exchange import Exchange
from warmlane.gateway.memory import Claim
from warmlane.gateway.rentals.clients import api_of
from warmlane.gateway.upstreams import Upstream
from warmlane.wire import objects
from warmlane.wire.document import Document, TooComplexError, spliced
from warmlane.wire.endpoints import model_in
from warmlane.wire.reply import ObjectReader

BUFFERED_BYTES = 2**20
NEVER_ARRIVED = ("unreachable", "tls", "proxy")
MODEL_FORMS = ("/audio/transcriptions", "/audio/translations", "/images/edits", "/images/variations")

_MODEL_FIELD = re.compile(rb'; name="model"\r\n(?:[^\r]+\r\n){0,4}\r\n([^\r]{1,1024})\r\n').search


async def relay(call: Call, claim: Claim) -> web.StreamResponse:
    http, services = call.http, call.services
    # An upload may be far larger than any prompt, and nothing in it concerns us.
    uploads = http.content_type != "application/json" and (http.content_length or 0) > BUFFERED_BYTES
    picks_model = http.content_type == "multipart/form-data" and call.path.endswith(MODEL_FORMS)
    uploads &= not (picks_model and services.routes.by_model)
    body = b"" if uploads else await bodies.receive(http, claim)
    document = await _document(http, body, claim)
    if uploads:
        bodies.welcome(http)
    field = _MODEL_FIELD(body) if picks_model else None
    upstreams = await candidates(call, document, field and field[1].decode(errors="replace"))
    for upstream in upstreams:
        headers, sent = call.headers_for(upstream), body
        if uploads:
            headers["Content-Length"] = http.headers["Content-Length"]
        elif document and "model" in document.fields and (model := call.route.models[upstream]):
            sent = spliced(document.body, document.put({"model": encode(model)}))
            headers.popall("Content-Encoding", None)
        elif field and (model := call.route.models[upstream]):
            sent = spliced(body, [(*field.span(1), model.encode())])
        exchange = Exchange(call, upstream, Outcome(started_at=services.clock()))
        made: list[int] = []
        load = services.dispatcher.loads[upstream.name]
        load.in_flight += 1
        try:
            await exchange.send(http.content if uploads else sent or None, headers, middlewares=(_only_once,))
            if exchange.outcome.error in NEVER_ARRIVED:
                services.dispatcher.health.unreachable(upstream.name, services.clock())
                continue
            if exchange.outcome.status == 404 and http.method == "GET" and upstream is not upstreams[-1]:
                continue  # another may hold what it names
            creates = call.tracks_objects and http.method == "POST"
            if exchange.outcome.status not in (200, 201) or not (creates or api_of(call.path)):
                return await exchange.deliver()
            exchange.read_with(reader := ObjectReader(made if creates else []))
            response = await exchange.deliver()
            services.client_rentals.called(http.method, call.path, upstream, call.tenant, reader.whole)
            return response
        finally:
            load.finish(0)
            exchange.close()
            services.pins.add(made, upstream.account, call.tenant, services.clock())
    return await exchange.deliver()


async def candidates(call: Call, document: Document | None, in_form: str | None = None) -> list[Upstream]:
    """The owner of what the request names; else the first that is up, so that uploads end up together."""
    services, now = call.services, call.services.clock()
    if call.tenant is not None:
        services.guard.check_relay(call.http.method, call.path)
    named = (
        in_form or model_in(call.path) or (document and document.get("model")) or call.http.query.get("model")
    )
    model = named if isinstance(named, str) else None
    call.choose_route(model)
    targets = call.route.pool((model or "")[:200], call.format, call.allowed).targets
    if call.tracks_objects and (keys := objects.named_in(call.path, document.body if document else b"")):
        owner = await services.pins.owner(keys, call.tenant, now)
        targets = tuple(target for target in targets if target.account == owner) or targets
    health, loads = services.dispatcher.health, services.dispatcher.loads
    spreads = model is not None and all(target.self_hosted for target in targets)  # embeddings, say
    up = health.fit([target.name for target in targets], now)
    ranked = sorted(targets, key=lambda t: (t.name not in up, spreads and loads[t.name].in_flight))
    return [call.route.upstreams[target.name] for target in ranked]


async def _document(http: web.BaseRequest, body: bytes, claim: Claim) -> Document | None:
    if not body or http.content_type.startswith("multipart/"):
        return None
    is_json = http.content_type == "application/json"
    try:
        return Document(await bodies.decoded(http, body, claim) if is_json else body)
    except InputError as error:
        if is_json and isinstance(error, TooComplexError):  # a host could read what we cannot check
            raise
        return None


async def _only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp would repeat a PUT or DELETE after these errors, though it may have arrived."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if isinstance(error, aiohttp.ClientConnectorError):
            raise
        raise aiohttp.ClientConnectionError from None
