"""Codex takes a `-c` override of the base URL of whichever provider its configuration selects."""

import json
import tomllib
from typing import Any

from warmlane.core.errors import InputError
from warmlane.launch.files import Table, merged, read_dotenv, read_json, read_toml, table_at
from warmlane.launch.lanes import Lanes
from warmlane.launch.start import Changes, Start

CHATGPT = "https://chatgpt.com/backend-api"
_OVERRIDE = ("-c", "--config")
_NAME_IT = "name the host with -c openai_base_url=URL, or in your provider's base_url"


def plan(start: Start, lanes: Lanes) -> Changes:
    if flag := start.flag("--oss", "--remote", "--cloud"):
        raise InputError(f"with {flag}, Codex does not take its host from a provider's base URL")
    settings = _settings(start)
    provider = str(settings.get("model_provider", "openai"))
    entry = table_at(settings, "model_providers", provider)
    if provider == "openai":
        key, url = "openai_base_url", settings.get("openai_base_url")
    elif (entry.get("base_url") or entry.get("requires_openai_auth")) and not (
        "." in provider or "aws" in entry
    ):
        key, url = f"model_providers.{provider}.base_url", entry.get("base_url")
    else:
        raise InputError(f"Codex's provider `{provider}` has no base_url that `-c` can override")
    url = url or _host_of_login(start, settings, lanes)
    override = f"{key}={json.dumps(lanes.to(url, key, maker='openai', login=str(url).startswith(CHATGPT)))}"
    # Beside the user's last override, since the last wins and each subcommand keeps its own list.
    return Changes(start.inserting(max(start.values(*_OVERRIDE), default=0), "-c", override))


def _settings(start: Start) -> Table:
    """A project's own config.toml is left out: Codex ignores hosts that are named there."""
    folder, system = start.folder("CODEX_HOME", start.home / ".codex"), start.root / "etc/codex"
    managed = read_toml(system / "managed_config.toml")
    if managed.keys() & {"model_provider", "model_providers", "openai_base_url"}:
        raise InputError(f"{system / 'managed_config.toml'} fixes Codex's host, and nothing overrides it")
    user = {} if start.flag("--ignore-user-config") else read_toml(folder / "config.toml")
    saved = merged(read_toml(system / "config.toml"), user)
    given = merged(*map(_parsed_override, start.values(*_OVERRIDE).values()))
    if profile := start.value("-p", "--profile") or merged(saved, given).get("profile"):
        # Before 0.134 a profile was a table of config.toml.
        layer = read_toml(folder / f"{profile}.config.toml") or table_at(saved, "profiles", str(profile))
        saved = merged(saved, layer)
    return merged(saved, given)


def _parsed_override(text: str) -> Table:
    key, _, spelt = text.partition("=")
    value: Any
    try:
        value = tomllib.loads(f"value = {spelt}")["value"]
    except tomllib.TOMLDecodeError:
        value = spelt.strip().strip("\"'")
    for name in reversed(key.strip().split(".")):
        value = {name: value}
    return dict(value)


def _host_of_login(start: Start, settings: Table, lanes: Lanes) -> str:
    """With no base URL, the kind of login decides."""
    folder = start.folder("CODEX_HOME", start.home / ".codex")
    env = {**start.env, **read_dotenv(folder / ".env")}
    key = start.env.get("CODEX_API_KEY")
    if not (key and {"exec", "e"} & set(start.options)):  # only there is that key sure to outrank a login
        if settings.get("cli_auth_credentials_store", "file") != "file":
            raise InputError(f"Codex may keep its login in the keyring, so its kind is unknown; {_NAME_IT}")
        auth = read_json(folder / "auth.json")
        mode = auth.get("auth_mode") or ("chatgpt" if auth and not auth.get("OPENAI_API_KEY") else "apikey")
        if mode != "apikey":
            usual = str(settings.get("chatgpt_base_url", CHATGPT)).rstrip("/") == CHATGPT
            if key or not usual or not str(mode).startswith("chatgpt"):
                raise InputError(f"the backend of this Codex login is unknown; {_NAME_IT}")
            return f"{CHATGPT}/codex"
        key = auth.get("OPENAI_API_KEY") or key or env.get("OPENAI_API_KEY")
    if not key:
        raise InputError("Codex is not logged in, so its host is unknown; run `codex login` first")
    # Only old versions read this variable, so it counts only for the key that was exported with it.
    if (url := env.get("OPENAI_BASE_URL")) and key != env.get("OPENAI_API_KEY"):
        raise InputError(f"OPENAI_BASE_URL is set, but Codex's key may be for another host; {_NAME_IT}")
    return url or lanes.own_url("openai") + "/v1"
