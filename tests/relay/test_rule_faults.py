"""What becomes of a request whose transaction fails, through a fault in a rule or in the store."""

import pytest

from tests.support.rig import busy, streamed_or_not
from turnstop.errors import StoreError
from turnstop.limits import settle
from turnstop.server.runtime import reservations
from turnstop.server.turn import fetch


def faulty(*arguments):
    raise ZeroDivisionError


@pytest.mark.parametrize(("mode", "status"), [("enforce", 500), ("observe", 200)])
async def test_a_fault_in_admission_is_logged_and_not_blamed_on_the_store(start, monkeypatch, caplog, mode, status):
    rig = await start(mode=mode)
    monkeypatch.setattr(reservations, "admit", faulty)
    answer = await rig.agent().turn()
    assert (answer.status, b"store" in answer.body, rig.logged("store_error")) == (status, False, [])
    assert "Traceback" in caplog.text
    assert "in faulty" in caplog.text
    caplog.clear()
    assert (await rig.admin("GET", "/readyz")).status == 200


@streamed_or_not
async def test_a_fault_in_settling_loses_no_tokens(start, provider, monkeypatch, caplog, stream):
    provider.script = busy(prompt=700, output=30)
    rig = await start(max_turns=1)
    monkeypatch.setattr(settle, "judge_reply", faulty)
    agent = rig.agent(at="/r/job", stream=stream)
    assert (await agent.turn()).ok
    assert ((await rig.run("job"))["tokens"]["total"], (await agent.turn()).reason) == (730, "max_turns")
    assert ("in faulty" in caplog.text, rig.logged("store_error"), len(rig.logged("turn"))) == (True, [], 1)
    caplog.clear()


@pytest.mark.parametrize(
    ("team", "method", "status"), [("strict", "GET", 503), ("strict", "POST", 200), ("lax", "GET", 200)]
)
async def test_a_fetch_follows_its_teams_mode_while_the_store_is_away(start, monkeypatch, team, method, status):
    def away(*arguments):
        raise StoreError("it is away")

    rig = await start(mode="observe", teams={"strict": {"mode": "enforce"}, "lax": {}})
    monkeypatch.setattr(fetch, "uncollected", away)
    path = f"/t/{team}/v1/responses/resp_1" + "/cancel" * (method == "POST")
    assert (await rig.send(path, method)).status == status
