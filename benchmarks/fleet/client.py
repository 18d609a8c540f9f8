"""Send streamed requests as a patient agent would: again and again, until each is answered."""

import asyncio
import re
import time
from dataclasses import dataclass, field
from math import inf

import aiohttp

RETRY_S = 0.25  # where the gateway names no time
PROMPT_TOKENS = re.compile(rb'"prompt_tokens":\s*(\d+)')
FINISHED = re.compile(rb'"finish_reason":\s*"length"')


@dataclass
class Call:
    """A request from its first sending, over all its attempts. What has not happened is at infinity."""

    sent: float = field(default_factory=time.monotonic)
    first_token: float = inf
    finished: float = inf
    setbacks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Client:
    http: aiohttp.ClientSession
    url: str
    session_header: str | None

    async def play(self, requests, calls):
        """Be one user in a closed loop, until cancelled."""
        for request in requests:
            await asyncio.sleep(request.pause_s)
            calls.append(Call())
            await self.send(request, calls[-1])

    async def send(self, request, call):
        while True:
            try:
                setback, retry_s = await self._attempt(request, call)
            except aiohttp.ClientError as error:
                setback, retry_s = type(error).__name__, RETRY_S
            if not setback:
                call.finished = time.monotonic()
                return
            call.setbacks.append(setback)
            call.first_token = inf
            await asyncio.sleep(retry_s)

    async def _attempt(self, request, call):
        headers = {"content-type": "application/json"}
        if self.session_header:
            headers[self.session_header] = request.session_id
        url = f"{self.url}/v1/chat/completions"
        async with self.http.post(url, data=request.body, headers=headers) as response:
            if response.status != 200:
                await response.read()
                return str(response.status), retry_after_s(response.headers)
            reply = bytearray()
            async for chunk in response.content.iter_any():
                reply += chunk
                # Headers and keep-alive comments may come before any token does.
                if call.first_token == inf and b'"delta"' in reply:
                    call.first_token = time.monotonic()
        if not FINISHED.search(reply):
            return "cut short", RETRY_S
        if (usage := PROMPT_TOKENS.search(reply)) and int(usage[1]) != request.prompt_tokens:
            raise RuntimeError(f"a prompt meant to be {request.prompt_tokens} tokens was {int(usage[1])}")
        return None, 0


def retry_after_s(headers):
    """As OpenAI's SDK reads it."""
    if "retry-after-ms" in headers:
        return float(headers["retry-after-ms"]) / 1000
    return float(headers.get("retry-after", RETRY_S))
