"""The shape of a provider's entry: a built-in file, or a user's `[providers.NAME]` table."""

import re
from datetime import date
from typing import Annotated

from msgspec import Meta, field

from warmlane.catalog.names import Globs, matches
from warmlane.catalog.prices import PriceRule
from warmlane.catalog.tables import Table
from warmlane.core.contract import Format, Terms

AuthHeader = Annotated[str, Meta(pattern=r"^[a-z0-9-]+$")]
Formats = Annotated[tuple[Format, ...], Meta(min_length=1)]


class Endpoint(Terms, frozen=True, kw_only=True):
    """How to call a host in one format."""

    api_path: str = "/v1"  # stands in place of "/v1" at the host's origin
    auth_header: AuthHeader = "authorization"  # "authorization" takes a Bearer token, any other the bare key
    salt_field: Annotated[str, Meta(min_length=1)] | None = None  # top-level body field that isolates caches

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(/[^/?#\s]+)*", self.api_path):
            raise ValueError('`api_path` must look like "/openai/v1", or be empty')


class ModelRule(Terms, frozen=True, kw_only=True):
    match: Globs = "*"
    formats: Formats | None = None
    use: str | None = None  # a built-in provider whose rules for the model come before `cache`
    use_format: Format | None = None  # the format to look them up under, where a router translates
    cache: Table = field(default_factory=dict)

    def applies(self, names: frozenset[str], format: Format) -> bool:
        return (self.formats is None or format in self.formats) and matches(self.match, names)


class Entry(Endpoint, frozen=True, kw_only=True):
    checked: date | None = None
    sources: tuple[str, ...] = ()
    url: str | None = None
    formats: Formats = ("chat",)
    self_hosted: bool = False
    router: bool = False
    closes_after_stream: bool = False  # without saying so, which would fail the next request on it
    price_source: str | None = None  # the host's id in genai-prices
    usage: Table = field(default_factory=dict)
    by_format: dict[Format, Table] = field(default_factory=dict)


class Rules(Terms, frozen=True, kw_only=True):
    """The ordered parts of an entry. A user's rules come after the built-in ones, and so win."""

    cache: Table = field(default_factory=dict)
    models: tuple[ModelRule, ...] = ()
    prices: tuple[PriceRule, ...] | PriceRule = ()

    @property
    def model_rules(self) -> tuple[ModelRule, ...]:
        return (ModelRule(cache=self.cache), *self.models)

    @property
    def price_rules(self) -> tuple[PriceRule, ...]:
        return self.prices if isinstance(self.prices, tuple) else (self.prices,)


def split(table: Table) -> tuple[Table, Table]:
    """An entry's keys: those of `Entry`, and those of `Rules`."""
    rules = {key: value for key, value in table.items() if key in Rules.__struct_fields__}
    return {key: value for key, value in table.items() if key not in rules}, rules
