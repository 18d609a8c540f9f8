"""Receiving bodies within limits, and seeing through their compression."""

import asyncio
from collections.abc import Callable
from functools import lru_cache

from aiohttp import web
from aiohttp.compression_utils import (
    BrotliDecompressor,
    DecompressionBaseHandler,
    ZLibDecompressor,
    ZSTDDecompressor,
)

from warmlane.gateway.refusal import Refusal

MAX_BODY_BYTES = 64 * 2**20  # as sent, and again once decompressed

CODINGS: dict[str, Callable[[], DecompressionBaseHandler]] = {
    "gzip": lambda: ZLibDecompressor("gzip"),
    "deflate": lambda: ZLibDecompressor("deflate"),
    "br": BrotliDecompressor,
    "zstd": ZSTDDecompressor,
}


async def receive(request: web.BaseRequest) -> bytes:
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise _too_large("")
    await welcome(request)
    content, chunks, size = request.content, [], 0
    while not content.at_eof():
        chunks.append((await content.readchunk())[0])  # as they arrived, so that they are copied once
        if (size := size + len(chunks[-1])) > MAX_BODY_BYTES:
            raise _too_large("")
    return b"".join(chunks)


async def welcome(request: web.BaseRequest) -> None:
    """curl waits to be asked for a large body."""
    if "Expect" in request.headers and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def decoded(request: web.BaseRequest, body: bytes) -> bytes:
    coding = request.headers.get("Content-Encoding", "identity").strip().lower()
    if coding in ("identity", ""):
        return body
    if coding not in CODINGS:
        known = ", ".join(CODINGS)
        raise Refusal(415, "unknown_encoding", f"Content-Encoding `{coding[:40]}` is not one of {known}.")
    try:
        plain = await asyncio.to_thread(CODINGS[coding]().decompress_sync, body, MAX_BODY_BYTES + 1)
    except Exception:  # each library has an error of its own
        raise Refusal(400, "bad_encoding", f"The request body is not valid {coding} data.") from None
    if len(plain) > MAX_BODY_BYTES:
        raise _too_large(" once decompressed")
    return plain


@lru_cache(maxsize=64)
def readable_codings(accept_encoding: str) -> str:
    """What the client accepts, less what we could not read usage from."""
    offers = accept_encoding.split(",")
    kept = [offer for offer in offers if offer.partition(";")[0].strip().lower() in (*CODINGS, "identity")]
    return ",".join(kept).strip() or "identity"


def _too_large(when: str) -> Refusal:
    return Refusal(413, "request_too_large", f"The request body is over {MAX_BODY_BYTES >> 20} MB{when}.")
