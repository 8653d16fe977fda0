"""The readers of replies, wherever the bytes are cut and whatever they hold."""

import copy
import itertools
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.provider import Say, reply_events, reply_json
from turnstop.apis import chat
from turnstop.apis.document import Document
from turnstop.apis.meter import Meter, Oversized
from turnstop.apis.routes import APIS, CHAT, GEMINI, MESSAGES, RESPONSES
from turnstop.limits.notes import anchors as notes
from turnstop.limits.request import RequestSummary

apis = st.sampled_from([CHAT, RESPONSES, MESSAGES, GEMINI])
cuts = st.lists(st.floats(0, 1), max_size=12) | st.just("every byte")
texts = st.text('aé€😀"\\\n\r{}[]: ', max_size=12)
says = st.builds(
    Say,
    text=texts,
    calls=st.lists(st.tuples(st.sampled_from(["ls", "cat"]), st.dictionaries(texts, texts, max_size=2)), max_size=3),
    prompt=st.integers(50, 10**7),
    cache_read=st.integers(0, 50),
    output=st.integers(0, 10**5),
)
WORDS = """type role content parts text delta choices message tool_calls function name arguments input index id
usage item output response status candidates functionCall functionResponse args partialArgs jsonPath usageMetadata
error finish_reason prompt_tokens input_tokens iterations assistant user tool model tool_use tool_result function_call
message_start message_delta content_block_start content_block_delta content_block_stop response.completed
content_block response.output_item.done response.output_text.delta shell_call function_call_output $.a[0]"""
words = st.sampled_from(WORDS.split())
nonsense = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=5),
    max_leaves=20,
)


def through(meter, data, shares):
    points = range(len(data)) if shares == "every byte" else sorted(int(share * len(data)) for share in shares)
    passed = b"".join(
        meter.feed(data[start:end]) for start, end in zip([0, *points], [*points, len(data)], strict=True)
    )
    meter.end()
    return passed + meter.release()


def assert_read(api, data, shares, say, safe_calls=None):
    meter = Meter(api, safe_calls=safe_calls)
    assert through(meter, data, shares) == data
    reply = meter.reader.reply(0)
    assert [usage[:3] for usage in reply.usage] == [(say.prompt, say.output, say.cache_read)]
    assert [(call.name, call.arguments) for call in reply.calls] == say.calls
    assert (reply.text, reply.complete, reply.estimated) == (say.text, True, False)


@given(apis, says, cuts, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.booleans(), st.sampled_from([None, 0, 1]))
def test_a_stream_is_read_the_same_wherever_it_is_split(api, say, shares, line_end, comments, safe_calls):
    events = [event.replace(b"\r\n", b"\n") for event in reply_events(api.name, say) if b'"ping"' not in event]
    data = (b": hello\n\n" if comments and safe_calls is None else b"").join(events).replace(b"\n", line_end)
    assert_read(api, data, shares, say, safe_calls)


TEXT_EVENTS = {
    "chat": (b"", {"model": "m", "choices": [{"index": 0, "delta": {"content": "Hi"}}]}),
    "messages": (
        b"event: content_block_delta\n",
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
    ),
    "responses": (
        b"event: response.output_text.delta\n",
        {"type": "response.output_text.delta", "sequence_number": 3, "delta": "Hi"},
    ),
}
EXTRAS = {
    "error": {"message": "no"},
    "usage": {"prompt_tokens": 5, "completion_tokens": 1},
    "x_groq": {"usage": {"prompt_tokens": 6}},
    "finish_reason": "stop",
    "index": 1,
    "model": "other",
    "tool_calls": [{"function": {"name": "ls"}}],
    "function_call": {"name": "ls"},
    "type": "error",
    **dict.fromkeys(["content", "text", "reasoning", "reasoning_content", "thinking", "partial_json"], "more"),
}


def objects_in(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] * isinstance(value, dict) + [found for item in inner for found in objects_in(item)]


@pytest.mark.parametrize("api", [api for api in APIS if api.name in TEXT_EVENTS], ids=lambda api: api.name)
def test_skimming_finds_what_reading_each_event_finds(api):
    head, plain = TEXT_EVENTS[api.name]

    def framed(event):
        return head + b"data: %b\n\n" % json.dumps(event, separators=(",", ":")).encode()

    assert api.reader().read_text_events(framed(plain) * 2 + b"data: [") == 2 * len(framed(plain))
    for place, key in itertools.product(range(len(objects_in(plain))), EXTRAS):
        for value in (EXTRAS[key], None, ""):
            odd = copy.deepcopy(plain)
            objects_in(odd)[place][key] = value
            data, quick, slow = framed(plain) + framed(odd) + framed(plain), Meter(api), Meter(api)
            assert through(quick, data, []) == through(slow, data, "every byte") == data
            assert vars(quick.reader) == vars(slow.reader)


@given(apis, says, cuts)
def test_a_whole_reply_is_read_the_same_wherever_it_is_split(api, say, shares):
    assert_read(api, b"\n " + json.dumps(reply_json(api.name, say), ensure_ascii=False, indent=1).encode(), shares, say)


@given(says, cuts)
def test_geminis_json_array_is_read_the_same_wherever_it_is_split(say, shares):
    items = [event.removeprefix(b"data: ") for event in reply_events("gemini", say)]
    assert_read(GEMINI, b"[" + b",".join(items) + b"]", shares, say)


@given(apis, says, cuts)
def test_a_call_that_stops_the_run_is_never_let_out(api, say, shares):
    say.calls = [("forbidden", {})]
    data, meter = b"".join(reply_events(api.name, say)), Meter(api, safe_calls=0, would_stop=bool)
    meter.release = lambda: b"forbidden" if not meter.reader.complete else b""  # the relay's to call, once settled
    assert b"forbidden" not in through(meter, data, shares)


@given(apis, st.lists(nonsense, max_size=6), cuts)
def test_events_that_make_no_sense_pass(api, events, shares):
    data, meter = b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events), Meter(api)
    assert through(meter, data, shares) == data
    reply = meter.reader.reply(7)
    assert reply.usage or reply.failed
    assert all(min(usage[:4]) >= 0 for usage in reply.usage)


@given(apis, st.binary(max_size=60) | st.text('{}[]"\\:,\n\rdata', max_size=40).map(str.encode), cuts)
def test_arbitrary_bytes_pass_through(api, data, shares):
    assert through(Meter(api), data, shares) == data


@given(apis, st.lists(nonsense, max_size=6))
def test_a_history_that_makes_no_sense_is_read_and_takes_a_note(api, items):
    document = Document(
        json.dumps(
            {api.layout.history: [*items, {"role": "user", "content": "Hi", "parts": [{"text": "Hi"}]}]}
        ).encode(),
        api.layout,
    )
    places = notes.anchors(RequestSummary(api.prompt(document, "/")))
    for after in reversed(places):
        api.add_note(document, after, "[turnstop]")
    assert json.dumps(json.loads(document.to_bytes())).count("[turnstop]") == len(places) > 0


def test_a_streamed_gemini_argument_is_not_copied_for_each_piece():
    reader = GEMINI.reader()

    def add(**call):
        reader.event({"candidates": [{"content": {"parts": [{"functionCall": call}]}}]})

    add(name="write", partialArgs=[{"jsonPath": "$.text", "stringValue": "x" * 1_000_000}])
    tracemalloc.start()
    for path in ("$.text", "$.other", "$.text", "$.other"):
        add(partialArgs=[{"jsonPath": path, "stringValue": "y"}])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 500_000
    add(partialArgs=[{"jsonPath": "$.other", "numberValue": 1}])
    assert reader.calls()[0].arguments == {"text": "x" * 1_000_000 + "yy", "other": 1}
    add(partialArgs=[{"jsonPath": "$.text", "stringValue": "z"}])
    assert reader.calls()[0].arguments["text"].endswith("xyyz")


@pytest.mark.parametrize(("opening", "calls"), [('{"a":[', 2), ("{oops}", 1)])
def test_a_chat_call_whose_name_is_repeated_is_not_parsed_for_each_piece(monkeypatch, opening, calls):
    parsed, reader = [], CHAT.reader()
    monkeypatch.setattr(chat, "parse", lambda data, parse=chat.parse: parsed.append(data) or parse(data))
    for piece in (opening, *['{"b":"}"}', ","] * 100, "0]}", "{}"):
        reader.event({"choices": [{"delta": {"tool_calls": [{"function": {"name": "write", "arguments": piece}}]}}]})
    assert (len(parsed), len(reader.calls())) == (1, calls)


@pytest.mark.parametrize("whole", [True, False], ids=["arguments that were sent", "an event that never ends"])
def test_what_is_kept_of_a_reply_has_a_bound(monkeypatch, whole):
    monkeypatch.setattr("turnstop.apis.meter.MAX_WAITING_BYTES", 10_000)
    call = {"index": 0, "function": {"name": "write", "arguments": "x" * 1000}}
    event = b"data: " + json.dumps({"choices": [{"delta": {"tool_calls": [call]}}]}).encode() + b"\n\n" * whole
    meter = Meter(CHAT)
    assert b"".join(meter.feed(event) for _ in range(8)) == event * 8 * whole
    with pytest.raises(Oversized):
        for _ in range(3):
            meter.feed(event)
