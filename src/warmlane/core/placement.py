"""Choosing among equal targets: the longest warm prefix, traded against load.

Everything is counted in prefill work, where 1 is a token at the start of a prompt.
"""

from warmlane.core.plan import Candidate, Match
from warmlane.core.prompt import Prompt

MISS_WEIGHT = 12  # a miss also delays the requests behind it, and evicts what others would have hit
STALL_WEIGHT = 2  # a conversation that is stalled is also late for its next turn
RUNNING_WORK = 400  # what a request that is decoding takes from its neighbours
MOVE_WORK = 20_000  # keeps short conversations from chasing small differences in load
EVICTED_MOVE_WORK = 2000  # for one that we take for evicted, though a tier unknown to us may have kept it
CROWDED = 1.1  # times the mean number of conversations
TOKENS_PER_EXTRA_CONVERSATION = 1000
ALIKE = 0.2  # a smaller difference in speed is noise


def prefill_work(start: int, end: int) -> float:
    """Attention makes late tokens dearer: one at position 32,768 costs double."""
    return (end - start) * (1 + (start + end) / 65_536)


def is_calm(candidate: Candidate) -> bool:
    """Whether its load is too small to drive any conversation away."""
    return (
        candidate.backlog + RUNNING_WORK * candidate.in_flight
        < MOVE_WORK + MISS_WEIGHT * candidate.warm_tokens / 2
    )


def place(prompt: Prompt, match: Match, candidates: list[Candidate], now: float) -> list[Candidate]:
    """The candidates, least work first."""
    tokens, head_tokens = prompt.tokens, prompt.tokens_at(prompt.head)
    home = home_of(prompt, match, candidates, now)
    mean_crowd = sum(candidate.crowd for candidate in candidates) / len(candidates)
    warmest = max(candidate.warm_tokens for candidate in candidates)
    copied = sum(candidate.warm_tokens == warmest for candidate in candidates) > 1
    mean_pace = sum(candidate.speed.fresh_s for candidate in candidates) / len(candidates)
    learnt = mean_pace and all(candidate.speed.queues for candidate in candidates)
    move_work = EVICTED_MOVE_WORK if home and _was_evicted(prompt, home) else MOVE_WORK
    for candidate in candidates:
        warm = candidate.warm_tokens
        if home:
            bias: float = 0 if candidate is home else move_work
        else:
            # A prefix that many conversations share is worth copying to every target, so it must not
            # draw a crowd. A long document may draw a larger one, until it has been copied once.
            allowance = 0 if copied else max(0, warm - head_tokens) / TOKENS_PER_EXTRA_CONVERSATION
            if candidate.crowd > CROWDED * mean_crowd + allowance:
                warm = 0
            bias = candidate.crowd - mean_crowd  # spreads conversations where all else is equal
        load = candidate.backlog + RUNNING_WORK * candidate.in_flight + STALL_WEIGHT * candidate.stalls
        pace = candidate.speed.fresh_s / mean_pace if learnt else 1
        pace = pace if abs(pace - 1) > ALIKE else 1
        candidate.work = pace * (load + MISS_WEIGHT * prefill_work(warm, tokens)) + bias
    return sorted(candidates, key=lambda candidate: candidate.work)


def _was_evicted(prompt: Prompt, home: Candidate) -> bool:
    left = prompt.tokens_at(max((entry.depth for entry in home.held), default=0))
    return home.target.self_hosted and 2 * home.warm_tokens < left


def home_of(prompt: Prompt, match: Match, candidates: list[Candidate], now: float) -> Candidate | None:
    """The candidate that served the last turn, for as long as its cache lasts."""
    if match.continues:
        for candidate in candidates:
            if candidate.target.name == match.home:
                recent = now - match.last_at <= candidate.target.contract.lifetime_s
                if recent or candidate.warm_tokens > prompt.tokens_at(prompt.head):
                    return candidate
    return None
