"""The real command against real engines."""

import json
import subprocess

import pytest

from tests.support import llamacpp, ollama
from tests.support.needs import missing
from tests.support.processes import WARMLANE


def audit(url, *flags):
    command = [*WARMLANE, "audit", url, "--model", llamacpp.MODEL, "--json", *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize(
    ("format", "tokens"), [("chat", 1200), ("completions", 300), ("responses", 300), ("messages", 300)]
)
def test_llamacpp_delivers(format, tokens):
    """The prompts are short, since one core takes seconds over one of the usual length."""
    if reason := llamacpp.why_unavailable():
        missing(reason)
    with llamacpp.replicas(1) as (url,):
        status, found = audit(url, "--provider", "llamacpp", "--format", format, "--tokens", tokens)
    assert (status, found["verdict"], found["basis"]) == (0, "delivered", "count")
    assert found["hit_share"] == 1
    assert found["discount"] is None
    assert abs(found["prompt_tokens"] - tokens) < 0.1 * tokens
    assert found["read_tokens"] >= 0.97 * found["prompt_tokens"]


def test_ollama_caches_without_saying_so_even_when_its_context_is_shorter_than_the_probes():
    if reason := ollama.why_unavailable():
        missing(reason)
    with ollama.server(context=2048) as url:
        status, found = audit(url)
    assert (status, found["verdict"], found["basis"]) == (1, "unreported", "latency")
    assert found["read_tokens"] is None
    assert "cut prompts to 2,048 tokens" in found["notes"][0]
