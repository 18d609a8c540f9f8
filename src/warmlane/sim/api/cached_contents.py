"""Rented objects on the Gemini API and on Vertex."""

import re
from datetime import UTC, datetime

from warmlane.sim.cache.rented import Rental
from warmlane.sim.content import size
from warmlane.sim.errors import Json, Refused
from warmlane.sim.formats.ask import Ask
from warmlane.sim.formats.gemini import find_object, get, owner, read_content
from warmlane.sim.host import Host
from warmlane.sim.inference import reading, served_model
from warmlane.sim.prompt import Usage
from warmlane.sim.site import Call

_VERTEX_INLINE_BYTES = 10_000_000
_EXPIRY = {"ttl", "expireTime", "expire_time"}


def create(host: Host, call: Call) -> Json:
    body, account = call.json, owner(host, call)
    ask = Ask(host, call, body)
    with reading():
        path = body["model"]
        model = served_model(host, path.rpartition("/")[2])
        if not host.rents:
            raise Refused(f"models/{model} is not found, or is not supported for createCachedContent.", 404)
        if not path.startswith("projects/" if host.flavor == "vertex" else "models/"):
            raise Refused(f"Unexpected model name format: {path}")
        if host.flavor == "vertex" and len(call.content) > _VERTEX_INLINE_BYTES:
            raise Refused("Inline cached content may be at most 10 MB; use Cloud Storage for more.")
        ask.check_fields()
        read_content(ask)
        if body.get("contents") and body["contents"][-1].get("role") == "model":
            raise Refused("Requests ending with a model turn are not supported.")
        fields = {"model": path, "displayName": get(body, "displayName") or "", "updateTime": _stamp(call.at)}
        if spec := get(body, "encryptionSpec"):
            _check_key(ask, get(spec, "kmsKeyName"), account)
            fields["encryptionSpec"] = spec
        expires = _expiry(host, call, body) or call.at + 3600
    tokens = size(ask.pieces)
    setup = {name: get(body, name) for name in ("tools", "toolConfig")}
    rental = host.rent(
        tokens, call.at, expires, account=account, model=model, pieces=ask.pieces, fields=fields, setup=setup
    )
    call.usage, call.cost_usd = Usage(tokens, written_by_ttl={None: tokens}), host.creation_usd(tokens)
    return _view(host, rental)


def show(host: Host, call: Call, name: str) -> Json:
    return _view(host, find_object(host, call, name))


def listing(host: Host, call: Call) -> Json:
    account, after = owner(host, call), call.query.get("pageToken", "")
    with reading():
        page_size = min(int(call.query.get("pageSize") or 0) or 100, 1000)
    # The token is the last id shown, so that deleting between pages skips nothing.
    live = [r for r in host.rentals.values() if r.account == account and r.live(call.at) and r.id > after]
    page = sorted(live, key=lambda rental: rental.id)[:page_size]
    found: Json = {"cachedContents": [_view(host, rental) for rental in page]} if page else {}
    return found | ({"nextPageToken": page[-1].id} if len(live) > len(page) else {})


def extend(host: Host, call: Call, name: str) -> Json:
    rental, body = find_object(host, call, name), call.json
    mask = call.query.get("updateMask")
    changed = set(mask.split(",")) if mask else {key for key in body if body[key] is not None} - {"name"}
    with reading():
        expires = _expiry(host, call, body)
    if expires is None or changed - _EXPIRY:
        raise Refused("Only the expiration of a CachedContent (ttl or expire_time) can be updated.")
    rental.expires = max(expires, call.at)  # time already held is owed whatever the new expiry
    rental.fields["updateTime"] = _stamp(call.at)
    return _view(host, rental)


def delete(host: Host, call: Call, name: str) -> Json:
    host.release(find_object(host, call, name), call.at)
    return {}


def _check_key(ask: Ask, key: str, account: str) -> None:
    if ask.host.flavor != "vertex":
        raise ask.unknown("encryptionSpec")
    found = re.fullmatch(r"projects/[^/]+/locations/([^/]+)/keyRings/[^/]+/cryptoKeys/[^/]+", key)
    if not found or found[1] == "global" or not account.endswith(f"/locations/{found[1]}"):
        raise Refused("encryption_spec.kms_key_name must name a key in the region of a regional endpoint.")


def _expiry(host: Host, call: Call, body: Json) -> float | None:
    ttl, time = body.get("ttl"), get(body, "expireTime")
    if ttl is not None and time is not None:
        raise Refused("Only one of ttl and expire_time may be set.")
    if ttl is None and time is None:
        return None
    if ttl is not None and not re.fullmatch(r"\d+(\.\d{1,9})?s", ttl):
        raise Refused(f"Invalid value at 'cached_content.ttl': {ttl!r} is not a duration that ends with 's'.")
    expires = datetime.fromisoformat(time).timestamp() if ttl is None else call.at + float(ttl[:-1])
    if host.flavor == "vertex" and expires < call.at + 60:
        raise Refused("The cached content must live for at least 1 minute.")
    return expires


def _stamp(time: float) -> str:
    """Nine decimals, as Google sends, which not every parser takes."""
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")


def _view(host: Host, rental: Rental) -> Json:
    parent = f"{rental.account}/" if host.flavor == "vertex" and rental.account else ""
    return {
        "name": f"{parent}cachedContents/{rental.id}",
        **rental.fields,
        "createTime": _stamp(rental.created),
        "expireTime": _stamp(rental.expires),
        "usageMetadata": {"totalTokenCount": rental.tokens},
    }
