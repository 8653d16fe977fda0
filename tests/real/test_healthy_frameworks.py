"""Frameworks whose healthy traffic looks like a runaway's, each beside a runaway of its own."""

import pytest

from tests.real.runaways import LIMIT, Runaway, runs_commands, talks, writes_code
from tests.real.workloads import TASKS, Workload
from tests.support.agents import PYTHON_OPENAI_2, framework
from tests.support.provider import Say
from turnstop.events import RefusalEvent, StopEvent

TICKETS = 60


def autogen(*flags):
    return framework("chat", "with_autogen.py", *flags, python=PYTHON_OPENAI_2)


async def test_dspy_may_answer_as_its_demos_do(tmp_path):
    def repeats_a_demo(workload, seen):
        demos = [item["content"][0]["text"] for item in seen.json["input"] if item["role"] == "assistant"]
        assert len(demos) == 3
        return Say(demos[len(workload.turns) % 3])

    program = framework("responses", "with_dspy.py", TICKETS, python=PYTHON_OPENAI_2)
    workload = await Workload(repeats_a_demo).run(program, tmp_path, TASKS[:1])

    workload.assert_left_alone([1] * TICKETS)
    assert f"{TICKETS - 1} Billing" in workload.result.output


async def test_autogen_gets_a_run_for_each_task_that_it_reflects_on(tmp_path):
    def calls_then_reflects(workload, seen):
        return (runs_commands if seen.json.get("tools") else talks)(workload, seen)

    tasks = [f"{task} Look at {place}." for place in ("staging", "production", "the test rig") for task in TASKS]
    workload = await Workload(calls_then_reflects).run(autogen(), tmp_path, tasks)

    workload.assert_left_alone([2] * len(tasks))
    assert [bool(seen.json.get("tools")) for seen in workload.turns] == [True, False] * len(tasks)


async def test_autogen_stops_at_the_limit(tmp_path):
    runaway = await Runaway(runs_commands).run(autogen("--persist"), tmp_path)

    runaway.assert_stopped()


def asks_for_a_plan(seen):
    return "<end_plan>" in seen.json.get("stop", ())


@pytest.mark.parametrize(("flags", "step"), [(["--code"], writes_code), ([], runs_commands)], ids=["code", "tools"])
async def test_smolagents_gains_no_step_by_planning_again(flags, step, tmp_path):
    def plans_and_steps(runaway, seen):
        return (talks if asks_for_a_plan(seen) else step)(runaway, seen)

    runaway = await Runaway(plans_and_steps).run(framework("chat", "with_smolagents.py", "--plan", *flags), tmp_path)

    plans = sum(map(asks_for_a_plan, runaway.turns))
    assert plans > 1 and len(runaway.turns) - plans <= LIMIT <= len(runaway.turns)
    [stop] = runaway.reported(StopEvent)
    assert f"turnstop: run {stop.run} is stopped: max_turns" in runaway.result.output
    assert len(runaway.reported(RefusalEvent)) == 1


async def test_smolagents_finishes_tasks_that_it_plans(tmp_path):
    """Each task is a plan, three steps, a second plan, a step and the answer. A later plan is a run of its own."""

    def plans_and_finishes(workload, seen):
        if asks_for_a_plan(seen):
            return talks(workload, seen)
        if len(workload.turns) % 7:
            return writes_code(workload, seen)
        return Say(f"Thought: That settles it.\n<code>\nfinal_answer({workload.sentence()!r})\n")

    program = framework("chat", "with_smolagents.py", "--plan", "--code")
    workload = await Workload(plans_and_finishes).run(program, tmp_path)

    workload.assert_left_alone([6, 1] * len(TASKS))
