"""A real browser in front of a real proxy, where neither can reach anything else."""

import asyncio
import contextlib
import itertools
import os
import shutil
from pathlib import Path

from playwright.async_api import async_playwright, expect

from tests.support.agents import loopback_only
from tests.support.needs import need
from tests.support.provider import Provider, Say
from tests.support.rig import TOKEN, in_process

DESK = {"viewport": {"width": 1200, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True, "color_scheme": "dark"}
expect.set_options(timeout=20_000)


@contextlib.asynccontextmanager
async def browser_tab(screen=DESK):
    """Fails if a script throws, or the page does anything that its security policy forbids."""
    need(program := shutil.which("chromium"), "chromium")
    problems = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, env={})
        context = await browser.new_context(**screen)
        context.on("weberror", lambda error: problems.append(error.error))
        context.on("console", lambda message: "Security Policy" in message.text and problems.append(message.text))
        yield await context.new_page()
        await browser.close()
    assert problems == []


@contextlib.asynccontextmanager
async def proxy_and_tab(screen=DESK, **settings):
    """The page is open and signed in. An agent's prompt is the number of calls that it makes before it answers."""
    numbers = itertools.count()

    def script(seen):
        messages = seen.json["messages"]
        done = sum(message["role"] == "assistant" for message in messages) >= int(messages[0]["content"])
        return Say(text="Done.") if done else Say(calls=[("ls", {"page": next(numbers)})])

    with loopback_only():
        async with Provider() as provider, in_process(provider.url, **settings) as rig, browser_tab(screen) as page:
            provider.script, rig.provider = script, provider
            await page.goto(f"{rig.admin_url}/#token={TOKEN}")
            yield rig, page


def start_agent(rig, at, calls=99):
    """A task that gives the agent's last answer: its final one, or the error that ended it."""

    async def work():
        agent = rig.agent(at=at, prompt=str(calls), stream=True)
        while (answer := await agent.turn()).ok and len(agent.history) % 2:
            pass
        return answer

    return asyncio.create_task(asyncio.wait_for(work(), 90))


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(parent, name):
    return parent.get_by_role("button", name=name, exact=True)


async def tab_to(page, target):
    await expect(target).to_be_visible()
    for _ in range(30):
        if await target.and_(page.locator(":focus")).count():
            return
        await page.keyboard.press("Tab")
    raise AssertionError(f"the Tab key never reaches {target}")


async def look(page, name):
    """Check that nothing sticks out sideways. With SCREENSHOTS set to a folder, keep a picture there."""
    if folder := os.environ.get("SCREENSHOTS"):
        await page.screenshot(path=Path(folder) / f"{name}-{page.viewport_size['width']}.png", full_page=True)
    assert await page.evaluate("() => document.documentElement.scrollWidth") <= page.viewport_size["width"]
