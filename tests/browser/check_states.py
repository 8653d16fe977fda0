"""The page when signed out, cut off or shown odd names, and under `turnstop demo --ui`."""

import asyncio
import signal

from playwright.async_api import expect

from tests.browser.support import PHONE, browser_tab, button, look, proxy_and_tab, region
from tests.support.agents import loopback_only
from tests.support.provider import Provider, Say
from tests.support.redis import RedisServer
from tests.support.rig import TOKEN, command, in_process


async def test_the_token_leaves_the_address_and_a_runs_link_opens_in_a_new_tab():
    async with proxy_and_tab() as (rig, page):
        await rig.agent(at="/s/night/r/job", prompt="9").turn()
        link = page.get_by_role("link", name="night:job")
        await expect(link).to_be_visible()
        assert page.url == f"{rig.admin_url}/"
        assert await page.context.storage_state() == {"cookies": [], "origins": []}

        other = await page.context.new_page()
        await other.goto(f"{rig.admin_url}/{await link.get_attribute('href')}")
        await expect(other.get_by_role("heading", name="night:job")).to_be_visible()
        await other.goto(f"{rig.admin_url}/#run=gone")
        await expect(other.get_by_role("heading", name="No such run")).to_be_visible()
        await look(other, "no-such-run")

        await button(other, "Sign out").click()
        await expect(page.get_by_label("Admin token")).to_be_visible()
        await other.reload()
        await expect(other.get_by_label("Admin token")).to_be_visible()


async def test_signing_in_leads_to_the_run_that_the_link_named():
    async with proxy_and_tab(PHONE) as (rig, page):
        await rig.agent(at="/r/job", prompt="9").turn()
        await page.goto(f"{rig.admin_url}/#token=stale&run=job")
        await expect(page.get_by_role("alert")).to_contain_text("refused that token")
        assert page.url == f"{rig.admin_url}/#run=job"
        await look(page, "signed-out")
        await page.get_by_label("Admin token").fill(f" {TOKEN} ")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("heading", name="job")).to_be_visible()


async def test_the_page_says_when_the_proxy_or_its_store_is_gone_and_recovers(tmp_path):
    with loopback_only(), RedisServer(tmp_path) as redis:
        settings = {"store": redis.url, "admin_listen": "127.0.0.1:9787"}
        async with Provider() as provider, browser_tab() as page:
            provider.script = lambda seen: Say(calls=[("ls", {})])
            async with in_process(provider.url, **settings) as rig:
                await rig.agent(at="/r/job").turn()
                await page.goto(f"{rig.admin_url}/#token={TOKEN}")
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
                await look(page, "error")


async def test_names_that_a_client_chose_stay_text():
    tool, model = "<b>bold</b>" + "x" * 50, "<i>model</i>&amp;" + "y" * 60
    async with proxy_and_tab(PHONE, mode="observe", max_turns=1) as (rig, page):
        rig.provider.script = lambda seen: Say(calls=[(tool, {})])
        await rig.agent(at="/r/" + "z" * 128, model=model).turns(2)
        await expect(region(page, "Live")).to_contain_text(model)
        await expect(region(page, "Live")).to_contain_text("Would have been stopped by max_turns")
        await look(page, "names")
        await page.get_by_role("link", name="zzz").click()
        await expect(page.get_by_role("table")).to_contain_text(tool)
        await look(page, "names-run")


async def test_a_filter_narrows_a_long_list_and_enter_opens_the_one_match():
    async with proxy_and_tab() as (rig, page):
        for number in range(25):
            await rig.agent(at=f"/r/job-{number}", prompt="9").turn()
        rows = region(page, "Live").get_by_role("listitem")
        await expect(button(page, "Show all 25")).to_be_visible()
        await expect(rows).to_have_count(20)
        await button(page, "Show all 25").click()
        await expect(rows).to_have_count(25)
        await page.get_by_role("searchbox").press_sequentially("JOB-2")
        await expect(rows).to_have_count(6)
        await page.keyboard.type("4\n")
        await expect(page.get_by_role("heading", name="job-24")).to_be_visible()


async def test_the_demo_has_runs_in_every_state_until_ctrl_c(tmp_path):
    with loopback_only():
        demo = await command(tmp_path, "demo", "--ui")
        try:
            await demo.stdout.readuntil(b"  http")
            link = "http" + (await demo.stdout.readline()).decode().strip()
            async with browser_tab() as page:
                await page.goto(link)
                await expect(page.get_by_role("article")).to_have_count(2)
                await expect(region(page, "Stopped").get_by_role("listitem")).to_have_count(2)
                await expect(region(page, "Live")).to_contain_text("triage-tickets")
                await expect(region(page, "Budgets").get_by_role("listitem")).to_have_count(3)
                await look(page, "demo")
                await button(page.get_by_role("article", name="migrate-invoices"), "Grant").click()
                await expect(region(page, "Finished")).to_contain_text("migrate-invoices", timeout=60_000)
                await page.get_by_role("link", name="fix-flaky-test").click()
                await expect(page.get_by_role("slider")).to_be_visible()
                await look(page, "demo-run")
            demo.send_signal(signal.SIGINT)
            _, errors = await asyncio.wait_for(demo.communicate(), 30)
            assert (demo.returncode, errors) == (0, b"")
        finally:
            if demo.returncode is None:
                demo.kill()
                await demo.wait()
    assert not list(tmp_path.iterdir())
