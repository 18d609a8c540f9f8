"""Finds the client in a command that starts it through `env`, `npx`, `uvx` and the like."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from warmlane.core.errors import InputError

_RUNNERS = (
    *("npx", "bunx", "pnpx", "pnpm dlx", "pnpm exec", "yarn dlx"),
    *("uvx", "uv tool run", "uv run", "pipx run", "poetry run", "python", "node"),
)
_TAKE_A_VALUE = (
    *("-p", "--package", "--registry", "--prefix", "--cache"),
    *("--from", "-w", "--with", "--python", "--spec", "--index", "--index-url", "--project", "--env-file"),
    *("-c", "-e", "-W", "-X"),
)


def without_env(command: Sequence[str], env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """Do a leading `env`'s work ourselves, or its assignments would undo ours."""
    words, env = list(command), dict(env)
    while words and Path(words[0]).name == "env":
        del words[0]
        while words and (words[0].startswith("-") or "=" in words[0]):
            word = words.pop(0)
            if word in ("-", "-i", "--ignore-environment"):
                env.clear()
            elif unset := re.fullmatch(r"(?:-u|--unset=?)(.*)", word):
                env.pop(unset[1] or (words.pop(0) if words else ""), None)
            elif not word.startswith("-"):
                name, _, env[name] = word.partition("=")
            elif word != "--":
                raise InputError(
                    f"`env {word.partition('=')[0][:20]}` is not supported; put it before `warmlane run`"
                )
    if not words:
        return ["env"], env
    return words, env


def find_client(command: Sequence[str]) -> tuple[str, int]:
    """The name of the program or package that a command runs, and where its own arguments begin."""
    names = [re.sub(r"^python[\d.]*$", "python", Path(command[0]).name), *command[1:3]]
    at = next((len(words) for each in _RUNNERS if names[: len(words := each.split())] == words), 0)
    while 0 < at < len(command) and command[at].startswith("-"):
        at += 2 if command[at] in _TAKE_A_VALUE else 1
    if at >= len(command):
        return "", 1
    name = Path(command[at]).name
    return re.sub(r"(@|==|\[).*|\.exe$", "", name), at + 1
