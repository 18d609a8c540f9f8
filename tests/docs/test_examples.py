"""Runs every example in the README and the manual. One that nothing here knows how to run fails."""

import argparse
import asyncio
import json
import os
import re
import runpy
import select
import shlex
import sqlite3
import tomllib
from contextlib import closing
from unittest.mock import patch

import msgspec
import pytest
import typer
from typer.testing import CliRunner

from tests.docs.examples import EXAMPLES, ROOT, examples_in
from tests.docs.world import HOST, World
from tests.logs.samples import body
from tests.support import processes
from tests.support.background import fetch
from tests.support.deploy_tools import output_of, program
from tests.support.gateway import CHAT, chat
from warmlane.cli import app
from warmlane.config import Config
from warmlane.gateway.server import running


def run_example(example, world):
    assert example.language in LANGUAGES, f"nothing runs a ```{example.language} block; output is ```text"
    LANGUAGES[example.language](example, world)


def shell(example, world):
    printed = " ".join(" ".join(command(line, world) or "" for line in example.commands()).split())
    for line in example.output():
        assert line in printed


def command(line, world):
    words = shlex.split(line)
    words = words[next(n for n, word in enumerate(words) if not re.match(r"\w+=", word)) :]
    name = os.path.basename(words[0])
    assert name in RUN or name in NOT_RUN, f"nothing runs `{line}`"
    if name in RUN:
        return RUN[name](world.localised(line), words[1:], world)
    return NOT_RUN[name](line, words[1:], world)


def subcommand_and_rest(words):
    target = typer.main.get_command(app)
    while words and words[0] in getattr(target, "commands", ()):
        target, words = target.commands[words[0]], words[1:]
    return target, words


def fragment(example, _):
    target, words = subcommand_and_rest(example.text.partition(" -- ")[0].split())
    known = {flag for each in target.params for flag in (*each.opts, *each.secondary_opts)}
    assert {word for word in words if word.startswith("--")} <= known


def warmlane(line, words, world):
    target, words = subcommand_and_rest(words)
    if not words and (target.name in ("doctor", "plan") or any(each.required for each in target.params)):
        line += " --help"  # the text only names the command
    elif target.name == "serve" or "--dashboard" in words:
        return server(line + f" --host {HOST}" * (target.name == "serve"))
    if target.name == "run" or not line.startswith("warmlane") or re.search(r"[$|>]", line):
        return bash(line)
    result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)  # quicker than a process
    assert result.exit_code == 0, f"{line}:\n{result.output}"
    return result.stdout


def server(line):
    port = processes.free_port()
    with processes.running(["bash", "-uc", f"{line} --port {port}"], port, "/readyz") as started:
        if "--upstream" in line:
            fetch(started.url + CHAT, chat(model="qwen3-32b"))
        assert not re.search(r"^warmlane_(state|ledger)_up\S* 0", fetch(f"{started.url}/metrics"), re.M)


def bash(line, *_):
    return output_of("bash", "-uo", "pipefail", "-c", line)


def curl(line, *_):
    return bash(line.replace("curl ", "curl --fail-with-body ", 1))


def export(line, _, world):
    for name in re.findall(r" (\w+)=", line):
        os.environ[name] = bash(f"{line}; printenv {name}").strip()
    base_urls_lead_to_a_host(line, world)


def base_urls_lead_to_a_host(text, world):
    for url in re.findall(rf"{world.gateway.url}[\w/]*", text):
        version = "" if url.endswith("/v1") else "/v1beta" if "gemini" in url else "/v1"
        headers = {"x-api-key": "k", "x-goog-api-key": "k", "anthropic-version": "2023-06-01"}
        assert "model" in fetch(f"{url}{version}/models", key="k", headers=headers)


def client(line, _, world):
    line = world.localised(line)
    assert world.gateway.url in line
    base_urls_lead_to_a_host(line, world)


class Parsed(BaseException):
    pass


def benchmark(_, words, __):
    """Stops it as soon as its own parser has taken the flags."""
    module, *flags = (
        words[1:] if words[0] == "-m" else [words[0].removesuffix(".py").replace("/", "."), *words[1:]]
    )
    path = ROOT / module.replace(".", "/")
    path = path / "__main__.py" if path.is_dir() else path.with_suffix(".py")
    if "parse_args" not in path.read_text():
        assert not flags
        return
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser):
        parse(parser, flags)
        raise Parsed

    with patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop), pytest.raises(Parsed):
        runpy.run_path(str(path), run_name="__main__")


def make(_, words, __):
    output_of("make", "--dry-run", "--directory", ROOT, *words)


def part_of_the_suite(_, words, __):
    [path] = [ROOT / word for word in words if word.startswith("tests")]
    assert path.exists()
    assert "-k" not in words or words[words.index("-k") + 1] in path.read_text()


def pip(line, *_):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {name for names in re.findall(r"\[(.*?)]", line) for name in names.split(",")} <= extras.keys()


def docker(_, words, __):
    if words[0] == "compose":
        assert f"compose {words[1]}" in output_of(program("docker-compose"), *words[1:], "--help")


def engine(_, words, __):
    assert json.loads(words[-1])


def toml(example, world):
    tables = tomllib.loads(text := world.localised(example.text))
    if tables.keys() & {"openai_base_url", "model_providers"}:  # Codex's own
        return client(example.text, None, world)
    for name in re.findall(r'_env = "(\w+)"', text):
        os.environ.setdefault(name, world.localised("http://hook") if "HOOK" in name else f"sk-{name}")
    # A fragment may build on the `gpus` of another example.
    gpus = tomllib.loads(world.localised('provider = "vllm"\nurls = ["http://10.0.0.1:8000"]'))
    upstreams = tables.setdefault("upstreams", {})
    if "provider" not in upstreams.setdefault("gpus", {}):
        upstreams["gpus"] |= gpus
    for upstream in upstreams.values():
        if not upstream.keys() & {"url", "urls"}:
            upstream["url"] = world.localised("http://provider")
    settings = msgspec.convert(tables, Config)
    own = msgspec.structs.replace(settings.server, host=HOST, port=0, unready_s=0)

    async def start():
        async with running(msgspec.structs.replace(settings, server=own)) as gateway:
            await asyncio.to_thread(fetch, f"{gateway.url}/readyz")

    return asyncio.run(start())


def opencode_settings(example, world):
    assert "provider" in json.loads(example.text), "nothing loads this JSON"
    client(example.text, None, world)


def python(example, world):
    names = {"build_request": lambda turn: body(turn)}
    exec(world.localised(example.text), names)
    for name in [name for name in names if name.startswith("test_")]:
        names[name]()


def sql(example, _):
    with closing(sqlite3.connect("file:ledger.db?mode=ro", uri=True)) as ledger:
        assert ledger.execute(example.text).fetchall()


def output(example, _):
    assert not re.search(r"^(\$ |warmlane [a-z]+ -)", example.text, re.M), (
        "a command belongs in a ```sh block"
    )


LANGUAGES = {"sh": shell, "console": shell, "inline": shell, "fragment": fragment, "text": output}
LANGUAGES |= {"toml": toml, "json": opencode_settings, "python": python, "sql": sql}
RUN = {"warmlane": warmlane, "curl": curl, "export": export}
# Each of these is only checked, for the reason beside it.
NOT_RUN = {
    "python": benchmark,  # takes minutes; its own parser checks the flags
    "make": make,  # installs, or runs this suite; a dry run checks the target
    "pytest": part_of_the_suite,  # the tests must exist
    "pip": pip,  # is run by tests/install; the extras must exist
    "docker": docker,  # needs an engine; Compose checks its own flags, and tests/deploy runs the files
    "claude": client,  # third-party; the base URL must lead to a host
    "aider": client,  # likewise
    "vllm": engine,  # needs a model; the setting must be JSON
    "npm": lambda *_: None,  # only fetches third-party programs
}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with World(tmp_path_factory.mktemp("docs")) as world:
        world.start()
        yield world


@pytest.fixture
def world(started, monkeypatch):
    monkeypatch.chdir(started.folder)
    with patch.dict(os.environ, started.env | {"CI": os.environ.get("CI", "")}, clear=True):
        yield started
    if select.select([started.proxy], [], [], 0)[0]:
        started.proxy.accept()[0].close()
        pytest.fail("the example tried to reach a host that the test did not start")


def test_no_address_in_an_example_is_left_as_it_was(world):
    text = "a=https://example.com/v1 'tcp://10.0.0.1:5557' sqlite:////var/lib/state.db -c /etc/x/w.toml"
    places = rf"a=http://{HOST}:\d+/v1 'tcp://{HOST}:\d+' sqlite:///{world.folder}/state.db -c w.toml"
    assert re.fullmatch(places, world.localised(text))
    with pytest.raises(AssertionError):
        world.localised("curl localhost:1/metrics")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.place)
def test_example(example, world):
    run_example(example, world)


@pytest.mark.parametrize(
    "page",
    [
        "```ruby\nputs 1\n```",
        "```\nwarmlane demo\n```",
        "```text\n$ warmlane demo\n```",
        "```sh\nfrobnicate --now\n```",
        "Run `warmlane report --no-such-flag`.",
        "Run `warmlane no-such-command`.",
        "Run `python -m benchmarks.causes --no-such-flag`.",
        "See `report --no-such-flag`.",
        "Run `make no-such-target`.",
        "```console\n$ warmlane plan break-even --read-factor 0.1\nIt saves 100%.\n```",
        "```toml\n[server]\nno_such_key = 1\n```",
        "```sql\nSELECT no_such_column FROM attempts\n```",
        "```sh\nexport OPENAI_BASE_URL=http://127.0.0.1:8787/openai/v9\n```",
    ],
)
def test_a_wrong_or_unknown_example_fails(page, world):
    [example] = examples_in("page.md", page)
    with pytest.raises((AssertionError, SystemExit, msgspec.ValidationError, sqlite3.OperationalError)):
        run_example(example, world)
