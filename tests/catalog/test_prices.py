import json
import math
from datetime import datetime

import msgspec
import pytest

from tests.support.needs import shared
from warmlane.catalog import Catalog, PriceList, Prices
from warmlane.catalog.listed import price_sources
from warmlane.catalog.prices import PERIOD_S
from warmlane.core.money import cost_usd, to_nano
from warmlane.core.usage import Usage

CATALOG = Catalog()


def at(text):
    return datetime.fromisoformat(f"{text}Z").timestamp()


def rates(provider, model, format="chat", tokens=1000, when="2027-01-04T12:00", tier=None, **override):
    prices = PriceList(CATALOG.provider(provider), msgspec.convert(override, Prices))
    return prices.rates(model, format, tokens, at(when), tier)


def figures(rates):
    return rates.input, rates.cache_read, rates.cache_write, rates.cache_write_long, rates.output


@pytest.mark.parametrize(
    ("recording", "format", "billed"),
    [
        ("openrouter/claude_2_read_write", "chat", "0.00219855"),
        ("openrouter/responses_write", "responses", "0.02526500"),
        ("openrouter/stream_2_read", "chat", "0.00035595"),
        ("openrouter/gemini_1_write_and_read_overlap", "chat", "0.00049701"),
        ("xai/responses_2_read", "responses", "0.00131250"),
        ("openrouter/claude_1_write", "chat", "0.01355025"),
        ("openrouter/gemini_2_read", "chat", "0.00031413"),
        ("xai/responses_1_first_call", "responses", "0.00615340"),
    ],
)
def test_recorded_bills(recording, format, billed):
    exchange = json.loads(shared(f"recordings/{recording}.json").read_text())
    counts, reply = exchange["expected"], exchange["response"]["body"]
    model = (reply if isinstance(reply, dict) else exchange["request"]["body"])["model"]
    usage = Usage(counts["input_total"], counts["cache_read"], counts["cache_write"], counts["output"])
    provider = recording.split("/")[0]
    cost = cost_usd(usage, rates(provider, model, format, usage.input_tokens, "2026-08-15T12:00"))
    assert f"{cost:.8f}" == billed
    assert to_nano(cost) == to_nano(counts["reported_cost"])


@pytest.mark.parametrize(
    ("provider", "model", "format", "expected"),
    [
        ("anthropic", "claude-sonnet-4-6", "messages", (3, 0.3, 3.75, 6, 15)),
        ("vertex", "claude-sonnet-4-6@default", "messages", (3, 0.3, 3.75, 6, 15)),
        ("openrouter", "anthropic/claude-sonnet-4.6", "chat", (3, 0.3, 3.75, 6, 15)),
        ("openai", "gpt-5.6-sol", "responses", (5, 0.5, 6.25, 12.5, 30)),
        ("azure", "gpt-5-2025-08-07", "chat", (1.25, 0.125, 1.25, 1.25, 10)),
        ("gemini", "models/gemini-2.5-pro", "gemini", (1.5, 0.15, 1.5, 1.5, 7.5)),
        ("vertex", "publishers/google/models/gemini-2.5-pro", "gemini", (1.25, 0.125, 1.25, 1.25, 10)),
        ("alibaba", "qwen4-max", "chat", (1.5, 0.075, 1.875, 3, 4.5)),
        ("alibaba", "qwen3-max-2026-01-23", "chat", (1.2, 0.24, 1.5, 1.5, 6)),
        ("deepinfra", "deepseek-ai/DeepSeek-V3.2", "chat", (0.26, 0.13, 0.26, 0.26, 0.38)),
        ("moonshot", "kimi-k3", "chat", (3, 0.3, 3, 6, 15)),
        ("openrouter", "minimax/minimax-m2:free", "chat", (0, 0, 0, 0, 0)),
    ],
)
def test_list_prices(provider, model, format, expected):
    assert figures(rates(provider, model, format)) == expected


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai", "unheard-of"),
        ("openai", "claude-sonnet-4-6"),
        ("azure", "deepseek-v4-pro"),  # genai-prices would answer with DeepSeek's own price
        ("openai-compatible", "gpt-4o"),
        ("vllm", "deepseek-flash"),
    ],
)
def test_unknown_prices_are_none(provider, model):
    assert rates(provider, model) is None


def test_a_hit_with_no_listed_discount_is_billed_in_full():
    assert rates("together", "unheard-of", input=2, output=3).cache_read == 2
    assert figures(rates("vllm", "gpt-4o", input=2, output=3)) == (2, 2, 2, 2, 3)
    assert rates("vllm", "gpt-4o", input=2) is None


def test_long_context_tiers():
    assert rates("openai", "gpt-5.6-sol", tokens=272_000).input == 5
    assert figures(rates("openai", "gpt-5.6-sol", "responses", 272_001)) == (10, 1, 12.5, 25, 45)
    sizes = (32_000, 32_001, 200_000, 300_000)
    assert [rates("alibaba", "qwen3-coder-plus", tokens=size).input for size in sizes] == [1, 1.8, 3, 6]


def test_start_dates_and_service_tiers():
    assert rates("openai", "gpt-5.6-sol", when="2026-11-30T23:59:59").input == 4
    assert rates("openai", "gpt-5.6-sol", when="2026-12-01T00:00").input == 5
    assert rates("openai", "gpt-5.6-sol", tier="flex").input == 2.5
    assert rates("openai", "gpt-5.6-sol", tier="auto").input == 5


def test_rent():
    assert rates("gemini", "gemini-3.8-flash", when="2026-12-31T23:59").storage_per_hour == 0.5
    assert rates("gemini", "gemini-3.8-flash").storage_per_hour == 1
    assert rates("vertex", "gemini-3.1-pro-preview").storage_per_hour == 4.5
    assert rates("moonshot", "moonshot-v1-8k").storage_per_hour is None


def test_deepseek_is_dear_only_in_weekday_peaks():
    prices = PriceList(CATALOG.provider("deepseek"))
    expected = {
        "2027-01-04T00:59:59": 0.15,
        "2027-01-04T01:00": 0.3,
        "2027-01-04T04:00": 0.15,
        "2027-01-08T09:59:59": 0.3,
        "2027-01-08T10:00": 0.15,
        "2027-01-09T02:00": 0.15,  # a Saturday
        "2026-08-10T02:00": 0.14,  # before there were peaks
    }
    assert {
        when: prices.rates("deepseek-v4-flash", "chat", 1, at(when)).input for when in expected
    } == expected
    assert rates("deepseek", "deepseek-v4-pro").cache_read == 0.022


def test_no_listed_price_changes_inside_a_memo_period():
    for name in CATALOG.names():
        source = CATALOG.provider(name).price_source
        for model in price_sources()[source].models if source else ():
            dated = model.prices if isinstance(model.prices, list) else []
            for price in [*dated, *(model.price_variants or ())]:
                if hasattr(price.constraint, "start_time"):
                    for time in (price.constraint.start_time, price.constraint.end_time):
                        assert (time.minute * 60 + time.second) % PERIOD_S == 0


def test_repeats_give_the_same_object():
    prices, now = PriceList(CATALOG.provider("openai")), at("2027-01-04T12:00")
    first = prices.rates("gpt-5.6-sol", "chat", 10, now)
    assert prices.rates("gpt-5.6-sol", "chat", 300_000, now) is not first
    assert prices.rates("gpt-5.6-sol", "chat", 20, now + 7200) is first


def test_a_users_input_price_moves_the_cache_prices_with_it():
    assert figures(rates("anthropic", "claude-sonnet-4-6", "messages", input=2)) == (2, 0.2, 2.5, 4, 15)
    assert figures(rates("anthropic", "claude-sonnet-4-6", "messages", cache_read=0)) == (3, 0, 3.75, 6, 15)


def test_a_users_figure_holds_at_every_hour_and_size():
    off_peak = rates("deepseek", "deepseek-flash", input=1)
    assert (off_peak.input, off_peak.cache_read, off_peak.output) == (1, 0.02, 0.6)
    assert rates("openai", "gpt-5.6-sol", tokens=300_000, input=1).input == 1


def test_a_users_schedule_replaces_the_hosts():
    schedule = {"factor": 0.1, "hours": ["11:30-12:15"]}
    assert rates("deepseek", "deepseek-flash", off_peak=schedule).input == 0.03
    assert rates("deepseek", "deepseek-flash", when="2027-01-04T12:15", off_peak=schedule).input == 0.3


def test_a_users_tiers_and_schedule_combine():
    own = {
        "input": 1,
        "cache_read": 0.1,
        "output": 4,
        "tiers": [{"above": 500, "input": 3}, {"above": 100, "input": 2, "output": 8}],
        "off_peak": {"factor": 0.5, "weekdays": ["mon"]},
    }
    assert figures(rates("vllm", "m", **own)) == (1.5, 0.15, 1.5, 1.5, 4)


@pytest.mark.parametrize(
    "bad",
    [
        {"input": -1},
        {"input": math.nan},
        {"output": math.inf},
        {"inptu": 1},
        {"tiers": [{"input": 1}]},
        {"off_peak": {"factor": 0.5}},
        {"off_peak": {"factor": 0.5, "hours": ["01:10-02:00"]}},
        {"off_peak": {"factor": 0.5, "weekdays": ["caturday"]}},
    ],
)
def test_bad_prices_are_rejected(bad):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(bad, Prices)
