"""The official SDKs meet each limit, and raise our message without retrying."""

import asyncio

import pytest

from tests.real.dialogues import DIALOGUES, SDK_ERRORS
from tests.real.serving import proxy_for
from tests.support.provider import APIS, Provider, Say

pytestmark = [
    pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"]),
    pytest.mark.parametrize("api", APIS),
]


@pytest.fixture
async def provider():
    async with Provider() as provider:
        provider.script = lambda seen: Say("Looking.", [("ls", {"page": len(provider.turns)})], cache_read=60)
        yield provider


async def take_turns(dialogue, count):
    for _ in range(count):
        await dialogue.turn()


async def assert_stopped(dialogue, setting):
    dialogue.requests = 0
    with pytest.raises(SDK_ERRORS, match=rf"turnstop: .*\b{setting}\b"):
        await dialogue.turn()
    assert dialogue.requests == 1


async def test_max_turns_raises_in_the_sdk_without_a_retry(provider, api, stream):
    async with proxy_for(provider.url, [], max_turns=3) as proxy:
        dialogue = DIALOGUES[api](proxy.url, stream)
        await take_turns(dialogue, 3)
        await assert_stopped(dialogue, "max_turns")
    assert len(provider.turns) == 3


async def test_max_total_tokens_counts_cached_prompts_and_output(provider, api, stream):
    async with proxy_for(provider.url, [], max_total_tokens=220) as proxy:
        dialogue = DIALOGUES[api](proxy.url, stream)
        await take_turns(dialogue, 2)
        await assert_stopped(dialogue, "max_total_tokens")
    assert len(provider.turns) == 2


async def test_max_duration_refuses_the_next_turn(provider, api, stream):
    async with proxy_for(provider.url, [], max_duration=0.2, cut_in_flight=False) as proxy:
        dialogue = DIALOGUES[api](proxy.url, stream)
        await dialogue.turn()
        await asyncio.sleep(0.3)
        await assert_stopped(dialogue, "max_duration")
    assert len(provider.turns) == 1


@pytest.mark.parametrize("silent", ["before", "midway"])
async def test_max_duration_cuts_a_turn_in_flight(provider, api, stream, silent):
    provider.script = lambda seen: Say("Thinking it over.", **{silent: asyncio.Event()})
    async with proxy_for(provider.url, [], max_duration=0.5) as proxy:
        dialogue = DIALOGUES[api](proxy.url, stream)
        await assert_stopped(dialogue, "max_duration")
        async with asyncio.timeout(5):
            while provider.open_streams:
                await asyncio.sleep(0.01)
    assert len(provider.turns) == 1
    assert dialogue.was_sent("Thinking") == (stream and silent == "midway")


async def test_identical_calls_are_steered_then_stopped(provider, api, stream):
    provider.script = lambda seen: Say("Looking.", [("ls", {"path": "same-place"})])
    async with proxy_for(provider.url, []) as proxy:
        dialogue = DIALOGUES[api](proxy.url, stream)
        await take_turns(dialogue, 5)
        assert dialogue.was_sent("same-place")
        dialogue.received.clear()
        await assert_stopped(dialogue, "max_consecutive_identical_tool_calls")
        assert not dialogue.was_sent("same-place")
        await assert_stopped(dialogue, "max_consecutive_identical_tool_calls")
    assert [seen.body.count(b"[turnstop]") for seen in provider.turns] == [0, 0, 0, 1, 1, 1]
