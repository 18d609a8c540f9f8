"""Sending one probe and timing its reply."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import ClientResponse, ClientSession
from msgspec import json

from warmlane.audit.samples import Sample
from warmlane.audit.subject import Subject
from warmlane.audit.text import Conversation
from warmlane.catalog.router_hosts import RouterHost, hosts_path, read_hosts
from warmlane.core.outcome import Outcome
from warmlane.core.usage import Usage
from warmlane.net.client import CAUSES, NETWORK_ERRORS, NEVER_SENT, cause_of, proxy_for, retry_after_s
from warmlane.wire import probes
from warmlane.wire.endpoints import FORMATS
from warmlane.wire.format import Tally
from warmlane.wire.reply import StreamReader, WholeReader

TIMEOUT_S = 300
KEPT_BYTES = 64 * 1024
MAX_COMPLAINT = 300
HEADERS = {"accept-encoding": "identity", "user-agent": "warmlane-audit"}


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A probe that gave no sample."""

    what: str  # follows the host's name in a sentence; holds no key
    status: int | None = None
    transient: bool = False
    replayed: bool = False
    retry_after_s: float | None = None
    usage: Usage | None = None  # set where the host may have done the work, and billed it


@dataclass(frozen=True)
class Client:
    session: ClientSession
    subject: Subject
    timer: Callable[[], float]

    async def send(
        self, style: probes.Style, conversation: Conversation, key: str | None, **fields: str
    ) -> Sample | Failure:
        """`fields` are added to the body."""
        url = self.subject.url(probes.path(style))
        body = probes.body(style, conversation.prefix, conversation.turns)
        if fields:
            body = json.encode(json.decode(body) | fields)
        headers = HEADERS | probes.headers(style) | self.subject.credentials(key)
        proxy = proxy_for(url)
        outcome = Outcome(started_at=self.timer())
        try:
            async with (
                asyncio.timeout(TIMEOUT_S),
                self.session.post(
                    url, data=body, headers=headers, proxy=proxy, allow_redirects=False
                ) as reply,
            ):
                start, began = await self._read(reply, outcome)
        except NETWORK_ERRORS as error:
            cause, sent = cause_of(error), not isinstance(error, NEVER_SENT)
            what = "broke off its reply" if outcome.status else CAUSES[cause]
            transient, usage = cause not in ("tls", "garbled"), Usage() if sent else None
            return Failure(what=what, status=outcome.status, transient=transient, usage=usage)
        if reply.status >= 300 or outcome.error:
            return _refusal(reply, outcome, start, key)
        if probes.is_replay(reply.headers) or outcome.usage.input_tokens == 0:
            return Failure(what="replayed a stored answer", replayed=True, usage=outcome.usage)
        if not began and outcome.usage.input_tokens is None:
            return Failure(what=f"sent something that is not a {style.format} reply", usage=Usage())
        return Sample(ttft_s=max(outcome.ttft_s or 0, 1e-6), usage=outcome.usage, served_by=outcome.served_by)

    async def hosts(self) -> list[RouterHost]:
        """Those behind a router, or none if it will not say."""
        subject = self.subject
        url = subject.url(hosts_path(subject.style.model))
        headers = HEADERS | subject.credentials(subject.key)
        with suppress(*NETWORK_ERRORS):
            async with (
                asyncio.timeout(20),
                self.session.get(url, headers=headers, proxy=proxy_for(url), allow_redirects=False) as reply,
            ):
                return read_hosts(await reply.read())
        return []

    async def _read(self, reply: ClientResponse, outcome: Outcome) -> tuple[bytes, bool]:
        """Fill in the outcome. Returns the reply's first bytes, and whether they hold any output."""
        format = self.subject.style.format
        outcome.status, wire = reply.status, FORMATS[format]
        kind = StreamReader if "event-stream" in reply.content_type else WholeReader
        reader = kind(wire, Tally(outcome, self.subject.provider.reporting(format)), keeps_objects=False)
        start = b""
        async for chunk in reply.content.iter_any():
            reader.feed(chunk)
            start += chunk[: KEPT_BYTES - len(start)]
            if outcome.ttft_s is None and reader.started:
                outcome.ttft_s = self.timer() - outcome.started_at
        reader.finish()
        if outcome.ttft_s is None:  # the model's one token was hidden reasoning, or the end of its turn
            outcome.ttft_s = self.timer() - outcome.started_at
        return start, bool(wire.token.search(start)) or (kind is StreamReader and b"data:" in start)


def _refusal(reply: ClientResponse, outcome: Outcome, start: bytes, key: str | None) -> Failure:
    midway = reply.status < 300
    status = (midway and outcome.error_status) or reply.status
    words = outcome.error if midway else _without_key(probes.complaint_in(start), key)
    return Failure(
        what=f"answered {status}" + (f" ({words})" if words else ""),
        status=status,
        transient=status >= 500 or status in (200, 408, 409, 429),
        retry_after_s=outcome.retry_after_s or retry_after_s(reply.headers, time.time()),
        usage=outcome.usage if midway else None,
    )


def _without_key(text: str, key: str | None) -> str:
    """One printable line. Hosts quote keys whole or in part, so any word that shares a stretch goes."""
    width = min(6, len(key or ""))
    stretches = {key[i : i + width] for i in range(len(key) - width + 1)} if key else set()
    words = "".join(each if each.isprintable() else " " for each in text).split()[:MAX_COMPLAINT]
    safe = ["[key]" if any(stretch in word for stretch in stretches) else word for word in words]
    return " ".join(safe)[:MAX_COMPLAINT]
