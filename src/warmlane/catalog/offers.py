"""Who sells which models: the catalogue's hosts, and the other sellers that genai-prices knows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from warmlane.catalog.listed import price_sources
from warmlane.catalog.provider import Provider
from warmlane.catalog.registry import Catalog

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


@dataclass(frozen=True, slots=True)
class Offer:
    provider: Provider
    model: str  # as the host's list spells it
    priced_as: str  # a name that finds its prices


def offers_of(provider: Provider) -> list[Offer]:
    globs = [(rule.match,) if isinstance(rule.match, str) else rule.match for rule in provider.prices]
    names = {name: name for each in globs for name in each if not set(name) & set("*?[")}
    if provider.price_source:
        seller = price_sources()[provider.price_source]
        for model in seller.models:
            if _on_sale(provider, model):
                # An id need not match its own entry: Fireworks wants a path, Bedrock a region.
                tried = (model.id, *_literals(model.match))
                if found := next((name for name in tried if seller.find_model(name) is model), None):
                    names[model.id] = found
    return [Offer(provider, name, priced_as) for name, priced_as in names.items()]


def other_sellers(catalog: Catalog) -> list[Provider]:
    """Hosts whose prices we know, but not what their caches do."""
    known = {*catalog.names(), *(catalog.provider(name).price_source for name in catalog.names())}
    tables = {
        id: {"like": "openai-compatible", "price_source": id} for id in price_sources() if id not in known
    }
    return list(map(Catalog(tables).provider, tables))


def _on_sale(provider: Provider, model: "ModelInfo") -> bool:
    # Google has one list for the Gemini API and for Vertex, which alone sells other makers' models.
    if provider.name == "gemini" and (not model.id.startswith("gem") or model.id.endswith("-maas")):
        return False
    # Some makers' lists hold a reseller's price for a model that they do not serve themselves.
    return not model.deprecated and not (model.price_comments or "").startswith("Imported from")


def _literals(clause: object) -> Iterator[str]:
    for inner in (*getattr(clause, "or_", ()), *getattr(clause, "and_", ())):
        yield from _literals(inner)
    yield from (getattr(clause, key) for key in ("equals", "starts_with", "contains") if hasattr(clause, key))
