from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from warmlane.gateway import headers
from warmlane.gateway.routes import Route
from warmlane.gateway.services import Services
from warmlane.gateway.upstreams import Upstream, address
from warmlane.state.flight import Caller
from warmlane.wire.endpoints import endpoint_of, model_in, with_model


class Call:
    """One request from a client: who sent it, and where it may go."""

    tenant: str | None
    allowed: frozenset[str] | None  # the upstreams that the tenant is confined to
    caller: Caller
    route: Route
    sends_credentials: bool

    def __init__(self, services: Services, http: web.BaseRequest, request_id: str) -> None:
        self.services, self.http, self.id = services, http, request_id
        tenant = services.guard.tenant_of(http)
        self.tenant = tenant.name if tenant else None
        self.allowed = tenant.upstreams if tenant else None
        path, _, self._query = http.raw_path.partition("?")
        self.provider_route, self.path = services.routes.split(path, http.headers)
        self.endpoint = endpoint_of(self.path) if http.method == "POST" else None
        self.format = self.endpoint.wire.name if self.endpoint else headers.format_hinted_by(http.headers)
        # Whether it can matter later which account, or which tenant, an object belongs to.
        everyone = self.provider_route or services.routes.everyone
        self.tracks_objects = tenant is not None or (everyone is not None and everyone.has_rival_accounts)
        self.creates_cache = self.endpoint is not None and self.endpoint.creates_cache
        watched = services.config.server.watch or headers.is_subscription(http.headers)
        self.takes_edits = self.endpoint is not None and self.endpoint.takes_edits and not watched

    def choose_route(self, model: str | None) -> None:
        self.route = self.provider_route or self.services.routes.for_model(model)
        self.sends_credentials = (
            self.route.forwards_credentials and not self.services.guard.holds_gateway_key(self.http)
        )

    def url_at(self, upstream: Upstream) -> URL:
        model = self.route.models[upstream]
        path = with_model(self.path, model) if model and model_in(self.path) else self.path
        query = (
            self._query if self.sends_credentials or not self._query else headers.without_keys(self._query)
        )
        return address(upstream, path, query)

    def headers_for(self, upstream: Upstream) -> CIMultiDict[str]:
        return headers.for_upstream(
            self.http.headers, upstream, self.format, with_credentials=self.sends_credentials
        )
