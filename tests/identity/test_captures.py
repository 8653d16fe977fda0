"""Requests that real agent programs made, replayed in order. Each reply is taken from a later request's history."""

import json

import pytest
from aiohttp import web

from tests.support.agent import HISTORY_KEYS
from tests.support.provider import Say, reply_json
from tests.support.recordings import recorded

# For each turn, in order: its session, its run and its conversation.
EXPECTED = {
    "claude": "A1a A1a A2a",
    "claude-400-retries": "A1a A1a A1a A1a A1a",
    "claude-compact": "A1a A1a A1a A1a",
    "claude-resume-after-402": "A1a A1a A1a",
    "claude-sonnet-4-5": "A1a A1a A1a",
    "claude-subagent": "A1a A1a A1b A1a",
    "codex": "A1a A1a A1a A2a",
    "codex-builtin": "A1a A1a",
    "codex-compact": "A1a A1a A1a",
    "codex-gpt-5-codex": "A1a A1a",
    "codex-subagent": "A1a A1a A1b A1b A1a A1b A1a",
    # Gemini CLI names no session, so its routing calls and its sub-agent continue nothing.
    "gemini": "A1a B2b B2b B2b",
    "gemini-resume": "A1a B2b B2b B3c B3b",
    # The recording has a digest in place of the notice that would keep the sub-agent's run open.
    "gemini-subagent": "A1a B2b C3c D4d D4d D5d B2b",
    "mini": "A1a A1a A1a",
    "opencode": "A1a A2b A2b A2b",
    "opencode-anthropic": "A1a A2b A2b",
    "opencode-subagent": "A1a A2b A2c A2c A2b",
}
CALL_MARKS = ('"tool_use"', '"tool_calls"', '"function_call"', '"custom_tool_call"', '"functionCall"')
THREAD_HEADERS = ("x-claude-code-agent-id", "thread-id", "x-session-id")


def history(capture):
    return next((capture["body"][key] for key in HISTORY_KEYS.values() if key in (capture["body"] or {})), [])


def calls(capture):
    return [item for item in history(capture) if any(mark in json.dumps(item) for mark in CALL_MARKS)]


def thread(capture):
    headers = {name.lower(): value for name, value in capture["headers"].items()}
    return [headers.get(name) for name in THREAD_HEADERS], "SUBTASK" in json.dumps(history(capture)[:1])


def reply_to(api, capture, later):
    if capture["reply"].startswith("h"):
        return Say(status=int(capture["reply"][1:]))
    if capture["reply"] in ("text", "side"):
        return Say("all done" if capture["reply"] == "text" else "A title")
    made = len(calls(capture))
    call = next((calls(c)[made] for c in later if thread(c) == thread(capture) and len(calls(c)) > made), None)
    reply = reply_json(api, Say(calls=[("bash", {})]))
    if call and api == "chat":
        reply["choices"][0]["message"] = call
    elif call and api == "gemini":  # the ids are the client's own
        reply["candidates"][0]["content"]["parts"] = [{"functionCall": call["parts"][0]["functionCall"] | {"id": None}}]
    elif call:
        reply |= {"output": [call]} if api == "responses" else {"content": call["content"]}
    return web.json_response(reply)


def labelled(turns):
    def label(turn, key, labels):
        return labels[list(dict.fromkeys(other[key] for other in turns)).index(turn[key])]

    return " ".join(
        label(t, "session", "ABCDEFG") + label(t, "run", "1234567") + label(t, "conversation", "abcdefg") for t in turns
    )


async def replay(rig, provider, scenario, before_last=lambda: None):
    captures = [capture for capture in recorded("clients/captures.jsonl") if capture["scenario"] == scenario]
    for position, capture in enumerate(captures):
        provider.script = lambda seen, at=position: reply_to(seen.api, captures[at], captures[at + 1 :])
        headers = {k: v for k, v in capture["headers"].items() if k.lower() not in ("host", "content-length")}
        if capture is captures[-1]:
            before_last()
        answer = await rig.send(capture["path"], capture["method"], headers=headers, json=capture["body"])
    return answer


def test_no_scenario_is_left_out():
    assert {capture["scenario"] for capture in recorded("clients/captures.jsonl")} == EXPECTED.keys()


@pytest.mark.parametrize("scenario", EXPECTED)
async def test_each_captured_turn_gets_its_session_run_and_conversation(start, provider, scenario):
    rig = await start()
    await replay(rig, provider, scenario)
    assert labelled(rig.logged("turn")) == EXPECTED[scenario]


async def test_a_named_session_gathers_gemini_clis_sub_agent(start, provider):
    rig = await start(force_session="pod")
    await replay(rig, provider, "gemini-subagent")
    assert labelled(rig.logged("turn")) == "A1a A2b A2c A2d A2d A2d A2b"


@pytest.mark.parametrize(("pause", "status"), [(0, 402), (5, 200)])
async def test_claude_resumed_after_a_stop_is_admitted_only_at_a_persons_pace(start, provider, clock, pause, status):
    answer = await replay(await start(max_turns=1), provider, "claude-resume-after-402", lambda: clock.skip(pause))
    assert answer.status == status
