"""Times every command as a process, on a small input and on one ten times as large.

Its hosts are simulated, run in this process, and answer at once. So the CPU time is the command's alone.
"""

import argparse
import json
import os
import resource
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import typer

from benchmarks.analyze import Author
from benchmarks.ledger import fill_in_sql
from tests.logs.samples import body
from tests.replay import samples as traces
from tests.support import processes
from tests.support.background import simulated
from warmlane.cli import app
from warmlane.sim import presets

HELP_TARGET_S = 0.3
MODEL_CONFIG = Path(__file__).parents[1] / "tests/plan/configs/gpt-oss-120b.json"
CLAUDE = ["--provider", "anthropic", "--model", "claude-sonnet-4-6"]


class Inputs(ExitStack):
    """Each method gives the arguments for an input of that size."""

    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)

    def ledger(self, rows):
        if not (path := self.folder / f"{rows}.db").exists():
            fill_in_sql(path, rows, 30 * 86400)
        return ["--ledger", path]

    def logs(self, megabytes):
        author = Author(self.folder / f"logs-{megabytes}")
        while author.size < megabytes * 1e6:
            author.session()
        return [author.root]

    def bodies(self, count):
        """The turns of one conversation, so their bytes grow with the square of the count."""
        paths = [self.folder / f"turn-{turn}.json" for turn in range(1, count + 1)]
        for turn, path in enumerate(paths, 1):
            path.write_text(json.dumps(body(turn)))
        return paths

    def trace(self, requests):
        lines = traces.chat(conversations=50, turns=5)
        laps = [
            line
            | {
                "timestamp": line["timestamp"] + lap * 1e5,
                "hash_ids": [n + lap * 10**6 for n in line["hash_ids"]],
            }
            for lap in range(requests // len(lines))
            for line in lines
        ]
        return [
            traces.write(self.folder / f"{requests}.jsonl", sorted(laps, key=lambda each: each["timestamp"]))
        ]

    def engines(self, count):
        return self.enter_context(simulated(*(presets.vllm(sleeps=False) for _ in range(count))))

    def upstreams(self, count):
        return processes.upstream_flags("vllm", self.engines(count))


def cases(inputs):
    """The command, what grows, its small size, and the arguments for a size."""
    return [
        ("serve", "upstreams", 8, inputs.upstreams),
        ("demo", None, None, lambda _: []),
        ("run", "ledger rows", 20_000, lambda n: [*inputs.ledger(n), "--", "true"]),
        ("report", "ledger rows", 20_000, inputs.ledger),
        ("explain", "ledger rows", 20_000, lambda n: [f"request{10**16}", *inputs.ledger(n)]),
        ("rentals", "ledger rows", 20_000, inputs.ledger),
        ("analyze", "MB of logs", 10, inputs.logs),
        ("lint", "turns", 10, inputs.bodies),
        ("audit", "tokens", 4700, lambda n: [*inputs.engines(1), "--model", "sim", "--tokens", n]),
        ("doctor", "upstreams", 8, inputs.upstreams),
        ("replay", "requests, on a fleet", 1000, inputs.trace),
        ("replay", "requests, for a bill", 1000, lambda n: [*inputs.trace(n), *CLAUDE]),
        ("plan break-even", "requests", 10_000, lambda n: [*CLAUDE, "--hours", 24, "--requests", n]),
        ("plan hosts", "turns", 100, lambda n: ["gpt-oss-120b", "--turns", n]),
        ("plan kv", "tokens", 32_768, lambda n: [MODEL_CONFIG, "--tokens", n]),
    ]


def once(words, env):
    """Wall and CPU seconds. `serve` is stopped as soon as it answers."""
    wall, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    if words[0] == "serve" and "--help" not in words:
        with processes.serve(*words[1:], env=env):
            pass
    else:
        done = subprocess.run(
            [*processes.WARMLANE, *map(str, words)], env=env, capture_output=True, text=True
        )
        if done.returncode:
            raise SystemExit(f"`warmlane {words[0]}` failed:\n{done.stdout[-1000:]}{done.stderr}")
    return time.perf_counter() - wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="COMMAND", help="such as report, plan or help")
    parser.add_argument("--runs", type=int, default=3, help="the least time of so many counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Inputs(folder) as inputs:
        # Bytecode is kept from run to run, as in an installed package.
        env = {"HOME": folder, "PATH": os.defpath, "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}

        def best(*words):
            return [min(each) for each in zip(*(once(words, env) for _ in range(options.runs)), strict=True)]

        print("| Command | Input | Wall s | CPU s | Tenfold: wall s | CPU s |\n|---|---|--:|--:|--:|--:|")
        for command, unit, size, arguments in cases(inputs):
            if not options.only or command.split()[0] in options.only:
                times = [best(*command.split(), *arguments(n)) for n in ([size, 10 * size] if size else [0])]
                cells = [f"{seconds:.2f}" for pair in times for seconds in pair] + [""] * 2 * (not size)
                print(
                    "|",
                    " | ".join([f"`{command}`", f"{size:,} {unit}" if size else "", *cells]),
                    "|",
                    flush=True,
                )
        if not options.only or "help" in options.only:
            commands = typer.main.get_command(app).commands
            pages = [
                [],
                *([name] for name in commands),
                *(["plan", name] for name in commands["plan"].commands),
            ]
            wall_s, cpu_s = (
                max(each) for each in zip(*(best(*page, "--help") for page in pages), strict=True)
            )
            print(f"| `--help` | The slowest of {len(pages)} pages | {wall_s:.2f} | {cpu_s:.2f} | | |")
            if wall_s > HELP_TARGET_S:
                raise SystemExit(f"--help missed its target of {HELP_TARGET_S} s")


if __name__ == "__main__":
    main()
