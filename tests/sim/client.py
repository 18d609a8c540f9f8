"""A bare HTTP client of a simulated host, and builders of request bodies."""

import json
from dataclasses import dataclass

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GENERATE = "/v1beta/models/gemini-2.5-flash:generateContent"


@dataclass
class Got:
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def events(self):
        return [json.loads(line[6:]) for line in self.text.splitlines() if line.startswith("data: {")]

    @property
    def error(self):
        return self.json["error"]


@dataclass
class Client:
    site: object
    url: str
    session: object

    async def send(self, method, path, body=None, **options):
        async with self.session.request(method, self.url + path, json=body, **options) as response:
            return Got(response.status, response.headers, await response.text())

    async def post(self, path, body=None, **options):
        return await self.send("POST", path, body, **options)

    async def use(self, path, body, **options):
        """The tokens that a request truly read and wrote."""
        got = await self.post(path, body, **options)
        assert got.status == 200, got.text
        usage = self.site.calls[-1].usage
        return usage.read, usage.written

    async def refusal(self, path, body, status=400, **options):
        got = await self.post(path, body, **options)
        assert got.status == status, got.text
        return got.error["message"]


def words(tokens, letter="a"):
    return letter * 4 * tokens


def block(tokens, letter="a", ttl=None):
    marker = {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}
    return {"type": "text", "text": words(tokens, letter), **marker}


def user(*content):
    return {"role": "user", "content": content[0] if isinstance(content[0], str) else list(content)}


def assistant(*content):
    return user(*content) | {"role": "assistant"}


def chat(*messages, **fields):
    return {"model": "m", "messages": list(messages), **fields}


def message(*messages, **fields):
    return chat(*messages, **{"max_tokens": 100} | fields)
