"""The gateway's own pages, for those who may see them."""

import asyncio
from importlib import import_module

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from warmlane.core.errors import InputError
from warmlane.gateway.refusal import Refusal
from warmlane.gateway.services import Services
from warmlane.gateway.siblings import all_metrics

OWN_PATHS = ("/healthz", "/readyz", "/metrics", "/dashboard")
HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}
CHALLENGE = {"WWW-Authenticate": 'Basic realm="Warmlane: the password is the admin key", charset="UTF-8"'}


async def own_page(services: Services, http: web.BaseRequest, path: str) -> web.StreamResponse | None:
    """For a path that starts with one of OWN_PATHS; None if it is not ours after all.

    It checks the request's source itself, since probes come under any name.
    """
    if path == "/healthz":
        return web.json_response({"status": "ok"})
    if path == "/readyz":
        return _readiness(services)
    services.guard.check_source(http)
    if path == "/metrics":
        services.guard.check_admin(http)
        page = (
            await all_metrics(services.workers_folder) if services.workers_folder else services.metrics.page()
        )
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_LATEST})
    if path == "/dashboard" or path.startswith("/dashboard/"):
        return await _dashboard(services, http)
    return None


def _readiness(services: Services) -> web.Response:
    """Requests flow without either store, so an outage must not take every gateway out of service."""
    stores = {"ledger": services.ledger.healthy} | ({"state": services.link.up} if services.link.log else {})
    body = {"status": "ready" if services.ready else "stopping"}
    body |= {name: "up" if up else "down" for name, up in stores.items()}
    return web.json_response(body, status=200 if services.ready else 503)


async def _dashboard(services: Services, http: web.BaseRequest) -> web.Response:
    try:
        services.guard.check_admin(http)
    except Refusal as refusal:
        if refusal.status != 401 or "text/html" not in http.headers.get("Accept", ""):
            raise
        return _ask_for_password(http)
    if http.method not in ("GET", "HEAD"):
        raise Refusal(405, "method_not_allowed", "The dashboard can only be read.")

    # Loading Jinja and Pygal would slow start-up, or on this thread stall every stream.
    await asyncio.to_thread(import_module, "warmlane.dashboard")
    from warmlane.dashboard import POLICY, Live, View, notice, page_at

    live = Live(
        ledger=services.ledger.location,
        now=services.clock(),
        base_urls=_base_urls(services, f"{http.scheme}://{http.host}"),
        alerts=services.alerts.active,
        records=services.dispatcher.learnt.records.items(),
    )
    try:
        path = http.path.removeprefix("/dashboard")
        status, html = await asyncio.to_thread(page_at, path, View.parse(http.query), live)
    except InputError as error:
        status, html = 503, notice("The ledger cannot be read", str(error))
    headers = HEADERS | {"Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'"}
    return web.Response(status=status, text=html, content_type="text/html", headers=headers)


def _ask_for_password(http: web.BaseRequest) -> web.Response:
    # A browser sends a password to the whole folder that asked for it. For /dashboard that would be
    # every path, those that we relay to upstreams included.
    if http.path == "/dashboard":
        location = http.rel_url.with_path("/dashboard/", keep_query=True)
        return web.Response(status=307, headers=HEADERS | {"Location": str(location)})
    text = "Log in with any user name, and the admin key as the password."
    return web.Response(status=401, text=text, headers=HEADERS | CHALLENGE)


def _base_urls(services: Services, url: str) -> dict[str, str]:
    if services.routes.everyone:
        return {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "GOOGLE_GEMINI_BASE_URL": url}
    return {
        "OPENAI_BASE_URL": f"{url}/openai/v1",
        "ANTHROPIC_BASE_URL": f"{url}/anthropic",
        "GOOGLE_GEMINI_BASE_URL": f"{url}/gemini",
    }
