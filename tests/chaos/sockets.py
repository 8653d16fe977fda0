"""Responses over WebSocket, with the agent and the provider's script of the other APIs."""

import contextlib
import json

from aiohttp import WSMsgType, web

from tests.support.agent import Agent, Answer
from tests.support.provider import Provider, Seen, reply_json
from tests.support.sockets import ENDINGS, events_of


class AgentOnSockets(Agent):
    """Opens a socket for each turn, since each may go to another replica."""

    async def ask(self):
        async with self.http.ws_connect(f"{self.url}/v1/responses", headers=self.headers) as socket:
            await socket.send_json(self.body() | {"type": "response.create"})
            events = []
            while (message := await socket.receive()).type is WSMsgType.TEXT:
                events.append(message.data)
                if (last := json.loads(message.data))["type"] in ENDINGS:
                    code = last.get("error", {}).get("code")
                    return Answer(last.get("status", 200), {"x-turnstop-reason": code}, "\n".join(events).encode())
        raise ConnectionResetError


class ProviderWithSockets(Provider):
    async def _handle(self, request):
        socket = web.WebSocketResponse()
        if not socket.can_prepare(request):
            return await super()._handle(request)
        self.open_streams += 1
        try:
            with contextlib.suppress(ConnectionError):
                await socket.prepare(request)
                async for message in socket:
                    seen = Seen("responses", "GET", request.path, request.headers, b"", json.loads(message.data))
                    await _send(socket, await self.script(seen))
        finally:
            self.open_streams -= 1
        return socket


async def _send(socket, say):
    if say.status != 200:
        await socket.send_json(reply_json("responses", say) | {"type": "error", "status": say.status})
        return
    for number, event in enumerate(events_of(say)):
        if number == 4 and say.midway:
            await say.midway.wait()
        await socket.send_str(event)
