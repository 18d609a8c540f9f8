"""What a client would start with, and what we change about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Start:
    arguments: Sequence[str]  # those after the client's name
    env: Mapping[str, str]
    cwd: Path
    root: Path = Path("/")  # machine-wide settings are found under this

    @property
    def home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home())

    @property
    def options(self) -> Sequence[str]:
        """After `--`, nothing is an option."""
        return self.arguments[: self.arguments.index("--")] if "--" in self.arguments else self.arguments

    def folder(self, variable: str, default: Path) -> Path:
        return self.cwd / (self.env.get(variable) or default)

    def flag(self, *names: str) -> str | None:
        """The first of these options that is present."""
        return next((name for word in self.options if (name := word.partition("=")[0]) in names), None)

    def values(self, *names: str) -> dict[int, str]:
        """Each value of an option, however it is spelt, by the position just after it."""
        found, words = dict[int, str](), self.options
        for i, word in enumerate(words):
            name, equals, value = word.partition("=")
            if word in names:
                found.update(enumerate(words[i + 1 : i + 2], i + 2))
            elif equals and name in names:
                found[i + 1] = value
            elif word[:2] in names:
                found[i + 1] = word[2:]
        return found

    def value(self, *names: str) -> str | None:
        return next(reversed(self.values(*names).values()), None)

    def inserting(self, position: int, *words: str) -> list[str]:
        return [*self.arguments[:position], *words, *self.arguments[position:]]


@dataclass(frozen=True)
class Changes:
    arguments: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    own_env: Mapping[str, str] = field(default_factory=dict)  # what the client's files add to its environment
    notes: Sequence[str] = ()


def is_on(value: str | None) -> bool:
    return (value or "").strip().lower() in ("1", "true", "yes", "on")
