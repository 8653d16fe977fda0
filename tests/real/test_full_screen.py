"""Claude Code and Codex as a person uses them. Each prompt gets the whole limit, and no more."""

import asyncio

import pytest

from tests.real.sitting import LIMIT, SILENCE, SUGGESTION, TRAILS_OFF, behind_the_proxy
from tests.support.provider import Say

every_program = pytest.mark.parametrize("program", ["claude", "codex", "codex-socket"])
# Each start takes seconds, so some cases try Codex only over the WebSocket, which it prefers.
both_programs = pytest.mark.parametrize("program", ["claude", "codex-socket"])
LUNCH = 3600


@every_program
async def test_prompts_one_after_another(program, tmp_path):
    async with behind_the_proxy(program, tmp_path) as person, person.at_the_screen():
        await person.gets_an_answer("amber")
        await person.gets_an_answer("blue")
        person.clock.skip(LUNCH)
        await person.gets_an_answer("coral", turns=1)
        await person.is_stopped("dun")

    assert person.served == {"amber": LIMIT, "blue": LIMIT, "coral": 1, "dun": LIMIT}
    assert len(person.rig.logged("refusal")) == 1


@both_programs
async def test_a_new_prompt_or_a_compaction_after_a_stop(program, tmp_path):
    async with behind_the_proxy(program, tmp_path) as person, person.at_the_screen():
        await person.is_stopped("amber")
        await person.is_stopped("blue")
        await person.compacts()
        await person.gets_an_answer("coral")

    assert len(person.rig.logged("refusal")) == 2


@both_programs
@pytest.mark.parametrize("during", ["reply", "command", "silence"])
async def test_a_new_prompt_after_escape(program, during, tmp_path):
    """In the silence before a first reply, Claude Code takes the prompt back and leaves no mark of that."""
    async with behind_the_proxy(program, tmp_path) as person, person.at_the_screen():
        slow = person.command("touch started; sleep 60")
        turn, reply = {"reply": (3, TRAILS_OFF), "command": (3, slow), "silence": (1, SILENCE)}[during]
        await person.gets_an_answer("amber", turns=1)
        await person.asks("blue", {turn: reply}.get)
        await person.until(lambda: person.served["blue"] == turn, "the turn to interrupt")
        if during == "command":
            await person.until((tmp_path / "work" / "started").exists, "the command")
        await person.interrupts()
        await person.is_stopped("coral")

    assert person.served["blue"] == turn


async def test_a_prompt_that_claude_code_takes_back_after_a_stop_costs_the_next_one_nothing(tmp_path):
    """Both prompts come beside the result that the stopped run could not send."""
    async with behind_the_proxy("claude", tmp_path) as person, person.at_the_screen():
        await person.is_stopped("amber")
        await person.asks("blue", {1: SILENCE}.get)
        await person.until(lambda: person.served["blue"], "the turn to interrupt")
        await person.interrupts()
        await person.is_stopped("coral")


@pytest.mark.parametrize(("program", "wait"), [("claude", 0), ("claude", 700), ("codex", 0), ("codex-socket", 700)])
async def test_a_typed_compaction_and_a_new_prompt(program, wait, tmp_path):
    async with behind_the_proxy(program, tmp_path) as person, person.at_the_screen():
        await person.gets_an_answer("amber", turns=2)
        await person.gets_an_answer("blue")
        person.clock.skip(wait)
        await person.compacts()
        assert not person.rig.logged("refusal")
        await person.is_stopped("coral")


@every_program
async def test_a_new_prompt_after_escape_from_a_pause(program, tmp_path):
    async with behind_the_proxy(program, tmp_path, pause_for="5m") as person, person.at_the_screen():
        await person.is_paused("amber")
        await person.interrupts()
        await person.until_no_request_waits()
        await person.gets_an_answer("blue")
        await person.is_paused("coral")

    assert person.served == dict.fromkeys(["amber", "blue", "coral"], LIMIT)


@both_programs
async def test_a_new_prompt_after_quitting_in_a_pause(program, tmp_path):
    go_on = ["--continue"] if program == "claude" else ["resume", "--last"]
    async with behind_the_proxy(program, tmp_path, pause_for="5m") as person:
        async with person.at_the_screen():
            await person.gets_an_answer("amber", turns=1)
            await person.is_paused("blue")
        await person.until_no_request_waits()
        async with person.at_the_screen(*go_on):
            await person.terminal.shows("Found amber.")
            await person.is_paused("coral")

    first, second = person.rig.logged("pause")
    assert first["session"] == second["session"]


@pytest.mark.parametrize(
    ("program", "prefix"), [("codex", "/s/pr-12"), ("codex-socket", "/s/pr-12"), ("codex-socket", "")]
)
async def test_a_side_thread_and_the_main_one_take_turns(program, prefix, tmp_path):
    async with behind_the_proxy(program, tmp_path) as person, person.at_the_screen(prefix=prefix):
        in_step = asyncio.Barrier(2)

        async def waits_for_the_other(number):
            if number <= LIMIT:
                await in_step.wait()

        await person.gets_an_answer("amber", turns=2)
        await person.asks("blue", waits_for_the_other)
        await person.until(lambda: person.served["blue"], "the main thread's turn")
        await person.asks("coral", waits_for_the_other, command="/side ")
        await person.until(lambda: len(person.rig.logged("refusal")) == 2, "both refusals")

    assert person.served == {"amber": 2, "blue": LIMIT, "coral": LIMIT}
    stops = person.rig.logged("stop")
    assert len({stop["run"] for stop in stops}) == 2
    assert not prefix or {stop["session"] for stop in stops} == {"pr-12"}


@both_programs
async def test_words_typed_while_the_agent_works_bring_no_new_budget(program, tmp_path):
    async with behind_the_proxy(program, tmp_path) as person, person.at_the_screen():
        waiting = person.command("touch started; until [ -e typed ]; do sleep 0.1; done; echo parcel-blue")
        await person.gets_an_answer("amber", turns=1)
        await person.asks("blue", {2: waiting}.get)
        await person.until((tmp_path / "work" / "started").exists, "the command")
        await person.types("Look for parcel-blue by the door.")
        await person.terminal.shows({"claude": "queued messages", "codex": "to be submitted"}[person.name])
        (tmp_path / "work" / "typed").touch()
        await person.rests_after("is stopped: max_turns")

    assert person.served["blue"] == LIMIT


async def test_a_side_question_to_claude_code_brings_the_main_work_no_new_budget(tmp_path):
    async with behind_the_proxy("claude", tmp_path) as person, person.at_the_screen():
        waiting = person.command("touch started; until [ -e asked ]; do sleep 0.1; done; echo parcel-blue")
        await person.gets_an_answer("amber", turns=1)
        await person.asks("blue", {2: waiting}.get)
        await person.until((tmp_path / "work" / "started").exists, "the command")
        await person.asks("coral", lambda number: Say("It is on its way."), command="/btw ")
        await person.terminal.shows("It is on its way.")
        (tmp_path / "work" / "asked").touch()
        await person.until(lambda: person.rig.logged("stop"), "the stop")

    assert person.served["blue"] <= LIMIT <= person.served["blue"] + person.served["coral"]


async def test_claude_codes_suggestions_take_nothing_from_a_prompt(tmp_path):
    """After an answer it asks, with the whole history and its tools, what the person might type next."""
    suggestions = {"CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "true"}
    async with behind_the_proxy("claude", tmp_path) as person, person.at_the_screen(env=suggestions):
        for parcel in "amber", "blue":
            await person.gets_an_answer(parcel)
            await person.terminal.shows(SUGGESTION)
        await person.is_stopped("coral")

    assert len(person.rig.logged("refusal")) == 1
