"""One host, as the rest of the program sees it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache, partial
from typing import get_args

from warmlane.catalog.contracts import contract_for
from warmlane.catalog.names import MAX_NAME
from warmlane.catalog.prices import PriceRule
from warmlane.catalog.schema import Endpoint, Entry, ModelRule
from warmlane.catalog.tables import Table, merge, parse, without_removed
from warmlane.core.contract import Contract, Format, Reporting
from warmlane.core.errors import InputError

_ORIGIN = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?/?")


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Provider:
    name: str
    url: str | None  # an origin; None where each user has their own
    formats: tuple[Format, ...]
    self_hosted: bool
    router: bool  # sells other hosts' endpoints
    closes_after_stream: bool
    # These three hold for most of the host's formats; `endpoint` knows the exceptions.
    api_path: str
    auth_header: str
    salt_field: str | None
    checked: date | None
    sources: tuple[str, ...] = field(repr=False)
    price_source: str | None
    prices: tuple[PriceRule, ...] = field(repr=False)
    _endpoints: Mapping[Format, Endpoint] = field(repr=False)
    _reporting: Mapping[Format, Reporting] = field(repr=False)
    _contract: Callable[[str, Format], Contract] = field(repr=False)

    def endpoint(self, format: Format) -> Endpoint:
        return self._endpoints[format]

    def reporting(self, format: Format) -> Reporting:
        return self._reporting[format]

    def contract(self, model: str, format: Format) -> Contract:
        return self._contract(model[:MAX_NAME], format)


def build_provider(
    name: str, settings: Table, rules: tuple[ModelRule, ...], prices: tuple[PriceRule, ...]
) -> Provider:
    path = f"providers.{name}"
    entry = parse(without_removed(settings), Entry, path)
    if entry.url is not None and not _ORIGIN.fullmatch(entry.url):
        raise InputError(
            f'{path}.url: expected an origin such as "https://llm.example.com"; a path goes in `api_path`'
        )
    parse(entry.usage, Reporting, f"{path}.usage")
    usual = {key: getattr(entry, key) for key in Endpoint.__struct_fields__}
    endpoints, reporting = {}, {}
    for format in get_args(Format):
        place = f"{path}.by_format.{format}"
        table = merge(usual | {"usage": entry.usage}, settings.get("by_format", {}).get(format, {}))
        reporting[format] = parse(table.pop("usage"), Reporting, f"{place}.usage")
        endpoints[format] = parse(without_removed(table), Endpoint, place)
    return Provider(
        name=name,
        url=entry.url and entry.url.removesuffix("/"),
        formats=entry.formats,
        self_hosted=entry.self_hosted,
        router=entry.router,
        closes_after_stream=entry.closes_after_stream,
        api_path=entry.api_path,
        auth_header=entry.auth_header,
        salt_field=entry.salt_field,
        checked=entry.checked,
        sources=entry.sources,
        price_source=entry.price_source,
        prices=prices,
        _endpoints=endpoints,
        _reporting=reporting,
        _contract=lru_cache(maxsize=1024)(partial(contract_for, rules)),
    )
