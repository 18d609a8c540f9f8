"""The servers that requests go to, built from the configuration."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from urllib.parse import urlsplit

from msgspec import structs
from yarl import URL

from warmlane.catalog import Catalog, PriceList, Provider
from warmlane.catalog.router_hosts import RouterHost, RouterPrices
from warmlane.config import KvEventsConfig, UpstreamConfig, checked_url, key_in
from warmlane.core.bill import token_rates
from warmlane.core.contract import Format
from warmlane.core.errors import InputError
from warmlane.core.money import Rates
from warmlane.core.outcome import Outcome
from warmlane.gateway.google import GoogleToken
from warmlane.net.client import proxy_for
from warmlane.net.discovery import DISCOVERED, replicas_at
from warmlane.net.urls import joined
from warmlane.wire.endpoints import endpoint_of

_ENDPOINT = re.compile(r"/(chat/completions|completions|responses|messages)$")  # pasted with the base URL


@dataclass(frozen=True, eq=False, kw_only=True)
class Upstream:
    name: str
    group: str  # its table in the configuration
    provider: Provider
    origin: str
    base_path: str
    account: str
    prices: PriceList | RouterPrices
    proxy: URL | None
    key: str | GoogleToken | None = None
    kms_key: str | None = None
    at_own_url: bool = False  # then each format has the path that the catalogue gives it
    quantizations: tuple[str, ...] = ()
    host: RouterHost | None = None  # where this is one host behind a router
    draining: bool = False
    shared_tier: str | None = None
    kv_events: KvEventsConfig | None = None

    def __repr__(self) -> str:
        return f"Upstream({self.name})"

    def rates(self, model: str, format: Format, outcome: Outcome, *, marked: bool) -> Rates | None:
        """A host may answer, and bill, as another model than the one that was asked for."""
        if (tokens := outcome.usage.input_tokens) is None:
            return None
        terms = (format, tokens, outcome.started_at, outcome.service_tier)
        rates = self.prices.rates(outcome.served_model or model, *terms) or self.prices.rates(model, *terms)
        if rates and marked:
            read = token_rates(rates, self.provider.contract(model, format), marked=True)[1]
            return (
                rates if read in (rates.cache_read, rates.input) else structs.replace(rates, cache_read=read)
            )
        return rates


def configured(group: str, config: UpstreamConfig, catalog: Catalog) -> list[Upstream]:
    where = f"upstreams.{group}"
    try:
        provider = catalog.provider(config.provider)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if config.url and config.urls:
        raise InputError(f"{where}: give `url` or `urls`, not both")
    own_url = provider.url and provider.url + provider.api_path
    given = config.urls or tuple(filter(None, [config.url or own_url]))
    urls = [_ENDPOINT.sub("", checked_url(each, where)) for url in given for each in replicas_at(url, where)]
    drained = {checked_url(url, f"{where}.drain") for url in config.drain}
    events = {checked_url(url, f"{where}.kv_events"): each for url, each in config.kv_events.items()}
    if (stray := (drained | events.keys()).difference(urls)) and not is_discovered(config):
        raise InputError(f"{where}: {min(stray)} is not one of its URLs")
    if not urls:
        raise InputError(f"{where}: {provider.name} has no address of its own, so give a `url`")
    names = (
        [f"{group}@{url.partition('://')[2].removesuffix('/v1')}" for url in urls]
        if config.urls or is_discovered(config)
        else [group]
    )
    if len(set(names)) < len(names):
        raise InputError(f"{where}: a URL is listed twice")
    if not all(name.isascii() and name.isprintable() for name in names):
        raise InputError(f"{where}: names and URLs go into a header, so they must be printable ASCII")
    key: str | GoogleToken | None = GoogleToken(where) if config.google_credentials else None
    key = key_in(config.api_key_env, f"{where}.api_key_env") if config.api_key_env else key
    prices = PriceList(provider, config.prices)
    return [
        replace(
            plain(name, provider, url),
            group=group,
            key=key,
            kms_key=config.kms_key,
            account=config.account or name,
            prices=prices,
            quantizations=tuple(each.lower() for each in config.quantizations),
            at_own_url=not (config.url or config.urls),
            draining=url in drained,
            shared_tier=group if config.shared_cache else None,
            kv_events=events.get(url),
        )
        for name, url in zip(names, urls, strict=True)
    ]


def is_discovered(config: UpstreamConfig) -> bool:
    return any(url.startswith(DISCOVERED) for url in (*config.urls, config.url or ""))


def plain(name: str, provider: Provider, url: str) -> Upstream:
    parts = urlsplit(url)
    return Upstream(
        name=name,
        group=name,
        provider=provider,
        origin=f"{parts.scheme}://{parts.netloc}",
        base_path=parts.path.rstrip("/"),
        account=name,
        prices=PriceList(provider),
        proxy=proxy_for(url),
    )


@lru_cache(maxsize=4096)
def address(upstream: Upstream, path: str, query: str) -> URL:
    base = upstream.base_path
    if upstream.at_own_url and (endpoint := endpoint_of(path.removesuffix("/count_tokens"))):
        base = upstream.provider.endpoint(endpoint.wire.name).api_path
    url = upstream.origin + joined(base, path)
    return URL(f"{url}?{query}" if query else url, encoded=True)
