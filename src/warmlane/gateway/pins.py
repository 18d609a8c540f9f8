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
DOUBT_S = 60  # for this long, the owner of an object that we did not know may still turn up in the ledger
ENOUGH = 8  # objects, to tell where a conversation lives


Pin = tuple[str, str | None, float]  # account, tenant, saved at


class Pinned(Struct, array_like=True):
    key: int
    pin: Pin


class Pins:
    def __init__(self, ledger: Ledger, link: Link, known: Iterable[tuple[int, Pin]]) -> None:
        self._ledger, self._link = ledger, link
        self.known: Recent[int, Pin] = Recent(100_000, known)
        self._doubted: Recent[int, float] = Recent(10_000)  # until when
        link.on(Pinned, self._heard)

    def _are_known(self, keys: Sequence[int], tenant: str | None) -> bool:
        if not tenant:
            return any(map(self.known.get, keys))
        return all(map(self.known.get, keys)) and not any(map(self._doubted.get, keys))

    async def owner(self, keys: Sequence[int], tenant: str | None, now: float) -> str | None:
        """The account that holds the first of these objects that we know."""
        keys = keys if tenant else keys[:ENOUGH]  # a tenant must own every one
        if not self._are_known(keys, tenant):
            await self._look_up(keys, tenant, now)
        known = [(key, pin) for key in keys if (pin := self.known.get(key))]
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

    async def _look_up(self, keys: Sequence[int], tenant: str | None, now: float) -> None:
        await self._link.catch_up()  # another gateway may have seen it made a moment ago
        if self._are_known(keys, tenant):
            return
        try:
            stored = await asyncio.to_thread(self._ledger.find_pins, keys)
        except InputError:
            if not tenant:
                return
            why = "The ledger is down, so we cannot tell whose object the request names."
            raise Refusal(503, "owner_unknown", why, {"Retry-After": "5"}) from None
        for key, (account, creator) in stored.items():
            known, doubted_until = self.known.get(key), self._doubted.get(key)
            if known is None or (creator and not known[1]):
                self._note(key, (account, creator, 0), now)
            elif doubted_until and now > doubted_until:
                self._doubted.pop(key)

    def _save(self, key: int, account: str, tenant: str | None, now: float) -> None:
        self._note(key, pin := (account, tenant, now), now)
        self._ledger.pin(key, *pin)
        self._link.tell(Pinned(key, pin), urgent=True)

    def _note(self, key: int, pin: Pin, now: float) -> None:
        if pin[1]:
            self._doubted.pop(key)
        elif not self.known.get(key):
            self._doubted.put(key, now + DOUBT_S)
        self.known.put(key, pin)

    def _heard(self, news: Pinned, _: str) -> None:
        known = self.known.get(news.key)
        if known is None or known[1] in (None, news.pin[1]):  # nobody takes a tenant's object away
            self._note(news.key, news.pin, news.pin[2])
            if not self._ledger.shared:
                self._ledger.pin(news.key, *news.pin)
