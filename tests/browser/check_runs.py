"""Finding a run among thousands, and reading how it stands."""

import asyncio
import contextlib
import itertools
import sqlite3
import time

from playwright.async_api import expect

from tests.benchmarks.scale import COPY_RUN
from tests.browser.support import (
    button,
    card,
    in_the_browsers_loop,
    link,
    look_at_both_widths,
    proxy_and_tab,
    region,
    row,
    start_agent,
    tab_to,
    visit,
)
from tests.support.provider import Provider, Say
from tests.support.rig import Clock, in_process

pytestmark = in_the_browsers_loop
CLAUDE = {"user-agent": "claude-cli/2.1.0 (external, cli)"}
MCP_TOOLS = [f"mcp__company_issue_tracker__get_project_issue_{what}" for what in ("comments", "history", "watchers")]


async def store_with_old_runs(file, runs):
    async with Provider() as provider, in_process(provider.url, store=file) as rig:
        await rig.agent(at="/r/seed").turn()
    with contextlib.closing(sqlite3.connect(file)) as store:
        store.execute("CREATE TEMP TABLE seed AS SELECT * FROM records WHERE key LIKE '%seed%'")
        store.execute(COPY_RUN, {"runs": runs, "now": time.time() - 7200})
        store.commit()
    return file


async def test_a_search_reaches_every_run_and_back_returns_to_the_same_place(browser, sqlite):
    async with proxy_and_tab(browser, store=await store_with_old_runs(sqlite, 3000)) as (rig, page):
        for name in ("build-4", "build-41"):
            await rig.agent(at=f"/r/{name}", prompt="9").turn()
        field, main, rows = page.get_by_role("searchbox"), page.get_by_role("main"), page.get_by_role("listitem")
        await field.press_sequentially("-0000001")
        await expect(main).to_contain_text("1 run for “-0000001”.")
        await expect(field).to_be_focused()

        await field.fill("OLD-00001")
        await expect(main).to_contain_text("100 runs for “OLD-00001”")
        await link(page, "Older →").click()
        await expect(rows.first).to_contain_text("old-0000149")
        address, found = page.url, link(page, "old-0000110")
        await found.hover()
        before = await found.bounding_box()
        await found.click()
        await expect(page.get_by_role("heading", name="old-0000110")).to_be_visible()
        await page.evaluate("() => history.back()")
        await expect(found).to_be_focused()
        assert (page.url, await field.input_value(), await found.bounding_box()) == (address, "OLD-00001", before)

        await field.fill("")
        await expect(main).to_contain_text("At least 1,000 runs")
        await look_at_both_widths(page, "runs")
        await page.get_by_label("State").select_option("At work")
        await expect(rows).to_have_count(2)
        await page.reload()
        await expect(rows).to_have_count(2)
        await field.fill("build-4")
        await field.press("Enter")
        await expect(page.get_by_role("heading", name="build-4", exact=True)).to_be_visible()
        await visit(page, "#/runs?since=whenever")
        await expect(main).to_contain_text("a duration such as")


async def test_each_run_is_shown_as_what_it_is_doing_and_unnamed_ones_can_be_told_apart(browser):
    clock = Clock()
    async with proxy_and_tab(browser, clock=clock, max_turns=2, pause_for="1h") as (rig, page):
        await rig.agent(at="/r/silent", prompt="9").turn()
        clock.skip(600)
        quitter = start_agent(rig, "/r/quitter")
        await expect(card(page, "quitter")).to_contain_text("Paused")
        quitter.cancel()
        claude = CLAUDE | {"x-turnstop-user": "dev-1"}
        await asyncio.gather(*(rig.agent(prompt=str(9 + number), headers=claude).turn() for number in range(4)))
        rig.provider.script = lambda seen: Say(status=529)
        for _ in range(3):
            await rig.agent(at="/r/unlucky").ask()

        live = region(page, "Live")
        await expect(row(live, "unlucky")).to_contain_text("3 in a row, the last with HTTP 529")
        await expect(row(live, "silent")).to_contain_text("It has been quiet")
        await expect(card(page, "quitter")).to_contain_text("Its agent has stopped waiting")
        unnamed = row(live, "At work").filter(has_text="dev-1").filter(has_text="last called ls")
        names = await unnamed.get_by_role("link").all_inner_texts()
        assert len({name[:9] for name in names}) == 4
        await look_at_both_widths(page, "states")


async def test_helper_calls_are_left_out_unless_asked_for(browser):
    async with proxy_and_tab(browser) as (rig, page):
        await rig.agent(at="/r/job", prompt="9").turn()
        naming = {"tools": False, "prompt": "0", "system": "You are naming a coding session."}
        await rig.agent("messages", headers=CLAUDE, **naming).turn()
        await link(page, "Runs").click()
        await expect(page.get_by_role("main")).to_contain_text("1 run.")
        await page.get_by_label("With helper calls").check()
        await expect(row(page, "helper call")).to_have_count(1)


async def test_a_run_of_500_turns_shows_the_loop_that_was_judged_its_note_and_its_dearest_turn(browser):
    numbers = itertools.count(1)

    def script(seen):
        n = next(numbers)
        prompt = 20_000 + 200 * n
        sizes = {
            "prompt": prompt,
            "cache_read": 0 if n in (1, 470) else prompt - 200,
            "output": 60_000 if n == 123 else 400,
        }
        if n > 494:
            return Say(calls=[("check_build", {"id": n % 2})], **sizes)
        return Say(calls=[("run_tests", {}) if n % 4 == 0 else (MCP_TOOLS[n % 3], {"issue": n})], **sizes)

    async with proxy_and_tab(browser, max_stale_turns=3, max_turns=1000, max_total_tokens="100M") as (rig, page):
        rig.provider.script = script
        name = "nightly-migration-of-the-customer-accounts-and-their-invoices"
        payer = {"x-turnstop-user": "ci-bot", "x-turnstop-labels": "repo=acme/customer-accounts,pr=1284"}
        agent = rig.agent(at=f"/r/{name}", headers=payer, result=lambda number: f"result {min(number, 494)}")
        while (await agent.turn()).ok:
            pass
        await visit(page, f"#run={name}")
        worth = region(page, "Worth a look")
        await expect(row(worth, "A loop rule counted")).to_contain_text("It called check_build.")
        await expect(row(worth, "missed the prompt cache")).to_contain_text("Turn 470")
        await expect(page.get_by_role("main")).to_contain_text((await rig.run(name))["cache_advice"].replace("`", ""))
        await expect(row(worth, "Steered")).to_contain_text("Try a different approach")
        await expect(page.get_by_role("slider")).to_contain_text("get_project_issue_watchers")
        await expect(region(page, "About")).to_contain_text("pr=1284")
        await expect(page.get_by_role("table")).to_contain_text("named run")
        await look_at_both_widths(page, "long-run")

        readout = page.locator(".readout")
        await button(row(worth, "The dearest turn"), "Turn 123").click()
        await expect(readout).to_contain_text("Turn 123")
        await tab_to(page, page.get_by_role("slider"))
        for key in ("Home", "PageDown", "ArrowRight"):
            await page.keyboard.press(key)
        await expect(readout).to_contain_text("Turn 27")
        await button(page, "Later").click()
        await expect(page.get_by_role("row").nth(1)).to_contain_text("100")
