"""One call to an upstream, and the passing of its reply to the client."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress

from aiohttp import BytesPayload, ClientResponse, web
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict

from warmlane.core.outcome import Outcome
from warmlane.gateway import headers
from warmlane.gateway.bodies import CODINGS, MAX_BODY_BYTES
from warmlane.gateway.call import Call
from warmlane.gateway.fast_lane import FastLane
from warmlane.gateway.refusal import Refusal
from warmlane.gateway.upstreams import Upstream
from warmlane.net.client import CAUSES, NETWORK_ERRORS, cause_of, retry_after_s
from warmlane.wire.reply import Reader

MAX_ERROR_BYTES = 2**20
LARGE_BYTES = 64 * 1024
PADDING_S = 15

_is_padding = re.compile(rb"(?:\s|:[^\n]*+){0,1000}+").fullmatch


class _Uncopied(BytesPayload):
    """aiohttp joins the headers and the body, which for a large one costs more than a second write."""

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        writer.send_headers()
        await writer.write(self._value)


class Exchange:
    """Nothing reaches the client before `deliver`, so until then the request can still go elsewhere."""

    def __init__(self, call: Call, upstream: Upstream, outcome: Outcome) -> None:
        self.call, self.upstream, self.outcome = call, upstream, outcome
        self.reply: ClientResponse | None = None
        self.reader: Reader | None = None
        self._feed: Callable[[bytes], bytes] = bytes
        self._headers: CIMultiDict[str] = CIMultiDict()
        self._first = b""

    async def send(self, body: object, request_headers: CIMultiDict[str], **options: object) -> None:
        """Send the request, and wait for the first bytes of a reply or for the whole of an error."""
        call, outcome = self.call, self.outcome
        try:
            reply = await call.services.session.request(
                call.http.method,
                call.url_at(self.upstream),
                data=_Uncopied(body) if isinstance(body, bytes) and len(body) > LARGE_BYTES else body,
                headers=request_headers,
                allow_redirects=False,
                proxy=self.upstream.proxy,
                **options,  # type: ignore[arg-type]
            )
            self.reply = reply
            self._first = await reply.content.readany()
            while reply.status >= 400 and not reply.content.at_eof() and len(self._first) < MAX_ERROR_BYTES:
                self._first += await reply.content.readany()
            if self.upstream.host:
                await self._pass_padding(reply)
        except NETWORK_ERRORS as error:
            self.close()
            self.reply, outcome.result, outcome.error = None, "failed", cause_of(error)
            return
        self._headers = headers.for_client(reply.headers, self.upstream, call.id)
        outcome.status = reply.status
        if reply.status >= 400:
            outcome.error_status = reply.status
            outcome.retry_after_s = retry_after_s(reply.headers, call.services.clock())

    async def _pass_padding(self, reply: ClientResponse) -> None:
        """A router answers 200 and pads before its host has answered, and our pin has ended its fallback."""
        with suppress(TimeoutError):
            async with asyncio.timeout(PADDING_S):
                while _is_padding(self._first) and not reply.content.at_eof():
                    self._first += await reply.content.readany()

    @property
    def streams_events(self) -> bool:
        return "event-stream" in self._headers.get("Content-Type", "")

    def read_with(self, reader: Reader, *, rewrites: bool = False) -> None:
        """Show the reply to a reader. One that `rewrites` decides what the client gets."""
        self.reader, self._feed = reader, reader.feed
        if new_decoder := CODINGS.get(self._headers.get("Content-Encoding", "").lower()):
            self._feed = _decompressing(reader, new_decoder().decompress_sync, rewrites)
        if rewrites:
            self._headers.popall("Content-Length", None)
            self._headers.popall("Content-Encoding", None)
        self._first = self._feed(self._first)
        if self.reply and self.reply.content.at_eof():
            self._first += self._finish()

    async def deliver(self, on_output: Callable[[], None] = lambda: None) -> web.StreamResponse:
        reply, outcome = self.reply, self.outcome
        if reply is None:
            status = 504 if outcome.error == "timeout" else 502
            raise Refusal(status, "upstream_failed", f"{self.upstream.name} {CAUSES[outcome.error or '']}.")
        if reply.content.at_eof():
            on_output()
            self._end()
            return web.Response(
                status=reply.status, reason=reply.reason, headers=self._headers, body=self._first
            )
        response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=self._headers)
        read, feed, write = reply.content.readany, self._feed, response.write
        try:
            await response.prepare(self.call.http)
            await write(self._first)
            while self.reader and not self.reader.started and (chunk := await read()):
                await write(feed(chunk))
            on_output()
            if self._may_take_lane(response) and (transport := self.call.http.transport):
                read = FastLane(reply, transport, feed).read
            while chunk := await read():
                await write(feed(chunk))
            await write(self._finish())
            self._end()
        except (*NETWORK_ERRORS, ConnectionError) as error:
            if (transport := self.call.http.transport) and not transport.is_closing():
                # Ending the body properly would pass half a reply off as a whole one.
                outcome.result, outcome.error = "cut", cause_of(error)
                transport.close()
        return response

    def close(self) -> None:
        """Hangs up on an upstream that is still working."""
        complete = self.outcome.result == "abandoned" and self.reader and self.reader.has_ended()
        self._finish()
        if complete:  # some clients hang up on the last event
            self._end()
        if self.reply:
            self.reply.close()

    def _may_take_lane(self, response: web.StreamResponse) -> bool:
        reply = self.reply
        if not (reply and reply.connection and self.streams_events) or reply.content.is_eof():
            return False
        chunked = (
            reply.headers.get("Transfer-Encoding") == response.headers.get("Transfer-Encoding") == "chunked"
        )
        return chunked and "Content-Encoding" not in reply.headers and self.call.http.writer.output_size > 0

    def _finish(self) -> bytes:
        reader, self.reader = self.reader, None
        return reader.finish() if reader else b""

    def _end(self) -> None:
        self.outcome.result = "ok" if self.outcome.error_status is None else "error"


def _decompressing(
    reader: Reader, decompress: Callable[[bytes, int], bytes], rewrites: bool
) -> Callable[[bytes], bytes]:
    def feed(chunk: bytes) -> bytes:
        try:
            plain = decompress(chunk, MAX_BODY_BYTES)
        except Exception:  # the client's to judge; we only lose the usage
            plain = b""
        passed = reader.feed(plain)
        return passed if rewrites else chunk

    return feed
