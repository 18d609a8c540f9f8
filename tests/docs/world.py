"""What the examples take for granted: files, keys, a running gateway, and hosts, all of them ours."""

import json
import lzma
import os
import re
import socket
import sys
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from tests.docs.examples import ROOT
from tests.logs import samples as logs
from tests.replay import samples as traces
from tests.support import processes, servers
from tests.support.background import eventually, fetch, simulated
from tests.support.gateway import CHAT, chat, words
from tests.support.needs import missing
from warmlane import sim
from warmlane.sim import presets

HOST = processes.HOST
GATEWAY = re.compile(r"(?:http://)?(?:127\.0\.0\.1|localhost):8787")
ADDRESS = re.compile(r"([a-z+]+)://([^\s/\"']+)([^\s\"']*)")
SYSTEM_FOLDER = re.compile(r"(?<=[ \"=])/(etc|var|srv|data|tmp)/([\w.-]+/)*")  # its files are looked for here
PLACEHOLDERS = {
    " [--ledger L]": " --ledger ledger.db",
    " [--json]": " --json",
    " [--provider P]": " --provider anthropic",
    " [--model M]": " --model claude-sonnet-4-6",
    " --provider P": " --provider vllm",
    " --model M": " --model m",
    "audit URL": "audit http://host",
}
KEYS = ("DEEPSEEK_API_KEY", "OPENAI_API_KEY", "RESELLER_KEY", "WARMLANE_ADMIN_KEY")
# Under `warmlane run`, in place of each client. It finds the gateway where the client would be told of it.
CLIENTS = ("claude", "codex", "npx", "uvx")
CLIENT = """
import os, re, sys, urllib.request
gateway = re.search(r"http://127.0.0.1:\\d+(?=/)", " ".join([*sys.argv, *os.environ.values()]))[0]
urllib.request.urlopen(gateway + "/healthz")
"""
CONFIG = """
upstreams.gpus = { provider = "vllm", urls = ["http://gpu1", "http://gpu2"] }
models.qwen3-32b.targets = ["gpus"]
"""


class World(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self._stand_ins = folder, {}
        # Nothing is meant to connect to the proxy. It stands between a missed address and the internet.
        self.proxy = self.enter_context(socket.create_server((HOST, 0)))
        proxies = dict.fromkeys(("http_proxy", "https_proxy"), f"http://{HOST}:{self.proxy.getsockname()[1]}")
        self.env = {
            "HOME": str(folder),
            "PATH": os.pathsep.join([str(folder / "bin"), str(Path(sys.executable).parent), os.defpath]),
            "PYTHONPATH": str(ROOT / "src"),
            "no_proxy": HOST,
            **proxies,
            **{name: f"sk-{name.lower()}" for name in KEYS},
        }

    def start(self):
        self._write_files()
        hosts = {"openai": presets.openai_old(), "anthropic": presets.anthropic(), "gemini": presets.gemini()}
        urls = self.enter_context(simulated(*hosts.values()))
        tables = [f'providers.{name}.url = "{url}"' for name, url in zip(hosts, urls, strict=True)]
        (config := self.folder / "running.toml").write_text("\n".join([*tables, self.localised(CONFIG)]))
        ledger = self.folder / ".local/share/warmlane/ledger.db"  # the default one
        ledger.parent.mkdir(parents=True)
        (self.folder / "ledger.db").symlink_to(ledger)
        self.gateway = self.enter_context(processes.serve("--config", config, ledger=ledger, env=self.env))
        for minute in (0, 0, 1):
            body = chat("Why?", system=f"It is 10:0{minute}. {words(3000)}", model="qwen3-32b", stream=True)
            fetch(self.gateway.url + CHAT, body)

        def ids():
            return set(re.findall(r"requests/(\w{16,})", fetch(f"{self.gateway.url}/dashboard/requests")))

        self.request_id = max(eventually(lambda: len(found := ids()) == 3 and found))

    def localised(self, text):
        """With values for its placeholders, and a server of ours at every address."""
        for placeholder, value in PLACEHOLDERS.items():
            text = re.sub(re.escape(placeholder) + r"(?!\w)", value, text)
        text = re.sub(r":///\S*?(?=[\w.-]+(?![^\s\"]))", f":///{self.folder}/", SYSTEM_FOLDER.sub("", text))
        text = ADDRESS.sub(self._stand_in, GATEWAY.sub("GATEWAY_URL", text))
        assert set(re.findall(rf"(?:{HOST}|localhost):\d+", text)) <= set(self._stand_ins.values()), text
        text = re.sub("GATEWAY_URL", lambda _: self.gateway.url, text)
        return re.sub("REQUEST_ID", lambda _: self.request_id, text)

    def _stand_in(self, found):
        scheme, name, path = found.groups()
        scheme = {"https": "http", "valkeys": "valkey", "rediss": "redis"}.get(scheme, scheme)  # no TLS here
        if scheme in ("postgresql", "postgres"):
            url = self._postgres.new_database()
            self._stand_ins[url] = f"{HOST}:{self._postgres.port}"
            return url
        if name not in self._stand_ins:
            self._stand_ins[name] = f"{HOST}:{self._port_for(scheme)}"
        return f"{scheme}://{self._stand_ins[name]}{path}"

    def _port_for(self, scheme):
        if scheme.endswith("http"):
            host = sim.Host(models=("qwen3-32b",), roots=("", "/v1"), splits_by=("cache_salt",), sleeps=False)
            return self.enter_context(simulated(host))[0].rpartition(":")[2]
        if scheme == "tcp":  # a publisher of KV events with nothing to say
            return self.enter_context(socket.create_server((HOST, 0))).getsockname()[1]
        assert scheme in ("valkey", "redis"), f"no server stands in for {scheme}://"
        return self._valkey.port

    @cached_property
    def _valkey(self):
        return self._real(servers.Valkey)

    @cached_property
    def _postgres(self):
        return self._real(servers.Postgres)

    def _real(self, kind):
        if reason := servers.why_unavailable():
            missing(reason)
        return self.enter_context(servers.running(kind))

    def _write_files(self):
        trace = logs.jsonl(traces.chat(conversations=10))
        endpoint = {"tag": "a", "provider_name": "A", "pricing": {"prompt": "1e-6", "completion": "2e-6"}}
        files = {
            "warmlane.toml": self.localised(CONFIG),
            "first.json": json.dumps(logs.body(1)),
            "second.json": json.dumps(logs.body(2)),
            "endpoints.json": json.dumps({"data": {"id": "qwen/qwen3-32b", "endpoints": [endpoint]}}),
            "gpt-oss-120b/config.json": (ROOT / "tests/plan/configs/gpt-oss-120b.json").read_text(),
            "trace.jsonl": trace,
            "sessions.jsonl": logs.jsonl([traces.session(turns=3, gap_s=1200, blocks=20)]),
            "activity.csv": logs.table(logs.activity()),
            "spend-logs/today.jsonl": logs.jsonl([logs.litellm(0, 0, 20_000)]),
            ".claude/projects/app/session.jsonl": logs.jsonl(logs.claude_session()),
            "app.py": CLIENT,
            **{f"bin/{name}": f"#!{sys.executable}{CLIENT}" for name in CLIENTS},
            ".codex/auth.json": json.dumps({"OPENAI_API_KEY": self.env["OPENAI_API_KEY"]}),
        }
        for name, text in files.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o700)
        (self.folder / "trace.jsonl.xz").write_bytes(lzma.compress(trace.encode()))
        (self.folder / ".git").mkdir()  # where `run` stops looking for settings
