"""The odds that each part of a prompt comes back, by classes of prompts that behave alike."""

from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

from warmlane.core.plan import Match
from warmlane.core.prompt import DIGEST_BYTES, Prompt
from warmlane.core.recent import Recent
from warmlane.core.returns import Bet, Returns, prior
from warmlane.core.spending import Part, part_depths

MAX_CLASSES = 5000
SEEN, BODY, LAST = range(3)

# Hopeful enough that a first conversation is cached from its first turn, and no more.
NEW, GOING_ON = prior(0.6, 0.12), prior(0.9, 0.2)


class Odds:
    def __init__(self, saved: Iterable[tuple[int, Returns]] = ()) -> None:
        self.classes = Recent(MAX_CLASSES, saved)

    def parts(self, prompt: Prompt, match: Match, now: float) -> list[Part]:
        model = xxh3_64_intdigest(prompt.model.encode(errors="replace"))
        # The start of the tools and system prompt tells one application from another.
        application = xxh3_64_intdigest(prompt.digests[:DIGEST_BYTES] if prompt.head > 1 else b"")
        turn = match.turn.bit_length() if match.continues else 0
        parts: list[Part] = []
        for kind, depth in enumerate(part_depths(prompt, match.depth)):
            if depth > (parts[-1].depth if parts else 0):
                broad = hash((model, kind, match.continues))
                size = prompt.tokens_at(depth).bit_length()
                narrow = hash((broad, application, turn, size, prompt.answers_tools))
                returns = self._returns(broad), self._returns(narrow)
                odds = returns[1].current(returns[0].current(GOING_ON if match.continues else NEW, now), now)
                parts.append(Part(depth, (broad, narrow), returns, odds, kind == SEEN))
        return parts

    def bet_on(self, part: Part, now: float) -> Bet:
        for returns in part.returns:
            returns.place(now)
        return Bet(part.depth, now, part.classes)

    def win(self, bet: Bet, now: float) -> None:
        bet.won = True
        for key in bet.classes:
            self._returns(key).win(now - bet.at)

    def _returns(self, key: int) -> Returns:
        if (returns := self.classes.get(key)) is None:
            self.classes.put(key, returns := Returns())
        return returns
