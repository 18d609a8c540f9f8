import json
import random
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from tests.replay.samples import chat, mooncake, session, write
from warmlane import sim
from warmlane.cli import app

SONNET = ("--provider", "anthropic", "--model", "claude-sonnet-4-6")


@pytest.fixture(autouse=True)
def private(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("WARMLANE_LEDGER", str(tmp_path / "ledger.db"))
    write(tmp_path / "chat", chat())
    write(tmp_path / "agent", [session(), session(9)])


def run(*arguments):
    return CliRunner().invoke(app, ["replay", *map(str, arguments)], catch_exceptions=False)


def result(*arguments):
    ran = run(*arguments, "--json")
    assert ran.exit_code == 0, ran.output
    return json.loads(ran.stdout)


@pytest.mark.parametrize("load", [("chat",), ("agent", "--users", 6, "--minutes", 5)])
def test_warmlane_nears_the_pooled_cache_where_round_robin_does_not(load):
    policies = result(*load, "--replicas", 4)["policies"]
    ours, blind, pooled = (policies[name] for name in ("warmlane", "round_robin", "pooled"))
    assert ours["hit_rate"] > 0.9 * pooled["hit_rate"] > blind["hit_rate"]
    assert ours["ttft_mean_s"] < blind["ttft_mean_s"] < blind["ttft_p90_s"] <= blind["longest_wait_s"]
    assert ours["input_cost_ratio"] == pytest.approx(1 - 0.9 * ours["hit_rate"])
    assert pooled["requests_per_s"] is None


def test_speed_scales_the_load_and_a_seed_repeats():
    slow, fast = (result("chat", "--speed", x)["policies"]["smg"]["requests_per_s"] for x in (1, 2))
    assert fast == pytest.approx(2 * slow, rel=0.02)
    load = "agent", "--users", 3, "--minutes", 2
    assert result(*load) == result(*load) != result(*load, "--seed", 2)


def test_requests_that_are_never_answered_count_as_waits():
    figures = result("chat", "--replicas", 1, "--prefill-rate", 1000, "--policy", "smg")["policies"]["smg"]
    assert figures["requests_per_s"] < 0.2
    assert figures["longest_wait_s"] > 100


def test_the_table_fits_80_columns_and_says_simulated():
    text = run("chat").stdout
    assert text.startswith("Simulated fleet")
    assert "\ndynamo_tuned " in text
    assert "Input cost\n" in text


def test_a_sweep_finds_that_more_cache_needs_fewer_replicas(tmp_path):
    sizes = "--replicas", "1,2,4", "--cache-tokens", "20k,1M", "--speed", 2, "--policy", "llm_d_sticky"
    found = result("chat", *sizes, "--plot", "sweep.svg")
    assert len(found["sweep"]) == 6
    assert [(each["cache_tokens"], each["replicas"]) for each in found["needs"]] == [(20_000, 4), (10**6, 1)]
    drawn = (tmp_path / "sweep.svg").read_text()
    assert "llm_d_sticky, 20,000 tokens each" in "".join(ElementTree.fromstring(drawn).itertext())
    assert ".js" not in drawn
    assert "needs more than 4 replicas of 20,000" in run("chat", *sizes, "--target-p90", 0.01).stdout


def test_a_bill_matches_arithmetic(tmp_path):
    # Four equal prompts, and one gap that outlasts five minutes.
    write(tmp_path / "t", [mooncake(at, [1, 2, 3, 4]) for at in (0, 100, 600, 700)])
    bills = result("t", *SONNET)["policies"]
    ratios = {name: 4 * bill["input_cost_ratio"] for name, bill in bills.items()}
    assert ratios["last_message_5m"] == pytest.approx(1.25 + 0.1 + 1.25 + 0.1)
    assert ratios["last_message_1h"] == pytest.approx(2 + 0.3)
    assert ratios["clairvoyant"] == pytest.approx(1.25 + 0.3)
    assert bills["no_caching"]["input_cost_usd"] == pytest.approx(4 * 2048 * 3e-6)
    assert bills["last_message_1h"]["hit_rate"] == 0.75


@pytest.mark.parametrize(
    ("provider", "model"),
    [("anthropic", "claude-sonnet-4-6"), ("openai", "gpt-5.6"), ("openai", "gpt-5"), ("moonshot", "kimi-k3")],
)
def test_each_kind_of_cache_is_billed_between_the_bound_and_half_price(provider, model):
    bills = result("agent", "--provider", provider, "--model", model)["policies"]
    ratios = {name: bill["input_cost_ratio"] for name, bill in bills.items()}
    assert ratios["clairvoyant"] <= min(ratios.values()) + 1e-9
    assert ratios["warmlane"] < 0.5


async def test_a_real_gateway_s_ledger_gives_back_the_host_s_hit_rate(gateway, serve):
    [url] = await serve(host := sim.presets.vllm())
    client = await gateway(f'[upstreams.a]\nprovider = "vllm"\nurl = "{url}"')
    rng = random.Random(0)
    system = {"role": "system", "content": rng.randbytes(4000).hex()}
    conversations = [[system] for _ in range(4)]
    for _ in range(5):
        for messages in conversations:
            messages.append({"role": "user", "content": rng.randbytes(rng.randrange(1000, 4000)).hex()})
            await client.post({"model": "m", "messages": messages})
            messages.append({"role": "assistant", "content": host.reply})
    await client.rows()
    found = result(*SONNET, "--policy", "last_message_1h")
    assert found["trace"] == {"format": "ledger", "requests": 20}
    assert result("ledger.db", "--provider", "openai", "--model", "gpt-5")["policies"]["automatic"][
        "hit_rate"
    ] == pytest.approx(host.totals().hit_rate, abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "has no answered requests"),
        (("chat", "--users", 5), "set --speed"),
        (("agent", "--speed", 2), "set --users"),
        (("chat", "--speed", "nan"), "out of range"),
        (("chat", "--replicas", 0), "is not a size"),
        (("chat", "--cache-tokens", "600,000"), "is not a size"),
        (("chat", "--cache-tokens", "1,200,500"), "is not a size"),
        (("chat", "--policy", "best"), "not one of warmlane"),
        (("chat", "--plot", "chat"), ".svg"),
        (("chat", "--since", "7d"), "ledger only"),
        (("chat", "--provider", "anthropic"), "needs both"),
        (("chat", *SONNET, "--replicas", 2), "is for a fleet"),
        (("chat", "--provider", "vllm", "--model", "m"), "sends no bill"),
        (("chat", "--provider", "anthropic", "--model", "nope"), "no input price"),
    ],
)
def test_a_mistake_gets_its_fix(arguments, message):
    ran = run(*arguments)
    assert ran.exit_code == 2
    assert message in ran.stderr
