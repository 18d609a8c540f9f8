"""Fetching an engine's own pages, which may be of any shape."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec
from aiohttp import ClientSession
from yarl import URL

from warmlane.engines.series import Series
from warmlane.wire.values import MAX_TOKENS

TIMEOUT_S = 1.5
MAX_BYTES = 8 * 1024 * 1024


class NotReady(Exception):
    """The server answers, but cannot serve."""


@dataclass(frozen=True)
class Page:
    """One that is switched off, forbidden, moved or endless has no body."""

    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)

    def json(self) -> object:
        try:
            return msgspec.json.decode(self.body)
        except (ValueError, RecursionError):
            return None

    def series(self) -> Series:
        return Series(self.body)


@dataclass(frozen=True)
class Pages:
    session: ClientSession
    root_url: str
    headers: Mapping[str, str] = field(repr=False)
    proxy: URL | None
    timeout_s: float = TIMEOUT_S

    async def get(self, path: str) -> Page:
        url, headers = self.root_url + path, {**self.headers, "Accept-Encoding": "identity"}
        async with (
            asyncio.timeout(self.timeout_s),
            self.session.get(url, headers=headers, proxy=self.proxy, allow_redirects=False) as reply,
        ):
            body = bytearray()
            async for chunk in reply.content.iter_any():
                body += chunk
                if len(body) > MAX_BYTES:
                    return Page()
        if reply.status >= 500 and reply.status != 501:  # 501 is llama.cpp's "switched off"
            raise NotReady
        return Page(bytes(body), reply.headers) if reply.status == 200 else Page()


def size(value: object) -> int | None:
    """A positive whole number, from JSON or from a label."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 19:
        value = int(value)
    return value if type(value) is int and 0 < value < MAX_TOKENS else None
