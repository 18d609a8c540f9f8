"""Each calculator's result as a person reads it: the answer, a table, then the small print."""

from typing import NamedTuple

from warmlane.plan.break_even import BreakEven, Option, Stretch
from warmlane.plan.hosts import Comparison
from warmlane.plan.kv import KvSize

UNKNOWN = "unknown"


class Page(NamedTuple):
    lead: list[str]
    rows: list[list[str]]  # the first is the heading
    notes: list[str]
    text_columns: int = 1  # the rest hold figures


def break_even_page(result: BreakEven) -> Page:
    best = next(option for option in result.options if option.name == result.option)
    spread = f"spread over {_duration(result.hours * 3600)}" if result.hours else "close together"
    price = "" if result.input_price is None else f" at {_price(result.input_price)} a million"
    setting = f"{result.tokens:,} tokens{price}, {_requests(result.requests)} {spread}"
    lead = [
        _verdict(result, best),
        f"Computed for {setting}" + (f" ({result.subject})." if result.subject else "."),
        f"Baseline: {result.baseline}"
        + ("." if result.baseline_usd is None else f", {_usd(result.baseline_usd)}."),
    ]
    if prefill := result.prefill:
        memory = f" The prefix holds {_bytes(prefill.prefix_bytes)}." if prefill.prefix_bytes else ""
        lead.append(f"A hit skips {prefill.seconds:,.2f} s of prefill.{memory}")
    columns = [_column(option) for option in result.options if option.kind]
    heads = ["", "Write", "Read", "Lifetime", "Rent", "Hits", "Cost", "Saving", "Breaks even at"]
    rows = [list(row) for row in zip(heads, *columns, strict=True)] if columns else []
    ranking = ["Cheapest: " + "; ".join(map(_stretch, result.cheapest)) + "."] if len(columns) > 1 else []
    return Page(lead, rows, ranking + result.notes)


def _verdict(result: BreakEven, best: Option) -> str:
    if result.break_even_requests is None:
        known = all(option.reads is not None for option in result.options)
        return "Caching never pays here." if known else "Whether caching pays is unknown."
    share = best.saving_share or 0
    amount = (
        f"{abs(share):.0%}" if best.saving_usd is None else f"{_usd(abs(best.saving_usd))} ({abs(share):.0%})"
    )
    outcome = f"saves {amount}" if share >= 0 else f"loses {amount}"
    return (
        f"The {best.name} cache breaks even at {_requests(result.break_even_requests)}, "
        f"and {outcome} at {result.requests:,}."
    )


def _column(option: Option) -> list[str]:
    known = option.reads is not None
    lifetime = "whole run" if option.lifetime_s is None else _duration(option.lifetime_s)
    share = _share(option.saving_share)
    pays = (
        _span(option.break_even_requests, option.pays_until_requests)
        if option.break_even_requests
        else "never"
    )
    return [
        option.name,
        f"{option.write_factor:.3g}x",
        f"{option.read_factor:.3g}x",
        lifetime,
        "none" if option.storage_price == 0 else _usd(option.rent_usd),
        f"{option.reads:,}" if known else UNKNOWN,
        _usd(option.cost_usd),
        share if option.saving_usd is None else f"{_usd(option.saving_usd)} ({share})",
        pays if known else UNKNOWN,
    ]


def _stretch(stretch: Stretch) -> str:
    if (stretch.from_requests, stretch.to_requests) == (1, None):
        return f"{stretch.option}, always"
    word = "from" if stretch.to_requests is None else "for"
    return f"{stretch.option} {word} {_span(stretch.from_requests, stretch.to_requests)}"


def _span(first: int, last: int | None) -> str:
    return _requests(first) if last in (None, first) else f"{first:,} to {last:,} requests"


def hosts_page(result: Comparison) -> Page:
    work, priced = result.workload, [bill for bill in result.hosts if bill.cost_usd is not None]
    verdict = f"No host's price for {result.model} is known."
    if priced:
        verdict = f"Cheapest for {result.model}: {priced[0].host}, {_usd(priced[0].cost_usd)}."
        if priced[-1].cost_usd != priced[0].cost_usd:
            verdict += f" Dearest: {priced[-1].host}, {_usd(priced[-1].cost_usd)}."
    turns = f", in conversations of {work.turns} turns" if work.turns else ""
    lead = [
        verdict,
        f"Computed from list prices on {result.priced_at:%Y-%m-%d at %H:%M} UTC, "
        f"for {_requests(work.requests)} of {work.input_tokens:,} input tokens "
        f"({work.cached_share:.0%} cached{turns}) and {work.output_tokens:,} output.",
        f"Baseline for the saving: {result.baseline}.",
    ]
    rows = [["Host", "Sold as", "Cost", "Saving", "Input", "Read", "Output"]]
    for bill in result.hosts:
        name = bill.model.rpartition("/")[2]
        if bill.quantization and bill.quantization not in name.lower():
            name += f" ({bill.quantization})"
        prices = [
            "-" if each is None else _price(each)
            for each in (bill.input_price, bill.read_price, bill.output_price)
        ]
        host = bill.host + {"config": " (yours)", "genai-prices": " *"}.get(bill.source, "")
        rows.append(
            [host, name, _usd(bill.cost_usd), _share(bill.saving_share) if bill.cache else "-", *prices]
        )
    notes = [
        "Prices are per million tokens; with no read price, cached tokens are billed in full.",
        "A listed discount is not always delivered: `warmlane audit` checks one.",
    ]
    if any(bill.source == "genai-prices" for bill in result.hosts):
        notes.insert(0, "* Not in Warmlane's catalogue: the prices are known, the cache's rules are not.")
    if result.left_out:
        notes.append(f"Left out as other models: {', '.join(result.left_out)}.")
    return Page(lead, rows, notes, text_columns=2)


def kv_page(size: KvSize) -> Page:
    if size.bytes_per_token is None:
        return Page(["The KV size is unknown."], [], size.notes)
    fixed = size.fixed_bytes_per_sequence
    plus = ", plus a fixed part of unknown size" if fixed is None else f", plus up to {fixed:,} a sequence"
    layers = ", ".join(f"{count} {kind}" for kind, count in size.layers.items())
    lead = [
        f"{size.bytes_per_token:,} bytes a token{'' if fixed == 0 else plus}.",
        f"Computed for {size.attention} attention in {size.dtype}; layers: {layers}.",
    ]
    if (baseline := size.mha_bytes_per_token) and 0 < size.bytes_per_token < baseline:
        ratio = baseline / size.bytes_per_token
        lead.append(f"Baseline: full MHA would take {baseline:,} bytes a token, {ratio:.3g} times as much.")
    rows = [["", "Size"], ["Each token", _bytes(size.bytes_per_token)]]
    if size.window_tokens:
        rows.append([f"Windows of {size.window_tokens:,} tokens", _bytes(size.window_bytes)])
    if size.state_bytes != 0:
        rows.append(["Recurrent state", _bytes(size.state_bytes)])
    rows.append([f"A prefix of {size.tokens:,} tokens", _bytes(size.prefix_bytes)])
    if size.memory_bytes:
        fit = UNKNOWN if size.prefixes_that_fit is None else f"{size.prefixes_that_fit:,}"
        rows.append([f"Prefixes that fit in {_bytes(size.memory_bytes)}", fit])
    return Page(lead, rows, size.notes)


def _requests(count: int) -> str:
    return f"{count:,} request{'s' * (count != 1)}"


def _usd(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    size = abs(amount)
    return "-" * (amount < 0) + (f"${size:,.2f}" if size >= 1 else _price(float(f"{size:.3g}")))


def _price(usd: float) -> str:
    whole, fraction = f"{usd:,.{4 if usd >= 0.01 else 7}f}".split(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def _share(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.0%}"


def _duration(seconds: float) -> str:
    unit, name = (3600, "h") if seconds >= 3600 else (60, "min") if seconds >= 60 else (1, "s")
    return f"{seconds / unit:,.4g} {name}"


def _bytes(count: int | None) -> str:
    if count is None:
        return UNKNOWN
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:,.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
