"""Send requests and check every reply, so that a gateway cannot look fast by failing."""

import asyncio
import re

import aiohttp

from benchmarks.harness.replies import CHUNK_TEXT, CHUNKS, OUTPUT_TOKENS

HEADERS = {"Content-Type": "application/json", "anthropic-version": "2023-06-01"}
USAGE = re.compile(rb'"(?:completion_tokens|output_tokens|candidatesTokenCount)": ?%d\b' % OUTPUT_TOKENS)
SIGNATURE = re.compile(rb"(ref-\w+-\d+) from upstream (\d+)")


class BadReply(Exception):
    pass


class NotServed(BadReply):
    """The gateway has no route for this format."""


def session():
    timeout = aiohttp.ClientTimeout(total=120)
    return aiohttp.ClientSession(headers=HEADERS, timeout=timeout, connector=aiohttp.TCPConnector(limit=0))


def check(request, status, body):
    """The number of the upstream that answered."""
    if status != 200:
        error = NotServed if status in (404, 405, 501) else BadReply
        raise error(f"HTTP {status} {body[:300].decode(errors='replace')}")
    signature = SIGNATURE.search(body)
    if not signature or signature[1].decode() != request.ref:
        raise BadReply("the reply does not answer this prompt")
    if body.count(CHUNK_TEXT.encode(), 0, signature.start()) != CHUNKS - 1:
        raise BadReply("the reply lacks some of its text")
    if request.stream and body.count(b"data:") < CHUNKS:
        raise BadReply("the reply was not streamed")
    if bool(USAGE.search(body)) != request.expects_usage:
        raise BadReply(
            "the reply lacks usage" if request.expects_usage else "the reply has unasked-for usage"
        )
    return int(signature[2])


async def send(session, gateway, request):
    model = gateway.model(request.format)
    url, headers = gateway.url + request.path(model), {"Authorization": f"Bearer {gateway.key}"}
    try:
        async with session.post(url, data=request.body(model), headers=headers) as response:
            return check(request, response.status, await response.read())
    except (aiohttp.ClientError, TimeoutError) as error:
        raise BadReply(repr(error)) from error


async def send_all(session, gateway, clients):
    """Run the clients at once, each sending its requests in order."""

    async def run(requests):
        for request in requests:
            await send(session, gateway, request)

    # Let every client finish, so that none spills into the next measurement.
    for error in await asyncio.gather(*map(run, clients), return_exceptions=True):
        if error:
            raise error
