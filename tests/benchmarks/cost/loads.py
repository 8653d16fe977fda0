"""Put traffic through programs and measure them. Every reply is checked."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import aiohttp

from tests.benchmarks.cost.formats import SOCKET_ENDINGS, SOCKET_PATH
from tests.benchmarks.cost.programs import Program
from tests.benchmarks.cost.traffic import CHUNKS, Conversation, Request, Shape

PACED_STREAMS, HELD_STREAMS = 100, 1000
_OPENED_AT_ONCE = 20


@dataclass
class Series:
    """Requests sent one after another to one program."""

    program: Program
    request: Callable[[], Request]
    notes: int = 0  # that the provider must find in each
    beside: Program | None = None  # a server whose CPU is counted too, apart
    cpu_ms: list[float] = field(default_factory=list)  # per request, in each round
    beside_ms: list[float] = field(default_factory=list)
    through: list[float] = field(default_factory=list)
    direct: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, program: Program, shape: Shape) -> "Series":
        """Each request is a new conversation, so no limit is reached and every turn makes all of its records."""
        return cls(program, lambda: Conversation(shape).next())

    @property
    def cpu(self) -> float:
        return statistics.median(self.cpu_ms)

    def added_ms(self, percentile: int) -> float:
        through, direct = (statistics.quantiles(t, n=100, method="inclusive") for t in (self.through, self.direct))
        return 1000 * (through[percentile - 1] - direct[percentile - 1])


@dataclass
class Client:
    session: aiohttp.ClientSession
    provider: Program
    rounds: int
    seconds: float
    _sockets: dict[Program, aiohttp.ClientWebSocketResponse] = field(default_factory=dict)

    async def send(
        self, program: Program, request: Request, notes: int | None = None, opened: Callable[[], None] = lambda: None
    ) -> float:
        """Returns the seconds until the reply's last byte."""
        if request.path == SOCKET_PATH:
            return await self._send_on_socket(program, request)
        began, call_id, manner = time.perf_counter(), request.call_id, request.manner
        headers = {"authorization": f"Bearer {request.key}"} | (request.headers or {})
        async with self.session.post(program.url + request.path, data=request.body, headers=headers) as reply:
            del request
            body = await reply.content.readany()
            opened()
            body += await reply.content.read()
        seconds = time.perf_counter() - began
        whole = call_id.encode() in body and (body.rstrip().endswith((b"[DONE]", b"}")) or b"totalTokens" in body)
        if not whole or body.count(b" word") != (CHUNKS if manner in ("burst", "paced") else 0):
            raise SystemExit(f"{program.name} did not relay a reply: {reply.status} {body[-500:]!r}")
        if notes and reply.headers["x-notes-seen"] != str(notes):
            raise SystemExit(f"{program.name} did not put {notes} notes in a request")
        program.turns += 1
        return seconds

    async def _send_on_socket(self, program: Program, request: Request) -> float:
        """One socket carries all of a program's turns."""
        if program not in self._sockets:
            self._sockets[program] = await self.session.ws_connect(program.url + request.path)
        socket, began = self._sockets[program], time.perf_counter()
        await socket.send_frame(request.body, aiohttp.WSMsgType.TEXT)
        words = 0
        while not (event := (await socket.receive_str()).encode()).startswith(SOCKET_ENDINGS):
            words += b"output_text.delta" in event
        if words != CHUNKS or not event.startswith(SOCKET_ENDINGS[0]) or request.call_id.encode() not in event:
            raise SystemExit(f"{program.name} did not relay a reply: {event[-500:]!r}")
        program.turns += 1
        return time.perf_counter() - began

    async def in_turns(self, all_series: Sequence[Series]) -> None:
        """Alternates short rounds, so that other load on the machine affects all alike. The first only warms up."""
        for number in range(1 + self.rounds):
            for series in all_series:
                await self._round(series if number else Series(series.program, series.request, series.notes))

    async def _round(self, series: Series) -> None:
        counted = [(series.program, series.cpu_ms), *([(series.beside, series.beside_ms)] if series.beside else [])]
        before = [await program.cpu_seconds() for program, _ in counted]
        sent, end = 0, time.monotonic() + self.seconds
        while sent < 3 or time.monotonic() < end:
            request = series.request()
            series.through.append(await self.send(series.program, request, series.notes))
            series.direct.append(await self.send(self.provider, request))
            sent += 1
        for (program, figures), earlier in zip(counted, before, strict=True):
            figures.append(1000 * (await program.cpu_seconds() - earlier) / sent)

    @asynccontextmanager
    async def open_streams(self, program: Program, shape: Shape, count: int) -> AsyncIterator[None]:
        """Keeps this many streams waiting after their first chunk. On leaving, lets them run to their end."""
        places = asyncio.Semaphore(_OPENED_AT_ONCE)
        async with asyncio.TaskGroup() as streams:
            for _ in range(count):
                await places.acquire()
                streams.create_task(self.send(program, Conversation(shape).next(), opened=places.release))
            for _ in range(_OPENED_AT_ONCE):
                await places.acquire()
            yield
            (await self.session.post(f"{self.provider.url}/gate")).release()

    async def streams(self, program: Program, shape: Shape, count: int) -> tuple[float, float]:
        """Opens this many at once. Returns the MiB in use then, and the CPU seconds from then to their end."""
        async with self.open_streams(program, shape, count):
            before, mib = await program.cpu_seconds(), program.mib()
        return mib, await program.cpu_seconds() - before
