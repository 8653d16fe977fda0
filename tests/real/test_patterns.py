"""Programs in which several agents feed each other for ever are stopped, with no id."""

import json

import pytest

from tests.real.runaways import LIMIT, Runaway, runs_commands, talks
from tests.support.agents import PYTHON, PYTHON_OPENAI_2, framework
from tests.support.provider import Say
from turnstop.events import StopEvent, TurnEvent


def tool_names(seen):
    return [tool.get("function", tool)["name"] for tool in seen.json.get("tools") or ()]


def has_a_result(seen):
    return seen.json["messages"][-1]["role"] == "tool"


def works_briefly(runaway, seen):
    """A sub-agent that finishes long before any limit of its own."""
    return talks(runaway, seen) if has_a_result(seen) else runs_commands(runaway, seen)


def delegates(runaway, seen):
    if "delegate" in tool_names(seen):
        return Say(calls=[("delegate", {"request": runaway.sentence()})])
    return works_briefly(runaway, seen)


def manages_a_crew(runaway, seen):
    if "delegate_work_to_coworker" in tool_names(seen):
        order = {"task": runaway.sentence(), "context": runaway.paragraph(), "coworker": "Engineer"}
        return Say(calls=[("delegate_work_to_coworker", order)])
    return works_briefly(runaway, seen)


def manages_in_code(runaway, seen):
    if not tool_names(seen):
        return Say(f"Thought: {runaway.sentence()}\n<code>\nprint(worker(task={runaway.sentence()!r}))\n")
    if len(seen.json["messages"]) > 2:
        return Say(calls=[("final_answer", {"answer": runaway.paragraph()})])
    return runs_commands(runaway, seen)


def hands_off(runaway, seen):
    return Say(calls=[(*tool_names(seen), {})])


def hands_off_in_a_swarm(runaway, seen):
    if has_a_result(seen):
        return talks(runaway, seen)
    other = "reviewer" if "coder" in str(seen.json["messages"][0]) else "coder"
    return Say(calls=[("handoff_to_agent", {"agent_name": other, "message": runaway.sentence()})])


def rejects(runaway, seen):
    if "json_schema" in json.dumps(seen.json.get("text") or seen.json.get("response_format")):
        return Say(json.dumps({"feedback": runaway.sentence(), "accepted": False}))
    return talks(runaway, seen)


def plans(runaway, seen):
    if seen.json.get("response_format"):
        return Say(json.dumps({"steps": [runaway.sentence() for _ in range(3)]}))
    return works_briefly(runaway, seen)


def transfers(runaway, seen):
    other = "builds" if len(runaway.turns) % 2 else "triage"
    return Say(calls=[("transfer_to_agent", {"agent_name": other})])


# Each program's API, its model, and how many of its requests are refused before it gives up.
PATTERNS = {
    "adk_loop": ("gemini", talks, 1),
    "crewai_hierarchy": ("chat", manages_a_crew, 6),
    "langchain_supervisor": ("chat", delegates, 1),
    "langgraph_write_and_judge": ("chat", talks, 1),
    "langgraph_reflection": ("chat", talks, 1),
    "langgraph_structured_judge": ("chat", rejects, 1),
    "openai_agents_handoffs": ("responses", hands_off, 1),
    "openai_agents_judge": ("responses", rejects, 1),
    "pydantic_ai_delegation": ("chat", delegates, 1),
    "smolagents_manager": ("chat", manages_in_code, 2),
    "strands_graph": ("chat", works_briefly, 1),
    "strands_swarm": ("chat", hands_off_in_a_swarm, 1),
}


@pytest.mark.parametrize("name", PATTERNS)
async def test_agents_that_work_together_share_the_limit(name, tmp_path):
    api, model, refusals = PATTERNS[name]
    program = framework(api, f"patterns/{name}.py", python=PYTHON_OPENAI_2 if "crewai" in name else PYTHON)
    runaway = await Runaway(model).run(program, tmp_path)

    runaway.assert_stopped(refusals)


async def test_a_planners_workers_share_the_limit(tmp_path):
    runaway = await Runaway(plans).run(framework("chat", "patterns/langgraph_plan_and_execute.py"), tmp_path)

    [stop] = runaway.reported(StopEvent)
    assert f"run {stop.run} is stopped: max_turns" in runaway.result.output
    # A lone call that reads a worker's report could be a grader, so each plan after the first is a run of its own.
    shared = [turn.run == stop.run for turn in runaway.reported(TurnEvent)]
    assert (shared.count(True), shared.count(False)) == (LIMIT, 3)


async def test_agents_that_pass_on_too_little_to_quote_are_stopped_on_their_own(tmp_path):
    runaway = await Runaway(transfers).run(framework("gemini", "patterns/adk_transfers.py"), tmp_path)

    [stop] = runaway.reported(StopEvent)
    assert f"run {stop.run} is stopped: max_consecutive_identical_tool_calls" in runaway.result.output
    assert len({turn.run for turn in runaway.reported(TurnEvent)}) == 2
