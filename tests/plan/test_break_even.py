from pathlib import Path

import pytest
from pytest import approx

RENTED = "break-even --tokens 100000 --input-price 1.25 --read-factor 0.1 --storage-price 4.50 --hours 1"
SONNET = "break-even --provider anthropic --model claude-sonnet-4-6 --at 2027-01-02"
GEMINI = "break-even --provider vertex --model gemini-2.5-pro --at 2027-01-02 --tokens 100000"
QWEN = "break-even --provider alibaba --model qwen-plus"
OWN = "break-even --gpu-price 3.6 --prefill-speed 10000 --tokens 20000"
LLAMA = Path(__file__).with_name("configs") / "llama-3-8b.json"


def option(result, name):
    return next(each for each in result["options"] if each["name"] == name)


def winners(result):
    return [(each["option"], each["from_requests"]) for each in result["cheapest"]]


def test_a_rented_cache_breaks_even_at_the_exact_tie(plan):
    result = plan(f"{RENTED} --write-factor 0 --requests 20")
    assert (result["break_even_requests"], result["saving_usd"], result["baseline_usd"]) == (4, 1.8, 2.5)
    text = plan.text(f"{RENTED} --write-factor 0 --requests 20")
    assert text.startswith("The rented cache breaks even at 4 requests, and saves $1.80 (72%) at 20.")
    assert "Computed for" in text and "Baseline: no cache, $2.50." in text


@pytest.mark.parametrize("price", [0.07, 0.1, 0.3, 1.1, 3.3, 17])
def test_a_tie_survives_float_error(plan, price):
    line = f"break-even --tokens 77777 --input-price {price} --read-factor 0.1 --write-factor 0"
    assert plan(f"{line} --storage-price {price * 6.3:.4f} --hours 1")["break_even_requests"] == 7


def test_creation_is_billed_by_default(plan):
    for line in (RENTED, f"{GEMINI} --hours 1 --kind rented"):
        result = plan(f"{line} --requests 20")
        assert (result["break_even_requests"], result["saving_usd"]) == (6, 1.675)


def test_too_few_requests_show_as_a_loss(plan):
    assert plan(f"{RENTED} --write-factor 0 --requests 2")["saving_usd"] == -0.225
    assert "loses $0.225" in plan.text(f"{RENTED} --write-factor 0 --requests 2")


@pytest.mark.parametrize(
    ("more", "usd"),
    [("", None), ("--input-price 3", 1.215), ("--input-price 1 --storage-price 0 --hours 1", 0.405)],
)
def test_ten_questions_on_a_document_save_81_percent(plan, more, usd):
    result = plan(f"break-even --tokens 50000 --read-factor 0.1 --write-factor 1 --requests 10 {more}")
    assert (result["saving_share"], result["saving_usd"], result["break_even_requests"]) == (0.81, usd, 2)


def test_qwens_explicit_mode_wins_from_the_fourth_request(plan):
    assert winners(plan(QWEN)) == [("no cache", 1), ("automatic", 2), ("marked 5m", 4)]
    assert "marked 5m from 4 requests" in plan.text(QWEN)
    assert plan(f"{QWEN} --versus automatic")["break_even_requests"] == 4
    flags = "break-even --write-factor 1.25 --read-factor 0.1 --versus-read-factor 0.2"
    assert plan(flags)["break_even_requests"] == 4


def test_the_rate_of_requests_picks_the_lifetime(plan):
    assert winners(plan(SONNET)) == [("no cache", 1), ("marked 5m", 2)]
    spread = plan(f"{SONNET} --hours 1")
    assert winners(spread) == [("no cache", 1), ("marked 1h", 3), ("marked 5m", 13)]
    assert (spread["option"], spread["saving_usd"]) == ("marked 1h", approx(0.03 * (10 - 2 - 0.9)))
    assert option(spread, "marked 5m")["saving_share"] == -0.25
    (hour,) = plan(f"{SONNET} --hours 1 --versus 5m")["options"]
    assert (hour["break_even_requests"], hour["pays_until_requests"]) == (2, 12)
    assert option(plan(f"{SONNET} --hours 720"), "marked 5m")["break_even_requests"] == 720 * 12 + 1


def test_an_entry_that_reads_do_not_renew_is_written_again(plan):
    result = plan("break-even --provider openrouter --model google/gemini-2.5-flash --hours 1 --requests 120")
    assert option(result, "marked 5m")["reads"] == 120 - 12


def test_minimum_length_and_blocks(plan):
    short = plan(f"{SONNET} --tokens 1023")
    assert (short["break_even_requests"], short["saving_usd"]) == (None, None)
    assert "below 1,024 tokens" in short["notes"][0]
    assert plan(f"{SONNET} --tokens 1024")["break_even_requests"] == 2
    blocks = plan("break-even --provider openai --model gpt-4o --tokens 4597 --requests 2 --input-price 2")
    assert blocks["saving_usd"] == approx(4480 / 1e6)


def test_price_tiers(plan):
    assert plan(f"{GEMINI} --tokens 200000")["input_price"] == 1.25
    assert plan(f"{GEMINI} --tokens 200001")["input_price"] == 2.5


def test_free_creation_leaves_the_automatic_cache_alone(plan):
    result = plan(f"{GEMINI} --hours 1 --write-factor 0")
    assert [each["write_factor"] for each in result["options"]] == [1, 0]
    assert winners(result) == [("no cache", 1), ("rented", 5), ("automatic", 13)]


def test_flags_override_the_configuration_which_overrides_the_catalogue(plan, saved):
    config = saved(
        "[providers.anthropic]\nmodels = [{ cache.min_tokens = 7 }]\n"
        '[upstreams.deal]\nprovider = "anthropic"\n'
        "prices = { input = 2, cache_read = 0.4 }"
    )
    line = f"break-even --provider deal --model claude-sonnet-4-6 --config {config}"
    for more, expected in (("", (2, 0.2)), ("--input-price 7 --read-factor 0.3", (7, 0.3))):
        result = plan(f"{line} {more}")
        assert (result["input_price"], result["options"][0]["read_factor"]) == expected
        assert result["options"][0]["min_tokens"] == 7


def test_flags_can_describe_a_cache_that_the_catalogue_lacks(plan):
    assert plan("break-even --provider groq --model llama-3.3-70b --read-factor 0.5")["saving_share"] == 0.45


def test_what_is_unknown_or_never_pays_is_null(plan):
    typo = plan("break-even --provider anthropic --model claude-sonet-4-6")
    assert typo["saving_usd"] is None and "Near names: claude-sonnet-4-6" in typo["notes"][0]
    for line, words in (
        ("--read-factor 1 --input-price 1", "never pays"),
        ("--provider groq --model llama-3.3-70b", "has no prompt cache"),
        ("--provider moonshot --model moonshot-v1-8k", "the rent is unknown"),
    ):
        result = plan(f"break-even {line}")
        assert (result["break_even_requests"], result["saving_usd"]) == (None, None)
        assert words in plan.text(f"break-even {line}")


def test_self_hosted_weighs_prefill_against_memory(plan):
    # A prefill takes 2 s, or $0.002. The prefix holds a twentieth of the memory: $0.18 an hour.
    result = plan(f"{OWN} --kv-bytes 100000 --memory 40GB --hours 1 --requests 200")
    assert (result["break_even_requests"], result["saving_usd"]) == (91, approx(199 * 0.002 - 0.18))
    offloaded = plan(f"{OWN} --kv-config {LLAMA} --dtype fp8 --memory-price 0.01")
    assert offloaded["options"][0]["rent_usd"] == approx(65536 * 20000 / 1e9 * 0.01)
    assert plan(OWN)["saving_usd"] == approx(9 * 0.002)
    assert plan(f"{OWN} --kv-bytes 100000 --memory 1GB")["break_even_requests"] is None


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "--read-factor"),
        ("--read-factor nan", "--read-factor nan"),
        ("--read-factor 0.1 --hours inf", "--hours inf"),
        ("--read-factor 0.1 --tokens -5", "--tokens -5"),
        ("--read-factor 0.1 --requests 0", "--requests 0"),
        ("--read-factor 0.1 --storage-price 1", "needs --input-price"),
        ("--read-factor 0.1 --kind rented", "needs --storage-price"),
        ("--model gpt-4o", "needs --provider"),
        ("--provider openai", "needs --model"),
        ("--provider opnai --model gpt-4o", "Did you mean 'openai'"),
        ("--provider together --model nothing", "lists no price"),
        ("--provider openai --model gpt-4o --kind rented", "options here are: automatic"),
        ("--provider openai --model gpt-4o --storage-price 1", "rented cache"),
        ("--provider alibaba --model qwen-plus --versus 1h", "automatic, marked 5m"),
        ("--provider vllm", "--gpu-price"),
        ("--gpu-price 2 --prefill-speed 0", "--prefill-speed"),
        ("--gpu-price 2 --prefill-speed 9 --kv-bytes 5", "--memory"),
    ],
)
def test_bad_input_names_its_cause(plan, flags, cause):
    assert cause in plan.refusal(f"break-even {flags}")
