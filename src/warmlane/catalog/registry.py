"""The built-in providers, with the user's tables laid over them."""

import re
from collections.abc import Mapping
from typing import Any

from warmlane.catalog.builtin import builtin, builtin_names, unknown_provider
from warmlane.catalog.contracts import check_rules
from warmlane.catalog.listed import price_sources
from warmlane.catalog.provider import Provider, build_provider
from warmlane.catalog.schema import Rules, split
from warmlane.catalog.tables import Table, merge, parse
from warmlane.core.errors import InputError

# A host that merely behaves like another has neither its address nor its prices.
_NOT_INHERITED = ("url", "price_source", "checked", "sources")


class Catalog:
    def __init__(self, overrides: Mapping[str, Any] | None = None) -> None:
        tables = parse(overrides or {}, Table, "providers")
        self._providers = {name: _customised(name, table) for name, table in tables.items()}

    def provider(self, name: str) -> Provider:
        if name not in self._providers:
            if name not in builtin_names():
                raise InputError(unknown_provider(name, self.names()))
            settings, rules = builtin(name)
            self._providers[name] = build_provider(name, settings, rules.model_rules, rules.price_rules)
        return self._providers[name]

    def names(self) -> list[str]:
        return sorted(builtin_names() | self._providers.keys())


def _customised(name: str, table: object) -> Provider:
    path = f"providers.{name}"
    own_settings, rule_tables = split(parse(table, Table, path))
    parent = _parent(name, own_settings, path)
    own_settings.pop("like", None)
    own = parse(rule_tables, Rules, path)

    settings, rules = builtin(parent)
    check_rules(rules.model_rules, own, path)
    prices = rules.price_rules
    if parent != name:
        settings, prices = {key: settings[key] for key in settings if key not in _NOT_INHERITED}, ()
    elif own_settings.get("self_hosted"):
        settings, prices = settings | {"price_source": False}, ()

    provider = build_provider(
        name, merge(settings, own_settings), rules.model_rules + own.model_rules, prices + own.price_rules
    )
    source = provider.price_source
    if source and "price_source" in own_settings and source not in price_sources():
        raise InputError(f"{path}.price_source: in genai-prices, {unknown_provider(source, price_sources())}")
    return provider


def _parent(name: str, settings: Table, path: str) -> str:
    """The built-in entry that a user's table starts from."""
    known = builtin_names()
    if name in known:
        if "like" in settings:
            raise InputError(f"{path}.like: {name!r} is built in; give the new host a name of its own")
        return name
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise InputError(f"{path}: a name is part of a URL, so use only letters, digits, '.', '_' and '-'")
    if not settings.keys() & {"like", "url", "formats"}:  # most likely a misspelt override
        raise InputError(
            f"{path}: {unknown_provider(name, known)} A new host needs `url`, `like` or `formats`."
        )
    like = parse(settings.get("like", "openai-compatible"), str, f"{path}.like")
    if like not in known:
        raise InputError(f"{path}.like: {unknown_provider(like, known)}")
    return like
