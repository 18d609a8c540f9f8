"""From the flags of `plan break-even` to a scenario: the catalogue first, then the flags over it."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from warmlane.catalog import Catalog, PriceList, Prices, Provider
from warmlane.catalog.offers import offers_of
from warmlane.config import Config
from warmlane.core.errors import InputError
from warmlane.plan.break_even import Prefill, Scenario
from warmlane.plan.caches import MILLION, NO_CACHE, Cache, Kind, caches_of, richest_format
from warmlane.plan.inputs import MOST, Figure, Whole, flag, memory_bytes, moment
from warmlane.plan.kv import kv_size
from warmlane.plan.same_model import near_names, same_model

_HARDWARE = ("gpu_price", "prefill_speed", "kv_bytes", "kv_config", "dtype", "memory", "memory_price")


class Flags(Struct, frozen=True, kw_only=True):
    provider: str | None = None
    model: str | None = None
    at: datetime | None = None
    kind: Kind | None = None
    tokens: Whole
    requests: Whole
    hours: Figure | None = None
    input_price: Figure | None = None
    read_factor: Figure | None = None
    write_factor: Figure | None = None
    storage_price: Figure | None = None
    lifetime: Figure | None = None
    min_tokens: Annotated[int, Meta(ge=0)] | None = None
    versus: str | None = None
    versus_read_factor: Figure | None = None
    versus_write_factor: Figure | None = None
    gpu_price: Figure | None = None
    prefill_speed: Annotated[float, Meta(ge=0.001, le=MOST)] | None = None
    kv_bytes: Whole | None = None
    kv_config: Path | None = None
    dtype: str | None = None
    memory: str | None = None
    memory_price: Figure | None = None

    def given(self, *names: str) -> list[str]:
        return [flag(name) for name in names if getattr(self, name) is not None]


def scenario(flags: Flags, config: Config) -> Scenario:
    provider, prices = _seller(flags, config)
    blank = Scenario(
        tokens=flags.tokens, requests=flags.requests, hours=flags.hours, input_price=None, caches=[]
    )
    hardware = flags.given(*_HARDWARE)
    if provider and not provider.self_hosted:
        if hardware:
            raise InputError(f"{hardware[0]} is for a self-hosted engine, which {provider.name} is not")
        found = _from_catalogue(blank, flags, provider, prices)
    elif provider or hardware or flags.kind == "self-hosted":
        found = _from_hardware(blank, flags, provider)
    else:
        found = _from_flags(blank, flags)
    baseline, caches = _baseline(_overridden(found.caches, flags), flags)
    price = found.input_price if flags.input_price is None else flags.input_price
    found = replace(found, baseline=baseline, caches=_of_kind(caches, flags.kind), input_price=price)
    if not found.priced(baseline):
        raise InputError("--versus: the baseline has no price; give --input-price and --storage-price")
    return replace(found, notes=[*found.notes, *_notes(found)])


def _seller(flags: Flags, config: Config) -> tuple[Provider | None, Prices]:
    if flags.provider is None:
        if orphans := flags.given("model", "at"):
            raise InputError(f"{orphans[0]} needs --provider")
        return None, Prices()
    catalog = Catalog(config.providers)
    if upstream := config.upstreams.get(flags.provider):
        return catalog.provider(upstream.provider), upstream.prices or Prices()
    return catalog.provider(flags.provider), Prices()


def _from_flags(blank: Scenario, flags: Flags) -> Scenario:
    if flags.read_factor is None:
        raise InputError(
            "give --provider and --model, or --read-factor, or --gpu-price and --prefill-speed to self-host"
        )
    if flags.storage_price and flags.input_price is None:
        raise InputError("--storage-price needs --input-price, to weigh the rent against")
    return replace(blank, caches=[_described(flags)])


def _described(flags: Flags) -> Cache:
    """A cache of the kind that the flags imply; `_overridden` gives it their figures."""
    if flags.kind == "rented" and flags.storage_price is None:
        raise InputError("--kind rented needs --storage-price")
    premium = (flags.write_factor or 1) > 1
    kind = flags.kind or ("rented" if flags.storage_price else "marked" if premium else "automatic")
    return Cache(name=kind, kind=kind)


def _from_catalogue(blank: Scenario, flags: Flags, provider: Provider, prices: Prices) -> Scenario:
    if not flags.model:
        raise InputError(f"--provider {flags.provider} needs --model")
    model, now, notes = flags.model, moment(flags.at).timestamp(), []
    price_list = PriceList(provider, replace(prices, output=0))  # output costs the same with any cache
    offers = offers_of(provider)
    if not price_list.rates(model, provider.formats[0], 0, now):
        same = same_model(model, offers)
        model = next((offer.priced_as for offer in offers if same(offer.model)), model)
    format = richest_format(provider, model)
    contract, rates = provider.contract(model, format), price_list.rates(model, format, flags.tokens, now)
    if not (caches := caches_of(contract, rates)):
        notes.append(f"The catalogue has no prompt cache for this model at {provider.name}.")
        if flags.read_factor is not None:
            caches = [_described(flags)]
    if rates is None:
        near = near_names(model, offers, 3)
        unknown = f"{provider.name} lists no price for {model}." + f" Near names: {', '.join(near)}." * bool(
            near
        )
        if caches and contract.read_factor is None and flags.read_factor is None:
            raise InputError(f"{unknown} Give --read-factor, and --input-price for dollars.")
        notes.append(f"{unknown} The multiples are the host's usual ones.")
    elif flags.input_price is None and rates != price_list.rates(model, format, 0, now):
        notes.append("A prompt of this size is in a higher price tier.")
    if contract.automatic and contract.reads_at == "prompt_end":
        notes.append(
            "The automatic cache is read where an earlier prompt ended: "
            "it suits a conversation, and can miss one document under different questions."
        )
    return replace(
        blank,
        subject=f"{model} at {flags.provider}, {format} API",
        input_price=rates.input if rates else None,
        caches=caches or [replace(NO_CACHE, name="none")],
        notes=notes,
    )


def _from_hardware(blank: Scenario, flags: Flags, provider: Provider | None) -> Scenario:
    """Prefill time stands for the input price, and the memory that the prefix holds for rent."""
    if flags.gpu_price is None or flags.prefill_speed is None:
        raise InputError(
            "a self-hosted cache needs --gpu-price (USD an hour) and --prefill-speed (tokens a second)"
        )
    block = provider.contract(flags.model or "", provider.formats[0]).block_tokens if provider else 1
    cache = Cache(name="self-hosted", kind="self-hosted", read_factor=0, block_tokens=block)
    sizes, costs = flags.given("kv_bytes", "kv_config"), flags.given("memory", "memory_price")
    if len(sizes) > 1 or bool(sizes) != bool(costs):
        raise InputError(
            "to price memory, give one of --kv-bytes and --kv-config, with --memory or --memory-price"
        )
    if flags.dtype and not flags.kv_config:
        raise InputError("--dtype needs --kv-config")
    size, notes = flags.kv_bytes and flags.kv_bytes * flags.tokens, []
    if flags.kv_config:
        measured = kv_size(flags.kv_config, flags.tokens, flags.dtype or "bf16", None)
        size, notes = measured.prefix_bytes, measured.notes
    room = memory_bytes(flags.memory) if flags.memory is not None else None
    if not sizes:
        notes = ["Memory is counted as free. To price it, add --kv-bytes or --kv-config, and --memory."]
    elif size is None:
        cache = replace(cache, storage_price=None)
    elif room and size > room:
        cache, notes = replace(cache, min_tokens=MOST + 1), ["The prefix does not fit in --memory."]
    else:
        per_byte = (
            flags.gpu_price / room if room and flags.memory_price is None else (flags.memory_price or 0) / 1e9
        )
        cache = replace(cache, storage_price=per_byte * size / flags.tokens * MILLION)
    return replace(
        blank,
        subject=flags.provider,
        input_price=flags.gpu_price / 3600 / flags.prefill_speed * MILLION,
        caches=[cache],
        prefill=Prefill(seconds=flags.tokens / flags.prefill_speed, prefix_bytes=size),
        notes=notes,
    )


def _overridden(caches: list[Cache], flags: Flags) -> list[Cache]:
    def change(field: str, value: float | None, *kinds: Kind) -> None:
        """Sets it on the first of these kinds that the host has, or else on every cache."""
        if value is not None:
            kind = next((kind for kind in kinds if any(cache.kind == kind for cache in caches)), None)
            caches[:] = [
                replace(each, **{field: value}) if kind in (None, each.kind) else each for each in caches
            ]

    caches = list(caches)
    kinds = {cache.kind for cache in caches}
    if flags.storage_price and not kinds & {"rented", "self-hosted"}:
        raise InputError("--storage-price is for a rented cache, and there is none here")
    if flags.lifetime is not None and (kinds == {"rented"} or flags.kind == "rented"):
        raise InputError("--lifetime does not apply to a rented cache, which lasts for --hours")
    chosen = [flags.kind] if flags.kind else []
    change("read_factor", flags.read_factor, *chosen)
    change("min_tokens", flags.min_tokens, *chosen)
    change("write_factor", flags.write_factor, *chosen, "rented", "marked")
    change("lifetime_s", flags.lifetime, *chosen, "automatic")
    change("storage_price", flags.storage_price, "rented")
    return caches


def _baseline(caches: list[Cache], flags: Flags) -> tuple[Cache, list[Cache]]:
    """What savings are counted from, and the caches that remain to be compared with it."""
    if flags.versus is not None:
        if clash := flags.given("versus_read_factor", "versus_write_factor"):
            raise InputError(f"give --versus or {clash[0]}, not both")
        named = [cache for cache in caches if flags.versus in (cache.name, *cache.name.split())]
        if not named or len(caches) == 1:
            names = ", ".join(cache.name for cache in caches)
            raise InputError(
                f"--versus {flags.versus}: name one of two or more options; here there are: {names}"
            )
        return named[0], [cache for cache in caches if cache is not named[0]]
    if flags.versus_read_factor is None:
        if flags.versus_write_factor is not None:
            raise InputError("--versus-write-factor needs --versus-read-factor")
        return NO_CACHE, caches
    read, write = (
        flags.versus_read_factor,
        1 if flags.versus_write_factor is None else flags.versus_write_factor,
    )
    name = f"a cache with write {write:g}x and read {read:g}x"
    return Cache(name=name, kind="automatic", read_factor=read, write_factor=write), caches


def _of_kind(caches: list[Cache], kind: Kind | None) -> list[Cache]:
    if chosen := [cache for cache in caches if kind in (None, cache.kind)]:
        return chosen
    raise InputError(f"--kind {kind}: the options here are: {', '.join(cache.name for cache in caches)}")


def _notes(found: Scenario) -> Iterator[str]:
    if found.input_price is None:
        yield "Give --input-price to see dollars."
    for cache in found.caches:
        held = cache.held(found.tokens)
        if cache.storage_price is None:
            yield f"{cache.name}: the rent is unknown; give --storage-price."
        elif found.tokens < (least := max(cache.min_tokens, cache.block_tokens)) <= MOST:
            yield f"{cache.name}: nothing is cached below {least:,} tokens."
        elif held and cache.read_factor >= 1:
            yield f"{cache.name}: no discount on a read is known; --read-factor gives one."
        elif held and found.requests > 1 and not found.reads(cache, found.requests):
            yield f"{cache.name}: at this rate it expires between requests."
        if held and cache.storage_price and found.hours is None:
            yield f"{cache.name}: rent is counted for one hour; --hours changes that."
        if held and cache.kind == "rented" and cache.write_factor:
            yield "rented: creation is billed; --write-factor 0 makes it free."
    if {"automatic", "rented"} <= {cache.kind for cache in (found.baseline, *found.caches)}:
        yield "Automatic hits are not promised, and these figures assume them. Rented ones are."
