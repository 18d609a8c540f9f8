"""Objects that clients make through the gateway. We count their rent, and never touch them."""

from collections.abc import Iterable, Mapping

import msgspec
from msgspec import Struct

from warmlane.cluster.link import Link
from warmlane.cluster.members import UNSTAMPED, Stamp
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


class Known(Struct):
    lease: Lease
    stamp: Stamp


class ClientRentals:
    """Every gateway knows them all, since a client may make, use and delete one through any."""

    def __init__(self, book: Book, link: Link) -> None:
        self._book, self._link, self._members = book, link, link.members
        self.leases: dict[int, Lease] = {}  # the open ones, by the key of their names
        self._known: dict[str, Known] = {}  # by id; one that was deleted stays until it would have expired
        link.on(Known, self._heard)
        self._members.on_join.append(self._tell_all)

    def review(self, lease: Lease, *, orphaned: bool) -> None:
        """Take in the ledger's copy."""
        if lease.state == "released" and lease.id in self._known:
            self._keep(Known(lease, UNSTAMPED))
        elif orphaned and lease.id not in self._known:
            lease.holder = self._members.me
            self._save(lease)

    def called(self, method: str, path: str, upstream: Upstream, tenant: str | None, reply: bytes) -> None:
        """Take in a successful call to a host's API for cache objects."""
        api, now = api_of(path), self._book.clock()
        lease = self.leases.get(id_key(path))
        if method == "DELETE" and lease:
            self._close(lease, min(now, lease.expires_at))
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
            lease = Lease(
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
        now, me = self._book.clock(), self._members.me
        for known in list(self._known.values()):
            if (lease := known.lease).state == "released":
                if now >= lease.expires_at:
                    del self._known[lease.id]
                continue
            if self._link.inherits(lease.holder):
                lease.holder = me
                self._save(lease)
            if lease.holder == me and self._book.accrue(lease):
                self._link.tell(known)
            if lease.holder == me and now >= lease.expires_at:
                self._close(lease, lease.expires_at)

    def _close(self, lease: Lease, ended_at: float) -> None:
        self._book.close(lease, ended_at)
        self._changed(lease)

    def _save(self, lease: Lease) -> None:
        self._book.save(lease)
        self._changed(lease)

    def _changed(self, lease: Lease) -> None:
        last = self._known.get(lease.id)
        self._keep(
            known := Known(lease, self._members.stamp(last.stamp if last else UNSTAMPED, self._book.clock()))
        )
        self._link.tell(known)

    def _keep(self, known: Known) -> None:
        lease, key = known.lease, id_key(known.lease.name or "")
        self._known[lease.id], self.leases[key] = known, lease
        if lease.state == "released":
            del self.leases[key]

    def _tell_all(self) -> None:
        for known in self._known.values():
            self._link.tell(known)

    def _heard(self, theirs: Known, _: str) -> None:
        copies = [*filter(None, [self._known.get(theirs.lease.id)]), theirs]
        newest = max(copies, key=lambda each: (each.lease.state == "released", each.stamp))
        newest.lease.booked_hours = max(each.lease.booked_hours for each in copies)
        self._keep(newest)
        if newest is theirs and (theirs.lease.holder == self._members.me or theirs.lease.state == "released"):
            self._book.save(theirs.lease)  # the sender's ledger may be another
