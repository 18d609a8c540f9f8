import base64
import html
import re
import subprocess
import sys

import pytest

from tests.ledger.samples import NOON, attempt
from warmlane.core.story import Story
from warmlane.dashboard import standalone_page
from warmlane.dashboard.picture import picture_of
from warmlane.ledger import Ledger
from warmlane.ledger.rollups import DAY, HOUR

DASH = " - "


async def get(client, path=""):
    reply = await client.send("GET", f"/dashboard{path}")
    assert reply.status == 200
    return reply.body.decode()


def text(page):
    return " ".join(html.unescape(re.sub(r"<style>.*</style>|<[^>]+>", " ", page, flags=re.S)).split())


def listed(page):
    return re.findall(r'href="/dashboard/requests/(\w+)', page)


async def test_an_empty_ledger_shows_the_base_urls(filled):
    client = await filled([])
    assert f"{client.url}/anthropic" in await get(client)


async def test_figures_say_how_they_are_known(filled):
    client = await filled([attempt(), attempt(billed_nano_usd=3_000_000, cache_read_tokens=0, ttft_s=2)])
    shown = text(await get(client))
    assert "40.0% 800 of 2,000 input tokens, in 2 requests" in shown
    assert "$0.0053 $0.0030 billed $0.0023 computed from prices" in shown
    assert "$0.0037 Against $0.0090 at list prices with no caching" in shown
    assert "0.25 s warm 2.00 s cold" in shown


async def test_the_unknown_is_a_dash(filled):
    unknown = dict.fromkeys(("cache_read_tokens", "computed_nano_usd", "no_cache_nano_usd", "ttft_s"))
    row = attempt(cause="unknown", **unknown)
    client = await filled([row])
    for path in ("", "/requests", f"/requests/{row.request_id}"):
        shown = text(await get(client, path))
        assert DASH in shown
        assert not re.search(r"\$|\d%|None tokens", shown)


async def test_a_fix_shows_its_command_as_code(filled):
    client = await filled([attempt(cause="upstream_missed", lost_tokens=100)])
    assert "<code>warmlane audit</code>" in await get(client)


@pytest.mark.parametrize(
    ("query", "requests"),
    [
        ("range=hour", 1),
        ("range=day", 2),
        ("range=week", 3),
        ("range=month", 4),
        ("range=all", 5),
        ("range=all&model=old", 4),
        ("range=week&upstream=gpu&tenant=search", 2),
        ("range=soon&cause=%ff&before=" + "9" * 30, 2),
    ],
)
async def test_headline_chart_and_list_cover_the_same_requests(filled, query, requests):
    old = {"model": "old", "upstream": "gpu", "tenant": "search", "computed_nano_usd": 10**9}
    rows = [attempt(started_at=NOON - age, **old) for age in (2 * HOUR, 3 * DAY, 20 * DAY, 500 * DAY)]
    client = await filled([*rows, attempt(computed_nano_usd=10**9)])
    page = await get(client, f"?{query}")
    assert f"Spend computed ${requests}.00" in text(page)
    assert sum(map(float, re.findall(r": \$([\d.]+) computed</title>", page))) == requests
    assert len(listed(page)) == requests
    assert 3 <= re.search(r'class="axis x.*?class="series', page)[0].count("</text>") <= 5


async def test_a_filter_that_matches_nothing_says_so(filled):
    client = await filled([attempt()])
    assert "Nothing matches" in await get(client, "?model=%ed%a0%80")


async def test_paging_lists_each_match_once_and_newest_first(filled):
    causes = [None, "expired", "rerouted"] * 60
    rows = [attempt(started_at=NOON - (180 - n) // 7 * 5000, cause=cause) for n, cause in enumerate(causes)]
    client = await filled([*rows, attempt(kind="ping"), attempt(final=False, result="error")])
    for query, wanted in (("", set(causes)), ("any", {"expired", "rerouted"}), ("expired", {"expired"})):
        found, path = [], f"/requests?range=all&cause={query}"
        while path:
            found += listed(page := await get(client, path))
            older = re.search(r'href="/dashboard([^"]+)" rel="next"', page)
            path = older and html.unescape(older[1])
        assert found == [row.request_id for row in reversed(rows) if row.cause in wanted]


async def test_a_failover_shows_every_attempt(filled):
    failed = attempt(request_id="a", final=False, result="error", status=503, upstream="first")
    client = await filled([failed, attempt(request_id="a", number=2, reason="failover")])
    shown = text(await get(client, "/requests/a"))
    assert "first Error 503" in shown
    assert "because the upstreams before it failed" in shown


async def test_invisible_characters_are_spelt_out(filled):
    client = await filled([attempt(model="gpt\u202e4")])
    assert r"gpt\u202e4" in await get(client)


async def test_other_addresses_are_refused_and_not_relayed(filled):
    client = await filled([attempt()])
    for path in ("/dashboard/nothing", "/dashboard/requests/%ff"):
        reply = await client.send("GET", path)
        assert reply.status == 404
        assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    assert (await client.send("POST", "/dashboard")).status == 405


async def test_every_page_needs_the_admin_key(filled, monkeypatch):
    monkeypatch.setenv("ADMIN_KEY", "sesame")
    client = await filled([attempt(request_id="a")], 'server.admin_key_env = "ADMIN_KEY"')
    right, wrong = (f"Basic {base64.b64encode(login).decode()}" for login in (b":sesame", b"sesame:\n"))
    statuses = {"": 401, "Basic !=é": 401, wrong: 401, right: 200, "Bearer sesame": 200}
    for path in ("/dashboard", "/dashboard/requests", "/dashboard/requests/a"):
        for header, status in statuses.items():
            assert (await client.send("GET", path, headers={"Authorization": header})).status == status


def test_a_standalone_page_of_nothing_keeps_its_notes(tmp_path):
    Ledger(location := str(tmp_path / "ledger.db")).close()
    page = standalone_page(location, "Logs", ["3 bad lines"])
    assert "Nothing is recorded. Notes 3 bad lines" in text(page)
    assert location not in page


def test_the_picture_counts_a_token_that_was_lost_and_rewritten_once():
    row = attempt(cache_read_tokens=200, lost_tokens=500, cache_write_tokens=700)
    picture = picture_of(row, Story(500, 100, 150, [(250, "1h")], []))
    assert {p.name: p.tokens for p in picture.sections} == {"tools": 200, "system": 100, "history": 700}
    assert {p.name: p.tokens for p in picture.fates} == {
        "read": 200,
        "lost": 500,
        "written": 200,
        "fresh": 100,
    }
    assert (picture.broke_at, picture.markers[0].at) == (0.2, 0.5)


def test_the_picture_holds_counts_that_do_not_add_up():
    picture = picture_of(attempt(cache_read_tokens=5000, cache_write_tokens=5000), None)
    assert [(part.name, part.width) for part in picture.fates] == [("read", 1)]


def test_the_gateway_starts_without_the_dashboards_libraries():
    code = "import sys, warmlane.gateway.server; sys.exit(bool({'jinja2', 'pygal'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
