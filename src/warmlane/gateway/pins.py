"""Which account holds an object. Unlike warmth, this is durable: losing it would break a conversation."""

import asyncio
from collections.abc import Iterable, Sequence

from warmlane.core.recent import Recent
from warmlane.gateway.refusal import Refusal
from warmlane.ledger import Ledger

REFRESH_S = 86_400  # the ledger forgets pins that go unused
ENOUGH = 8  # objects, to tell where a conversation lives


class Pins:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._known: Recent[int, tuple[str, str | None, float]] = Recent(100_000)  # account, tenant, saved at

    async def owner(self, keys: Sequence[int], tenant: str | None, now: float) -> str | None:
        """The account that holds the first of these objects that we know."""
        keys = keys if tenant else keys[:ENOUGH]  # a tenant must own every one
        pins = [self._known.get(key) for key in keys]
        if not (all(pins) if tenant else any(pins)):
            stored = await asyncio.to_thread(self._ledger.find_pins, keys)
            pins = [
                pin or (key in stored and (*stored[key], 0)) or None
                for key, pin in zip(keys, pins, strict=True)
            ]
        known = [(key, pin) for key, pin in zip(keys, pins, strict=True) if pin]
        if tenant and any(creator not in (tenant, None) for _, (_, creator, _) in known):
            raise Refusal(404, "not_found", "The request names an object that does not exist for your key.")
        for key, (account, creator, saved_at) in known:
            if now - saved_at > REFRESH_S:
                self._save(key, account, creator, now)
        return known[0][1][0] if known else None

    def add(self, keys: Iterable[int], account: str, tenant: str | None, now: float) -> None:
        for key in keys:
            if not self._known.get(key):
                self._save(key, account, tenant, now)

    def _save(self, key: int, account: str, tenant: str | None, now: float) -> None:
        self._known.put(key, (account, tenant, now))
        self._ledger.pin(key, account, tenant, now)
