import aiohttp

from tests.ledger.samples import NOON, attempt
from tests.support.gateway import USAGE, answer, chat, pool
from warmlane.core.lease import Lease
from warmlane.dashboard import standalone_page
from warmlane.demo import workday
from warmlane.ledger.leases import save_lease

PHONE = 360
HOSTILE = "</title></svg>\"'><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}&amp;" + "W" * 90


async def scrolls_sideways(tab):
    return await tab.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")


async def follow(tab, selector):
    async with tab.expect_navigation():
        await tab.locator(selector).first.click()


async def assert_inert(tab, *fields):
    text = await tab.locator("body").text_content()
    assert [field for field in fields if field + HOSTILE not in text] == []
    assert await tab.locator("img, script").count() == 0
    assert not await scrolls_sideways(tab)


async def test_the_demo_leads_from_a_loss_to_the_place_in_the_prompt(browser):
    async with aiohttp.ClientSession() as http, workday.after_a_day(http, 0) as gateway:
        await gateway.services.raise_alerts()
        tab = await browser(f"{gateway.url}/dashboard", width=PHONE)
        assert await tab.locator(".chart").count() == 6
        assert "Host not delivering" in await tab.inner_text(".alerts")
        assert "dogwood open-model\n0% of 90%" in await tab.inner_text("#hosts")
        assert "Idle" in await tab.inner_text("#rentals")
        assert "tool_order" in await tab.inner_text("#opt-ins")
        assert not await scrolls_sideways(tab)

        await tab.click("summary:has-text('All models')")
        assert not await scrolls_sideways(tab)
        await follow(tab, f".menu a:text-is('{workday.CLAUDE}')")
        await follow(tab, ".ranges a:text-is('Week')")
        await follow(tab, ".losses li:has-text('System changed') a")
        assert set(await tab.locator("tbody .pill").all_inner_texts()) == {"System changed"}
        assert set(await tab.locator("tbody .narrow").all_inner_texts()) == {workday.CLAUDE}
        assert not await scrolls_sideways(tab)

        await follow(tab, "tbody a")
        assert "Clock time at system, character" in await tab.inner_text(".verdict")
        for part in ("tools", "system", "history", "lost"):
            assert await tab.locator(f".bar .{part} rect").is_visible()
        assert not await scrolls_sideways(tab)


async def test_hostile_text_in_the_ledger_is_shown_as_text(filled, browser):
    names = "model", "upstream", "tenant", "location", "change"
    details = "served_model", "host_diagnosis", "error", "ancestor_id", "request_id"
    fields = {name: name + HOSTILE for name in names + details}
    client = await filled([attempt(cause="settings_changed", lost_tokens=100, lost_nano_usd=900, **fields)])
    lease = Lease(
        **dict.fromkeys(("id", "provider", "upstream", "root", "tenant", "model", "name"), "lease" + HOSTILE),
        **dict.fromkeys(("created_at", "last_used_at"), NOON),
        owner="client",
        state="active",
        holder=1,
        api="gemini",
        tokens=5000,
        usd_per_hour=None,
        creation_usd=None,
        expires_at=NOON + 3600,
    )
    save_lease(client.services.ledger, lease)
    tab = await browser(f"{client.url}/dashboard", width=PHONE)
    await assert_inert(tab, *names, "lease")
    await tab.click("summary:has-text('All upstreams')")
    await follow(tab, "details[open] a >> nth=1")
    await assert_inert(tab, *names)
    await follow(tab, "#recent tbody a")
    await assert_inert(tab, "model", "upstream", "tenant", "location", *details)


async def test_hostile_text_from_a_client_and_a_host_is_shown_as_text(gateway, scripted, browser):
    host = await scripted(answer({"model": "served" + HOSTILE, "usage": USAGE}))
    client = await gateway(pool("openai-compatible", [host], "prices = { input = 1, output = 2 }"))
    await client.post(chat(model="asked" + HOSTILE))
    await client.rows()
    tab = await browser(f"{client.url}/dashboard", width=PHONE)
    assert "asked" + HOSTILE in await tab.text_content("#hosts")
    await assert_inert(tab, "asked")
    await follow(tab, "#recent tbody a")
    await assert_inert(tab, "asked", "served")


async def test_a_standalone_page_is_whole_in_both_themes(filled, browser, tmp_path):
    client = await filled([attempt(model="model" + HOSTILE, cause="expired", lost_tokens=9, lost_nano_usd=9)])
    file = tmp_path / "page.html"
    html = standalone_page(client.services.ledger.location, "title" + HOSTILE, ["note" + HOSTILE])
    file.write_text(html, encoding="utf-8")
    backgrounds = set()
    for scheme in ("light", "dark"):
        tab = await browser(file.as_uri(), width=PHONE, color_scheme=scheme)
        await assert_inert(tab, "model", "title", "note")
        assert await tab.locator("a").count() == 0
        assert await tab.locator(".chart").first.is_visible()
        backgrounds.add(await tab.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


async def test_a_browser_logs_in_and_keeps_the_key_from_upstreams(gateway, scripted, browser, monkeypatch):
    monkeypatch.setenv("ADMIN_KEY", "open:sesame")
    host = await scripted()
    client = await gateway('server.admin_key_env = "ADMIN_KEY"\n' + pool("vllm", [host]))
    login = {"username": "me", "password": "open:sesame"}
    tab = await browser(f"{client.url}/dashboard", width=PHONE, http_credentials=login)
    assert f"OPENAI_BASE_URL={client.url}/v1" in await tab.inner_text("pre")
    assert not await scrolls_sideways(tab)
    await follow(tab, "nav a:text-is('Overview')")
    assert await tab.locator("pre").is_visible()

    await tab.goto(f"{client.url}/v1/models")
    assert host.seen
    assert not any("Authorization" in request.headers for request in host.seen)
