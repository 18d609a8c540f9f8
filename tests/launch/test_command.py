"""`warmlane run` as a process, around real SDK programs and stand-ins for agents."""

import asyncio
import json
import os
import signal
import sys
from asyncio.subprocess import PIPE

import pytest

from tests.support.gateway import hang_up
from tests.support.processes import WARMLANE, report
from warmlane.sim import presets

SDKS = """
import anthropic, openai
from google import genai
text, google = "word " * 6000, genai.Client()
for _ in range(2):
    messages = [{"role": "user", "content": text}]
    openai.OpenAI().chat.completions.create(model="gpt-5", messages=messages)
    marked = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]
    anthropic.Anthropic().messages.create(
        model="claude-sonnet-4-6", max_tokens=9, system=marked, messages=[{"role": "user", "content": "hi"}]
    )
    google.models.generate_content(model="gemini-2.5-flash", contents=text)
print("done")
"""
POST = """
import os, sys, urllib.request as http
def post(base):
    body = b'{"model": "m", "messages": [{"role": "user", "content": "hi"}]}'
    try:
        http.urlopen(http.Request(base + "/chat/completions", body, {"Content-Type": "application/json"}))
    except OSError:
        pass
"""
# Counts interrupts until it is told to stop, then exits with the count.
COUNTER = """
import os, signal, sys
watched = {signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
print(os.isatty(0), flush=True)
count = 0
while signal.sigwait(watched) == signal.SIGINT:
    count += 1
    print("interrupted", flush=True)
sys.exit(count)
"""
ON_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY); os.execv(sys.argv[1], sys.argv[1:])"
)


@pytest.fixture
async def start(machine):
    started = []

    async def start(*arguments, stdin=PIPE, before=(), **env):
        process = await asyncio.create_subprocess_exec(
            *(*before, *WARMLANE, "run", "--ledger", machine.root / "ledger.db", *arguments),
            cwd=machine.project,
            env={"HOME": str(machine.home), "PATH": os.defpath, **env},
            stdin=stdin,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


def python(code):
    return "--", sys.executable, "-c", code


async def test_each_sdk_reaches_its_own_host_with_its_own_key(start, serve, scripted):
    hosts = presets.openai_old(api_key="o"), presets.anthropic(api_key="a"), presets.gemini(api_key="g")
    urls = await serve(*hosts)
    proxy = await scripted()
    process = await start(
        "--json",
        *python(SDKS),
        OPENAI_BASE_URL=f"{urls[0]}/v1",
        ANTHROPIC_BASE_URL=urls[1],
        GOOGLE_GEMINI_BASE_URL=urls[2],
        OPENAI_API_KEY="o",
        ANTHROPIC_API_KEY="a",
        GEMINI_API_KEY="g",
        HTTP_PROXY=proxy.url,
        NO_PROXY=",".join(url.removeprefix("http://") for url in urls),
    )
    out, errors = await process.communicate()
    assert (process.returncode, out, proxy.seen) == (0, b"done\n", []), errors
    totals = json.loads(errors)["totals"]
    assert [host.totals().requests for host in hosts] == [2, 2, 2]
    assert totals["cache_read_tokens"] == sum(host.totals().read for host in hosts) > 0
    assert totals["cost_usd"] == pytest.approx(sum(host.totals().cost_usd for host in hosts))


async def test_runs_that_share_a_ledger_report_only_their_own_rows(start, scripted, machine):
    host = await scripted()
    code = POST + "post(os.environ['OPENAI_BASE_URL']); print(flush=True); sys.stdin.read()"
    first = await start("--json", *python(code), OPENAI_BASE_URL=host.url)
    await first.stdout.readline()
    second = await start("--json", *python(code), OPENAI_BASE_URL=host.url)
    for process in (second, first):
        assert json.loads((await process.communicate(b""))[1])["totals"]["requests"] == 1
    assert report(machine.root / "ledger.db")["totals"]["requests"] == 2


async def test_an_agent_is_redirected_and_no_file_or_screen_of_its_is_touched(start, scripted, machine):
    host = await scripted(hang_up)
    config = machine.write("home/.codex/config.toml", f'openai_base_url = "{host.url}/team/v1"')
    code = (
        "for _ in 'ab': post(sys.argv[2].split('\"')[1])\nprint('last words', file=sys.stderr); sys.exit(7)"
    )
    codex = machine.write("bin/codex", f"#!{sys.executable}{POST}{code}")
    codex.chmod(0o755)
    process = await start(codex, "exec", "--json")
    out, errors = await process.communicate()
    assert (process.returncode, out) == (7, b"")
    assert errors.startswith(b"last words\n") and b"Net savings" in errors
    assert {request.path for request in host.seen} == {"/team/v1/chat/completions"}
    assert [path for path in machine.home.rglob("*") if path.is_file()] == [config]
    assert config.read_text() == f'openai_base_url = "{host.url}/team/v1"'


@pytest.mark.parametrize("on_terminal", [False, True])
async def test_the_client_gets_each_signal_once(start, on_terminal):
    keyboard, terminal = os.openpty()
    where = {"stdin": terminal, "before": (sys.executable, "-c", ON_TERMINAL)} if on_terminal else {}
    process = await start(*python(COUNTER), **where)
    assert await process.stdout.readline() == f"{on_terminal}\n".encode()
    if on_terminal:
        os.write(keyboard, b"\x03")
    else:
        process.send_signal(signal.SIGINT)
    await process.stdout.readline()
    process.terminate()
    await process.communicate()
    os.close(keyboard)
    os.close(terminal)
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["sh", "-c", "kill -KILL $$"], 137, "no model request"),
        (["no-such-client"], 127, "cannot run no-such-client"),
        (["env", "CLAUDE_CODE_USE_BEDROCK=1", "./claude"], 2, "CLAUDE_CODE_USE_BEDROCK"),
    ],
)
async def test_failures_have_a_shells_exit_status(start, command, status, message):
    process = await start("--", *command)
    errors = (await process.communicate())[1].decode()
    assert process.returncode == status
    assert message in errors and errors.count("\n") == 1
