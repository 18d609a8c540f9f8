"""Explains requests in the order in which they ended. The gateway, `analyze` and `lint` all use it."""

from os.path import commonprefix

from msgspec.structs import replace
from xxhash import xxh3_64_digest

from warmlane.core import entries
from warmlane.core.contract import Contract
from warmlane.core.entries import Entry
from warmlane.core.miss import Change, Kinship, Miss, Sighting, explain
from warmlane.core.prompt import INNER, Prompt
from warmlane.core.recent import Recent
from warmlane.explain.ancestors import Ancestors, Overlap, Trace, is_small_edit
from warmlane.wire import diff
from warmlane.wire.document import RepeatedKeyError
from warmlane.wire.format import Request
from warmlane.wire.pieces import BYTES_PER_TOKEN

WINDOW_BYTES = 24 * 2**20  # of recent requests, in memory only, to find the offset and kind of a change
COMPACTED = 0.7  # of its ancestor's length
INHERITED = 3  # entries
END_BYTES = 256
OUTPUT = ("text", "response_format")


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
        name = _name_of(tenant)
        aliases = [_end_of_head(request) + name] if seen_depth < prompt.head else []
        overlap = self._ancestors.nearest(name, prompt, seen_depth, aliases)
        if overlap and self._is_side_request(overlap, request, self_hosted=self_hosted):
            overlap = None
        if overlap and overlap.reach < prompt.head:
            self._realign(overlap, request)
        kin = self._kinship(overlap, prompt, seen) if overlap else None
        if imagined:
            seen.usage.read_tokens = self._ideal_read(overlap, kin, prompt, seen)
        miss = explain(seen, kin)
        # Only a miss is worth the work of reading the text.
        if overlap and kin and (miss or seen.moved or not overlap.extended):
            try:
                kin.change = self._change(overlap, request, kin, seen, credential, self_hosted=self_hosted)
            except (RepeatedKeyError, RecursionError):
                kin.change = Change(cause="unknown")
            miss = explain(seen, kin)
        if overlap and miss and miss.cause == "no_marker":
            _place_marker(miss, request, overlap.intact)
        if left is None:
            left = entries.left_by(prompt, seen.contract, None, seen.started_at)
        trace = self._file(name, prompt, seen, credential, left, overlap, aliases)
        if (size := len(request.document.body) + 5000) < WINDOW_BYTES // 4:
            self._window.put(trace, request, size)
        return miss

    def remember(
        self,
        prompt: Prompt,
        seen: Sighting,
        left: list[Entry],
        tenant: str | None,
        credential: int,
        seen_depth: int,
    ) -> None:
        """Another gateway's request, which may be the ancestor of one of ours. We never see its text."""
        if prompt.tokens:
            overlap = self._ancestors.nearest(name := _name_of(tenant), prompt, seen_depth, [])
            same = overlap and overlap.trace.prompt.model == prompt.model
            self._file(name, prompt, seen, credential, left, overlap if same else None, [])

    def _file(
        self,
        name: bytes,
        prompt: Prompt,
        seen: Sighting,
        credential: int,
        left: list[Entry],
        overlap: Overlap | None,
        aliases: list[bytes],
    ) -> Trace:
        seen.lifetime_s = max(left, key=entries.DEPTH).lifetime_s if left else seen.lifetime_s
        trace = Trace(
            seen=seen,
            prompt=replace(prompt, ends=[], kinds=b""),
            credential=credential,
            left=left + _inherited(overlap, left),
        )
        parent = overlap.trace if overlap and overlap.whole else None
        self._ancestors.add(name, prompt, trace, parent, aliases)
        if parent and overlap and overlap.extended:
            self._window.pop(parent)
        return trace

    def _is_side_request(self, overlap: Overlap, request: Request, *, self_hosted: bool) -> bool:
        """Another job, such as a title or a subagent, may have its own model and settings."""
        old, new = overlap.trace.prompt, request.prompt
        if old.model == new.model and (self_hosted or old.settings == new.settings):
            return False
        if overlap.whole or overlap.reach > new.opening or overlap.reach == new.depth:
            return False
        text = self._window.get(overlap.trace)
        if request.tool_segments or old.opening < old.depth or new.tokens < COMPACTED * old.tokens:
            return True
        # Questions on one document, with no agent about, are one job unless they ask for other output.
        return text is not None and bool(
            text.tool_segments
            or any(text.document.fields.get(name) != request.document.fields.get(name) for name in OUTPUT)
        )

    def _realign(self, overlap: Overlap, request: Request) -> None:
        """An edit that changes a text's length shifts every later segment, so only the text shows it."""
        prompt, old = request.prompt, self._window.get(overlap.trace)
        if old is None or overlap.intact >= old.prompt.head:
            return
        before, after = (diff.block_of(each, *diff.place_of(each, overlap.intact)) for each in (old, request))
        if isinstance(before, str) and isinstance(after, str):
            kept = sum(len(commonprefix([before[::way], after[::way]])) for way in (1, -1))  # noqa: RUF071
            end = len(prompt.kinds) - len(prompt.kinds[overlap.intact :].lstrip(bytes([INNER]))) + 1
            size = max(len(before), len(after))
            if (
                is_small_edit((size - kept) // BYTES_PER_TOKEN, size // BYTES_PER_TOKEN)
                and end > overlap.reach
            ):
                overlap.reach = min(end, prompt.head)
                overlap.tokens = prompt.tokens_at(overlap.reach)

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
        counted = trace.seen.usage.input_tokens if overlap.extended else None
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
            # Reading a longer entry does not renew the shorter ones along it.
            kin.lapsed = read is not None and read.until < seen.started_at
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
        changed = overlap.reach > overlap.intact
        # An agent's reminders outlive a summary, so a short history may hardly shrink.
        summarised = overlap.intact < prompt.opening and diff.opens_with_summary(request)
        shrunk = changed and tokens < COMPACTED * old_tokens
        if (
            prompt.head <= overlap.intact < prompt.depth
            and (summarised or shrunk)
            and (_lost_turns(old, prompt) or not changed)
        ):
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


def _name_of(tenant: str | None) -> bytes:
    return b"/" + (tenant or "").encode()


def _end_of_head(request: Request) -> bytes:
    """Names a system prompt by its last bytes, which stay when an edit shifts all of its segments."""
    last = max(0, request.prompt.head - 1 - (request.prompt.format == "messages"))
    piece = diff.place_of(request, last)[0]
    if diff.name_of(request, piece) == "settings":
        return b""
    start, end = request.span_of(piece)
    return xxh3_64_digest(request.document.body[max(start, end - END_BYTES) : end])


def _inherited(overlap: Overlap | None, left: list[Entry]) -> list[Entry]:
    """The first marked entries along a prompt, such as its system prompt's: new conversations read those."""
    if overlap is None or not left or not overlap.trace.left or not overlap.trace.left[0].exact:
        return []
    own = {entry.depth for entry in left}
    along = [e for e in overlap.trace.left if e.exact and e.depth <= overlap.intact and e.depth not in own]
    return sorted(along, key=entries.DEPTH)[:INHERITED]


def _place_marker(miss: Miss, request: Request, intact: int) -> None:
    prompt = request.prompt
    depth = prompt.markable_at(intact) if intact <= prompt.head else intact
    if not depth and intact == prompt.head and "instructions" in request.head:
        miss.change, miss.location = "unmarkable_instructions", "instructions"
    else:
        miss.location = diff.path_of(request, *diff.place_of(request, (depth or intact or 1) - 1))


def _lost_turns(old: Prompt, new: Prompt) -> bool:
    return len(new.digests) < len(old.digests)
