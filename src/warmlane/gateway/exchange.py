"""One call to an upstream, and the passing of its reply to the client."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress

from aiohttp import ClientPayloadError, ClientResponse, StreamReader, web
from multidict import CIMultiDict

from warmlane.core.outcome import Outcome
from warmlane.gateway import headers
from warmlane.gateway.call import Call
from warmlane.gateway.codings import CODINGS, BadEncodingError, Expander
from warmlane.gateway.fast_lane import FastLane
from warmlane.gateway.memory import Claim
from warmlane.gateway.refusal import Refusal
from warmlane.gateway.upstreams import Upstream
from warmlane.net.client import CAUSES, NETWORK_ERRORS, cause_of, retry_after_s
from warmlane.net.payloads import LargeBody
from warmlane.wire.reply import Reader

WHOLE_BYTES = 2**20  # a reply up to this size is read before any of it is passed on
ERROR_BODY_S = 2
LARGE_BYTES = 64 * 1024
PADDING_S = 15

Feed = Callable[[bytes], bytes]

_is_padding = re.compile(rb"(?:\s|:[^\n]*+){0,1000}+").fullmatch
_begins_well = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:[{\[:]|data|event|id|retry|[a-z]{0,4}\Z)").match


class Exchange:
    """Nothing reaches the client before `deliver`, so until then the request can still go elsewhere."""

    _claim: Claim | None = None

    def __init__(self, call: Call, upstream: Upstream, outcome: Outcome) -> None:
        self.call, self.upstream, self.outcome = call, upstream, outcome
        self.reply: ClientResponse | None = None
        self.reader: Reader | None = None
        self._feed: Feed = bytes
        self._headers: CIMultiDict[str] = CIMultiDict()
        self._first = self._came = b""  # as the client gets them, and as the upstream sent them

    async def send(
        self, body: bytes | StreamReader | None, request_headers: CIMultiDict[str], **options: object
    ) -> None:
        """Send the request, and wait for the first bytes of a reply or for the whole of an error."""
        call, outcome = self.call, self.outcome
        large = body is not None and (isinstance(body, StreamReader) or len(body) > LARGE_BYTES)
        try:
            reply = await call.services.session.request(
                call.http.method,
                call.url_at(self.upstream),
                data=LargeBody(body, call.services.config.server.timeout_s) if large and body else body,
                headers=request_headers,
                allow_redirects=False,
                proxy=self.upstream.proxy,
                **options,  # type: ignore[arg-type]
            )
            self.reply = reply
            if reply.content.is_eof():
                self._first = reply.content.read_nowait()
            else:
                await self._begin_reading(reply)
        except NETWORK_ERRORS as error:
            self.close()
            self.reply, outcome.result, outcome.error = None, "failed", cause_of(error)
            return
        self._headers = headers.for_client(reply.headers, self.upstream, call.id)
        outcome.status = reply.status
        if reply.status >= 400:
            outcome.error_status = reply.status
            outcome.retry_after_s = retry_after_s(reply.headers, call.services.clock())

    async def _begin_reading(self, reply: ClientResponse) -> None:
        if reply.status >= 400:
            with suppress(TimeoutError):  # the status is enough to go elsewhere
                async with asyncio.timeout(ERROR_BODY_S):
                    await self._read_while(reply, lambda _: True)
            return
        self._first = await reply.content.readany()
        if 0 < (reply.content_length or 0) <= WHOLE_BYTES:  # so that a cut one can still go elsewhere
            await self._read_while(reply, lambda _: True)
        elif self.upstream.host:
            # A router answers 200 and pads before its host has answered, and our pin has ended its fallback.
            with suppress(TimeoutError):
                async with asyncio.timeout(PADDING_S):
                    await self._read_while(reply, _is_padding)

    async def _read_while(self, reply: ClientResponse, goes_on: Callable[[bytes], object]) -> None:
        while not reply.content.at_eof() and len(self._first) < WHOLE_BYTES and goes_on(self._first):
            self._first += await reply.content.readany()

    @property
    def streams_events(self) -> bool:
        return "event-stream" in self._headers.get("Content-Type", "")

    def read_with(self, reader: Reader, *, rewrites: bool = False) -> None:
        """Show the reply to a reader. One that `rewrites` decides what the client gets."""
        assert self.reply
        self.reader, self._feed, whole = reader, reader.feed, self.reply.content.at_eof()
        coding = self._headers.get("Content-Encoding", "").lower()
        if (coding or not whole) and not self.streams_events:
            self._claim = Claim(self.call.services.config.server.in_flight_mb)
            self._feed = _while_there_is_room(self._feed, self._claim)
        if coding in CODINGS:
            self._feed = _decompressing(self._feed, Expander(coding), rewrites)
        if rewrites:
            self._headers.popall("Content-Length", None)
            self._headers.popall("Content-Encoding", None)
        self._came = self._first
        try:
            self._first = self._feed(self._first)
        except ClientPayloadError:
            self.close()
            self.reply, self.outcome.result = None, "failed"
            self.outcome.error, self.outcome.error_status = "garbled", 502
        if whole:
            self._first += self._finish()

    def check_for_junk(self) -> None:
        """A 200 that is neither JSON nor events, such as a proxy's page, is a failure of the host."""
        reply, outcome, came = self.reply, self.outcome, self._came
        if not reply or reply.status != 200 or outcome.error_status or "Content-Encoding" in reply.headers:
            return
        broken = reply.content.at_eof() and not (came.rstrip().endswith((b"}", b"]")) or b"data:" in came)
        if broken or not _begins_well(came):
            outcome.error, outcome.error_status = "garbled", 502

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
        if self._claim:
            self._claim.release()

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


def _while_there_is_room(show: Feed, claim: Claim) -> Feed:
    """A reader holds a whole reply until it ends. Without room for that, we only lose the usage."""
    has_room = True

    def feed(chunk: bytes) -> bytes:
        nonlocal has_room
        try:
            if has_room:
                claim.grow(len(chunk))
                show(chunk)
        except Refusal:
            has_room = False
        return chunk

    return feed


def _decompressing(show: Feed, expander: Expander, rewrites: bool) -> Feed:
    readable = True

    def feed(chunk: bytes) -> bytes:
        nonlocal readable
        try:
            passed = list(map(show, expander.parts(chunk))) if readable else []
        except BadEncodingError:
            if rewrites:
                raise ClientPayloadError from None
            readable = False  # the client's to judge; we only lose the usage
        return b"".join(passed) if rewrites else chunk

    return feed
