"""The loop rules against simple reference models."""

from hypothesis import given
from hypothesis import strategies as st

from turnstop.limits.loops import rules as loops
from turnstop.limits.loops.results import of_calls
from turnstop.limits.signatures import signature
from turnstop.limits.state.conversations import LoopState
from turnstop.model import ToolCall, ToolResult
from turnstop.settings.schema import RunLimits

replies = st.lists(st.text("aaab", max_size=5), max_size=25)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=8,
)


def calls_of(names):
    return [ToolCall(name, {}, f"id{position}") for position, name in enumerate(names)]


def answer(memory, results, limits):
    return loops.judge_results(memory, of_calls(memory.awaited, results, ()), limits)


def plain_streaks(replies, limit):
    """Each reply's verdict, up to the first stop."""
    since, steered = "", set()
    for reply in replies:
        verdict = "pass"
        for name in reply:
            since += name
            if limit and since.endswith(name * limit):
                if name in steered:
                    yield "stop"
                    return
                verdict, since = "steer", ""
                steered.add(name)
        yield verdict


@given(replies, st.integers(0, 4))
def test_the_streak_rule_matches_a_reference_model(replies, limit):
    limits, memory = RunLimits(max_consecutive_identical_tool_calls=limit), LoopState()
    for reply, expected in zip(replies, plain_streaks(replies, limit), strict=False):
        verdict = loops.judge_calls(memory, calls_of(reply), limits)
        assert ("stop" if verdict.stop else "steer" if verdict.steers else "pass") == expected
        memory = verdict.state


@given(replies, st.integers(1, 4))
def test_a_call_that_is_let_through_unjudged_never_stops_the_run(replies, limit):
    limits, memory = RunLimits(max_consecutive_identical_tool_calls=limit), LoopState()
    for reply in replies:
        assert not loops.judge_calls(memory, calls_of(reply[: loops.safe_calls(memory, limits)]), limits).stop
        memory = loops.judge_calls(memory, calls_of(reply), limits).state


@given(
    st.lists(
        st.lists(
            st.tuples(st.sampled_from("ab"), st.sampled_from(["1", "2", "Error 1", "Error 2"])), min_size=1, max_size=2
        ),
        max_size=25,
    ),
    st.integers(1, 3),
)
def test_the_stale_rule_matches_a_reference_model(turns, limit):
    limits, memory = RunLimits(max_consecutive_identical_tool_calls=0, max_stale_turns=limit), LoopState()
    earlier, stale = [], 0
    for turn in turns:
        brought_news = False
        for name, text in turn:
            brought_news |= (name, text) not in earlier and not ("Error" in text and text in [t for _, t in earlier])
            earlier.append((name, text))
        stale = 0 if brought_news else stale + 1

        calls = calls_of([name for name, _ in turn])
        results = [ToolResult(call.id, text) for call, (_, text) in zip(calls, turn, strict=True)]
        verdict = answer(loops.judge_calls(memory, calls, limits).state, results[::-1], limits)
        assert (bool(verdict.steers), bool(verdict.stop)) == (stale == limit, stale >= 2 * limit)
        memory = verdict.state


def test_only_the_last_32_steers_are_remembered():
    def stops_again(others):
        calls = [ToolCall("ls", number) for number in [*range(others + 1), 0]]
        return bool(loops.judge_calls(LoopState(), calls, RunLimits(max_consecutive_identical_tool_calls=1)).stop)

    assert (stops_again(31), stops_again(32)) == (True, False)


def test_what_a_conversation_remembers_is_bounded():
    limits, memory, sizes = RunLimits(max_consecutive_identical_tool_calls=1, max_stale_turns=3), LoopState(), []
    for number in range(1000, 2000):
        memory = loops.judge_calls(memory, [ToolCall("ls", number)], limits).state
        memory = answer(memory, [ToolResult("", f"Error {number}" * 100)], limits).state
        sizes.append(len(repr(memory)))
    assert sizes[500] == sizes[-1] < 10_000


def reversed_keys(value):
    if isinstance(value, dict):
        return {key: reversed_keys(value[key]) for key in reversed(value)}
    return [reversed_keys(item) for item in value] if isinstance(value, list) else value


@given(json_values, json_values)
def test_a_signature_is_the_json_value(one, other):
    assert signature(ToolCall("f", one, "id1")) == signature(ToolCall("f", reversed_keys(one), "id2"))
    assert signature(ToolCall("f", one)) != signature(ToolCall("g", one))
    assert one == other or signature(ToolCall("f", one)) != signature(ToolCall("f", other))
