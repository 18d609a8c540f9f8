"""The servers that requests go to, built from the configuration."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from warmlane.catalog import Catalog, PriceList, Provider
from warmlane.config import UpstreamConfig, checked_url
from warmlane.core.contract import Format
from warmlane.core.errors import InputError
from warmlane.core.money import Rates
from warmlane.core.outcome import Outcome
from warmlane.gateway.loopback import is_loopback
from warmlane.wire.endpoints import endpoint_of

_VERSION = re.compile(r"/v\d+[a-z]*\d*(?=/|$)")
_UNDER_VERSION = ("/models", "/embeddings", "/files", "/responses", "/messages")


@dataclass(frozen=True, eq=False, kw_only=True)
class Upstream:
    name: str
    group: str  # its table in the configuration
    provider: Provider
    origin: str
    base_path: str
    key: str | None
    account: str
    prices: PriceList
    proxy: URL | None

    def __repr__(self) -> str:
        return f"Upstream({self.name})"

    def rates(self, model: str, format: Format, outcome: Outcome) -> Rates | None:
        """A host may answer, and bill, as another model than the one that was asked for."""
        if (tokens := outcome.usage.input_tokens) is None:
            return None
        terms = (format, tokens, outcome.started_at, outcome.service_tier)
        return self.prices.rates(outcome.served_model or model, *terms) or self.prices.rates(model, *terms)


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
    key = secret(config.api_key_env, f"{where}.api_key_env") if config.api_key_env else None
    prices = PriceList(provider, config.prices)
    return [
        upstream(name, group, provider, url, prices, key=key, account=config.account)
        for name, url in zip(names, urls, strict=True)
    ]


def upstream(
    name: str,
    group: str,
    provider: Provider,
    url: str,
    prices: PriceList,
    *,
    key: str | None = None,
    account: str | None = None,
) -> Upstream:
    parts = urlsplit(url)
    return Upstream(
        name=name,
        group=group,
        provider=provider,
        origin=f"{parts.scheme}://{parts.netloc}",
        base_path=parts.path.rstrip("/"),
        key=key,
        account=account or name,
        prices=prices,
        proxy=proxy_for(url),
    )


def secret(variable: str, where: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,63}", variable) or (len(variable) > 30 and not variable.isupper()):
        # People paste the key itself here, and it must not reach a log.
        raise InputError(f"{where} takes the name of an environment variable, not the key")
    if not (value := os.environ.get(variable, "").strip()):
        raise InputError(f"{where}: the environment variable {variable} is not set")
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{where}: the value of {variable} has characters that a header cannot hold")
    return value


def proxy_for(url: str) -> URL | None:
    """Looked up once: aiohttp's own look-up costs two thread hops a request, and reads ~/.netrc too."""
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc) or (is_loopback(parts.hostname or "") and _is_remote(proxy)):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


def _is_remote(proxy: str) -> bool:
    """A proxy on another machine cannot reach our loopback."""
    return not is_loopback(urlsplit(proxy if "://" in proxy else f"//{proxy}").hostname or "")


@lru_cache(maxsize=4096)
def address(upstream: Upstream, path: str, query: str) -> URL:
    url = upstream.origin + joined(upstream.base_path, path)
    return URL(f"{url}?{query}" if query else url, encoded=True)


def joined(base: str, path: str) -> str:
    """A client's path under an upstream's. Either may hold the API's version, or both, or neither."""
    if not base or path.startswith(base + "/"):
        return path
    root, versioned = base.removesuffix("/v1"), _VERSION.match(path)
    if root and path.startswith(root + "/"):
        return path
    if root != base and (versioned or not (endpoint_of(path) or path.startswith(_UNDER_VERSION))):
        return root + path  # engines keep /tokenize here
    return base + path[versioned.end() :] if versioned and _VERSION.search(base) else base + path
