"""What a host's contract says that a request reads from its cache, and leaves there."""

from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct

from warmlane.core.contract import Contract
from warmlane.core.prompt import Mark, Prompt
from warmlane.core.usage import Usage


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """Our belief that a host holds the first `depth` segments of a prompt."""

    depth: int
    until: float
    lifetime_s: float
    exact: bool  # readable only whole; otherwise any prefix of it is
    slot: int = 0  # at an engine, the conversation that it stands and falls with


DEPTH = attrgetter("depth")


def deepest(prompt: Prompt, contract: Contract, held: Sequence[Entry]) -> Entry | None:
    """The longest of the live entries along a prompt: what it reads, given a marker in the right place."""
    best = max(held, key=DEPTH, default=None)
    return best if best and prompt.is_cacheable(best.depth, contract) else None


def readable(prompt: Prompt, contract: Contract, held: Sequence[Entry]) -> Entry | None:
    """The longest of the live entries along a prompt that it reaches as it stands."""
    if contract.markers is None and contract.automatic and not prompt.manual:
        return deepest(prompt, contract, held)
    marks = _honoured(prompt, contract)
    automatic = _is_automatic(prompt, marks, contract)
    finds_ends = automatic and contract.reads_at == "prompt_end"
    for entry in sorted(held, key=DEPTH, reverse=True):
        if (finds_ends or _reached(prompt, marks, entry.depth, contract)) if entry.exact else automatic:
            return entry if prompt.is_cacheable(entry.depth, contract) else None
    return None


def left_by(
    prompt: Prompt, contract: Contract, read: Entry | None, started_at: float, slot: int = 0
) -> list[Entry]:
    """The entries that a request writes or renews. Their clocks run from its start."""
    marks = _honoured(prompt, contract)
    entries = []
    if read and read.exact and contract.read_renews:
        entries.append(Entry(read.depth, started_at + read.lifetime_s, read.lifetime_s, True))
    for mark in marks:
        if not read or mark.depth != read.depth:
            seconds = _lifetime_s(contract, mark.ttl or prompt.ttl, marked=True)
            if read and mark.depth < read.depth:  # nothing is paid for it, so it lasts no longer
                seconds = min(seconds, read.lifetime_s)
            entries.append(Entry(mark.depth, started_at + seconds, seconds, True))
    if _is_automatic(prompt, marks, contract) and prompt.is_cacheable(prompt.depth, contract):
        seconds = _lifetime_s(contract, prompt.ttl, marked=False)
        entries.append(
            Entry(prompt.depth, started_at + seconds, seconds, contract.reads_at == "prompt_end", slot)
        )
    return entries


def assume_lifetime(usage: Usage, contract: Contract, read: Entry | None, left: Sequence[Entry]) -> None:
    """Some hosts do not say which lifetime they billed a write at, but we know which we asked for."""
    written = [entry.lifetime_s for entry in left if not read or entry.depth > read.depth]
    if written and not usage.long_write_tokens and min(written) > contract.lifetime_s:
        usage.long_write_tokens = usage.write_tokens or 0


def _reached(prompt: Prompt, marks: Sequence[Mark], depth: int, contract: Contract) -> bool:
    """Whether a marker looks back far enough to find the entry at `depth`."""
    markers, after = contract.markers, [mark.depth for mark in marks if mark.depth >= depth]
    if markers is None or not after:
        return False
    if (nearest := min(after)) == depth or markers.dialect == "breakpoint":
        return nearest == depth
    between = prompt.blocks_between(depth, nearest, runs_count_once=markers.tool_runs_count_once)
    return markers.look_back is None or between < markers.look_back


def _lifetime_s(contract: Contract, ttl: str | None, *, marked: bool) -> float:
    lifetimes = contract.markers.lifetimes if contract.markers else ()
    for lifetime in lifetimes:
        if lifetime.ttl == ttl:
            return lifetime.seconds
    return lifetimes[0].seconds if marked else contract.lifetime_s


def _honoured(prompt: Prompt, contract: Contract) -> Sequence[Mark]:
    if not prompt.marks or contract.markers is None or contract.markers.dialect == "lifetime_option":
        return ()
    least = prompt.least_cacheable(contract)
    return [mark for mark in prompt.marks if mark.depth >= least]


def _is_automatic(prompt: Prompt, marks: Sequence[Mark], contract: Contract) -> bool:
    replaced = bool(marks) and contract.markers is not None and contract.markers.replaces_automatic
    return contract.automatic and not prompt.manual and not replaced
