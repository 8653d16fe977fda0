"""Describe a load as data, and measure several of them side by side, each on a program of its own."""

import statistics
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.cost import formats
from tests.benchmarks.cost.loads import PACED_STREAMS, Client, Series
from tests.benchmarks.cost.programs import Program, Programs, SettingsFile
from tests.benchmarks.cost.traffic import AGENT, SMALL, Conversation, Request, Shape

NO_RUN_LIMITS = ("--max-turns", "off", "--max-total-tokens", "off", "--max-duration", "off")
_TURNS_OF_A_RUN = 15  # as many as the default limit on tokens allows
_PACED_ROUNDS = 3  # at most, since each takes over four seconds whatever `--seconds` says

Traffic = Callable[[Client, Program, Shape], Awaitable[Series]]


async def new(client: Client, program: Program, shape: Shape) -> Series:
    """Each request is a new conversation. It holds a history that continues nothing, so it is unlinked."""
    return Series.of(program, shape)


async def on_bedrock(client: Client, program: Program, shape: Shape) -> Series:
    """As `new`, in Converse."""
    return Series(program, lambda: formats.as_converse(Conversation(shape).next()))


async def on_a_socket(client: Client, program: Program, shape: Shape) -> Series:
    """As `new`, in Responses over one WebSocket."""
    return Series(program, lambda: formats.as_socket_message(Conversation(shape).next()))


async def lone(client: Client, program: Program, shape: Shape) -> Series:
    """Each request is a call with no history."""
    return Series(program, lambda: Conversation(shape).first())


async def continuing(client: Client, program: Program, shape: Shape) -> Series:
    """Each request answers the reply before it."""
    return Series(program, Conversation(shape).next)


async def growing(client: Client, program: Program, shape: Shape) -> Series:
    """Whole runs, as an agent makes them: each request is the one before, with its reply and the tool's result."""

    def requests() -> Iterator[Request]:
        while conversation := Conversation(shape):
            for _ in range(_TURNS_OF_A_RUN):
                yield conversation.next()
                conversation.pin()

    return Series(program, requests().__next__)


async def with_own_note(client: Client, program: Program, shape: Shape) -> Series:
    """A conversation earns a note by repeating a call, and then continues."""
    conversation = Conversation(shape)
    for path, notes in (("same", 0), ("same", 0), ("same", 0), ("", 1)):
        await client.send(program, conversation.next(path), notes)
        conversation.pin()
    return Series(program, conversation.next, notes=1)


async def with_strangers_note(client: Client, program: Program, shape: Shape) -> Series:
    """Each request is a new conversation, after another one has left a note in the store."""
    await with_own_note(client, program, AGENT)
    return Series.of(program, shape)


@dataclass(frozen=True)
class Scenario:
    shape: Shape
    traffic: Traffic = new
    flags: tuple[str, ...] = ()  # for `turnstop serve`
    settings: SettingsFile = lambda home: {}
    in_flight: int = 0  # other turns that stay open meanwhile
    floor: bool = False  # run the floor in place of turnstop
    checkout: Path | None = None  # run the turnstop of this checkout


class Cost(NamedTuple):
    cpu_ms: float  # per turn
    stored_bytes: float  # the store's growth per turn


async def side_by_side(client: Client, programs: Programs, scenarios: Sequence[Scenario]) -> list[Cost]:
    async with AsyncExitStack() as stack:
        all_series = []
        for scenario in scenarios:
            turnstop = partial(programs.turnstop, *scenario.flags, at=scenario.checkout, settings=scenario.settings)
            program = programs.floor() if scenario.floor else turnstop()
            stack.callback(program.stop)
            all_series.append(await scenario.traffic(client, program, scenario.shape))
        for scenario, series in zip(scenarios, all_series, strict=True):
            held = SMALL._replace(manner="held")
            await stack.enter_async_context(client.open_streams(series.program, held, scenario.in_flight))

        before = [(series.program.stored_bytes(), series.program.turns) for series in all_series]
        if scenarios[0].shape.manner == "paced":
            cpu_ms = await _paced_ms(client, [series.program for series in all_series], scenarios[0].shape)
        else:
            await client.in_turns(all_series)
            cpu_ms = [series.cpu for series in all_series]
        return [
            Cost(ms, (series.program.stored_bytes() - stored) / (series.program.turns - turns))
            for ms, series, (stored, turns) in zip(cpu_ms, all_series, before, strict=True)
        ]


async def _paced_ms(client: Client, programs: Sequence[Program], shape: Shape) -> list[float]:
    """Returns each program's CPU per stream, from the first chunk on."""
    rounds = [
        [(await client.streams(program, shape, PACED_STREAMS))[1] for program in programs]
        for _ in range(min(client.rounds, _PACED_ROUNDS))
    ]
    return [1000 * statistics.median(seconds) / PACED_STREAMS for seconds in zip(*rounds, strict=True)]
