"""aiohttp's connections, mended for hosts that break the protocol."""

import asyncio
import ssl
from functools import partial

from aiohttp import ClientPayloadError, ClientRequest, ClientTimeout, TCPConnector
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.tracing import Trace


class _Protocol(ResponseHandler):
    def connection_lost(self, exc: BaseException | None) -> None:
        """After a malformed chunk aiohttp closes the socket and ends its timeout, but wakes no reader."""
        body = self._payload if self.exception() else None
        super().connection_lost(exc)
        if body is not None and not body.is_eof() and not body.exception():
            body.set_exception(ClientPayloadError())


class Connector(TCPConnector):
    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=30, ssl=ssl.create_default_context())
        protocol: type[ResponseHandler] = _Protocol
        self._factory = partial(protocol, loop=asyncio.get_running_loop())

    async def connect(self, req: ClientRequest, traces: list[Trace], timeout: ClientTimeout) -> Connection:
        """aiohttp would take a reply that came on an idle connection for the answer to the next request."""
        while (connection := await super().connect(req, traces, timeout)).protocol:  # true if any is queued
            connection.close()
        return connection
