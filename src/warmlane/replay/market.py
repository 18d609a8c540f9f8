"""One model at one paid provider, simulated by the catalogue's rules and billed at its prices."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from warmlane import sim
from warmlane.catalog import PriceList, Provider
from warmlane.core.contract import Lifetime
from warmlane.core.errors import InputError
from warmlane.core.money import Rates, cost_usd
from warmlane.core.plan import Target
from warmlane.core.usage import Usage
from warmlane.sim.prompt import SECONDS


class Offer:
    def __init__(self, provider: Provider, model: str, now: float) -> None:
        if provider.self_hosted:
            raise InputError(f"{provider.name} sends no bill; leave out --provider to replay a fleet")
        self.model, self._provider = model, provider.name
        # Some hosts take markers in only one of their formats.
        self.format = max(provider.formats, key=lambda each: bool(provider.contract(model, each).markers))
        self.contract = contract = provider.contract(model, self.format)
        self.lifetimes: Sequence[Lifetime] = contract.markers.lifetimes if contract.markers else ()
        if odd := [life.ttl for life in self.lifetimes if SECONDS.get(life.ttl) != life.seconds]:
            raise InputError(f"a lifetime of {odd[0]} cannot be simulated; only {', '.join(SECONDS)} can")
        rates = partial(PriceList(provider).rates, model, self.format)
        self.target = Target(
            name="host", model=model, account="host", self_hosted=False, contract=contract, rates=rates
        )
        self.rates(0, now, marked=False)

    def rates(self, tokens: int, now: float, *, marked: bool) -> Rates:
        rates, markers = self.target.rates(tokens, now), self.contract.markers
        if not rates or not rates.input:
            raise InputError(
                f"no input price is known for {self.model!r} at {self._provider}; "
                "check the name, or give its prices with --config"
            )
        if markers and marked and markers.read_factor is not None:
            return replace(rates, cache_read=rates.input * markers.read_factor)
        if markers and not marked and markers.dialect == "cache_control":  # the listed write is a marker's
            return replace(rates, cache_write=rates.input * self.contract.write_factor)
        return rates


class Account:
    """An empty cache at the offer's host, and what its use comes to."""

    def __init__(self, offer: Offer) -> None:
        self._offer, contract, markers = offer, offer.contract, offer.contract.markers
        self._host = host = sim.Host(
            automatic="units" if contract.reads_at == "prompt_end" else "prefix",
            minimum=contract.min_tokens,
            block=contract.block_tokens,
            lifetime_s=contract.lifetime_s,
            renews=contract.read_renews,
            prices=sim.Prices(write={life.ttl: life.write_factor for life in offer.lifetimes}),
        )
        if markers and markers.dialect != "lifetime_option":
            host.markers, host.max_markers = markers.dialect, markers.limit
            # A breakpoint's look-back counts messages, which a trace does not show.
            counts_blocks = markers.dialect == "cache_control"
            host.lookback = markers.look_back if markers.look_back and counts_blocks else 2**23
        if not contract.automatic or host.markers == "breakpoint":
            host.automatic = None
        self.cost_usd, self.read_tokens = 0.0, 0

    def serve(self, prompt: sim.Prompt, now: float, *, ping: bool = False) -> Usage:
        counts = self._host.run(prompt, now).usage
        long = sum(counts.written_by_ttl.get(life.ttl, 0) for life in self._offer.lifetimes[1:])
        usage = Usage(counts.input, counts.read, counts.written, 0, long)
        rates = self._offer.rates(counts.input, now, marked=self._host.uses_markers(bool(prompt.marks)))
        self.cost_usd += cost_usd(usage, rates) or 0
        self.read_tokens += 0 if ping else counts.read
        return usage
