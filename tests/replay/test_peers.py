import random

import pytest

from tests.replay.samples import turn
from warmlane.replay.clock import VirtualClock
from warmlane.replay.engine import Engine, Job
from warmlane.replay.fleet import POLICIES

PROMPT = turn(*range(10))


def fleet(policy):
    """Two replicas, of which the first has served PROMPT."""
    clock = VirtualClock()
    engines = [Engine(clock, 10**6) for _ in range(2)]
    router = POLICIES[policy](engines, clock, random.Random(0))
    router.submit(Job(PROMPT, 0, 0))
    clock.run_until(10)
    return router, *sorted(engines, key=lambda engine: -engine.match(PROMPT))


def choice(router, each=PROMPT, session=0):
    return router.choose(Job(each, session, 0))


def test_round_robin_ignores_warmth():
    router, warm, cold = fleet("round_robin")
    assert [choice(router) for _ in range(3)] == [cold, warm, cold]


def test_session_hash_stays_until_its_load_bound():
    router, warm, cold = fleet("session_hash")
    assert {choice(router, session=n) for n in range(20)} == {warm, cold}
    warm.in_flight = 1
    assert choice(router) is warm
    warm.in_flight = 2
    assert choice(router) is cold


@pytest.mark.parametrize(("shared", "load", "stays"), [(4, 64, True), (3, 1, False), (10, 65, False)])
def test_sglang_follows_a_match_over_30_percent_while_load_is_balanced(shared, load, stays):
    router, warm, cold = fleet("sglang")
    warm.in_flight = load
    assert choice(router, turn(*range(shared), *range(100 + shared, 110))) is (warm if stays else cold)


@pytest.mark.parametrize(
    ("shared", "load", "waiting", "stays"),
    [(4, 8, 7, True), (3, 1, 1, False), (10, 9, 1, False), (10, 8, 8, False)],
)
def test_smg_leaves_a_match_for_a_crowd_or_a_polled_queue(shared, load, waiting, stays):
    router, warm, cold = fleet("smg")
    warm.in_flight = load
    warm.waiting.extend([None] * waiting)
    router.poll()
    assert choice(router, turn(*range(shared), *range(100 + shared, 110))) is (warm if stays else cold)


@pytest.mark.parametrize("policy", ["sglang", "smg"])
def test_a_tree_does_not_learn_of_evictions(policy):
    router, warm, _ = fleet(policy)
    warm.cache.idle.clear()
    warm.in_flight = 5
    assert choice(router) is warm


@pytest.mark.parametrize(
    ("shared", "queued_s", "stays"), [(8, 17, True), (8, 19, False), (7, 1, False), (7, 0.1, True)]
)
def test_llm_d_sticks_to_80_percent_for_18_seconds(shared, queued_s, stays):
    router, warm, cold = fleet("llm_d_sticky")
    warm.queued_tokens = queued_s * 15_928
    assert choice(router, turn(*range(shared), *range(100 + shared, 110))) is (warm if stays else cold)


@pytest.mark.parametrize(("policy", "stays"), [("dynamo", False), ("dynamo_tuned", True)])
def test_tuning_makes_dynamo_value_a_hit_over_a_queue(policy, stays):
    router, warm, cold = fleet(policy)
    warm.queued_tokens = 20_000
    assert choice(router) is (warm if stays else cold)


def test_tuned_dynamo_holds_requests_and_releases_the_shortest():
    router, warm, cold = fleet("dynamo_tuned")
    warm.queued_tokens = cold.queued_tokens = 5000
    long, short = Job(turn(*range(20, 30)), 0, 0), Job(turn(40), 0, 0)
    router.submit(long)
    router.submit(short)
    assert warm.in_flight == cold.in_flight == 0
    cold.queued_tokens = 0
    router.first_token(long)
    assert (warm.in_flight, cold.queued_tokens) == (0, 1000)
