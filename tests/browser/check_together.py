"""The page while other people act and other runs come and go."""

import asyncio
import contextlib

from playwright.async_api import expect

from tests.browser.support import (
    button,
    card,
    counted_calls,
    in_the_browsers_loop,
    issue,
    link,
    look,
    proxy_and_tab,
    region,
    row,
    sign_in,
    start_agent,
    tab_of,
    visit,
)
from tests.support.provider import Provider
from tests.support.redis import RedisServer
from tests.support.rig import Clock, in_process

pytestmark = in_the_browsers_loop
PAUSING = {"max_turns": 3, "pause_for": "10m"}


async def test_of_two_people_at_two_replicas_only_the_first_decides_and_the_second_is_told_who_did_what(
    browser, tmp_path
):
    async with contextlib.AsyncExitStack() as stack:
        redis, provider = stack.enter_context(RedisServer(tmp_path)), await stack.enter_async_context(Provider())
        provider.script, pages = counted_calls(), []
        for user in ("lead", "on-call"):
            rig = await stack.enter_async_context(in_process(provider.url, store=redis.url, **PAUSING))
            pages.append(await stack.enter_async_context(tab_of(browser)))
            await sign_in(pages[-1], rig, await issue(rig, role="approver", user=user))
        first, second = pages

        runaway = start_agent(rig, "/r/runaway")
        await card(second, "runaway").get_by_label("More turns").fill("100")
        await button(first, "Stop runaway").click()
        await button(first, "Stop the run").click()
        assert not (await runaway).ok
        await expect(card(second, "runaway")).to_contain_text("lead stopped run runaway.")
        await card(second, "runaway").get_by_label("More turns").press("Enter")
        await expect(second.get_by_role("status")).to_contain_text("Too late: lead stopped run runaway")
        await look(second, "too-late")
        assert (await rig.run("runaway"))["stop_reason"] == "operator"

        worker = start_agent(rig, "/r/worker", calls=4)
        fields = [card(page, "worker").get_by_label("More turns") for page in pages]
        for field in fields:
            await field.fill("5")
        await asyncio.gather(*(field.press("Enter") for field in fields))
        for page in pages:
            await expect(page.get_by_role("status")).to_contain_text("granted run worker another 5 turns")
        said = sorted([(await page.get_by_role("status").inner_text())[:3] for page in pages])
        assert (said, (await worker).ok, (await rig.run("worker"))["limits"]["max_turns"]) == (["Too", "You"], True, 8)


async def test_a_grant_to_a_team_for_a_run_that_someone_has_just_stopped_does_nothing(browser):
    async with proxy_and_tab(browser, pause_for="10m", teams={"ads": {"window_max_tokens": 100}}) as (rig, page):
        agent, own = start_agent(rig, "/t/ads/r/job"), card(page, "ads~job")
        await own.get_by_label("More tokens").fill("5k")
        await rig.control("POST", "/runs/ads~job/stop")
        await expect(own).to_contain_text("admin stopped run ads~job.")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("status")).to_contain_text("Too late: admin stopped run ads~job")
        assert not (await agent).ok and (await rig.control("GET", "/teams/ads"))["decided"] is None


async def test_a_question_that_stays_open_while_its_run_finishes_does_nothing(browser):
    async with proxy_and_tab(browser) as (rig, page):
        agent = rig.agent(at="/r/job", prompt="1")
        await agent.turn()
        await button(page, "Stop job").click()
        await agent.turn()
        await expect(page.locator("main")).to_contain_text("No run is at work")
        await button(page, "Stop the run").click()
        await expect(page.get_by_role("status")).to_contain_text("is finished. Nothing was done.")
        assert (await rig.run("job"))["activity"] == "finished"


async def test_nothing_moves_under_the_pointer_as_cards_come_and_go(browser):
    async with proxy_and_tab(browser, teams={"urgent": {"pause_for": "2m"}}, **PAUSING) as (rig, page):
        agents = [start_agent(rig, "/r/above", calls=3)]
        await expect(card(page, "above")).to_be_visible()
        agents.append(start_agent(rig, "/r/meant", calls=3))
        await rig.agent(at="/r/live", prompt="9").turn()
        grant, stop = button(card(page, "meant"), "Grant"), button(page, "Stop live")
        await grant.hover()
        before = await grant.bounding_box()

        await rig.control("POST", "/runs/above/resume")
        agents.append(start_agent(rig, "/t/urgent/r/new"))
        await expect(card(page, "urgent~new")).to_be_visible()
        await expect(card(page, "above")).to_contain_text("admin resumed run above")
        await page.wait_for_timeout(7000)  # for longer than a settled card stays by itself
        assert await grant.bounding_box() == before
        await page.mouse.down()
        await page.mouse.up()
        assert (await agents[1]).ok and (await rig.run("urgent~new"))["state"] == "paused"

        await stop.hover()
        before = await stop.bounding_box()
        agents.append(start_agent(rig, "/r/last"))
        await expect(card(page, "last")).to_be_attached()
        assert abs((await stop.bounding_box())["y"] - before["y"]) <= 1

        await rig.control("POST", "/stop")
        await asyncio.gather(*agents)
        await page.mouse.move(1, 1)
        await expect(page.get_by_role("article")).to_have_count(0)


async def test_focus_and_typed_text_outlast_updates_and_the_end_of_the_pause(browser):
    clock, teams = Clock(), {name: {"window": "month", "window_max_tokens": 1000} for name in ("calm", "busy")}
    async with proxy_and_tab(browser, clock=clock, teams=teams, **PAUSING) as (rig, page):
        field = row(region(page, "Budgets"), "calm").get_by_label("More tokens")
        await field.fill("15")
        await page.keyboard.press("ArrowLeft")
        agent = start_agent(rig, "/t/busy/r/job")  # its team becomes the fullest, and its card goes on top
        await expect(card(page, "busy~job")).to_be_attached()
        await page.keyboard.type("2\n")
        await expect(page.get_by_role("status")).to_contain_text("You granted team calm another 125 tokens")

        field = card(page, "busy~job").get_by_label("More turns")
        await field.fill("40")
        clock.skip(601)
        await rig.control("POST", "/teams/calm/resume")  # which also wakes the waiting request
        assert not (await agent).ok
        await expect(card(page, "busy~job")).to_contain_text("Stopped")
        await expect(field).to_be_focused()
        await expect(field).to_have_value("40")


async def test_a_key_sees_and_does_only_what_its_role_and_team_allow(browser):
    teams = {name: {"window": "day", "window_max_cost_usd": 5} for name in ("search", "billing")}
    async with proxy_and_tab(browser, teams=teams, **PAUSING) as (rig, page):
        agents = [start_agent(rig, f"/t/{team}/r/job", calls=3) for team in teams]
        await expect(page.get_by_role("article")).to_have_count(2)

        await sign_in(page, rig, await issue(rig, role="viewer", user="auditor"))
        await expect(page.get_by_role("heading", name="2 runs are waiting for a decision")).to_be_visible()
        await expect(page.get_by_role("main").locator("button, input")).to_have_count(0)
        await look(page, "viewer")

        await sign_in(page, rig, await issue(rig, role="approver", user="lead", team="search"))
        await expect(page.get_by_role("banner")).to_contain_text("lead, approver of search")
        await button(card(page, "search~job"), "Grant").click()
        assert (await agents[0]).ok
        for screen, own in [("Now", "search~job"), ("Runs", "search~job"), ("Spending", "Team search")]:
            await link(page, screen).or_(page.get_by_role("link", name=f"{screen} 0")).click()
            await expect(page.get_by_role("main")).to_contain_text(own)
            await expect(page.locator("body")).not_to_contain_text("billing")
            await expect(button(page, "Stop everything")).to_have_count(0)
        await visit(page, "#/runs/billing~job")
        await expect(page.get_by_role("heading", name="No such run")).to_be_visible()

        await visit(page, f"#token={await issue(rig, role='agent')}")
        await expect(page.get_by_role("alert")).to_contain_text("That key is an agent's.")
        await rig.control("POST", "/stop")
        await agents[1]
