"""opencode takes inline configuration from its environment, over that of its files."""

import json
import re
from pathlib import Path

from warmlane.core.errors import InputError
from warmlane.launch.files import (
    Table,
    merged,
    parse_json,
    parse_jsonc,
    read_json,
    read_text,
    table_at,
    up_to_repository,
)
from warmlane.launch.lanes import Lanes
from warmlane.launch.sdk import Family
from warmlane.launch.start import Changes, Start, is_on

INLINE = "OPENCODE_CONFIG_CONTENT"
_FILES = ("opencode.json", "opencode.jsonc")
_GOOGLE_KEYS = ("GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY")
# Its built-in providers whose host is the same for everyone, and the variables that switch each on.
_BUILT_IN = {
    "anthropic": (Family(("ANTHROPIC_BASE_URL",), "anthropic", "/v1", "anthropic"), ("ANTHROPIC_API_KEY",)),
    "openai": (Family(("OPENAI_BASE_URL",), "openai", "/v1", "openai"), ("OPENAI_API_KEY",)),
    "google": (Family((), "gemini", "/v1beta", "google"), _GOOGLE_KEYS),
    "openrouter": (Family((), "openrouter", "/api/v1"), ("OPENROUTER_API_KEY",)),
    "deepseek": (Family((), "deepseek"), ("DEEPSEEK_API_KEY",)),
    "groq": (Family((), "groq", "/openai/v1"), ("GROQ_API_KEY",)),
    "xai": (Family((), "xai", "/v1"), ("XAI_API_KEY",)),
    "mistral": (Family((), "mistral", "/v1"), ("MISTRAL_API_KEY",)),
    "moonshotai": (Family((), "moonshot", "/v1"), ("MOONSHOT_API_KEY",)),
    "fireworks-ai": (Family((), "fireworks", "/inference/v1"), ("FIREWORKS_API_KEY",)),
    "zai": (Family((), "zai", "/api/paas/v4"), ("ZHIPU_API_KEY",)),
}
_MAKERS = {"@ai-sdk/anthropic": "anthropic", "@ai-sdk/openai": "openai", "@ai-sdk/google": "google"}


def plan(start: Start, lanes: Lanes) -> Changes:
    if start.flag("--attach") or "attach" in start.arguments[:1]:
        raise InputError("an attached opencode makes no model calls; run its server this way instead")
    inline = parse_jsonc(start.env.get(INLINE, ""), INLINE)
    settings = merged(*(parse_jsonc(read_text(path), path) for path in _config_files(start)), inline)
    logins = _logins(start)
    if "providers" in settings:
        raise InputError("opencode's `providers` key is not supported; name the hosts under `provider`")
    if any(table_at(logins, name).get("type") == "wellknown" for name in logins):
        raise InputError("opencode fetches its configuration from a server, so its hosts are unknown")

    keyed = [name for name, (_, keys) in _BUILT_IN.items() if any(map(start.env.get, keys))]
    in_use = dict.fromkeys([*table_at(settings, "provider"), *logins, *keyed])
    routed = {}
    for name in in_use:
        # A subscription's plugin picks the backend by itself.
        if table_at(logins, name).get("type") != "oauth" and (
            url := _lane(name, table_at(settings, "provider", name), start, lanes)
        ):
            routed[name] = {"options": {"baseURL": url}}

    model = _expanded(str(start.value("-m", "--model") or settings.get("model", "")), start)
    if not routed or (model and model.partition("/")[0] not in routed):
        which = f"opencode's provider `{model.partition('/')[0]}`" if model else "any provider of opencode"
        raise InputError(f"the host of {which} is unknown; it needs an API key, and perhaps options.baseURL")
    notes = [f"opencode's provider `{name}` bypasses the gateway" for name in in_use if name not in routed]
    return Changes(start.arguments, {INLINE: json.dumps(merged(inline, {"provider": routed}))}, notes=notes)


def _lane(name: str, entry: Table, start: Start, lanes: Lanes) -> str | None:
    if re.search("bedrock|vertex|azure", f"{name} {entry.get('npm')}"):  # these sign or build their own URLs
        return None
    family = _BUILT_IN[name][0] if name in _BUILT_IN else Family(())
    url = _expanded(str(table_at(entry, "options").get("baseURL") or ""), start)
    if not url:
        # A provider's base URL would outrank those of its single models.
        if any("provider" in table_at(entry, "models", model) for model in table_at(entry, "models")):
            return None
        url = _expanded(str(entry.get("api") or ""), start)
    if not url and family.provider:
        usual = lanes.own_url(family.provider) + family.path
        url = next(filter(None, map(start.env.get, family.variables)), usual)
    if url.rstrip("/") == "https://api.anthropic.com":  # its library adds the version to this one alone
        url = "https://api.anthropic.com/v1"
    maker = family.maker or _MAKERS.get(str(entry.get("npm")))
    return lanes.to(url, f"the base URL of opencode's provider `{name}`", maker=maker) if url else None


def _expanded(text: str, start: Start) -> str:
    return re.sub(r"\{env:(\w+)}|\$\{(\w+)}", lambda found: start.env.get(found[1] or found[2], ""), text)


def _config_files(start: Start) -> list[Path]:
    """The weakest first."""
    user = start.folder("XDG_CONFIG_HOME", start.home / ".config") / "opencode"
    project = (
        [] if is_on(start.env.get("OPENCODE_DISABLE_PROJECT_CONFIG")) else up_to_repository(_project(start))
    )
    folders = [*reversed(project), *(each / ".opencode" for each in dict.fromkeys([*project, start.home]))]
    if extra := start.env.get("OPENCODE_CONFIG_DIR"):
        folders.append(start.cwd / extra)
    named = [start.cwd / path] if (path := start.env.get("OPENCODE_CONFIG")) else []
    return [
        *(user / name for name in ("config.json", *_FILES)),
        *named,
        *(folder / name for folder in folders for name in _FILES),
    ]


def _project(start: Start) -> Path:
    """`opencode FOLDER`, or `opencode run --dir FOLDER`."""
    words = [] if "run" in start.options else start.options
    named = (word for word in words if len(word) < 255 and (start.cwd / word).is_dir())
    return (start.cwd / (start.value("--dir") or next(named, ""))).resolve()


def _logins(start: Start) -> Table:
    if text := start.env.get("OPENCODE_AUTH_CONTENT"):
        return parse_json(text, "OPENCODE_AUTH_CONTENT")
    return read_json(start.folder("XDG_DATA_HOME", start.home / ".local/share") / "opencode/auth.json")
