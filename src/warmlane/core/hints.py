"""Which affinity hint a request carries. A hint is a name for one of the host's hidden machines."""

from xxhash import xxh3_64_intdigest

from warmlane.core.plan import Match
from warmlane.core.prompt import DIGEST_BYTES, Prompt
from warmlane.core.traffic import Traffic

REQUESTS_PER_MINUTE = 15  # above this, OpenAI spreads one key over more machines
ONE_SHOT_TRAFFIC = 0.3  # the share of requests that continue a conversation


def hint_for(prompt: Prompt, scope: int, match: Match, traffic: Traffic, requests_last_minute: float) -> int:
    """A conversation keeps its hint. One-off requests share their common prefix's, while it has room."""
    if match.hint and match.continues:
        return match.hint
    shares = (
        traffic.continuing_share() < ONE_SHOT_TRAFFIC and 2 * prompt.tokens_at(match.depth) > prompt.tokens
    )
    if match.hint and shares and requests_last_minute < REQUESTS_PER_MINUTE:
        return match.hint
    return xxh3_64_intdigest(prompt.digests[: prompt.opening * DIGEST_BYTES], scope)
