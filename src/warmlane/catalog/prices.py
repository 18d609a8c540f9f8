"""Prices as they are written in TOML, and how one set lies over another."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Annotated, Literal, get_args

from msgspec import Meta

from warmlane.catalog.names import Globs, matches
from warmlane.core.contract import Amount, Count, Terms

# No price changes inside a quarter of an hour, which is what lets rates be memoised.
PERIOD_S = 900

Quote = dict[str, float]  # the fields of `Rates` that are known so far
Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_TIME = r"(([01]\d|2[0-3]):(00|15|30|45)|24:00)"
Hours = Annotated[str, Meta(pattern=f"^{_TIME}-{_TIME}$")]

_MULTIPLES_OF_INPUT = ("cache_read", "cache_write", "cache_write_long", "audio_input", "audio_cache_read")
_PER_TOKEN = ("input", "output", "audio_output", *_MULTIPLES_OF_INPUT)


class Figures(Terms, frozen=True, kw_only=True):
    """USD per million tokens."""

    input: Amount | None = None
    output: Amount | None = None
    cache_read: Amount | None = None
    cache_write: Amount | None = None
    cache_write_long: Amount | None = None
    audio_input: Amount | None = None
    audio_cache_read: Amount | None = None
    audio_output: Amount | None = None
    storage_per_hour: Amount | None = None
    write_rent_hours: Amount | None = None

    def over(self, below: Quote) -> Quote:
        quote = dict(below)
        if self.input is not None and "input" in below:
            # Hosts set cache prices as multiples of the input price, so a new input price moves them too.
            for name in _MULTIPLES_OF_INPUT:
                if (price := quote.pop(name, None)) is not None and below["input"]:
                    quote[name] = price / below["input"] * self.input
        if self.write_rent_hours:  # the rent stands in place of a write price
            quote.pop("cache_write", None)
        given = {name: getattr(self, name) for name in Figures.__struct_fields__}
        return quote | {name: price for name, price in given.items() if price is not None}


class Tier(Figures, frozen=True, kw_only=True):
    """Prices for the whole of a request that has more than `above` input tokens."""

    above: Count


class OffPeak(Terms, frozen=True, kw_only=True):
    factor: Amount
    hours: tuple[Hours, ...] = ()  # UTC, every day; a span may cross midnight
    weekdays: tuple[Weekday, ...] = ()  # UTC, all day

    def __post_init__(self) -> None:
        if not self.hours and not self.weekdays:
            raise ValueError("Give `hours`, `weekdays` or both")

    def covers(self, when: datetime) -> bool:
        time = f"{when:%H:%M}"
        spans = (span.split("-") for span in self.hours)
        return get_args(Weekday)[when.weekday()] in self.weekdays or any(
            start <= time < end if start < end else not end <= time < start for start, end in spans
        )


class Prices(Figures, frozen=True, kw_only=True):
    tiers: tuple[Tier, ...] = ()
    off_peak: OffPeak | None = None


class PriceRule(Prices, frozen=True, kw_only=True):
    """A row of a provider's price table."""

    match: Globs = "*"
    since: date = date.min
    until: date = date.max  # the last day

    def applies(self, names: frozenset[str], day: date) -> bool:
        return self.since <= day <= self.until and matches(self.match, names)


def quote_for(layers: Sequence[Prices], input_tokens: int, when: datetime) -> Quote:
    """Lay each set of prices over those before it.

    Only the last off-peak schedule counts, and it leaves later layers alone: a figure that a user
    gives is the figure charged.
    """
    scheduled = next((layer for layer in reversed(layers) if layer.off_peak), None)
    quote: Quote = {}
    for layer in layers:
        quote = layer.over(quote)
        for tier in sorted(layer.tiers, key=lambda tier: tier.above):
            if input_tokens > tier.above:
                quote = tier.over(quote)
        if layer is scheduled and layer.off_peak and layer.off_peak.covers(when):
            quote |= {name: quote[name] * layer.off_peak.factor for name in _PER_TOKEN if name in quote}
    return quote
