from tests.replay.samples import session, turn
from warmlane.replay.fleet import Run, Setup
from warmlane.replay.traces import Trace, agent_session

TRACE = Trace([], [agent_session(session(turns=20, gap_s=5, blocks=900), 0)])


def figures(policy, users):
    setup = Setup(replicas=2, cache_tokens=400_000, users=users, warmup_s=200, measure_s=600)
    return Run(TRACE, policy, setup).figures()


def test_in_overload_sessions_stay_warm_and_more_are_served():
    ours, peer = figures("warmlane", 30), figures("llm_d_sticky", 30)
    assert ours.hit_rate > 0.7 > 0.3 > peer.hit_rate
    assert ours.requests_per_s > 2 * peer.requests_per_s


def test_with_room_for_all_nobody_is_kept_waiting():
    ours, peer = figures("warmlane", 4), figures("llm_d_sticky", 4)
    assert ours.ttft_mean_s < 1.2 * peer.ttft_mean_s


def test_a_busy_engine_gets_short_prefills_first():
    """The short one is sent last, behind five that take 14 s each."""
    lessons = [turn(n, size=2000 + 700 * (n % 7), at=n // 4 * 3 + n % 4 / 100) for n in range(100)]
    rush = [turn(200 + n, size=100_000, at=100 + n / 100) for n in range(5)] + [turn(300, at=101)]
    trace, setup = Trace([*lessons, *rush, turn(400, at=300)], []), Setup(replicas=1, cache_tokens=10**8)
    ours, peer = (Run(trace, policy, setup).jobs[105] for policy in ("warmlane", "round_robin"))
    assert ours.first_token_at - ours.sent_at < 20 < 60 < peer.first_token_at - peer.sent_at
