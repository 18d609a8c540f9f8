"""From a request to its plan: where it may go, and what is known of its prompt."""

from xxhash import xxh3_64_intdigest

from warmlane.core.plan import Plan, Pool
from warmlane.core.prompt import Prompt
from warmlane.gateway import headers
from warmlane.gateway.call import Call
from warmlane.gateway.faults import log_fault
from warmlane.gateway.refusal import Refusal
from warmlane.gateway.routes import MAX_MODEL_NAME
from warmlane.state.flight import Caller
from warmlane.wire.format import Request
from warmlane.wire.router import wishes_of


async def pool_for(call: Call, request: Request) -> Pool:
    services, prompt = call.services, request.prompt
    if len(prompt.model) > MAX_MODEL_NAME:
        raise Refusal(400, "invalid_model", f"The model's name is over {MAX_MODEL_NAME} characters long.")
    call.choose_route(prompt.model.rpartition("models/")[2] if call.creates_cache else prompt.model)
    keys = headers.credentials_of(call.http) if call.sends_credentials else []
    wishes = wishes_of(request.document, prompt.model) if call.route.has_router and call.takes_edits else None
    if wishes:
        credentials = {"Authorization": f"Bearer {keys[0]}"} if keys else {}
        call.route = await services.routers.expanded(
            call.route, prompt.model, wishes, credentials, services.clock()
        )
        keys.append(wishes.policies.hex())  # a host that one policy bars is not down for the others
    call.caller = Caller(call.tenant, xxh3_64_intdigest(ascii(keys).encode()) if keys else 0)
    return call.route.pool(prompt.model, prompt.format, call.allowed)


async def plan_for(call: Call, prompt: Prompt, pool: Pool, *, again: bool) -> Plan:
    services, owner = call.services, None
    if prompt.refs and call.tracks_objects:
        owner = await services.pins.owner(prompt.refs, call.tenant, services.clock())
    elif (
        services.link.up
        and not again
        and prompt.is_later_turn
        and not services.dispatcher.knows(prompt, pool, call.caller)
    ):
        await services.link.catch_up()
    if services.traces:
        services.traces.begin(call.id, call.http.headers)
    now = services.clock()
    allowance = services.allowance() if call.takes_edits else None
    try:
        return services.dispatcher.plan(prompt, pool, call.caller, now, allowance, owner)
    except Exception as error:  # a fault of ours must not fail the request, so it goes as if it were empty
        log_fault(call.id, error)
        blank = Prompt(format=prompt.format, model=prompt.model, refs=prompt.refs)
        return services.dispatcher.plan(blank, pool, call.caller, now, None, owner)
