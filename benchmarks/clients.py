"""Do real coding agents work through the gateway, and does each session stay on its warm cache?

Each case runs two sessions of one client in turns, resuming each, through `warmlane serve` to two simulated
hosts. Clients get an empty home and environment and a dummy key, in a network namespace with only loopback.
Needs Linux, `unshare`, `ip`, and from npm `@openai/codex`, `opencode-ai` and `@anthropic-ai/claude-code`.
"""

import argparse
import asyncio
import json
import os
import re
import shutil
import socket
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import pairwise, product
from pathlib import Path

from rich.console import Console
from rich.table import Table

from tests.support import processes
from tests.support.gateway import pool
from warmlane.sim import presets, serve_all

KEY = "dummy-key"
GPT, CLAUDE = "gpt-5.5", "claude-sonnet-4-6"
LEDGER = "ledger.db"
TIMEOUT_S = 180

CODEX_QUIET = f"""model = "{GPT}"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features = {{ plugins = false, remote_plugin = false, apps = false, daemon_auto_start = false }}
"""
CODEX_PROVIDER = """model_provider = "gateway"
[model_providers.gateway]
name = "Warmlane"
base_url = "{url}/v1"
env_key = "CODEX_API_KEY"
"""
CODEX_BASE_URL = 'openai_base_url = "{url}/v1"\n'
OPENCODE_OFF = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE")


@dataclass
class Codex:
    settings: str
    name = "codex"
    provider = "openai"
    session_field = "thread_id"

    def prepare(self, home, url):
        (home / ".codex").mkdir(exist_ok=True)
        (home / ".codex/config.toml").write_text(CODEX_QUIET + self.settings.format(url=url))
        return {"CODEX_API_KEY": KEY}

    def arguments(self, session):
        return ["exec", "--json", "--skip-git-repo-check", *(["resume", session] if session else [])]


@dataclass
class Opencode:
    package: str
    provider: str = "openai"
    model: str = GPT
    name = "opencode"
    session_field = "sessionID"

    def prepare(self, home, url):
        options = {"baseURL": f"{url}/v1", "apiKey": KEY}
        entry = {"npm": f"@ai-sdk/{self.package}", "options": options, "models": {self.model: {}}}
        config = {"share": "disabled", "model": f"gateway/{self.model}", "provider": {"gateway": entry}}
        quiet = {f"OPENCODE_DISABLE_{feature}": "1" for feature in OPENCODE_OFF}
        return quiet | {"OPENCODE_CONFIG_CONTENT": json.dumps(config), "npm_config_offline": "true"}

    def arguments(self, session):
        return ["run", "--format", "json", *(["--session", session] if session else [])]


class ClaudeCode:
    name = "claude"
    provider = "anthropic"
    session_field = "session_id"

    def prepare(self, home, url):
        (home / ".claude").mkdir(exist_ok=True)
        settings = {"model": CLAUDE, "env": {"ANTHROPIC_BASE_URL": url}}
        (home / ".claude/settings.json").write_text(json.dumps(settings))
        return {"ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    def arguments(self, session):
        return ["--print", "--output-format", "json", *(["--resume", session] if session else [])]


CASES = {
    "codex-provider": Codex(CODEX_PROVIDER),
    "codex-base-url": Codex(CODEX_BASE_URL),
    "opencode-chat": Opencode("openai-compatible"),
    "opencode-responses": Opencode("openai"),
    "opencode-messages": Opencode("anthropic", "anthropic", CLAUDE),
    "claude-code": ClaudeCode(),
}


async def run(command, home, environment):
    process = await asyncio.create_subprocess_exec(
        *command,
        cwd=home / "project",
        env={"HOME": str(home), "PATH": _path(), **environment},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        out, errors = await asyncio.wait_for(process.communicate(), TIMEOUT_S)
    finally:
        if process.returncode is None:
            process.terminate()
    if process.returncode:
        raise RuntimeError(f"{command} exited with {process.returncode}:\n{(out + errors).decode()[-2000:]}")
    return out.decode()


def _path():
    """npm's launchers need node."""
    return os.pathsep.join([str(Path(shutil.which("node") or "/usr/bin/node").parent), os.defpath])


@contextmanager
def through_serve(client, urls, folder):
    """Yields the base URL to give the client, and what goes before its command."""
    config = folder / "warmlane.toml"
    config.write_text(pool(client.provider, urls, 'api_key_env = "KEY"'))
    with processes.serve(
        "--config", config, ledger=folder / LEDGER, env=os.environ | {"KEY": KEY}
    ) as gateway:
        yield gateway.url, []


@contextmanager
def through_run(client, urls, folder):
    yield urls[0], [*processes.WARMLANE, "run", "--ledger", folder / LEDGER, "--"]


async def measure(client, program, home, turns, through):
    (home / "project").mkdir(parents=True, exist_ok=True)
    claude = client.provider == "anthropic"
    hosts = [presets.anthropic(CLAUDE) if claude else presets.openai_old(GPT) for _ in range(2)]
    sessions, served, waits_s = [None, None], [[], []], []
    async with serve_all(*hosts) as urls:
        with tempfile.TemporaryDirectory() as folder:
            with through(client, urls, Path(folder)) as (url, prefix):
                environment = client.prepare(home, url)
                for turn, i in product(range(turns), range(len(sessions))):
                    prompt = f"Session {i}, turn {turn}. " + f"Consider case {i}.{turn} with care. " * 60
                    started = time.time()
                    command = [*prefix, program, *client.arguments(sessions[i]), prompt]
                    out = await run(command, home, environment)
                    sessions[i] = json.loads(out.splitlines()[0])[client.session_field]
                    # The largest call is the turn itself; the others ask for a title.
                    call, host = max(
                        ((call, host) for host in hosts for call in host.calls if call.at >= started),
                        key=lambda each: each[0].usage.input,
                    )
                    served[i].append((host, call.usage))
                    waits_s.append(call.at - started)
            report = processes.report(Path(folder, LEDGER))
    later = [pair for session in served for pair in pairwise(session)]
    totals = [asdict(host.totals()) for host in hosts]
    return {
        "version": re.search(r"\d[\d.]+", await run([program, "--version"], home, environment))[0],
        "sessions": sessions,
        "later_turns": len(later),
        "stayed": sum(before[0] is after[0] for before, after in later),
        "later_hit_rate": sum(usage.read for _, (_, usage) in later) / sum(u.input for _, (_, u) in later),
        "least_s_to_request": min(waits_s),
        "requests_by_host": [each["requests"] for each in totals],
        "hosts": {name: sum(each[name] for each in totals) for name in totals[0]},
        "ledger": report["totals"],
        "misses": report["misses"],
    }


def agrees(result):
    names = {"requests": "requests", "input": "input_tokens", "read": "cache_read_tokens"}
    return all(result["hosts"][theirs] == result["ledger"][ours] for theirs, ours in names.items())


def show(results):
    table = Table("Case", "Version", "Requests", "Stayed", "Later turns cached", "Ledger", "Losses")
    for name, each in results.items():
        table.add_row(
            name,
            each["version"],
            " + ".join(map(str, each["requests_by_host"])),
            f"{each['stayed']} of {each['later_turns']}",
            f"{each['later_hit_rate']:.1%}",
            "agrees" if agrees(each) else "differs",
            ", ".join(miss["cause"] for miss in each["misses"] if miss["lost_tokens"]) or "none",
        )
    Console(width=120).print(table)


def confine():
    """Start again in a new network namespace, unless loopback is already all there is."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        again = [sys.executable, "-m", "benchmarks.clients", *sys.argv[1:]]
        os.execvp("unshare", ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *again])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, action="append", required=True, help="a folder of clients")
    parser.add_argument("--run", action="store_true", help="use `warmlane run` for each turn, and one host")
    parser.add_argument("--homes", type=Path, help="keep each client's home, with its logs, under this")
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the full results to this file")
    options = parser.parse_args()
    if options.turns < 2:
        parser.error("--turns must be at least 2")
    confine()
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in options.case or CASES:
            client = CASES[name]
            home = (options.homes or Path(folder)).absolute() / client.name
            program = shutil.which(client.name, path=os.pathsep.join(str(b.absolute()) for b in options.bin))
            if program is None:
                parser.error(f"no --bin folder holds {client.name}; install it, or choose with --case")
            through = through_run if options.run else through_serve
            results[name] = asyncio.run(measure(client, program, home, options.turns, through))
            if options.json:
                options.json.write_text(json.dumps(results, indent=2))
    show(results)
    return not all(agrees(each) and each["stayed"] == each["later_turns"] for each in results.values())


if __name__ == "__main__":
    sys.exit(main())
