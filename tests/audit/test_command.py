"""The command, and what it makes of a URL."""

import asyncio
import json
import socket
from contextlib import closing

import pytest
from typer.testing import CliRunner

from tests.audit.hosts import CATALOG
from tests.support.gateway import answer
from warmlane.audit.subject import subject_of
from warmlane.cli import app
from warmlane.ledger import Ledger
from warmlane.ledger.seeds import load_seeds
from warmlane.sim import Host, presets, serve
from warmlane.wire import probes

KEY = "sk-test-0123456789abcdef"


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for name in ("MY_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GROQ_API_KEY"):
        monkeypatch.setenv(name, KEY)


async def audit(url, *flags, model="sim"):
    done = await asyncio.to_thread(
        CliRunner().invoke, app, ["audit", url, "--model", model, *map(str, flags)]
    )
    assert done.exception is None or isinstance(done.exception, SystemExit)
    assert KEY[-8:] not in done.output
    return done


async def test_it_prints_advertised_beside_delivered():
    async with serve(presets.anthropic(api_key=KEY)) as url:
        done = await audit(url, "--provider=anthropic", "--api-key-env=MY_KEY", model="claude-haiku-4-5")
    assert done.exit_code == 0
    assert "Caps: $0.5" in done.stderr
    assert "Billing is unverified" in done.stdout
    (discount,) = (line.split() for line in done.stdout.splitlines() if "Discount" in line)
    assert (discount[1], discount[3]) == ("92%", "computed")


async def test_findings_are_saved_for_routing(tmp_path):
    async with serve(presets.reseller(discounts=False)) as url:
        done = await audit(f"{url}/v1", "--json", "--save", "--ledger", tmp_path / "ledger.db")
    found = json.loads(done.stdout)
    assert (done.exit_code, found["verdict"], found["hit_share"]) == (1, "not_discounted", 1)
    with closing(Ledger(str(tmp_path / "ledger.db"))) as ledger:
        (seed,) = load_seeds(ledger)
    assert (seed.origin, seed.model, seed.host, seed.probes) == (url, "sim", None, found["warm_probes"])
    assert seed.discount == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("handler", "advice"),
    [
        (answer({"error": {"message": f"Incorrect key: {KEY}"}}, 401), "Check the key"),
        (answer({"error": f"Bad key sk-***{KEY[-8:]}"}, 400), "Bad key [key]"),
        (answer({"error": {"message": "No such model"}}, 404), "(No such model). Check the URL, --model"),
        (answer(b"", 307, {"Location": "/elsewhere"}), "Redirects are not followed"),
        (answer(b"<html>Welcome</html>"), "not a chat reply"),
    ],
)
async def test_a_refusal_is_explained_without_the_key(scripted, handler, advice):
    host = await scripted(handler)
    done = await audit(host.url, "--api-key-env", "MY_KEY", "--json")
    assert (done.exit_code, json.loads(done.stdout)["verdict"], len(host.seen)) == (1, "inconclusive", 1)
    assert advice in done.stderr


async def test_an_address_where_nothing_listens():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        done = await audit(f"http://127.0.0.1:{held.getsockname()[1]}")
    assert done.exit_code == 1
    assert "could not be reached. Check the URL." in done.stderr


@pytest.mark.parametrize(
    ("suffix", "flags", "complaint"),
    [
        (f"?key={KEY}", [], "no credential"),
        ("", ["--api-key-env", KEY], "not the key"),
        ("", ["--api-key-env", "NO_SUCH_KEY"], "NO_SUCH_KEY is not set"),
        ("", ["--api-key-env", "MY_KEY", "--other-key-env", "OPENAI_API_KEY"], "same key"),
        ("", ["--provider", "opnai"], "Did you mean 'openai'"),
        ("", ["--provider", "mistral", "--format", "gemini"], "does not speak gemini"),
        ("", ["--each-host"], "needs a router"),
        ("", ["--max-usd", "nan"], "--max-usd"),
    ],
)
async def test_bad_usage_sends_nothing(suffix, flags, complaint):
    async with serve(host := Host()) as url:
        done = await audit(url + suffix, *flags)
    assert (done.exit_code, host.calls) == (2, [])
    assert complaint in done.stderr


@pytest.mark.parametrize(
    ("url", "provider", "address"),
    [
        ("https://api.openai.com", "openai", "/v1/chat/completions"),
        ("https://api.openai.com:443/v1/responses", "openai", "/v1/responses"),
        ("https://api.anthropic.com/", "anthropic", "/v1/messages"),
        ("https://api.groq.com", "groq", "/openai/v1/chat/completions"),
        (
            "https://generativelanguage.googleapis.com",
            "gemini",
            "/v1beta/models/m:streamGenerateContent?alt=sse",
        ),
        (
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "gemini",
            "/v1beta/openai/chat/completions",
        ),
    ],
)
def test_a_catalogue_origin_names_its_provider_and_key(url, provider, address):
    subject = subject_of(url, "m", CATALOG)
    assert (subject.provider.name, subject.key) == (provider, KEY)
    assert subject.url(probes.path(subject.style)) == subject.origin + address


@pytest.mark.parametrize(
    "url", ["https://api.openai.com.example", "http://api.openai.com", "https://api.openai.com:8443"]
)
def test_a_key_is_not_picked_up_for_another_origin(url):
    assert subject_of(url, "m", CATALOG, provider_name="openai").key is None
