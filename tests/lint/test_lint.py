import json

import pytest
from typer.testing import CliRunner

from tests.support.gateway import chat, words
from warmlane.cli import app
from warmlane.core.errors import InputError
from warmlane.lint import lint

SYSTEM, DOCUMENT = words(2000, "system"), words(3000)
TOOLS = [{"type": "function", "function": {"name": f"t{n}", "description": words(50, n)}} for n in range(3)]


def gpt(*texts, system=SYSTEM, **fields):
    return chat(*texts, system=system, **{"model": "gpt-5"} | fields)


def block(text, **marker):
    return {"type": "text", "text": text, "cache_control": {"type": "ephemeral"} | marker}


def claude(*blocks):
    return chat("Why?", model="claude-sonnet-4-6", max_tokens=9) | {"system": list(blocks)}


def found(*bodies, **options):
    return [(each.cause, each.change, each.location) for each in lint(*bodies, **options)]


@pytest.mark.parametrize(
    "bodies",
    [
        [gpt("One"), gpt("One", "ok", "Two"), gpt("One", "ok", "Two", "ok", "Three")],
        [gpt("One?"), gpt("Two?")],
        [gpt("A"), gpt("B"), gpt("A", "ok", "More"), gpt("B", "fine", "More")],
        [gpt(f"{DOCUMENT}\nIt is now 2026-03-01 10:15. Why?")],
        [claude(block(SYSTEM, ttl="1h"), block(DOCUMENT))],
    ],
    ids=["turns", "questions", "interleaved", "time at the end", "markers"],
)
def test_healthy_bodies_pass(bodies):
    assert found(*bodies) == []


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        (
            gpt(system=f"Now: 2026-03-01 10:15\n{SYSTEM}"),
            ("system_changed", "clock_time", "messages[0].content"),
        ),
        (gpt(f"Why?\n{DOCUMENT}"), ("history_changed", "out_of_order", "messages[1].content")),
        (gpt(system="Be brief."), ("too_short", None, "messages")),
        (claude({"type": "text", "text": SYSTEM}), ("no_marker", "missing_marker", "messages[0].content")),
        (claude(*[block(SYSTEM)] * 5), ("no_marker", "too_many_markers", "system[4]")),
        (claude(block(SYSTEM), block(DOCUMENT, ttl="1h")), ("no_marker", "lifetime_order", "system[1]")),
        (claude(block(SYSTEM, ttl="2h")), ("no_marker", "illegal_marker", "system[0]")),
        (claude(block("Be brief."), block(SYSTEM)), ("too_short", "useless_marker", "system[0]")),
    ],
)
def test_one_body(body, finding):
    assert found(body) == [finding]


@pytest.mark.parametrize(
    ("changes", "finding"),
    [
        ({"tools": TOOLS[::-1]}, ("tools_changed", "reordered_tools", "tools[0]")),
        ({"tools": TOOLS[:2]}, ("tools_changed", "removed_tool", "tools[2]")),
        ({"system": f"Step 2. {SYSTEM}"}, ("system_changed", "counter", "messages[0].content")),
        ({"reply": "[cleared]"}, ("history_changed", "edited_history", "messages[2].content")),
        ({"model": "gpt-5.1"}, ("settings_changed", "model", "model")),
    ],
)
def test_the_second_body_breaks_the_prefix(changes, finding):
    def body(*more, reply="ok", **fields):
        return gpt("One", reply, "Two", *more, **{"tools": TOOLS, "system": f"Step 1. {SYSTEM}"} | fields)

    (only,) = lint(body(), body("ok", "Three", **changes))
    assert (only.request, (only.cause, only.change, only.location)) == (1, finding)


def test_the_function_takes_text_and_bytes_and_a_model_for_bodies_with_none():
    gemini = json.dumps({"contents": [{"role": "user", "parts": [{"text": DOCUMENT}]}]})
    assert found(gemini, model="gemini-2.5-flash") == []
    assert found(gemini.encode(), model="gemini-3-pro") == [("too_short", None, "contents")]
    with pytest.raises(InputError, match="no request body"):
        lint({"model": "gpt-5"})


@pytest.fixture
def command(tmp_path):
    def run(*contents, flags=()):
        paths = [tmp_path / f"{number}.json" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        return CliRunner().invoke(app, ["lint", *map(str, paths), *flags])

    return run


FIRST, SECOND = (json.dumps(gpt("Hi", tools=tools)) for tools in (TOOLS, TOOLS[::-1]))


def test_the_exit_status_says_whether_anything_was_found(command):
    assert command(FIRST.encode(), FIRST.encode()).exit_code == 0
    done = command(FIRST.encode(), SECOND.encode())
    assert done.exit_code == 1
    assert "1.json: tools[0]: tools_changed (reordered_tools)" in done.stdout


@pytest.mark.parametrize(
    "content",
    [
        f"[{FIRST}, {SECOND}]".encode(),
        f"{FIRST}\r\n\r\n{SECOND}\r\n".encode("utf-8-sig"),
        f"{FIRST}\n{SECOND}".encode("utf-16"),
        f'{{"custom_id": "a", "body": {FIRST}}}\n{{"custom_id": "b", "body": {SECOND}}}'.encode(),
    ],
    ids=["array", "windows", "powershell", "batch"],
)
def test_one_file_may_hold_several_bodies(command, content):
    (finding,) = json.loads(command(content, flags=["--json"]).stdout)["findings"]
    assert (finding["cause"], finding["location"], finding["file"][-8:]) == (
        "tools_changed",
        "tools[0]",
        "0.json#2",
    )
    assert "Sort them" in finding["fix"]


@pytest.mark.parametrize("content", [b"", b"{", b"[1]", b'{"messages": []}', b'{"a": "\xe9"}'])
def test_bad_input_exits_with_2_and_names_the_file(command, content):
    done = command(FIRST.encode(), content)
    assert done.exit_code == 2
    assert "1.json" in done.stderr


def tool(name, description=None):
    return {"type": "function", "function": {"name": name, "description": description or words(50, name)}}


@pytest.mark.parametrize(
    ("after", "change", "location"),
    [
        ([tool("c"), tool("a", "Step 1 of 2."), tool("b", "New.")], "edited_tool", "tools[2]"),
        ([tool("c"), tool("b"), tool("a", "Step 2 of 2.")], "counter", "tools[2]"),
        ([tool("b"), tool("a", "Step 1 of 2."), tool("d"), tool("c")], "added_tool", "tools[2]"),
        ([tool("c"), tool("a", "Step 1 of 2.")], "removed_tool", "tools[1]"),
    ],
)
def test_tools_that_are_reordered_and_changed_are_named_for_the_change(after, change, location):
    before = [tool("a", "Step 1 of 2."), tool("b"), tool("c")]
    bodies = gpt("One", tools=before), gpt("One", "ok", "Two", tools=after)
    assert found(*bodies) == [("tools_changed", change, location)]


def test_odd_bodies_get_findings_and_not_a_crash():
    cut = {"model": "claude-opus-5", "messages": [{"role": "user", "content": "\ud83d"}]}
    assert found(json.dumps(cut, ensure_ascii=False)) == [("too_short", None, "messages")]
    blockless = {"contents": [{"cache_control": {"type": "ephemeral"}}]}
    assert ("no_marker", "useless_marker", "contents") in found(blockless)
    one, other = (json.loads("[" * 450 + end + "]" * 450) for end in "12")
    bodies = gpt("One", tools=[{"a": one}]), gpt("One", "ok", "Two", tools=[{"a": other}])
    assert [cause for cause, _, _ in found(*bodies)] == ["tools_changed"]
