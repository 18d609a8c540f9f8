"""A multi-provider router in the manner of OpenRouter, in front of simulated hosts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from warmlane.sim.content import digest
from warmlane.sim.errors import Json, Refused
from warmlane.sim.formats.ask import Ask, Format
from warmlane.sim.formats.chat import CHAT, COMPLETIONS
from warmlane.sim.formats.messages import MESSAGES
from warmlane.sim.formats.responses import RESPONSES
from warmlane.sim.host import Host
from warmlane.sim.inference import infer, reading
from warmlane.sim.prompt import Usage
from warmlane.sim.reply import Reply
from warmlane.sim.site import Call, Site

_FORMATS = {
    "chat/completions": CHAT,
    "completions": COMPLETIONS,
    "responses": RESPONSES,
    "messages": MESSAGES,
}
_PREFERENCES = {
    *("order", "only", "ignore", "allow_fallbacks", "sort", "require_parameters"),
    *("quantizations", "max_price", "zdr", "data_collection"),
}


@dataclass(eq=False)
class Endpoint:
    """One host's offer of a model."""

    host: Host
    tag: str  # the slug that `provider.order` takes, such as "deepinfra/fp8"
    provider_name: str  # the display name, which is what replies carry
    quantization: str = "unknown"
    zdr: bool = False
    collects_data: bool = False

    def named(self, slugs: Sequence[str]) -> bool:
        """A provider's bare slug names all of its variants."""
        return self.tag in slugs or self.tag.partition("/")[0] in slugs

    def fits(self, wanted: Json) -> bool:
        prices, ceiling = self.host.prices, wanted.get("max_price") or {}
        return (
            (not wanted.get("only") or self.named(wanted["only"]))
            and not self.named(wanted.get("ignore") or ())
            and self.quantization in (wanted.get("quantizations") or [self.quantization])
            and prices.input <= float(ceiling.get("prompt", "inf"))
            and prices.output <= float(ceiling.get("completion", "inf"))
            and (self.zdr or not wanted.get("zdr"))
            and not (self.collects_data and wanted.get("data_collection") == "deny")
        )

    def view(self, model: str) -> Json:
        prices = self.host.prices
        listed = {"prompt": prices.input, "completion": prices.output}
        if prices.read < 1:
            listed["input_cache_read"] = prices.input * prices.read
        for name, factor in zip(
            ("input_cache_write", "input_cache_write_1h"), prices.write.values(), strict=False
        ):
            listed[name] = prices.input * factor
        return {
            "name": f"{self.provider_name} | {model}",
            "provider_name": self.provider_name,
            "tag": self.tag,
            "quantization": self.quantization,
            "context_length": self.host.context or 131_072,
            "supports_implicit_caching": self.host.automatic is not None,
            "uptime_last_30m": 100.0,
            "pricing": {name: f"{Decimal(f'{usd:.10g}').scaleb(-6):f}" for name, usd in listed.items()},
        }


@dataclass(kw_only=True, eq=False)
class Router(Site):
    models: Mapping[str, Sequence[Endpoint]] = field(default_factory=dict)  # by "author/slug"
    sticky_s: float = 3600.0  # how long its own pin outlasts a conversation's last call; 0 is never

    def __post_init__(self) -> None:
        super().__post_init__()
        self._pins: dict[int, tuple[Endpoint, float]] = {}
        self._generations: dict[str, Json] = {}

    def handle(self, call: Call) -> Reply:
        path = call.path.removeprefix("/api/v1/")
        if call.method == "GET" and path == "models":
            return Reply.of({"data": [{"id": model, "name": model} for model in self.models]})
        if call.method == "GET" and (found := re.fullmatch("models/(.+)/endpoints", path)):
            model = found[1]
            if model not in self.models:
                raise Refused("Not Found", 404)
            views = [endpoint.view(model) for endpoint in self.models[model]]
            return Reply.of({"data": {"id": model, "name": model, "endpoints": views}})
        if self.api_key is not None and call.key != self.api_key:
            raise Refused("No auth credentials found", 401)
        if call.method == "POST" and path in _FORMATS:
            return self._route(call, _FORMATS[path])
        if call.method == "GET" and path == "generation" and call.query.get("id") in self._generations:
            return Reply.of({"data": self._generations[call.query["id"]]})
        raise Refused("Not Found", 404)

    def _route(self, call: Call, form: Format) -> Reply:
        body = call.json
        with reading():
            wanted = body.get("provider") or {}
            session = body.get("session_id") or call.headers.get("x-session-id")
            if len(session or "") > 256:
                raise Refused("session_id may be at most 256 characters long.")
            conversation = digest(
                [call.key, body["model"], session or body.get("prompt_cache_key") or _opening(body)]
            )
            ranked = self._rank(body["model"], wanted, conversation, call.at)

        failure = Refused("No endpoints found that match your provider preferences.", 503)
        for endpoint in ranked:
            try:
                reply = self._try(endpoint, ranked, call, body, form)
            except Refused as refused:
                failure, refused.provider = refused, endpoint.provider_name
                if refused.status < 500 and refused.status != 429:
                    break
                refused.status = 429 if refused.status == 429 else 502
                continue
            if not wanted.get("order") and (session or (call.usage.read and endpoint.host.prices.read < 1)):
                self._pins[conversation] = endpoint, call.at
            return reply
        raise failure

    def _rank(self, model: str, wanted: Json, conversation: int, now: float) -> list[Endpoint]:
        if model not in self.models:
            raise Refused(f"{model} is not a valid model ID")
        for name in wanted.keys() - _PREFERENCES:
            raise Refused(f'provider: Unrecognized key: "{name}"')
        fitting = [endpoint for endpoint in self.models[model] if endpoint.fits(wanted)]
        sort = wanted.get("sort")
        sort = sort.get("by") if isinstance(sort, dict) else sort
        fitting.sort(key=lambda endpoint: self._standing(endpoint.host, sort))

        first = [each for slug in wanted.get("order") or () for each in fitting if each.named([slug])]
        if not wanted.get("order"):
            pinned, used = self._pins.get(conversation, (None, 0.0))
            first = [pinned] if pinned in fitting and pinned and now < used + self.sticky_s else fitting[:1]
        return [*dict.fromkeys(first if wanted.get("allow_fallbacks") is False else first + fitting)]

    def _standing(self, host: Host, sort: str | None) -> float:
        """Lowest goes first."""
        match sort:
            case None:  # a draw weighted by the inverse square of the price
                return self.random.expovariate(1) * host.prices.input**2
            case "price":
                return host.prices.input
            case "latency":
                return host.base_s
            case "throughput":
                return host.per_output_token_s
        raise Refused(f"provider.sort: Invalid option: {sort}")

    def _try(self, endpoint: Endpoint, ranked: list[Endpoint], call: Call, body: Json, form: Format) -> Reply:
        host, inner = endpoint.host, replace(call, provider=endpoint.provider_name)
        host.receive(inner)
        extra: Json = {}
        if call.headers.get("x-openrouter-metadata") == "enabled":
            available = [
                {"provider": each.provider_name, "model": body["model"], "selected": each is endpoint}
                for each in ranked
            ]
            extra = {"openrouter_metadata": {"endpoints": {"total": len(ranked), "available": available}}}
        try:
            if inner.fault and inner.fault.kind == "reset":
                raise Refused("The connection to the provider was lost.", 502)
            inner.raise_scripted_status()
            reply = infer(Ask(host, inner, body), form, extra)
        except Refused as refused:
            inner.status = refused.status
            raise
        inner.status, call.fault = 200, call.fault or inner.fault
        call.provider, call.usage, call.cost_usd = inner.provider, inner.usage, inner.cost_usd
        call.first_byte_s, call.replica = inner.first_byte_s, inner.replica

        generation = f"gen-{reply.headers['x-request-id']}"
        reply.headers["x-generation-id"] = generation
        reply.preamble = b": OPENROUTER PROCESSING\n\n" if reply.streamed else None
        if self.logs:
            full = host.prices.charge(Usage(call.usage.input, output=call.usage.output), call.at)
            self._generations[generation] = {
                "id": generation,
                "provider_name": endpoint.provider_name,
                "total_cost": round(call.cost_usd, 12),
                "cache_discount": round(full - call.cost_usd, 12),
                "native_tokens_prompt": call.usage.input,
                "native_tokens_cached": host.reported(call.usage)[0],
            }
        return reply


def _opening(body: Json) -> Any:
    """What stands for a conversation that has no id: its first system message and its first other one."""
    messages = body.get("messages") or body.get("input") or body.get("prompt")
    if not isinstance(messages, list):
        return messages
    system = next((each for each in messages if each.get("role") == "system"), None)
    return [system, next((each for each in messages if each.get("role") != "system"), None)]
