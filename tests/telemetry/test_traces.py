"""Each turn is a span, and so is each steer, pause and stop."""

import asyncio
import subprocess
import sys
import time

import pytest

from tests.support.otlp import spans_in
from tests.support.provider import Say
from tests.support.receiver import receivers
from tests.support.rig import as_process, busy, eventually, stuck

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
async def collector(monkeypatch):
    async with receivers() as receiver:
        collector = await receiver()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")

        async def spans(count):
            await eventually(lambda: len(spans_in(collector.posts)) >= count)
            return spans_in(collector.posts)

        collector.spans = spans
        yield collector


@pytest.mark.parametrize(("api", "operation"), [("messages", "chat"), ("gemini", "generate_content")])
async def test_a_turn_is_a_span_with_the_conventions_attributes(collector, start, provider, api, operation):
    provider.script = busy(cache_read=60)
    rig, before = await start(), time.time_ns()
    await rig.agent(api, "/r/job").turn()
    (span,), (turn,) = await collector.spans(1), rig.logged("turn")
    assert (span.service, span.name, span.parent, span.failed) == ("turnstop", f"{operation} gpt-4o", "", False)
    assert before < span.start and (span.end - span.start) / 1e9 == pytest.approx(turn["seconds"])
    assert {key: value for key, value in span.attributes.items() if key.startswith("gen_ai.")} == {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": "upstream",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.response.model": "gpt-4o",
        "gen_ai.conversation.id": turn["conversation"],
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "gen_ai.usage.cache_write.input_tokens": 0,
        "gen_ai.usage.output_tokens": 10,
    }
    assert (span.attributes["turnstop.run"], span.attributes["turnstop.cost_usd"]) == ("job", turn["cost_usd"])


@pytest.mark.parametrize("traceparent", [None, f"00-{TRACE}-{PARENT}-01", f"00-{'0' * 32}-{PARENT}-01", "nonsense"])
async def test_a_run_is_one_trace_with_its_steer_and_stop_and_no_content(collector, start, provider, traceparent):
    provider.script = lambda seen: Say("SECRET", [("ls", {"path": "SECRET"})])
    rig, headers = await start(), {"traceparent": traceparent} if traceparent else {}
    await rig.agent(prompt="SECRET", result=lambda _: "SECRET", headers=headers).until_stopped()
    spans = await collector.spans(8)
    ((trace, parent),) = {(span.trace, span.parent) for span in spans}
    assert (trace, parent) == (TRACE, PARENT) if TRACE in str(traceparent) else parent == ""
    decisions = {span.name: span.attributes for span in spans if span.name.startswith("turnstop")}
    assert decisions["turnstop steer"]["turnstop.tool"] == "ls"
    assert decisions["turnstop stop"]["turnstop.reason"] == "max_consecutive_identical_tool_calls"
    assert [span.events for span in spans if span.events] == [["note"]]
    assert not any(b"SECRET" in post.body for post in collector.posts)


async def test_a_pause_shows_at_once_and_on_the_turn_that_waited(collector, start, provider):
    provider.script = busy()
    rig = await start(max_turns=1, pause_for="1h")
    agent = rig.agent(at="/r/job")
    await agent.turn()
    waiting = asyncio.create_task(agent.turn())
    await eventually(lambda: "turnstop pause" in [span.name for span in spans_in(collector.posts)])
    await rig.control("POST", "/runs/job/resume", json={"turns": 5})
    assert (await waiting).ok
    await eventually(lambda: any("pause" in span.events for span in spans_in(collector.posts)))
    (waited,) = [span for span in spans_in(collector.posts) if "pause" in span.events]
    assert 0 < waited.attributes["turnstop.paused_seconds"] <= (waited.end - waited.start) / 1e9


async def test_runs_have_traces_of_their_own_and_a_providers_error_is_marked(collector, start, provider):
    provider.script = lambda seen: Say(status=429)
    rig = await start()
    for run in ("one", "two"):
        await rig.agent(at=f"/r/{run}").turn()
    spans = await collector.spans(2)
    assert len({span.trace for span in spans}) == 2
    assert {(span.failed, span.attributes["error.type"]) for span in spans} == {(True, "429")}


async def test_a_silent_collector_holds_up_neither_turns_nor_the_exit(provider, tmp_path):
    provider.script = stuck()
    async with receivers() as receiver:
        silent = await receiver(lambda request: asyncio.Event().wait())
        waits = {"OTEL_EXPORTER_OTLP_TIMEOUT": "1000", "OTEL_BSP_SCHEDULE_DELAY": "10"}
        async with as_process(provider.url, tmp_path, {"OTEL_EXPORTER_OTLP_ENDPOINT": silent.url} | waits) as rig:
            await rig.agent().turn()
            await silent.received(1)
            await rig.agent().until_stopped()
            rig.process.terminate()
            assert await asyncio.wait_for(rig.process.wait(), 20) == 0


ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("environment", "installed", "said"),
    [
        ({}, True, ""),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, True, ""),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, True, ""),
        (ENDPOINT | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, True, "http/protobuf"),
        (ENDPOINT, False, "[otel]"),
    ],
)
def test_traces_that_are_off_import_nothing(environment, installed, said):
    program = f"""
import sys
sys.modules.update({{}} if {installed} else {{"opentelemetry.exporter": None}})
from turnstop.telemetry.traces import open_traces
assert open_traces() is None and "opentelemetry.sdk" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and said in done.stderr and done.stderr.count("\n") == bool(said), done.stderr
