"""From facts to a plan: filter, then rank."""

from warmlane.core import bill
from warmlane.core.placement import is_calm, place
from warmlane.core.plan import Candidate, Match, Plan, Policy, Reason
from warmlane.core.traffic import Traffic

COMPARE_EVERY = 8  # turns
TRUSTED_STREAK = 4  # hits in a row
PINNED_TRIES = 3  # hosts of one router, before its own routing gets the request


def stays(plan: Plan, home: Candidate, now: float) -> bool:
    """Whether a conversation stays where it is warm, so surely that the others need no look."""
    target, prompt, pool = home.target, plan.prompt, plan.pool
    if len(pool.targets) == 1:
        return True
    if (
        max(home.down_until, home.throttled_until) > now
        or target.last_resort
        or plan.owner not in (None, target.account)
    ):
        return False
    if home.is_cold(prompt) or not is_calm(home) or prompt.tokens * prompt.scale > target.max_input:
        return False
    if not pool.paid and pool.policy.prefer == "cost" and not home.rates:
        return True
    # Prices and beliefs move slowly, unless this host has just missed or is on trial.
    trusted = home.delivery.streak >= TRUSTED_STREAK and home.wait_s <= pool.policy.spill_after_s
    return (
        trusted and plan.match.turn % COMPARE_EVERY != 0 and (prompt.output_limit or 0) <= target.max_output
    )


def decide(plan: Plan, candidates: list[Candidate], now: float) -> None:
    """Put the candidates that may serve the request into the plan, best first."""
    owned = [candidate for candidate in candidates if candidate.target.account == plan.owner]
    plan.candidates = owned or candidates
    if len(plan.candidates) > 1:
        _rank(plan, plan.traffic, plan.pool.policy, now)
    if 0 < len(owned) < len(candidates):
        plan.reason = "pinned"


def _rank(plan: Plan, traffic: Traffic, policy: Policy, now: float) -> None:
    tokens, output = plan.prompt.tokens * plan.prompt.scale, plan.prompt.output_limit or 0
    able = [c for c in plan.candidates if tokens <= c.target.max_input and output <= c.target.max_output]
    willing = [candidate for candidate in able if candidate.throttled_until <= now]
    # Were all of them limited, the client would still have sent this directly: let it hear the answer.
    willing = willing or [min(able, key=lambda candidate: candidate.throttled_until)]
    home = plan.match.home if plan.match.continues else None
    fit = [
        c
        for c in willing
        if c.down_until <= now and not (c.target.last_resort or (c.target.draining and c.target.name != home))
    ]
    rest = [c for c in willing if c not in fit] if len(fit) < len(willing) else []
    rest.sort(key=lambda candidate: max(now, candidate.down_until))
    if not fit:
        plan.candidates, plan.reason = rest, "failover"
    elif (
        all(candidate.target.self_hosted and not candidate.rates for candidate in fit)
        and policy.prefer == "cost"
    ):
        ranked = place(plan.prompt, plan.match, fit, now)
        plan.candidates, plan.reason = ranked + rest, _reason(plan.match, ranked[0])
    else:
        plan.candidates = _few_pins(_by_bill(plan, fit, traffic, policy, now) + rest)


def _by_bill(
    plan: Plan, fit: list[Candidate], traffic: Traffic, policy: Policy, now: float
) -> list[Candidate]:
    prompt, match = plan.prompt, plan.match
    full = _overloaded(match, fit, policy)
    estimates = bill.estimate(prompt, [c for c in fit if c not in full], traffic, policy.prefer)
    first = place(prompt, match, bill.alike(estimates), now)
    plan.reason = _reason(match, first[0])
    if len(first) < len(fit) and plan.reason != "warm":
        plan.reason = "spilled" if full else "cheapest" if policy.prefer == "cost" else "fastest"
    if trial := bill.trial(prompt, match, estimates, traffic):
        plan.reason, plan.trial_cost = "trial", trial[1]
        first.insert(0, trial[0])
    return first + [each.candidate for each in estimates if each.candidate not in first] + full


def _overloaded(match: Match, fit: list[Candidate], policy: Policy) -> list[Candidate]:
    """Own replicas whose queue is too long, where a paid host can take the request instead."""
    paid = [candidate.target.name for candidate in fit if not candidate.target.self_hosted]
    # A conversation that has spilled comes back only when there is plenty of room.
    limit_s = policy.spill_after_s / (4 if match.continues and match.home in paid else 1)
    return [c for c in fit if c.target.self_hosted and c.wait_s > limit_s] if paid else []


def _few_pins(ranked: list[Candidate]) -> list[Candidate]:
    if not any(candidate.target.last_resort for candidate in ranked):
        return ranked
    spare = [candidate for candidate in ranked if candidate.target.host][PINNED_TRIES:]
    return [candidate for candidate in ranked if candidate not in spare]


def _reason(match: Match, chosen: Candidate) -> Reason:
    if match.continues and chosen.target.name == match.home:
        return "warm"
    return "shared_prefix" if chosen.warm_tokens else "least_loaded"
