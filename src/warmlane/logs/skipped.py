"""What could not be read. A reason never quotes a log's text, which may be a prompt."""

from pathlib import Path

from msgspec import Struct

MAX_NAMED = 1000  # of lines, and of files


class Skip(Struct):
    file: str
    line: int | None  # None: the file, or the rest of it
    reason: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.reason}"


class Skipped(Struct):
    lines: int = 0
    files: int = 0
    named: list[Skip] = []

    def add(self, path: Path, line: int | None, reason: object) -> None:
        if line is None:
            self.files += 1
        else:
            self.lines += 1
        if (self.files if line is None else self.lines) <= MAX_NAMED:
            self.named.append(Skip(str(path).encode(errors="backslashreplace").decode(), line, str(reason)))

    def add_all(self, other: "Skipped") -> None:
        for skip in other.named:
            self.add(Path(skip.file), skip.line, skip.reason)
        self.lines += max(0, other.lines - MAX_NAMED)
        self.files += max(0, other.files - MAX_NAMED)
