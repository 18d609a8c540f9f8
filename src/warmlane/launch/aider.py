"""aider takes LiteLLM's variables. Its .env files outrank the environment, and its options outrank both."""

import re

from warmlane.core.errors import InputError
from warmlane.launch.files import read_dotenv, read_text, up_to_repository
from warmlane.launch.lanes import Lanes
from warmlane.launch.proxies import loopback_bypass
from warmlane.launch.sdk import Family, redirected
from warmlane.launch.start import Changes, Start

# The variable that LiteLLM ranks lowest comes first, so that our default outranks nothing.
FAMILIES = (
    Family(("OPENAI_API_BASE", "OPENAI_BASE_URL"), "openai", "/v1", "openai"),
    Family(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), "anthropic", "", "anthropic"),
    Family(("GEMINI_API_BASE",), "gemini", "/v1beta", "google"),
    Family(("DEEPSEEK_API_BASE",), "deepseek", "/beta"),
    Family(("OPENROUTER_API_BASE",), "openrouter", "/api/v1"),
    Family(("AZURE_API_BASE",), maker="azure"),
)
_SETTING = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:(.*(?:\n[ \t-].*)*)""", re.MULTILINE)


def plan(start: Start, lanes: Lanes) -> Changes:
    top = up_to_repository(start.cwd)[-1]
    folders = [start.home, *([top] if (top / ".git").exists() else []), start.cwd]
    configs = [folder / ".aider.conf.yml" for folder in folders]
    if named := start.value("-c", "--config"):
        configs.append(start.cwd / named)
    saved = {key: value for path in configs for key, value in _top_level(read_text(path)).items()}
    own_env: dict[str, str] = {}

    def option(name: str) -> str:
        variable = "AIDER_" + name.upper().replace("-", "_")
        return start.value(f"--{name}") or {**start.env, **own_env}.get(variable) or saved.get(name, "")

    for path in (start.home / ".aider/oauth-keys.env", *(folder / ".env" for folder in folders)):
        own_env |= read_dotenv(path)
    if named := option("env-file"):
        own_env |= read_dotenv(start.cwd / named)
    for assignment in start.values("--set-env").values():
        name, _, value = assignment.partition("=")
        own_env[name.strip()] = value.strip()
    base = option("openai-api-base")
    env = {**start.env, **own_env, **({"OPENAI_API_BASE": base} if base else {})}
    if cloud := re.match(r"bedrock|vertex_ai|github_copilot", option("model")):
        raise InputError(f"aider reaches {cloud[0]} models without a base URL that the gateway can take over")

    ours = redirected(FAMILIES, env, lanes) | loopback_bypass(env)
    flags = [word for name in ours if name in own_env for word in ("--set-env", f"{name}={ours[name]}")]
    # A --set-env of ours would replace the saved list, and a saved one would replace our variable.
    listed = "" if start.flag("--set-env") else option("set-env")
    if listed and (flags or any(name in listed for each in FAMILIES for name in each.variables)):
        raise InputError("aider's saved `set-env` list clashes with the gateway's; move its entries to .env")
    if base:
        flags += ["--openai-api-base", ours["OPENAI_API_BASE"]]
    return Changes(start.inserting(len(start.options), *flags), ours, own_env)


def _top_level(yaml: str) -> dict[str, str]:
    """Enough YAML for plain values. Anything fancier is no URL, and is refused as such."""
    text = re.sub(r"(?m)(^|[ \t])#.*", "", yaml)
    return {key: value.strip().strip("\"'") for key, value in _SETTING.findall(text)}
