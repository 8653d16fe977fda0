"""The page when signed out, cut off or shown odd names, and under `turnstop demo --ui`."""

import asyncio
import re
import signal

from playwright.async_api import expect

from tests.browser.support import (
    PHONE,
    button,
    card,
    in_the_browsers_loop,
    link,
    look,
    look_at_both_widths,
    proxy_and_tab,
    region,
    row,
    sign_in,
    tab_of,
    visit,
)
from tests.support.provider import Provider, Say
from tests.support.redis import RedisServer
from tests.support.rig import TOKEN, busy, command, in_process

pytestmark = in_the_browsers_loop


async def test_the_token_leaves_the_address_and_a_runs_link_opens_in_a_new_tab(browser):
    async with proxy_and_tab(browser) as (rig, page):
        await look(page, "empty")
        await rig.agent(at="/s/night/r/job", prompt="9").turn()
        address = await link(page, "night:job").get_attribute("href")
        assert page.url == f"{rig.admin_url}/"
        assert await page.evaluate("() => [document.cookie, localStorage.length]") == ["", 0]

        other = await page.context.new_page()
        await other.goto(f"{rig.admin_url}/{address}")
        await expect(other.get_by_role("heading", name="night:job")).to_be_visible()
        await visit(other, "#/runs/gone%")
        await expect(other.get_by_role("heading", name="No such run")).to_be_visible()
        await look(other, "no-such-run")

        await button(other, "Sign out").click()
        await expect(page.get_by_label("Token or key")).to_be_visible()
        await other.reload()
        await expect(other.get_by_label("Token or key")).to_be_visible()


async def test_signing_in_with_a_pasted_link_leads_to_the_run_that_the_address_named(browser):
    async with proxy_and_tab(browser, PHONE) as (rig, page):
        await rig.agent(at="/r/job", prompt="9").turn()
        await visit(page, "#token=stale&run=job")
        await expect(page.get_by_role("alert")).to_contain_text("refused that token")
        assert page.url == f"{rig.admin_url}/#run=job"
        await look(page, "signed-out")
        await page.get_by_label("Token or key").fill(f" {rig.admin_url}/#token={TOKEN} ")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("heading", name="job")).to_be_visible()


async def test_the_page_says_when_the_proxy_or_its_store_is_gone_and_recovers(browser, tmp_path):
    with RedisServer(tmp_path) as redis:
        settings = {"store": redis.url, "admin_listen": "127.0.0.1:9787"}
        async with Provider() as provider, tab_of(browser) as page:
            provider.script = busy()
            async with in_process(provider.url, **settings) as rig:
                await rig.agent(at="/r/job").turn()
                await sign_in(page, rig)
                await expect(region(page, "Live")).to_contain_text("job")
            await expect(page.get_by_role("alert")).to_contain_text("The proxy is out of reach.")
            await button(page, "Stop job").click()
            await button(page, "Stop the run").click()
            await expect(page.get_by_role("status")).to_contain_text("The proxy did not answer.")
            await look(page, "offline")
            await button(page, "Dismiss").click()

            async with in_process(provider.url, **settings):
                await expect(page.get_by_role("alert")).to_have_count(0)
                redis.stop()
                await expect(page.get_by_role("alert")).to_contain_text("store")


async def test_names_that_a_client_chose_stay_text(browser):
    tool, model, user = "<b>bold</b>" + "x" * 50, "<i>model</i>&amp;" + "y" * 60, "<u>user</u>" + "w" * 200
    settings = {"mode": "observe", "max_turns": 1, "budgets": {"daily": {"per": "user", "turns": 5}}}
    async with proxy_and_tab(browser, PHONE, **settings) as (rig, page):
        rig.provider.script = lambda seen: Say(calls=[(tool, {})])
        await rig.agent(at="/r/" + "z" * 128, model=model, headers={"x-turnstop-user": user}).turns(2)
        await expect(region(page, "Live")).to_contain_text("It would have been stopped by the run's turn limit.")
        for number, (address, text) in enumerate(
            [("#/", model), ("#/runs/" + "z" * 128, tool), ("#/spending", model), ("#/budgets", "daily, per user")]
        ):
            await visit(page, address)
            await expect(page.get_by_role("main")).to_contain_text(text)
            await expect(page.get_by_role("main")).to_contain_text(user)
            await look(page, f"names-{number}")


async def test_the_demo_answers_all_four_questions_until_ctrl_c(browser, tmp_path):
    demo = await command(tmp_path, "demo", "--ui")
    try:
        await demo.stdout.readuntil(b"  http")
        address = "http" + (await demo.stdout.readline()).decode().strip()
        async with tab_of(browser) as page:
            await page.goto(address)
            await expect(page.get_by_role("article")).to_have_count(2)
            await expect(region(page, "Stopped").get_by_role("listitem")).to_have_count(2)
            await expect(region(page, "Live")).to_contain_text("triage-tickets")
            await look_at_both_widths(page, "demo")
            await button(card(page, "billing~migrate-invoices"), "Grant").click()
            await expect(card(page, "billing~migrate-invoices")).to_contain_text("admin granted run")
            await link(page, "search~fix-flaky-test").click()
            await expect(region(page, "Worth a look")).to_contain_text("It called edit_file.")
            await page.get_by_role("searchbox").fill("refunds")
            await expect(row(page, "billing~check-refunds").first).to_contain_text("Finished")
            await link(page, "Spending").click()
            await expect(region(page, "By repo").get_by_role("listitem")).to_have_count(3)
            await expect(page.get_by_role("main")).to_contain_text(re.compile("Lost to cache misses.*system prompt"))
            await page.get_by_role("slider").press("Home")
            await expect(page.locator(".readout > b")).to_have_text(re.compile(r": \$.*[1-9]"))
            await look_at_both_widths(page, "spending")
        demo.send_signal(signal.SIGINT)
        _, errors = await asyncio.wait_for(demo.communicate(), 30)
        assert (demo.returncode, errors) == (0, b"")
    finally:
        if demo.returncode is None:
            demo.kill()
            await demo.wait()
    assert not list(tmp_path.iterdir())
