"""Who may use the gateway."""

import hashlib
import hmac
import socket
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from aiohttp import web

from warmlane.config import Config, key_in
from warmlane.core.errors import InputError
from warmlane.gateway.headers import GATEWAY_KEY, credentials_of
from warmlane.gateway.refusal import Refusal
from warmlane.net.urls import as_address, is_loopback

COUNTING_PATHS = ("*/messages/count_tokens", "*/responses/input_tokens", "*:countTokens", "/tokenize")
PROXIED = ("Forwarded", "X-Forwarded-For", "X-Real-IP")  # a proxy on this machine passes on anyone
LISTING_PATHS = ("*/models", "*/models/*", "/api/hello")


@dataclass(frozen=True)
class Tenant:
    name: str
    upstreams: frozenset[str] | None


class Guard:
    def __init__(self, config: Config) -> None:
        server = self._server = config.server
        self._local = is_loopback(server.host)
        if (
            not self._local
            and not config.tenants
            and any(u.api_key_env or u.google_credentials for u in config.upstreams.values())
        ):
            raise InputError(
                f"anyone who can reach {server.host} could spend the upstreams' keys; "
                "add [tenants.NAME] with a key_env, or listen on 127.0.0.1"
            )
        self._tenants: dict[bytes, Tenant] = {}
        for name, tenant in config.tenants.items():
            key = _digest(key_in(tenant.key_env, f"tenants.{name}.key_env"))
            if key in self._tenants:
                raise InputError(f"tenants {self._tenants[key].name} and {name} have the same key")
            self._tenants[key] = Tenant(
                name, None if tenant.upstreams is None else frozenset(tenant.upstreams)
            )
        admin_env = server.admin_key_env
        self._admin = _digest(key_in(admin_env, "server.admin_key_env")) if admin_env else None
        if self._admin in self._tenants:
            raise InputError(f"the admin and the tenant {self._tenants[self._admin].name} have the same key")
        self._is_own_host = lru_cache(maxsize=64)(self._check_host)

    def check_source(self, request: web.BaseRequest) -> None:
        """A web page could otherwise spend the keys, directly or by pointing its own name at this address."""
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        if host and not self._is_own_host(host):
            raise Refusal(
                403, "foreign_host", f"Add `{host[:100]}` to server.allowed_hosts to use that name."
            )
        if origin is None:
            opened = request.headers.get("Sec-Fetch-Dest") == "document" and request.path.split("/")[1:2] == [
                "dashboard"
            ]
            if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not opened:
                raise Refusal(403, "foreign_origin", "Requests from other web pages are refused.")
        elif origin.partition("://")[2] != host and not _matches(origin, self._server.allowed_origins):
            advice = f"Add `{origin[:100]}` to server.allowed_origins to allow this one."
            raise Refusal(403, "foreign_origin", f"Requests from web pages are refused. {advice}")

    def tenant_of(self, request: web.BaseRequest) -> Tenant | None:
        if not self._tenants:
            return None
        # Only digests are compared, so timing tells a guesser nothing about a key.
        for key in (request.headers.get(GATEWAY_KEY, ""), *credentials_of(request)):
            if tenant := self._tenants.get(_digest(key)):
                return tenant
        fault = (
            "That key is no tenant's. " if GATEWAY_KEY in request.headers or credentials_of(request) else ""
        )
        raise Refusal(401, "invalid_api_key", f"{fault}Send your gateway key as the API key.")

    def holds_gateway_key(self, request: web.BaseRequest) -> bool:
        if not self._tenants and not self._admin:
            return False
        return any(
            (digest := _digest(k)) in self._tenants or digest == self._admin for k in credentials_of(request)
        )

    def check_admin(self, request: web.BaseRequest) -> None:
        if self._admin is None:
            near = self._local or (not self._tenants and is_loopback(request.remote or ""))
            if not near or any(name in request.headers for name in PROXIED):
                raise Refusal(
                    403, "admin_only", "Set server.admin_key_env to open this page beyond loopback."
                )
        elif not any(hmac.compare_digest(_digest(key), self._admin) for key in credentials_of(request)):
            raise Refusal(401, "admin_only", "Send the admin key as a bearer token.")

    def check_relay(self, method: str, path: str) -> None:
        """Tenants share the upstreams' accounts, so they get no free run of them."""
        allowed = self._server.relay_paths + (LISTING_PATHS if method in ("GET", "HEAD") else COUNTING_PATHS)
        if ".." in unquote(path) or not _matches(path, allowed):
            raise Refusal(
                403, "path_not_allowed", "With tenants, this path must be listed in server.relay_paths."
            )

    def _check_host(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        if address := as_address(name):
            own = address.is_loopback or address.is_unspecified or not self._local
        else:
            own = name in ("localhost", self._server.host.lower(), socket.gethostname().lower())
        return own or _matches(name, self._server.allowed_hosts) or _matches(host, self._server.allowed_hosts)


def _matches(text: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(text.lower(), pattern.lower()) for pattern in patterns)


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()
