"""Where two requests part, and what kind of change that is. It returns places and kinds, never text."""

import os
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec

from warmlane.core.miss import Cause, Change
from warmlane.core.prompt import INNER
from warmlane.wire.format import SALT_FIELDS, Request
from warmlane.wire.messages import MESSAGE_SETTINGS
from warmlane.wire.pieces import ATTRIBUTION, MARKER_FIELDS, as_list, canonical
from warmlane.wire.values import at, label

VOLATILE = {
    "uuid": re.compile(
        r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{16,}\b", re.I
    ),
    "clock_time": re.compile(
        r"\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?)?|\b\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
        r"|\b1[6-9]\d{8}(?:\d{3}|\.\d+)?\b|\b\d\d?/\d\d?/20\d\d|\b[A-Z][a-z]{2,8}\.? \d\d?,? 20\d\d"
    ),
    "counter": re.compile(r"\d+(?:[.,]\d+)*"),
}
CONTEXT = 48  # characters around a change in which its value is looked for
BLOCK_LISTS = ("content", "parts", "output")
TOOL_MEMBERS = ("tools", "functions")
# How coding agents open a conversation that they have summarised.
_SUMMARY = re.compile(
    rb"continued from a previous conversation|Another language model started to solve"
).search


def place_of(request: Request, depth: int) -> tuple[int, int]:
    """The piece that holds the segment after `depth`, and its block within that piece."""
    pieces = request.pieces
    for index, piece in enumerate(pieces):
        if depth < len(piece.kinds):
            return index, depth - piece.kinds.count(INNER, 0, depth)
        depth -= len(piece.kinds)
    return len(pieces) - 1, 0


def path_of(request: Request, index: int, block: int) -> str:
    name, value = name_of(request, index), value_of(request, index)
    if isinstance(value, list):
        return f"{name}[{block}]"
    key = next((key for key in BLOCK_LISTS if isinstance(value, dict) and value.get(key)), None)
    if key is None or block >= len(as_list(value[key])):
        return name
    return f"{name}.{key}[{block}]" if isinstance(value[key], list) else f"{name}.{key}"


def name_of(request: Request, index: int) -> str:
    if index < len(request.head):
        return list(request.head)[index]
    history = request.history
    return f"{history.name}[{index - len(request.head)}]" if history.is_list else history.name


def value_of(request: Request, index: int) -> Any:
    if name_of(request, index) == "settings":
        return None
    try:
        return msgspec.json.decode(request.document.body[slice(*request.span_of(index))])
    except (ValueError, RecursionError):
        return None


def block_of(request: Request, index: int, block: int) -> Any:
    """A block as its text if it is text, else as it is, less its marker."""
    value = value_of(request, index)
    if isinstance(value, dict):
        blocks = next((as_list(value[key]) for key in BLOCK_LISTS if value.get(key)), [])
        value = (
            blocks if block < len(blocks) else {k: v for k, v in value.items() if k not in ("id", "status")}
        )
    found = value[block] if isinstance(value, list) and block < len(value) else value
    if not isinstance(found, dict):
        return found
    return found["text"] if "text" in found else {k: v for k, v in found.items() if k not in MARKER_FIELDS}


def change_at(old: Request | None, new: Request, depth: int) -> Change:
    """What broke a prefix of `depth` segments. Without the older request's text, only where."""
    index, block = place_of(new, depth)
    name = name_of(new, index)
    old_place = place_of(old, depth) if old else None
    names = (name, name_of(old, old_place[0]) if old and old_place else name)
    if any(each in TOOL_MEMBERS for each in names):
        return _tools_change(old, new, block)
    if names == ("settings", "settings"):
        return setting_change(old, new, new.prompt.model, MESSAGE_SETTINGS)
    in_head = depth < max(new.prompt.head, old.prompt.head if old else 0)
    cause: Cause = "system_changed" if in_head else "history_changed"
    change = Change(cause=cause, kind=None if in_head else "edited_history")
    change.location = names[1] if name == "settings" else path_of(new, index, block)
    if old and old_place:
        kind, change.offset = _difference(block_of(old, *old_place), block_of(new, index, block))
        change.kind = kind or change.kind or "edited_text"
    return change


def setting_change(old: Request | None, new: Request, old_model: str, names: tuple[str, ...] = ()) -> Change:
    if old_model != new.prompt.model:
        return Change(cause="settings_changed", kind="model", location="model")
    names = names or (*new.wire.settings, *SALT_FIELDS, "prompt_cache_key")
    differing = [n for n in names if old and canonical(old.document.get(n)) != canonical(new.document.get(n))]
    name = differing[0] if differing else None
    return Change(cause="settings_changed", kind=name, location=name)


def opens_with_summary(request: Request) -> bool:
    """Looks at the first few messages, since clients put their reminders before the summary."""
    first, pieces = len(request.head), request.pieces
    spans = [
        request.span_of(i) for i in range(first, min(first + 4, len(pieces))) if pieces[i].role == "user"
    ]
    return any(_SUMMARY(request.document.body, start, min(end, start + 8192)) for start, end in spans)


def attribution_change(request: Request) -> Change:
    index = next(i for i, piece in enumerate(request.pieces) if piece.attribution)
    location = path_of(request, index, 0)
    return Change(cause="system_changed", kind="attribution", location=location, offset=len(ATTRIBUTION))


def _tools_change(old: Request | None, new: Request, block: int) -> Change:
    change = Change(cause="tools_changed", location=f"tools[{block}]")
    if old is None:
        return change
    (_, before), (path, after) = _tools_of(old), _tools_of(new)
    texts = [[canonical(tool) for tool in tools] for tools in (before, after)]
    first = _first_difference(*texts)
    change.kind = "reordered_tools" if texts[0] != texts[1] else None
    if Counter(texts[0]) != Counter(texts[1]):
        # Sorting would not mend this, so name a tool that is new or different, not one that has only moved.
        gone, come = (_unmatched(*pair) for pair in (texts, texts[::-1]))
        names = {_name_of(before[index]): index for index in gone}
        if len(before) != len(after):
            change.kind = "added_tool" if len(after) > len(before) else "removed_tool"
            first = come[0] if len(after) > len(before) else min(gone[0], len(after))
        else:
            first = come[0]
            was = names.get(_name_of(after[first]), gone[0])
            change.kind = _difference(before[was], after[first])[0] or "edited_tool"
    change.location = f"{path}[{first}]"
    return change


def _first_difference(one: list[bytes], other: list[bytes]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _unmatched(one: list[bytes], other: list[bytes]) -> list[int]:
    """The places in `one` of what `other` lacks."""
    left, places = Counter(other), []
    for index, text in enumerate(one):
        left[text] -= 1
        if left[text] < 0:
            places.append(index)
    return places


def _name_of(tool: object) -> str | None:
    return label(at(tool, "name") or at(tool, "function", "name") or at(tool, "type"))


def _tools_of(request: Request) -> tuple[str, list[Any]]:
    path = next((name for name in TOOL_MEMBERS if request.document.get(name)), "tools")
    tools = as_list(request.document.get(path))
    for key in ("functionDeclarations", "function_declarations"):
        if len(tools) == 1 and isinstance(tools[0], dict) and key in tools[0]:
            return f"tools[0].{key}", as_list(tools[0][key])
    return path, tools


def _difference(old: object, new: object) -> tuple[str | None, int | None]:
    """The kind of change where we can name one, and its offset where the block is text."""
    with suppress(RecursionError):
        if old == new or _parsed(old) == _parsed(new) is not None:
            return "reordered_keys", None  # they are equal, and their digests are not
    texts = [each if isinstance(each, str) else canonical(each).decode() for each in (old, new)]
    offset = len(os.path.commonprefix(texts))  # noqa: RUF071 (characters are what we want)
    for kind, pattern in VOLATILE.items():
        found = [_match_around(pattern, text, offset) for text in texts]
        # The text goes on alike after the value, or this is just another text that has a number here.
        if found[0] and found[1] and texts[0][found[0].end() :][:3] == texts[1][found[1].end() :][:3]:
            return kind, found[1].start() if isinstance(new, str) else None
    return None, offset if isinstance(new, str) else None


def _match_around(pattern: re.Pattern[str], text: str, offset: int) -> re.Match[str] | None:
    near = pattern.finditer(text, max(0, offset - CONTEXT), offset + CONTEXT)
    return next((match for match in near if match.start() <= offset <= match.end()), None)


def _parsed(value: object) -> object:
    """With JSON that is held in strings, such as a call's arguments, taken out of them."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return msgspec.json.decode(value)
        except ValueError:
            return value
    if isinstance(value, dict):
        return {key: _parsed(each) for key, each in value.items()}
    return [_parsed(each) for each in value] if isinstance(value, list) else value
