"""One upstream, with what the rest of the configuration says about it."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from warmlane.audit.subject import Subject
from warmlane.config import Config
from warmlane.core.contract import Format
from warmlane.gateway.routes import Route, Routes
from warmlane.gateway.upstreams import Upstream
from warmlane.wire.probes import Style


@dataclass(frozen=True, kw_only=True)
class Patient:
    upstream: Upstream
    models: tuple[str, ...]  # by the upstream's own names; the first is probed
    routed: bool
    gets_client_keys: bool
    tenants: int  # that may use it
    key_problem: str | None  # why its key could not be loaded

    @classmethod
    def of(
        cls, upstream: Upstream, config: Config, routes: Routes, model: str | None, key_problem: str | None
    ) -> "Patient":
        pools = routes.by_model or ({"*": routes.everyone} if routes.everyone else {})
        own = {name: route for name, route in pools.items() if upstream in route.models}
        return cls(
            upstream=upstream,
            models=_models(upstream, pools, model),
            routed=bool(own),
            gets_client_keys=all(route.forwards_credentials for route in own.values()),
            tenants=sum(
                tenant.upstreams is None or upstream.group in tenant.upstreams
                for tenant in config.tenants.values()
            ),
            key_problem=key_problem,
        )

    @property
    def url(self) -> str:
        return self.upstream.origin + self.upstream.base_path

    @property
    def table(self) -> str:
        return f"[upstreams.{self.upstream.group}]"

    def subject(self, model: str = "") -> Subject:
        """With the key that the gateway would use, and no other."""
        upstream, provider = self.upstream, self.upstream.provider
        sells_claude = provider.name in ("vertex", "azure") and model.startswith("claude")
        format: Format = "messages" if sells_claude else provider.formats[0]
        contract = provider.contract(model, format)
        marked = not contract.automatic and contract.markers is not None
        return Subject(
            provider=provider,
            origin=upstream.origin,
            base_path=provider.endpoint(format).api_path if upstream.at_own_url else upstream.base_path,
            style=Style(format=format, model=model, marked=marked, vertex=provider.name == "vertex"),
            key=str(upstream.key) if upstream.key else None,
            key_variable=None,
        )


def _models(upstream: Upstream, pools: dict[str, Route], asked: str | None) -> tuple[str, ...]:
    names = [route.models[upstream] or name for name, route in pools.items() if upstream in route.models]
    if asked:
        matching = (route for pattern, route in pools.items() if fnmatchcase(asked, pattern))
        route = pools.get(asked) or next(matching, None)
        if route is None or upstream in route.models:
            names.insert(0, (route and route.models[upstream]) or asked)
    return tuple(dict.fromkeys(name for name in names if not set(name) & set("*?[")))
