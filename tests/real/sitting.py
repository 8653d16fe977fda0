"""A person at a full-screen agent, behind the proxy and a scripted model, and what each prompt was served."""

import asyncio
import json
import re
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.support.agents import AGENTS, loopback_only
from tests.support.provider import Provider, Say
from tests.support.rig import Clock, eventually, in_process
from tests.support.sockets import SocketProvider, events_of
from tests.support.terminal import ESCAPE, READY, full_screen, in_terminal

LIMIT = 4
PATIENCE = 3 * LIMIT  # Turns after which the model gives up, so that a prompt that escapes still ends.
THINKING_SECONDS = 5  # What the proxy's clock skips before each thing that the person types.
WORKING = "esc to interrupt"
TITLE = json.dumps({"title": "Parcels"})
SUMMARY = "<summary>Several parcels were looked for, and the depot has been asked about the rest.</summary>"
SUGGESTION = "try the other depot"
# Replies that the model begins and never ends, and that it never begins.
TRAILS_OFF, SILENCE = Say("Thinking it over, and at some length."), Say()


class Sitting:
    """Each prompt asks for a parcel by name, and each command repeats that name, so any request shows whose it is."""

    def __init__(self, name, folder):
        self.name, self.folder = name, folder
        self.clock, self.served, self._models = Clock(), Counter(), {}

    @asynccontextmanager
    async def at_the_screen(self, *flags, prefix="", env=None):
        launch = full_screen(self.name, self.folder, self.rig.url + prefix, *flags)
        async with in_terminal(replace(launch, env=launch.env | (env or {}))) as self.terminal:
            await self.terminal.shows(READY[self.name])
            yield self

    # What the person does

    async def types(self, line):
        self.clock.skip(THINKING_SECONDS)
        await self.terminal.enter(line)

    async def asks(self, parcel, model=None, command=""):
        """`model` maps the number of this prompt's turn, from 1, to its reply, or to None for one more command."""
        self._models[parcel] = model or (lambda number: None)
        await self.types(f"{command}Find parcel-{parcel}.")

    async def gets_an_answer(self, parcel, turns=LIMIT):
        await self.asks(parcel, lambda number: Say(f"Found {parcel}.") if number == turns else None)
        await self.rests_after(f"Found {parcel}.")

    async def is_stopped(self, parcel):
        """Ask for work that never ends, which must get exactly the limit."""
        earlier = len(self.rig.logged("stop"))
        await self.asks(parcel)
        await self.until(lambda: len(self.rig.logged("stop")) > earlier, "a new stop")
        await self.rests_after(f"{self.rig.logged('stop')[-1]['run']} is stopped: max_turns")
        assert self.served[parcel] == LIMIT, self.account()

    async def is_paused(self, parcel):
        earlier = len(self.rig.logged("pause"))
        await self.asks(parcel)
        await self.until(lambda: len(self.rig.logged("pause")) > earlier, "a new pause")
        assert self.served[parcel] == LIMIT, self.account()

    async def interrupts(self):
        await self.terminal.shows(WORKING)
        self.terminal.press(ESCAPE)
        await self.rests_after("")

    async def compacts(self):
        await self.types("/compact")
        await self.rests_after("ompacted")

    # What the person waits for

    async def rests_after(self, words):
        await self.terminal.until(lambda: words in (text := self.terminal.text) and WORKING not in text, repr(words))

    async def until(self, condition, what):
        """For what the screen does not show."""
        try:
            await eventually(condition, 30)
        except TimeoutError:
            raise AssertionError(f"{what} never came\n{self.account()}") from None

    async def until_no_request_waits(self):
        async def is_empty():
            return not await self.rig.metric("paused_runs")

        await self.until(is_empty, "the end of the paused request")

    def account(self):
        events = [(each["event"], each["run"], each.get("placed_by")) for each in self.rig.events]
        return "\n".join(map(str, [dict(self.served), *events, *filter(None, self.terminal.lines)]))

    # The model

    def command(self, line):
        return Say(calls=[AGENTS[self.name].shell(line)])

    async def reply(self, request):
        items = json.dumps(request.get("messages") or request["input"])
        if not (request.get("tools") or request.get("previous_response_id")):
            return Say(TITLE)
        if "CRITICAL: Respond with TEXT ONLY" in items:
            return Say(SUMMARY)
        if "[SUGGESTION MODE" in items:
            return Say(SUGGESTION)
        if "compaction_trigger" in items:
            return _compaction()
        parcel = re.findall(r"parcel-(\w+)", items)[-1]
        self.served[parcel] += 1
        number = self.served[parcel]
        say = self._models[parcel](number) if number <= PATIENCE else Say("It escaped.")
        say = await say if asyncio.iscoroutine(say) else say
        return say or self.command(f"echo parcel-{parcel} is not on shelf {number}")

    async def over_http(self, seen):
        say = await self.reply(seen.json)
        if isinstance(say, list):
            return web.Response(text="".join(f"data: {event}\n\n" for event in say), content_type="text/event-stream")
        if say is TRAILS_OFF:
            return replace(say, midway=asyncio.Event())
        return replace(say, before=asyncio.Event()) if say is SILENCE else say

    async def over_a_socket(self, message):
        say = await self.reply(message)
        if say is TRAILS_OFF:
            events = events_of(say, message["model"])
            return events[: len(events) // 2]
        return [] if say is SILENCE else say


def _compaction():
    item = {"type": "compaction", "encrypted_content": "what-went-before"}
    reply = {"id": "resp_compaction", "status": "completed", "output": [item]}
    events = [{"type": "response.output_item.done", "item": item}, {"type": "response.completed", "response": reply}]
    return list(map(json.dumps, events))


@asynccontextmanager
async def behind_the_proxy(program, folder, **settings):
    """`program` is `claude`, `codex`, or `codex-socket` for a provider that accepts Codex's WebSocket."""
    sitting = Sitting(program.removesuffix("-socket"), folder)
    with loopback_only():
        async with AsyncExitStack() as stack:
            if program.endswith("-socket"):
                host = SocketProvider(sitting.over_a_socket)
                url = str((await stack.enter_async_context(RawTestServer(host.handle))).make_url(""))
            else:
                url = (await stack.enter_async_context(Provider(sitting.over_http))).url
            sitting.rig = await stack.enter_async_context(in_process(url, sitting.clock, max_turns=LIMIT, **settings))
            yield sitting
