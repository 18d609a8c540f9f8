"""One attempt at one target, from its edits to its row in the ledger."""

from aiohttp import web

from warmlane.core.attempt import Attempt
from warmlane.core.failover import Step
from warmlane.core.money import to_nano
from warmlane.core.outcome import Outcome
from warmlane.core.plan import Target
from warmlane.core.settle import row
from warmlane.core.unaided import unaided_usd
from warmlane.gateway.call import Call
from warmlane.gateway.editing import Outgoing, Received, outgoing
from warmlane.gateway.exchange import Exchange
from warmlane.gateway.faults import log_fault
from warmlane.gateway.holds import Key, Leader
from warmlane.gateway.pings import Sent
from warmlane.state.flight import Flight
from warmlane.wire.format import Tally
from warmlane.wire.reply import StreamReader, WholeReader
from warmlane.wire.unasked_usage import UsageHidingReader


class LiveAttempt:
    sent: Outgoing | None = None
    _lead: Leader | None = None
    _reader: WholeReader | None = None
    _accepted = _settled = _closed = False

    def __init__(self, call: Call, received: Received, flight: Flight, step: Step, number: int) -> None:
        self.call, self.received, self.flight, self.step, self.number = call, received, flight, step, number
        self.target = step.candidate.target
        self.upstream = call.route.upstreams[self.target.name]
        self._services, self._clock, self._dispatcher = (
            call.services,
            call.services.clock,
            call.services.dispatcher,
        )
        self.plan, self.outcome = flight.plan, flight.outcome
        self.exchange = Exchange(call, self.upstream, self.outcome)
        self._tally = Tally(self.outcome, self.upstream.provider.reporting(call.format))

    async def begin(self) -> bool:
        """Send the request. True if a good reply has begun."""
        call, exchange, request = self.call, self.exchange, self.received.request
        key = (
            self._services.holds.key_of(self.flight)
            if self.number == 1 and not self.target.self_hosted
            else None
        )
        sent = await self._in_turn(key) if key else self._edited()
        await exchange.send(sent.body, sent.headers)
        if exchange.reply is None:
            return False
        streamed = self.outcome.streamed = exchange.streams_events
        hides = streamed and sent.edits.ask_usage
        reader = UsageHidingReader if hides else StreamReader if streamed else WholeReader
        self._reader = reader(request.wire, self._tally, keeps_objects=call.tracks_objects)
        exchange.read_with(self._reader, rewrites=hides)
        if not self._tally.counts:
            exchange.check_for_junk()
        return self.outcome.error_status is None

    def _edited(self) -> Outgoing:
        self.sent = outgoing(self.call, self.received, self.flight, self.upstream, plain=self.step.plain)
        return self.sent

    async def _in_turn(self, key: Key) -> Outgoing:
        """With a large cold prefix, it follows a request that is writing that, or else leads."""
        holds, flight, outcome = self._services.holds, self.flight, self.outcome
        if not await holds.follow(key, flight, outcome.started_at):
            if (sent := self._edited()).edits.rental:
                return sent
            output = self.plan.traffic.output_tokens(flight.prompt)
            self._lead = holds.lead(key, flight, output, streamed=self.received.request.streamed)
            if not await holds.gave_way(self._lead, flight, outcome.started_at):
                return sent
            self._release_followers()
        flight.held_s += max(0, (now := self._clock()) - outcome.started_at)
        outcome.started_at = now
        return self._edited()

    async def deliver(self) -> web.StreamResponse:
        if not self.target.last_resort and self.target.contract.readable != "reply_end":
            self._accept()
            if self._tally.counts:  # the host has read the prompt, though no token has come yet
                self._release_followers()
        if self.plan.owner_unknown:
            self._pin(self.plan.prompt.refs, creator=None)
        self._pin_made()
        return await self.exchange.deliver(self._output_began)

    def fail(self) -> Outcome:
        if self.exchange.reply:
            self.outcome.result = "error"
        self._settle()
        if self.sent:  # or each attempt would hold a copy of its own
            self.sent.body = self.sent.plain_body = b""
        return self.outcome

    def close(self, *, final: bool) -> None:
        """Every attempt ends here, however it went."""
        if self._closed:
            return
        self._closed = True
        self.exchange.close()
        target = self.target
        if self.outcome.result == "ok" and not self._accepted:
            target = self._accept(self._chosen_by_router() if target.last_resort else None)
        self._settle()
        self._pin_made()
        if self.sent:
            self._services.explanations.submit(
                self._row(target, self.sent, final=final), self.flight, self.sent.request
            )
            if self.outcome.result == "ok" and not target.self_hosted:
                try:
                    self._follow_up(self.sent)
                except Exception as error:
                    log_fault(self.call.id, error)

    def _accept(self, served_by: Target | None = None) -> Target:
        self._accepted = True
        if not self.call.creates_cache and (self.outcome.status or 0) < 300:
            self._dispatcher.accepted(self.flight, served_by)
        return served_by or self.target

    def _chosen_by_router(self) -> Target | None:
        call = self.call
        for target in self.plan.pool.targets:
            host = call.route.upstreams[target.name].host
            if (
                host
                and target.account == self.target.account
                and host.provider_name == self.outcome.served_by
            ):
                return target
        return None

    def _output_began(self) -> None:
        self.outcome.ttft_s = max(0, self._clock() - self.outcome.started_at)
        self._dispatcher.prefilled(self.flight, self._clock())
        self._services.waiting.pump()
        if self._accepted:
            self._release_followers()

    def _release_followers(self) -> None:
        if self._lead:
            self._services.holds.release(self._lead)
            self._lead = None

    def _settle(self) -> None:
        if not self._settled:
            self._settled, now = True, self._clock()
            self.outcome.duration_s = max(0, now - self.outcome.started_at)
            try:
                self._dispatcher.settle(self.flight, now)
                if self.target.self_hosted and self.outcome.result == "ok":
                    self._services.waiting.fleet.finished(self.flight, now)
                self._services.waiting.pump()
            except Exception as error:  # a fault of ours must cost neither the reply nor its row
                log_fault(self.call.id, error)
            self._release_followers()

    def _row(self, target: Target, sent: Outgoing, *, final: bool) -> Attempt:
        call, flight, prompt, usage = self.call, self.flight, self.plan.prompt, self.outcome.usage
        upstream = call.route.upstreams[target.name]
        rates = upstream.rates(target.model, call.format, self.outcome, marked=bool(flight.prompt.marks))
        labels = (call.tenant, call.format, prompt.model, upstream.provider.name, upstream.name)
        attempt = row(
            call.id,
            self.number,
            "cache_object" if call.creates_cache else "request",
            labels,
            self.outcome,
            rates,
        )
        attempt.final, attempt.reason, attempt.edits = final, self.step.reason, sent.edits.names()
        attempt.streamed, attempt.held_s = sent.request.streamed, flight.held_s
        # Our token counts are estimates, so the prediction is scaled to the host's own count.
        scale = usage.input_tokens / prompt.tokens if usage.input_tokens and prompt.tokens else prompt.scale
        attempt.predicted_read_tokens = round(flight.candidate.warm_tokens * scale)
        if flight.unaided and flight.was_aided and attempt.computed_nano_usd is not None:
            unaided = unaided_usd(self.plan, flight.candidate, *flight.unaided, usage, rented=flight.rented)
            if unaided is not None and attempt.unaided_nano_usd is not None:
                # A stated charge moves by as much as the computed one would have.
                attempt.unaided_nano_usd += (to_nano(unaided) or 0) - attempt.computed_nano_usd
        return attempt

    def _follow_up(self, sent: Outgoing) -> None:
        """What may be spent, or has been, on keeping this prompt cached."""
        call, services, flight = self.call, self._services, self.flight
        if call.creates_cache and self._reader:
            services.client_rentals.called("POST", call.path, self.upstream, call.tenant, self._reader.whole)
        if services.client_rentals.leases:
            services.client_rentals.used_by(flight.prompt.refs, call.http.headers)
        if not sent.edits.rental and services.own_rentals.applies(flight, self.upstream, call.http.headers):
            services.own_rentals.observe(flight, self.upstream, sent.request, call.path)
        if flight.plan.allowance and flight.plan.allowance.keep_alive:
            again = Sent(self.upstream, call.url_at(self.upstream), sent.headers, sent.plain_body)
            services.pings.schedule.offer(flight, again, len(sent.plain_body))

    def _pin_made(self) -> None:
        if self._tally.made:
            self._pin(tuple(self._tally.made), creator=self.call.tenant)
            self._tally.made.clear()

    def _pin(self, keys: tuple[int, ...], creator: str | None) -> None:
        if self.call.tracks_objects:
            self._services.pins.add(keys, self.upstream.account, creator, self._clock())
