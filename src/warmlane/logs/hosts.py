"""Whose cache rules and prices apply to a logged call."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct

from warmlane.catalog import Catalog, PriceList, Provider
from warmlane.catalog.makers import maker_of
from warmlane.core.contract import Contract, Format
from warmlane.core.money import Rates

DAY_S = 86400
# Other tools' names for providers of ours.
ALIASES = {
    "google": "gemini",
    "vertex_ai": "vertex",
    "google-vertex": "vertex",
    "hosted_vllm": "vllm",
    "ollama_chat": "ollama",
    "fireworks_ai": "fireworks",
    "fireworks-ai": "fireworks",
    "together_ai": "together",
    "togetherai": "together",
    "dashscope": "alibaba",
    "moonshotai": "moonshot",
}
_BEDROCK = re.compile(r"^(?:\w+\.)?anthropic\.(claude.*?)(?:-v\d+(?::\d+)?)?$")


class Host(Struct, frozen=True):
    provider: Provider
    model: str  # as the provider spells it
    format: Format
    contract: Contract
    prices: PriceList
    has_hours: bool  # its prices depend on the time of day

    def rates(self, input_tokens: int, at: float, service_tier: str | None) -> Rates | None:
        # Months of logs would otherwise look up a price for every quarter of an hour.
        when = at if self.has_hours else at - at % DAY_S
        return self.prices.rates(self.model, self.format, input_tokens, when, service_tier)


class Hosts:
    def __init__(self, overrides: Mapping[str, Any] | None = None, provider: str | None = None) -> None:
        """`overrides` are the user's tables for the catalogue, and `provider` outranks what the logs say."""
        self.arguments, catalog = (overrides, provider), Catalog(overrides)
        self._catalog, self._chosen = catalog, provider and catalog.provider(provider).name
        self.find = lru_cache(maxsize=1024)(self._find)

    def _find(self, named: str | None, model: str, format: Format | None) -> Host:
        """A provider that the catalogue lacks is taken to resell the model on its maker's terms."""
        model = _BEDROCK.sub(r"\1", model)
        name = self._chosen or ALIASES.get(named or "", named)
        if name not in self._catalog.names():
            name = maker_of(model, format or "chat")
        provider = self._catalog.provider(name)
        # A translating gateway logs the client's format, and speaks the host's own.
        if format not in provider.formats or name == "anthropic":
            format = provider.formats[0]
        has_hours = any(rule.off_peak for rule in provider.prices)
        return Host(provider, model, format, provider.contract(model, format), PriceList(provider), has_hours)
