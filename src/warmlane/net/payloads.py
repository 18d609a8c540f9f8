"""Large request bodies. aiohttp starts its timeout once a body is sent, so it would wait for ever on a host
that does not read."""

import asyncio

from aiohttp import Payload, StreamReader
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import StreamWriter


class LargeBody(Payload):
    """It is written apart from the headers: aiohttp would join the two, which costs more than a write."""

    _autoclose = True

    def __init__(self, body: bytes | StreamReader, timeout_s: float) -> None:
        super().__init__(body)
        self._timeout_s = timeout_s
        if isinstance(body, bytes):
            self._size = len(body)

    async def write(self, writer: AbstractStreamWriter) -> None:
        assert isinstance(writer, StreamWriter)
        writer.send_headers()
        if isinstance(self._value, bytes):
            return await self._write(writer, self._value)
        self._consumed = True
        while chunk := await self._value.readany():
            await self._write(writer, chunk)
        return None

    async def _write(self, writer: StreamWriter, chunk: bytes) -> None:
        await writer.write(chunk, drain=False)
        if writer.protocol.writing_paused and (transport := writer.transport):
            try:
                async with asyncio.timeout(self._timeout_s):
                    await writer.drain()
            except (TimeoutError, asyncio.CancelledError):
                asyncio.get_running_loop().call_later(1, _abort_if_stuck, transport)
                raise

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("a request's body is never decoded")


def _abort_if_stuck(transport: asyncio.Transport) -> None:
    """Closing would keep the socket and the body until the host has read it. An early reply gets a moment."""
    if transport.is_closing():
        transport.abort()
