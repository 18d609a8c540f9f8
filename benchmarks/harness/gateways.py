"""Start Warmlane, or one of its peers, in front of the same upstreams."""

import asyncio
import json
import os
import random
import secrets
import tempfile
import time
from collections.abc import Callable
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import client, mock, workload
from benchmarks.harness.formats import Format
from tests.support import processes
from tests.support.processes import HOST, free_port

PEERS = ("smg", "vllm-router", "litellm")
NAMES = ("warmlane", *PEERS)

PROVIDER_MODELS = {"anthropic": "claude-sonnet-4-5", "openai": "gpt-5.5", "gemini": "gemini-2.5-flash"}

# LiteLLM is fastest with models that it knows. By format: the model, its provider, and the base path.
LITELLM_MODELS = {
    "chat": ("gpt-4o", "openai", "/v1"),
    "responses": ("gpt-4o", "openai", "/v1"),
    "completions": ("gpt-3.5-turbo-instruct", "text-completion-openai", "/v1"),
    "messages": ("claude-sonnet-4-5", "anthropic", ""),
    "gemini": ("gemini-2.5-flash", "gemini", "/v1beta"),
}
LITELLM_DOWNLOADS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
OFFLINE = {"HF_HUB_OFFLINE": "1", "LITELLM_TELEMETRY_DISABLED": "true"} | {
    f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_DOWNLOADS
}


@dataclass(frozen=True)
class Gateway:
    url: str
    pid: int
    model: Callable[[Format], str]
    ledger: Path | None = None
    key: str = "unused"


def add_arguments(parser):
    parser.add_argument("--gateways", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument(
        "--peers",
        type=Path,
        default=Path(".cache/peers"),
        metavar="FOLDER",
        help="where `make peers` put their virtual environments (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")


def parse_arguments(parser):
    options = parser.parse_args()
    for name in options.gateways:
        if name in PEERS and not program(name, options.peers).exists():
            parser.error(f"{name} is not in {options.peers}: run `make peers`, or leave it out of --gateways")
    return options


def program(name, folder):
    return folder.absolute() / name / "bin" / name


@contextmanager
def warmlane(urls, provider="vllm", model=None, wrapper=()):
    model = model or PROVIDER_MODELS.get(provider, mock.MODEL)
    with processes.serve(*processes.upstream_flags(provider, urls), wrapper=wrapper) as server:
        yield Gateway(server.url, server.pid, lambda format: model, server.ledger)


def router_flags(urls):
    return ["--prometheus-host", HOST, "--prometheus-port", free_port(), "--worker-urls", *urls]


def litellm_config(urls):
    deployments = [
        {
            "model_name": name,
            "litellm_params": {"model": f"{provider}/{name}", "api_base": url + base, "api_key": "unused"},
        }
        for name, provider, base in dict.fromkeys(LITELLM_MODELS.values())
        for url in urls
    ]
    return json.dumps({"model_list": deployments})


@contextmanager
def peer(name, folder, urls, wrapper=()):
    with tempfile.TemporaryDirectory() as home:
        # A bare environment, so that a peer finds no real key or proxy to use.
        env = {"PATH": os.environ["PATH"], "HOME": home, **OFFLINE}
        health, model, key = "/health", lambda format: mock.MODEL, "unused"
        if name == "smg":
            flags = [
                "launch",
                "--policy",
                "cache_aware",
                "--log-level",
                "warn",
                "--disable-tokenizer-autoload",
            ]
            flags += router_flags(urls)
        elif name == "vllm-router":
            flags = ["--policy", "consistent_hash", "--log-level", "warning", *router_flags(urls)]
        else:
            config = Path(home, "config.yaml")
            config.write_text(litellm_config(urls))
            flags = ["--num_workers", 1, "--config", config]
            key = env["LITELLM_MASTER_KEY"] = f"sk-{secrets.token_hex(32)}"  # it will not start without one
            health, model = "/health/liveliness", lambda format: LITELLM_MODELS[format.name][0]
        port = free_port()
        command = [*wrapper, program(name, folder), *flags, "--host", HOST, "--port", port]
        with processes.running(command, port, health, env=env, cwd=home) as server:
            yield Gateway(server.url, server.pid, model, key=key)


@asynccontextmanager
async def serving(launch, session, format, timeout_s=15):
    """A gateway that has served its first request. Some call themselves healthy before they can."""
    rng = random.Random("first request")
    request = workload.request(
        format, workload.preamble(rng, 100), [next(workload.exchanges(rng, 100, tools=False))]
    )
    with launch as gateway:
        deadline = time.monotonic() + timeout_s
        while True:
            try:
                await client.send(session, gateway, request)
                break
            except client.BadReply:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.01)
        yield gateway
