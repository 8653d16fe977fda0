"""A person grants, resumes and stops on the page. `make test-browser` runs these."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.browser.support import (
    DESK,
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
    start_agent,
    tab_to,
    visit,
)
from tests.support.provider import Say
from tests.support.rig import Clock

pytestmark = in_the_browsers_loop
PAUSING = {"max_turns": 3, "pause_for": "10m"}


async def by_pointer(page, target, text=None):
    await (target.click() if text is None else target.fill(text))


async def by_finger(page, target, text=None):
    can_tap = page.context.browser.browser_type.name == "chromium"
    await (target.tap() if text is None and can_tap else by_pointer(page, target, text))


async def by_keys(page, target, text=None):
    await tab_to(page, target)
    await (page.keyboard.press("Enter") if text is None else page.keyboard.type(text))


@pytest.mark.parametrize(
    ("screen", "use"), [(DESK, by_pointer), (PHONE, by_finger), (DESK, by_keys)], ids=["pointer", "phone", "keys"]
)
async def test_one_paused_run_is_granted_more_and_another_is_stopped_found_and_resumed(browser, screen, use):
    async with proxy_and_tab(browser, screen, **PAUSING) as (rig, page):
        await expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
        worker, runaway = start_agent(rig, "/r/worker", calls=5), start_agent(rig, "/r/runaway")
        await expect(page.get_by_role("heading", name="2 runs are waiting for you")).to_be_visible()
        await expect(page).to_have_title("(2) turnstop")
        await expect(card(page, "worker")).to_contain_text("Its turn limit is reached, at 3 of 3 turns.")

        await use(page, card(page, "worker").get_by_label("More turns"), "7")
        await use(page, button(card(page, "worker"), "Grant"))
        assert (await worker).ok
        said = "You granted run worker another 7 turns, so it now has 10 turns in all."
        await expect(page.get_by_role("status")).to_have_text(said)
        await look(page, "granted")

        await use(page, button(card(page, "runaway"), "Stop runaway"))
        await look(page, "question")
        await use(page, button(page, "Cancel"))
        assert (await rig.run("runaway"))["state"] == "paused"
        await use(page, button(card(page, "runaway"), "Stop runaway"))
        await use(page, button(page, "Stop the run"))
        assert "an operator stopped it" in (await runaway).error
        await expect(page.get_by_role("heading", name="Nothing is waiting for you")).to_be_visible()
        await expect(row(region(page, "Stopped"), "runaway")).to_contain_text("Stopped by admin")

        await use(page, page.get_by_role("searchbox"), "away")
        await expect(page.get_by_role("main")).to_contain_text("1 run for “away”.")
        await use(page, link(page, "runaway"))
        await expect(page.get_by_role("heading", name="runaway")).to_be_focused()
        assert page.url == f"{rig.admin_url}/#/runs/runaway"
        await use(page, button(page, "Resume runaway"))
        await use(page, button(page.get_by_role("dialog"), "Resume"))
        await expect(region(page, "Decisions")).to_contain_text("admin resumed run runaway.")
        assert len(rig.provider.turns) == 6 + 3


async def test_a_wrong_amount_changes_nothing_and_one_grant_covers_every_limit_that_is_spent(browser):
    clock = Clock()
    async with proxy_and_tab(browser, clock=clock, max_duration="10m", **PAUSING) as (rig, page):
        agent = rig.agent(at="/r/job", prompt="9")
        await agent.turns(3)
        clock.skip(660)
        waiting = asyncio.create_task(agent.turn())
        turns, time = page.get_by_label("More turns"), page.get_by_label("More time")
        await expect(time).to_have_value("5m")
        wrong = [("5", "10", "with its unit"), ("-5", "5m", "whole number of turns"), ("5", "soon", "with its unit")]
        for *amounts, cause in [*wrong, ("", " ", "Type an amount")]:
            await turns.fill(amounts[0])
            await time.fill(amounts[1])
            await button(page, "Grant").click()
            await expect(page.get_by_role("alert")).to_contain_text(cause)
        assert (await rig.run("job"))["decided"] is None
        await look(page, "bad-amount")

        await turns.fill(" 1,000 ")
        await time.fill("1h")
        await time.press("Enter")
        assert (await waiting).ok
        assert (await rig.run("job"))["decided"]["amounts"] == {"turns": 1000, "duration": 3600}


async def test_runs_that_wait_on_one_budget_share_one_grant_to_that_scope(browser):
    teams = {
        "night": {"session_max_total_tokens": 100},
        "search": {"window": "month", "window_max_tokens": 100},
        "chat": {"budgets": {"daily": {"per": "user", "period": "day", "tokens": 100}}},
    }
    async with proxy_and_tab(browser, pause_for="10m", teams=teams) as (rig, page):
        for prefix, scope in [("/t/night/s/one", "session"), ("/t/search", "team"), ("/t/chat", "budget")]:
            user, own = {"headers": {"x-turnstop-user": "dev-1"}}, page.get_by_role("article", name=f"{scope}-first")
            agents = [start_agent(rig, f"{prefix}/r/{scope}-first", calls=2, **user)]
            await expect(own).to_be_visible()
            agents.append(start_agent(rig, f"{prefix}/r/{scope}-second", calls=2, **user))
            await expect(own).to_contain_text("The same grant frees 1 other run.")
            await expect(region(page, "Also paused")).to_contain_text(f"{scope}-second")
            await own.get_by_label("More tokens").fill("5k")
            await button(own, f"Grant to {scope}").click()
            assert [(await agent).error for agent in agents] == [None, None]
            await expect(own).to_contain_text(f"admin granted {scope} ")
        await look_at_both_widths(page, "shared")


async def test_the_amount_on_offer_is_enough_for_a_request_that_did_not_fit_the_overall_budget(browser):
    async with proxy_and_tab(browser, pause_for="10m", window="day", window_max_cost_usd=0.0001) as (rig, page):
        agent = asyncio.create_task(rig.agent(at="/r/big", prompt="0" * 4000).turn())
        await button(page, "Grant to all").click()
        assert (await agent).ok


async def test_budgets_show_their_true_amounts_fullest_first_and_can_be_topped_up_before_they_are_spent(browser):
    settings = {
        "prices": {"dear": {"input": 0, "output": 1000}},
        "teams": {name: {"window": "month", "window_max_cost_usd": 500} for name in ("idle", "search")},
        "budgets": {"daily": {"per": "user", "period": "day", "turns": 10}},
    }
    async with proxy_and_tab(browser, **settings) as (rig, page):
        rig.provider.script = lambda seen: Say("Done.", output=499_600 if seen.json["model"] == "dear" else 0, prompt=0)
        for user in ("dev-1", "dev-2", "dev-2"):
            await rig.agent(at="/t/idle", headers={"x-turnstop-user": user}).turn()
        await rig.agent(at="/t/search", model="dear", headers={"x-turnstop-user": "dev-2"}).turn()
        await link(page, "Budgets").click()
        team, person = (region(page, name).get_by_role("listitem").first for name in ("Teams", "People and labels"))
        await expect(team).to_contain_text("$499.60 of $500")
        await expect(person).to_contain_text("3 of 10")
        await look_at_both_widths(page, "budgets")

        for each, amount, total in [(team, "$25", "$499.60 of $525"), (person, "5", "3 of 15")]:
            await each.get_by_role("textbox").fill(amount)
            await button(each, "Top up").click()
            await expect(each).to_contain_text(total)

        await link(page, "Spending").click()
        await expect(row(region(page, "By team"), "search")).to_contain_text("$499.60")
        await expect(row(region(page, "By model"), "dear")).to_contain_text("$499.60")
        await expect(row(region(page, "By user"), "dev-2")).to_contain_text("$499.60")
        await link(page, "Decisions").click()
        await expect(page.get_by_role("listitem").first).to_contain_text(
            "granted budget daily for dev-2 another 5 turns"
        )
        await look_at_both_widths(page, "decisions")


async def test_a_session_a_team_and_everything_can_be_stopped_and_resumed_where_a_webhook_leads(browser):
    async with proxy_and_tab(browser, teams={"search": {"window": "day", "window_max_cost_usd": 5}}) as (rig, page):
        agent = rig.agent(at="/t/search/s/night/r/job", prompt="99")
        await agent.turn()
        for address, name, verb in [
            ("#/sessions/search~night", "session search~night", "Stop the session"),
            ("#/teams/search", "team search", "Stop the team"),
            ("#/", "everything", "Stop everything"),
        ]:
            await visit(page, address)
            await button(page, f"Stop {name}").click()
            await button(page.get_by_role("dialog"), verb).click()
            await expect(page.get_by_role("status")).to_have_text(f"You stopped {name}.")
            assert not (await agent.ask()).ok
            await expect(button(page, f"Resume {name}").first).to_be_visible()
            await look(page, f"stopped-{name.split()[0]}")
            await button(page, f"Resume {name}").first.click()
            await button(page.get_by_role("dialog"), "Resume").click()
            await expect(page.get_by_role("status")).to_contain_text(f"You resumed {name}")
            assert (await agent.turn()).ok
