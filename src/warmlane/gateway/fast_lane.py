"""Passes a stream's chunks from socket to socket, without waking a task for each.

A long reply costs more CPU than a large prompt, nearly all of it in scheduling. While the relaying task
has nothing to do, a read that is exactly one HTTP chunk is written straight to the client. aiohttp's
parser never sees it, and is at a chunk boundary before and after. Everything else takes the usual way.
"""

import asyncio
from collections.abc import Callable
from typing import cast

from aiohttp import ClientResponse, StreamReader

MAX_BUFFERED_BYTES = 32 * 1024  # beyond this the task takes over, and waits for the client
USUAL_WAY_EVERY_S = 0.5  # so that aiohttp's read timeout sees that the stream is alive


class FastLane(asyncio.Protocol):
    def __init__(
        self, reply: ClientResponse, client: asyncio.Transport, feed: Callable[[bytes], bytes]
    ) -> None:
        assert reply.connection and reply.connection.transport
        self._upstream = reply.connection.transport
        self._parser = cast(asyncio.Protocol, self._upstream.get_protocol())
        self._content: StreamReader = reply.content
        self._client, self._feed = client, feed
        self._now = asyncio.get_running_loop().time
        self._at_boundary = False
        self._open_until = self._idle_until = 0.0
        self._upstream.set_protocol(self)

    async def read(self) -> bytes:
        """The next bytes that did not take the lane."""
        if data := self._content.read_nowait():
            return data
        self._open_until = self._idle_until if self._at_boundary else 0
        try:
            return await self._content.readany()
        finally:
            self._open_until = 0

    def data_received(self, data: bytes) -> None:
        if self._now() < self._open_until:
            payload, client = data[data.find(b"\n") + 1 : -2], self._client
            whole_chunk = payload and data == b"%x\r\n%b\r\n" % (len(payload), payload)
            if (
                whole_chunk
                and not client.is_closing()
                and client.get_write_buffer_size() < MAX_BUFFERED_BYTES
            ):
                if (passed := self._feed(payload)) is payload:
                    client.write(data)
                elif passed:
                    client.write(b"%x\r\n%b\r\n" % (len(passed), passed))
                return
        self._open_until, self._idle_until = 0, self._now() + USUAL_WAY_EVERY_S
        self._at_boundary = data.endswith((b"\n\n\r\n", b"\r\n\r\n\r\n"))
        self._parser.data_received(data)
        if self._content.is_eof() and not self._upstream.is_closing():
            self._upstream.set_protocol(self._parser)  # the connection is back in the pool

    def eof_received(self) -> bool | None:
        return self._parser.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._parser.connection_lost(exc)

    def pause_writing(self) -> None:
        self._parser.pause_writing()

    def resume_writing(self) -> None:
        self._parser.resume_writing()
