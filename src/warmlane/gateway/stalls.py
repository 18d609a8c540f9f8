"""Drops a client that stops sending its body or reading its reply, which frees its upstream.

A connection is looked at now and then, so that neither a request nor a chunk needs a timer.
"""

import asyncio
from contextlib import suppress

from aiohttp import web

MAX_PERIOD_S = 2


class _Watch:
    def __init__(self, transport: asyncio.Transport, http: web.BaseRequest, timeout_s: float) -> None:
        self.http, self._transport, self._timeout_s = http, transport, timeout_s
        self._period_s = min(MAX_PERIOD_S, timeout_s / 4)
        self._progress, self._still_s = (0, 0, 0), 0.0
        self._wait()

    def _wait(self) -> None:
        asyncio.get_running_loop().call_later(self._period_s, self._look)

    def _look(self) -> None:
        transport, content = self._transport, self.http.content
        # Closing waits for the client to read what is buffered, so even that may stall.
        unread = transport.get_write_buffer_size()
        if (transport.is_closing() and not unread) or self._has_stalled(
            unread > 0 or (not content.is_eof() and transport.is_reading()),
            (content.total_bytes, self.http.writer.output_size, unread),
        ):
            del _watches[transport]
            transport.abort()
        else:
            self._wait()

    def _has_stalled(self, clients_turn: bool, progress: tuple[int, int, int]) -> bool:
        self._still_s = self._still_s + self._period_s if clients_turn and progress == self._progress else 0
        self._progress = progress
        return self._still_s >= self._timeout_s


_watches: dict[asyncio.Transport | None, _Watch] = {}


def watch(http: web.BaseRequest, timeout_s: float) -> None:
    if known := _watches.get(transport := http.transport):
        known.http = http
    elif transport:
        _watches[transport] = _Watch(transport, http, timeout_s)


async def uploads_ended(timeout_s: float) -> None:
    """Wait for a moment at which no request's body is arriving."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            while any(each.http.transport and not each.http.content.is_eof() for each in _watches.values()):
                await asyncio.sleep(0.01)
