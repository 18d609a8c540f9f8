import pytest
from pytest import approx

AT = "--at 2027-01-02"
RESELLER = """
[upstreams.reseller]
provider = "openai-compatible"
url = "https://llm.example.com/v1"
api_key_env = "NOT_SET"
prices = { input = 1, cache_read = 0.1, output = 4, tiers = [{ above = 60_000, input = 2 }] }

[upstreams.gpus]
provider = "vllm"
url = "http://127.0.0.1:8001"

[upstreams.claude]
provider = "anthropic"
"""


def by_host(result):
    return {bill["host"]: bill for bill in result["hosts"]}


def sold(plan, model):
    return {(bill["host"], bill["model"]) for bill in plan(f"hosts {model} {AT}")["hosts"]}


def test_every_seller_is_priced_and_the_cheapest_comes_first(plan):
    result = plan(f"hosts gpt-oss-120b {AT}")
    hosts, costs = by_host(result), [bill["cost_usd"] for bill in result["hosts"]]
    assert costs == sorted(costs)
    assert {"fireworks", "deepinfra", "groq", "vertex", "aws", "cerebras"} <= hosts.keys()
    assert not {"openai", "gemini"} & hosts.keys()
    assert hosts["deepinfra"]["read_price"] is None
    assert hosts["deepinfra"]["cost_usd"] == hosts["deepinfra"]["no_cache_cost_usd"]
    text = plan.text(f"hosts gpt-oss-120b {AT}")
    assert text.startswith(f"Cheapest for gpt-oss-120b: {result['hosts'][0]['host']}, $")
    assert "Computed from list prices" in text and "the same host with no cache" in text


def test_fresh_tokens_pay_the_write_premium(plan):
    hosts = by_host(plan(f"hosts claude-sonnet-4-6 {AT}"))
    assert hosts["anthropic"]["cost_usd"] == approx(5 * 3.75 + 45 * 0.3 + 0.5 * 15)
    assert hosts["aws"]["write_price"] == approx(1.25 * hosts["aws"]["input_price"])
    unshared = by_host(plan(f"hosts claude-sonnet-4-6 --cached-share 0 {AT}"))["anthropic"]
    assert (unshared["cache"], unshared["cost_usd"]) == (None, approx(50 * 3 + 0.5 * 15))


def test_the_workload_picks_among_a_hosts_caches(plan):
    for share, cache in ((0.5, "automatic"), (0.9, "marked 5m")):
        assert by_host(plan(f"hosts qwen-plus --cached-share {share}"))["alibaba"]["cache"] == cache


def test_off_peak_prices(plan):
    peak, weekend = (
        by_host(plan(f"hosts deepseek-v4-pro --at {at}"))["deepseek"]["cost_usd"]
        for at in ("2027-01-04T02:00", "2027-01-02")
    )
    assert peak == approx(2 * weekend)


@pytest.mark.parametrize(
    "names",
    [
        "glm-5.2 zai-org/GLM-5.2 accounts/fireworks/models/glm-5p2 databricks-glm-5-2",
        "llama-3.3-70b meta-llama/Llama-3.3-70B-Instruct us.meta.llama3-3-70b-instruct-v1:0",
        "claude-sonnet-4-5 anthropic/claude-4.5-sonnet claude-sonnet-4-5@20250929",
    ],
)
def test_spellings_of_one_model_agree(plan, names):
    first, *others = (sold(plan, name) for name in names.split())
    assert len(first) >= 4 and all(other == first for other in others)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("gpt-4o", "gpt-4o-mini"),
        ("gpt-4o", "gpt-4o-2024-05-13"),
        ("gpt-3.5-turbo", "gpt-3.5-turbo-instruct"),
        ("gpt-oss-120b", "gpt-oss-20b"),
        ("gpt-oss-120b", "gpt-oss-120b:free"),
        ("deepseek-r1", "deepseek-r1-0528"),
        ("deepseek-r1", "deepseek-r1-distill-llama-70b"),
        ("glm-5", "glm-5.2"),
        ("kimi-k2", "kimi-k2-thinking"),
    ],
)
def test_relatives_stay_apart(plan, one, other):
    assert not sold(plan, one) & sold(plan, other)


def test_upstreams_have_their_own_prices_and_unknown_comes_last(plan, saved):
    result = plan(f"hosts qwen3-32b --config {saved(RESELLER)}")
    assert by_host(result)["reseller"]["cost_usd"] == approx(5 * 1 + 45 * 0.1 + 0.5 * 4)
    assert (result["hosts"][-1]["host"], result["hosts"][-1]["cost_usd"]) == ("gpus", None)
    assert "claude" not in by_host(result)


def test_routes_say_which_upstreams_serve_a_model(plan, saved):
    config = saved(
        RESELLER + '[models.fast]\ntargets = [{ upstream = "reseller", model = "qwen/qwen3-32b" }]'
    )
    assert by_host(plan(f"hosts fast --config {config}")).keys() == {"reseller"}
    assert "reseller" in by_host(plan(f"hosts Qwen3-32B --config {config}"))
    assert "reseller" not in by_host(plan(f"hosts qwen3-14b --config {config}"))


def test_each_turn_is_priced_in_its_own_tier(plan, saved):
    result = plan(f"hosts qwen3-32b --config {saved(RESELLER)} --turns 3 --requests 3 --output-tokens 0")
    # Prompts of 25,000, 50,000 and 75,000 tokens.
    micro_usd = 25_000 + (25_000 + 25_000 * 0.1) + 2 * (25_000 + 50_000 * 0.1)
    assert by_host(result)["reseller"]["cost_usd"] == approx(micro_usd / 1e6)
    assert result["workload"]["cached_share"] == 0.5


def test_a_saved_endpoint_list_adds_the_routers_hosts(plan, saved):
    pricing = {"prompt": "0.000001", "completion": "0.000002"}
    endpoints = [
        {"tag": "a/fp8", "provider_name": "A", "quantization": "fp8", "pricing": pricing},
        {"tag": "b", "provider_name": "B", "pricing": pricing | {"input_cache_read": "0.0000001"}},
    ]
    listing = saved({"data": {"id": "qwen/qwen3-32b", "endpoints": endpoints}})
    hosts = by_host(plan(f"hosts qwen3-32b --endpoints {listing}"))
    assert (hosts["openrouter/a/fp8"]["cost_usd"], hosts["openrouter/a/fp8"]["quantization"]) == (51, "fp8")
    assert hosts["openrouter/b"]["cost_usd"] == 10.5
    assert "not of gpt-4o" in plan.refusal(f"hosts gpt-4o --endpoints {listing}")
    assert "lists no hosts" in plan.refusal(f"hosts gpt-4o --endpoints {saved({'data': []})}")
    assert "not JSON" in plan.refusal(f"hosts gpt-4o --endpoints {saved('<html>')}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gpt4o-mni", "Near names: gpt-4o-mini"),
        ("sonnet", "claude-sonnet-"),
        ("''", "not a model's name"),
        ("gpt-4o --cached-share 90", "--cached-share 90"),
        ("gpt-4o --cached-share nan", "--cached-share nan"),
        ("gpt-4o --output-tokens -1", "--output-tokens -1"),
        ("gpt-4o --cached-share 0.5 --turns 4", "not both"),
    ],
)
def test_bad_input_names_its_cause(plan, line, cause):
    assert cause in plan.refusal(f"hosts {line}")
