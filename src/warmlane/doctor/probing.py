"""Sending cold and warm probes until one shows a hit."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from random import Random

from aiohttp import ClientSession

from warmlane.audit.client import Client, Failure
from warmlane.audit.subject import Subject
from warmlane.audit.text import Conversation
from warmlane.doctor.evidence import Evidence, Pair, Probe

ENGINE_TOKENS = (600, 1200, 1800)  # all within the smallest usual context, 2,048
LARGE_BLOCK_TOKENS = 4700  # hybrid models cache in blocks of a thousand tokens and more
WARM_UP_S = 5


class _Stopped(Exception):
    pass


@dataclass
class Prober:
    session: ClientSession
    subject: Subject
    counter: Callable[[], Awaitable[int | None]]  # of the tokens that the engine has prefilled
    evidence: Evidence = field(default_factory=Evidence)
    _random: Random = field(default_factory=Random)

    @property
    def salt_field(self) -> str | None:
        endpoint = self.subject.provider.endpoint(self.subject.style.format)
        return None if self.evidence.salt_refused else endpoint.salt_field

    async def run(self, sizes: Sequence[int]) -> Evidence:
        try:
            for tokens in sizes:
                if await self._hits(tokens):
                    return self.evidence
            if self.subject.provider.self_hosted and self.evidence.pairs[-1].missed:
                await self._hits(LARGE_BLOCK_TOKENS)
        except _Stopped:
            pass
        return self.evidence

    async def _hits(self, tokens: int) -> bool:
        salt, first = secrets.token_hex(32), Conversation.fresh(tokens, self._random)
        cold = await self._send(first, salt)
        if self.subject.contract.readable == "later":
            await asyncio.sleep(WARM_UP_S)
        second = first.continued(self._random)
        self.evidence.pairs.append(pair := Pair(cold, await self._send(second, salt)))
        if pair.basis and self.salt_field:
            self.evidence.stranger = await self._send(second.continued(self._random), secrets.token_hex(32))
        return pair.basis is not None

    async def _send(self, conversation: Conversation, salt: str) -> Probe:
        subject, before = self.subject, await self.counter()
        self.evidence.requests += 1
        client = Client(self.session, subject, time.perf_counter)
        salted = {self.salt_field: salt} if self.salt_field else {}
        reply = await client.send(subject.style, conversation, subject.key, **salted)
        if isinstance(reply, Failure):
            self._adapt(reply)
            return await self._send(conversation, salt)
        after, usage = await self.counter(), reply.usage
        counts = subject.provider.reporting(subject.style.format).reads != "never"
        return Probe(
            tokens=usage.input_tokens or conversation.tokens,
            ttft_s=reply.ttft_s,
            read_tokens=usage.read_tokens if counts else None,
            computed_tokens=None if before is None or after is None or after < before else after - before,
        )

    def _adapt(self, failure: Failure) -> None:
        """Leave out what the host objects to, or else stop."""
        objects = failure.status in (400, 422) and not self.evidence.pairs
        if objects and self.salt_field and self.salt_field in failure.what:
            self.evidence.salt_refused = True
        elif objects and (style := self.subject.style.relaxed(failure.what)):
            self.subject = replace(self.subject, style=style)
        else:
            self.evidence.failure = failure
            raise _Stopped
