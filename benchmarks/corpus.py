"""Seeded agent traffic in every wire format, with or without planted faults."""

import json
import random
import uuid
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from warmlane.demo.stage import text
from warmlane.sim import presets

FORMATS = ("messages", "chat", "responses", "completions", "gemini")
PATHS = {"chat": "/v1/chat/completions", "gemini": "/v1beta/models/{}:streamGenerateContent?alt=sse"}
HISTORY = {"responses": "input", "gemini": "contents"}
SYSTEM = {"messages": "system", "responses": "instructions", "gemini": "systemInstruction"}
SETTINGS = {
    "messages": ("tool_choice", {"type": "none"}),
    "chat": ("reasoning_effort", "high"),
    "responses": ("reasoning", {"effort": "high"}),
}
FAULTS = {
    **dict.fromkeys(("reordered_tools", "added_tool", "edited_tool", "reordered_keys"), "tools_changed"),
    **dict.fromkeys(("clock_time", "uuid", "counter", "edited_system"), "system_changed"),
    **dict.fromkeys(("edited_turn", "trimmed", "summary", "summary_and_tail"), "history_changed"),
    **dict.fromkeys(("model", "setting", "api_key"), "settings_changed"),
    **{each: each for each in ("no_marker", "expired", "rerouted", "concurrent", "upstream_missed")},
    **{each: each for each in ("first_seen", "too_short", "unknown")},
}
# Without these the prompts would be of another size, so there is no bill to compare. Both runs have them.
TWINLESS = ("trimmed", "summary", "summary_and_tail", "first_seen", "too_short")


@dataclass(frozen=True)
class Lane:
    format: str
    provider: str
    host: partial
    models: tuple[str, str]
    hosts: int = 1
    client_marks: bool = False

    @property
    def system_is_a_turn(self):
        """Where entries need breakpoints, `instructions` takes none, and would be a fault in itself."""
        return self.format == "chat" or (self.format == "responses" and self.models[0] == "gpt-5.6")

    def can_have(self, fault):
        resold, host = self.provider == "openai-compatible", self.host()
        return {
            "setting": not resold and self.format in SETTINGS,
            "api_key": self.hosts == 1,
            "no_marker": self.client_marks or host.markers == "breakpoint",
            "rerouted": self.hosts > 1,
            "too_short": host.minimum > 0,
            "unknown": resold and self.format not in ("gemini", "responses"),  # there, silence reads as 0
        }.get(fault, FAULTS[fault] != "tools_changed" or self.format != "completions")


CLAUDE, GPT = ("claude-sonnet-4-6", "claude-sonnet-4-5"), ("gpt-5", "gpt-5.1")
RESELLER = partial(presets.reseller, formats=FORMATS)
LANES = [
    Lane("messages", "anthropic", partial(presets.anthropic), CLAUDE),
    Lane("messages", "anthropic", partial(presets.anthropic), CLAUDE, client_marks=True),
    *(Lane(each, "openai", partial(presets.openai_old), GPT) for each in FORMATS[1:4]),
    *(Lane(each, "openai", partial(presets.openai_new), ("gpt-5.6", "gpt-5.6-sol")) for each in FORMATS[1:3]),
    Lane("gemini", "gemini", partial(presets.gemini), ("gemini-2.5-flash", "gemini-2.5-flash-lite")),
    *(Lane(each, "openai-compatible", RESELLER, ("open-a", "open-b"), hosts=2) for each in FORMATS),
]


@dataclass
class Ask:
    thread: object
    at: float
    tools: list
    system: str
    turns: list  # the user's and the model's in turn; each is a list of blocks
    model: int = 0
    key: str = "one"
    setting: bool = False
    marked: bool = True
    fault: str | None = None
    place: str | int | None = None  # a path, or the number of a turn


def tool(name, seed=None):
    schema = {"type": "object", "properties": {"path": {"type": "string"}, "line": {"type": "integer"}}}
    return {"name": name, "description": text(120, seed or name), "parameters": schema}


def system_of(app, stamp="", edited=False):
    return f"{text(300 + 700 * app, app)}\n{stamp or 'No notes.'}\n{text(2500, (app, edited))}"


def session(lane, name, at, fault, *, planted):
    """One conversation and its offshoots. The two runs draw the same numbers."""
    rng, own = random.Random(f"{name}"), random.Random(f"{name} fault")
    app, count = rng.randrange(3), rng.randint(5, 8)
    healthy, fault = not fault, fault if planted or fault in TWINLESS else None
    start = own.randint(3 if FAULTS.get(fault) == "history_changed" else 1, count - 1)
    start = 0 if fault == "no_marker" or (fault in ("clock_time", "uuid") and own.random() < 0.5) else start
    tools = [tool(f"tool_{app}_{number}") for number in range(6)]
    ask = Ask(name, at, tools, system_of(app), [[text(rng.randint(3000, 9000), name), "Where is the bug?"]])
    for turn in range(count):
        ask = replace(ask, at=ask.at + rng.uniform(8, 45), fault=None, place=None)
        if turn:
            said = [text(rng.randint(100, 1500), (name, turn))] if rng.random() < 0.8 else ["Go on."]
            ask.turns = [*ask.turns, [text(rng.randint(30, 300), (name, turn, "reply"))], said]
        every_turn = fault in ("clock_time", "uuid", "counter", "reordered_tools", "no_marker")
        if fault and (turn == start or (every_turn and turn > start)):
            plant(ask, fault, lane, app, own)
        yield ask
        if healthy:
            yield from offshoots(ask, turn, app, rng)


def plant(ask, fault, lane, app, rng):
    if fault in ("first_seen", "too_short", "concurrent"):
        return  # these are requests of their own
    ask.fault, before = fault, ask.tools
    if FAULTS[fault] == "tools_changed":
        ask.tools, index = list(before), rng.randrange(len(before))
        if fault == "added_tool":
            ask.tools.insert(index, tool(f"extra_{rng.random()}"[:14].replace(".", "")))
        elif fault == "edited_tool":
            ask.tools[index] = tool(before[index]["name"], rng.random())
        elif fault == "reordered_keys":
            ask.tools[index] = before[index] | {
                "parameters": dict(reversed(before[index]["parameters"].items()))
            }
        while fault == "reordered_tools" and ask.tools == before:
            rng.shuffle(ask.tools)
        first = next(i for i, each in enumerate(before) if json.dumps(each) != json.dumps(ask.tools[i]))
        ask.place = (
            f"tools[0].functionDeclarations[{first}]" if lane.format == "gemini" else f"tools[{first}]"
        )
    elif FAULTS[fault] == "system_changed":
        stamps = {
            "clock_time": f"It is {datetime.fromtimestamp(ask.at, UTC):%Y-%m-%d %H:%M:%S}.",
            "uuid": f"Trace {uuid.UUID(int=rng.getrandbits(128))}.",
            "counter": f"Budget left: {rng.randint(10_000, 99_999)} tokens.",
        }
        ask.system = system_of(app, stamps.get(fault), fault == "edited_system" and rng.random())
        ask.place = -1 if lane.system_is_a_turn else SYSTEM.get(lane.format)
    elif fault == "edited_turn":
        ask.place = index = rng.randrange(len(ask.turns) - 3)
        old = ask.turns[index]
        ask.turns = [*ask.turns[:index], [f"[redacted]{old[0][10:]}", *old[1:]], *ask.turns[index + 1 :]]
    elif fault == "trimmed":
        ask.turns, ask.place = [ask.turns[0], *ask.turns[3:]], 1
    elif fault == "summary":
        opener = "This session is being continued from a previous conversation. "
        ask.turns, ask.place = [[opener + text(2500, ask.thread)[::-1]]], 0
    elif fault == "summary_and_tail":
        ask.turns, ask.place = [["So far: " + text(600, ask.thread)[::-1]], *ask.turns[-4:]], 0
    elif fault == "model":
        ask.model, ask.place = 1, "model"
    elif fault == "setting":
        ask.setting, ask.place = True, SETTINGS[lane.format][0]
    elif fault == "api_key":
        ask.key = f"key-{rng.random()}"
    elif fault == "no_marker":
        ask.marked = False
    elif fault == "expired":
        ask.at += rng.uniform(3700, 5000)


def offshoots(ask, turn, app, rng):
    """What a healthy agent sends beside its conversation."""
    name, dice, at = (ask.thread, turn), rng.random(), ask.at + 3
    if dice < 0.12:  # a subagent, with some of the tools and a prompt of its own
        turns = [[text(rng.randint(200, 2000), name)]]
        for step in range(3):
            yield Ask(name, at + 6 * step, ask.tools[:4], text(2500, ("subagent", app)), turns)
            turns = [*turns, [text(50, (name, step))], [text(900, (name, step, "result"))]]
    elif dice < 0.2:  # a fork
        yield replace(ask, thread=name, at=at, turns=[*ask.turns, ["Done."], [text(80, name)]])
    elif dice < 0.25:  # a retry
        yield replace(ask, thread=name, at=at)
    elif dice < 0.32:  # a title, by other settings or another model
        other = {"setting": True} if dice < 0.29 else {"model": 1}
        yield replace(ask, thread=name, at=at, turns=[["Give this a title: " + text(60, name)]], **other)


def traffic(lane, seed, rounds, start, *, planted):
    """In each round: one session with each fault that the lane can have, and as many healthy ones."""
    rng, asks = random.Random(f"{seed} {LANES.index(lane)}"), []
    faults = [fault for fault in FAULTS if lane.can_have(fault)] * rounds
    faults += [None] * len(faults)
    rng.shuffle(faults)
    for number, fault in enumerate(faults):
        name, at = (f"{seed} {LANES.index(lane)}", number, fault), start + 20 * number
        alone = Ask(name, at, [], text(2500, (name, "system")), [[text(4000, name), "What is it?"]])
        if fault == "concurrent":
            second = replace(alone, thread=(name, 2), at=at + (0.1 if planted else 5))
            asks += [alone, replace(second, fault=fault if planted else None)]
        elif fault == "first_seen":
            asks.append(replace(alone, fault=fault))
        elif fault == "too_short":
            asks.append(replace(alone, system="Be brief.", turns=[[text(300, name)]], fault=fault))
        else:
            asks += session(lane, name, at, fault, planted=planted)
    return asks


def body_of(lane, ask):
    form, tools = lane.format, ask.tools
    roles = [("user", "assistant")[index % 2] for index in range(len(ask.turns))]
    turns, body = list(zip(roles, ask.turns, strict=True)), {"model": lane.models[ask.model], "stream": True}
    if form == "gemini":
        contents = [
            {"role": "user" if role == "user" else "model", "parts": [{"text": each} for each in blocks]}
            for role, blocks in turns
        ]
        body = {"systemInstruction": {"parts": [{"text": ask.system}]}, "contents": contents}
        return body | ({"tools": [{"functionDeclarations": tools}]} if tools else {})
    if form == "completions":
        lines = (f"{role}: {' '.join(blocks)}" for role, blocks in turns)
        return body | {"prompt": "\n".join([ask.system, *lines, "assistant:"])}
    kinds = {"user": "input_text", "assistant": "output_text"} if form == "responses" else {}
    messages = [
        {"role": role, "content": [{"type": kinds.get(role, "text"), "text": each} for each in blocks]}
        for role, blocks in turns
    ]
    if form == "messages":
        tools = [
            {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
            for t in tools
        ]
        body |= {"max_tokens": 99, "system": [{"type": "text", "text": ask.system}], "messages": messages}
        for block in (
            (body["system"][0], messages[-1]["content"][-1]) if lane.client_marks and ask.marked else ()
        ):
            block["cache_control"] = {"type": "ephemeral"}
    elif form == "chat":
        tools = [{"type": "function", "function": each} for each in tools]
        body["messages"] = [{"role": "system", "content": ask.system}, *messages]
    else:
        tools = [{"type": "function"} | each for each in tools]
        developer = {"input": [{"role": "developer", "content": ask.system}, *messages]}
        body |= developer if lane.system_is_a_turn else {"instructions": ask.system, "input": messages}
    if not ask.marked and form != "messages":
        body["prompt_cache_options"] = {"mode": "explicit"}
    return body | ({"tools": tools} if tools else {}) | dict([SETTINGS[form]] if ask.setting else [])
