"""Which requests use a rented object, and when a repeated prefix gets one."""

from collections.abc import Mapping

from warmlane.cluster.link import Link
from warmlane.cluster.treasury import Treasury
from warmlane.core.edits import RentalUse
from warmlane.core.lease import Lease
from warmlane.core.prompt import DIGEST_BYTES
from warmlane.core.renting import RentalTerms, wants_object
from warmlane.gateway.call_id import new_request_id
from warmlane.gateway.rentals.book import Book
from warmlane.gateway.rentals.keeper import REFUSED_S, Keeper, Rented
from warmlane.gateway.rentals.prospects import Prospects
from warmlane.gateway.upstreams import Upstream
from warmlane.state.flight import Flight
from warmlane.wire.cache_objects import APIS, MoonshotObjects, fingerprint
from warmlane.wire.format import Request

SAFE_S = 2  # an object this near its expiry is not used


class OwnRentals:
    def __init__(self, book: Book, link: Link, treasury: Treasury) -> None:
        self._link, self._treasury, self._clock = link, treasury, book.clock
        self._prospects = Prospects(link)
        self.keeper = Keeper(book, link, treasury, self._prospects)

    def applies(self, flight: Flight, upstream: Upstream, headers: Mapping[str, str]) -> bool:
        """On our own credentials only, since we must be able to delete what we make."""
        prompt, rents = flight.plan.prompt, self._treasury.limits["rent"]
        if not (rents and upstream.key and flight.candidate.target.contract.rental and prompt.depth):
            return False
        own_object = prompt.partial or MoonshotObjects.HEADER in headers
        return bool(flight.plan.allowance) and not own_object and not prompt.manual

    def use(self, flight: Flight, request: Request, path: str, implicit_tokens: float) -> RentalUse | None:
        """The object that saves this request most, if any does."""
        now = self._clock()
        for prospect in self._prospects.along(flight, path):
            rented, depth = self.keeper.rented.get(prospect.key), len(prospect.digests) // DIGEST_BYTES
            if rented and now < rented.usable_until - SAFE_S and depth < flight.prompt.depth:
                api, saving = (
                    APIS[rented.lease.api],
                    rented.terms.saving_usd(prospect.tokens, implicit_tokens),
                )
                fits = api.rentable_depth(request, depth) == depth
                if saving > 0 and fits and fingerprint(api.content(request, depth)) == rented.fingerprint:
                    return self._use(rented, depth, saving, now)
        return None

    def observe(self, flight: Flight, upstream: Upstream, request: Request, path: str) -> None:
        """Take in a request that went without an object, and rent one if it is time."""
        prompt, usage, target = flight.plan.prompt, flight.outcome.usage, flight.candidate.target
        rental, now = target.contract.rental, self._clock()
        assert rental
        terms = RentalTerms.of(rental, target.rates(usage.input_tokens or 0, now))
        if terms is None or not usage.input_tokens:
            return
        api = APIS[rental.api]
        self._prospects.notice(flight, path, api.rentable_depth(request, flight.plan.match.depth))
        for prospect in self._prospects.along(flight, path):
            depth = len(prospect.digests) // DIGEST_BYTES
            if prospect.key in self.keeper.rented:
                return
            # Media is sized by the host's count, since only the text that follows it is ours to estimate.
            prospect.tokens = max(0, usage.input_tokens - (prompt.tokens - prompt.tokens_at(depth)))
            prospect.used(terms, now)
            minimum = self.keeper.minimums.get((upstream.name, target.model), rental.min_tokens)
            wanted = wants_object(prospect, terms, usage, now) and prospect.tokens >= minimum
            self._link.tell(prospect)
            if wanted and api.rentable_depth(request, depth) == depth:
                lease = Lease(
                    id=new_request_id(now),
                    owner="warmlane",
                    state="pending",
                    holder=self._link.members.me,
                    api=rental.api,
                    provider=upstream.provider.name,
                    upstream=upstream.name,
                    root=api.root_of(path),
                    tenant=flight.caller.tenant,
                    model=target.model,
                    name=None,
                    tokens=usage.input_tokens,  # an upper bound, until the host says
                    usd_per_hour=terms.rent_usd(usage.input_tokens, 3600),
                    creation_usd=usage.input_tokens * terms.creation,
                    created_at=now,
                    expires_at=now + terms.ttl_s(prospect),
                    last_used_at=now,
                )
                if self._treasury.covers("rent", lease.committed_usd):
                    content = api.content(request, depth)
                    self.keeper.rent(Rented(lease, prospect, terms, fingerprint(content)), content)
                return

    def vanished(self, name: str) -> None:
        """The host refused an object, and took the same request inline."""
        for rented in [each for each in self.keeper.rented.values() if each.lease.name == name]:
            if rented.lease.uses <= 1:  # it never worked, so another would not
                rented.prospect.refused_until = self._clock() + REFUSED_S
            self.keeper.end(rented)

    def _use(self, rented: Rented, depth: int, saving_usd: float, now: float) -> RentalUse:
        lease, api, ttl_s = rented.lease, APIS[rented.lease.api], None
        if api.extends_on_use and rented.usable_until < lease.expires_at:  # this request takes it to the host
            rented.usable_until, ttl_s = lease.expires_at, round(lease.expires_at - now)
        rented.prospect.used(rented.terms, now)
        self.keeper.used(rented, saving_usd)
        assert lease.name
        return RentalUse(lease.api, lease.name, depth, api.headers(lease.name, ttl_s))
