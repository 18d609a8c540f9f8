"""Explains requests in the order in which they ended. The gateway, `analyze` and `lint` all use it."""

from msgspec.structs import replace

from warmlane.core import entries
from warmlane.core.contract import Contract
from warmlane.core.entries import Entry
from warmlane.core.miss import Change, Kinship, Miss, Sighting, explain
from warmlane.core.prompt import Prompt
from warmlane.core.recent import Recent
from warmlane.explain.ancestors import Ancestors, Overlap, Trace
from warmlane.wire import diff
from warmlane.wire.document import RepeatedKeyError
from warmlane.wire.format import Request

WINDOW_BYTES = 24 * 2**20  # of recent requests, in memory only, to find the offset and kind of a change
COMPACTED = 0.7  # of its ancestor's length


class Explainer:
    def __init__(self) -> None:
        self._ancestors = Ancestors()
        self._window: Recent[Trace, Request] = Recent(WINDOW_BYTES)

    def explain(
        self,
        request: Request,
        seen: Sighting,
        *,
        sent: Prompt | None = None,
        left: list[Entry] | None = None,
        tenant: str | None = None,
        credential: int = 0,
        seen_depth: int = 0,
        self_hosted: bool = False,
        imagined: bool = False,
    ) -> Miss | None:
        """`sent` is the prompt with any markers of ours, and `left` what it put in the host's cache.

        For a request with no reply, `imagined` fills in what a host that keeps its contract would read.
        """
        prompt = sent or request.prompt
        if not prompt.tokens:
            return explain(seen, None)
        name = b"/" + (tenant or "").encode()
        overlap = self._ancestors.nearest(name, prompt, seen_depth)
        kin = self._kinship(overlap, prompt, seen) if overlap else None
        if imagined:
            seen.usage.read_tokens = self._ideal_read(overlap, kin, prompt, seen)
        miss = explain(seen, kin)
        # Only a miss is worth the work of reading the text.
        if overlap and kin and (miss or not overlap.whole):
            try:
                kin.change = self._change(overlap, request, kin, seen, credential, self_hosted=self_hosted)
            except (RepeatedKeyError, RecursionError):
                kin.change = Change(cause="unknown")
            miss = explain(seen, kin)
        if left is None:
            left = entries.left_by(prompt, seen.contract, None, seen.started_at)
        seen.lifetime_s = max(left, key=entries.DEPTH).lifetime_s if left else seen.lifetime_s
        trace = Trace(
            seen=seen,
            prompt=replace(prompt, ends=[], kinds=b""),
            credential=credential,
            left=left,
        )
        parent = overlap.trace if overlap and overlap.whole else None
        self._ancestors.add(name, prompt, trace, parent)
        if parent:
            self._window.pop(parent)
        if (size := len(request.document.body) + 5000) < WINDOW_BYTES // 4:
            self._window.put(trace, request, size)
        return miss

    def _ideal_read(
        self, overlap: Overlap | None, kin: Kinship | None, prompt: Prompt, seen: Sighting
    ) -> int:
        if not (overlap and kin) or is_split(overlap.trace.prompt, prompt, seen.contract, self_hosted=False):
            return 0
        read = (kin.intact or 0) if kin.stored is None else kin.stored
        live = seen.started_at - kin.ancestor.started_at <= kin.ancestor.lifetime_s
        return read if live and read >= seen.contract.min_tokens else 0

    def _kinship(self, overlap: Overlap, prompt: Prompt, seen: Sighting) -> Kinship:
        trace, contract = overlap.trace, seen.contract
        scale = (seen.usage.input_tokens or 0) / prompt.tokens
        counted = trace.seen.usage.input_tokens if overlap.whole and overlap.intact == overlap.reach else None
        reusable = counted or round(overlap.tokens * scale)
        intact = counted or round(prompt.tokens_at(overlap.intact) * scale)
        kin = Kinship(ancestor=trace.seen, reusable=reusable, intact=intact, estimated=not counted)
        if not contract.automatic or contract.reads_at == "prompt_end" or prompt.manual or prompt.marks:
            along = [e if e.exact else replace(e, depth=min(e.depth, overlap.intact)) for e in trace.left]
            read = entries.readable(
                prompt, contract, [entry for entry in along if 0 < entry.depth <= overlap.intact]
            )
            stored = prompt.tokens_at(read.depth) if read else 0
            if stored < prompt.tokens_at(overlap.intact) and (contract.markers or prompt.manual):
                kin.stored, kin.estimated = round(stored * scale), True
        return kin

    def _change(
        self,
        overlap: Overlap,
        request: Request,
        kin: Kinship,
        seen: Sighting,
        credential: int,
        *,
        self_hosted: bool,
    ) -> Change | None:
        trace, prompt = overlap.trace, request.prompt
        old, text = trace.prompt, self._window.get(trace)
        tokens, old_tokens = seen.usage.input_tokens or 0, trace.seen.usage.input_tokens or 0
        split = is_split(old, prompt, seen.contract, self_hosted=self_hosted)
        if split or (credential != trace.credential and not self_hosted):
            kin.intact = 0
            if split:
                return diff.setting_change(text, request, old.model)
            return Change(cause="settings_changed", kind="api_key")
        if attribution_breaks(old, prompt):
            kin.intact = 0
            return diff.attribution_change(request)
        shrunk = (
            overlap.intact >= prompt.head
            and overlap.intact < prompt.depth
            and tokens < COMPACTED * old_tokens
        )
        changed = overlap.reach > overlap.intact
        if shrunk and (_lost_turns(old, prompt) if changed else diff.opens_with_summary(request)):
            location = diff.path_of(request, *diff.place_of(request, overlap.intact))
            kin.reusable = max(kin.reusable, 0 if changed else tokens)
            return Change(cause="history_changed", kind="compaction", location=location)
        return diff.change_at(text, request, overlap.intact) if changed else None


def is_split(old: Prompt, new: Prompt, contract: Contract, *, self_hosted: bool) -> bool:
    """Whether the two are in different caches, whatever their text."""
    keyed = contract.key_splits_cache and old.cache_key != new.cache_key
    return (
        old.model != new.model
        or old.salt != new.salt
        or keyed
        or (old.settings != new.settings and not self_hosted)
    )


def attribution_breaks(old: Prompt, new: Prompt) -> bool:
    """Only Anthropic leaves the line out of the prompt."""
    return new.attribution not in (0, old.attribution) and "claude" not in new.model.lower()


def _lost_turns(old: Prompt, new: Prompt) -> bool:
    return len(new.digests) < len(old.digests)
