"""Treating each host behind a router as an upstream of its own."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from aiohttp import ClientSession, ClientTimeout
from msgspec import Struct

from warmlane.catalog.router_hosts import RouterHost, RouterPrices, hosts_path, read_hosts
from warmlane.core.recent import Recent
from warmlane.gateway.headers import own_credentials
from warmlane.gateway.routes import Route
from warmlane.gateway.upstreams import Upstream, address
from warmlane.net.client import NETWORK_ERRORS
from warmlane.wire.router import Wishes

FRESH_S = 600
RETRY_S = 60
PATIENCE_S = 2  # for a model's first list; later ones are fetched behind the requests
BITS = {"fp32": 16, "bf16": 16, "fp16": 16, "fp8": 8, "mxfp8": 8, "int8": 8, "fp6": 6}
BITS |= {"fp4": 4, "mxfp4": 4, "nvfp4": 4, "int4": 4}


class Listing(Struct):
    fetch: "asyncio.Task[None] | None" = None
    stale_at: float = 0
    hosts: tuple[Upstream, ...] | None = None


class Routers:
    def __init__(self, session: ClientSession) -> None:
        self._session = session
        self._listings: Recent[tuple[Upstream, str], Listing] = Recent(2000)
        self._routes: Recent[tuple[Route, Wishes, tuple[Upstream, ...]], Route] = Recent(2000)

    async def expanded(
        self, route: Route, model: str, wishes: Wishes, credentials: dict[str, str], now: float
    ) -> Route:
        """The route, with the hosts that may serve the model put before each router."""
        behind = {
            router: await self._hosts(router, own_name or model, credentials, now)
            for router, own_name in route.models.items()
            if router.provider.router
        }
        key = (route, wishes, sum(behind.values(), ()))
        if (expanded := self._routes.get(key)) is None:
            models: dict[Upstream, str | None] = {}
            for upstream, own_name in route.models.items():
                hosts = _eligible(behind.get(upstream, ()), own_name or model, wishes)
                models |= dict.fromkeys((*hosts, upstream), own_name)
            self._routes.put(key, expanded := Route(models, route.policy))
        return expanded

    async def _hosts(
        self, router: Upstream, model: str, credentials: dict[str, str], now: float
    ) -> tuple[Upstream, ...]:
        if (listing := self._listings.get((router, model))) is None:
            self._listings.put((router, model), listing := Listing())
        if now >= listing.stale_at:
            listing.stale_at = now + RETRY_S
            listing.fetch = asyncio.create_task(self._fetch(router, model, credentials, listing, now))
        if listing.hosts is None and listing.fetch:
            await asyncio.wait([listing.fetch], timeout=PATIENCE_S)
            listing.hosts = listing.hosts or ()
        return listing.hosts or ()

    async def _fetch(
        self, router: Upstream, model: str, credentials: dict[str, str], listing: Listing, now: float
    ) -> None:
        url = address(
            router,
            ("" if router.base_path.endswith("/v1") else router.provider.api_path) + hosts_path(model),
            "",
        )
        headers = own_credentials(router, "chat") or credentials
        with suppress(*NETWORK_ERRORS, RuntimeError):  # RuntimeError: we are shutting down
            async with self._session.get(
                url, headers=headers, proxy=router.proxy, allow_redirects=False, timeout=ClientTimeout(20)
            ) as reply:
                if reply.status == 200 and (hosts := read_hosts(await reply.read())):
                    listing.stale_at = now + FRESH_S
                    if hosts != [upstream.host for upstream in listing.hosts or ()]:
                        listing.hosts = tuple(_as_upstream(router, host) for host in hosts)


def _as_upstream(router: Upstream, host: RouterHost) -> Upstream:
    prices = RouterPrices(router.provider, host)
    return replace(router, name=f"{router.name}/{host.tag}", host=host, prices=prices)


def _eligible(upstreams: tuple[Upstream, ...], model: str, wishes: Wishes) -> list[Upstream]:
    hosts = {
        upstream: host
        for upstream in upstreams
        if (host := upstream.host)
        and (not wishes.only or _is_named(host, wishes.only))
        and not _is_named(host, wishes.ignore)
        and (not host.supported_parameters or wishes.needs.issubset(host.supported_parameters))
    }
    best = max((BITS.get(host.quantization or "", 0) for host in hosts.values()), default=0)

    def is_precise(upstream: Upstream, host: RouterHost) -> bool:
        if allowed := wishes.quantizations or upstream.quantizations:
            return (host.quantization or "unknown") in allowed
        # Unasked, we move nobody below the best precision on offer. The model's maker defines it.
        return BITS.get(host.quantization or "", 0) == best or (
            host.quantization in (None, "unknown") and _is_named(host, (model.partition("/")[0],))
        )

    return [upstream for upstream, host in hosts.items() if is_precise(upstream, host)]


def _is_named(host: RouterHost, names: tuple[str, ...]) -> bool:
    return any(
        name in names for name in (host.tag.lower(), host.tag.partition("/")[0], host.provider_name.lower())
    )
