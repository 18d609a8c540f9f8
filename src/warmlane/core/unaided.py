"""What a request would have cost at the same host with only the client's own caching. An estimate."""

from collections.abc import Sequence

from msgspec.structs import replace

from warmlane.core import entries
from warmlane.core.entries import Entry
from warmlane.core.marking import read_factor_of
from warmlane.core.money import cost_usd
from warmlane.core.plan import Candidate, Plan
from warmlane.core.usage import Usage

UNAIDED = " unaided"  # after a target's name, for the entries that it would hold without us


def unaided_read_tokens(plan: Plan, candidate: Candidate, now: float) -> float:
    """What the host's own cache should serve of a request, going by what it has delivered."""
    prompt, target = plan.prompt, candidate.target
    read = entries.readable(prompt, target.contract, plan.match.held(target.name + UNAIDED, now))
    return prompt.tokens_at(read.depth) * prompt.scale * _honoured(candidate) if read else 0


def unaided_usd(
    plan: Plan, candidate: Candidate, read: Entry | None, left: Sequence[Entry], usage: Usage, *, rented: bool
) -> float | None:
    prompt, contract = plan.prompt, candidate.target.contract
    if usage.input_tokens is None or not prompt.tokens or candidate.rates is None:
        return None
    scale = usage.input_tokens / prompt.tokens
    read_tokens = round(prompt.tokens_at(read.depth) * scale) if read else 0
    if rented:
        read_tokens = round(read_tokens * _honoured(candidate))
    elif candidate.warm_tokens and usage.read_tokens is not None:
        # Where the host fell short for us, it would have for the client.
        same = read and candidate.read and read.depth == candidate.read.depth
        read_tokens = usage.read_tokens if same else min(read_tokens, usage.read_tokens)

    def written(some: Sequence[Entry]) -> int:
        depth = max((entry.depth for entry in some), default=0)
        return (
            max(0, round(prompt.tokens_at(depth) * scale) - read_tokens)
            if depth > (read.depth if read else 0)
            else 0
        )

    paid = [entry for entry in left if entry.exact or contract.write_factor != 1 or prompt.ttl]
    long = [entry for entry in paid if entry.lifetime_s > contract.lifetime_s]
    imagined = replace(
        usage, read_tokens=read_tokens, write_tokens=written(paid), long_write_tokens=written(long)
    )
    return cost_usd(imagined, candidate.rates)


def _honoured(candidate: Candidate) -> float:
    measured, advertised = candidate.delivery.measured(), 1 - read_factor_of(candidate, marked=False)
    return 1 if measured is None or not advertised else max(0, min(1, measured / advertised))
