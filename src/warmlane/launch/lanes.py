"""Gives each of a client's base URLs an address on the gateway that leads to the same host."""

import re
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from warmlane.catalog import Catalog
from warmlane.config import Config, checked_url
from warmlane.core.errors import InputError

# Stands for the gateway's address, which is known only once it listens.
GATEWAY = "http://warmlane.invalid"

# An unknown host gets no field added to its requests, but Claude caches by markers wherever it is served.
_UNKNOWN_HOST = {
    "like": "openai-compatible",
    "models": [{"match": "claude-*", "formats": ["messages"], "use": "anthropic"}],
}
_KNOWN_HOSTS = {
    r"chatgpt\.com": {"like": "openai", "price_source": "openai"},
    r".+\.(openai|cognitiveservices|services\.ai)\.azure\.com": {"like": "azure", "price_source": "azure"},
}


class Lanes:
    def __init__(self, config: Config) -> None:
        self._config, self._catalog = config, Catalog(config.providers)
        self._providers = dict(config.providers)
        self._names = {
            _origin(url): name
            for name in (*self._catalog.names(), *config.providers)  # the user's own entries win
            if (url := self._catalog.provider(name).url)
        }
        self._pool_is_used = False

    def own_url(self, provider: str) -> str:
        """A provider's origin, which the configuration may have overridden."""
        return self._catalog.provider(provider).url or ""

    def to(self, url: object, source: str, *, maker: str | None = None, login: bool = False) -> str:
        """`maker`'s list prices stand in for an unknown host's. A `login` never goes to [upstreams]."""
        url = _checked(url, source)
        origin, path = _origin(url), urlsplit(url).path
        if not login and self._is_pooled(origin, source):
            self._pool_is_used = True
            return GATEWAY + "".join(re.findall(r"/v\d\w*$", path))
        if origin not in self._names:
            self._add(origin, maker)
        return f"{GATEWAY}/{self._names[origin]}{path}"

    def config(self) -> Config:
        """The configuration of a gateway that serves these lanes to this machine alone."""
        if self._config.tenants:
            raise InputError("`run` is for one user; use a configuration without [tenants], or `serve`")
        if self._config.upstreams and not self._pool_is_used:
            raise InputError(
                "the client would use none of the configuration's [upstreams]; "
                "give it an API key and the URL of one of them as its base URL"
            )
        server = replace(
            self._config.server, host="127.0.0.1", port=0, unready_s=0
        )  # no balancer to wait for
        return replace(self._config, server=server, providers=self._providers)

    def _is_pooled(self, origin: str, source: str) -> bool:
        upstreams = self._config.upstreams
        elsewhere = [name for name in upstreams if origin not in self._origins_of(name)]
        if len(elsewhere) == len(upstreams):
            return False
        for name in elsewhere:
            if not (upstreams[name].api_key_env or upstreams[name].google_credentials):
                raise InputError(
                    f"upstreams.{name} could be sent the key meant for {source}; give it an api_key_env"
                )
        return True

    def _origins_of(self, name: str) -> set[str]:
        upstream = self._config.upstreams[name]
        urls = upstream.urls or [upstream.url or self.own_url(upstream.provider)]
        return {_origin(checked_url(url, f"upstreams.{name}")) for url in urls if url}

    def _add(self, origin: str, maker: str | None) -> None:
        parts = urlsplit(origin)
        name = re.sub(r"[^a-z0-9.]+", "-", parts.netloc).strip("-.")
        while name in self._providers or name in self._catalog.names():
            name += "-"
        entry: dict[str, Any] = _UNKNOWN_HOST | ({"price_source": maker} if maker else {})
        for pattern, known in _KNOWN_HOSTS.items():
            if re.fullmatch(pattern, parts.hostname or ""):
                entry = known
        self._names[origin], self._providers[name] = name, entry | {"url": origin}


def _checked(url: object, source: str) -> str:
    """The message leaves out the URL, which may hold a key."""
    try:
        if isinstance(url, str) and not re.search(r"[${}]", url):
            return checked_url(url, source)
    except InputError:
        pass
    raise InputError(f"{source} must be an http or https URL, with no credential, query or placeholder")


def _origin(url: str) -> str:
    parts = urlsplit(url)
    usual_port = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.lower().removesuffix(usual_port)}"
