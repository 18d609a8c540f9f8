"""Everywhere that one model can be bought: price lists, the user's upstreams, a router's hosts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import msgspec

from warmlane.catalog import Catalog, PriceList
from warmlane.catalog.offers import Offer, offers_of, other_sellers
from warmlane.catalog.router_hosts import RouterPrices, read_hosts
from warmlane.config import Config, TargetConfig
from warmlane.core.errors import InputError
from warmlane.plan.inputs import read_json
from warmlane.plan.same_model import near_names, parsed, quantization, same_model

Source = Literal["config", "catalogue", "endpoints", "genai-prices"]
NameTest = Callable[[str], bool]


@dataclass(frozen=True, slots=True)
class Seller:
    host: str
    source: Source
    offer: Offer
    prices: PriceList | RouterPrices
    quantization: str | None = None


def sellers_of(model: str, config: Config, endpoints: Path | None) -> tuple[list[Seller], list[str]]:
    """The sellers, and the near names that were left out."""
    if not parsed(model).words:
        raise InputError(f"{model!r} is not a model's name; try one such as gpt-oss-120b")
    catalog = Catalog(config.providers)
    ours = [catalog.provider(name) for name in catalog.names()]
    offers = [offer for provider in (*ours, *other_sellers(catalog)) for offer in offers_of(provider)]
    same = same_model(model, offers)
    matching = [offer for offer in offers if same(offer.model)]
    sellers = [*_configured(model, same, config, catalog, matching)]
    for offer in matching:
        source: Source = "catalogue" if offer.provider in ours else "genai-prices"
        sellers.append(
            Seller(offer.provider.name, source, offer, PriceList(offer.provider), quantization(offer.model))
        )
    if endpoints:
        sellers += _behind_router(model, same, endpoints, catalog)
    near = near_names(model, [offer for offer in offers if not same(offer.model)])
    if not sellers:
        hint = f"Near names: {', '.join(near)}." if near else "Add its host and prices with --config."
        raise InputError(f"no host is known to sell {model!r}. {hint}")
    return sellers, near


def _configured(
    model: str, same: NameTest, config: Config, catalog: Catalog, matching: list[Offer]
) -> Iterator[Seller]:
    for name, asked in dict.fromkeys(_targets(model, same, config)):
        if not (upstream := config.upstreams.get(name)):
            raise InputError(f"[models] names the upstream {name!r}, which is not in [upstreams]")
        provider = catalog.provider(upstream.provider)
        listed = [offer for offer in matching if offer.provider is provider]
        if asked is None and not listed and not upstream.prices and offers_of(provider):
            continue  # it takes any name, but its list lacks this one
        offer = Offer(provider, asked or model, asked or model)
        if asked is None and listed:
            offer = listed[0]
        yield Seller(name, "config", offer, PriceList(provider, upstream.prices), quantization(offer.model))


def _targets(model: str, same: NameTest, config: Config) -> Iterator[tuple[str, str | None]]:
    """Each upstream that serves the model, with the name that the configuration gives it there."""
    if not config.models:
        yield from ((name, None) for name in config.upstreams)
    for pattern, route in config.models.items():
        named = "*" not in pattern and same(pattern)
        for entry in route.targets:
            target = TargetConfig(upstream=entry) if isinstance(entry, str) else entry
            if named or (target.model and same(target.model)):
                yield target.upstream, target.model or pattern
            elif target.model is None and fnmatchcase(model, pattern):
                yield target.upstream, None


def _behind_router(model: str, same: NameTest, path: Path, catalog: Catalog) -> list[Seller]:
    listing = read_json(path)
    if not (hosts := read_hosts(msgspec.json.encode(listing))):
        raise InputError(
            f"{path} lists no hosts; save the reply of OpenRouter's /api/v1/models/MODEL/endpoints"
        )
    listed = str(listing["data"].get("id", model))
    if not same(listed):
        raise InputError(f"{path} lists the hosts of {listed}, not of {model}")
    router = catalog.provider("openrouter")
    offer = Offer(router, listed, listed)
    return [
        Seller(
            f"openrouter/{host.tag}",
            "endpoints",
            offer,
            RouterPrices(router, host),
            None if host.quantization == "unknown" else host.quantization,
        )
        for host in hosts
    ]
