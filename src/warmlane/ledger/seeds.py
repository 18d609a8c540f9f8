"""Audits' findings, kept for the gateway to start from."""

from collections.abc import Iterable

import msgspec

from warmlane.core.delivery import Seed
from warmlane.ledger.ledger import Ledger

NAME = "seeds"


def load_seeds(ledger: Ledger) -> list[Seed]:
    return msgspec.json.decode(ledger.load(NAME) or b"[]", type=list[Seed])


def save_seeds(ledger: Ledger, seeds: Iterable[Seed]) -> None:
    newest = {(seed.origin, seed.model, seed.host): seed for seed in (*load_seeds(ledger), *seeds)}
    ledger.save(NAME, msgspec.json.encode(list(newest.values())))
