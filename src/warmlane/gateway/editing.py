"""Which edits an attempt gets."""

import hmac

from warmlane.core.edits import Edits
from warmlane.core.plan import Candidate
from warmlane.gateway.call import Call
from warmlane.gateway.headers import is_subscription
from warmlane.state.dispatcher import Caller
from warmlane.wire.format import Request
from warmlane.wire.unasked_usage import lacks_usage


def edits_for(call: Call, request: Request, candidate: Candidate, caller: Caller, *, plain: bool) -> Edits:
    services, target = call.services, candidate.target
    provider = call.route.upstreams[target.name].provider
    edits = Edits(model=target.model if target.model != request.prompt.model else None)
    if call.tenant is not None and provider.salt_field:
        message = ascii((call.tenant, request.document.get(provider.salt_field))).encode()
        edits.salt = provider.salt_field, hmac.digest(services.secret, message, "sha256").hex()
    if plain or services.config.server.watch or is_subscription(call.http.headers):
        return edits
    suspended = services.dispatcher.suspended(target, caller, services.clock())
    if lacks_usage(request) and "ask_usage" not in suspended:
        edits.ask_usage = not provider.reporting(request.prompt.format).streams_usage_unasked
    return edits
