"""What is masked in a result, and the test for a period."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnstop.digest import digest
from turnstop.limits.loops import rules
from turnstop.limits.loops.replies import ReplyWatch, has_period
from turnstop.limits.loops.results import Result
from turnstop.limits.state.conversations import LoopState
from turnstop.settings.schema import RunLimits

PROSE = "word " * 40


def same(one, other, call=""):
    return Result("s", one, False, call).masked == Result("s", other, False, call).masked


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("id 123e4567-e89b-12d3-a456-426614174000.", "id 00000000-1111-2222-3333-ABCDEFABCDEF."),
        ("é msg_0a1b2c3d", "é msg_99887766554433"),
        ("ts 1700000000.000100", "ts 1700000007.250300"),
        ("at 2026-01-31T23:59:59.5Z", "at 2026-02-01T00:00:01Z"),
        ("[9:59:59] up", "[10:00:00] up"),
        ("2 passed in 0.31s", "2 passed in 1m2.5s"),
        ("took 950 ms", "took 2 seconds"),
        (PROSE + "try 9", PROSE + "try 10"),
    ],
)
def test_ids_clocks_and_counters_are_no_change(one, other):
    assert same(one, other)


@pytest.mark.parametrize(
    "form",
    ["{} passed in 1s", "abcdef{}", "loss 0.1234567{}", "size: 1234567{}", "2026-01-0{}", "a.py:1{}:10", "{} steps"],
)
def test_progress_is_a_change(form):
    assert not same(form.format(1), form.format(2))


def test_numbers_count_in_a_table_and_where_the_call_holds_them():
    assert not same("12 34\n" * 50, "12 35\n" * 50)
    assert not same(PROSE + "11", PROSE + "12", call="[11,12]")
    assert same(PROSE + "1", PROSE + "2", call="[1,2]")


def test_digests_that_were_stored_unmasked_keep_their_streaks():
    text, signature = "Commit 0a1b2c3d4e in 5s", digest("call")
    seen, last = [digest(signature, digest(text))[:12]], (signature, digest(text))
    stored = LoopState(signature, streak=2, last_result=last, stale=2, seen=seen, from_format_1=True)
    limits = RunLimits(max_stale_turns=4, allow_polling=True)
    state = rules.judge_results(stored, [Result(signature, text, False, "")], limits).state
    assert (state.streak, state.stale) == (2, 3)


@given(st.text("ab", max_size=24))
def test_the_period_test_matches_its_definition(text):
    assert has_period(text) == any(text[n:] == text[:-n] for n in range(1, len(text) // 2 + 1))


@pytest.mark.parametrize("step", [7, 1000, 20_000])
@pytest.mark.parametrize(("period", "repeats"), [(1, True), (1000, True), (1001, False)])
def test_a_period_is_found_however_the_stream_is_split(step, period, repeats):
    text, watch = "Well. " + ("a" * (period - 1) + "b") * (9000 // period + 1), ReplyWatch(8000, keeps_text=False)
    for at in range(0, len(text), step):
        watch.add("text", text[at : at + step])
        watch.add("reasoning", str(at))
    assert watch.repeats == repeats
