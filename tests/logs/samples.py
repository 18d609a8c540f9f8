"""Logs in the shapes that the tools write."""

import csv
import io
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

START = 1_773_576_000  # 2026-03-15 12:00 UTC
SONNET = "claude-sonnet-4-6"  # $3 a million; reads $0.30, writes $3.75 or $6; output $15
SECRET = "canary-in-the-prompt"


def stamp(at):
    return datetime.fromtimestamp(START + at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def jsonl(records):
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def save(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(records if isinstance(records, str) else jsonl(records), encoding="utf-8", newline="")
    return path


def table(rows, delimiter=","):
    writer = csv.DictWriter(out := io.StringIO(), list(rows[0]), delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def claude_line(kind, at, **fields):
    common = {"parentUuid": None, "isSidechain": False, "cwd": "/home/ann/shop", "sessionId": "s1"}
    return common | {"type": kind, "uuid": f"u{at}", "timestamp": stamp(at)} | fields


def claude(at, read, written, *, output=100, ttl="5m", model=SONNET, diagnosis=None, **fields):
    split = {f"ephemeral_{each}_input_tokens": written * (each == ttl) for each in ("5m", "1h")}
    usage = {"input_tokens": 0, "cache_creation_input_tokens": written, "cache_read_input_tokens": read}
    usage |= {"output_tokens": output, "cache_creation": split, "service_tier": "standard", "iterations": []}
    message = {"id": f"msg_{at}", "role": "assistant", "model": model, "usage": usage}
    message["content"] = [{"type": "text", "text": SECRET}]
    message["diagnostics"] = diagnosis and {"cache_miss_reason": {"type": diagnosis}}
    return claude_line("assistant", at, message=message, requestId=f"req_{at}", **fields)


def claude_session():
    ask = claude_line("user", 0, message={"role": "user", "content": SECRET})
    return [ask, claude(1, 0, 20_000), claude(30, 20_000, 1000), claude(900, 0, 22_000)]


def codex(*steps, session="t1", **meta):
    """Each step is (time, input, cached), or "compacted"."""
    lines = [
        (0, "session_meta", {"id": session, "cwd": "C:\\work\\shop", "model_provider": "openai", **meta}),
        (0, "turn_context", {"model": "gpt-5", "summary": "auto"}),
        (0, "event_msg", {"type": "token_count", "info": None}),
        (0, "response_item", {"type": "message", "role": "user", "content": [{"text": SECRET}]}),
    ]
    total = {}
    for step in steps:
        if step == "compacted":
            lines.append((lines[-1][0], "compacted", {"message": SECRET}))
            continue
        last = {"input_tokens": step[1], "cached_input_tokens": step[2], "output_tokens": 50}
        last |= {"reasoning_output_tokens": 20, "total_tokens": step[1] + 50}
        total = {name: total.get(name, 0) + count for name, count in last.items()}
        event = {"type": "token_count", "info": {"total_token_usage": total, "last_token_usage": last}}
        record = {"model": "gpt-5", "usage": last, "thread_token_usage": total}
        lines += [(step[0], "token_usage_record", record), *[(step[0], "event_msg", event)] * 2]
    return [{"timestamp": stamp(at), "type": kind, "payload": payload} for at, kind, payload in lines]


def opencode(at, read, written, **fields):
    tokens = {"input": 5, "output": 70, "reasoning": 30, "cache": {"read": read, "write": written}}
    time = {"created": (START + at) * 1000, "completed": (START + at + 2) * 1000}
    message = {"role": "assistant", "modelID": SONNET, "providerID": "anthropic", "cost": 0}
    return message | {"path": {"cwd": "/home/ann/shop"}, "tokens": tokens, "time": time} | fields


def opencode_database(path, messages, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE message (id, session_id, time_created, data)")
        database.execute("CREATE TABLE session_message (id, session_id, type, seq, time_created, data)")
        for number, message in enumerate(map(dict, messages)):
            created = message["time"]["created"]
            if version == 1:
                row = number, created, json.dumps(message)
                database.execute("INSERT INTO message VALUES (?, 's1', ?, ?)", row)
            else:
                message["model"] = {"id": message.pop("modelID"), "providerID": message.pop("providerID")}
                row = number, message.pop("role"), number, created, json.dumps(message)
                database.execute("INSERT INTO session_message VALUES (?, 's1', ?, ?, ?, ?)", row)
    return path


def gemini(at, tokens, cached):
    counts = {"input": tokens, "cached": cached, "output": 40, "thoughts": 60, "tool": 0}
    entry = {"id": f"g{at}", "timestamp": stamp(at), "type": "gemini", "content": SECRET}
    return entry | {"model": "gemini-2.5-flash", "tokens": counts}


def litellm(at, read, written, *, deployment="east", **fields):
    details = {"cached_tokens": read, "cache_creation_tokens": written}
    usage = {"prompt_tokens_details": details, "cache_creation_input_tokens": written}
    return {
        "id": f"chatcmpl-{at}",
        "call_type": "acompletion",
        "startTime": START + at + 0.25,
        "endTime": START + at + 2.25,
        "model": f"anthropic/{SONNET}",
        "model_id": deployment,
        "custom_llm_provider": "anthropic",
        "api_base": f"https://api.anthropic.com/v1/messages?key={SECRET}",
        "session_id": "s1",
        "cache_hit": None,
        "prompt_tokens": read + written,
        "completion_tokens": 100,
        "response_cost": 0.5,
        "messages": [{"role": "user", "content": "redacted-by-litellm"}],
        "metadata": {"usage_object": usage, "user_api_key_team_alias": "search"},
    } | fields


def spend_row(payload):
    times = {name: stamp(payload[name] - START).replace("T", " ")[:-1] for name in ("startTime", "endTime")}
    row = payload | times | {"metadata": json.dumps(payload["metadata"]), "messages": "{}"}
    return {"request_id": row.pop("id"), "spend": row.pop("response_cost")} | row


def openrouter(at, tokens, cached, host="DeepInfra"):
    return {
        "generation_id": f"gen-{at}",
        "created_at": stamp(at).replace("T", " ")[:-5],
        "cost_total": f"{(tokens - 0.9 * cached) / 1e6:.6f}",
        "cost_cache": f"{-0.9 * cached / 1e6:.6f}" if cached else "",
        "byok_usage_inference": "",
        "tokens_prompt": tokens,
        "tokens_completion": 100,
        "tokens_cached": cached,
        "model_permaslug": "deepseek/deepseek-chat",
        "provider_name": host,
        "api_key_name": "shop",
    }


def activity():
    return [openrouter(60, 22_000, 0, "Novita"), openrouter(30, 21_000, 20_000), openrouter(0, 20_000, 0)]


def body(turns, clock="10:00:00"):
    messages = []
    for turn in range(turns):
        question = [{"type": "text", "text": f"{SECRET} {turn}. " * 60}]
        messages += [
            {"role": "user", "content": question},
            {"role": "assistant", "content": f"Answer {turn}"},
        ]
    messages[-2]["content"][0]["cache_control"] = {"type": "ephemeral"}
    system = f"It is {clock}. " + "".join(f"Rule {number}: be brief. " for number in range(600))
    return {"model": SONNET, "max_tokens": 100, "system": system, "messages": messages[:-1]}
