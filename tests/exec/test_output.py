"""Bounded output, and which failures count as the same."""

import asyncio
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnstop.supervisor.contract import Check
from turnstop.supervisor.exits import Exit
from turnstop.supervisor.output import Stream, clip
from turnstop.supervisor.signature import signature
from turnstop.supervisor.verdicts import Output, judge


def signed(text, name="tests"):
    stream = Stream()
    stream.feed(text.encode())
    return signature([judge(Check(name=name, command="x"), Exit(status=1), Output.of(stream), {})], "/scratch")


SAME = [
    ("===== 1 failed in 9.98s =====", "==== 1 failed in 61.03s (0:01:01) ===="),
    ("Ran 3 tests in 0.001s", "Ran 3 tests in 0.020s"),
    ("--- FAIL: TestA (0.00s)", "--- FAIL: TestA (1m2.5s)"),
    ("x adds (3 ms)", "x adds (1.2 s)"),
    ("x adds (3 ms)", "x adds"),
    ("Finished in 0.5 seconds", "Finished in 1 minute 2 seconds"),
    ("duration_ms: 1.25", "duration_ms: 30.5"),
    ("took 0.12", "took 3"),
    ("2026-01-01T23:59:59.1Z boom", "2026-01-02T00:00:03.25Z boom"),
    ("[00:09] boom", "[01:10] boom"),
    ("<A object at 0x7f3a2c>", "<A object at 0x55d0c0ffee10>"),
    ("Thing@1b6d3586", "Thing@4554617c"),
    ("refused: 127.0.0.1:40001 ('127.0.0.1', 5)", "refused: 127.0.0.1:39 ('127.0.0.1', 6)"),
    ("/tmp/pytest-of-a/pytest-1/t0/x.txt: gone", "/tmp/pytest-of-a/pytest-22/t0/x.txt: gone"),
    ("'/var/folders/ab/T/x1'", "'/var/folders/ab/T/y2'"),
    ("/scratch/a1 build/tmp.Ab3dEf9hIj", "/scratch/b2 build/tmp.Zz3dEf0000"),
    ("ok in 9ms\n" * 100_000, "ok in 10ms\n" * 100_000),
]
DIFFERENT = [
    ("assert 1 == 2", "assert 1 == 3"),
    ("got 0.5", "got 0.25"),
    ("3 failed in 1s", "2 failed in 1s"),
    ("2 skipped, 1 mismatch", "3 skipped, 1 mismatch"),
    ("a.py:10:12: bad", "a.py:11:12: bad"),
    ("/tmp/x/a.py:10: bad", "/tmp/x/a.py:11: bad"),
    ("test_a failed", "test_b failed"),
    ("byte 0x10", "byte 0x20"),
    ("x\n" * 10**6 + "a", "x\n" * 10**6 + "b"),
]


@pytest.mark.parametrize(("one", "other"), SAME, ids=lambda text: text[:20])
def test_noise_does_not_make_a_failure_new(one, other):
    assert signed(one) == signed(other)


@pytest.mark.parametrize(("one", "other"), DIFFERENT, ids=lambda text: text[:20])
def test_a_real_change_in_the_output_makes_a_failure_new(one, other):
    assert signed(one) != signed(other)


def test_another_failing_check_makes_a_failure_new():
    assert signed("boom", name="tests") != signed("boom", name="lint")


@given(st.text(), st.integers(-5, 80))
def test_clip_keeps_to_its_size(text, size):
    assert len(clip(text, size).encode()) <= max(size, 0)


@given(st.lists(st.text("ab", max_size=4)))
def test_text_is_found_across_any_chunks(chunks):
    stream = Stream("abba")
    for chunk in chunks:
        stream.feed(chunk.encode())
    assert stream.found == ("abba" in "".join(chunks))


async def test_a_standard_error_that_nobody_reads_holds_up_neither_the_proxy_nor_the_exit(bench):
    reader, writer = os.pipe()
    script = "yes >&2 & turn 3 2>/dev/null"  # `yes` fills the pipe, and then exec has a pause to tell of
    process = await bench.start("--max-turns", "2", "--pause-for", "0.2s", "--", "sh", "-c", script, stderr=writer)
    try:
        assert await asyncio.wait_for(process.wait(), 30) == 3
    finally:
        os.close(reader)
        os.close(writer)
    assert bench.report()["invocations"][0]["run"]["stop_reason"] == "max_turns"


async def test_messages_keep_their_place_among_the_agents_lines(bench):
    done = await bench.task(["turn; echo agent >&2"], "--check", "false")
    firsts = [line.split()[0] for line in done.stderr.splitlines()]
    assert firsts == ["agent", "turnstop:", "turnstop:"] * 3
