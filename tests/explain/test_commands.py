"""`explain` and `report`, on a ledger that a gateway wrote."""

import csv
import json

import pytest
from typer.testing import CliRunner

from tests.support.gateway import chat, words
from warmlane.cli import app
from warmlane.sim import presets

TOOLS = [{"type": "function", "function": {"name": f"t{n}", "description": words(300, n)}} for n in range(3)]


@pytest.fixture
async def day(before, tmp_path):
    """A first request, a hit, a new time of day, and tools in a new order. It runs commands on them."""
    host = presets.openai_old()
    send = await before("openai", host)

    def body(time, tools):
        return chat(words(4000), system=f"{words(2000, 1)} It is {time}.", tools=tools, model="gpt-5")

    bodies = [body("10:15", TOOLS), body("10:15", TOOLS), body("10:16", TOOLS), body("10:16", TOOLS[::-1])]

    def run(*arguments):
        done = CliRunner().invoke(app, [*arguments, "--ledger", str(tmp_path / "ledger.db")])
        assert done.exit_code == 0, done.output
        return done.stdout

    run.ids = [(await send(each))["request_id"] for each in bodies]
    run.extra_usd = [call.cost_usd - host.calls[1].cost_usd for call in host.calls]
    return run


async def test_explain_gives_cause_place_and_fix(day):
    story = json.loads(day("explain", day.ids[2], "--json"))
    assert (story["cause"], story["location"], story["offset"]) == (
        "system_changed",
        "messages[0].content",
        8007,
    )
    assert story["ancestor_id"] == day.ids[1]
    assert story["lost_usd"] == pytest.approx(day.extra_usd[2], rel=0.03)
    text = " ".join(day("explain", day.ids[2]).split())
    assert "system_changed (clock_time) Where messages[0].content, character 8,007" in text
    assert story["fix"] in text


async def test_explain_finds_no_fault_in_a_full_hit(day):
    story = json.loads(day("explain", day.ids[1], "--json"))
    assert (story["cause"], story["location"], story["fix"]) == (None, None, None)
    assert "full hit" in day("explain", day.ids[1])


async def test_explain_refuses_an_id_that_the_ledger_lacks(day, tmp_path):
    done = CliRunner().invoke(app, ["explain", "nope", "--ledger", str(tmp_path / "ledger.db")])
    assert done.exit_code == 2
    assert "no request 'nope'" in " ".join(done.stderr.split())


async def test_report_ranks_losses_as_the_host_billed_them(day):
    misses = json.loads(day("report", "--json"))["misses"]
    assert [each["cause"] for each in misses] == ["tools_changed", "system_changed", "first_seen"]
    expected = [day.extra_usd[3], day.extra_usd[2], 0]
    assert [each["lost_usd"] for each in misses] == pytest.approx(expected, rel=0.03)
    assert 'repairs = ["tool_order"] would have saved' in " ".join(day("report").split())
    assert json.loads(day("report", "--json", "--model", "other"))["misses"] == []


async def test_the_csv_has_a_row_for_each_place(day):
    first, second, _ = csv.DictReader(day("report", "--csv").splitlines())
    assert (first["change"], first["location"], first["requests"]) == ("reordered_tools", "tools[0]", "1")
    assert float(second["lost_usd"]) == pytest.approx(day.extra_usd[2], rel=0.03)
    assert second["fix"].startswith("A clock time")
