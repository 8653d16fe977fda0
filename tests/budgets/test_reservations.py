"""Reservations are released when their client or their proxy is gone, and cost the same however many there are."""

import asyncio
import json

import pytest
from yarl import URL

from tests.support.provider import Say
from tests.support.rig import as_process, eventually
from tests.support.sqlite import locked, records

LONG_WINDOW = "365d"  # so that a test stays inside one window


async def test_a_client_that_leaves_during_admission_uses_no_turn_and_reserves_nothing(start, provider, sqlite):
    rig = await start(store=sqlite, max_turns=1)
    body = json.dumps(rig.agent().body()).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(rig.url).port)
    with locked(sqlite):
        writer.write(b"POST /r/job/v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n")
        writer.write(b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
        await rig.catch_up()
        writer.write_eof()
        assert await reader.read() == b""
        writer.close()
        await rig.catch_up()
    answer = await asyncio.wait_for(rig.agent(at="/r/job").turn(), 8)
    assert (answer.status, len(provider.turns), (await rig.run("job"))["turns"]) == (200, 1, 1)


async def test_a_dead_proxys_reservation_in_a_window_and_a_session_expires(
    start, provider, shared_store, clock, tmp_path
):
    settings = {"store": shared_store, "window": LONG_WINDOW}
    settings |= {"window_max_tokens": 1000, "session_max_total_tokens": 1000}
    provider.script = lambda seen: Say("Hello.", before=asyncio.Event())
    async with as_process(provider.url, tmp_path, **settings) as dying:
        lost = asyncio.gather(dying.agent(at="/s/night/r/lost").turn(), return_exceptions=True)
        await eventually(lambda: provider.turns)
        dying.process.kill()
        await lost
    provider.script = lambda seen: Say("Hello.")
    rig = await start(**settings)
    waiting = [asyncio.create_task(rig.agent(at=f"/s/{session}/r/next").turn()) for session in ("night", "day")]
    done, _ = await asyncio.wait(waiting, timeout=0.2)
    assert not done
    clock.skip(15)
    assert [answer.status for answer in await asyncio.wait_for(asyncio.gather(*waiting), 8)] == [200, 200]
    session = await rig.control("GET", "/sessions/night")
    assert (session["turns"], session["estimated_turns"]) == (2, 1)


@pytest.mark.parametrize(
    ("limit", "at", "counts"),
    [
        ("window_max_tokens", "/s/s{0}/r/r{0}", (20, 200)),
        ("session_max_total_tokens", "/s/night/r/r{0}", (20, 200)),
        ("max_total_tokens", "/r/job", (260, 400)),  # a run also lists its sub-agents, up to 256 of them
    ],
    ids=["window", "session", "run"],
)
async def test_the_bytes_that_a_turn_stores_do_not_grow_with_the_turns_in_flight(
    start, provider, sqlite, limit, at, counts
):
    go_on, in_flight = asyncio.Event(), []
    provider.script = lambda seen: Say(
        f"Reply {len(provider.turns):04}", before=go_on if b"Take your time" in seen.body else None
    )
    rig = await start(store=sqlite, window=LONG_WINDOW, max_turns="off", **{limit: 10**9})

    async def bytes_stored(number):
        before = records(sqlite)
        await rig.agent(at=at.format(number), prompt=f"Task {number}").turns(1)
        return sum(len(value) for key, value in records(sqlite).items() if before.get(key) != value)

    async def bytes_stored_beside(count):
        for number in range(len(in_flight), count):
            in_flight.append(asyncio.create_task(rig.agent(at=at.format(number), prompt="Take your time").turn()))
        await eventually(lambda: provider.open_streams == count)
        # The least of three, since the proxy may renew its lease during one of them.
        return min([await bytes_stored(1000 + count + number) for number in range(3)])

    few, many = [await bytes_stored_beside(count) for count in counts]
    go_on.set()
    assert all(answer.ok for answer in await asyncio.gather(*in_flight))
    assert 0 < many < few + 700  # each new minute adds a total of about 110 bytes to each of three scopes
