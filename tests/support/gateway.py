"""A real gateway in this process, and scripted upstreams to put behind it."""

import asyncio
import json
import random
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from multidict import CIMultiDictProxy

CHAT = "/v1/chat/completions"
USAGE = {"prompt_tokens": 10, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 0}}


@dataclass
class Message:
    """A request or a reply, as it was on the wire."""

    headers: CIMultiDictProxy
    body: bytes
    status: int = 0
    method: str = ""
    path: str = ""

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def upstream(self):
        return self.headers["x-warmlane-upstream"]


@dataclass
class Scripted:
    """An upstream that plays the handlers in `script`, then `usual`, or else answers like a chat host."""

    url: str = ""
    script: list = field(default_factory=list)
    seen: list = field(default_factory=list)
    usual: object = None

    async def handle(self, request):
        body = await request.content.read()
        self.seen.append(Message(request.headers, body, method=request.method, path=request.raw_path))
        return await (self.script.pop(0) if self.script else self.usual or answer({"usage": USAGE}))(request)


def answer(body, status=200, headers=None):
    async def handler(request):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return web.Response(
            status=status, body=data, headers={"Content-Type": "application/json"} | (headers or {})
        )

    return handler


def stream(*chunks, headers=None, status=200, then=None):
    """Sends each chunk on its own. An event in place of a chunk is waited for."""

    async def handler(request):
        response = web.StreamResponse(
            status=status, headers={"Content-Type": "text/event-stream"} | (headers or {})
        )
        await response.prepare(request)
        for chunk in chunks:
            await (chunk.wait() if isinstance(chunk, asyncio.Event) else response.write(chunk))
            for _ in range(4):
                await asyncio.sleep(0)
        return await then(request) if then else response

    return handler


async def hang_up(request):
    request.transport.close()
    return web.Response()


class Client:
    def __init__(self, gateway, session, stop):
        self.url, self.services, self.session, self.stop = gateway.url, gateway.services, session, stop
        self.gateway = gateway

    async def send(self, method, path, body=None, headers=None):
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        headers = ({"Content-Type": "application/json"} if data else {}) | (headers or {})
        url = aiohttp.client.URL(self.url + path, encoded=True)
        async with self.session.request(
            method, url, data=data, headers=headers, allow_redirects=False
        ) as reply:
            return Message(reply.headers, await reply.read(), reply.status)

    async def post(self, body, path=CHAT, headers=None):
        return await self.send("POST", path, body, headers)

    async def rows(self):
        """The ledger, once the attempts under way have settled."""
        await until(lambda: not any(load.in_flight for load in self.services.dispatcher.loads.values()))
        self.services.explanations.drain()
        self.services.ledger.flush()
        with self.services.ledger.transaction() as database:
            return [
                dict(row) for row in database.exec_driver_sql("SELECT * FROM attempts ORDER BY id").mappings()
            ]


async def until(condition, timeout_s=30):
    async with asyncio.timeout(timeout_s):
        while not condition():
            await asyncio.sleep(0.005)


def chat(*texts, system=None, model="m", **fields):
    messages = [{"role": "system", "content": system}] if system else []
    messages += [
        {"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts or ["hi"])
    ]
    return {"model": model, "messages": messages, **fields}


def pool(provider, hosts, extra=""):
    urls = json.dumps([getattr(host, "url", host) for host in hosts])
    return f'[upstreams.{provider}]\nprovider = "{provider}"\nurls = {urls}\n{extra}\n'


def words(tokens, seed=0):
    """Text of about that many tokens, at four bytes each."""
    return random.Random(seed).randbytes(tokens * 4 // 3 + 1).hex(" ")[: tokens * 4]
