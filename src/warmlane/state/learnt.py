"""What live traffic has taught us about each host and model."""

from collections.abc import Iterable

from msgspec import Struct

from warmlane.core import bill
from warmlane.core.delivery import Delivery, Seed, learn
from warmlane.core.money import cost_usd
from warmlane.core.outcome import Outcome
from warmlane.core.placement import prefill_work
from warmlane.core.plan import Candidate, Plan, Target
from warmlane.core.prompt import Prompt
from warmlane.core.recent import Recent
from warmlane.core.speed import Speed
from warmlane.core.traffic import Traffic

MAX_MODELS = 2000
MAX_TARGETS = 20_000


class Record(Struct):
    """One model at one target."""

    delivery: Delivery
    speed: Speed
    advertised: float | None = None  # the discount on a warm token, by the price list
    seeded_at: float = 0


class Saved(Struct):
    records: list[tuple[tuple[str, str], Record]] = []
    traffic: list[tuple[str, Traffic]] = []


class Learnt:
    def __init__(self, saved: Saved, seeds: Iterable[Seed] = ()) -> None:
        self.records = Recent(MAX_TARGETS, saved.records)
        self._traffic = Recent(MAX_MODELS, saved.traffic)
        self._seeds = {(seed.origin, seed.model, seed.host): seed for seed in seeds}

    def saved(self) -> Saved:
        return Saved(self.records.items(), self._traffic.items())

    def traffic(self, model: str) -> Traffic:
        if (traffic := self._traffic.get(model)) is None:
            self._traffic.put(model, traffic := Traffic.new())
        return traffic

    def record(self, target: Target, now: float) -> Record:
        if (record := self.records.get((target.name, target.model))) is None:
            self.records.put((target.name, target.model), record := Record(Delivery(), Speed()))
        seed = self._seeds.get((target.origin, target.model, target.host)) if self._seeds else None
        if seed and seed.at > record.seeded_at:
            record.seeded_at, discount = seed.at, seed.discount
            if discount is None:
                rates = target.rates(0, now) or bill.NOMINAL
                fresh, read = bill.token_rates(rates, target.contract, marked=False)
                discount = seed.hit_share * (1 - read / fresh) if fresh else 0
            record.delivery = Delivery(
                record.delivery.level, discount * seed.probes, seed.probes, now, "audit"
            )
        return record

    def observe(
        self, plan: Plan, candidate: Candidate, outcome: Outcome, *, marked: bool, ahead: float, now: float
    ) -> None:
        """Take in a reply that arrived whole."""
        prompt, usage, target = plan.prompt, outcome.usage, candidate.target
        if not prompt.tokens:
            return
        traffic, speed = plan.traffic, candidate.speed
        match, seen = plan.match, prompt.tokens_at(plan.match.depth)
        # What would be warm under any policy, so that a policy that writes nothing cannot prove itself right.
        recent = outcome.started_at - match.last_at <= target.contract.lifetime_s
        warm = seen if recent else max(each.warm_tokens for each in plan.candidates)
        traffic.observe(prompt, seen, warm, usage, continues=match.continues)
        if outcome.ttft_s is not None and (speed.count < 16 or _is_telling(prompt, candidate, now)):
            # What the host did, where it says, and not what we expected of it.
            warm = candidate.warm_tokens
            if target.self_hosted and usage.read_tokens is not None and usage.input_tokens:
                warm = prompt.tokens * min(usage.read_tokens, usage.input_tokens) // usage.input_tokens
            output = 0 if outcome.streamed else usage.output_tokens or 0
            speed.observe(
                prefill_work(warm, prompt.tokens), prefill_work(0, warm), ahead, output, outcome.ttft_s, now
            )
            speed.rest_s += (outcome.duration_s - outcome.ttft_s - speed.rest_s) / min(20, speed.count)
        rates = candidate.rates and target.rates(usage.input_tokens or 0, outcome.started_at)
        if len(plan.pool.targets) > 1 and (plan.pool.paid or plan.pool.policy.prefer == "latency"):
            in_seconds = plan.pool.policy.prefer == "latency"
            spent = (
                outcome.ttft_s if in_seconds else usage.stated_usd or (rates and cost_usd(usage, rates))
            ) or 0
            if traffic.credit < 100 * spent:  # a long calm must not pay for a burst of trials
                traffic.credit += bill.TRIAL_BUDGET * spent
        if rates is None and target.self_hosted:
            return
        record = self.record(target, now)
        fresh_rate, read_rate = bill.token_rates(rates or bill.NOMINAL, target.contract, marked=marked)
        record.advertised = 1 - read_rate / fresh_rate if rates and fresh_rate else None
        discount = learn(
            record.delivery,
            usage,
            rates or bill.NOMINAL,
            fresh_rate=fresh_rate,
            read_rate=read_rate,
            warm_share=candidate.warm_tokens / prompt.tokens,
            seen_share=seen / prompt.tokens,
            by_latency=speed.hit_share(),
            now=now,
        )
        if plan.reason == "trial" and discount and discount > 0.5 * (record.advertised or 1):
            traffic.credit += plan.trial_cost  # it cost no more than any other request


def _is_telling(prompt: Prompt, candidate: Candidate, now: float) -> bool:
    """Under heavy traffic, a sample of the warm requests says as much about speed as all of them."""
    return candidate.is_cold(prompt) or now - candidate.speed.at > 0.25
