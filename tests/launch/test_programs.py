"""Plans for SDK programs, and what all plans share."""

import pytest

from warmlane.core.errors import InputError
from warmlane.launch.wrappers import find_client

POOL = '[upstreams.gpus]\nprovider = "vllm"\nurls = ["http://a.test:8001", "http://b.test:8002"]\n'


def test_with_nothing_set_each_sdk_goes_to_its_maker(machine):
    planned = machine.plan("python", "app.py")
    assert planned.command == ["python", "app.py"]
    assert {name: planned.host_of(url) for name, url in planned.env.items() if name != "HOME"} == {
        "OPENAI_BASE_URL": "https://api.openai.com/v1",
        "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
        "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
    }


@pytest.mark.parametrize(
    "url",
    [
        "https://openrouter.ai/api/v1",
        "https://llm.test/team/v1",
        "http://[::1]:8000/v1",
        "http://openai",
        "https://team.openai.azure.com/openai/v1",
    ],
)
def test_a_base_url_becomes_the_upstream(machine, url):
    planned = machine.plan("app", OPENAI_BASE_URL=url + "/")
    assert planned.host_of(planned.env["OPENAI_BASE_URL"]) == url


def test_a_catalogued_host_keeps_its_contract(machine):
    planned = machine.plan("app", ANTHROPIC_BASE_URL="https://API.deepseek.com:443/anthropic")
    assert planned.env["ANTHROPIC_BASE_URL"].endswith(":1/deepseek/anthropic")


def test_a_host_of_the_users_own_keeps_its_contract(machine):
    toml = '[providers.gpu]\nlike = "vllm"\nurl = "http://gpu.test:8000"'
    planned = machine.plan("app", toml=toml, OPENAI_BASE_URL="http://gpu.test:8000/v1")
    assert planned.env["OPENAI_BASE_URL"].endswith(":1/gpu/v1")


def test_no_default_outranks_a_variable_of_the_same_family(machine):
    planned = machine.plan("app", OPENAI_API_BASE="https://llm.test/v1")
    assert "OPENAI_BASE_URL" not in planned.env
    assert planned.host_of(planned.env["OPENAI_API_BASE"]) == "https://llm.test/v1"


@pytest.mark.parametrize("url", ["llm.test/v1", "https://u:SECRET@llm.test", "https://llm.test?key=SECRET"])
def test_a_bad_url_is_refused_and_not_shown(machine, url):
    with pytest.raises(InputError, match="OPENAI_BASE_URL") as refusal:
        machine.plan("app", OPENAI_BASE_URL=url)
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize(
    ("path", "command"),
    [(".env", "app"), ("src/.env", "python src/app.py"), ("prod.env", "uv run --env-file=prod.env app")],
)
def test_a_dotenv_file_that_names_another_host_is_refused(machine, path, command):
    machine.write("home/project/src/app.py", "")
    machine.write(f"home/project/{path}", '\ufeffexport OPENAI_BASE_URL="https://llm.test/v1" # ours\r\n')
    with pytest.raises(InputError, match="sets OPENAI_BASE_URL"):
        machine.plan(*command.split())
    machine.plan(*command.split(), OPENAI_BASE_URL="https://llm.test/v1")


def test_an_anthropic_profile_with_its_own_host_is_refused(machine):
    machine.write("home/.config/anthropic/configs/default.json", {"base_url": "https://llm.test"})
    with pytest.raises(InputError, match="base_url"):
        machine.plan("app")


def test_vertex_mode_needs_its_host(machine):
    with pytest.raises(InputError, match="GOOGLE_VERTEX_BASE_URL"):
        machine.plan("app", GOOGLE_GENAI_USE_VERTEXAI="True")


@pytest.mark.parametrize(
    ("command", "name", "arguments"),
    [
        ("/opt/bin/codex exec", "codex", ["exec"]),
        ("npx -y @openai/codex@latest exec", "codex", ["exec"]),
        ("npx -p @anthropic-ai/claude-code claude -p", "claude", ["-p"]),
        ("pnpm dlx opencode-ai", "opencode-ai", []),
        ("uvx --python 3.12 --from aider-chat aider a.py", "aider", ["a.py"]),
        ("uv tool run aider-chat==0.86.2", "aider-chat", []),
        ("python3.12 -m aider a.py", "aider", ["a.py"]),
        ("python app.py codex", "app.py", ["codex"]),
        ("npx --version", "", ["--version"]),
    ],
)
def test_a_client_is_found_behind_its_runner(command, name, arguments):
    found, at = find_client(command.split())
    assert (found, command.split()[at:]) == (name, arguments)


def test_env_is_applied_before_planning(machine):
    planned = machine.plan("env", "-u", "GONE", "OPENAI_BASE_URL=https://llm.test/v1", "app", "A=b", GONE="1")
    assert planned.command == ["app", "A=b"]
    assert "GONE" not in planned.env
    assert planned.host_of(planned.env["OPENAI_BASE_URL"]) == "https://llm.test/v1"
    with pytest.raises(InputError, match="env -S"):
        machine.plan("env", "-S", "A=b app")


def test_only_the_gateway_uses_the_proxy_for_models(machine):
    planned = machine.plan("app", HTTPS_PROXY="http://proxy.test", NO_PROXY=".corp")
    assert planned.env["NO_PROXY"] == planned.env["no_proxy"] == ".corp,127.0.0.1"
    assert planned.launch.gateway_env == {"HTTPS_PROXY": "http://proxy.test", "NO_PROXY": ".corp"}


def test_a_base_url_in_the_pool_uses_the_whole_pool(machine):
    planned = machine.plan("app", toml=POOL, OPENAI_BASE_URL="http://b.test:8002/v1")
    assert planned.env["OPENAI_BASE_URL"] == "http://127.0.0.1:1/v1"
    assert planned.host_of(planned.env["ANTHROPIC_BASE_URL"]) == "https://api.anthropic.com"


def test_a_pool_never_gets_a_key_that_is_meant_for_another_host(machine):
    with pytest.raises(InputError, match="none of the configuration's"):
        machine.plan("app", toml=POOL)
    with pytest.raises(InputError, match=r"upstreams\.gpus could be sent the key"):
        machine.plan("app", toml=POOL + '[upstreams.openai]\nprovider = "openai"')


def test_the_gateway_stays_on_loopback(machine):
    server = machine.plan("app", toml='[server]\nhost = "0.0.0.0"\nport = 80').launch.config.server
    assert (server.host, server.port) == ("127.0.0.1", 0)
