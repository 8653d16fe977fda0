"""A turn's transport over a pair of sockets: one message from the client, and the provider's events up to the last."""

from turnstop.apis import responses_socket
from turnstop.apis.responses_socket import ClientMessage
from turnstop.server.http.body import too_large
from turnstop.server.http.errors import ProxyError
from turnstop.server.turn.ending import Broken, Ending, Failed, Unusable
from turnstop.server.turn.state import Turn
from turnstop.server.turn.transport import Head
from turnstop.server.websocket.sockets import Pair


class SocketTransport:
    def __init__(self, pair: Pair, body: bytes) -> None:
        self.message = ClientMessage.read(body)
        self._pair, self._body = pair, body
        self._rejection = b""

    async def receive(self, turn: Turn) -> bytes:
        body, self._body = self._body, b""
        if (limit := turn.config.settings.max_request_bytes) is not None and len(body) > limit:
            raise too_large(limit)
        return body

    async def keep_alive(self, data: bytes, headers: dict[str, str]) -> None:
        await self.write(data)

    async def pass_on(self, turn: Turn) -> None:
        await self._pair.provider.send(turn.upstream.body or b"")

    async def send(self, turn: Turn) -> Head:
        """An error that comes before the response begins stands for an HTTP status."""
        if turn.rerouted:
            await self._pair.follow(turn.upstream)
        provider = self._pair.provider
        if provider.closed:  # while the turn waited; nothing was sent, so nothing is charged
            raise ProxyError(502, "provider_unreachable", "the provider has closed the socket")
        turn.upstream.sent, self._rejection = True, b""
        await provider.send(turn.upstream.body or b"")
        while True:
            await self._next_message()
            match responses_socket.status_of(provider.messages[0]):
                case None:
                    await self._pair.client.send(*provider.take(1))
                case 200:
                    return Head(200)
                case status:
                    turn.upstream.sent, [self._rejection] = False, provider.take(1)
                    return Head(status, complaint=self._rejection)

    async def begin(self, turn: Turn) -> bool:
        return True

    async def read(self, turn: Turn) -> bytes:
        if turn.meter and turn.meter.reader.failed:  # no event follows an error
            return b""
        await self._next_message()
        provider = self._pair.provider
        events = provider.take(responses_socket.batch_length(provider.messages))
        if not self.message.generates and any(map(responses_socket.has_output, events)):  # no turn would count it
            raise Unusable("the provider's answer to a warm-up was unusable")
        return responses_socket.as_events(events)

    async def _next_message(self) -> None:
        """Wait for the provider's. A client's cancel goes on meanwhile, since it is meant for this reply."""
        client, provider = self._pair.client, self._pair.provider
        while True:
            if client.messages and responses_socket.is_cancel(client.messages[0]):
                await provider.send(*client.take(1))
            elif provider.messages:
                return
            elif provider.closed:
                raise Broken
            else:
                await self._pair.next_news()

    async def write(self, data: bytes) -> None:
        await self._pair.client.send(*responses_socket.messages_in(data))

    def abandon(self) -> None:
        self._pair.abandoned = True

    async def finish(self, turn: Turn | None, ending: Ending) -> None:
        """With no turn, the message was refused before it became one."""
        meter = turn.meter if turn else None
        if isinstance(ending, Failed | Broken):
            error = ending.error
            last = [responses_socket.error(error.status, error.code, error.message, meter, self.message)]
        else:
            last = responses_socket.messages_in(meter.release()) if meter else [self._rejection]
        await self._pair.client.send_last(last, turn.cutoff.at if turn else None)
