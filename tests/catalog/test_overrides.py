import re
import tomllib
from pathlib import Path

import msgspec
import pytest

from warmlane.catalog import Catalog, PriceList, Prices
from warmlane.core.errors import InputError

NOW = 1_798_900_000


def catalog(text):
    return Catalog(tomllib.loads(text))


def test_an_override_beats_built_in_model_rules_and_keeps_the_rest():
    anthropic = catalog("anthropic.cache = { min_tokens = 7, markers.limit = 2 }").provider("anthropic")
    opus = anthropic.contract("claude-opus-4-6", "messages")
    assert (opus.min_tokens, opus.markers.limit, opus.markers.look_back) == (7, 2, 20)
    assert anthropic.url == "https://api.anthropic.com"
    assert Catalog().provider("anthropic").contract("claude-opus-4-6", "messages").min_tokens == 4096


def test_adjusting_markers_leaves_models_without_them_alone():
    openai = catalog("openai.cache.markers.limit = 2").provider("openai")
    assert openai.contract("gpt-6-sol", "chat").markers.limit == 2
    assert openai.contract("gpt-4o", "chat").markers is None


def test_false_removes_a_value():
    custom = catalog("vllm.salt_field = false\nmistral.cache.hint = false")
    assert custom.provider("vllm").endpoint("chat").salt_field is None
    assert custom.provider("mistral").contract("m", "chat").hint is None


def test_a_new_host_with_rules_of_its_own():
    custom = catalog("""
        [acme]
        url = "https://llm.example.com/"
        prices = { input = 1, output = 2 }
        models = [
            { match = "claude-*", use = "anthropic", use_format = "messages", cache.markers.limit = 1 },
            { match = "Big-1.5*", formats = ["chat"], cache.lifetime_s = 5 },
        ]
    """)
    acme = custom.provider("acme")
    assert "acme" in custom.names()
    assert (acme.url, len(acme.formats)) == ("https://llm.example.com", 5)
    assert acme.contract("vendor/big-1-5-turbo", "chat").lifetime_s == 5
    assert acme.contract("big-1.5", "responses").lifetime_s == 600
    assert PriceList(acme).rates("claude-opus-5", "chat", 1, NOW).cache_write == 1.25


@pytest.mark.parametrize(("parent", "model"), [("openai", "gpt-5"), ("alibaba", "qwen3-max")])
def test_like_takes_the_rules_but_not_the_address_or_prices(parent, model):
    acme = catalog(f'acme.like = "{parent}"').provider("acme")
    assert acme.contract(model, "chat") == Catalog().provider(parent).contract(model, "chat")
    assert acme.url is None
    assert PriceList(acme).rates(model, "chat", 1, NOW) is None


def test_a_self_hosted_entry_drops_the_sellers_prices():
    own = catalog("deepseek.self_hosted = true").provider("deepseek")
    assert PriceList(own).rates("deepseek-flash", "chat", 1, NOW) is None


def test_a_new_host_can_name_its_price_source():
    acme = catalog('acme = { like = "openai", price_source = "openai" }').provider("acme")
    assert PriceList(acme).rates("gpt-4o", "chat", 1, NOW).input == 2.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('acme = { like = "vllm", cache.lifetime_s = -1 }', "providers.acme.cache.lifetime_s:"),
        ("vllm.cache.lifetime_s = nan", "providers.vllm.cache.lifetime_s:"),
        ("vllm.cache.lifetme_s = 1", "providers.vllm.cache.lifetme_s: unknown key"),
        ("vllm.colour = 1", "providers.vllm.colour: unknown key"),
        ("vllm = 3", "providers.vllm:"),
        ("vllm.cache = 3", "providers.vllm.cache:"),
        ("vllm.cache.markers = 3", "providers.vllm.cache.markers:"),
        ("vllm.cache.markers.limit = 3", "providers.vllm.cache.markers: Object missing required field"),
        ('vllm.formats = ["chat", "soap"]', "providers.vllm.formats[1]:"),
        ('vllm.usage.reads = "often"', "providers.vllm.usage.reads:"),
        ('vllm.by_format.chat.usage.reads = "often"', "providers.vllm.by_format.chat.usage.reads:"),
        ("vllm.by_format.chat.path = 1", "providers.vllm.by_format.chat.path: unknown key"),
        ("vllm.by_format.soap = {}", "providers.vllm.by_format: Invalid enum value 'soap'"),
        ('vllm.api_path = "v1/"', "providers.vllm: `api_path` must"),
        ('vllm.url = "https://example.com/v1"', "providers.vllm.url: expected an origin"),
        ('vllm.models = [{}, { cache.ping = "loud" }]', "providers.vllm.models[1].cache.ping:"),
        ('vllm.models = [{ use = "antropic" }]', "providers.vllm.models[0].use: unknown provider"),
        ('vllm.models = [{ use_format = "chat" }]', "providers.vllm.models[0].use_format:"),
        ("vllm.prices = [{ input = -1 }]", "providers.vllm.prices[0].input:"),
        ('vllm.price_source = "nobody"', "providers.vllm.price_source:"),
        ('vllm.like = "sglang"', "providers.vllm.like:"),
        ('acme.like = "vlm"', "providers.acme.like: unknown provider 'vlm'. Did you mean 'vllm'?"),
        ("antropic.cache.min_tokens = 1", "Did you mean 'anthropic'?"),
        ('"a/b".like = "vllm"', "providers.a/b: a name is part of a URL"),
    ],
)
def test_mistakes_are_named_at_once(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        catalog(text)


def test_the_manuals_examples_load():
    page = (Path(__file__).parents[2] / "docs" / "providers.md").read_text()
    examples = [tomllib.loads(text) for text in re.findall(r"```toml\n(.*?)```", page, re.DOTALL)]
    assert examples
    for example in examples:
        Catalog(example.get("providers"))
        for upstream in example.get("upstreams", {}).values():
            msgspec.convert(upstream["prices"], Prices)
    assert all(f"| `{name}` |" in page for name in Catalog().names())
