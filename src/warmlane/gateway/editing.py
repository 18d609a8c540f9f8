"""What an attempt sends: the client's request, with the edits that this target gets."""

import hmac
from collections.abc import Sequence

from msgspec import Struct
from multidict import CIMultiDict
from xxhash import xxh3_64_intdigest

from warmlane.core.contract import Hint
from warmlane.core.edits import Edits
from warmlane.core.plan import Target
from warmlane.core.unaided import unaided_read_tokens
from warmlane.gateway.call import Call
from warmlane.gateway.codings import readable_codings
from warmlane.gateway.faults import log_fault
from warmlane.gateway.upstreams import Upstream
from warmlane.state.flight import Flight
from warmlane.wire.document import RepeatedKeyError
from warmlane.wire.format import Request
from warmlane.wire.markers import UnmarkableError
from warmlane.wire.rewrite import rewritten
from warmlane.wire.router import NAME_THE_HOST
from warmlane.wire.unasked_usage import lacks_usage


class Received(Struct):
    body: bytes  # compressed or not
    original: Request
    request: Request  # after any repairs
    repairs: tuple[str, ...] = ()


class Outgoing(Struct):
    request: Request  # before the edits
    edits: Edits
    headers: CIMultiDict[str]
    body: bytes
    plain_body: bytes  # never compressed


def repaired(call: Call, body: bytes, request: Request, targets: Sequence[Target]) -> Received:
    services = call.services
    if not services.config.caching.repairs:
        return Received(body, request, request)
    names = [name for name in services.config.caching.repairs if call.takes_edits and _helps(name, targets)]
    suspended = [
        services.dispatcher.health.suspended(target, call.caller.credential, services.clock())
        for target in targets
        if names
    ]
    if names := [name for name in names if not any(name in each for each in suspended)]:
        try:
            scope = xxh3_64_intdigest(ascii((call.caller, request.prompt.model)).encode())
            new_body, applied = services.repairs.apply(request, names, scope)
            if applied:
                new = request.wire.read(new_body, request.prompt.model, request.streamed)
                return Received(body, request, new, applied)
        except (RepeatedKeyError, ValueError, TypeError, AttributeError, LookupError, RecursionError):
            pass  # a shape that we do not know goes as it came
    return Received(body, request, request)


def outgoing(call: Call, received: Received, flight: Flight, upstream: Upstream, *, plain: bool) -> Outgoing:
    target, edits = flight.candidate.target, None
    if call.takes_edits and not plain:
        request = received.request
        try:
            edits = _required_edits(call, request, target, upstream)
            edits.repairs = received.repairs
            _add_optional_edits(edits, call, request, flight, upstream)
            body = rewritten(request, edits)
        except Exception as error:  # a fault of ours must not fail the request
            if not isinstance(error, RepeatedKeyError | UnmarkableError):
                log_fault(call.id, error)
            edits = None
    if edits is None:
        request = received.original
        edits = _required_edits(call, request, target, upstream)
        body = rewritten(request, edits)
    call.services.dispatcher.edited(flight, edits)
    headers = _headers(call, edits, target, upstream)
    if request.streamed and upstream.provider.closes_after_stream:
        headers["Connection"] = "close"
    if body is received.original.document.body:
        return Outgoing(request, edits, headers, received.body, body)
    headers.popall("Content-Encoding", None)
    return Outgoing(request, edits, headers, body, body)


def _required_edits(call: Call, request: Request, target: Target, upstream: Upstream) -> Edits:
    edits = Edits(model=target.model if target.model != request.prompt.model else None, host=target.host)
    if call.tenant is not None and (field := upstream.provider.endpoint(call.format).salt_field):
        message = ascii((call.tenant, request.document.get(field))).encode()
        edits.salt = field, hmac.digest(call.services.secret, message, "sha256").hex()
    return edits


def _add_optional_edits(
    edits: Edits, call: Call, request: Request, flight: Flight, upstream: Upstream
) -> None:
    services, target = call.services, flight.candidate.target
    suspended = services.dispatcher.health.suspended(target, call.caller.credential, services.clock())
    if "ask_usage" not in suspended and lacks_usage(request):
        edits.ask_usage = not upstream.provider.reporting(call.format).streams_usage_unasked
    hint = target.contract.hint
    if hint and "hint" not in suspended and _hint_helps(hint, call, request, target):
        edits.hint = hint, f"wl-{flight.plan.hint:016x}"
    if target.contract.markers and "markers" not in suspended:
        edits.markers = services.dispatcher.marking(flight)
    if upstream.provider.name == "llamacpp" and "slot" not in suspended and _takes_slot(request):
        edits.slot = services.dispatcher.replicas.seat(flight, services.clock())
    if target.contract.rental and services.own_rentals.applies(flight, upstream, call.http.headers):
        implicit_tokens = unaided_read_tokens(flight.plan, flight.candidate, services.clock())
        edits.rental = services.own_rentals.use(flight, request, call.path, implicit_tokens)


def _headers(call: Call, edits: Edits, target: Target, upstream: Upstream) -> CIMultiDict[str]:
    headers = call.headers_for(upstream)
    if accepted := headers.get("Accept-Encoding"):
        headers["Accept-Encoding"] = "identity" if edits.ask_usage else readable_codings(accepted)
    if edits.hint and not edits.hint[0].field and (name := edits.hint[0].header):
        headers[name] = edits.hint[1]
    if edits.rental:
        headers.update(edits.rental.headers)
    if target.last_resort and call.format != "chat":
        headers.setdefault(NAME_THE_HOST, "enabled")
    return headers


def _takes_slot(request: Request) -> bool:
    fields = request.document.fields
    return (
        request.prompt.format == "chat" and "id_slot" not in fields and request.document.get("n") in (None, 1)
    )


def _helps(repair: str, targets: Sequence[Target]) -> bool:
    if repair == "drop_attribution":  # Anthropic needs the line, and leaves it out of the prompt itself
        return not any("claude" in target.model.lower() for target in targets)
    return repair == "tool_order" or any(target.contract.markers for target in targets)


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
