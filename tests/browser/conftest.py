import shutil

import pytest
import pytest_asyncio

from tests.support.agents import loopback_only
from tests.support.needs import need


@pytest.fixture(scope="session")
def isolated():
    with loopback_only():
        yield


@pytest_asyncio.fixture(scope="session", loop_scope="session", params=["chromium", "firefox-esr"])
async def browser(request, isolated, tmp_path_factory):
    """The system's own browser, in a network that has nothing but loopback. Firefox is driven by WebDriver BiDi."""
    from playwright.async_api import async_playwright  # `make test` has no Playwright, and reads this file too

    need(program := shutil.which(request.param), request.param)
    options = {"executable_path": program, "env": {"HOME": str(tmp_path_factory.mktemp("home"))}}
    async with async_playwright() as playwright:
        if request.param == "chromium":
            launched = await playwright.chromium.launch(**options)
        else:
            launched = await playwright.firefox.launch(channel="moz-firefox", **options)
        yield launched
        await launched.close()
