"""Rented objects of Moonshot's older models, under `/v1/caching`."""

from warmlane.sim.cache.rented import Rental
from warmlane.sim.content import size
from warmlane.sim.errors import Json, Refused
from warmlane.sim.formats.ask import Ask
from warmlane.sim.formats.chat import find_object, read_content
from warmlane.sim.host import Host
from warmlane.sim.inference import reading
from warmlane.sim.prompt import Usage
from warmlane.sim.site import Call


def create(host: Host, call: Call) -> Json:
    account, body = _account(host, call), call.json
    ask = Ask(host, call, body)
    with reading():
        if body["model"] != "moonshot-v1":
            raise Refused("model must be the family name, 'moonshot-v1'.", param="model")
        read_content(ask)
        expires = float(body.get("expired_at") or call.at + body.get("ttl", 3600))
    tokens = size(ask.pieces)
    fields = {
        name: body[name] for name in ("model", "name", "description", "metadata", "tags") if name in body
    }
    rental = host.rent(tokens, call.at, expires, account=account, pieces=ask.pieces, fields=fields)
    call.usage, call.cost_usd = Usage(tokens, written_by_ttl={None: tokens}), host.creation_usd(tokens)
    return _view(host, call, rental)


def show(host: Host, call: Call, name: str) -> Json:
    return _view(host, call, find_object(host, call, name))


def listing(host: Host, call: Call) -> Json:
    account = _account(host, call)
    live = (rental for rental in host.rentals.values() if rental.account == account and rental.live(call.at))
    return {"object": "list", "data": [_view(host, call, rental) for rental in live]}


def delete(host: Host, call: Call, name: str) -> Json:
    host.release(find_object(host, call, name), call.at)
    return {"id": name, "object": "context_cache_object.deleted", "deleted": True}


def _account(host: Host, call: Call) -> str:
    if not host.rents:
        raise Refused(f"Invalid URL ({call.method} {call.path})", 404)
    return host.account(call.key)


def _view(host: Host, call: Call, rental: Rental) -> Json:
    return {
        "id": f"cache-{rental.id}",
        "object": "context_cache_object",
        "status": "ready" if call.at >= rental.created + host.warmup_s else "pending",
        "created_at": int(rental.created),
        "expired_at": int(rental.expires),
        "tokens": rental.tokens,
        **rental.fields,
    }
