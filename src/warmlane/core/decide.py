"""From facts to a plan: filter, then rank."""

from warmlane.core import entries
from warmlane.core.placement import place
from warmlane.core.plan import Candidate, Match, Plan, Reason
from warmlane.core.prompt import Prompt


def decide(
    prompt: Prompt, scope: int, match: Match, candidates: list[Candidate], owner: str | None, now: float
) -> Plan:
    """`owner` is the account that holds the state which the prompt names, if that is known."""
    for candidate in candidates:
        if candidate.held:
            candidate.read = entries.readable(prompt, prompt.marks, candidate.target.contract, candidate.held)
            candidate.warm_tokens = prompt.tokens_at(candidate.read.depth) if candidate.read else 0
    owned = [candidate for candidate in candidates if candidate.target.account == owner] if owner else []
    reason: Reason
    if len(candidates) == 1:
        ranked, reason = candidates, "only"
    else:
        ranked = _rank(prompt, match, owned or candidates, now)
        reason = "pinned" if owned else _reason(match, ranked[0])
    return Plan(
        prompt=prompt,
        scope=scope,
        match=match,
        candidates=ranked,
        reason=reason,
        owner_unknown=bool(prompt.refs) and not owned,
    )


def _rank(prompt: Prompt, match: Match, candidates: list[Candidate], now: float) -> list[Candidate]:
    willing = [candidate for candidate in candidates if candidate.throttled_until <= now]
    if not willing:
        # The client would have sent this on a direct connection, so let it hear the host's own answer.
        return [min(candidates, key=lambda candidate: candidate.throttled_until)]
    healthy = [candidate for candidate in willing if candidate.down_until <= now]
    down = sorted((c for c in willing if c.down_until > now), key=lambda candidate: candidate.down_until)
    return (place(prompt, match, healthy, now) if healthy else []) + down


def _reason(match: Match, chosen: Candidate) -> Reason:
    if match.continues and chosen.target.name == match.home:
        return "warm"
    return "shared_prefix" if chosen.warm_tokens else "least_loaded"
