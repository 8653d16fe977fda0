"""A provider that speaks Responses over WebSocket, and a client for it."""

import contextlib
import inspect
import json

from aiohttp import web

from tests.support.provider import Say, reply_events

ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")


class SocketProvider:
    """`script` takes a message and gives a Say, or a list of events. An event None drops the socket."""

    def __init__(self, script=lambda message: Say("All done.")):
        self.script = script
        self.warm_up = lambda message: Say()
        self.headers = {}  # of its handshake
        self.messages, self.upgrades, self.open_sockets = [], [], 0

    @property
    def turns(self):
        return [each for each in self.messages if each["type"] == "response.create" and each.get("generate", True)]

    async def handle(self, request):
        socket = web.WebSocketResponse(max_msg_size=0)
        if not socket.can_prepare(request):
            return web.json_response({"models": [], "data": []})
        socket.headers.update(self.headers)
        await socket.prepare(request)
        self.upgrades.append(request.headers)
        self.socket = socket
        self.open_sockets += 1
        try:
            async for received in socket:
                self.messages.append(message := json.loads(received.data))
                if message["type"] == "response.create":
                    with contextlib.suppress(ConnectionError):
                        await self._answer(socket, message)
        finally:
            self.open_sockets -= 1
        return socket

    async def _answer(self, socket, message):
        say = (self.script if message.get("generate", True) else self.warm_up)(message)
        say = await say if inspect.isawaitable(say) else say
        for event in events_of(say, message["model"]) if isinstance(say, Say) else say:
            await (socket.send_str(event) if event else socket.close())


def events_of(say, model="gpt-4o"):
    return [event.partition(b"data: ")[2].strip().decode() for event in reply_events("responses", say, model)]


class SocketAgent:
    """As Codex does, it sends its tools once, and then only new items with the id of the last response."""

    def __init__(self, socket):
        self.socket, self.received = socket, []
        self.next = {
            "input": [{"role": "user", "content": "Fix the bug."}],
            "tools": [{"type": "function", "name": "ls"}],
        }

    async def exchange(self, **fields):
        """Gives the event that ended the reply."""
        await self.socket.send_json({"type": "response.create", "model": "gpt-4o", "stream": True} | fields)
        while True:
            self.received.append(await self.socket.receive_str())
            if (event := json.loads(self.received[-1]))["type"] in ENDINGS:
                return event

    async def turn(self, **fields):
        """Gives the error's message, or None."""
        ending = await self.exchange(**self.next | fields)
        if ending.get("error"):
            return ending["error"]["message"]
        calls = [item["call_id"] for item in ending["response"]["output"] if "call_id" in item]
        results = [{"type": "function_call_output", "call_id": call, "output": "ok"} for call in calls]
        self.next = {"previous_response_id": ending["response"]["id"], "input": results}
        return None

    async def until_stopped(self, most=30):
        for _ in range(most):
            if error := await self.turn():
                return error
        raise AssertionError(f"still running after {most} turns")
