"""The cause and the price of a miss, from a request and its nearest ancestor."""

from math import ceil
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from warmlane.core.bill import token_rates
from warmlane.core.contract import Contract
from warmlane.core.money import Rates, cost_usd
from warmlane.core.spending import MAX_PINGS, PING_MARGIN_S
from warmlane.core.usage import Usage

Cause = Literal[
    "first_seen",
    "too_short",
    "no_marker",
    "expired",
    "rerouted",
    "concurrent",
    "tools_changed",
    "system_changed",
    "history_changed",
    "settings_changed",
    "upstream_missed",
    "unknown",
]
Remedy = Literal["keep_alive", "rent", "split_volatile", "tool_order", "drop_attribution"]

HOUR_S = 3600
SLACK_TOKENS = 48  # a chat template's own, and the turn's last few
SLACK_SHARE = 0.03  # of tokens that we have only estimated
UNKNOWN_BLOCK_TOKENS = 256  # the coarsest that hosts round a hit down to without saying so
UNMARKED_SHARE = 0.1  # a tail this short may be left unmarked on purpose, since a write costs extra


class Sighting(Struct, kw_only=True):
    """A request as it was served. Counts and times are enough to make one, so a log line is one too."""

    id: str
    started_at: float
    readable_at: float  # when what it wrote could first be read
    upstream: str
    contract: Contract
    rates: Rates | None
    usage: Usage
    lifetime_s: float  # of what it left in the cache
    own_rates: bool = True  # False behind a router whose host, and so whose price, we do not know
    moved: str | None = None  # why the gateway chose this upstream, if not for its cache


class Change(Struct, kw_only=True):
    cause: Cause
    kind: str | None = None  # such as "clock_time", "reordered_tools", "compaction", or a setting's name
    location: str | None = None
    offset: int | None = None  # characters into the text at that location


class Kinship(Struct, kw_only=True):
    """How a request stands to its nearest ancestor, in the host's tokens."""

    ancestor: Sighting
    reusable: int  # what it could have read, had nothing gone wrong
    intact: int | None  # its unchanged prefix; None where we could not see the prompts
    stored: int | None = None  # of that, what markers made readable; None where the host needs none
    change: Change | None = None
    lapsed: bool = False  # the entry that it would have read is older than the ancestor, and has expired
    estimated: bool = False  # `reusable` is our estimate, not the ancestor's own count


class Miss(Struct, kw_only=True):
    cause: Cause
    change: str | None = None
    location: str | None = None
    offset: int | None = None
    ancestor_id: str | None = None
    lost_tokens: int | None = 0
    lost_usd: float | None = 0
    remedy: Remedy | None = None
    remedy_usd: float | None = None  # at most: it leaves out the waste on prompts that never return


def explain(seen: Sighting, kin: Kinship | None) -> Miss | None:
    """None for a full hit: one that read all that any earlier request had made readable."""
    tokens, contract, read = seen.usage.input_tokens, seen.contract, tokens_read(seen)
    if tokens is None:
        return Miss(cause="unknown", lost_tokens=None, lost_usd=None)
    slack = contract.block_tokens + contract.shortfall_tokens + SLACK_TOKENS
    if not read and tokens < contract.min_tokens:
        return Miss(cause="too_short")
    if kin is None or kin.reusable <= slack:
        return None if read and read > min(slack, tokens / 2) else Miss(cause="first_seen")
    if read is None:
        return Miss(cause="unknown", ancestor_id=kin.ancestor.id, lost_tokens=None, lost_usd=None)
    # Our estimate is given room, unless the hit ends at a change that we can see.
    ends_at_change = kin.change and kin.intact is not None and 2 * read < kin.intact + kin.reusable
    slack += round(SLACK_SHARE * kin.reusable) if kin.estimated and not ends_at_change else 0
    reusable = min(kin.reusable, tokens)
    if read >= reusable - slack:
        return None if read else Miss(cause="first_seen")
    if reusable < contract.min_tokens:
        return Miss(cause="too_short", ancestor_id=kin.ancestor.id)
    change = _cause(seen, kin, read, slack)
    if change.kind == "spread":
        return None if read else Miss(cause="first_seen", change="spread")
    if read and not kin.change and reusable - read < _harmless_tokens(change.cause, contract, reusable):
        return None
    lost = reusable // contract.block_tokens * contract.block_tokens - read
    # A good hit would have fallen short too: by half the most that it may, on average.
    billed = lost - min(contract.shortfall_tokens // 2, reusable - contract.min_tokens)
    miss = Miss(
        cause=change.cause,
        change=change.kind,
        location=change.location,
        offset=change.offset,
        ancestor_id=kin.ancestor.id,
        lost_tokens=lost,
        lost_usd=_lost_usd(seen, read, billed, unmarked=change.cause == "no_marker"),
    )
    _add_remedy(miss, seen, kin, read)
    return miss


def tokens_read(seen: Sighting) -> int | None:
    """By the count; or by the charge, where that shows a hit that the count does not."""
    usage, rates = seen.usage, seen.rates if seen.own_rates else None
    if not usage.read_tokens and usage.stated_usd is not None and rates and rates.input > rates.cache_read:
        saved_usd = (cost_usd(usage, rates) or 0) - usage.stated_usd
        implied = min(usage.input_tokens or 0, round(saved_usd * 1e6 / (rates.input - rates.cache_read)))
        if implied > 0.4 * (usage.input_tokens or 0):  # more than a price list's error would explain
            return implied
        return 0
    return usage.read_tokens


def _cause(seen: Sighting, kin: Kinship, read: int, slack: int) -> Change:
    ancestor = kin.ancestor
    gap_s = seen.started_at - ancestor.started_at
    expired = gap_s > ancestor.lifetime_s or kin.lapsed
    if kin.change and not (expired and _lapse_cost_more(seen, kin, read)):
        return kin.change
    if seen.moved == "spread" and seen.upstream != ancestor.upstream:
        return Change(cause="first_seen", kind="spread")
    if kin.stored is not None and read >= kin.stored - slack:
        return Change(cause="no_marker")
    if expired:
        return Change(cause="expired", kind=_kind_of_pause(gap_s, seen.contract))
    if seen.upstream != ancestor.upstream:
        return Change(cause="rerouted", kind=seen.moved)
    if seen.started_at < ancestor.readable_at:
        return Change(cause="concurrent")
    return Change(cause="unknown" if kin.intact is None else "upstream_missed")


def _kind_of_pause(gap_s: float, contract: Contract) -> str | None:
    """None for the usual one, which the 1h lifetime would have outlasted if the host has it."""
    if gap_s <= HOUR_S or contract.markers is None:
        return None
    longer = next((life.ttl for life in contract.markers.lifetimes if life.seconds >= gap_s), None)
    return f"within_{longer}" if longer else "long_pause"


def _lapse_cost_more(seen: Sighting, kin: Kinship, read: int) -> bool:
    """A change that came after the entry had lapsed anyway cost only what lay beyond it."""
    if kin.intact is not None:
        return 2 * kin.intact > kin.reusable + read
    # We cannot see where it changed, but no lifetime would have kept a summary that is new.
    return not (kin.change and kin.change.kind == "compaction" and kin.reusable == seen.usage.input_tokens)


def _harmless_tokens(cause: Cause, contract: Contract, reusable: int) -> float:
    """By how much a hit on an unchanged prompt may fall short, with nothing to fix."""
    if cause == "no_marker":
        return UNMARKED_SHARE * reusable
    return UNKNOWN_BLOCK_TOKENS + SLACK_TOKENS if contract.block_tokens == 1 and not contract.markers else 0


def _lost_usd(seen: Sighting, read: int, lost: int, *, unmarked: bool) -> float | None:
    if seen.rates is None:
        return None
    actual = replace(seen.usage, read_tokens=read)
    written, tokens = actual.write_tokens or 0, actual.input_tokens or 0
    # The lost tokens were the first to be written. Markers would also have had to write the new ones.
    still_written = tokens - read - lost if unmarked and not written else max(0, written - lost)
    long = actual.long_write_tokens * still_written // written if written else 0
    healthy = replace(actual, read_tokens=read + lost, write_tokens=still_written, long_write_tokens=long)
    return max(0, (cost_usd(actual, seen.rates) or 0) - (cost_usd(healthy, seen.rates) or 0))


def _add_remedy(miss: Miss, seen: Sighting, kin: Kinship, read: int) -> None:
    rates, contract, lost, usd = seen.rates, seen.contract, miss.lost_tokens or 0, miss.lost_usd
    if rates is None or not usd:
        return
    gap_s, lifetime_s = seen.started_at - kin.ancestor.started_at, kin.ancestor.lifetime_s
    saving: tuple[Remedy, float] | None = None
    if miss.cause in ("expired", "upstream_missed") and contract.rental and rates.storage_per_hour:
        saving = "rent", usd - kin.reusable * rates.storage_per_hour * gap_s / 3600e6
    elif miss.cause == "expired" and contract.ping and lifetime_s > PING_MARGIN_S:
        pings = ceil((gap_s - lifetime_s) / (lifetime_s - PING_MARGIN_S))
        read_rate = token_rates(rates, contract, marked=False)[1]
        saving = ("keep_alive", usd - pings * kin.reusable * read_rate / 1e6) if pings <= MAX_PINGS else None
    elif miss.change == "reordered_tools":
        saving = "tool_order", usd
    elif miss.change == "attribution":
        saving = "drop_attribution", usd
    elif miss.cause == "system_changed" and contract.markers:
        saving = "split_volatile", usd * min(1, ((kin.intact or 0) - read) / lost)
    if saving and saving[1] > 0:
        miss.remedy, miss.remedy_usd = saving
