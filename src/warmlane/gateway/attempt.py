"""One attempt at one target, from its edits to its row in the ledger."""

from aiohttp import web

from warmlane.core.edits import Edits
from warmlane.core.failover import Step
from warmlane.core.outcome import Outcome
from warmlane.core.plan import Plan, Target
from warmlane.core.settle import attempt_row
from warmlane.gateway import bodies
from warmlane.gateway.call import Call
from warmlane.gateway.editing import add_optional_edits, required_edits
from warmlane.gateway.exchange import Exchange
from warmlane.gateway.faults import log_fault
from warmlane.wire.document import RepeatedKeyError
from warmlane.wire.format import Request, Tally
from warmlane.wire.reply import StreamReader, WholeReader
from warmlane.wire.rewrite import rewritten
from warmlane.wire.router import NAME_THE_HOST
from warmlane.wire.unasked_usage import UsageHidingReader


class LiveAttempt:
    def __init__(
        self, call: Call, request: Request, received: bytes, plan: Plan, step: Step, number: int
    ) -> None:
        self.call, self.request, self.plan, self.step, self.number = call, request, plan, step, number
        self.target = step.candidate.target
        self.upstream = call.route.upstreams[self.target.name]
        self._clock, self._dispatcher = call.services.clock, call.services.dispatcher
        self._received = received
        self.edits, self._body = self._edited()
        self.flight = self._dispatcher.send(plan, step.candidate, call.caller, self._clock())
        self.outcome = self.flight.outcome
        self.exchange = Exchange(call, self.upstream, self.outcome)
        self._tally = Tally(self.outcome, self.upstream.provider.reporting(call.format))
        self._settled = self._closed = False

    async def begin(self) -> bool:
        """Send the request. True if a good reply has begun."""
        call, exchange, edits = self.call, self.exchange, self.edits
        body, headers = self._body, call.headers_for(self.upstream)
        if body is self.request.document.body:
            body = self._received  # unedited, so as it came, compressed or not
        else:
            headers.popall("Content-Encoding", None)
        if accepted := headers.get("Accept-Encoding"):
            headers["Accept-Encoding"] = "identity" if edits.ask_usage else bodies.readable_codings(accepted)
        if edits.hint and not edits.hint[0].field and (name := edits.hint[0].header):
            headers[name] = edits.hint[1]
        if self.target.last_resort and call.format != "chat":
            headers.setdefault(NAME_THE_HOST, "enabled")
        await exchange.send(body, headers)
        if exchange.reply is None:
            return False
        streamed = self.outcome.streamed = exchange.streams_events
        hides = streamed and edits.ask_usage
        reader = UsageHidingReader if hides else StreamReader if streamed else WholeReader
        exchange.read_with(
            reader(self.request.wire, self._tally, keeps_objects=call.tracks_objects), rewrites=hides
        )
        return self.outcome.error_status is None

    async def deliver(self) -> web.StreamResponse:
        if not self.target.last_resort:
            self._accept()
        if self.plan.owner_unknown:
            self._pin(self.plan.prompt.refs, creator=None)
        self._pin_made()
        return await self.exchange.deliver(self._output_began)

    def fail(self) -> Outcome:
        if self.exchange.reply:
            self.outcome.result = "error"
        self._settle()
        return self.outcome

    def close(self, *, final: bool) -> None:
        """Every attempt ends here, however it went."""
        if self._closed:
            return
        self._closed = True
        call, outcome, target = self.call, self.outcome, self.target
        self.exchange.close()
        if target.last_resort and outcome.result == "ok":
            target = self._accept(self._chosen_by_router())
        self._settle()
        self._pin_made()
        row = attempt_row(
            call.id,
            self.number,
            self.plan.prompt,
            self.step,
            self.edits,
            outcome,
            call.route.upstreams[target.name].rates(target.model, call.format, outcome),
            final=final,
            kind="cache_object" if call.endpoint and call.endpoint.creates_cache else "request",
            tenant=call.tenant,
            provider=self.upstream.provider.name,
            upstream=target.name,
            streamed=self.request.streamed,
        )
        call.services.record(row)

    def _edited(self) -> tuple[Edits, bytes]:
        call, request, target = self.call, self.request, self.target
        if call.takes_edits and not self.step.plain:
            edits = required_edits(call, request, target)
            try:
                add_optional_edits(edits, call, request, self.plan, target)
                return edits, rewritten(request, edits)
            except RepeatedKeyError:
                pass
            except Exception as error:  # a fault of ours must not fail the request
                log_fault(call.id, error)
        edits = required_edits(call, request, target)
        return edits, rewritten(request, edits)

    def _accept(self, served_by: Target | None = None) -> Target:
        if not (self.call.endpoint and self.call.endpoint.creates_cache) and (self.outcome.status or 0) < 300:
            self._dispatcher.accepted(self.flight, served_by)
        return served_by or self.target

    def _chosen_by_router(self) -> Target | None:
        for target in self.call.route.targets(self.plan.prompt.model, self.call.format, self.call.allowed):
            host = self.call.route.upstreams[target.name].host
            if (
                host
                and target.account == self.target.account
                and host.provider_name == self.outcome.served_by
            ):
                return target
        return None

    def _output_began(self) -> None:
        self.outcome.ttft_s = max(0, self._clock() - self.outcome.started_at)
        self._dispatcher.prefilled(self.flight)

    def _settle(self) -> None:
        if not self._settled:
            self._settled, now = True, self._clock()
            self.outcome.duration_s = max(0, now - self.outcome.started_at)
            self._dispatcher.settle(self.flight, now)

    def _pin_made(self) -> None:
        if self._tally.made:
            self._pin(tuple(self._tally.made), creator=self.call.tenant)
            self._tally.made.clear()

    def _pin(self, keys: tuple[int, ...], creator: str | None) -> None:
        if self.call.tracks_objects:
            self.call.services.pins.add(keys, self.upstream.account, creator, self._clock())
