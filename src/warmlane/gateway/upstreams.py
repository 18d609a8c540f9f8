"""The servers that requests go to, built from the configuration."""

from dataclasses import dataclass, replace
from functools import lru_cache
from urllib.parse import urlsplit

from msgspec import structs
from yarl import URL

from warmlane.catalog import Catalog, PriceList, Provider
from warmlane.catalog.router_hosts import RouterHost, RouterPrices
from warmlane.config import UpstreamConfig, checked_url, key_in
from warmlane.core.bill import token_rates
from warmlane.core.contract import Format
from warmlane.core.errors import InputError
from warmlane.core.money import Rates
from warmlane.core.outcome import Outcome
from warmlane.gateway.google import GoogleToken
from warmlane.net.client import proxy_for
from warmlane.net.urls import joined
from warmlane.wire.endpoints import endpoint_of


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
    urls = [checked_url(url, where) for url in config.urls or filter(None, [config.url or own_url])]
    if not urls:
        raise InputError(f"{where}: {provider.name} has no address of its own, so give a `url`")
    names = (
        [f"{group}@{url.partition('://')[2].removesuffix('/v1')}" for url in urls] if config.urls else [group]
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
        )
        for name, url in zip(names, urls, strict=True)
    ]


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
