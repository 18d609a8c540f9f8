"""Where markers go and what lifetime they ask for, within a host's rules and around the client's own."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from warmlane.core import entries
from warmlane.core.bill import token_rates
from warmlane.core.contract import Contract, Lifetime, Markers
from warmlane.core.entries import Entry
from warmlane.core.plan import Candidate, Plan
from warmlane.core.prompt import Mark, Prompt
from warmlane.core.spending import Allowance, choose_write
from warmlane.core.traffic import Traffic

USUAL_READ_FACTOR = 0.1
REQUESTS_BEFORE_SWITCHING = 30


class Marking(Struct, kw_only=True):
    markers: Markers
    added: tuple[Mark, ...] = ()
    lengthened: str | None = None  # the ttl that the client's markers get
    ttl: str | None = None  # for the request as a whole
    manual: bool = False  # switch the host's implicit write off

    def applied(self, prompt: Prompt) -> Prompt:
        own = (
            tuple(Mark(mark.depth, self.lengthened) for mark in prompt.marks)
            if self.lengthened
            else prompt.marks
        )
        return replace(
            prompt, marks=own + self.added, ttl=self.ttl or prompt.ttl, manual=self.manual or prompt.manual
        )


def manages(prompt: Prompt, contract: Contract, allowance: Allowance | None) -> bool:
    """Whether we may mark this request. An opt-out stands, and a stored history is out of our sight."""
    markers = contract.markers
    if markers is None or allowance is None or not allowance.markers or not contract.read_renews:
        return False
    asked = {mark.ttl for mark in prompt.marks} - {None} if prompt.keeps_lifetime else set()
    understood = not asked or asked <= {life.ttl for life in markers.lifetimes}
    return (
        understood
        and not prompt.manual
        and not prompt.partial
        and prompt.is_cacheable(prompt.depth, contract)
    )


def read_factor_of(candidate: Candidate, *, marked: bool) -> float:
    contract, rates = candidate.target.contract, candidate.rates
    if rates and rates.input:
        return token_rates(rates, contract, marked=marked)[1] / rates.input
    own = contract.markers.read_factor if marked and contract.markers else None
    return own or contract.read_factor or USUAL_READ_FACTOR


def mark(plan: Plan, candidate: Candidate, allowance: Allowance) -> Marking | None:
    """None where the request does as well as it is."""
    prompt, contract, traffic = plan.prompt, candidate.target.contract, plan.traffic
    markers = contract.markers
    assert markers
    by_block = markers.dialect != "lifetime_option"
    read = entries.deepest(prompt, contract, [entry for entry in candidate.held if entry.exact == by_block])
    if (
        markers.replaces_automatic
        and not prompt.marks
        and not _explicit_is_cheaper(plan, candidate, read, traffic)
    ):
        return None
    depth, life = choose_write(
        prompt,
        [part for part in plan.parts if prompt.is_cacheable(part.depth, contract)],
        read.depth if read else 0,
        _lifetimes(prompt, markers, read, allowance),
        read_factor_of(candidate, marked=True),
        traffic,
        keep_alive=allowance.keep_alive and contract.ping is not None and prompt.pingable,
    )
    long_ttl = life.ttl if life is not markers.lifetimes[0] else None
    if markers.dialect == "cache_control":
        return _on_blocks(plan, contract, markers, read, depth, long_ttl)
    if markers.dialect == "breakpoint":
        return _with_breakpoints(plan, contract, markers, read, depth, long_ttl)
    # On Messages, this dialect writes only if asked to.
    must_ask = prompt.format == "messages" and not prompt.marks and depth > 0
    ttl = long_ttl or (life.ttl if must_ask else None)
    return Marking(markers=markers, ttl=ttl) if ttl and not prompt.keeps_lifetime else None


def _lifetimes(
    prompt: Prompt, markers: Markers, read: Entry | None, allowance: Allowance
) -> Sequence[Lifetime]:
    usual, *longer = markers.lifetimes
    if prompt.keeps_lifetime:
        return [usual]
    allowed = [life for life in longer if life.seconds <= allowance.max_lifetime_s]
    # A conversation never goes back to a shorter lifetime, and where the first write fixes it, never on.
    if kept := [life for life in allowed if read and life.seconds == read.lifetime_s]:
        return kept
    return [usual] if read and markers.dialect == "lifetime_option" else [usual, *allowed]


def _on_blocks(
    plan: Plan, contract: Contract, markers: Markers, read: Entry | None, depth: int, ttl: str | None
) -> Marking | None:
    own = plan.prompt.marks
    if own:
        # A client that marks its own tail has decided to write. Then our markers cost nothing more.
        depth = max(depth, *(mark.depth for mark in own))
    depths = _free_depths(plan, contract, markers, read, depth)
    if any(mark.ttl for mark in own):
        # Lifetimes may never rise along the prompt, so each of ours matches the client's next one.
        following = [next((m.ttl for m in own if m.depth > each), None) for each in depths]
        added = tuple(map(Mark, depths, following))
    else:
        added = tuple(Mark(each, ttl) for each in depths)
    lengthened = ttl if own else None
    return Marking(markers=markers, added=added, lengthened=lengthened) if added or lengthened else None


def _with_breakpoints(
    plan: Plan, contract: Contract, markers: Markers, read: Entry | None, depth: int, ttl: str | None
) -> Marking | None:
    """The host writes the whole prompt unless told not to, and finds the ends of earlier prompts itself."""
    prompt = plan.prompt
    can_read = read is None or prompt.markable_at(read.depth) == read.depth
    skips_tail = depth < prompt.markable_at(prompt.depth) or not depth
    manual = skips_tail and can_read and not prompt.marks and not prompt.keeps_lifetime
    if plan.match.extends and not manual and not ttl:
        return None
    depths = _free_depths(
        plan, contract, markers, read, depth if manual else prompt.depth, implicit=not manual
    )
    ttl = None if prompt.marks else ttl
    marking = Marking(markers=markers, added=tuple(map(Mark, depths)), ttl=ttl, manual=manual)
    return marking if depths or ttl or manual else None


def _free_depths(
    plan: Plan,
    contract: Contract,
    markers: Markers,
    read: Entry | None,
    depth: int,
    *,
    implicit: bool = False,
) -> list[int]:
    """Places for our markers, up to `depth`, which is how far the request writes."""
    prompt, match = plan.prompt, plan.match
    taken = [mark.depth for mark in prompt.marks] + [prompt.markable_at(prompt.depth)] * implicit
    wanted = [depth]
    if read:
        # Hosts count look-back in their own ways, so we lean on only half of it.
        near = (markers.look_back or 0) // 2 if markers.dialect == "cache_control" else 0
        ahead = [each for each in (*taken, depth) if each >= read.depth]
        if not any(prompt.blocks_between(read.depth, each, runs_count_once=False) < near for each in ahead):
            wanted.append(read.depth)
    # Inside what is written anyway, these cost nothing: the fork, then places where prompts tend to fork.
    spare = [] if match.extends else [match.depth]
    if not prompt.marks:
        spare.append(prompt.markable_at(prompt.depth) - 1)
    if not (prompt.marks and match.continues):
        spare += [prompt.head] if read else [prompt.head, prompt.head - 2]
    floor = read.depth if read else 0
    wanted += [each for each in map(prompt.markable_at, spare) if floor < each < depth]
    legal = [
        each
        for each in dict.fromkeys(wanted)
        if each and each not in taken and prompt.markable_at(each) == each
    ]
    room = max(0, markers.limit - len(prompt.marks))
    least = prompt.least_cacheable(contract)
    return sorted([each for each in legal if each >= least][:room])


def _explicit_is_cheaper(plan: Plan, candidate: Candidate, read: Entry | None, traffic: Traffic) -> bool:
    """Where marking gives up the automatic cache: compare the conversation's cost under each."""
    prompt, contract = plan.prompt, candidate.target.contract
    assert contract.markers
    automatic = entries.readable(prompt, contract, candidate.held)
    if (read or automatic) and traffic.continuing.weight < REQUESTS_BEFORE_SWITCHING:
        return read is not None  # a switch loses the cache, so it takes more than a short run to justify it
    later, warm_share = traffic.look_ahead(), traffic.warm_share()

    def bill(entry: Entry | None, fresh: float, warm: float) -> float:
        share = prompt.tokens_at(entry.depth) / prompt.tokens if entry else 0
        return fresh - share * (fresh - warm) + later * (fresh - warm_share * (fresh - warm))

    explicit = bill(read, contract.markers.lifetimes[0].write_factor, read_factor_of(candidate, marked=True))
    return explicit < bill(
        automatic, 1, 1 - candidate.delivery.discount(1 - read_factor_of(candidate, marked=False))
    )
