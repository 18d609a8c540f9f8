"""Caches and bills on pre-hashed blocks, with no HTTP."""

import pytest

from warmlane.sim import Clock, Host, Mark, Prices, Prompt, Refused, Usage, presets


def blocks(*runs, size=512, **fields):
    """A prompt from runs of blocks such as "aaab". Equal openings get equal ids."""
    letters = "".join(runs)
    return Prompt.of([letters[: i + 1] for i in range(len(letters))], size, **fields)


def tailed(*runs, **fields):
    """The same with one token more, since a host always computes the last."""
    return blocks(*runs, tokens=512 * len("".join(runs)) + 1, **fields)


def read(host, prompt, now):
    return host.run(prompt, now).usage.read


def test_longest_prefix_in_whole_blocks_short_of_the_last_token():
    host = Host(block=128)
    assert [read(host, blocks(each), 0) for each in ("aaab", "aaac", "aaab", "baaa")] == [0, 1536, 1920, 0]


def test_minimum():
    host = Host(minimum=1024)
    assert [read(host, tailed(each), 0) for each in ("a", "a", "ab", "ac", "abc")] == [0, 0, 0, 0, 1024]


@pytest.mark.parametrize(("renews", "expected"), [(True, [0, 512, 512, 0]), (False, [0, 512, 0, 0])])
def test_lifetime(renews, expected):
    host = Host(lifetime_s=300, renews=renews)
    assert [read(host, tailed("a"), now) for now in (0, 299, 598, 898)] == expected


def test_eviction_takes_the_tail_of_the_least_recently_used():
    host = Host(capacity=5 * 512)
    for each in ("aa", "bb", "aa", "cc"):
        host.run(tailed(each), 0)
    assert [read(host, tailed(each, writes=False), 0) for each in ("aa", "bb", "cc")] == [1024, 512, 1024]
    host.flush()
    assert read(host, tailed("aa"), 0) == 0


def test_share_honoured_is_seeded_and_can_change():
    def hits(host):
        return [read(host, tailed("a"), 0) > 0 for _ in range(400)]

    host = Host(hit_share=0.25, seed=1)
    seen = hits(host)
    assert seen == hits(Host(hit_share=0.25, seed=1)) != hits(Host(hit_share=0.25, seed=2))
    assert 70 < sum(seen) < 130
    host.hit_share = 0
    assert not any(hits(host))


def test_a_busy_key_overflows_its_replica():
    host = presets.openai_old(replicas=8)
    replicas = [host.run(tailed("aa", hint="key"), second).replica for second in range(40)]
    assert (len(set(replicas[:15])), len(set(replicas[15:])) > 1) == (1, True)
    assert host.run(tailed("aa", hint="key"), 200).replica == replicas[0]


def test_latency_follows_uncached_tokens_with_seeded_noise():
    host = Host(base_s=1, per_token_s=0.001)
    assert [host.run(tailed("aa"), now).first_byte_s for now in (0, 9)] == pytest.approx([2.025, 1.001])
    first, again, other = (
        Host(base_s=1, noise=0.3, seed=s).run(tailed("a"), 0).first_byte_s for s in (1, 1, 2)
    )
    assert first == again != other


def test_deepseek_needs_a_whole_unit_and_time_to_store_it():
    host = presets.deepseek()
    asked = [("aaab", 0), ("aaab", 1), ("aaac", 10), ("aaad", 20), ("aaabx", 30)]
    assert [read(host, tailed(each), now) for each, now in asked] == [0, 0, 0, 1536, 2048]


def test_deepseek_stores_units_inside_long_text():
    host = presets.deepseek()
    host.run(tailed("a" * 20, "b"), 0)
    assert read(host, tailed("a" * 20, "c"), 10) == 8192


def test_deepseek_is_half_price_off_peak():
    peak = Clock()()
    costs = [presets.deepseek().run(blocks("a"), peak + hours * 3600).cost_usd for hours in (0, 3, 5, 5 * 24)]
    assert [cost / costs[0] for cost in costs] == [1, 0.5, 1, 0.5]


def test_gemini_4_computes_the_previous_tail_again():
    host = presets.gemini("gemini-4-pro")
    host.run(blocks("a" * 16), 0)
    assert read(host, blocks("a" * 16, "b"), 1) == 4096
    assert read(host, blocks("a" * 16, "c" * 5), 2) == 8192


def test_moonshot_first_write_fixes_the_lifetime():
    host = presets.moonshot()
    assert host.run(tailed("a", ttl="1h"), 0).cost_usd == pytest.approx((512 * 2 + 1) * 3 / 1e6)
    assert [read(host, tailed("a", ttl="5m"), now) for now in (3000, 6000)] == [512, 512]
    assert [read(host, tailed("b", ttl=ttl), now) for ttl, now in (("5m", 0), ("1h", 1), ("1h", 400))] == [
        0,
        512,
        0,
    ]


def test_only_a_marked_prefix_is_stored_and_only_past_the_minimum():
    host = presets.anthropic()
    assert host.run(blocks("aaab", marks=[Mark(0), Mark(3)]), 0).usage.written == 2048
    assert read(host, blocks("aaac", marks=[Mark(3)]), 1) == 0
    assert read(host, blocks("aaab"), 2) == 0
    assert host.run(blocks("z", marks=[Mark(0)]), 3).usage == Usage(512)


@pytest.mark.parametrize(("added", "expected"), [(19, 1024), (20, 0)])
def test_look_back_covers_twenty_positions(added, expected):
    host = presets.anthropic()
    host.run(blocks("aa", marks=[Mark(1)]), 0)
    assert read(host, blocks("aa", "b" * added, marks=[Mark(1 + added)]), 1) == expected


def test_the_clock_runs_from_the_start_of_a_request_and_a_read_renews():
    host, prompt = presets.anthropic(per_output_token_s=1), blocks("aa", marks=[Mark(1)])
    reads = [host.run(prompt, now, output=240).usage.read for now in (0, 299, 598, 899)]
    assert reads == [0, 1024, 1024, 0]


@pytest.mark.parametrize(("preset", "readable"), [(presets.anthropic, 1), (presets.qwen, 11)])
def test_parallel_requests_each_pay_until_the_entry_is_readable(preset, readable):
    host, prompt = preset(base_s=1, per_output_token_s=1), blocks("aa", marks=[Mark(1)])
    written = [host.run(prompt, now, output=10).usage.written for now in (0, readable - 0.1, readable)]
    assert written == [1024, 1024, 0]


def test_mixed_lifetimes():
    host = presets.anthropic()
    host.run(blocks("aa", marks=[Mark(1, "1h")]), 0)
    prompt = blocks("aabbbcd", marks=[Mark(1, "1h"), Mark(4, "1h"), Mark(5, "5m")])
    result = host.run(prompt, 1)
    assert result.usage == Usage(3584, 1024, {"1h": 1536, "5m": 512})
    assert result.cost_usd == pytest.approx(3 * (102.4 + 2 * 1536 + 1.25 * 512 + 512) / 1e6)
    assert read(host, prompt, 1000) == 2560


def test_a_long_marker_on_a_short_hit_buys_no_free_hour():
    host = presets.anthropic()
    host.run(blocks("aaa", marks=[Mark(2)]), 0)
    prompt = blocks("aaa", marks=[Mark(1, "1h"), Mark(2, "1h")])
    assert [read(host, prompt, now) for now in (1, 400)] == [1536, 0]


@pytest.mark.parametrize("marks", [[Mark(i) for i in range(5)], [Mark(1, "5m"), Mark(2, "1h")]])
def test_illegal_markers_are_refused_without_http_too(marks):
    with pytest.raises(Refused):
        presets.anthropic().run(blocks("aaaaa", marks=marks), 0)


@pytest.mark.parametrize(("explicit", "stored"), [(True, [2, 3, 4, 5]), (False, [3, 4, 5, 6])])
def test_openai_writes_four_breakpoints(explicit, stored):
    def holds(block):
        host = presets.openai_new()
        host.run(blocks("a" * 7, marks=[Mark(i, "30m") for i in range(1, 6)], explicit=explicit), 0)
        return read(host, blocks("a" * 7, marks=[Mark(block, "30m")], explicit=True), 1)

    assert [block for block in range(7) if holds(block)] == stored


@pytest.mark.parametrize(("block", "found"), [(2, True), (3, False), (10, False), (11, True)])
def test_openai_looks_at_the_first_two_and_newest_fifty_markers(block, found):
    host = presets.openai_new()
    host.run(blocks("a" * 61, marks=[Mark(block, "30m")], explicit=True), 0)
    prompt = blocks("a" * 61, marks=[Mark(i, "30m") for i in range(1, 61)], explicit=True)
    assert bool(read(host, prompt, 1)) == found


def test_qwen_explicit_beats_implicit_from_the_fourth_request():
    def bill(requests, marks):
        host = presets.qwen()
        return sum(host.run(tailed("aaaa", marks=marks), now).cost_usd for now in range(requests))

    assert [bill(n, [Mark(3)]) < bill(n, []) for n in (3, 4)] == [False, True]


@pytest.mark.parametrize(
    ("prices", "usage", "usd"),
    [
        (presets.anthropic().prices, Usage(3329, 3211, {"5m": 115}, 53), 0.00219855),
        (presets.openai_new().prices, Usage(4020, 0, {"30m": 4012}, 5), 0.025265),
        (presets.openai_old("gpt-4o-mini").prices, Usage(4597, 4480, {}, 4), 0.00035595),
        (presets.routed_gemini().prices, Usage(2168, 0, {"5m": 2161}, 100), 0.00049701333333),
        (Prices(1.25, 2.5, read=0.16), Usage(4858, 4800, {}, 112), 0.0013125),
        (presets.openai_new().prices, Usage(300_000, 100_000, {}, 1000), 2.145),
    ],
)
def test_bills(prices, usage, usd):
    assert prices.charge(usage, 0) == pytest.approx(usd, rel=1e-9)


@pytest.mark.parametrize(
    ("model", "minimum", "factor"),
    [
        ("claude-fable-5-2", 512, 0.025),
        ("claude-sonnet-5.5", 512, 0.05),
        ("claude-sonnet-5", 1024, 0.1),
        ("claude-opus-4-7", 2048, 0.1),
        ("claude-haiku-4-5", 4096, 0.1),
    ],
)
def test_claude_models(model, minimum, factor):
    host = presets.anthropic(model)
    assert (host.minimum, host.prices.read) == (minimum, factor)


@pytest.mark.parametrize(("stops", "hours"), [(True, 0.5), (False, 2)])
def test_rent(stops, hours):
    host = presets.gemini("gemini-2.5-pro", delete_stops_rent=stops)
    rental = host.rent(100_000, now=0, expires=7200)
    assert host.run(Prompt.of([], 1, tokens=100_000, rented=100_000), 1).cost_usd == pytest.approx(0.0125)
    assert host.totals(900).rent_usd == pytest.approx(0.45 / 4)
    host.release(rental, 1800)
    assert host.totals(10_000).cost_usd == pytest.approx(0.125 + 0.0125 + 0.45 * hours)
