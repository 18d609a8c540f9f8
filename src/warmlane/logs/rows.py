"""From calls, in order of time, to explained rows of the ledger."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import count
from operator import attrgetter

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from warmlane.core.attempt import Attempt
from warmlane.core.miss import Miss, Sighting
from warmlane.core.money import to_nano
from warmlane.core.outcome import Outcome
from warmlane.core.recent import Recent
from warmlane.core.settle import note_miss, row
from warmlane.core.usage import Usage
from warmlane.explain.explainer import Explainer
from warmlane.logs.call import Call
from warmlane.logs.hosts import Host, Hosts
from warmlane.logs.lineage import Lineage
from warmlane.wire.format import Request
from warmlane.wire.values import MAX_LABEL

MAX_THREADS = 20_000

# A log's own ids may be too long for the ledger, and come in an order that is slow to index.
_ids = map(f"{os.getpid()}-%09d".__mod__, count(1))

Row = tuple[int, Attempt, str]  # a hash of the call's id, its row, and what the explanation rests on


def explained(calls: Iterable[Call], hosts: Hosts) -> Iterator[Row]:
    return filter(None, map(Rows(hosts).of, sorted(calls, key=attrgetter("at"))))


def key_of(call: Call) -> int:
    return xxh3_64_intdigest(call.id.encode(errors="surrogatepass"))


class Rows:
    """Explains each call by those before it."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self._lineages: Recent[object, Lineage] = Recent(MAX_THREADS)
        self._explainer = Explainer()
        self._latest = 0.0  # of the calls with bodies

    def of(self, call: Call) -> Row | None:
        """None for a mere mark."""
        request, host = call.request, self._hosts.find(call.provider, call.model, call.format)
        usage = call.usage or _imagined(request, host)
        if call.compacts and not usage.input_tokens:
            self._lineage(call).mark_compaction()
            return None
        contract, upstream = host.contract, _name(call.upstream or call.provider or host.provider.name)
        rates = host.rates(usage.input_tokens or 0, call.at, call.service_tier)
        early = contract.readable == "first_byte"
        long = contract.markers and usage.long_write_tokens and contract.markers.lifetimes[-1].seconds
        seen = Sighting(
            id=next(_ids),
            started_at=call.at,
            readable_at=call.at + ((call.ttft_s or 0) if early else call.duration_s),
            upstream=upstream,
            contract=contract,
            rates=rates,
            # A router's cheap host would pass for a hit if its charge were held against the list price.
            usage=replace(usage, stated_usd=None) if usage.stated_usd and host.provider.router else usage,
            lifetime_s=long or contract.lifetime_s,
        )
        miss, basis = self._explain(call, seen, host)
        outcome = Outcome(
            started_at=call.at,
            streamed=call.ttft_s is not None,
            result="error" if call.failed else "ok",
            ttft_s=call.ttft_s,
            duration_s=call.duration_s,
            usage=usage,
            diagnosis=call.diagnosis and _name(call.diagnosis),
        )
        tenant, model = call.tenant and _name(call.tenant), _name(call.model or "(unnamed)")
        labels = (tenant, host.format, model, host.provider.name, upstream)
        attempt = row(seen.id, 1, "request", labels, outcome, rates)
        attempt.final = True
        if rates is None and call.logged_usd:
            attempt.computed_nano_usd = to_nano(call.logged_usd)
        if call.no_cache_usd is not None:
            attempt.no_cache_nano_usd = to_nano(call.no_cache_usd)
        if miss:
            note_miss(attempt, miss)
        return key_of(call), attempt, basis

    def _explain(self, call: Call, seen: Sighting, host: Host) -> tuple[Miss | None, str]:
        request, usage = call.request, seen.usage
        if call.failed:
            return None, "counts"
        if request is None:
            return self._lineage(call).explain(call, seen), "guessed" if call.thread is None else "counts"
        late, self._latest = call.at < self._latest, max(call.at, self._latest)
        if late and call.usage:
            return None, "unordered"
        miss = self._explainer.explain(
            request, seen, self_hosted=host.provider.self_hosted, imagined=call.usage is None
        )
        if call.usage is None:
            usage.write_tokens = max(0, (usage.write_tokens or 0) - (usage.read_tokens or 0))
            usage.long_write_tokens = min(usage.long_write_tokens, usage.write_tokens)
        # With stored history we cannot see all that could have been read.
        return (
            None if request.prompt.partial and usage.read_tokens else miss,
            "bodies" if call.usage else "imagined",
        )

    def _lineage(self, call: Call) -> Lineage:
        named = call.thread is not None
        key = call.thread if named else (call.tenant, call.caller, call.model)
        if (lineage := self._lineages.get(key)) is None:
            self._lineages.put(key, lineage := Lineage(guessed=not named))
        return lineage


@lru_cache(maxsize=1024)
def _name(text: str) -> str:
    """As a ledger can hold it. A log may have half an emoji, or a whole page, anywhere."""
    return "".join(each if each.isprintable() else "?" for each in text[:MAX_LABEL])


def _imagined(request: Request | None, host: Host) -> Usage:
    """A request with no reply, as it would be counted cold. The explainer fills in what it would read."""
    assert request
    prompt, contract = request.prompt, host.contract
    marks = prompt.marks if contract.markers else ()
    written = prompt.tokens_at(max(mark.depth for mark in marks)) if marks else 0
    if contract.automatic and contract.write_factor > 1:
        written = prompt.tokens
    written *= written >= contract.min_tokens
    long = contract.markers and any(
        mark.ttl not in (None, contract.markers.lifetimes[0].ttl) for mark in marks
    )
    return Usage(prompt.tokens, 0, written, None, written if long else 0)
