"""Sessions, runs and conversations, found with no help from the client."""

import asyncio
import json

import pytest

from tests.support.provider import Say
from tests.support.rig import all_apis, busy, in_order, streamed_or_not, stuck

CLAUDE = {"x-claude-code-session-id": "one"}


def runs_of(answers):
    """Each answer's run, numbered in order of appearance."""
    runs = [answer.run for answer in answers]
    return [list(dict.fromkeys(runs)).index(run) for run in runs]


def codex(prompt, **metadata):
    return {"session-id": "one", "x-codex-turn-metadata": json.dumps({"root_turn_id": prompt, **metadata})}


@all_apis
@streamed_or_not
async def test_each_prompt_starts_at_zero(start, provider, api, stream):
    rig = await start(max_turns=3)
    agent, answers = rig.agent(api, stream=stream), []
    for prompt in ("Now the tests.", "Now the docs.", "Thanks."):
        provider.script = in_order(Say(calls=[("ls", {})]), Say(calls=[("ls", {})]), Say("Done."))
        answers += await agent.turns(3)
        agent.say(prompt)
    assert runs_of(answers) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert len({answer.session for answer in answers}) == 1
    assert [(run["state"], run["steers"]) for run in await rig.runs()] == [("closed", 0)] * 3
    assert [event["turns"] for event in rig.logged("run_end")] == [3, 3, 3]


@all_apis
@pytest.mark.parametrize("script", [busy, stuck])
async def test_identical_agents_are_separate_even_with_the_same_replies(start, provider, api, script):
    provider.script = script()
    rig = await start(max_turns=5)
    agents = [rig.agent(api) for _ in range(8)]
    stops = await asyncio.gather(*(agent.until_stopped() for agent in agents))
    assert [len(agent.ran) for agent in agents] == [5] * 8
    assert {stop.reason for stop in stops} == {"max_turns"}
    assert len({run["session"] for run in await rig.runs()}) == 8


@all_apis
@pytest.mark.parametrize("keeps_opening", [True, False])
@pytest.mark.parametrize("rewrites_ids", [True, False])
async def test_a_trimmed_history_with_rewritten_ids_stays_in_its_run(start, provider, api, keeps_opening, rewrites_ids):
    provider.script = busy()
    agent, answers = (await start()).agent(api), []
    for _ in range(5):
        answers += await agent.turns(1)
        kept = json.dumps(agent.history[:keeps_opening] + agent.history[-2:])
        agent.history = json.loads(
            kept.replace('"call_', '"x_').replace('"x_id"', '"call_id"').replace('"toolu_', '"x_')
            if rewrites_ids
            else kept
        )
    assert runs_of(answers) == [0] * 5


@pytest.mark.parametrize("field", ["previous_response_id", "conversation"])
async def test_a_history_that_the_provider_keeps_stays_in_its_run(start, provider, field):
    provider.script = busy()
    agent = (await start(max_turns=4)).agent(
        "responses", **({"conversation": "conv_1"} if field == "conversation" else {})
    )
    while (answer := await agent.turn()).ok:
        agent.history = agent.history[-1:]
        agent.extra = agent.extra if field == "conversation" else {field: answer.events[0]["id"]}
    assert (answer.reason, len(provider.turns)) == ("max_turns", 4)


@all_apis
async def test_an_agent_that_writes_its_actions_as_text_is_one_run(start, provider, clock, api):
    provider.script = lambda seen: Say(f"```bash\nls {len(provider.turns)}\n```")
    rig = await start(max_turns=4)
    agent = rig.agent(api, tools=False)
    for _ in range(4):
        await agent.turns(1)
        agent.say("<output>ok</output>")
        clock.skip(90)  # a slow command
    assert (await agent.turn()).reason == "max_turns"


async def test_with_no_gap_each_message_of_a_chat_is_a_run(start, provider):
    provider.script = lambda seen: Say(f"Answer {len(provider.turns)}")
    agent = (await start(max_turns=1, prompt_gap=0)).agent(tools=False)
    answers = [(await agent.say(f"Question {number}").turns(1))[0] for number in range(4)]
    assert (runs_of(answers), len({answer.session for answer in answers})) == ([0, 1, 2, 3], 1)


@all_apis
@pytest.mark.parametrize("at", ["", "/s/service"])
@pytest.mark.parametrize("examples", [0, 2])
async def test_one_shot_traffic_is_never_stopped(start, provider, api, at, examples):
    provider.script = lambda seen: Say("positive")
    rig = await start(max_turns=2)
    for number in range(8):
        agent = rig.agent(api, at, tools=False, prompt="Classify each text.")
        for _ in range(examples):
            agent.say("Lovely!").say("positive", "assistant")
        await agent.say(f"Text {number // 2}").turns(1)
    assert len(await rig.runs()) == 8


async def test_a_side_call_joins_an_open_run_and_starts_no_clock_between_two(start, provider, clock):
    rig = await start()
    main = rig.agent("messages", headers=CLAUDE)

    async def title():
        provider.script = lambda seen: Say("A title")
        return await rig.agent("messages", headers=CLAUDE, tools=False, prompt="Name this.").turns(1)

    provider.script = busy()
    answers = [*await main.turns(1), *await title(), *await main.turns(1), *await title()]
    clock.skip(599)
    answers += await main.say("Next.").turns(1)
    assert runs_of(answers) == [0, 0, 0, 1, 2]
    assert int(answers[-1].headers["x-turnstop-seconds-left"]) >= 599


@all_apis
async def test_a_capped_reply_does_not_end_the_run(start, provider, api):
    provider.script = lambda seen: Say(f"Part {len(provider.turns)} of a very long", capped=True)
    agent = (await start(max_turns=3)).agent(api)
    for _ in range(3):
        await agent.turns(1)
        agent.say("Go on.")
    assert (await agent.turn()).reason == "max_turns"


@all_apis
async def test_a_stop_outlasts_retries_and_a_new_prompt_lifts_it(start, provider, clock, api):
    provider.script = busy()
    agent = (await start(max_turns=2)).agent(api)
    stop = await agent.until_stopped()
    assert (await agent.say("Please go on.").ask()).reason == "max_turns"
    agent.history.pop()
    clock.skip(3 * 3600)
    assert (await agent.ask()).reason == "max_turns"
    answers = await agent.say("Please go on.").turns(2)
    assert runs_of([stop, *answers]) == [0, 1, 1]
    assert answers[0].session == stop.session


async def test_a_restarted_agent_does_not_lift_a_stop(start, provider, clock):
    provider.script = busy()
    rig = await start(max_turns=2)
    await rig.agent("messages", headers=CLAUDE).until_stopped()
    clock.skip(120)
    assert (await rig.agent("messages", headers=CLAUDE).turn()).reason == "max_turns"
    assert (await rig.agent("messages", headers=CLAUDE, tools=False, prompt="Name this.").turn()).ok


async def test_a_background_notice_reopens_the_run_however_late(start, provider, clock):
    provider.script = lambda seen: Say(f"Waiting for job {len(provider.turns)}.")
    agent = (await start(max_turns=3)).agent("messages", headers=CLAUDE)
    for number in range(3):
        await agent.turns(1)
        clock.skip(100)
        agent.say(f"[SYSTEM NOTIFICATION - NOT USER INPUT] Job {number} is done.")
    assert (await agent.turn()).reason == "max_turns"


@pytest.mark.parametrize(
    ("api", "headers", "compacting", "pause", "asks", "goes_on"),
    [
        (
            "messages",
            CLAUDE,
            CLAUDE,
            100,
            "CRITICAL: Respond with TEXT ONLY.",
            "This session is being continued from a previous one.",
        ),
        ("responses", codex("p1"), codex("p1", request_kind="compaction"), 100, "Sum up.", "So far: files."),
        ("chat", {"x-turnstop-session": "one"}, {"x-turnstop-session": "one"}, 0, "Sum up.", "So far: files."),
    ],
    ids=["claude", "codex", "unmarked"],
)
async def test_a_compaction_resets_nothing(start, provider, clock, api, headers, compacting, pause, asks, goes_on):
    provider.script = in_order(Say(calls=[("ls", {})]), Say("A summary."), Say(calls=[("cat", {})]), Say("Done."))
    rig = await start()
    agent = rig.agent(api, headers=headers)
    answers = await agent.turns(1)
    clock.skip(pause)
    agent.headers = compacting
    answers += await agent.say(asks).turns(1)
    clock.skip(pause)
    answers += await rig.agent(api, headers=headers, prompt=goes_on).turns(2)
    assert runs_of(answers) == [0] * 4
    assert [run["state"] for run in await rig.runs()] == ["closed"]


async def test_a_marked_prompt_starts_a_run_at_once_and_only_that_does(start, provider, clock):
    provider.script = busy()
    agent = (await start(max_turns=1)).agent("responses", headers=codex("p1"))
    await agent.until_stopped()
    clock.skip(100)
    assert (await agent.say("Written by the client.").ask()).reason == "max_turns"
    agent.headers = codex("p2")
    await agent.turns(1)


@pytest.mark.parametrize(
    ("main", "sub_agent"),
    [
        (CLAUDE, lambda name: CLAUDE | {"x-claude-code-agent-id": name}),
        (codex("p1"), lambda name: codex("p1") | {"thread-id": name, "x-openai-subagent": "collab_spawn"}),
        ({"x-session-id": "one"}, lambda name: {"x-session-id": name, "x-parent-session-id": "one"}),
        ({"x-turnstop-session": "one"}, lambda name: {"x-turnstop-session": "one"}),
        ({"x-turnstop-run": "one"}, lambda name: {"x-turnstop-run": "one"}),
    ],
    ids=["claude", "codex", "opencode", "named session", "named run"],
)
async def test_sub_agents_share_the_budget_and_not_their_streaks(start, provider, main, sub_agent):
    rig = await start(max_turns=14)
    provider.script = stuck()
    parent = rig.agent(headers=main)
    answers = await parent.turns(1)
    children = [rig.agent(headers=sub_agent(name), prompt=f"Look into {name}.") for name in "abcd"]
    for script in (stuck(), stuck(), lambda seen: Say("Found it.")):
        provider.script = script
        answers += await asyncio.gather(*(child.turn() for child in children))
    provider.script = stuck()
    answers += await parent.turns(1)
    assert (runs_of(answers), rig.logged("steer")) == ([0] * 14, [])
    assert (await rig.agent(headers=sub_agent("e"), prompt="Look into e.").turn()).reason == "max_turns"


async def test_a_run_closes_only_once_its_sub_agents_have_finished(start, provider):
    rig = await start()
    parent, child = (
        rig.agent(headers=CLAUDE),
        rig.agent(headers=CLAUDE | {"x-claude-code-agent-id": "a"}, prompt="Look."),
    )
    provider.script = in_order(
        Say(calls=[("task", {})]), Say(calls=[("ls", {})]), Say("It is at work."), Say("Found it.")
    )
    states = [(await rig.run((await agent.turn()).run))["state"] for agent in (parent, child, parent, child)]
    assert states == ["open", "open", "open", "closed"]


async def test_forced_names_beat_whatever_a_client_sends(start, provider):
    rig = await start(force_session="pod", force_run="job", max_turns=3)
    agents = [
        rig.agent(at="/s/a/r/b"),
        rig.agent(headers={"x-turnstop-run": "c"}),
        rig.agent(headers=CLAUDE, tools=False),
    ]
    assert [(await agent.turn()).run for agent in agents] == ["pod:job"] * 3
    assert (await rig.agent(at="/r/fresh").turn()).reason == "max_turns"


async def test_a_forced_session_cannot_be_left(start):
    rig = await start(force_session="pod", session_max_turns=2)
    assert [(await rig.agent(at=at).turn()).session for at in ("/s/a", "/r/b")] == ["pod", "pod"]
    assert (await rig.agent(at="/s/c/r/d").turn()).reason == "session_max_turns"


@pytest.mark.parametrize("name", ["-a", ".a", "a:b", "a%20b", "x" * 129, "%C3%A9"])
@pytest.mark.parametrize("kind", ["session", "run"])
async def test_a_malformed_id_is_told_the_rule(start, provider, kind, name):
    rig = await start()
    for agent in (rig.agent(at=f"/{kind[0]}/{name}"), rig.agent(headers={f"x-turnstop-{kind}": name})):
        answer = await agent.turn()
        assert (answer.status, "1 to 128 of A-Za-z0-9._-" in answer.error) == (400, True)
    assert not provider.requests


@pytest.mark.parametrize("value", ["x" * 7000, '"},{ é ../', "[" * 5000], ids=range(3))
async def test_a_clients_own_header_may_contain_anything(start, provider, value):
    provider.script = busy()
    rig = await start()
    answers = await rig.agent(headers={"session-id": value, "x-codex-turn-metadata": value}).turns(2)
    assert runs_of(answers) == [0, 0]
    assert (await rig.control("GET", f"/sessions/{answers[0].session}"))["turns"] == 2


async def test_a_run_idle_for_an_hour_is_reported_as_ended(start, provider, clock):
    provider.script = busy()
    rig = await start()
    [answer] = await rig.agent().turns(1)
    assert (await rig.run(answer.run))["state"] == "open"
    clock.skip(3601)
    assert (await rig.run(answer.run))["state"] == "closed"
