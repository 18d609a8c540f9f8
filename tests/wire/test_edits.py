"""An edit lands where it is meant to, or is not made."""

import json

import pytest

from fuzz.bodies import MARKER, SCHEMA, text, turn
from warmlane.core.contract import Contract, Lifetime, Markers
from warmlane.core.edits import Edits
from warmlane.core.errors import InputError
from warmlane.core.marking import Marking
from warmlane.core.prompt import Mark
from warmlane.wire.endpoints import FORMATS
from warmlane.wire.markers import UnmarkableError
from warmlane.wire.objects import id_key
from warmlane.wire.pings import ping_body
from warmlane.wire.rewrite import rewritten

MARKERS = Markers(dialect="cache_control", lifetimes=(Lifetime(ttl="5m", seconds=300, write_factor=1),))


def read(format, body):
    return FORMATS[format].read(json.dumps(body).encode())


def marked(format, body):
    """With a marker of ours in the last place that takes one."""
    request = read(format, body)
    mark = Mark(request.prompt.markable_at(request.prompt.depth))
    assert mark.depth
    return json.loads(rewritten(request, Edits(markers=Marking(markers=MARKERS, added=(mark,)))))


def test_the_last_tool_is_marked_after_a_deferred_one():
    tools = [{"name": "a", "defer_loading": True}, {"name": "b", "input_schema": SCHEMA}]
    assert marked("messages", {"tools": tools})["tools"] == [tools[0], tools[1] | MARKER]


def test_search_results_and_custom_tools_results_take_markers():
    found = {"type": "search_result", "source": "s", "content": [text("r")]}
    assert marked("messages", {"messages": [turn("user", [found])]})["messages"][0]["content"] == [
        found | MARKER
    ]
    result = {"type": "custom_tool_call_output", "call_id": "c", "output": "r"}
    assert marked("responses", {"input": [result]})["input"][0]["output"] == [
        text("r", "input_text", **MARKER)
    ]


@pytest.mark.parametrize(
    ("format", "body"),
    [
        ("chat", {"messages": [turn("user", [text("a"), "b}"])]}),
        ("messages", {"messages": [turn("user", text("a"))]}),
        ("messages", {"system": ["a"]}),
        ("messages", {"system": text("a")}),
        ("messages", {"system": [text("a", cache_control={"type": "later"})]}),
        ("responses", {"input": ["a"]}),
    ],
)
def test_shapes_that_we_do_not_know_are_left_unmarked(format, body):
    with pytest.raises(UnmarkableError):
        marked(format, body)


def test_a_clients_marker_is_seen_whatever_key_comes_first():
    body = {"system": [text("a", cache_control={"scope": "global", "type": "ephemeral"})]}
    assert read("messages", body).prompt.marks == (Mark(1),)


def test_an_object_that_gains_a_member_keeps_its_loose_json():
    request = read("chat", {"provider": {"only": ["\ud83d"], "max_price": float("inf")}})
    assert rewritten(request, Edits(host="h")) == (
        b'{"provider": {"only": ["\\ud83d"], "max_price": Infinity,"order":["h"],"allow_fallbacks":false}}'
    )


@pytest.mark.parametrize("format", FORMATS)
def test_any_depth_is_read_or_refused(format):
    wire, outcomes = FORMATS[format], set()
    shape = b'{"tools":[%s],"thinking":%s,"%s":[%s]}'
    for depth in (10, *range(850, 1000), 100_000):
        nest = b"[" * depth + b"]" * depth
        try:
            outcomes.add(wire.read(shape % (nest, nest, wire.history.name.encode(), nest)).prompt.depth > 0)
        except InputError as error:
            outcomes.add("nested" in str(error) and "refused")
    assert outcomes == {True, "refused"}


def test_a_thread_is_bound_to_its_message_and_is_never_pinged():
    prompt = read("messages", {"thread": {"type": "continue", "previous_message_id": "msg_1"}}).prompt
    assert (prompt.refs, prompt.partial, prompt.pingable) == ((id_key("msg_1"),), True, False)
    assert not read("messages", {"compaction": {"type": "summarize"}}).prompt.pingable


def test_a_screenshot_is_not_counted_as_text():
    shot = {"type": "computer_call_output", "call_id": "c", "output": {"image_url": "A" * 400_000}}
    assert read("responses", {"input": [shot]}).prompt.tokens < 2000


def test_gemini_takes_snake_case():
    body = {"contents": [], "cache_control": {"mode": "OFF"}, "generation_config": {"max_output_tokens": 9}}
    prompt = read("gemini", body).prompt
    assert (prompt.manual, prompt.marks, prompt.output_limit) == (True, (), 9)
    ping = ping_body(json.dumps(body).encode(), "gemini", Contract())
    assert json.loads(ping) == body | {"generation_config": {"max_output_tokens": 1}}


def test_a_ping_is_neither_queued_nor_stored():
    body = {"background": True, "background_options": {"completion_window": "2h"}}
    ping = json.loads(ping_body(json.dumps(body).encode(), "responses", Contract()))
    assert (ping["background"], ping["background_options"], ping["store"]) == (False, {}, False)
    assert json.loads(ping_body(b'{"store":true}', "chat", Contract()))["store"] is False
