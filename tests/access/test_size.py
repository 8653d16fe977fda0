"""A body that is too large to look into is refused where it could hide a turn. Uploads pass."""

import gzip
import json

import pytest

from turnstop.server.routing import peek

NOVEL = "/r/job/v1/novel"
TURN = json.dumps({"padding": "x" * 3000, "model": "m"}).encode()
GZIP = {"content-encoding": "gzip"}


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(peek, "MAX_PEEKED_BYTES", 1000)


async def in_chunks(body):
    for at in range(0, len(body), 500):
        yield body[at : at + 500]


async def test_a_large_body_that_may_be_a_turn_is_refused_however_it_is_sent(start, provider):
    rig = await start(max_request_bytes=1000)
    first_line = b'{"model": "m"}\n' + TURN
    ways = [(body, {}) for body in (TURN, b" " * 3000 + TURN, first_line, in_chunks(TURN))] + [
        (gzip.compress(TURN), GZIP)
    ]
    answers = [await rig.send(NOVEL, data=body, headers=headers) for body, headers in ways]
    assert [(answer.status, "max_request_bytes" in answer.error) for answer in answers] == [(413, True)] * 5
    assert (await rig.send(NOVEL, data=b"\x0b\x01", headers={"content-encoding": "br"})).status == 400
    assert (provider.requests, len(rig.logged("refusal"))) == ([], 5)


async def test_a_body_within_max_request_bytes_is_looked_into(start, provider):
    rig = await start(max_turns=0)
    background = {"input": "x" * 3000, "model": "m", "background": True}
    assert (await rig.send(NOVEL, data=TURN)).reason == "max_turns"
    assert (await rig.send("/v1/interactions", json=background)).reason == "unmetered"
    assert (await (await start(max_request_bytes=1000)).send("/v1/interactions", json=background)).status == 413
    assert provider.requests == []
    assert (await rig.send(NOVEL, json={"data": "x" * 3000})).status == 200


async def test_uploads_pass(start, provider):
    rig = await start(max_request_bytes=1000, max_turns=0)
    lines, binary = b'{"text": "a"}\n' * 300, b"\0" * 5000
    sent = [(NOVEL, lines, {}), (NOVEL, binary, {}), (NOVEL, gzip.compress(binary), GZIP), ("/v1/files", TURN, {})]
    assert [(await rig.send(path, data=body, headers=headers)).status for path, body, headers in sent] == [200] * 4
    assert [seen.body for seen in provider.requests] == [lines, binary, binary, TURN]


@pytest.mark.parametrize("given", [{"unmetered": "pass"}, {"mode": "observe"}], ids=str)
async def test_it_passes_whole_where_uncounted_routes_do(start, provider, given):
    assert (await (await start(max_request_bytes=1000, **given)).send(NOVEL, data=TURN)).status == 200
    assert provider.requests[0].body == TURN
