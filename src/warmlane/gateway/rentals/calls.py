"""Calls to a host's API for cache objects."""

from typing import Any
from urllib.parse import quote

import msgspec
from aiohttp import ClientSession, ClientTimeout

from warmlane.core.lease import Lease
from warmlane.gateway.headers import own_credentials
from warmlane.gateway.upstreams import Upstream, address
from warmlane.net.client import NETWORK_ERRORS
from warmlane.wire.cache_objects import APIS, CacheObject, Operation

TIMEOUT_S = 120  # creating an object reads all of a video
GONE = (400, 403, 404)  # Gemini answers 403 for an object that no longer exists, and Vertex 400
MAX_PAGES = 100


class Answer(msgspec.Struct):
    status: int | None  # None: the call may or may not have taken effect
    body: bytes = b""

    @property
    def json(self) -> dict[str, Any]:
        try:
            return msgspec.json.decode(self.body, type=dict) if self.status == 200 else {}
        except ValueError:
            return {}


class ObjectCalls:
    def __init__(self, session: ClientSession, upstream: Upstream, lease: Lease) -> None:
        self._session, self._upstream, self._lease = session, upstream, lease
        self._api = APIS[lease.api]

    async def create(self, content: bytes, ttl_s: int) -> Answer:
        return await self._call(self._api.create(self._lease, content, ttl_s, self._upstream.kms_key))

    async def look(self) -> CacheObject | None:
        return self._api.read((await self._call(("GET", self._api.path_of(self._lease), "", None))).json)

    async def extend(self, ttl_s: int) -> bool:
        return (await self._call(self._api.extend(self._lease, ttl_s))).status == 200

    async def delete(self) -> bool:
        """True if the object is gone."""
        return (await self._call(("DELETE", self._api.path_of(self._lease), "", None))).status in (200, *GONE)

    async def find(self) -> list[CacheObject] | None:
        """The objects that carry the lease's label, or None if the list could not be read."""
        found, query = [], ""
        for _ in range(MAX_PAGES):
            answer = await self._call(("GET", f"{self._lease.root}/{self._api.collection}", query, None))
            if answer.status != 200:
                break
            page, token = self._api.listed(answer.json)
            found += [each for each in page if each.label == self._lease.label]
            if not token:
                return found
            query = f"pageToken={quote(token, safe='')}"
        return None

    async def _call(self, operation: Operation) -> Answer:
        method, path, query, body = operation
        headers = own_credentials(self._upstream, self._lease.format) | {"Content-Type": "application/json"}
        try:
            async with self._session.request(
                method,
                address(self._upstream, path, query),
                data=body,
                headers=headers,
                proxy=self._upstream.proxy,
                allow_redirects=False,
                timeout=ClientTimeout(TIMEOUT_S),
            ) as reply:
                return Answer(reply.status, await reply.read())
        except NETWORK_ERRORS:
            return Answer(None)
