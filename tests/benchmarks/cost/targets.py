"""The limits on turnstop's CPU and memory. To add a limit, add an entry to `RATIOS`."""

from dataclasses import replace
from typing import NamedTuple

from tests.benchmarks.cost import scenarios, teams, users
from tests.benchmarks.cost.loads import HELD_STREAMS, Client
from tests.benchmarks.cost.programs import Programs
from tests.benchmarks.cost.scenarios import NO_RUN_LIMITS, Scenario
from tests.benchmarks.cost.traffic import AGENT, LARGE, PACED, SMALL, Conversation

CONTINUING = Scenario(AGENT, scenarios.continuing, NO_RUN_LIMITS)
OWN_NOTE = Scenario(LARGE, scenarios.with_own_note, NO_RUN_LIMITS)
STRANGERS_NOTE = Scenario(LARGE, scenarios.with_strangers_note)
BUSY_WINDOW = Scenario(SMALL, flags=("--window-max-tokens", "1000000M"), in_flight=1000)
CODING = replace(CONTINUING, flags=(*NO_RUN_LIMITS, "--preset", "coding", "--session-max-turns", "off"))
TEAMS = Scenario(SMALL, teams.each_in_turn, settings=teams.settings)


class Ratio(NamedTuple):
    """`measured` may take at most `most` times the CPU of `over`. With no `most`, the ratio is only reported."""

    title: str
    measured: Scenario
    over: Scenario
    most: float | None


RATIOS = (
    Ratio("Small, over the floor", Scenario(SMALL), Scenario(SMALL, floor=True), 3.5),
    Ratio("Agent, over the floor", Scenario(AGENT), Scenario(AGENT, floor=True), 2.0),
    Ratio("Large, over the floor", Scenario(LARGE), Scenario(LARGE, floor=True), 2.3),
    Ratio("Paced, over the floor", Scenario(PACED), Scenario(PACED, floor=True), 1.35),
    Ratio("Agent that continues, over a new one", CONTINUING, replace(CONTINUING, traffic=scenarios.new), None),
    Ratio("Large with its own note, over none", OWN_NOTE, replace(OWN_NOTE, traffic=scenarios.continuing), 1.25),
    Ratio("Large with a stranger's note stored, over none", STRANGERS_NOTE, Scenario(LARGE), 1.3),
    Ratio("Small under a window with 1,000 in flight, over none", BUSY_WINDOW, replace(BUSY_WINDOW, in_flight=0), 1.4),
    Ratio("Small with 1,000 teams, over none", TEAMS, Scenario(SMALL), 1.15),
    Ratio("Agent with 1,000 teams, over none", replace(TEAMS, shape=AGENT), Scenario(AGENT), 1.15),
    Ratio("Small under three budgets with 10 users, over none", users.under_budgets(SMALL, 10), Scenario(SMALL), 1.15),
    Ratio(
        "Small under three budgets with 100,000 users, over none",
        users.under_budgets(SMALL, 100_000),
        Scenario(SMALL),
        1.15,
    ),
    Ratio(
        "Agent under three budgets with 100,000 users, over none",
        users.under_budgets(AGENT, 100_000),
        Scenario(AGENT),
        1.15,
    ),
    Ratio(
        "Agent under the coding preset, over none", Scenario(AGENT, flags=("--preset", "coding")), Scenario(AGENT), 1.15
    ),
    Ratio("Agent that continues under the coding preset, over none", CODING, CONTINUING, 1.15),
    Ratio("Agent on Bedrock, over Chat", Scenario(AGENT, scenarios.on_bedrock), Scenario(AGENT), 1.5),
    Ratio("Agent on a WebSocket, over Chat", Scenario(AGENT, scenarios.on_a_socket), Scenario(AGENT), 1.5),
)
MOST_MIB_IDLE, MOST_MIB_STREAMING = 85, 140
MOST_REPORT_SECONDS = 2


class Result(NamedTuple):
    title: str
    figure: float
    most: float | None
    cpu_ms: tuple[float, float] | None = None  # the two sides of a ratio


async def measure(client: Client, programs: Programs, cases: list[str]) -> list[Result]:
    """With `cases`, only the ratios whose titles have these words."""
    results = []
    for ratio in RATIOS:
        if cases and not any(words.lower() in ratio.title.lower() for words in cases):
            continue
        measured, over = await scenarios.side_by_side(client, programs, [ratio.measured, ratio.over])
        results.append(Result(ratio.title, measured.cpu_ms / over.cpu_ms, ratio.most, (measured.cpu_ms, over.cpu_ms)))
    if cases:
        return results
    seconds = await teams.report_seconds(client, programs)
    results.append(Result("A report of 1,000 teams over 400 days (s)", seconds, MOST_REPORT_SECONDS))
    return results + await _memory(client, programs)


async def _memory(client: Client, programs: Programs) -> list[Result]:
    program = programs.turnstop()
    idle = program.mib()
    for _ in range(10):  # so that memory which the allocator keeps after large requests counts too
        await client.send(program, Conversation(LARGE).next())
    streaming, _ = await client.streams(program, AGENT._replace(manner="held"), HELD_STREAMS)
    return [
        Result("Memory, idle (MiB)", idle, MOST_MIB_IDLE),
        Result(f"Memory, {HELD_STREAMS:,} streams (MiB)", streaming, MOST_MIB_STREAMING),
    ]
