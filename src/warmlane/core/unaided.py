"""What a request would have cost at the same host with only the client's own caching. An estimate."""

from collections.abc import Sequence

from msgspec.structs import replace

from warmlane.core.contract import Contract
from warmlane.core.entries import Entry
from warmlane.core.money import Rates, cost_usd
from warmlane.core.prompt import Prompt
from warmlane.core.usage import Usage


def unaided_usd(
    prompt: Prompt,
    contract: Contract,
    read: Entry | None,
    left: Sequence[Entry],
    usage: Usage,
    rates: Rates,
    honoured: float,
) -> float | None:
    """`honoured` is the share of a warm prefix that the host is taken to serve from its cache."""
    if usage.input_tokens is None or not prompt.tokens:
        return None
    scale = usage.input_tokens / prompt.tokens
    read_tokens = round(prompt.tokens_at(read.depth) * scale * honoured) if read else 0

    def written(entries: Sequence[Entry]) -> int:
        return max(
            0, round(prompt.tokens_at(max((e.depth for e in entries), default=0)) * scale) - read_tokens
        )

    paid = [entry for entry in left if entry.exact or contract.write_factor != 1 or prompt.ttl]
    long = [entry for entry in paid if entry.lifetime_s > contract.lifetime_s]
    imagined = replace(
        usage, read_tokens=read_tokens, write_tokens=written(paid), long_write_tokens=written(long)
    )
    return cost_usd(imagined, rates)
