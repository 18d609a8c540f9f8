import pytest

from tests.replay.samples import turn
from warmlane.replay.clock import VirtualClock
from warmlane.replay.engine import Cache, Engine, Job


def served(cache_tokens, *arrivals):
    clock = VirtualClock()
    engine, jobs, ended = Engine(clock, cache_tokens), [Job(each, 0, each.at) for each in arrivals], {}
    engine.on_finished = lambda job: ended.update({job: clock.now})
    for job in jobs:
        clock.call_at(job.sent_at, lambda job=job: engine.add(job))
    clock.run_until(1000)
    assert engine.in_flight == engine.queued_tokens == engine.cache.pinned_tokens == 0
    return jobs, [ended[job] for job in jobs]


def test_a_miss_takes_the_stated_time_and_a_hit_skips_it():
    (cold, warm), _ = served(10**6, turn(*range(8)), turn(*range(9), at=10))
    assert cold.first_token_at == pytest.approx(8000 * (1 + 8000 / 65536) / 18000 + 0.012 + 0.0058)
    assert (cold.hit_tokens, warm.hit_tokens) == (0, 8000)
    assert warm.first_token_at - 10 == pytest.approx(1000 * (1 + 17000 / 65536) / 18000 + 0.012 + 0.0059)


def test_the_oldest_prompt_is_evicted_from_its_tail():
    cache = Cache(6001)
    for each in (turn(1, 2, 3), turn(4, 5), turn(6, 7)):
        cache.pin(each)
        cache.release(each)
    assert [cache.match(each) for each in (turn(1, 2, 3), turn(4, 5), turn(6, 7))] == [2000, 2000, 2000]


def test_a_request_that_does_not_fit_waits_for_the_running_one():
    arrivals = turn(1, 2, 3, out=500), turn(4, 5, 6, at=1)
    (_, late), (first_ended, _) = served(5000, *arrivals)
    assert late.first_token_at > first_ended > 6
    (_, prompt), _ = served(50_000, *arrivals)
    assert prompt.first_token_at < 1.3


def test_a_short_prompt_waits_behind_a_long_prefill():
    (long, short), _ = served(10**6, turn(*range(100)), turn(500, at=0.1))
    assert short.first_token_at >= long.first_token_at > 10


def test_a_prefill_stalls_decoding_for_only_its_own_time():
    _, [alone] = served(10**6, turn(1, out=500))
    _, [shared, _] = served(10**6, turn(1, out=500), turn(*range(2, 10), at=1))
    assert shared - alone == pytest.approx(0.505, abs=0.02)


def test_segments_that_two_sessions_cut_differently_leave_nothing_pinned():
    served(10**6, turn(1, 2, size=3000, out=50), turn(1, 3, size=1000, out=500, at=0.1))
