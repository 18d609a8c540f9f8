"""Which edits an attempt gets."""

import hmac

from warmlane.core.contract import Hint
from warmlane.core.edits import Edits
from warmlane.core.plan import Plan, Target
from warmlane.gateway.call import Call
from warmlane.wire.format import Request
from warmlane.wire.unasked_usage import lacks_usage


def required_edits(call: Call, request: Request, target: Target) -> Edits:
    edits = Edits(model=target.model if target.model != request.prompt.model else None, host=target.host)
    field = call.route.upstreams[target.name].provider.endpoint(call.format).salt_field
    if call.tenant is not None and field:
        message = ascii((call.tenant, request.document.get(field))).encode()
        edits.salt = field, hmac.digest(call.services.secret, message, "sha256").hex()
    return edits


def add_optional_edits(edits: Edits, call: Call, request: Request, plan: Plan, target: Target) -> None:
    suspended = call.services.dispatcher.suspended(target, call.caller, call.services.clock())
    if lacks_usage(request) and "ask_usage" not in suspended:
        reporting = call.route.upstreams[target.name].provider.reporting(call.format)
        edits.ask_usage = not reporting.streams_usage_unasked
    hint = target.contract.hint
    if hint and "hint" not in suspended and _hint_helps(hint, call, request, target):
        edits.hint = hint, f"wl-{plan.hint:016x}"


def _hint_helps(hint: Hint, call: Call, request: Request, target: Target) -> bool:
    # Our token count is an estimate, and a hint that starts late costs a miss.
    if target.host or 2 * request.prompt.tokens < target.contract.min_tokens:
        return False
    if hint.header and hint.header in call.http.headers:
        return False
    if hint.field is None:
        return True
    # A router falls back on these two where `session_id` is absent, so ours would override them.
    is_router = call.route.upstreams[target.name].provider.router
    fields = request.document.fields
    return (
        hint.field not in fields
        and "prompt_cache_key" not in fields
        and not (is_router and "x-session-id" in call.http.headers)
    )
