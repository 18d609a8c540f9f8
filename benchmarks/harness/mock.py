"""Upstreams that answer at once in every wire format, all in one process."""

import asyncio
import re
import sys
import time
import uuid
from contextlib import contextmanager

import msgspec
import uvloop
from aiohttp import web

from benchmarks.harness import replies
from tests.support.processes import HOST, free_port, running

MODEL = "qwen3-32b"
CHUNK_GAP_S = 0.010
BYTES_PER_TOKEN = 4
REF = re.compile(rb"ref-(\w+)-(\d+)")


class Settings(msgspec.Struct):
    model: str = ""
    stream: bool = False
    stream_options: dict | None = None


class Upstream:
    def __init__(self, number):
        self.number = number
        self.latest = {}  # conversation -> (turn, tokens), for plausible cache counts

    def reply(self, body, model, with_usage):
        ref = REF.match(body, body.rfind(b"ref-"))
        conversation, turn, tokens = ref[1], int(ref[2]), len(body) // BYTES_PER_TOKEN
        earlier_turn, earlier_tokens = self.latest.get(conversation, (turn, 0))
        self.latest[conversation] = turn, tokens
        # A turn that is not later than the last is the next gateway starting on the same workload.
        cached = min(earlier_tokens, tokens - 1) if earlier_turn < turn else 0
        signature = f" {ref[0].decode()} from upstream {self.number}"
        return replies.Reply(uuid.uuid4().hex, model, signature, tokens, cached, with_usage)

    def handler(self, format):
        async def handle(request):
            body = await request.read()
            settings = msgspec.json.decode(body, type=Settings)
            with_usage = bool((settings.stream_options or {}).get("include_usage"))
            reply = self.reply(body, request.match_info.get("model", settings.model), with_usage)
            if not (settings.stream or request.match_info.get("action") == "streamGenerateContent"):
                return web.Response(
                    body=msgspec.json.encode(format.whole(reply)), content_type="application/json"
                )
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            started = time.monotonic()
            for number, event in enumerate(format.stream(reply)):
                await asyncio.sleep(started + number * CHUNK_GAP_S - time.monotonic())
                await response.write(event)
            return response

        return handle

    def app(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/v1/chat/completions", self.handler(replies.Chat()))
        app.router.add_post("/v1/completions", self.handler(replies.Completions()))
        app.router.add_post("/v1/responses", self.handler(replies.Responses()))
        app.router.add_post("/v1/messages", self.handler(replies.Messages()))
        app.router.add_post("/v1beta/models/{model}:{action}", self.handler(replies.Gemini()))
        for path in ("/health", "/v1/models", "/server_info", "/model_info"):
            app.router.add_get(path, describe)
        return app


async def describe(request):
    """One answer that satisfies everything that the routers ask a new worker."""
    models = [{"id": MODEL, "object": "model", "owned_by": "vllm"}]
    return web.json_response(
        {"object": "list", "data": models, "model_path": MODEL, "served_model_name": MODEL}
    )


async def serve(ports):
    for number, port in enumerate(ports):
        runner = web.AppRunner(Upstream(number).app(), access_log=None)
        await runner.setup()
        await web.TCPSite(runner, HOST, port).start()
    await asyncio.Event().wait()


@contextmanager
def upstreams(count):
    """The URLs of mock upstreams, which run for the length of the block."""
    ports = set()
    while len(ports) < count:
        ports.add(free_port())
    ports = sorted(ports)
    with running([sys.executable, "-m", __name__, *ports], ports[-1], "/health"):
        yield [f"http://{HOST}:{port}" for port in ports]


if __name__ == "__main__":
    uvloop.run(serve([int(port) for port in sys.argv[1:]]))
