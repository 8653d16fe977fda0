"""A person grants, resumes and stops on the page. `make test-browser` runs these."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.browser.support import DESK, PHONE, button, look, proxy_and_tab, region, start_agent, tab_to
from tests.support.rig import Clock, stuck

PAUSING = {"max_turns": 3, "pause_for": "10m"}


async def by_pointer(page, target, text=None):
    await (target.click() if text is None else target.fill(text))


async def by_finger(page, target, text=None):
    await (target.tap() if text is None else target.fill(text))


async def by_keys(page, target, text=None):
    await tab_to(page, target)
    await (page.keyboard.press("Enter") if text is None else page.keyboard.type(text))


@pytest.mark.parametrize(("screen", "use"), [(DESK, by_pointer), (PHONE, by_finger), (DESK, by_keys)])
async def test_one_paused_run_is_granted_more_and_finishes_and_another_is_stopped(screen, use):
    async with proxy_and_tab(screen, **PAUSING) as (rig, page):
        await expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
        await look(page, "empty")
        worker, runaway = start_agent(rig, "/r/worker", calls=5), start_agent(rig, "/r/runaway")
        await expect(page.get_by_role("heading", name="2 runs are waiting for you")).to_be_visible()
        await expect(page).to_have_title("(2) turnstop")
        card = page.get_by_role("article", name="worker")
        await expect(card).to_contain_text("It used 3 of 3 turns.")
        await look(page, "paused")

        await use(page, card.get_by_label("More turns"), "7")
        await use(page, button(card, "Grant"))
        assert (await worker).ok
        await expect(region(page, "Finished")).to_contain_text("6 of 10")

        await use(page, button(page, "Stop runaway"))
        await look(page, "question")
        await use(page, button(page, "Cancel"))
        assert (await rig.run("runaway"))["state"] == "paused"
        await use(page, button(page, "Stop runaway"))
        await use(page, button(page, "Stop the run"))
        assert "an operator stopped it" in (await runaway).error
        await expect(page.get_by_role("heading", name="Nothing is waiting for you")).to_be_visible()
        await look(page, "calm")

        await use(page, region(page, "Stopped").get_by_role("link", name="runaway"))
        await expect(page.get_by_role("heading", name="runaway")).to_be_focused()
        assert page.url == f"{rig.admin_url}/#run=runaway"
        assert len(rig.provider.turns) == 6 + 3


async def test_focus_and_typed_text_outlast_updates_and_the_end_of_the_pause():
    clock = Clock()
    async with proxy_and_tab(clock=clock, **PAUSING) as (rig, page):
        await rig.agent(at="/r/older", prompt="99").turn()
        typed_for = start_agent(rig, "/r/typed-for")
        field = page.get_by_role("article", name="typed-for").get_by_label("More turns")
        await field.fill("15")
        await page.keyboard.press("ArrowLeft")

        older = start_agent(rig, "/r/older")  # its card goes in front
        await expect(page.get_by_role("article").first).to_contain_text("older")
        await page.keyboard.type("2")
        clock.skip(601)
        await rig.control("POST", "/runs/older/stop")  # which also wakes the other waiter
        assert not (await older).ok and not (await typed_for).ok
        await expect(page.get_by_role("article")).to_have_count(1)
        await expect(page.get_by_role("article")).to_contain_text("Stopped")
        await expect(field).to_be_focused()
        await expect(field).to_have_value("125")

        await page.keyboard.press("Enter")
        await expect(region(page, "Live")).to_contain_text("3 of 128")


async def test_a_bad_amount_changes_nothing_and_its_cause_is_shown():
    async with proxy_and_tab(**PAUSING) as (rig, page):
        agent = start_agent(rig, "/r/job", calls=3)
        field = page.get_by_label("More turns")
        for amount in ("-5", "lots", " ", ""):
            await field.fill(amount)
            if amount:
                async with page.expect_response("**/resume") as answer:
                    await field.press("Enter")
                cause = (await (await answer.value).json())["error"]["message"]
                await expect(page.get_by_role("alert")).to_have_text(cause)
                await expect(button(page, "Grant")).to_be_enabled()
            else:
                await field.press("Enter")
            run = await rig.run("job")
            assert (run["state"], run["limits"]["max_turns"]) == ("paused", 3)
        await look(page, "bad-amount")
        await field.fill(" 1 ")
        await field.press("Enter")
        assert (await agent).ok


async def test_one_grant_covers_every_limit_that_is_spent():
    async with proxy_and_tab(max_total_tokens=330, **PAUSING) as (rig, page):
        agent = start_agent(rig, "/r/job", calls=3)
        await page.get_by_label("More tokens").fill("1.5k")
        await button(page, "Grant").click()
        assert (await agent).ok
        limits = (await rig.run("job"))["limits"]
        assert (limits["max_turns"], limits["max_total_tokens"]) == (5, 1830)


async def test_a_run_that_is_out_of_time_is_offered_half_as_much_again():
    clock = Clock()
    async with proxy_and_tab(clock=clock, max_duration="10m", pause_for="1h") as (rig, page):
        agent = rig.agent(at="/r/slow", prompt="9")
        await agent.turn()
        clock.skip(660)
        waiting = asyncio.create_task(agent.turn())
        await expect(page.get_by_label("More time")).to_have_value("5m")
        await button(page, "Grant").click()
        assert (await waiting).ok
        run = await rig.run("slow")
        assert run["limits"]["max_duration"] - run["used"]["max_duration"] == pytest.approx(300, abs=30)


@pytest.mark.parametrize(
    ("settings", "prefix", "sentence", "label"),
    [
        ({"session_max_total_tokens": 100}, "/s/night", "Its session used 110 of 100 tokens", "Grant to session"),
        ({"window": "day", "window_max_tokens": 100}, "", "All runs together used 110 of 100", "Grant to all"),
        (
            {"teams": {"search": {"window": "month", "window_max_tokens": 100}}},
            "/t/search",
            "Team search used 110 of 100 tokens",
            "Grant to team",
        ),
    ],
    ids=["session", "window", "team"],
)
async def test_runs_that_wait_on_one_budget_share_one_grant(settings, prefix, sentence, label):
    async with proxy_and_tab(pause_for="10m", **settings) as (rig, page):
        agents = [start_agent(rig, f"{prefix}/r/first", calls=2)]
        await expect(page.get_by_role("article")).to_contain_text(sentence)
        agents.append(start_agent(rig, f"{prefix}/r/second", calls=2))
        await expect(page.get_by_role("article")).to_contain_text("The same grant frees 1 other run.")
        await expect(region(page, "Also paused")).to_contain_text("second")
        await look(page, label.replace(" ", "-"))
        await page.get_by_label("More tokens").fill("1890")
        await button(page, label).click()
        assert [(await agent).error for agent in agents] == [None, None]
        if "session" not in label:
            await expect(region(page, "Budgets")).to_contain_text("660 of 2k")


@pytest.mark.parametrize("screen", [DESK, PHONE], ids=["desk", "phone"])
async def test_a_loop_shows_its_tool_and_steer_and_can_be_resumed(screen):
    async with proxy_and_tab(screen, max_consecutive_identical_tool_calls=3) as (rig, page):
        rig.provider.script = stuck()
        await rig.agent(at="/r/loop").until_stopped()
        await page.goto(f"{rig.admin_url}/#run=loop")
        await expect(page.get_by_role("main")).to_contain_text("ls repeated an earlier call in 5 of its 6 calls.")
        await tab_to(page, page.get_by_role("slider"))
        for key in ("Home", "ArrowRight", "ArrowRight", "ArrowRight"):
            await page.keyboard.press(key)
        await expect(page.locator(".readout > *")).to_contain_text(["Turn 4", "110 tokens", "ls \u00d74", "Steered"])
        await look(page, "loop")

        await button(page, "Resume").click()
        await button(page.get_by_role("dialog"), "Resume").click()
        await expect(page.locator(".badge")).to_have_text("Live")


async def test_a_stop_of_everything_is_shown_and_can_be_lifted():
    async with proxy_and_tab() as (rig, page):
        await rig.agent(prompt="9").turn()
        await rig.control("POST", "/stop")
        await expect(page.get_by_role("alert")).to_contain_text("All runs are stopped.")
        await look(page, "all-stopped")
        await button(page, "Resume all runs").click()
        await button(page, "Resume").click()
        await expect(page.get_by_role("alert")).to_have_count(0)
        assert (await rig.agent(prompt="0").turn()).ok
