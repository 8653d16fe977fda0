"""What each format reads in a request, and how it caps, counts and bounds one."""

import base64
import json
import zlib

import pytest

from tests.support.provider import Say, reply_events, reply_json
from turnstop.apis.document import Document
from turnstop.apis.estimate import IMAGE_TOKENS, PAGE_TOKENS, upper_bound
from turnstop.apis.meter import Meter
from turnstop.apis.routes import CHAT, GEMINI, MESSAGES, RESPONSES
from turnstop.model import HistoryItem, Usage

HI = [{"role": "user", "content": "Hi"}]
every_format = pytest.mark.parametrize("api", [CHAT, RESPONSES, MESSAGES, GEMINI], ids=lambda api: api.name)


def document_of(api, fields):
    return Document(json.dumps({api.layout.history: HI} | fields).encode(), api.layout)


def read(api, fields, path="/"):
    return api.prompt(document_of(api, fields), path)


def reply_of(api, data):
    meter = Meter(api)
    meter.feed(data)
    meter.end()
    return meter.reader.reply(0)


@pytest.mark.parametrize(
    ("item", "reference"),
    [
        ({"type": "item_reference", "id": "sh_1"}, "sh_1"),
        ({"id": "sh_1"}, "sh_1"),
        ({"type": "compaction", "id": "cmp_1", "encrypted_content": "gAAA"}, "cmp_1"),
        ({"type": "compaction", "encrypted_content": "gAAA"}, "gAAA"),
    ],
)
def test_an_item_that_the_provider_keeps_is_the_models(item, reference):
    entries = read(RESPONSES, {"input": [item, {"type": "shell_call_output", "call_id": "c", "output": "ok"}]}).entries
    assert entries[0] == HistoryItem("model", reference=reference)
    assert [result.text for result in entries[1].results] == ["ok"]


def test_a_compaction_reads_the_same_in_a_reply_and_in_a_history():
    block = {"type": "compaction", "content": "So far, so good.", "signature": "sig"}
    events = [
        {"type": "content_block_start", "index": 0, "content_block": block | {"content": None}},
        {"type": "content_block_delta", "index": 0, "delta": block | {"type": "compaction_delta"}},
    ]
    streamed = reply_of(MESSAGES, b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events))
    whole = reply_of(MESSAGES, json.dumps({"content": [block]}).encode())
    [entry] = read(MESSAGES, {"messages": [{"role": "assistant", "content": [block]}]}).entries
    assert (entry.role, entry.reference) == ("model", "sig")
    assert [streamed.text, whole.text, *entry.texts] == ["So far, so good."] * 3


@pytest.mark.parametrize(
    ("api", "item", "wrap"),
    [
        (CHAT, {"role": "assistant", "reasoning_content": "Hm."}, lambda item: {"choices": [{"message": item}]}),
        (RESPONSES, {"type": "reasoning", "summary": [{"text": "Hm."}]}, lambda item: {"output": [item]}),
        (MESSAGES, {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}]}, dict),
        (
            GEMINI,
            {"role": "model", "parts": [{"thought": True, "text": "Hm."}]},
            lambda item: {"candidates": [{"content": item}]},
        ),
    ],
)
def test_reasoning_reads_the_same_in_a_reply_and_in_a_history(api, item, wrap):
    reply, [entry] = reply_of(api, json.dumps(wrap(item)).encode()), read(api, {api.layout.history: [item]}).entries
    assert (reply.reasoning, reply.text, entry.reasoning, list(entry.texts)) == ("Hm.", "", "Hm.", [])


@pytest.mark.parametrize(
    ("api", "fields", "changes"),
    [
        (CHAT, {"max_tokens": 5000, "n": 4}, {"max_tokens": 250}),
        (CHAT, {"max_completion_tokens": 5000}, {"max_completion_tokens": 1000}),
        (CHAT, {"max_tokens": 900}, {}),
        (CHAT, {"model": "o3"}, {"max_completion_tokens": 1000}),
        (CHAT, {"model": "mistral-large"}, {"max_tokens": 1000}),
        (RESPONSES, {}, {"max_output_tokens": 1000}),
        (RESPONSES, {"max_output_tokens": 900}, {}),
        (MESSAGES, {"max_tokens": 128_000}, {"max_tokens": 1000}),
        (MESSAGES, {"max_tokens": 0}, {}),
        (MESSAGES, {"max_tokens": 9000, "thinking": {"budget_tokens": 2000}}, {"max_tokens": 2001}),
        (MESSAGES, {"max_tokens": 900, "fallbacks": [{"max_tokens": 5000}]}, {"fallbacks": [{"max_tokens": 1000}]}),
        (GEMINI, {}, {"generationConfig": {"maxOutputTokens": 1000}}),
        (GEMINI, {"generationConfig": {"maxOutputTokens": "900"}}, {}),
        (
            GEMINI,
            {"generation_config": {"max_output_tokens": 900, "candidate_count": 2}},
            {"generation_config": {"max_output_tokens": 500, "candidate_count": 2}},
        ),
    ],
)
def test_a_cap_is_lowered_or_added_and_never_raised(api, fields, changes):
    document = document_of(api, fields)
    api.cap_output(document, 1000)
    assert json.loads(document.to_bytes()) == {api.layout.history: HI} | fields | changes
    capped = read(api, fields | changes)
    assert capped.output_cap <= max(1000, capped.min_output)


@every_format
def test_the_lowest_cap_is_one_that_the_api_takes(api):
    api.cap_output(document := document_of(api, {}), 0)
    request = read(api, json.loads(document.to_bytes()))
    assert request.output_cap == request.min_output == (16 if api is RESPONSES else 1)


@pytest.mark.parametrize(
    ("api", "sent", "error", "instead"),
    [
        (CHAT, {"max_tokens": 9}, "Unsupported parameter: 'max_tokens'", {"max_completion_tokens": 9}),
        (CHAT, {"max_completion_tokens": 9}, "max_completion_tokens: extra_forbidden", {"max_tokens": 9}),
        (CHAT, {"max_completion_tokens": 9}, "max_tokens is too large: this model supports at most 8", {}),
        (CHAT, {"max_tokens": 9}, "Unknown parameter: 'stream_options'", None),
        (RESPONSES, {"max_output_tokens": 16}, "Unsupported parameter: max_output_tokens", {}),
        (GEMINI, {"generationConfig": {"maxOutputTokens": 9}}, "maxOutputTokens: 1 to 8", {"generationConfig": {}}),
    ],
)
def test_an_added_cap_that_is_rejected_is_renamed_or_dropped(api, sent, error, instead):
    body = api.recap(json.dumps({"model": "m"} | sent).encode(), error.encode())
    assert (body and json.loads(body)) == (None if instead is None else {"model": "m"} | instead)


@pytest.mark.parametrize(
    ("api", "path", "fields", "count_path", "body"),
    [
        (MESSAGES, "/v1/messages", {"max_tokens": 5, "stream": True}, "/v1/messages/count_tokens", {"messages": HI}),
        (RESPONSES, "/v1/responses", {"store": False}, "/v1/responses/input_tokens", {"input": HI}),
        (
            GEMINI,
            "/v1beta/models/m:streamGenerateContent",
            {},
            "/v1beta/models/m:countTokens",
            {"generateContentRequest": {"contents": HI, "model": "models/m"}},
        ),
        (
            GEMINI,
            "/v1/publishers/google/models/m:generateContent",
            {"labels": {}},
            "/v1/publishers/google/models/m:countTokens",
            {"contents": HI},
        ),
    ],
)
def test_a_count_request_has_only_what_its_route_takes(api, path, fields, count_path, body):
    found_path, found = api.count_request(document_of(api, fields), path)
    assert (found_path, json.loads(found)) == (count_path, body)
    assert api.read_count(b'{"totalTokens": 7}' if api is GEMINI else b'{"input_tokens": 7}') == 7
    assert api.read_count(b"<html>") is None


def test_a_thread_has_no_count_request():
    thread = {"thread": {"type": "continue", "previous_message_id": "msg_1"}}
    assert MESSAGES.count_request(document_of(MESSAGES, thread), "/v1/messages") is None


@pytest.mark.parametrize(
    ("api", "fields", "rates"),
    [
        (MESSAGES, {}, {}),
        (MESSAGES, {"cache_control": {"ttl": "1h"}}, {"cache_write": 1, "cache_write_1h": 1}),
        (MESSAGES, {"fallbacks": [{"speed": "fast"}], "inference_geo": "us"}, {"speed": "fast", "region": "us"}),
        (MESSAGES, {"tools": [{"type": "advisor_20260301", "model": "big"}]}, {"model": "big"}),
        (RESPONSES, {"prompt_cache_options": {"ttl": "12h"}}, {"cache_write": 1, "cache_write_12h": 1}),
        (CHAT, {"service_tier": "flex", "modalities": ["audio"]}, {"cache_write": 1, "output_audio": 1}),
        (GEMINI, {"serviceTier": "PRIORITY"}, {"tier": "priority"}),
    ],
)
def test_the_dearest_rates_follow_the_request(api, fields, rates):
    assert read(api, fields).dearest(json.dumps(fields).encode()) == Usage(0, 0, **rates)


def pdf(pages, packed):
    objects = b"<< /Type /Pages >>" + b"<< /Type /Page >>" * pages
    inside = b"<< /Type /ObjStm >>\nstream\n%b\nendstream" % zlib.compress(objects) if packed else objects
    return base64.b64encode(b"%PDF-1.7\n" + inside).decode()


DATA = "QUJD" * 80_000


@pytest.mark.parametrize(
    ("block", "tokens"),
    [
        ({"text": "é" * 500}, 1000),
        ({"text": json.dumps({"mimeType": "image/png", "data": DATA})}, len(DATA)),
        ({"input": {"url": "https://example.com", "data": DATA}}, len(DATA)),
        ({"source": {"media_type": "image/png", "data": DATA}}, IMAGE_TOKENS),
        ({"inlineData": {"data": "QUJD", "mimeType": "image/png"}}, IMAGE_TOKENS),
        ({"image_url": {"url": "data:image/png;base64," + DATA}}, IMAGE_TOKENS),
        ({"image_url": {"detail": "high", "url": "https://example.com/a.png"}}, IMAGE_TOKENS),
        ({"input_audio": {"data": DATA, "format": "mp3"}}, len(DATA) // 16),
        ({"source": {"media_type": "application/pdf", "data": pdf(3, packed=False)}}, 3 * PAGE_TOKENS),
        ({"file_data": "data:application/pdf;base64," + pdf(40, packed=True)}, 40 * PAGE_TOKENS),
        ({"file_data": "data:application/pdf;base64,QUJD"}, 600 * PAGE_TOKENS),
    ],
    ids=range(11),
)
def test_text_is_bounded_by_its_bytes_and_media_by_its_kind(block, tokens):
    assert tokens <= upper_bound(json.dumps(block, ensure_ascii=False).encode()) < tokens + 120


@every_format
@pytest.mark.parametrize("capped", [False, True])
@pytest.mark.parametrize("calls", [[], [("forbidden", {"path": "."})]])
def test_calls_and_the_news_of_a_cap_can_be_held_to_the_end(api, capped, calls):
    events = reply_events(api.name, Say("Hello there.", calls, capped=capped, output=40))
    meter = Meter(api, hold_capped=True)
    sent = b"".join(map(meter.feed, events))
    assert b"Hello " in sent
    assert not any(word in sent for word in (b"forbidden", b"length", b"max_tokens", b"max_output", b"MAX_TOKENS"))
    assert (meter.reader.capped, meter.reader.output_so_far()) == (capped, 40)
    meter.end()
    assert sent + meter.release() == b"".join(events)
    assert reply_of(api, json.dumps(reply_json(api.name, Say("Hi", capped=capped))).encode()).capped == capped


@every_format
def test_a_keep_alive_changes_nothing_that_is_read(api):
    events = reply_events(api.name, Say("Hello."))
    assert reply_of(api, api.keep_alive + api.keep_alive.join(events)) == reply_of(api, b"".join(events))


def test_only_a_final_error_has_the_code_that_codex_does_not_retry():
    final, passing = (RESPONSES.stream_error(status, "code", "No", RESPONSES.reader()) for status in (400, 503))
    assert (b"invalid_prompt" in final, b"invalid_prompt" in passing) == (True, False)


def test_the_work_of_judging_calls_grows_with_their_number_and_not_its_square():
    judged = []
    meter = Meter(MESSAGES, safe_calls=0, would_stop=lambda calls: judged.append(len(calls)))
    meter.feed(b"".join(reply_events("messages", Say(calls=[("ls", {"n": n}) for n in range(1000)]))))
    assert judged[:16] == list(range(1, 17))
    assert sum(judged) < 3000
