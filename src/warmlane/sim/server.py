"""The HTTP shell: sockets, waiting and broken connections. Everything else is decided elsewhere."""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from aiohttp import web

from warmlane.sim.api import routes
from warmlane.sim.errors import Refused
from warmlane.sim.host import Host
from warmlane.sim.reply import Reply
from warmlane.sim.router import Router
from warmlane.sim.site import Call


@asynccontextmanager
async def serve(site: Host | Router, port: int = 0) -> AsyncIterator[str]:
    """Serve on loopback, and yield the origin, such as `http://127.0.0.1:40123`."""
    server = web.Server(
        partial(_handle, site), handler_cancellation=True, auto_decompress=False, access_log=None
    )
    runner = web.ServerRunner(server, shutdown_timeout=0.05)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def serve_all(*sites: Host | Router) -> AsyncIterator[list[str]]:
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(serve(site)) for site in sites]


async def _handle(site: Host | Router, request: web.BaseRequest) -> web.StreamResponse:
    if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = await request.content.read()
    call = Call(
        at=site.clock(),
        method=request.method,
        path=request.path,
        query=request.query,
        headers=request.headers,
        body=body,
    )
    site.receive(call)
    if call.fault and call.fault.kind == "reset":
        return _reset(request)
    reply = _answer(site, call)
    call.status = reply.status
    try:
        return await _send(request, call, reply)
    except asyncio.CancelledError:
        call.hung_up = True
        raise
    except ConnectionError:
        call.hung_up = True
        return web.Response()


def _answer(site: Host | Router, call: Call) -> Reply:
    try:
        call.raise_scripted_status()
        return site.handle(call) if isinstance(site, Router) else routes.handle(site, call)
    except Refused as refused:
        return Reply.refusing(
            refused, "router" if isinstance(site, Router) else routes.error_style(site, call)
        )


class _Pace:
    """Spends a reply's latency for real, and tells the cache when each stage was reached.

    An injected clock does not move while we sleep, so without that an entry would stay unreadable.
    """

    def __init__(self, reply: Reply) -> None:
        self._work = reply.work if reply.work and reply.work[0].sleeps else None

    async def begin(self) -> None:
        if self._work:
            host, result = self._work
            await _sleep(result.first_byte_s)
            result.progress.begun = min(result.progress.begun, host.clock())

    async def generate(self, share: float) -> None:
        if self._work:
            await _sleep(self._work[1].output_s * share)

    def end(self) -> None:
        if self._work:
            host, result = self._work
            result.progress.ended = min(result.progress.ended, host.clock())


async def _send(request: web.BaseRequest, call: Call, reply: Reply) -> web.StreamResponse:
    fault, stall_s = (call.fault.kind, call.fault.seconds) if call.fault else (None, 0.0)
    pace = _Pace(reply)
    response = web.StreamResponse(status=reply.status, headers=reply.headers)
    response.content_type = reply.content_type
    if reply.work and not reply.work[0].sleeps:
        response.headers["x-sim-first-byte-s"] = repr(call.first_byte_s)

    chunks = [*reply.chunks]
    if fault == "error_event" and reply.error:
        chunks = [*chunks[: len(chunks) // 2], reply.error]
    if not reply.streamed:
        whole = b"".join(chunks)
        response.content_length = len(whole)
        midway = fault in ("cut", "stall_midway")
        chunks = [whole[: len(whole) // 2], whole[len(whole) // 2 :]] if midway else [whole]

    if fault == "stall":
        await asyncio.sleep(stall_s)
    if reply.preamble is not None:
        await response.prepare(request)
        await response.write(reply.preamble)
    await pace.begin()
    if not reply.streamed:
        await pace.generate(1)
    for i, chunk in enumerate(chunks):
        if i and reply.streamed:
            await pace.generate(1 / (len(chunks) - 1))
        if i == len(chunks) - 1:
            pace.end()
        await response.prepare(request)
        await response.write(chunk)
        if i == max(len(chunks) // 2 - 1, 0):
            if fault == "cut" and request.transport:
                request.transport.close()  # after what was written, so the client sees the 200
                return response
            if fault == "stall_midway":
                await asyncio.sleep(stall_s)
    return response


def _reset(request: web.BaseRequest) -> web.StreamResponse:
    if transport := request.transport:
        linger_never = struct.pack("ii", 1, 0)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger_never)
        transport.abort()
    return web.Response()


async def _sleep(seconds: float) -> None:
    if seconds > 0:
        await asyncio.sleep(seconds)
