"""WebSockets, such as those of realtime audio, are relayed frame by frame."""

import asyncio

import aiohttp
from aiohttp import ClientWebSocketResponse, WSMsgType, web

from warmlane.gateway import headers
from warmlane.gateway.bodies import MAX_BODY_BYTES
from warmlane.gateway.call import Call
from warmlane.gateway.refusal import Refusal
from warmlane.gateway.relay import candidates
from warmlane.net.client import CAUSES, NETWORK_ERRORS, cause_of

Socket = web.WebSocketResponse | ClientWebSocketResponse


async def relay_socket(call: Call) -> web.StreamResponse:
    if call.path.endswith("/responses"):
        # Codex takes a 426 as the sign to use HTTP, where each turn can be routed and counted.
        raise Refusal(426, "websocket_not_supported", "Send Responses requests with POST.")
    # aiohttp's handshake follows redirects, and would take the key along.
    async with aiohttp.ClientSession(
        connector=call.services.session.connector, connector_owner=False, middlewares=(_no_redirect,)
    ) as session:
        return await _relay(call, session)


async def _no_redirect(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    reply = await send(request)
    if 300 <= reply.status < 400:
        reply.close()
        raise Refusal(502, "upstream_refused", "The upstream redirected the WebSocket.")
    return reply


async def _relay(call: Call, session: aiohttp.ClientSession) -> web.StreamResponse:
    upstream = (await candidates(call, None))[0]
    sent = call.headers_for(upstream)
    protocols = [name.strip() for name in sent.pop("Sec-WebSocket-Protocol", "").split(",") if name.strip()]
    for name in ("Key", "Version", "Extensions"):
        sent.popall(f"Sec-WebSocket-{name}", None)
    try:
        far = await session.ws_connect(
            call.url_at(upstream),
            headers=sent,
            protocols=protocols,
            proxy=upstream.proxy,
            max_msg_size=MAX_BODY_BYTES,
        )
    except aiohttp.WSServerHandshakeError as error:
        status = error.status if error.status >= 400 else 502
        raise Refusal(status, "upstream_refused", f"{upstream.name} refused the WebSocket.") from None
    except NETWORK_ERRORS as error:
        raise Refusal(502, "upstream_failed", f"{upstream.name} {CAUSES[cause_of(error)]}.") from None
    async with far:
        near = web.WebSocketResponse(
            protocols=[far.protocol] if far.protocol else (), max_msg_size=MAX_BODY_BYTES
        )
        near.headers.update({headers.REQUEST_ID: call.id, headers.UPSTREAM: upstream.name})
        await near.prepare(call.http)
        await asyncio.gather(_pump(near, far), _pump(far, near), return_exceptions=True)
    return near


async def _pump(source: Socket, sink: Socket) -> None:
    code, reason = 1001, ""
    try:
        while (message := await source.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
            await (sink.send_str if message.type is WSMsgType.TEXT else sink.send_bytes)(message.data)
        if message.type is WSMsgType.CLOSE:
            code, reason = message.data or 1000, message.extra or ""
    finally:
        await sink.close(code=code, message=reason.encode())
