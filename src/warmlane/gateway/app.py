"""Where each request is sorted: our own pages, inference, or relay."""

from aiohttp import web

from warmlane.core.errors import InputError
from warmlane.gateway.call import Call
from warmlane.gateway.call_id import new_request_id
from warmlane.gateway.faults import log_fault
from warmlane.gateway.headers import REQUEST_ID
from warmlane.gateway.inference import infer
from warmlane.gateway.memory import Claim, no_memory
from warmlane.gateway.pages import OWN_PATHS, own_page
from warmlane.gateway.refusal import Refusal
from warmlane.gateway.relay import relay
from warmlane.gateway.services import Services
from warmlane.gateway.stalls import watch
from warmlane.gateway.websocket import relay_socket
from warmlane.wire.document import TooComplexError

MODEL_LISTS = ("/v1/models", "/models", "/v1beta/models")


async def handle(services: Services, http: web.BaseRequest) -> web.StreamResponse:
    request_id = new_request_id(services.clock())
    settings = services.config.server
    watch(http, settings.client_timeout_s)
    claim = Claim(settings.in_flight_mb)
    try:
        return await _sort(services, http, request_id, claim)
    except Refusal as error:
        refusal = error.with_traceback(None)  # whose frames hold the body, and this frame too
        refusal.__context__ = None
    except TooComplexError as error:
        refusal = Refusal(400, "json_too_complex", str(error))
    except InputError as error:
        refusal = Refusal(400, "invalid_json", str(error))
    except (ConnectionError, web.RequestPayloadError):
        refusal = Refusal(400, "incomplete_body", "The request body broke off.")
    except Exception as error:
        log_fault(request_id, error)
        if http.writer.output_size and http.transport:
            http.transport.close()
        failed = Refusal(500, "internal_error", "The gateway failed; its log has the details.")
        refusal = no_memory() if isinstance(error, MemoryError) else failed
    finally:
        claim.release()
    services.metrics.refusals[refusal.code] += 1
    if refusal.code == "fleet_overloaded":
        services.warn("the fleet is overloaded, so some requests get 429; see warmlane_refusals_total")
    elif refusal.code == "gateway_busy":
        services.warn("too many request bytes are in flight, so some get 503; see server.in_flight_mb")
    response = refusal.response(http)
    response.headers[REQUEST_ID] = request_id
    return response


async def _sort(
    services: Services, http: web.BaseRequest, request_id: str, claim: Claim
) -> web.StreamResponse:
    path = http.raw_path.partition("?")[0]
    if path.startswith(OWN_PATHS) and (page := await own_page(services, http, path)) is not None:
        return page
    services.guard.check_source(http)
    if not path.startswith("/"):
        raise Refusal(400, "not_a_proxy", "Use the gateway as a base URL, not as an HTTP proxy.")
    call = Call(services, http, request_id)
    if call.endpoint:
        return await infer(call, call.endpoint, claim)
    if http.headers.get("Upgrade", "").lower() == "websocket":
        return await relay_socket(call)
    if http.method == "GET" and path in MODEL_LISTS and (listing := _configured_models(call)):
        return listing
    return await relay(call, claim)


def _configured_models(call: Call) -> web.Response | None:
    """One list that the OpenAI, Anthropic and Gemini SDKs can all read."""
    names = [
        name
        for name, route in call.services.routes.by_model.items()
        if "*" not in name and (call.allowed is None or any(u.group in call.allowed for u in route.models))
    ]
    if not names:
        return None
    common = {"object": "model", "type": "model", "owned_by": "warmlane", "created": 0}
    data = [
        {"id": name, "display_name": name, "created_at": "1970-01-01T00:00:00Z", **common} for name in names
    ]
    models = [{"name": f"models/{name}"} for name in names]
    listing = {"object": "list", "data": data, "has_more": False}
    return web.json_response({"models": models} if call.format == "gemini" else listing)
