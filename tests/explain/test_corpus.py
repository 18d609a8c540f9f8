from benchmarks.causes import measure
from benchmarks.corpus import LANES


async def test_planted_faults_are_named_placed_and_priced():
    """The benchmark's targets, on three of its thirteen lanes: marked, automatic, and a pool."""
    scores = await measure(seed=1, lanes=[LANES[1], LANES[3], LANES[12]])
    figures = scores["all"].figures
    assert (
        sum(name.startswith("cause") and bool(score.counts["planted"]) for name, score in scores.items())
        == 11
    )
    assert figures["cause_right"] >= 0.95
    assert figures["location_right"] >= 0.9
    assert figures["false_findings"] < 0.01
    assert 0.95 <= figures["lost_over_billed"] <= 1.05
