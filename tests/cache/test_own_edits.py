"""What turnstop adds to a request loses no cache, and its dollar limits foresee a miss."""

import pytest

from tests.cache.support import RULES, Worker, causes
from tests.support.billing import cap_of
from tests.support.caching import BY_MARKS
from tests.support.rig import all_apis, busy, stuck


def unread(provider):
    return [before.prompt - line.read for before, line in zip(provider.bill, provider.bill[1:], strict=False)]


@all_apis
async def test_a_steer_a_warning_and_an_output_cap_lose_no_cache(start, provider, api):
    rig = await start(max_turns=10, warn_at="60%", max_cost_usd=2)
    worker = Worker(rig, api, stream=True)
    provider.says = stuck()
    await worker.turns(3)
    provider.says = busy()
    await worker.turns(6)
    assert provider.turns[-1].body.count(b"[turnstop]") == 2
    assert len({cap_of(seen) for seen in provider.turns}) > 1
    assert causes(rig) == [None] * 9
    assert max(unread(provider)) < 70  # a new note stands after the client's mark, so it is written a turn later


@pytest.mark.parametrize("api", BY_MARKS)
async def test_notes_lose_no_cache_beside_the_marks_of_auto_cache(start, provider, api):
    rig = await start(max_turns=6, warn_at="50%", auto_cache=True)
    await Worker(rig, api, marks=False).turns(6)
    assert b"[turnstop]" in provider.turns[-2].body and unread(provider) == [0] * 5


@pytest.mark.parametrize("api", ["chat", "responses", "gemini", "interactions", "converse"])
async def test_a_final_answer_loses_no_cache(start, provider, api):
    rig = await start(max_turns=4, final_answer=True)
    await Worker(rig, api).turns(4)
    assert rig.logged("turn")[-1]["note"] == "final_answer" and unread(provider) == [0] * 3


@pytest.mark.parametrize("api", ["messages", "invoke"])
async def test_on_claude_a_final_answer_costs_the_cache_and_turnstop_owns_up(start, api):
    rig = await start(max_turns=4, final_answer=True)
    await Worker(rig, api, "/r/job").turns(4)
    assert causes(rig) == [None, None, None, ("settings", "final_answer")]
    assert "`final_answer` forbade tools" in (await rig.run("job"))["cache_advice"]


def same_length(worker):
    worker.system = RULES.replace("care", "CARE")


def first_message(worker):
    worker.history[0]["content"] = worker.history[0]["content"].upper()


@pytest.mark.parametrize(
    ("change", "is_refused"),
    [
        (lambda worker, clock: None, False),
        (lambda worker, clock: clock.skip(280), False),
        (lambda worker, clock: clock.skip(310), True),
        (lambda worker, clock: same_length(worker), True),
        (lambda worker, clock: first_message(worker), True),
        (lambda worker, clock: worker.tool_names.reverse(), True),
        (lambda worker, clock: worker.extra.update(tool_choice={"type": "any"}), True),
        (lambda worker, clock: setattr(worker, "marks", False), True),
    ],
    ids=["nothing", "in time", "expired", "system", "history", "tools", "settings", "no mark"],
)
async def test_a_dollar_limit_refuses_a_miss_that_it_can_foresee_and_lets_a_hit_through(
    start, provider, clock, change, is_refused
):
    rig = await start()
    worker = Worker(rig, "messages", "/r/job", max_tokens=100, prompt="Read this log. " * 8000)
    await worker.turns(3)
    await rig.control("PUT", "/runs/job", json={"max_cost_usd": (limit := round(provider.dollars + 0.03, 4))})
    change(worker, clock)
    assert (await worker.turn()).reason == ("max_cost_usd" if is_refused else None)
    assert provider.dollars <= limit
