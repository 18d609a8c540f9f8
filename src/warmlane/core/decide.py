"""From facts to a plan: filter, then rank."""

from warmlane.core import bill, entries
from warmlane.core.marking import manages
from warmlane.core.placement import place
from warmlane.core.plan import Candidate, Match, Plan, Policy, Reason
from warmlane.core.traffic import Traffic

PINNED_TRIES = 3  # hosts of one router, before its own routing gets the request


def decide(plan: Plan, traffic: Traffic, policy: Policy, owner: str | None, now: float) -> None:
    """Narrow and order a plan's candidates. `owner` is the account that holds what the prompt names."""
    prompt, candidates = plan.prompt, plan.candidates
    for candidate in candidates:
        if candidate.held:
            contract = candidate.target.contract
            reach = entries.deepest if manages(prompt, contract, plan.allowance) else entries.readable
            candidate.reads(prompt, reach(prompt, contract, candidate.held))
    owned = [candidate for candidate in candidates if candidate.target.account == owner] if owner else []
    plan.candidates, plan.owner_unknown = owned or candidates, bool(prompt.refs) and not owned
    if len(plan.candidates) > 1:
        _rank(plan, traffic, policy, now)
    if 0 < len(owned) < len(candidates):
        plan.reason = "pinned"


def _rank(plan: Plan, traffic: Traffic, policy: Policy, now: float) -> None:
    tokens, output = plan.prompt.tokens * plan.prompt.scale, plan.prompt.output_limit or 0
    able = [c for c in plan.candidates if tokens <= c.target.max_input and output <= c.target.max_output]
    willing = [candidate for candidate in able if candidate.throttled_until <= now]
    # Were all of them limited, the client would still have sent this directly: let it hear the answer.
    willing = willing or [min(able, key=lambda candidate: candidate.throttled_until)]
    fit = [c for c in willing if c.down_until <= now and not c.target.last_resort]
    rest = [c for c in willing if c.down_until > now or c.target.last_resort]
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
    plan.expected = estimates[0].present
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
