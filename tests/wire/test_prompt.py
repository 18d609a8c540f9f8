"""A prefix key names what the host caches, not how the client spelt it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmlane.core.prompt import Mark
from warmlane.wire import history
from warmlane.wire.document import Document, spliced
from warmlane.wire.endpoints import FORMATS

MARKER = {"cache_control": {"type": "ephemeral"}}


def prompt(format, body, **options):
    return FORMATS[format].read(json.dumps(body, **options).encode()).prompt


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


def text(words, kind="text", **fields):
    return {"type": kind, "text": words, **fields}


@pytest.mark.parametrize(
    ("format", "one", "other"),
    [
        (
            "chat",
            {"messages": [user("é")]},
            {"messages": [{"content": [text("é", **MARKER)], "role": "user"}]},
        ),
        (
            "chat",
            {"messages": [user("a")]},
            {"messages": [user("a", name=None)], "temperature": 1, "tools": []},
        ),
        ("chat", {"tools": [{"type": "function"}]}, {"tools": [{"type": "function", **MARKER}]}),
        (
            "messages",
            {"system": "s", "messages": [user("a")]},
            {"messages": [user([text("a")])], "system": [text("s")]},
        ),
        (
            "messages",
            {"messages": [user([{"type": "tool_result", "tool_use_id": "t", "content": "r"}])]},
            {
                "messages": [
                    user([{"type": "tool_result", "tool_use_id": "t", "content": [text("r", **MARKER)]}])
                ]
            },
        ),
        (
            "messages",
            {"system": [text("x-anthropic-billing-header: cch=1"), text("s")]},
            {"system": [text("x-anthropic-billing-header: cch=2"), text("s")]},
        ),
        (
            "messages",
            {"tools": [{"name": "a"}]},
            {"tools": [{"name": "a"}, {"name": "b", "defer_loading": True}]},
        ),
        (
            "responses",
            {"input": "a"},
            {"input": [user([text("a", "input_text")], type="message", id="msg_1")]},
        ),
        (
            "responses",
            {"input": [{"type": "function_call", "id": "fc_1", "name": "f"}], "client_metadata": 1},
            {"input": [{"name": "f", "type": "function_call", "id": "fc_2", "status": "completed"}]},
        ),
        (
            "gemini",
            {"systemInstruction": {"parts": [{"text": "s"}]}, "contents": [{"parts": [{"text": "a"}]}]},
            {
                "system_instruction": {"parts": {"text": "s"}},
                "contents": {"role": "user", "parts": [{"text": "a"}]},
            },
        ),
    ],
)
def test_spelling_does_not_change_the_digests(format, one, other):
    assert prompt(format, one).digests == prompt(format, other, indent=2, ensure_ascii=False).digests != b""


@pytest.mark.parametrize(
    ("format", "one", "other"),
    [
        ("chat", {"messages": [user("a")]}, {"messages": [{"role": "assistant", "content": "a"}]}),
        ("chat", {"messages": [user("a"), user("b")]}, {"messages": [user([text("a"), text("b")])]}),
        ("chat", {"tools": [{"name": "a"}, {"name": "b"}]}, {"tools": [{"name": "b"}, {"name": "a"}]}),
        ("messages", {"tools": [{"schema": {"a": 1, "b": 2}}]}, {"tools": [{"schema": {"b": 2, "a": 1}}]}),
        ("messages", {"thinking": {"type": "adaptive"}}, {}),
        ("completions", {"prompt": [1, 2]}, {"prompt": [1, 3]}),
        (
            "gemini",
            {"contents": {"parts": {"inlineData": {"data": "A"}}}},
            {"contents": {"parts": {"inlineData": {"data": "B"}}}},
        ),
    ],
)
def test_what_the_model_sees_changes_them(format, one, other):
    assert prompt(format, one).digests != prompt(format, other).digests


def test_a_long_text_shares_the_part_before_a_change():
    one, other = (prompt("chat", {"messages": [user("word " * 2000 + end)]}) for end in "ab")
    assert one.digests[:-8] == other.digests[:-8]
    assert one.ends[-2] > 0.9 * one.tokens


def test_media_is_not_counted_as_text():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400_000}}
    assert prompt("chat", {"messages": [user([image])]}).tokens < 2000


def test_the_head_the_opening_and_the_clients_markers_are_found():
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    thinking = {"role": "assistant", "content": [text("b"), {"type": "thinking", "thinking": "t"}]}
    read = prompt(
        "messages",
        {"tools": [{}], "system": [text("s", **hour)], "messages": [user("a"), thinking], **MARKER},
    )
    assert (read.head, read.opening, read.depth) == (3, 4, 6)
    assert read.marks == (Mark(2, "1h"), Mark(5))


json_values = st.recursive(
    st.none() | st.integers(-9, 9) | st.text('ab"\\{}[],: é', max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["model", "a", '"']), inner),
    max_leaves=8,
)
layouts = st.sampled_from([{}, {"separators": (",", ":")}, {"indent": "\t", "ensure_ascii": False}])


@given(st.dictionaries(st.sampled_from(["model", "a", "é\\", "}"]), json_values), layouts)
def test_a_splice_sets_one_member_and_keeps_the_other_bytes(members, layout):
    body = json.dumps(members, **layout).encode()
    [(start, end, _)] = splices = Document(body).put({"model": b'"new"'})
    edited = spliced(body, splices)
    assert list(json.loads(edited).items()) == list((members | {"model": "new"}).items())
    assert edited.startswith(body[:start])
    assert edited.endswith(body[end:])


@given(st.lists(st.tuples(st.integers(0, 12), st.lists(json_values, max_size=6)), max_size=6), layouts)
def test_skipping_known_items_reads_the_same_as_parsing_them(turns, layout):
    """Each turn keeps some of the history and adds to it."""
    chat = FORMATS["chat"]
    reader, messages = history.HistoryReader("messages", chat.history._cut), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history, "STRIDE", 32)
        for kept, added in turns:
            messages = messages[:kept] + [user(content) for content in added]
            body = json.dumps({"a": 1, "messages": messages, "model": "m"}, **layout).encode()
            quick, full = reader.read(body), history.History(Document(body), "messages", chat.history._cut)
            assert (quick.pieces, quick.starts) == (full.pieces, full.starts)
            assert quick.document.span("model") == full.document.span("model")
