"""What agents and an operator do to an earlier release, so that its store has every kind of record.

A scene leaves an agent in mid-course. `go_on` takes that agent further, on the same release or a later one.
"""

import asyncio
import json
import uuid

from aiohttp import web

from tests.support.provider import APIS, Provider, Say, reply_json
from tests.support.rig import eventually

FIRST_SETTINGS = {
    "max_turns": 8,
    "max_stale_turns": 3,
    "session_max_turns": 200,
    "window": "1d",
    "window_max_tokens": 10**7,
    "prices": {"gpt-4o": {"input": 3, "output": 15}},
}
TEAMS = {
    "patient": {"max_turns": 2, "pause_for": "1h"},
    "poor": {"window": "month", "window_max_tokens": 300},
    "granted": {"window": "week", "window_max_tokens": 300},
    "granted.inner": {"window_max_cost_usd": 5},
    "halted": {},
    "brief": {"session_max_turns": 3},
    "hard": {"hard_limits": True, "max_total_tokens": 100_000},
    "watched": {"mode": "observe", "max_turns": 2},
}
SETTINGS = {"f66a4a1": FIRST_SETTINGS, "368f963": FIRST_SETTINGS | {"teams": TEAMS}}
FINISHED = reply_json("responses", Say("Done.", prompt=700, output=70), "gpt-4o") | {"id": "resp_queued"}
OBSERVATION = "Observation: three files"
SCRIPTS = {
    "busy": lambda seen: Say(calls=[("ls", {"page": str(uuid.uuid4())})], cache_read=60),
    "stuck": lambda seen: Say(calls=[("ls", {"path": "same-place"})]),
    "circling": lambda seen: Say(calls=[("ls", {"path": "ab"[seen.body.count(b'"ok"') % 2]})]),
    "answers": lambda seen: Say(f"That is all there is to say about {uuid.uuid4()}."),
    "acts in text": lambda seen: Say(f"Action: ls {uuid.uuid4()}"),
    "babbles": lambda seen: Say("and so on, " * 400),
    "hangs": lambda seen: Say("A long reply.", midway=asyncio.Event()),
    "queues": lambda seen: web.json_response(FINISHED | {"status": "queued", "output": [], "usage": None}),
}


class ProviderWithBackground(Provider):
    async def _handle(self, request):
        return web.json_response(FINISHED) if request.method == "GET" else await super()._handle(request)


class Stage:
    def __init__(self, rig, provider):
        self.rig, self.provider, self.kept, self.hanging = rig, provider, {}, []

    async def play(self, name, turns, script="busy", *, api="chat", at="", limits=None, then=(), **options):
        """With `turns` of None the agent goes on until it is refused. `then` are an operator's calls before `go_on`."""
        if limits:
            await self.rig.control("PUT", f"/runs/{name}", json=limits)
            at = f"/r/{name}"
        self.provider.script = SCRIPTS[script]
        agent = self.rig.agent(api, at, prompt=f"The task called {name}.", **options)
        answers = [await agent.until_stopped()] if turns is None else await agent.turns(turns)
        agent.last = answers[-1] if answers else None
        run = answers[-1].run if answers else name
        self.kept[name] = {"script": script, "api": api, "at": at, "options": options, "then": then, "run": run}
        self.kept[name]["history"] = agent.history
        return agent

    async def post(self, path, **amounts):
        await self.rig.control("POST", path, json=amounts or None)

    async def hang(self, name, at, count):
        self.provider.script, streams = SCRIPTS["hangs"], self.provider.open_streams + count
        agents = [self.rig.agent(at=at, stream=True, prompt=f"{name} {n}", max_tokens=50) for n in range(count)]
        self.hanging += [asyncio.create_task(agent.ask()) for agent in agents]
        await eventually(lambda: self.provider.open_streams == streams)


async def play_first_scenes(stage):
    play, post = stage.play, stage.post
    await play("resumed-with-all", None, at="/s/earlier/r/resumed-with-all")
    await post("/stop")
    await post("/resume")
    await play("finished", 1, "answers", api="gemini")
    await play("lone", 1, "answers", tools=False)
    for api in APIS:
        await play(f"midway-{api}", 3, api=api)
    await play("keyed", 3, api="messages", headers={"x-api-key": "a-key"}, system="Be brief.")
    await play("in-a-clients-session", 3, api="messages", headers={"x-claude-code-session-id": str(uuid.uuid4())})
    for turns in (3, None):
        prompt = json.dumps({"root_turn_id": str(uuid.uuid4())})
        headers = {"session-id": str(uuid.uuid4()), "thread-id": str(uuid.uuid4()), "x-codex-turn-metadata": prompt}
        await play(f"in-a-second-thread-{turns}", turns, api="responses", headers=headers)
    await play("in-a-named-session", 3, at="/s/named")
    texter = await play("in-text", 1, "acts in text", tools=False, headers={"authorization": "Bearer a-key"})
    await texter.say(OBSERVATION).turns(1)
    await play("spent", None)
    await play("ahead", 0, limits={"max_turns": 3})
    await play("own-limit", 1, limits={"max_turns": 4})
    await play("tokens", None, limits={"max_total_tokens": 250})
    await play("dollars", None, limits={"max_cost_usd": 0.001}, max_tokens=10)
    late = await play("late", 1, limits={"max_duration": 0.3})
    await asyncio.sleep(0.4)
    await late.until_stopped()
    await play("warned", 7, limits={"warn_at": "50%"})
    await play("unpriced", 2, model="a-model-with-no-price")
    for turns in (2, 3, 4, None):
        await play(f"identical-{turns}", turns, "stuck", api="messages")
    for turns in (4, 6):
        await play(f"stale-{turns}", turns, "circling", limits={"max_turns": 20})
    await play("stale", None, "circling", limits={"max_turns": 20})
    await play("halted", 2, at="/r/halted")
    await post("/runs/halted/stop")
    await play("in-a-halted-session", 1, api="responses", at="/s/halted")
    await post("/sessions/halted/stop")
    await play("session-to-be-resumed", None, at="/s/later/r/job", then=[["POST", "/sessions/later/resume", None]])
    await play("to-be-resumed", None, at="/r/to-be-resumed", then=[["POST", "/runs/to-be-resumed/resume", None]])
    resumed = await play("resumed", None, at="/r/resumed")
    await post("/runs/resumed/resume")
    await resumed.turns(3)
    await play("in-a-resumed-session", 5, at="/s/again/r/job")
    await post("/sessions/again/resume")
    chained = await play("chained", 2, api="responses")
    stage.kept["chained"] |= {"history": chained.history[-1:], "previous": chained.last.events[0]["id"]}
    await play("in-flight", 1, at="/r/in-flight")
    await stage.hang("in-flight", "/r/in-flight", 2)
    stage.provider.script = SCRIPTS["queues"]
    await stage.rig.agent("responses", "/r/background", background=True).ask()


async def play_later_scenes(stage):
    """With what came after f66a4a1."""
    play, post = stage.play, stage.post
    granted = await play("granted", None, at="/r/granted")
    await post("/runs/granted/resume", turns=4)
    await granted.turns(1)
    for name, at in {"paused": "/t/patient/r/paused", "paused-unnamed": "/t/patient"}.items():
        agent = await play(name, 2, at=at)
        stage.kept[name]["then"] = [["POST", f"/runs/{agent.last.run}/resume", {"turns": 3}]]
        assert not await turn_unless_paused(stage.rig, agent)
    await play("window-spent", None, at="/t/poor/r/job")
    await play("window-granted", None, at="/t/granted.inner")
    await post("/teams/granted/resume", tokens=300)
    await play("in-a-halted-team", 1, at="/t/halted")
    await play("team-to-be-resumed", 2, at="/t/halted", then=[["POST", "/teams/halted/resume", None]])
    await post("/teams/halted/stop")
    await play("session-spent", None, at="/t/brief/s/short/r/job")
    await play("session-granted", None, at="/t/brief/s/longer/r/job")
    await post("/sessions/brief~longer/resume", turns=2)
    await play("watched", 4, at="/t/watched/r/job")
    babbler = await play("repetition", 0, "babbles", limits={"max_reply_repetition": 2000}, stream=True)
    await babbler.ask(), await babbler.ask()
    await play("hard", 2, at="/t/hard/r/job", max_tokens=50)
    await stage.hang("hard", "/t/hard/r/job", 2)
    await play("crowd", 1, limits={"max_turns": 500})
    await stage.hang("crowd", "/r/crowd", 11)


async def turn_unless_paused(rig, agent):
    turn, pauses = asyncio.create_task(agent.turn()), len(rig.logged("pause"))
    while not (await asyncio.wait([turn], timeout=0.05))[0]:
        if len(rig.logged("pause")) > pauses:
            turn.cancel()
            return None
    return turn.result()


async def go_on(rig, provider, kept):
    """For each turn served, up to twelve, the places of its notes; and how it ended."""
    for method, path, body in kept["then"]:
        await rig.control(method, path, json=body)
    provider.script, provider.requests[:] = SCRIPTS[kept["script"]], []
    agent, runs = rig.agent(kept["api"], kept["at"], **kept["options"]), []
    agent.history, previous = list(kept["history"]), kept.get("previous")
    if kept["script"] == "answers":
        return None
    while len(runs) < 12:
        if not agent.tools:
            agent.say(f"{OBSERVATION}, and {'more ' * len(runs)}folders")
        agent.extra |= {"previous_response_id": previous} if previous else {}
        if not (answer := await turn_unless_paused(rig, agent)):
            break
        runs.append(answer.run)
        if not answer.ok:
            break
        if previous:
            agent.history, previous = agent.history[-1:], answer.events[0]["id"]
    sent = [seen.json.get("messages") or seen.json.get("input") or seen.json["contents"] for seen in provider.turns]
    notes = [[at for at, item in enumerate(history) if "[turnstop]" in str(item)] for history in sent]
    return {"same_run": set(runs) == {kept["run"]}, "reason": answer.reason if answer else "paused", "notes": notes}


async def all_go_on(rig, provider, scenes):
    went = {name: await go_on(rig, provider, kept) for name, kept in scenes.items()}
    for _ in range(2):
        await rig.send("/v1/responses/resp_queued", "GET")
    run = await rig.run("background")
    return went | {"background": [run["turns"], run["estimated_turns"], run["tokens"]["total"]]}


async def views_of(rig, paths=None):
    """By path, what the control API shows."""
    if not paths:
        runs = await rig.runs()
        paths = [f"/runs/{run['id']}{more}" for run in runs for more in ("", "/turns")]
        paths += [f"/sessions/{run['session']}" for run in runs if run["session"]]
        paths += [*(f"/teams/{team}" for team in TEAMS), "/report?by=team,model,day"]
    answers = {path: await rig.admin("GET", path) for path in paths}
    views = {path: json.loads(answer.body) for path, answer in answers.items() if answer.status == 200}
    return views | {
        "ids": [run["id"] for run in await rig.runs()],
        "window": await rig.metric("window_budget_used_ratio"),
    }
