"""The life of an inference request: read, plan, try targets until one answers, settle."""

import asyncio

from aiohttp import web
from xxhash import xxh3_64_intdigest

from warmlane.core.edits import Edits
from warmlane.core.failover import Step, most_telling, next_step
from warmlane.core.plan import Plan
from warmlane.core.settle import attempt_row
from warmlane.gateway import bodies, headers
from warmlane.gateway.call import Call
from warmlane.gateway.editing import edits_for
from warmlane.gateway.exchange import Exchange
from warmlane.gateway.refusal import Refusal
from warmlane.gateway.routes import MAX_MODEL_NAME
from warmlane.state.dispatcher import Caller
from warmlane.wire.document import RepeatedKeyError
from warmlane.wire.endpoints import Endpoint
from warmlane.wire.format import Request, Tally
from warmlane.wire.reply import StreamReader, WholeReader
from warmlane.wire.rewrite import rewritten
from warmlane.wire.unasked_usage import UsageHidingReader


async def infer(call: Call, endpoint: Endpoint) -> web.StreamResponse:
    services = call.services
    body = await bodies.receive(call.http)
    request = endpoint.wire.read(await bodies.decoded(call.http, body), endpoint.model, endpoint.streams)
    prompt = request.prompt
    if len(prompt.model) > MAX_MODEL_NAME:
        raise Refusal(400, "invalid_model", f"The model's name is over {MAX_MODEL_NAME} characters long.")
    call.choose_route(prompt.model)
    targets = call.route.targets(prompt.model, prompt.format, call.allowed)
    owner = None
    if prompt.refs and call.tracks_objects:
        owner = await services.pins.owner(prompt.refs, call.tenant, services.clock())
    keys = headers.credentials_of(call.http) if call.sends_credentials else []
    caller = Caller(call.tenant, xxh3_64_intdigest(ascii(keys).encode()) if keys else 0)
    plan = services.dispatcher.plan(prompt, targets, caller, owner, services.clock())
    return await Inference(call, endpoint, body, request, caller, plan).answer()


class Inference:
    def __init__(
        self, call: Call, endpoint: Endpoint, body: bytes, request: Request, caller: Caller, plan: Plan
    ) -> None:
        self.call, self.endpoint, self.body = call, endpoint, body
        self.request, self.caller, self.plan = request, caller, plan
        self.services = call.services
        self.tries: list[Try] = []

    async def answer(self) -> web.StreamResponse:
        step: Step | None = Step(self.plan.candidates[0], self.plan.reason)
        final = None
        try:
            while step:
                if step.wait_s:
                    await asyncio.sleep(step.wait_s)
                current = Try(self, step)
                self.tries.append(current)
                if await current.begin():
                    final = current
                    self._record_failures()
                    return await current.deliver()
                step = current.fail()
            final = self.tries[most_telling([each.outcome for each in self.tries])]
            return await self._deliver_failure(final)
        finally:
            for each in self.tries:
                each.record(final=each is (final or self.tries[-1]))

    def _record_failures(self) -> None:
        *failures, success = self.tries
        for each in failures:
            each.record(final=False)
        if success.step.plain:
            # The request was fine, so it was our edit that the host refused.
            self.services.dispatcher.suspend(success.flight, failures[-1].edits, self.services.clock())

    async def _deliver_failure(self, final: "Try") -> web.StreamResponse:
        try:
            return await final.exchange.deliver()
        except Refusal as refusal:
            if self.plan.reason != "pinned":
                raise
            why = "It holds state that this request depends on, so no other upstream can take its place."
            raise Refusal(refusal.status, "pinned_upstream_failed", f"{refusal} {why}") from None


class Try:
    """One attempt at one target."""

    def __init__(self, inference: Inference, step: Step) -> None:
        self.inference, self.step = inference, step
        call, services = inference.call, inference.services
        self.services, self.number = services, len(inference.tries) + 1
        self.upstream = call.route.upstreams[step.candidate.target.name]
        self.edits, self._body = self._edit(plain=step.plain)
        self.flight = services.dispatcher.send(
            inference.plan, step.candidate, inference.caller, services.clock()
        )
        self.outcome = self.flight.outcome
        self.exchange = Exchange(call, self.upstream, self.outcome)
        self._tally = Tally(self.outcome, self.upstream.provider.reporting(inference.request.prompt.format))
        self._settled = self._recorded = False

    def _edit(self, *, plain: bool) -> tuple[Edits, bytes]:
        inference = self.inference
        request, plain = inference.request, plain or not inference.endpoint.takes_edits
        edits = edits_for(inference.call, request, self.step.candidate, inference.caller, plain=plain)
        try:
            return edits, rewritten(request, edits)
        except RepeatedKeyError:
            if plain:
                raise
            return self._edit(plain=True)

    async def begin(self) -> bool:
        """Send the request. True if a good reply has begun."""
        inference, exchange, outcome = self.inference, self.exchange, self.outcome
        call, request = inference.call, inference.request
        sent = call.headers_for(self.upstream)
        if self._body is request.document.body:
            self._body = inference.body  # unedited, so as it came, compressed or not
        else:
            sent.popall("Content-Encoding", None)
        if accepted := sent.get("Accept-Encoding"):
            sent["Accept-Encoding"] = (
                "identity" if self.edits.ask_usage else bodies.readable_codings(accepted)
            )
        await exchange.send(self._body, sent)
        if exchange.reply is None:
            return False
        hides = self.edits.ask_usage and exchange.streams_events
        reader = UsageHidingReader if hides else StreamReader if exchange.streams_events else WholeReader
        exchange.read_with(
            reader(request.wire, self._tally, keeps_objects=call.tracks_objects), rewrites=hides
        )
        return outcome.error_status is None

    async def deliver(self) -> web.StreamResponse:
        if not self.inference.endpoint.creates_cache and (self.outcome.status or 0) < 300:
            self.services.dispatcher.accepted(self.flight, self.services.clock())
        if self.inference.plan.owner_unknown:
            self._pin(self.inference.request.prompt.refs, creator=None)
        self._pin_made()
        return await self.exchange.deliver(self._output_began)

    def fail(self) -> Step | None:
        if self.exchange.reply:
            self.outcome.result = "error"
        self._settle()
        edited, own_key = bool(self.edits.optional()), bool(self.upstream.key)
        return next_step(self.inference.plan, self.step, self.outcome, edited=edited, own_key=own_key)

    def record(self, *, final: bool) -> None:
        """Every attempt ends here, however it went."""
        if self._recorded:
            return
        self._recorded = True
        self.exchange.close()
        self._settle()
        self._pin_made()
        inference, outcome, target = self.inference, self.outcome, self.step.candidate.target
        prompt = inference.request.prompt
        rates = self.upstream.rates(target.model, prompt.format, outcome)
        row = attempt_row(
            inference.call.id,
            self.number,
            prompt,
            self.step,
            self.edits,
            outcome,
            rates,
            final=final,
            kind="cache_object" if inference.endpoint.creates_cache else "request",
            tenant=inference.call.tenant,
            provider=self.upstream.provider.name,
            streamed=inference.request.streamed,
        )
        self.services.record(row)

    def _output_began(self) -> None:
        self.outcome.ttft_s = max(0, self.services.clock() - self.outcome.started_at)
        self.services.dispatcher.prefilled(self.flight)

    def _settle(self) -> None:
        if not self._settled:
            self._settled, now = True, self.services.clock()
            self.outcome.duration_s = max(0, now - self.outcome.started_at)
            self.services.dispatcher.settle(self.flight, now)

    def _pin_made(self) -> None:
        if self._tally.made:
            self._pin(tuple(self._tally.made), creator=self.inference.call.tenant)
            self._tally.made.clear()

    def _pin(self, keys: tuple[int, ...], creator: str | None) -> None:
        if self.inference.call.tracks_objects:
            self.services.pins.add(keys, self.upstream.account, creator, self.services.clock())
