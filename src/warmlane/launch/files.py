"""Other programs' settings. A missing file is empty; an unreadable one could name any host."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from warmlane.core.errors import InputError

Table = dict[str, Any]

_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[]}])")
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|(.*?)(?:[ \t]+#.*)?[ \t]*$)""", re.M
)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise _unreadable(path, error.strerror) from None
    except UnicodeDecodeError:
        raise _unreadable(path, "it is not UTF-8 text") from None


def read_toml(path: Path) -> Table:
    return _parsed(tomllib.loads, read_text(path), path)


def read_json(path: Path) -> Table:
    return parse_json(read_text(path), path)


def parse_json(text: str, source: object) -> Table:
    return _parsed(json.loads, text, source)


def parse_jsonc(text: str, source: object) -> Table:
    return parse_json(_TRAILING_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)), source)


def read_dotenv(path: Path) -> dict[str, str]:
    text = "" if path.is_dir() else read_text(path)  # a virtual environment is often called .env
    return {name: "".join(spellings) for name, *spellings in _ASSIGNMENT.findall(text)}


def table_at(table: Mapping[str, Any], *keys: str) -> Table:
    for key in keys:
        table = inner if isinstance(inner := table.get(key), dict) else {}
    return dict(table)


def merged(*tables: Table) -> Table:
    """Later tables win, key by key at every depth."""

    def over(low: Any, high: Any) -> Any:
        if isinstance(low, dict) and isinstance(high, dict):
            return low | {key: over(low.get(key), value) for key, value in high.items()}
        return high

    return reduce(over, tables, {})


def up_to_repository(folder: Path) -> list[Path]:
    """A folder and its parents, as far as the root of its git repository if it is in one."""
    folders = [folder, *folder.parents]
    return next((folders[: i + 1] for i, each in enumerate(folders) if (each / ".git").exists()), folders)


def _parsed(parse: Callable[[str], object], text: str, source: object) -> Table:
    try:
        table = parse(text) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise _unreadable(source, error) from None
    if not isinstance(table, dict):
        raise _unreadable(source, "it does not hold an object")
    return table


def _unreadable(source: object, cause: object) -> InputError:
    return InputError(f"cannot read {source}, so the client's host is unknown: {cause}")
