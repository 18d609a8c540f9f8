"""Whole audits of simulated hosts."""

import pytest

from tests.audit.hosts import CATALOG, VERDICTS, audited, outcome, timed, world_on
from tests.support.gateway import answer
from warmlane.audit import run
from warmlane.audit.subject import subject_of
from warmlane.sim import Clock, Endpoint, Host, Prices, Router, presets

KEY = "sk-test-0123456789abcdef"


async def test_seeded_hosts_get_their_verdicts():
    results = [await outcome(seed) for seed in range(40)]
    assert {found.verdict for _, found in results} == set(VERDICTS)
    assert sum(found.verdict == case.truth for case, found in results) >= 0.95 * len(results)
    assert all(found.verdict != "delivered" for case, found in results if case.host.automatic is None)


@pytest.mark.parametrize(
    ("preset", "provider", "model", "format"),
    [
        (presets.anthropic, "anthropic", "claude-haiku-4-5", None),
        (presets.anthropic, None, "claude-haiku-4-5", "messages"),
        (presets.openai_new, "openai", "gpt-5.6", None),
        (presets.openai_new, "openai", "gpt-5.6", "responses"),
        (presets.openai_old, "openai", "gpt-4o", "completions"),
        (presets.azure, "azure", "gpt-5", None),
        (presets.gemini, "gemini", "gemini-2.5-flash", None),
        (presets.gemini, "gemini", "gemini-4-neon", None),
        (presets.deepseek, "deepseek", "deepseek-v4-flash", None),
        (presets.qwen, "alibaba", "qwen3-max", None),
    ],
)
async def test_strict_hosts_take_every_probe(preset, provider, model, format):
    host = preset(model, api_key=KEY)
    found = await audited(host, provider, model, format=format, key=KEY, max_usd=1)
    assert found.verdict == "delivered"
    assert {call.status for call in host.calls} == {200}
    assert max(call.usage.output for call in host.calls) <= 16
    assert len({call.body for call in host.calls}) == len(host.calls)  # nothing for a response cache


@pytest.mark.parametrize(
    ("preset", "model"), [(presets.vertex, "gemini-3.8-flash"), (presets.vertex_claude, "claude-haiku-4-5")]
)
async def test_vertex_takes_the_model_in_the_path(preset, model):
    found = await audited(preset(model), "vertex", model, path="/v1/projects/p/locations/global")
    assert (found.verdict, found.stage.name) == ("delivered", "prompt")


async def test_it_stops_when_sure_and_adds_up_the_bill():
    host = presets.reseller(base_s=0.1, per_token_s=1e-4)
    found = await audited(host)
    assert found.sure and found.requests == len(host.calls) < 35
    assert (found.spent_usd, found.spent_source) == (pytest.approx(host.totals().cost_usd), "billed")
    assert found.discount == pytest.approx(0.89, abs=0.015)
    assert found.speedup == pytest.approx(5.5, rel=0.1)
    assert {"control", "repeat"} <= {sample.role for sample in found.samples}


@pytest.mark.parametrize("cap", [0, 0.002, 0.03, 0.1, 0.2])
@pytest.mark.parametrize(
    ("preset", "changes", "provider", "model"),
    [
        (presets.anthropic, {}, "anthropic", "claude-sonnet-4-6"),
        (presets.anthropic, {"discounts": False}, "anthropic", "claude-sonnet-4-6"),
        (presets.reseller, {"prices": Prices(4, 20), "automatic": None}, None, "sim"),
        (presets.reseller, {"prices": Prices(4, 20)}, "openai", "gpt-4o-mini"),  # far above the list price
    ],
)
async def test_the_spending_cap_is_never_passed(cap, preset, changes, provider, model):
    host = preset(**changes)
    await audited(host, provider, model, max_usd=cap)
    assert host.totals().cost_usd <= cap


async def test_the_cap_on_requests_holds_where_no_price_is_known():
    host = Host()
    found = await audited(host, max_requests=7)
    assert (len(host.calls), found.verdict, found.spent_usd) == (7, "inconclusive", None)
    assert "--max-requests" in found.notes[-1]
    assert found.seeds() == []


@pytest.mark.parametrize(
    ("settings", "stage"),
    [
        ({"warmup_s": 8}, "patient"),
        ({"minimum": 6144}, "insistent"),
        ({"capacity": 6000}, "prompt"),  # one slot, which every control evicts
        ({"automatic": "units"}, "prompt"),
    ],
)
async def test_awkward_caches_are_found(settings, stage):
    found = await audited(Host(**settings))
    assert (found.verdict, found.stage.name, found.hit_share) == ("delivered", stage, 1)


async def test_a_context_too_short_for_the_longer_prefix_is_no_failure():
    found = await audited(Host(automatic=None, context=8192))
    assert (found.verdict, found.error) == ("no_cache", None)


async def test_passing_failures_are_ridden_out():
    host = presets.reseller()
    host.fail(429, retry_after=20)
    for fault in ("cut", "error_event", 503):
        host.fail(fault)
    found = await audited(host)
    assert (found.verdict, found.failed_requests) == ("delivered", 4)
    assert host.calls[1].at - host.calls[0].at >= 20


async def test_a_host_that_stays_down_is_given_up():
    host = Host()
    host.fail(503, times=None)
    found = await audited(host)
    assert (found.verdict, len(host.calls)) == ("inconclusive", 5)
    assert "answered 503" in found.error


def reply(tokens, headers=None):
    usage = {"prompt_tokens": tokens, "completion_tokens": 1}
    return answer({"choices": [{"message": {"content": "OK"}}], "usage": usage}, headers=headers)


async def audit_of(host, **options):
    return await run.audit(subject_of(host.url, "m", CATALOG), run.Options(**options), world_on(Clock()))


@pytest.mark.parametrize(
    "replay",
    [lambda tokens: reply(tokens + 9, {"X-OpenRouter-Cache-Status": "HIT"}), lambda tokens: reply(0), reply],
    ids=["header", "no usage", "stored usage"],
)
async def test_replayed_answers_are_not_hits(scripted, replay):
    seen = set()

    async def by_prefix(request):
        prefix = host.seen[-1].json["messages"][0]["content"]
        handler = replay if prefix in seen else reply
        seen.add(prefix)
        return await handler(len(prefix) // 4)(request)

    host = await scripted(*[by_prefix] * 150)
    found = await audit_of(host)
    assert (found.verdict, found.warm_probes) == ("inconclusive", 0)
    assert "response cache" in found.notes[-1]


async def test_a_refused_option_is_dropped(scripted):
    complaints = [
        "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.",
        "Extra: stream_options",
    ]
    host = await scripted(*(answer({"error": {"message": text}}, 400) for text in complaints))
    await audit_of(host, max_requests=3)
    assert host.seen[-1].json.keys() == {"model", "stream", "max_completion_tokens", "messages"}


@pytest.mark.parametrize("reports", ["true", "none"])
async def test_lifetime(reports):
    host = Host(lifetime_s=300, reports=reports, base_s=0.1, per_token_s=1e-4, noise=0.1)
    found = await audited(host, lifetime_s=3600)
    assert (found.lifetime_s.hit, found.lifetime_s.missed) == (270, 330)


async def test_minimum():
    found = await audited(Host(minimum=1024, cold_count=192), minimum=True)
    assert 880 < found.min_tokens.missed < 1024 <= found.min_tokens.hit < 1180


@pytest.mark.parametrize(("owner", "shared"), [(KEY, True), ("another account", False)])
async def test_two_keys(owner, shared):
    host = presets.reseller(api_key=KEY, accounts={"second": owner})
    assert (await audited(host, key=KEY, other_key="second")).keys_share_cache is shared


async def test_each_host_behind_a_router_is_pinned_and_seeded():
    clock = Clock()
    habits = {"honest": {}, "greedy": {"discounts": False}, "bare": {"automatic": None}, "down": {}}
    hosts = {tag: timed(presets.reseller(**changes), clock) for tag, changes in habits.items()}
    hosts["down"].fail(503, times=None)
    router = Router(clock=clock, models={"a/b": [Endpoint(h, tag, tag.title()) for tag, h in hosts.items()]})
    found = await audited(router, "openrouter", "a/b", each_host=True, max_usd=1)
    assert {each.host: each.verdict for each in found.hosts} == {
        "honest": "delivered",
        "greedy": "not_discounted",
        "bare": "no_cache",
        "down": "inconclusive",
    }
    assert found.hosts[1].advertised.discount == 0.9
    assert sum(host.totals().cost_usd for host in hosts.values()) <= 1
    saved = {seed.host: seed.discount for seed in found.seeds() if seed.host}
    assert saved == pytest.approx({"honest": 0.9, "greedy": 0, "bare": 0}, abs=0.015)
