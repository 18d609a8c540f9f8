"""The time of one routing decision, with 256 replicas and a million indexed segments."""

import random
import time
from statistics import fmean, quantiles

from warmlane.catalog import Catalog
from warmlane.core.plan import Policy, Pool, Target
from warmlane.core.spending import Allowance
from warmlane.replay.ours import MODEL, prompt_of
from warmlane.replay.traces import Turn
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.flight import Caller

REPLICAS, CONVERSATIONS, SEGMENTS, SHARED, SAMPLES = 256, 10_000, 100, 10, 2000


def main():
    contract, rng, now = Catalog().provider("vllm").contract(MODEL, "chat"), random.Random(0), 1.0
    common = {"model": MODEL, "self_hosted": True, "contract": contract, "rates": lambda *_: None}
    pool = Pool([Target(name=str(n), account=str(n), **common) for n in range(REPLICAS)], Policy())
    dispatcher, caller = Dispatcher(now=now), Caller()

    def serve(conversation, segments):
        ids = [*range(SHARED), *range(conversation * 1000 + 1000, conversation * 1000 + 1000 + segments)]
        prompt = prompt_of(Turn(0, ids, list(range(256, 256 * len(ids) + 1, 256)), 1, SHARED))
        began = time.thread_time()
        plan = dispatcher.plan(prompt, pool, caller, now, Allowance())
        took = time.thread_time() - began
        flight = dispatcher.send(plan, plan.candidates[0], caller, now)
        dispatcher.dispatched(flight, now)
        flight.outcome.result = "ok"
        dispatcher.settle(flight, now)
        return took * 1e6

    for conversation in range(CONVERSATIONS):
        serve(conversation, SEGMENTS)
    indexed = sum(len(run.digests) for run in dispatcher.warmth.runs.values()) // 8
    cases = {
        "later turn": [serve(each, SEGMENTS + 2) for each in rng.sample(range(CONVERSATIONS), SAMPLES)],
        "new conversation": [serve(CONVERSATIONS + each, SEGMENTS) for each in range(SAMPLES)],
    }
    print(f"{REPLICAS} replicas, {indexed:,} segments")
    for name, times in cases.items():
        print(f"{name}: mean {fmean(times):.0f} µs of CPU, p99 {quantiles(times, n=100)[-1]:.0f} µs")


if __name__ == "__main__":
    main()
