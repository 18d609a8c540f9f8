"""Sending the keep-alive pings that `KeepAlive` asks for."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from aiohttp import ClientSession, ClientTimeout
from msgspec import Struct
from multidict import CIMultiDict
from xxhash import xxh3_64_intdigest
from yarl import URL

from warmlane.cluster.treasury import Bid, Treasury
from warmlane.core.attempt import Attempt
from warmlane.core.outcome import Outcome
from warmlane.core.prompt import DIGEST_BYTES
from warmlane.core.settle import own_row
from warmlane.core.spending import PING_MARGIN_S
from warmlane.gateway.call_id import new_request_id
from warmlane.gateway.faults import log_fault
from warmlane.gateway.headers import own_credentials
from warmlane.gateway.upstreams import Upstream
from warmlane.net.client import NETWORK_ERRORS, cause_of
from warmlane.state.keepalive import Job, KeepAlive
from warmlane.wire.endpoints import FORMATS
from warmlane.wire.format import Tally
from warmlane.wire.pings import ping_body, ping_url
from warmlane.wire.reply import WholeReader

TIMEOUT_S = 60
AT_ONCE = 8  # for each upstream: pings wait their turn, so that they cannot crowd out real traffic


class Sent(Struct):
    """A request as it left. It stays in memory only."""

    upstream: Upstream
    url: URL
    headers: CIMultiDict[str]
    body: bytes


class Pings:
    def __init__(
        self,
        schedule: KeepAlive[Sent],
        treasury: Treasury,
        session: ClientSession,
        record: Callable[[Attempt], None],
        clock: Callable[[], float],
    ) -> None:
        self.schedule, self._treasury = schedule, treasury
        self.in_flight: set[asyncio.Task[None]] = set()
        self._session, self._record, self._clock = session, record, clock
        self._turns = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(AT_ONCE))

    async def send_due(self) -> None:
        """It does not wait for them, or a host that stalls would let every other entry lapse."""
        for job in self.schedule.due(self._clock()):
            self.in_flight.add(task := asyncio.create_task(self._pay_for(job)))
            task.add_done_callback(self.in_flight.discard)

    async def close(self) -> None:
        for task in self.in_flight:
            task.cancel()
        await asyncio.gather(*self.in_flight, return_exceptions=True)

    async def _pay_for(self, job: Job[Sent]) -> None:
        """Whoever claims a prefix first pings it, if several requests or gateways have left it there."""
        flight, now = job.flight, self._clock()
        prefix = (
            flight.candidate.target.name.encode() + flight.prompt.digests[: job.entry.depth * DIGEST_BYTES]
        )
        bid = Bid(
            xxh3_64_intdigest(prefix, flight.plan.scope), now + job.entry.lifetime_s - 2 * PING_MARGIN_S
        )
        try:
            if await self._treasury.reserve("pings", job.worst_usd, now, bid):
                outcome = await self._send(job)
                self._treasury.correct("pings", job.spent_usd(outcome) - job.worst_usd, now)
                self.schedule.done(job, outcome)
        except Exception as error:
            log_fault("a ping", error)

    async def _send(self, job: Job[Sent]) -> Outcome:
        sent, flight = job.payload, job.flight
        prompt, target, upstream = flight.prompt, flight.candidate.target, sent.upstream
        headers = sent.headers.copy()
        for name in ("Accept-Encoding", "Content-Encoding", "Idempotency-Key"):
            headers.popall(name, None)
        headers.update(own_credentials(upstream, prompt.format))
        async with self._turns[upstream.name]:
            outcome = Outcome(started_at=self._clock(), result="error")
            if outcome.started_at >= job.entry.until:  # it would write, not renew
                return outcome
            tally = Tally(outcome, upstream.provider.reporting(prompt.format))
            reader = WholeReader(FORMATS[prompt.format], tally, keeps_objects=False)
            try:
                async with self._session.post(
                    URL(ping_url(str(sent.url)), encoded=True),
                    data=ping_body(sent.body, prompt.format, target.contract),
                    headers=headers,
                    proxy=upstream.proxy,
                    allow_redirects=False,
                    timeout=ClientTimeout(TIMEOUT_S),
                ) as reply:
                    outcome.status = reply.status
                    reader.feed(await reply.read())
                reader.finish()
                outcome.result = "ok" if reply.status == 200 and not outcome.error else "error"
            except NETWORK_ERRORS as error:
                outcome.result, outcome.error = "failed", cause_of(error)
            except asyncio.CancelledError:
                outcome.result = "abandoned"
                raise
            finally:
                self._book(job, outcome)
        return outcome

    def _book(self, job: Job[Sent], outcome: Outcome) -> None:
        flight, upstream = job.flight, job.payload.upstream
        prompt, model = flight.prompt, flight.candidate.target.model
        outcome.duration_s = max(0, self._clock() - outcome.started_at)
        rates = upstream.rates(model, prompt.format, outcome, marked=bool(prompt.marks))
        labels = (flight.caller.tenant, prompt.format, prompt.model, upstream.provider.name, upstream.name)
        self._record(own_row(new_request_id(outcome.started_at), 1, "ping", labels, outcome, rates))
