"""Where logs are."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from warmlane.core.errors import InputError
from warmlane.logs.skipped import Skipped


def usual_places() -> list[tuple[Path, str]]:
    """Each coding agent's folders, with the pattern of its logs there."""
    home = Path.home()

    def roots(variable: str, *usual: Path) -> list[Path]:
        named = [
            Path(part.strip()).expanduser() for part in os.getenv(variable, "").split(",") if part.strip()
        ]
        return named or list(usual)

    config, data = (
        roots("XDG_CONFIG_HOME", home / ".config")[0],
        roots("XDG_DATA_HOME", home / ".local/share")[0],
    )
    claude = roots("CLAUDE_CONFIG_DIR", home / ".claude", config / "claude")
    codex, opencode = roots("CODEX_HOME", home / ".codex"), roots("OPENCODE_DATA_DIR", data / "opencode")
    return [
        *((root / "projects", "**/*.jsonl*") for root in claude),
        *((root / name, "**/*.jsonl*") for root in codex for name in ("sessions", "archived_sessions")),
        *((root, pattern) for root in opencode for pattern in ("opencode*.db", "storage/message/*/*.json")),
        *((root / ".gemini/tmp", "*/chats/**/*.json*") for root in roots("GEMINI_CLI_HOME", home)),
    ]


def files_in(paths: list[Path], skipped: Skipped) -> list[Path]:
    """The files named and those in the folders named; with no paths, the coding agents' own."""
    found: list[Path] = []
    for path in paths:
        if not os.path.exists(path):
            raise InputError(f"there is no file or folder at {path}")
        found += _in_order(_walk(path, skipped)) if path.is_dir() else [path]
    for folder, pattern in () if paths else usual_places():
        found += _in_order(folder.glob(pattern))
    # Claude Code's raw bodies tell more than its transcripts of the same requests, so they go first.
    found.sort(key=lambda path: not path.name.endswith(".request.json"))
    return list({os.path.realpath(path): path for path in found}.values())


def _walk(top: Path, skipped: Skipped) -> Iterator[Path]:
    for folder, _, names in os.walk(top, onerror=lambda e: skipped.add(Path(e.filename), None, e.strerror)):
        yield from (Path(folder, name) for name in names if not name.endswith(("-wal", "-shm")))


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """Oldest first, and a session before its subagents, so that an original comes before its replays."""
    files = filter(os.path.isfile, paths)
    return sorted(files, key=lambda path: (len(path.parts), path.stat().st_mtime, path.name))
