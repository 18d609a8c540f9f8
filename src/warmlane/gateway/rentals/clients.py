"""Objects that clients make through the gateway. We count their rent, and never touch them."""

from collections.abc import Iterable, Mapping

import msgspec

from warmlane.cluster.link import Link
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
    """Every gateway knows them all, since a client may make, use and delete one through any."""

    def __init__(self, book: Book, link: Link) -> None:
        self._book, self._link, self._members = book, link, link.members
        self.leases: dict[int, Lease] = {}
        link.on(Lease, self._heard)
        self._members.on_join.append(self._tell_all)

    def adopt(self, lease: Lease) -> None:
        """One that a gateway left open when it stopped."""
        if lease.name and id_key(lease.name) not in self.leases:
            self.leases[id_key(lease.name)], lease.holder = lease, self._members.me
            self._save(lease)

    def called(self, method: str, path: str, upstream: Upstream, tenant: str | None, reply: bytes) -> None:
        """Take in a successful call to a host's API for cache objects."""
        api, now = api_of(path), self._book.clock()
        lease = self.leases.get(id_key(path))
        if method == "DELETE" and lease:
            self._book.close(self.leases.pop(id_key(path)), min(now, lease.expires_at))
            self._link.tell(lease)
        try:
            fields = msgspec.json.decode(reply, type=dict)
        except ValueError:
            return
        if not api or not (found := APIS[api].read(fields)):
            return
        if lease and found.expires_at and lease.state == "active":
            lease.expires_at = found.expires_at
            self._save(lease)
        elif method == "POST":
            model, tokens = str(fields.get("model")).rpartition("/")[2], found.tokens or 0
            rates = upstream.prices.rates(model, "chat" if api == "moonshot" else "gemini", tokens, now)
            hourly = rates.storage_per_hour if rates and found.tokens else None
            lease = self.leases[id_key(found.name)] = Lease(
                id=new_request_id(now),
                owner="client",
                state="active",
                holder=self._members.me,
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
            self._save(lease)

    def used_by(self, refs: Iterable[int], headers: Mapping[str, str]) -> None:
        now, reset = self._book.clock(), headers.get(f"{MoonshotObjects.HEADER}-Reset-TTL", "")
        new_ttl_s = int(reset) if reset.isdecimal() and len(reset) < 9 else None
        keys = (*refs, id_key(headers.get(MoonshotObjects.HEADER, "")))
        for lease in filter(None, map(self.leases.get, keys)):
            saves = not lease.uses or now // SAVE_EVERY_S != lease.last_used_at // SAVE_EVERY_S
            lease.last_used_at, lease.uses = now, lease.uses + 1
            lease.expires_at = now + new_ttl_s if new_ttl_s else lease.expires_at
            if saves:
                self._save(lease)

    def tend(self) -> None:
        now, members = self._book.clock(), self._members
        for key, lease in list(self.leases.items()):
            if self._link.inherits(lease.holder):
                lease.holder = members.me
                self._save(lease)
            if lease.holder == members.me:
                if self._book.accrue(lease):
                    self._link.tell(lease)
                if now >= lease.expires_at:
                    self._book.close(self.leases.pop(key), lease.expires_at)
                    self._link.tell(lease)

    def _save(self, lease: Lease) -> None:
        if lease.holder == self._members.me:
            self._book.save(lease)
        self._link.tell(lease)

    def _tell_all(self) -> None:
        for lease in self.leases.values():
            if lease.holder == self._members.me:
                self._link.tell(lease)

    def _heard(self, lease: Lease, _: str) -> None:
        key = id_key(lease.name or "")
        known = self.leases.pop(key, None)
        if known:
            lease.booked_hours = max(lease.booked_hours, known.booked_hours)
        if lease.state != "released":
            self.leases[key] = lease
        if lease.holder == self._members.me and known:
            self._book.save(lease)
