"""Claude Code takes ANTHROPIC_BASE_URL, but the `env` of its settings outranks the environment."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from warmlane.core.errors import InputError
from warmlane.launch.files import Table, merged, parse_json, read_json, table_at, up_to_repository
from warmlane.launch.lanes import Lanes
from warmlane.launch.proxies import loopback_bypass, proxy_settings
from warmlane.launch.sdk import check_anthropic_profile
from warmlane.launch.start import Changes, Start, is_on

BASE_URL = "ANTHROPIC_BASE_URL"
_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY")
_MANAGED_FOLDERS = ("etc/claude-code", "Library/Application Support/ClaudeCode")
_SECRET = re.compile(r"KEY|TOKEN(?!S)|SECRET|PASSWORD|HEADERS|(?<!NO_)PROXY", re.IGNORECASE)


def plan(start: Start, lanes: Lanes) -> Changes:
    saved, given, managed = _saved(start), _given(start), _managed(start)
    settings = merged(saved, given, managed)
    own_env = _env_of(settings)
    env = {**start.env, **own_env}
    _check_mode(env, managed)
    check_anthropic_profile(start, env, lanes)

    has_key = env.get("ANTHROPIC_API_KEY") or env.get("ANTHROPIC_AUTH_TOKEN") or settings.get("apiKeyHelper")
    url = env.get(BASE_URL) or lanes.own_url("anthropic")
    ours = {BASE_URL: lanes.to(url, BASE_URL, maker="anthropic", login=not has_key)} | loopback_bypass(env)
    # What it would do by itself, did it not take our address for a third party's.
    restored = {"ENABLE_TOOL_SEARCH": "true"}
    if not env.get(BASE_URL):
        restored["CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING"] = "1"
    added = {name: value for name, value in restored.items() if name not in env} | ours
    if not ours.keys() & own_env.keys():
        return Changes(start.arguments, added, own_env)

    # Only the last --settings counts, so ours carries the user's. Any user can read a command line.
    secrets = {name: value for name, value in _env_of(given).items() if _SECRET.search(name)}
    for name in secrets.keys() & _env_of(saved).keys():
        if _env_of(saved)[name] != secrets[name]:
            raise InputError(f"{name} is both in --settings and in a settings file; keep it in one of them")
    public = {name: value for name, value in _env_of(given).items() if name not in secrets}
    inline = json.dumps(given | {"env": public | ours})
    arguments = start.inserting(max(start.values("--settings"), default=0), "--settings", inline)
    return Changes(arguments, secrets | added, own_env)


def _check_mode(env: Mapping[str, str], managed: Table) -> None:
    for name in (f"CLAUDE_CODE_USE_{cloud}" for cloud in _CLOUDS):
        if is_on(env.get(name)):
            raise InputError(f"{name} is set, and in that mode Claude Code ignores {BASE_URL}")
    for name in ("ANTHROPIC_UNIX_SOCKET", "CLAUDE_CODE_CLIENT_CERT"):
        if env.get(name):
            raise InputError(f"{name} is set, and the gateway cannot connect that way")
    if BASE_URL in _env_of(managed):
        raise InputError(f"Claude Code's managed settings fix {BASE_URL}, and nothing overrides them")


def _saved(start: Start) -> Table:
    state = read_json(start.folder("CLAUDE_CONFIG_DIR", start.home) / ".claude.json")
    top = up_to_repository(start.cwd)[-1]
    local = [top, start.cwd] if (top / ".git").exists() else [start.cwd]
    user = _folder(start) / "settings.json"
    paths = {
        "user": [user],
        "project": [start.cwd / ".claude/settings.json"],
        "local": [folder / ".claude/settings.local.json" for folder in local],
    }
    sources = start.value("--setting-sources")
    layers = [{"env": table_at(state, "env")}]
    for path in (path for source in paths if sources is None or source in sources for path in paths[source]):
        layers.append(read_json(path))
        # Claude Code asks before it lets a repository say where the key goes.
        env = _env_of(layers[-1])
        if path != user and (BASE_URL in env or proxy_settings(env)) and not _is_trusted(start, state):
            raise InputError(f"{path} redirects requests; run Claude Code here once, and trust the folder")
    return merged(*layers)


def _is_trusted(start: Start, state: Table) -> bool:
    return bool(start.flag("-p", "--print")) or any(
        table_at(state, "projects", str(folder)).get("hasTrustDialogAccepted")
        for folder in up_to_repository(start.cwd)
    )


def _given(start: Start) -> Table:
    if (value := start.value("--settings")) is None:
        return {}
    if value.lstrip().startswith("{"):
        return parse_json(value, "--settings")
    if not (start.cwd / value).is_file():
        raise InputError(f"--settings: {value} is not a file")
    return read_json(start.cwd / value)


def _managed(start: Start) -> Table:
    paths = [_folder(start) / "remote-settings.json"]
    for folder in (start.root / each for each in _MANAGED_FOLDERS):
        paths += [folder / "managed-settings.json", *sorted(folder.glob("managed-settings.d/*.json"))]
    return merged(*map(read_json, paths))


def _folder(start: Start) -> Path:
    return start.folder("CLAUDE_CONFIG_DIR", start.home / ".claude")


def _env_of(settings: Table) -> dict[str, str]:
    return {name: str(value) for name, value in table_at(settings, "env").items()}
