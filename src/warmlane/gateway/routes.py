"""Which upstreams a request may go to."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from math import inf

from msgspec.structs import replace

from warmlane.catalog import Catalog
from warmlane.config import Config, ModelConfig, TargetConfig
from warmlane.core.contract import Format
from warmlane.core.errors import InputError
from warmlane.core.plan import Policy, Pool, Target
from warmlane.gateway import upstreams
from warmlane.gateway.refusal import Refusal
from warmlane.gateway.upstreams import Upstream

MAX_MODEL_NAME = 1024
KEY_PREFIXES = {"openai": "sk-", "anthropic": "sk-ant-"}


class Route:
    def __init__(self, models: Mapping[Upstream, str | None], policy: Policy) -> None:
        self.policy = policy
        self.has_router = any(upstream.provider.router for upstream in models)
        self.models = dict(models)  # each upstream's own name for the model, where it differs
        self.upstreams = {upstream.name: upstream for upstream in models}
        providers = {upstream.provider.name for upstream in models}
        replicas = len(providers) == 1 and all(upstream.provider.self_hosted for upstream in models)
        one_origin = len({upstream.origin for upstream in models}) == 1
        self.keyless = not any(upstream.key for upstream in models)
        # Otherwise we could not know whose key the client holds.
        self.forwards_credentials = self.keyless and (replicas or one_origin)
        self.has_rival_accounts = len({upstream.account for upstream in models}) > 1
        self.pool = lru_cache(maxsize=256)(self._pool)

    def _pool(self, model: str, format: Format, allowed: frozenset[str] | None) -> Pool:
        open_to = [upstream for upstream in self.models if allowed is None or upstream.group in allowed]
        if not open_to:
            raise Refusal(403, "upstream_not_allowed", "Your key may not use any upstream of this request.")
        # Where the catalogue knows of none that speaks the format, the hosts may know better.
        speaking = [upstream for upstream in open_to if format in upstream.provider.formats] or open_to
        pinned = {upstream.account for upstream in speaking if upstream.host}
        targets = tuple(
            Target(
                name=upstream.name,
                model=(own_name := _renamed(model, self.models[upstream], format)),
                account=upstream.account,
                self_hosted=upstream.provider.self_hosted,
                contract=upstream.provider.contract(own_name, format),
                rates=partial(upstream.prices.rates, own_name, format),
                origin=upstream.origin,
                max_input=(
                    upstream.host and (upstream.host.max_prompt_tokens or upstream.host.context_length)
                )
                or inf,
                max_output=(upstream.host and upstream.host.max_completion_tokens) or inf,
                draining=upstream.draining,
                shared_tier=upstream.shared_tier,
                host=upstream.host.tag if upstream.host else None,
                last_resort=upstream.account in pinned and upstream.provider.router and not upstream.host,
            )
            for upstream in speaking
        )
        return Pool(targets, self.policy)


class Routes:
    def __init__(self, config: Config, catalog: Catalog) -> None:
        groups = {name: upstreams.configured(name, each, catalog) for name, each in config.upstreams.items()}
        self.upstreams = [upstream for group in groups.values() for upstream in group]
        self.everyone = Route(dict.fromkeys(self.upstreams), config.routing) if self.upstreams else None
        self.by_model = {
            name: _model_route(name, model, groups, config.routing) for name, model in config.models.items()
        }
        self.by_provider = {
            name: Route({upstreams.plain(f"/{name}", provider, provider.url): None}, config.routing)
            for name in catalog.names()
            if (provider := catalog.provider(name)).url
        }
        self._providers = set(catalog.names())
        # Azure and DeepSeek, among others, have paths of their own that start with /openai or /anthropic.
        self._claimed = {
            path.split("/")[1]
            for each in self.upstreams
            for path in (each.base_path, *(each.provider.endpoint(f).api_path for f in each.provider.formats))
            if path
        } & KEY_PREFIXES.keys()
        for name, tenant in config.tenants.items():
            for group in tenant.upstreams or ():
                if group not in groups and group[1:] not in self.by_provider:
                    raise InputError(f"tenants.{name}.upstreams: there is no [upstreams.{group}]")

    def split(self, path: str, headers: Mapping[str, str]) -> tuple[Route | None, str]:
        """The provider that a path starts with, if any, and the path that is meant for the upstream."""
        name, slash, rest = path[1:].partition("/")
        if name not in self._providers or (name == "openai" and _is_for_lookalike(rest, headers)):
            return None, path
        if name in self._claimed and not _has_key_of(name, headers):
            return None, path
        if name not in self.by_provider:
            advice = f"Start the gateway with --upstream {name}=URL and leave /{name} out of the path."
            raise Refusal(404, "no_upstream", f"{name} has no public address. {advice}")
        return self.by_provider[name], slash + rest or "/"

    def for_model(self, model: str | None) -> Route:
        if self.everyone is None:
            raise Refusal(
                404,
                "no_upstream",
                "No upstream is configured. Put the provider at the start of the path, as in "
                "/openai/v1/chat/completions or /anthropic/v1/messages, "
                "or start with --upstream PROVIDER=URL.",
            )
        if model is None or not self.by_model:
            return self.everyone
        if route := self.by_model.get(model):
            return route
        for pattern, route in self.by_model.items():
            if fnmatchcase(model, pattern):
                return route
        problem = f"The model `{model[:100]}` is not configured." if model else "The request names no model."
        raise Refusal(404, "model_not_found", f"{problem} Configured models: {', '.join(self.by_model)}.")


def _model_route(name: str, config: ModelConfig, groups: dict[str, list[Upstream]], usual: Policy) -> Route:
    models: dict[Upstream, str | None] = {}
    for each in config.targets:
        target = TargetConfig(upstream=each) if isinstance(each, str) else each
        if target.upstream not in groups:
            known = ", ".join(groups) or "none"
            raise InputError(f"models.{name}: there is no [upstreams.{target.upstream}]; upstreams: {known}")
        if groups[target.upstream][0] in models:
            raise InputError(f"models.{name}: the upstream {target.upstream} is listed twice")
        models |= dict.fromkeys(groups[target.upstream], target.model)
    spill_after_s = usual.spill_after_s if config.spill_after_s is None else config.spill_after_s
    return Route(models, replace(usual, prefer=config.prefer or usual.prefer, spill_after_s=spill_after_s))


def _renamed(model: str, own_name: str | None, format: Format) -> str:
    """The body that creates a Gemini cache names its model by a path."""
    folder, found, _ = model.rpartition("models/")
    return folder + found + own_name if own_name and format == "gemini" else own_name or model


def _has_key_of(provider: str, headers: Mapping[str, str]) -> bool:
    key = headers.get("x-api-key") or headers.get("Authorization", "").removeprefix("Bearer ")
    return key.startswith(KEY_PREFIXES[provider])


def _is_for_lookalike(rest: str, headers: Mapping[str, str]) -> bool:
    """Azure's and Groq's own paths start with /openai too, and their keys must not go to OpenAI."""
    groq = headers.get("Authorization", "").startswith("Bearer gsk_")
    return groq or "api-key" in headers or rest.startswith("deployments")
