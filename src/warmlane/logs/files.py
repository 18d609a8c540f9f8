"""A file as numbered JSON records, whether it holds JSON Lines, a JSON document or CSV."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from warmlane.core.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Records = Iterator[tuple[int, bytes]]  # with the line that each starts on
Fault = Callable[[int, object], None]

HEAD_BYTES = 4096
BUFFER_BYTES = 2**18
SQLITE = b"SQLite format 3\0"
DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, csv.Error)

_DOCUMENT = re.compile(r"\s*(\[\s*[{\]]|\{[ \t]*[\r\n])").match
_HEADER = re.compile(r"^[^{\r\n]*?(generation|request).?id\b", re.IGNORECASE | re.MULTILINE).search
_BETWEEN = re.compile(r"[^\s,\[\]]").search
_value_at = json.JSONDecoder().raw_decode


@contextmanager
def opened(path: Path, advance: Callable[[int], None] = lambda _: None) -> Iterator[io.BufferedReader]:
    """The file's content, decompressed. `advance` hears of each stretch that is read from the disk."""
    file: Any = _Metered(path, advance)
    with io.BufferedReader(file, BUFFER_BYTES) as stream:
        head = stream.peek(HEAD_BYTES)
        unpack = next((unpack for magic, unpack in DECOMPRESSORS.items() if head.startswith(magic)), None)
        # A small buffer loses little of a damaged archive.
        yield io.BufferedReader(unpack(stream), HEAD_BYTES) if unpack else stream


class _Metered(io.FileIO):
    def __init__(self, path: Path, advance: Callable[[int], None]) -> None:
        super().__init__(path)
        self._advance = advance

    def readinto(self, buffer: Any, /) -> int:
        self._advance(size := super().readinto(buffer) or 0)
        return size


def records_in(stream: io.BufferedReader, fault: Fault) -> Records:
    start = stream.peek(HEAD_BYTES)[:HEAD_BYTES]
    encoding = json.detect_encoding(start)
    head = start.decode(encoding, "replace")
    if start.startswith(SQLITE):
        raise InputError("a compressed database; decompress it first")
    if "\0" in head.strip("\0") and not head.startswith("{"):
        raise InputError("not text; unpack an archive, or save a workbook as CSV")
    if encoding == "utf-8" and head.startswith('{"') and b"\r" not in start:
        return enumerate(stream, 1)  # as programs write it, which needs no decoding
    text = io.TextIOWrapper(stream, encoding, "replace")
    if _DOCUMENT(head):
        return _values(text.read(), fault)
    if not head.lstrip().startswith("{") and _HEADER(head.replace("\r", "\n")):
        return _rows(text, fault)
    return enumerate(map(str.encode, text), 1)


def _values(text: str, fault: Fault) -> Records:
    """The items of an array, or indented values one after another."""
    line, counted, position = 1, 0, 0
    while found := _BETWEEN(text, position):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            position = _value_at(text, counted)[1]
        except (ValueError, RecursionError) as error:
            fault(getattr(error, "lineno", line), "not valid JSON, so the rest of the file is left out")
            return
        yield line, text[counted:position].encode()


def _rows(lines: Iterable[str], fault: Fault) -> Records:
    """Each row as an object. Titles above the header, empty rows and repeated headers are passed over."""
    above, header = next(((n, line) for n, line in enumerate(lines) if _HEADER(line)), (0, ""))
    csv.field_size_limit(2**30)  # a cell may hold a whole request
    reader = csv.reader(
        chain([header], lines), delimiter=max(",;\t|", key=header.count), skipinitialspace=True
    )
    names = next(reader)
    width = max((n for n, name in enumerate(names, 1) if name.strip()), default=0)
    line = above + 2
    for cells in reader:
        if cells != names and any(map(str.strip, cells)):
            if len(cells) < width or any(map(str.strip, cells[len(names) :])):
                fault(line, f"{len(cells)} cells, where the header has {width}")
            else:
                yield line, json.dumps(dict(zip(names, cells, strict=False))).encode()
        line = above + reader.line_num + 1
