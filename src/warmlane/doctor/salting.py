"""Probes with a salt, where the gateway puts a tenant's."""

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, ClientSession, DummyCookieJar, Payload
from msgspec import json


def salted(session: ClientSession, field: str | None, salt: str) -> ClientSession:
    """A session on the same connections, which adds the field to each JSON body."""

    async def add(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        if field and isinstance(request.body, Payload):
            await request.update_body(json.encode(json.decode(await request.body.as_bytes()) | {field: salt}))
        return await send(request)

    return ClientSession(
        connector=session.connector,
        connector_owner=False,
        cookie_jar=DummyCookieJar(),
        auto_decompress=False,
        timeout=session.timeout,
        middlewares=[add],
    )
