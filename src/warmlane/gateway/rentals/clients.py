"""Objects that clients make through the gateway. We count their rent, and never touch them."""

import os
from collections.abc import Iterable, Mapping

import msgspec

from warmlane.core.lease import Api, Lease
from warmlane.gateway.call_id import new_request_id
from warmlane.gateway.rentals.book import Book
from warmlane.gateway.upstreams import Upstream
from warmlane.wire.cache_objects import APIS, MoonshotObjects
from warmlane.wire.objects import id_key

SAVE_EVERY_S = 60
USUAL_TTL_S = 3600


def api_of(path: str) -> Api | None:
    """Whose cache objects a path is about, if anyone's."""
    collections = path.split("/")[-2:]
    if "cachedContents" in collections:
        return "vertex" if "/projects/" in path else "gemini"
    return "moonshot" if "caching" in collections else None


class ClientRentals:
    def __init__(self, book: Book, leases: Iterable[Lease]) -> None:
        self._book = book
        self.leases = {id_key(lease.name): lease for lease in leases if lease.name}

    def called(self, method: str, path: str, upstream: Upstream, tenant: str | None, reply: bytes) -> None:
        """Take in a successful call to a host's API for cache objects."""
        api, now = api_of(path), self._book.clock()
        lease = self.leases.get(id_key(path))
        if method == "DELETE" and lease:
            self._book.close(self.leases.pop(id_key(path)), min(now, lease.expires_at))
        try:
            fields = msgspec.json.decode(reply, type=dict)
        except ValueError:
            return
        if not api or not (found := APIS[api].read(fields)):
            return
        if lease and found.expires_at and lease.state == "active":
            lease.expires_at = found.expires_at
            self._book.save(lease)
        elif method == "POST":
            model, tokens = str(fields.get("model")).rpartition("/")[2], found.tokens or 0
            rates = upstream.prices.rates(model, "chat" if api == "moonshot" else "gemini", tokens, now)
            hourly = rates.storage_per_hour if rates and found.tokens else None
            lease = self.leases[id_key(found.name)] = Lease(
                id=new_request_id(now),
                owner="client",
                state="active",
                holder=str(os.getpid()),
                api=api,
                provider=upstream.provider.name,
                upstream=upstream.name,
                root=path.rpartition("/")[0],
                tenant=tenant,
                model=model,
                name=found.name,
                tokens=tokens,
                usd_per_hour=None if hourly is None else hourly * tokens / 1e6,
                creation_usd=None,  # the call that made it has a row of its own
                created_at=now,
                expires_at=found.expires_at or now + USUAL_TTL_S,
                last_used_at=now,
            )
            self._book.save(lease)

    def used_by(self, refs: Iterable[int], headers: Mapping[str, str]) -> None:
        now, reset = self._book.clock(), headers.get(f"{MoonshotObjects.HEADER}-Reset-TTL", "")
        new_ttl_s = int(reset) if reset.isdecimal() and len(reset) < 9 else None
        keys = (*refs, id_key(headers.get(MoonshotObjects.HEADER, "")))
        for lease in filter(None, map(self.leases.get, keys)):
            saves = not lease.uses or now // SAVE_EVERY_S != lease.last_used_at // SAVE_EVERY_S
            lease.last_used_at, lease.uses = now, lease.uses + 1
            lease.expires_at = now + new_ttl_s if new_ttl_s else lease.expires_at
            if saves:
                self._book.save(lease)

    def tend(self) -> None:
        now = self._book.clock()
        for lease in self.leases.values():
            self._book.accrue(lease)
        for key in [key for key, lease in self.leases.items() if now >= lease.expires_at]:
            lease = self.leases.pop(key)
            self._book.close(lease, lease.expires_at)
