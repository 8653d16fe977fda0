"""A real browser in front of a real proxy, where neither can reach anything else."""

import asyncio
import contextlib
import itertools
import os
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.support.needs import ROOT, need
from tests.support.provider import Provider, Say
from tests.support.rig import TOKEN, in_process

DESK = {"viewport": {"width": 1200, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
AXE = ROOT / ".tools/axe/node_modules/axe-core/axe.min.js"
in_the_browsers_loop = pytest.mark.asyncio(loop_scope="session")
expect.set_options(timeout=20_000)

_REPORT_VIOLATIONS = "addEventListener('securitypolicyviolation', (event) => reportError(new Error(event.blockedURI)))"
_SERIOUS = """async () => (await axe.run({preload: false, resultTypes: ["violations"]})).violations
    .filter(({impact}) => impact === "serious" || impact === "critical")
    .map(({id, nodes}) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`)"""


@contextlib.asynccontextmanager
async def tab_of(browser, screen=DESK):
    """A person with a browser of their own. Fails if a script throws, or does what the security policy forbids."""
    problems = []
    context = await browser.new_context(**screen)
    context.set_default_timeout(20_000)
    context.on("weberror", lambda error: problems.append(error.error))
    await context.add_init_script(_REPORT_VIOLATIONS)
    try:
        page = await context.new_page()
        yield page
    finally:
        await context.close()
    assert not problems, [(problem.message, problem.stack) for problem in problems]


def counted_calls():
    """An agent's prompt is the number of calls that it makes before it answers."""
    numbers = itertools.count()

    def script(seen):
        messages = seen.json["messages"]
        done = sum(message["role"] == "assistant" for message in messages) >= int(messages[0]["content"])
        return Say(text="Done.") if done else Say(calls=[("ls", {"page": next(numbers)})])

    return script


@contextlib.asynccontextmanager
async def proxy_and_tab(browser, screen=DESK, **settings):
    """The page is open and signed in."""
    async with Provider() as provider, in_process(provider.url, **settings) as rig, tab_of(browser, screen) as page:
        provider.script, rig.provider = counted_calls(), provider
        await sign_in(page, rig)
        yield rig, page


async def sign_in(page, rig, token=TOKEN):
    await page.goto(f"{rig.admin_url}/#token={token}")
    await expect(page.get_by_role("searchbox")).to_be_visible()


async def visit(page, address):
    await page.evaluate("(address) => { location.hash = address }", address)


async def issue(rig, **key):
    return (await rig.control("POST", "/keys", json=key))["key"]


def start_agent(rig, at, calls=99, **options):
    """A task that gives the agent's last answer: its final one, or the error that ended it."""

    async def work():
        agent = rig.agent(at=at, prompt=str(calls), stream=True, **options)
        while (answer := await agent.turn()).ok and len(agent.history) % 2:
            pass
        return answer

    return asyncio.create_task(asyncio.wait_for(work(), 120))


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(parent, name):
    return parent.get_by_role("button", name=name, exact=True)


def link(parent, name):
    return parent.get_by_role("link", name=name, exact=True)


def card(page, run):
    return page.get_by_role("article", name=run, exact=True)


def row(parent, text):
    return parent.get_by_role("listitem").filter(has_text=text)


async def tab_to(page, target):
    await expect(target).to_be_visible()
    is_behind = await target.evaluate("(it) => it.compareDocumentPosition(document.activeElement) & 4")
    for _ in range(40):
        if await target.and_(page.locator(":focus")).count():
            return
        await page.keyboard.press("Shift+Tab" if is_behind else "Tab")
    raise AssertionError(f"the Tab key never reaches {target}")


async def look(page, name):
    """Check that nothing sticks out sideways, and that axe-core finds nothing serious.

    A phone is looked at in the dark. With SCREENSHOTS set to a folder, Chromium's picture is kept there.
    To take Firefox's, Playwright would add a style that the page's security policy refuses.
    """
    width, kind = page.viewport_size["width"], page.context.browser.browser_type.name
    await page.evaluate("(scheme) => { document.documentElement.style.colorScheme = scheme }", "dark" * (width < 500))
    if (folder := os.environ.get("SCREENSHOTS")) and kind == "chromium":
        await page.screenshot(path=Path(folder) / f"{name}-{width}.png", full_page=True)
    assert await page.evaluate("() => document.documentElement.scrollWidth") <= width
    need(AXE.exists(), "axe-core")
    if not await page.evaluate("() => 'axe' in window"):
        await page.evaluate(f"() => {{ {AXE.read_text()} }}")
    assert await page.evaluate(_SERIOUS) == []


async def look_at_both_widths(page, name):
    await look(page, name)
    await page.set_viewport_size(PHONE["viewport"])
    await look(page, name)
    await page.set_viewport_size(DESK["viewport"])
