import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.async_api import async_playwright

from tests.ledger.samples import NOON
from tests.support.needs import missing

NO_BACKGROUND_TRAFFIC = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def filled(gateway):
    """Starts a gateway a minute after NOON, with these attempts in its ledger."""

    async def start(attempts, toml=""):
        client = await gateway(toml, clock=lambda: NOON + 60)
        for attempt in attempts:
            client.services.ledger.append(attempt)
        client.services.ledger.flush()
        return client

    return start


@pytest.fixture
async def browser():
    """Opens tabs in Chromium. A test fails if one logs an error, or asks a second origin for anything."""
    if not (chromium := shutil.which(os.environ.get("WARMLANE_CHROMIUM", "chromium"))):
        missing("Chromium is not on the PATH; run .ci/install-chromium or set WARMLANE_CHROMIUM")
    errors, origins = [], set()
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=chromium, args=NO_BACKGROUND_TRAFFIC)

        async def open_tab(url, width=1280, **options):
            tab = await launched.new_page(viewport={"width": width, "height": 800}, **options)
            tab.on("console", lambda message: errors.append(message.text))
            tab.on("pageerror", errors.append)
            tab.on("request", lambda request: origins.add(urlsplit(request.url)[:2]))
            await tab.goto(url)
            return tab

        yield open_tab
        await launched.close()
    assert errors == []
    assert len(origins) == 1
