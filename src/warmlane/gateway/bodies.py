"""Receiving bodies within limits, and seeing through their compression."""

import asyncio
from collections.abc import Callable, Iterator
from functools import lru_cache

from aiohttp import web
from aiohttp.compression_utils import (
    BrotliDecompressor,
    DecompressionBaseHandler,
    ZLibDecompressor,
    ZSTDDecompressor,
)

from warmlane.gateway.memory import Claim
from warmlane.gateway.refusal import Refusal

MAX_BODY_BYTES = 64 * 2**20  # as sent, and again once decompressed
MAX_EXPANSION = 100  # prompts shrink about fivefold
ANY_EXPANSION_BYTES = 8 * 2**20
COPIES = 2  # a body, and what is sent in its place
STEP_BYTES = 2**20  # decompressed before other requests get a turn
SLICE_BYTES = 2**16
DECODERS = 32  # each holds a window of several MB, and is counted as this share of the limit

CODINGS: dict[str, Callable[[], DecompressionBaseHandler]] = {
    "gzip": lambda: ZLibDecompressor("gzip"),
    "deflate": lambda: ZLibDecompressor("deflate"),
    "br": BrotliDecompressor,
    "zstd": ZSTDDecompressor,
}


class BadEncodingError(Exception):
    pass


async def receive(request: web.BaseRequest, claim: Claim) -> bytes:
    content = request.content
    if content.is_eof():
        claim.grow(COPIES * content.total_bytes)
        return content.read_nowait()
    if (promised := request.content_length or 0) > MAX_BODY_BYTES:
        raise _too_large(MAX_BODY_BYTES, "")
    claim.check(COPIES * promised)
    welcome(request)
    chunks: list[bytes] = []
    size = 0
    while not content.at_eof():
        chunk = (await content.readchunk())[0]  # as they arrived, so that they are copied once
        if (size := size + len(chunk)) > MAX_BODY_BYTES:
            raise _too_large(MAX_BODY_BYTES, "")
        claim.grow(COPIES * len(chunk))
        if chunks and len(chunk) + len(chunks[-1]) < 1024:  # or their overhead would dwarf what is counted
            chunks[-1] += chunk
        else:
            chunks.append(chunk)
    return b"".join(chunks)


def welcome(request: web.BaseRequest) -> None:
    """curl waits to be asked for a large body."""
    if "Expect" in request.headers and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def decoded(request: web.BaseRequest, body: bytes, claim: Claim) -> bytes:
    """It works in steps on the loop: threads would each reserve an arena, and could not be cut short."""
    coding = request.headers.get("Content-Encoding", "identity").strip().lower()
    if coding in ("identity", ""):
        return body
    if coding not in CODINGS:
        known = ", ".join(CODINGS)
        raise Refusal(415, "unknown_encoding", f"Content-Encoding `{coding[:40]}` is not one of {known}.")
    limit = min(MAX_BODY_BYTES, max(ANY_EXPANSION_BYTES, MAX_EXPANSION * len(body)))
    window, parts, size, work = Claim(claim.limit >> 20), [], 0, 0
    try:
        for part in expanded(CODINGS[coding](), body):
            if (size := size + len(part)) > limit:
                ratio = f", and over {MAX_EXPANSION} times its size" if limit < MAX_BODY_BYTES else ""
                raise _too_large(limit, f" once decompressed{ratio}")
            claim.grow(COPIES * len(part))
            parts.append(part)
            if (work := work + max(len(part), SLICE_BYTES // 4)) >= STEP_BYTES:
                window.grow(claim.limit // DECODERS - window.size)
                work = 0
                await asyncio.sleep(0)
    except BadEncodingError:
        raise Refusal(400, "bad_encoding", f"The request body is not valid {coding} data.") from None
    finally:
        window.release()
    return b"".join(parts)


def expanded(decoder: DecompressionBaseHandler, data: bytes) -> Iterator[bytes]:
    """In parts of about a step at most."""
    try:
        for start in range(0, len(data), SLICE_BYTES):
            yield (part := decoder.decompress_sync(data[start : start + SLICE_BYTES], STEP_BYTES))
            while part and decoder.data_available:
                yield (part := decoder.decompress_sync(b"", STEP_BYTES))
    except Exception:  # each library has an error of its own
        raise BadEncodingError from None


@lru_cache(maxsize=64)
def readable_codings(accept_encoding: str) -> str:
    """What the client accepts, less what we could not read usage from."""
    offers = accept_encoding.split(",")
    kept = [offer for offer in offers if offer.partition(";")[0].strip().lower() in (*CODINGS, "identity")]
    return ",".join(kept).strip() or "identity"


def _too_large(limit: int, when: str) -> Refusal:
    return Refusal(413, "request_too_large", f"The request body is over {limit >> 20} MB{when}.")
