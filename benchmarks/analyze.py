"""Times `warmlane analyze` beside ccusage on made-up Claude Code logs, and compares their totals.

npm install --prefix /some/folder ccusage
python benchmarks/analyze.py --ccusage /some/folder/node_modules/.bin/ccusage [--megabytes 1000]
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import psutil

START, DAYS = 1_772_000_000, 60
MODELS = ("claude-opus-4-6", "claude-sonnet-4-6", "claude-sonnet-4-5-20250929")
WORDS = ["def", "return", "self", "import", '"name"', "value", "=", "(x):", "the", "\n", "\n    ", "→", "if"]
SYSTEM_TOKENS, COMPACT_AT = 14_000, 165_000


class Author:
    """Writes sessions as Claude Code does: a line a content block, and each tool result twice."""

    def __init__(self, root: Path) -> None:
        self.root, self.random = root, random.Random(1)
        self.corpus = " ".join(self.random.choices(WORDS, k=200_000))
        self.size, self.totals = 0, Counter()

    def session(self) -> None:
        name, project = self.id(), f"project{self.random.randrange(12)}"
        folder, at = self.root / f"-home-dev-{project}", START + self.random.uniform(0, DAYS * 86400)
        common = {"cwd": f"/home/dev/{project}", "sessionId": name, "version": "2.1.80", "gitBranch": "main"}
        self.thread(folder / f"{name}.jsonl", common | {"isSidechain": False}, at, 20, 300)
        for _ in range(self.random.randrange(4)):
            agent = self.id()[:8]
            path = folder / name / "subagents" / f"agent-{agent}.jsonl"
            self.thread(path, common | {"isSidechain": True, "agentId": agent}, at + 60, 4, 40)

    def thread(self, path: Path, common: dict, at: float, fewest: int, most: int) -> None:
        draw, lines, cached, tokens = self.random, [], 0, SYSTEM_TOKENS
        model, lifetime = draw.choice(MODELS), draw.choice(("5m", "1h"))

        def line(kind: str, **fields: object) -> None:
            stamp = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            head = {"parentUuid": self.id(), "userType": "external", **common, "type": kind}
            lines.append(msgspec.json.encode(head | fields | {"uuid": self.id(), "timestamp": stamp}))

        for _ in range(draw.randint(fewest, most)):
            pause = draw.uniform(200, 7200) if draw.random() < 0.03 else draw.uniform(2, 40)
            at += pause
            if pause > {"5m": 300, "1h": 3600}[lifetime]:
                cached = 0
            if tokens > COMPACT_AT:
                line("system", subtype="compact_boundary", compactMetadata={"preTokens": tokens})
                line("user", isCompactSummary=True, message={"role": "user", "content": self.text(12_000)})
                cached, tokens = min(cached, SYSTEM_TOKENS), SYSTEM_TOKENS + 4000
            output, written = draw.randint(60, 900), tokens - cached
            usage = {
                "input_tokens": 3,
                "cache_creation_input_tokens": written,
                "cache_read_input_tokens": cached,
                "cache_creation": {
                    f"ephemeral_{ttl}_input_tokens": written * (ttl == lifetime) for ttl in ("5m", "1h")
                },
                "output_tokens": output,
                "service_tier": "standard",
            }
            self.totals.update(requests=1, input=tokens + 3, read=cached, write=written, output=output)
            name, tool = self.id().replace("-", ""), f"toolu_{self.id()[:8]}"
            blocks = [
                {"type": "thinking", "thinking": self.text(500), "signature": name * 20},
                {"type": "text", "text": self.text(200)},
                {"type": "tool_use", "id": tool, "name": "Bash", "input": {"command": self.text(300)}},
            ]
            for block in blocks[draw.randrange(3) :]:
                message = {"model": model, "id": f"msg_{name}", "type": "message", "role": "assistant"}
                message |= {"content": [block], "stop_reason": None, "usage": usage}
                line("assistant", message=message, requestId=f"req_{name}")
            result = self.text(1200)
            content = [{"tool_use_id": tool, "type": "tool_result", "content": result}]
            line("user", message={"role": "user", "content": content}, toolUseResult={"stdout": result})
            cached, tokens = tokens, tokens + output + len(result) // 4
        path.parent.mkdir(parents=True, exist_ok=True)
        self.size += path.write_bytes(b"\n".join(lines) + b"\n")

    def text(self, median: int) -> str:
        start = self.random.randrange(len(self.corpus) // 2)
        return self.corpus[start : start + min(60_000, int(median * self.random.lognormvariate(0, 1.2)))]

    def id(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))


def measure(command: list[str], environment: dict[str, str]) -> tuple[dict, float, float, float]:
    """Its JSON, wall and CPU seconds, and the peak megabytes of it and its children together."""
    with tempfile.TemporaryFile() as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, env=environment, stdout=output)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                tree = (process, *process.children(recursive=True))
                peak = max(peak, sum(each.memory_info().rss for each in tree))
            time.sleep(0.05)
        wall_s, (_, status, used) = time.perf_counter() - started, ended
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        output.seek(0)
        return json.load(output), wall_s, used.ru_utime + used.ru_stime, peak / 1e6


def ours(totals: dict) -> dict[str, int]:
    names = {"input": "input", "read": "cache_read", "write": "cache_write", "output": "output"}
    return {name: totals[f"{field}_tokens"] for name, field in names.items()}


def theirs(totals: dict) -> dict[str, int]:
    read, write = totals["cacheReadTokens"], totals["cacheCreationTokens"]
    tokens = totals["inputTokens"] + read + write
    return {"input": tokens, "read": read, "write": write, "output": totals["outputTokens"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ccusage", required=True, type=Path, help="its executable")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=1, help="of each tool; the fastest counts")
    options = parser.parse_args()
    ccusage = [str(options.ccusage.absolute()), "claude", "daily", "--json", "--offline"]
    tools = {
        "warmlane": ([sys.executable, "-m", "warmlane", "analyze", "--json"], ours, "cost_usd"),
        "ccusage": (ccusage, theirs, "totalCost"),
    }
    with tempfile.TemporaryDirectory() as folder:
        home, author = Path(folder, "home"), Author(Path(folder, "claude", "projects"))
        home.mkdir()
        while author.size < options.megabytes * 1e6:
            author.session()
        print(f"{author.size / 1e6:,.0f} MB, {author.totals.pop('requests'):,} requests")
        node = Path(shutil.which("node") or sys.exit("ccusage needs Node.js")).parent
        environment = {"HOME": str(home), "CLAUDE_CONFIG_DIR": f"{folder}/claude", "PATH": str(node)}
        times = {}
        for name, (command, tokens, cost) in tools.items():
            runs = [measure(command, environment) for _ in range(options.runs)]
            result, wall_s, cpu_s, peak_mb = min(runs, key=lambda run: run[1])
            if (counted := tokens(result["totals"])) != dict(author.totals):
                sys.exit(f"{name} counted {counted}, where {dict(author.totals)} were written")
            times[name] = wall_s, cpu_s
            figures = f"{wall_s:6.2f} s wall {cpu_s:6.2f} s CPU {peak_mb:5.0f} MB peak"
            print(f"{name:9}{figures}  ${result['totals'][cost]:,.2f}")
    wall, cpu = (other / own for own, other in zip(times["warmlane"], times["ccusage"], strict=True))
    print(f"Token totals agree. Warmlane's speed is {wall:.2f} times ccusage's ({cpu:.2f} by CPU time).")


if __name__ == "__main__":
    main()
