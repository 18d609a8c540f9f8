"""A request's nearest ancestor, from counts alone.

A session holds several conversations: side requests, forks, subagents. Each only grows, and a hit
reads about what its ancestor sent, which is usually enough to tell them apart.
"""

from msgspec import Struct

from warmlane.core.miss import SLACK_TOKENS, Change, Kinship, Miss, Sighting, explain
from warmlane.logs.call import Call

MAX_TIPS = 32
ALIKE = 0.8  # of prompts this close in size, the latest is the likelier ancestor
SHRUNK = 0.7  # a prompt may come back this much smaller, with old thinking or tool results cleared
GROWN = 4  # times its ancestor's size, beyond which a cold prompt is taken for a new one
TRUSTED_MISSES = 3  # in a row, in a log with no sessions

COMPACTION = Change(cause="history_changed", kind="compaction")
OTHER_MODEL = Change(cause="settings_changed", kind="model", location="model")
DIAGNOSES = {
    "tools_changed": Change(cause="tools_changed"),
    "system_changed": Change(cause="system_changed"),
    "messages_changed": Change(cause="history_changed"),
    "model_changed": OTHER_MODEL,
}


class Tip(Struct, eq=False, gc=False):
    """The latest request of one conversation."""

    seen: Sighting
    model: str
    tokens: int
    cached: int  # of those, how many it left readable
    trust: int = 0  # above zero if its conversation has lately shown itself by a full hit
    parent: "Tip | None" = None  # kept since this may be a side request, which nothing continues


class Lineage:
    """The conversations of one session; or, with `guessed`, of a caller whose sessions are not named."""

    def __init__(self, *, guessed: bool) -> None:
        self._guessed = guessed
        self._tips: list[Tip] = []  # the latest first
        self._compacting = False

    def mark_compaction(self) -> None:
        self._compacting = True

    def explain(self, call: Call, seen: Sighting) -> Miss | None:
        usage, tips = seen.usage, self._tips
        tokens, read = usage.input_tokens or 0, usage.read_tokens or 0
        marked = not seen.contract.automatic and usage.write_tokens is not None
        tip = Tip(seen, call.model, tokens, read + (usage.write_tokens or 0) if marked else tokens)
        compacted, self._compacting = (call.compacted or self._compacting) and tips, call.compacts
        kin = None
        if compacted:
            kin = Kinship(ancestor=tips[0].seen, reusable=tokens, intact=None, change=COMPACTION)
            tips.clear()
        elif old := self._continued(tip, read):
            self._succeed(old, tip, TRUSTED_MISSES)
            return None
        elif old := self._likeliest(tip, read):
            self._succeed(old, tip, old.trust - 1)
            change = OTHER_MODEL if old.model != tip.model else DIAGNOSES.get(call.diagnosis or "")
            # A prompt that left nothing at a host that needs markers had none.
            stored = None if old.cached or not seen.contract.markers else 0
            reusable = old.cached or old.tokens
            kin = Kinship(ancestor=old.seen, reusable=reusable, intact=None, stored=stored, change=change)
            # The summarising request has a prompt of its own, so its miss is part of the compaction.
            kin.change = kin.change or (COMPACTION if call.compacts else None)
            return explain(seen, kin)
        self._add(tip)
        return explain(seen, kin)

    def _continued(self, tip: Tip, read: int) -> Tip | None:
        """An earlier request whose whole prompt this one read."""
        contract, now = tip.seen.contract, tip.seen.started_at
        slack = contract.block_tokens + contract.shortfall_tokens + SLACK_TOKENS
        for each in self._tips if read else ():
            for old in (each, each.parent):
                if not old or old.model != tip.model or abs(old.cached - read) > slack:
                    continue
                # One that has lapsed can match only by chance, as a shared system prompt may.
                if old is self._tips[0] or now - old.seen.started_at <= old.seen.lifetime_s:
                    return old
        return None

    def _likeliest(self, tip: Tip, read: int) -> Tip | None:
        # A prompt that shrank and still hit has only gone back a few turns.
        most = tip.tokens / SHRUNK if 2 * read < tip.tokens and not self._guessed else tip.tokens
        least = tip.tokens * SHRUNK if self._guessed else tip.tokens / GROWN
        fitting = [
            old
            for old in self._tips
            if (least <= old.tokens or old.cached <= read)
            and old.tokens <= most
            and (old.model == tip.model or (old.tokens >= SHRUNK * tip.tokens and 2 * read < old.tokens))
            and (old.trust > 0 or not self._guessed)
        ]
        shared = max((min(old.tokens, tip.tokens) for old in fitting), default=0)
        alike = [old for old in fitting if old.tokens >= ALIKE * shared]
        return next((old for old in alike if old.tokens <= tip.tokens), alike[0] if alike else None)

    def _succeed(self, old: Tip, tip: Tip, trust: int) -> None:
        if not tip.seen.usage.write_tokens and tip.seen.usage.read_tokens:  # a read renews the old lifetime
            tip.seen.lifetime_s = old.seen.lifetime_s
        tip.trust, tip.parent, old.parent = trust, old, None
        if old in self._tips:
            self._tips.remove(old)
        self._add(tip)

    def _add(self, tip: Tip) -> None:
        self._tips.insert(0, tip)
        del self._tips[MAX_TIPS:]
