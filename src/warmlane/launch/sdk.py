"""Any program that takes its base URL from the environment, as the official SDKs do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from warmlane.core.errors import InputError
from warmlane.launch.files import read_dotenv, read_json, read_text, up_to_repository
from warmlane.launch.lanes import Lanes
from warmlane.launch.start import Changes, Start, is_on


@dataclass(frozen=True)
class Family:
    """The variables by which libraries name one provider's base URL."""

    variables: tuple[str, ...]
    provider: str | None = None  # where the first variable points if none is set
    path: str = ""
    maker: str | None = None  # in the price list


FAMILIES = (
    Family(("OPENAI_BASE_URL", "OPENAI_API_BASE"), "openai", "/v1", "openai"),
    Family(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"), "anthropic", "", "anthropic"),
    Family(("GOOGLE_GEMINI_BASE_URL",), "gemini", "", "google"),
    Family(("GEMINI_API_BASE", "GOOGLE_VERTEX_BASE_URL"), maker="google"),
    Family(("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"), maker="azure"),
)


def plan(start: Start, lanes: Lanes) -> Changes:
    if is_on(start.env.get("GOOGLE_GENAI_USE_VERTEXAI")) and not start.env.get("GOOGLE_VERTEX_BASE_URL"):
        raise InputError(
            "GOOGLE_GENAI_USE_VERTEXAI is set, and Vertex's host depends on the region; "
            "set GOOGLE_VERTEX_BASE_URL to it"
        )
    check_anthropic_profile(start, start.env, lanes)
    # Most loaders of these files let the environment win, so our default would take their key elsewhere.
    for path in _dotenv_files(start):
        named = read_dotenv(path)
        for family in FAMILIES:
            if family.provider and not any(start.env.get(name) for name in family.variables):
                usual = lanes.own_url(family.provider) + family.path
                for name in family.variables:
                    if (named.get(name) or usual).rstrip("/") != usual:
                        raise InputError(
                            f"{path} sets {name}, and the program may or may not load that file; "
                            f"export {name} with the URL that it should use"
                        )
    return Changes(start.arguments, redirected(FAMILIES, start.env, lanes))


def redirected(families: Sequence[Family], env: Mapping[str, str], lanes: Lanes) -> dict[str, str]:
    """Where one variable of a family is set, adding another could outrank it, so none is added."""
    changed: dict[str, str] = {}
    for family in families:
        urls = {name: env[name] for name in family.variables if env.get(name)}
        if not urls and family.provider:
            urls = {family.variables[0]: lanes.own_url(family.provider) + family.path}
        changed |= {name: lanes.to(url, name, maker=family.maker) for name, url in urls.items()}
    return changed


def check_anthropic_profile(start: Start, env: Mapping[str, str], lanes: Lanes) -> None:
    """A profile's base URL counts only when its credentials are used, and the variable would outrank it."""
    if env.get("ANTHROPIC_BASE_URL"):
        return
    folder = start.folder("ANTHROPIC_CONFIG_DIR", start.home / ".config/anthropic")
    profile = env.get("ANTHROPIC_PROFILE") or read_text(folder / "active_config").strip() or "default"
    path, usual = folder / "configs" / f"{profile}.json", lanes.own_url("anthropic")
    if str(read_json(path).get("base_url") or usual).rstrip("/") != usual:
        raise InputError(f"{path} has a base_url; export ANTHROPIC_BASE_URL with the URL to use")


def _dotenv_files(start: Start) -> Iterator[Path]:
    named = [start.cwd / word.rpartition("=")[2] for word in start.arguments if len(word) < 255]
    named = [path for path in named if _is_file(path)]
    yield from (path for path in named if ".env" in path.name)
    for beside in dict.fromkeys([start.cwd, *(path.parent for path in named)]):
        for folder in up_to_repository(beside):
            yield from (folder / ".env", folder / ".env.local")


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # any word of the command may come here
        return False
