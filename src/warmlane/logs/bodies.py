"""Request bodies, bare or wrapped with a time and a reply. Claude Code can write them one to a file."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

from warmlane.logs.call import Call
from warmlane.logs.log import Log, Reader, leniently
from warmlane.logs.replies import outcome_in, request_in
from warmlane.logs.values import label, mapping, seconds
from warmlane.wire.endpoints import model_in

TIMES = ("timestamp", "time", "ts", "created_at")
INDEX = "index.jsonl"  # Claude Code's list of which reply answers which request


def claims(record: dict[str, Any]) -> bool:
    body = _body(record)
    listed = any(isinstance(body.get(name), list) for name in ("messages", "contents"))
    return listed or ("model" in body and ("input" in body or "prompt" in body))


def is_companion(path: Path) -> bool:
    """Whether the file is read with a request beside it, rather than by itself."""
    named = path.name == INDEX or path.name.endswith(".response.json")
    return named and bool(_index(path.parent, path.parent.stat().st_mtime))


def read(log: Log) -> Iterable[Call]:
    numbers, modified = count(), log.path.stat().st_mtime

    def take(record: dict[str, Any]) -> Call:
        number, body = next(numbers), _body(record)
        model = label(body.get("model")) or label(record.get("model")) or model_in(str(record.get("url")))
        if (request := request_in(body, model)) is None:
            raise ValueError("not a request: it has no `messages`, `input`, `contents` or `prompt`")
        if log.path.name.endswith(".request.json"):
            record = _indexed(log.path)
        reply = mapping(record.get("response")) or {"usage": record.get("usage")}
        reply = mapping(reply.get("body")) or reply
        outcome = outcome_in(reply, request.wire)
        when = next((record[name] for name in TIMES if record.get(name)), None)
        return Call(
            id=label(record.get("message_id")) or f"{log.path}#{number}",
            at=seconds(when) if when else modified + number / 1000,
            model=model or outcome.served_model or "",
            usage=None if outcome.usage.input_tokens is None else outcome.usage,
            provider=label(record.get("provider")) if body is not record else None,
            format=request.prompt.format,
            diagnosis=outcome.diagnosis,
            request=request,
        )

    return log.each(dict[str, Any], take)


def _body(record: dict[str, Any]) -> dict[str, Any]:
    wrapped = mapping(record.get("request")) or record
    return mapping(wrapped.get("body")) or wrapped


def _indexed(path: Path) -> dict[str, Any]:
    entry = _index(path.parent, path.parent.stat().st_mtime).get(path.name, {})
    reply = path.parent / _name(entry.get("response_file"))
    return entry | {"response": leniently(reply.read_bytes())} if reply.is_file() else entry


@lru_cache(maxsize=16)
def _index(folder: Path, modified: float) -> dict[str, dict[str, Any]]:
    index = folder / INDEX
    lines = index.read_text("utf-8-sig", "replace").split("\n") if index.is_file() else []
    return {_name(entry["request_file"]): entry for entry in map(mapping, lines) if "request_file" in entry}


def _name(path: object) -> str:
    """The folder may have been moved since."""
    return str(path).replace("\\", "/").rpartition("/")[2]


READER = Reader("request bodies", claims, read)
