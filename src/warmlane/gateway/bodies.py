"""Receiving bodies within limits."""

import asyncio

from aiohttp import web

from warmlane.gateway import codings
from warmlane.gateway.codings import CODINGS, SLICE_BYTES, STEP_BYTES
from warmlane.gateway.memory import Claim
from warmlane.gateway.refusal import Refusal

MAX_BODY_BYTES = 64 * 2**20  # as sent, and again once decompressed
COPIES = 2  # a body, and what is sent in its place
DECODERS = 32  # each holds a window of several MB, and is counted as one such part of the limit


async def receive(request: web.BaseRequest, claim: Claim) -> bytes:
    content = request.content
    if content.is_eof():
        claim.grow(COPIES * content.total_bytes)
        return content.read_nowait()
    if (promised := request.content_length or 0) > MAX_BODY_BYTES:
        raise _too_large()
    claim.check(COPIES * promised)
    welcome(request)
    chunks: list[bytes] = []
    size = 0
    while not content.at_eof():
        chunk = (await content.readchunk())[0]  # as they arrived, so that they are copied once
        if (size := size + len(chunk)) > MAX_BODY_BYTES:
            raise _too_large()
        claim.grow(COPIES * len(chunk))
        if promised - size > STEP_BYTES:  # of several that cannot all fit, some give way early
            claim.check(COPIES * (promised - size))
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
    window, parts, size, work = Claim(claim.limit >> 20), [], 0, 0
    try:
        for part in codings.Expander(coding).parts(body):
            if (size := size + len(part)) > MAX_BODY_BYTES:
                raise _too_large(" once decompressed")
            claim.grow(COPIES * len(part))
            parts.append(part)
            if (work := work + max(len(part), SLICE_BYTES)) >= STEP_BYTES:
                window.grow(claim.limit // DECODERS - window.size)
                work = 0
                await asyncio.sleep(0)
    except codings.OverCompressedError:
        why = f"The request body is over {codings.MAX_EXPANSION} times its size once decompressed."
        raise Refusal(413, "request_too_large", why) from None
    except codings.BadEncodingError:
        raise Refusal(400, "bad_encoding", f"The request body is not valid {coding} data.") from None
    finally:
        window.release()
    return b"".join(parts)


def _too_large(when: str = "") -> Refusal:
    return Refusal(413, "request_too_large", f"The request body is over {MAX_BODY_BYTES >> 20} MB{when}.")
