"""The life of an inference request: read it, plan, and try targets until one answers."""

import asyncio

from aiohttp import web

from warmlane.core.failover import Step, most_telling, next_step
from warmlane.core.plan import Plan
from warmlane.gateway import bodies
from warmlane.gateway.attempt import LiveAttempt
from warmlane.gateway.call import Call
from warmlane.gateway.editing import repaired
from warmlane.gateway.memory import Claim
from warmlane.gateway.planning import plan_for, pool_for
from warmlane.gateway.refusal import Refusal
from warmlane.state.line import Ticket
from warmlane.wire.document import TOO_DEEP, TooComplexError
from warmlane.wire.endpoints import Endpoint

FEW_SEGMENTS = 2000
SEGMENT_BYTES = 500  # what we hold for a tiny message


async def infer(call: Call, endpoint: Endpoint, claim: Claim) -> web.StreamResponse:
    body = plain = await bodies.receive(call.http, claim)
    if "Content-Encoding" in call.http.headers:
        plain = await bodies.decoded(call.http, body, claim)
    try:
        request = endpoint.wire.read(plain, endpoint.model, endpoint.streams)
    except RecursionError:  # skimming the body took less of the stack than decoding a message does
        raise TooComplexError(TOO_DEEP) from None
    if (segments := len(request.prompt.kinds)) > FEW_SEGMENTS:
        claim.grow(SEGMENT_BYTES * segments)
    services, flight, arrived_at = call.services, None, None
    while not flight:
        pool = await pool_for(call, request)
        received = repaired(call, body, request, pool.targets)
        plan = await plan_for(call, received.request.prompt, pool, again=arrived_at is not None)
        if not pool.self_hosted:
            break
        now = services.clock()
        arrived_at = min(arrived_at or now, now)
        flight = await services.waiting.turn(
            Ticket(plan, call.caller, len(body), arrived_at, request.streamed), now
        )
    attempts: list[LiveAttempt] = []
    step: Step | None = Step(plan.candidates[0], plan.reason)
    final = None
    try:
        while step:
            if step.wait_s:
                await asyncio.sleep(step.wait_s)
            if attempts or flight is None:
                flight = services.dispatcher.send(plan, step.candidate, call.caller, now := services.clock())
                flight.streamed = request.streamed
                services.dispatcher.dispatched(flight, now)
            attempts.append(attempt := LiveAttempt(call, received, flight, step, len(attempts) + 1))
            if await attempt.begin():
                if attempt.number > 1:
                    _close_failures(attempts)
                return await attempt.deliver()
            assert attempt.sent
            services.dispatcher.widen(plan, call.caller, services.clock())
            step = next_step(
                plan, step, attempt.fail(), attempt.sent.edits, own_key=bool(attempt.upstream.key)
            )
        final = attempts[most_telling([attempt.outcome for attempt in attempts])]
        return await _deliver_failure(final, plan)
    finally:
        for attempt in attempts:
            attempt.close(final=attempt is (final or attempts[-1]))


def _close_failures(attempts: list[LiveAttempt]) -> None:
    *failures, success = attempts
    for failure in failures:
        failure.close(final=False)
    if success.step.plain and (refused := failures[-1].sent):
        # The request was fine, so it was our edit that the host refused.
        services = success.call.services
        if refused.edits.rental:
            services.own_rentals.vanished(refused.edits.rental.name)
        else:
            credential, edits = success.call.caller.credential, refused.edits.optional()
            services.dispatcher.health.suspend(success.target, credential, edits, services.clock())


async def _deliver_failure(attempt: LiveAttempt, plan: Plan) -> web.StreamResponse:
    try:
        return await attempt.exchange.deliver()
    except Refusal as refusal:
        if plan.reason != "pinned":
            raise
        why = "It holds state that this request depends on, so no other upstream can take its place."
        raise Refusal(refusal.status, "pinned_upstream_failed", f"{refusal} {why}") from None
