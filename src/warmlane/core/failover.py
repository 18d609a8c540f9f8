"""What to do after an attempt that gave the client nothing yet."""

from msgspec import Struct

from warmlane.core.edits import Edits
from warmlane.core.outcome import Outcome
from warmlane.core.plan import Candidate, Plan, Reason

REFUSED = (400, 422)
NOT_ALLOWED = (401, 402, 403)
STALE_CONNECTION_S = 1
MAX_WAIT_S = 5
TOKENS_PER_SECOND_WAITED = 4000


class Step(Struct, frozen=True):
    candidate: Candidate
    reason: Reason
    wait_s: float = 0
    plain: bool = False  # without our optional edits


def is_transient(status: int | None) -> bool:
    return status is None or status in (408, 429) or status >= 500


def next_step(plan: Plan, step: Step, outcome: Outcome, edits: Edits, *, own_key: bool) -> Step | None:
    """The attempt that follows a failed one, or None where the client should hear of the failure."""
    candidate, status = step.candidate, outcome.error_status
    # Gemini answers 403 for a cache object that has vanished.
    if (edits.optional() and status in REFUSED) or (edits.rental and status in (403, 404)):
        return Step(candidate, "retry", plain=True)
    following = plan.candidates[plan.candidates.index(candidate) + 1 :]
    if candidate.target.host and status in REFUSED + NOT_ALLOWED:
        # The host's own limits or our pin may be the cause, so the router gets the request as it came.
        unpinned = [
            c for c in following if c.target.last_resort and c.target.account == candidate.target.account
        ]
        return Step(unpinned[0], "failover") if unpinned else None
    if step.reason != "retry":
        # A host may close an idle connection just as we use it, which says nothing of its health.
        if outcome.error == "disconnected" and outcome.duration_s < STALE_CONNECTION_S:
            return Step(candidate, "retry")
        if following and _worth_waiting(
            outcome.retry_after_s, candidate.warm_tokens - following[0].warm_tokens
        ):
            return Step(candidate, "retry", wait_s=outcome.retry_after_s or 0)
    elsewhere = (
        is_transient(status)
        or status == 404  # the pool's targets need not serve the same models
        or (own_key and status in NOT_ALLOWED)
        or (plan.owner_unknown and status in REFUSED + NOT_ALLOWED)
    )
    return Step(following[0], "failover") if following and elsewhere else None


def _worth_waiting(wait_s: float | None, tokens_at_stake: int) -> bool:
    return wait_s is not None and wait_s < min(MAX_WAIT_S, tokens_at_stake / TOKENS_PER_SECOND_WAITED)


def most_telling(outcomes: list[Outcome]) -> int:
    """Which of several failures the client should hear: one it can retry, before one host's refusal."""

    def rank(index: int) -> tuple[bool, bool, int]:
        status = outcomes[index].error_status
        return status is not None and is_transient(status), status not in (None, 404), index

    answered = max(range(len(outcomes)), key=rank)
    unreachable = [i for i, outcome in enumerate(outcomes) if outcome.error_status is None]
    # "No such model" from one host misleads while the host that may have it is down.
    return unreachable[-1] if unreachable and outcomes[answered].error_status == 404 else answered
