"""Which account holds an object. Unlike warmth, this is durable: losing it would break a conversation."""

import asyncio
from collections.abc import Iterable, Sequence

from msgspec import Struct

from warmlane.cluster.link import Link
from warmlane.core.errors import InputError
from warmlane.core.recent import Recent
from warmlane.gateway.refusal import Refusal
from warmlane.ledger import Ledger

REFRESH_S = 86_400  # the ledger forgets pins that go unused
ENOUGH = 8  # objects, to tell where a conversation lives


Pin = tuple[str, str | None, float]  # account, tenant, saved at


class Pinned(Struct, array_like=True):
    key: int
    pin: Pin


class Pins:
    def __init__(self, ledger: Ledger, link: Link, known: Iterable[tuple[int, Pin]]) -> None:
        self._ledger, self._link = ledger, link
        self.known: Recent[int, Pin] = Recent(100_000, known)
        link.on(Pinned, self._heard)

    def are_known(self, keys: Sequence[int], tenant: str | None) -> bool:
        return all(map(self.known.get, keys)) if tenant else any(map(self.known.get, keys[:ENOUGH]))

    async def owner(self, keys: Sequence[int], tenant: str | None, now: float) -> str | None:
        """The account that holds the first of these objects that we know."""
        keys = keys if tenant else keys[:ENOUGH]  # a tenant must own every one
        stored = {} if self.are_known(keys, tenant) else await self._stored(keys, tenant)
        pins = [self.known.get(key) or stored.get(key) for key in keys]
        known = [(key, pin) for key, pin in zip(keys, pins, strict=True) if pin]
        if tenant and any(creator not in (tenant, None) for _, (_, creator, _) in known):
            raise Refusal(404, "not_found", "The request names an object that does not exist for your key.")
        for key, (account, creator, saved_at) in known:
            if now - saved_at > REFRESH_S:
                self._save(key, account, creator, now)
        return known[0][1][0] if known else None

    def add(self, keys: Iterable[int], account: str, tenant: str | None, now: float) -> None:
        for key in keys:
            if not self.known.get(key):
                self._save(key, account, tenant, now)

    async def _stored(self, keys: Sequence[int], tenant: str | None) -> dict[int, Pin]:
        await self._link.catch_up()  # another gateway may have seen it made a moment ago
        if self.are_known(keys, tenant):
            return {}
        try:
            stored = await asyncio.to_thread(self._ledger.find_pins, keys)
        except InputError:
            if not tenant:
                return {}
            why = "The ledger is down, so we cannot tell whose object the request names."
            raise Refusal(503, "owner_unknown", why, {"Retry-After": "5"}) from None
        return {key: (*pin, 0) for key, pin in stored.items()}

    def _save(self, key: int, account: str, tenant: str | None, now: float) -> None:
        self.known.put(key, pin := (account, tenant, now))
        self._ledger.pin(key, *pin)
        self._link.tell(Pinned(key, pin), urgent=True)

    def _heard(self, news: Pinned, _: str) -> None:
        known = self.known.get(news.key)
        if (
            known is None or known[1] is None or known[1] == news.pin[1]
        ):  # nobody takes a tenant's object away
            self.known.put(news.key, news.pin)
            if not self._ledger.shared:
                self._ledger.pin(news.key, *news.pin)
