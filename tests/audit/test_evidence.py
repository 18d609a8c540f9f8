"""The judge, on made-up samples."""

from random import Random

import pytest

from warmlane.audit import latency
from warmlane.audit.evidence import judge
from warmlane.audit.samples import Sample
from warmlane.core.usage import Usage

COLD = {"ttft_s": 1.0, "read": 0, "usd": 0.005}


def sample(role, ttft_s, read=None, usd=None, served_by=None):
    usage = Usage(5000, read, output_tokens=0, stated_usd=usd)
    chance = None if role == "primer" else 0.5
    return Sample(role=role, chance=chance, ttft_s=ttft_s, usage=usage, served_by=served_by)


def run_of(cold, *warm, rounds=24):
    """The repeats take each kind of `warm` in turn."""
    repeats = [sample("repeat", **cold | warm[i % len(warm)]) for i in range(rounds)]
    return [s for each in repeats for s in (sample("primer", **cold), sample("control", **cold), each)]


@pytest.mark.parametrize(
    ("cold", "warm", "verdict", "discount"),
    [
        (COLD, [{"read": 4900, "usd": 0.0005}], "delivered", 0.9),
        (COLD | {"usd": None}, [{"read": 4900}], "delivered", None),
        (COLD | {"usd": 0}, [{"read": 4900}], "delivered", None),
        (COLD, [{"usd": 0.00005}], "unreported", 0.99),
        (COLD | {"read": None, "usd": None}, [{"ttft_s": 0.3}], "unreported", None),
        (COLD, [{"read": 4900}], "not_discounted", 0),
        (COLD, [{"ttft_s": 0.3}], "not_discounted", 0),
        (COLD, [{"read": 4900}, {}], "scattered", 0),
        (COLD, [{"usd": 0.001}, {}], "scattered", 0.8),
        (COLD, [{}], "no_cache", 0),
        (COLD | {"read": 192}, [{}], "no_cache", 0),
        (COLD | {"read": 4900}, [{}], "no_cache", 0),
        (COLD, [{"ttft_s": 0.97}], "no_cache", 0),
    ],
)
def test_the_first_verdict_that_fits_wins(cold, warm, verdict, discount):
    found = judge(run_of(cold, *warm))
    assert (found.verdict, found.sure, found.discount) == (verdict, True, discount)


def test_a_few_probes_prove_little():
    hit = {"read": 4900, "usd": 0.0005}
    assert judge([]).verdict == judge(run_of(COLD, hit, rounds=2)).verdict == "inconclusive"
    likely = judge(run_of(COLD, hit, rounds=6))
    assert (likely.verdict, likely.sure) == ("delivered", False)


def test_the_saving_for_routing_includes_the_misses():
    found = judge(run_of(COLD, {"read": 4900, "usd": 0.001}, {}))
    assert (found.discount, found.hit_share, found.mean_saving) == (0.8, 0.5, pytest.approx(0.4))


def test_a_cheaper_host_behind_a_router_is_not_a_cache():
    samples = run_of(COLD | {"served_by": "Dear"}, {"served_by": "Cheap", "usd": 0.001})
    assert judge(samples).verdict == "no_cache"


@pytest.mark.parametrize(
    "time_of",
    [
        lambda random, step: random.lognormvariate(0, 1),
        lambda random, step: 0.9**step,
        lambda random, step: (1, 10)[step % 2],
        lambda random, step: random.paretovariate(0.5),
    ],
    ids=["noise", "drift", "two replicas in turn", "heavy tail"],
)
def test_the_p_value_holds_though_it_is_the_lowest_ever_seen(time_of):
    random, runs = Random(0), 200
    p_values = [
        latency.p_value([sample(random.choice(["repeat", "control"]), time_of(random, i)) for i in range(60)])
        for _ in range(runs)
    ]
    assert sum(p <= 0.1 for p in p_values) <= 0.15 * runs  # the bound is nearly tight, so allow for luck
