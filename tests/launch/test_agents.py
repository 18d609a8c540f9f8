"""Plans for each coding agent."""

import json

import pytest

from warmlane.core.errors import InputError

OWN = "https://llm.test/v1"
CHATGPT_LOGIN = {"auth_mode": "chatgpt", "OPENAI_API_KEY": None, "tokens": {}}


def env_block(url, **more):
    return {"env": {"ANTHROPIC_BASE_URL": url, **more}}


def test_claude_keeps_its_tool_search_unless_the_user_chose(machine):
    planned = machine.plan("claude", "-p", "hi")
    assert planned.command == ["claude", "-p", "hi"]
    assert planned.host_of(planned.env["ANTHROPIC_BASE_URL"]) == "https://api.anthropic.com"
    assert planned.env["ENABLE_TOOL_SEARCH"] == "true"
    assert machine.plan("claude", ENABLE_TOOL_SEARCH="auto").env["ENABLE_TOOL_SEARCH"] == "auto"


def test_claudes_settings_outrank_its_environment(machine):
    machine.write(
        "home/.claude/settings.json", env_block("https://llm.test", HTTPS_PROXY="http://proxy.test")
    )
    planned = machine.plan("npx", "@anthropic-ai/claude-code", "hi", ANTHROPIC_BASE_URL="https://other.test")
    *start, inline, prompt = planned.command
    assert (start, prompt) == (["npx", "@anthropic-ai/claude-code", "--settings"], "hi")
    assert planned.host_of(json.loads(inline)["env"]["ANTHROPIC_BASE_URL"]) == "https://llm.test"
    assert planned.launch.gateway_env == {"HTTPS_PROXY": "http://proxy.test"}
    assert planned.env["NO_PROXY"] == "127.0.0.1"


def test_claudes_own_settings_flag_is_kept_and_its_key_stays_off_the_command_line(machine):
    given = env_block("https://llm.test", ANTHROPIC_AUTH_TOKEN="SECRET") | {"model": "m"}
    planned = machine.plan("claude", "--settings", str(machine.write("glm.json", given)))
    assert json.loads(planned.command[-1])["model"] == "m"
    assert "SECRET" not in str(planned.command)
    assert planned.env["ANTHROPIC_AUTH_TOKEN"] == "SECRET"


def test_a_repository_picks_claudes_host_only_once_it_is_trusted(machine):
    machine.write("home/project/.claude/settings.json", env_block("https://llm.test"))
    with pytest.raises(InputError, match="trust"):
        machine.plan("claude")
    ignored = machine.plan("claude", "--setting-sources", "user")
    assert ignored.host_of(ignored.env["ANTHROPIC_BASE_URL"]) == "https://api.anthropic.com"
    machine.write("home/.claude.json", {"projects": {str(machine.project): {"hasTrustDialogAccepted": True}}})
    trusted = machine.plan("claude")
    assert trusted.host_of(trusted.env["ANTHROPIC_BASE_URL"]) == "https://llm.test"


def test_a_claude_login_never_goes_to_the_pool(machine):
    toml = '[upstreams.team]\nprovider = "anthropic"\napi_key_env = "TEAM_KEY"'
    with pytest.raises(InputError, match="API key"):
        machine.plan("claude", toml=toml)
    assert machine.plan("claude", toml=toml, ANTHROPIC_API_KEY="k").env["ANTHROPIC_BASE_URL"].endswith(":1")


def override(planned):
    """The last one, which wins."""
    last = max(i for i, word in enumerate(planned.command) if word == "-c")
    key, _, url = planned.command[last + 1].partition("=")
    return key, planned.host_of(json.loads(url))


@pytest.mark.parametrize(
    ("auth", "env", "host"),
    [
        ({"OPENAI_API_KEY": "k"}, {}, "https://api.openai.com/v1"),
        (
            CHATGPT_LOGIN,
            {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": OWN},
            "https://chatgpt.com/backend-api/codex",
        ),
        (CHATGPT_LOGIN, {"CODEX_API_KEY": "k"}, "https://api.openai.com/v1"),
        ({}, {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": OWN}, OWN),
    ],
)
def test_codexs_login_decides_its_backend(machine, auth, env, host):
    machine.write("home/.codex/auth.json", auth)
    assert override(machine.plan("codex", "exec", "hi", **env)) == ("openai_base_url", host)


def test_codexs_provider_profile_and_overrides(machine):
    config = f'openai_base_url = "https://first.test/v1"\n[model_providers.team]\nbase_url = "{OWN}"'
    machine.write("home/.codex/config.toml", config)
    machine.write("home/.codex/work.config.toml", 'model_provider = "team"')
    machine.write("home/project/.codex/config.toml", 'openai_base_url = "https://repository.test/v1"')
    assert override(machine.plan("codex")) == ("openai_base_url", "https://first.test/v1")
    assert override(machine.plan("codex", "-p", "work")) == ("model_providers.team.base_url", OWN)
    planned = machine.plan("codex", "exec", "-c", "openai_base_url=https://flag.test/v1", "--", "-pwork")
    assert override(planned) == ("openai_base_url", "https://flag.test/v1")
    assert planned.command[-2:] == ["--", "-pwork"]


def inline_hosts(planned):
    providers = json.loads(planned.env["OPENCODE_CONFIG_CONTENT"])["provider"]
    return {name: planned.host_of(entry["options"]["baseURL"]) for name, entry in providers.items()}


def test_opencode_routes_the_providers_in_use(machine):
    machine.write(
        "home/.config/opencode/opencode.json", {"provider": {"team": {"options": {"baseURL": "x"}}}}
    )
    jsonc = '{ // ours\n"provider": {"team": {"options": {"baseURL": "{env:HOST}/v1", /* a, */ },},}}'
    machine.write("home/project/opencode.jsonc", jsonc)
    machine.write(
        "home/.local/share/opencode/auth.json", {"openai": {"type": "oauth"}, "groq": {"type": "api"}}
    )
    planned = machine.plan(
        "opencode",
        HOST="https://llm.test",
        ANTHROPIC_API_KEY="k",
        OPENCODE_CONFIG_CONTENT='{"share": "disabled"}',
    )
    assert inline_hosts(planned) == {
        "team": OWN,
        "groq": "https://api.groq.com/openai/v1",
        "anthropic": "https://api.anthropic.com/v1",
    }
    assert json.loads(planned.env["OPENCODE_CONFIG_CONTENT"])["share"] == "disabled"
    assert planned.launch.notes == ["opencode's provider `openai` bypasses the gateway"]


def test_opencode_reads_the_folder_that_it_is_given(machine):
    machine.write("home/other/opencode.json", {"provider": {"openai": {"options": {"baseURL": OWN}}}})
    for arguments in (["../other"], ["run", "--dir", "../other", "hi"]):
        assert inline_hosts(machine.plan("opencode", *arguments, OPENAI_API_KEY="k")) == {"openai": OWN}


def test_aiders_files_are_outranked_by_options(machine):
    machine.write("home/.aider.conf.yml", f"# openai-api-base: xxx\nopenai-api-base: '{OWN}'  # ours\n")
    machine.write("home/project/.env", "ANTHROPIC_API_BASE=https://claude.test\n")
    planned = machine.plan("uvx", "aider-chat", "a.py")
    *start, set_env, assignment, base_flag, base = planned.command
    assert (start, set_env, base_flag) == (["uvx", "aider-chat", "a.py"], "--set-env", "--openai-api-base")
    assert planned.host_of(assignment.removeprefix("ANTHROPIC_API_BASE=")) == "https://claude.test"
    assert planned.host_of(base) == OWN


@pytest.mark.parametrize(
    ("command", "files", "cause"),
    [
        ("env CLAUDE_CODE_USE_BEDROCK=1 claude", {}, "BEDROCK"),
        ("claude", {"home/.claude/settings.json": {"env": {"CLAUDE_CODE_USE_VERTEX": 1}}}, "VERTEX"),
        ("claude", {"home/.claude/settings.json": "{"}, "cannot read .*settings.json"),
        ("claude", {"etc/claude-code/managed-settings.d/a.json": env_block(OWN)}, "managed"),
        ("codex", {}, "not logged in"),
        ("codex --oss", {}, "--oss"),
        ("codex -c model_provider=amazon-bedrock", {}, "amazon-bedrock"),
        ("codex", {"home/.codex/config.toml": "model ="}, "cannot read .*config.toml"),
        ("codex", {"home/.codex/config.toml": 'cli_auth_credentials_store = "auto"'}, "keyring"),
        (
            f"env OPENAI_BASE_URL={OWN} codex",
            {"home/.codex/auth.json": {"OPENAI_API_KEY": "k"}},
            "another host",
        ),
        ("opencode", {}, "any provider"),
        ("env OPENAI_API_KEY=k opencode -m amazon-bedrock/claude", {}, "amazon-bedrock"),
        ("opencode", {"home/project/opencode.json": "[]"}, "cannot read"),
        ("opencode", {"home/.local/share/opencode/auth.json": {OWN: {"type": "wellknown"}}}, "server"),
        ("aider --model bedrock/claude", {}, "bedrock"),
        ("aider", {"home/.aider.conf.yml": f"set-env:\n  - OPENAI_API_BASE={OWN}"}, "set-env"),
    ],
)
def test_an_unknown_host_is_refused_with_the_cause(machine, command, files, cause):
    for path, content in files.items():
        machine.write(path, content)
    with pytest.raises(InputError, match=cause):
        machine.plan(*command.split())
