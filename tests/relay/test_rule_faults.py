"""An exception in a rule is turnstop's own fault, and no failure of the store."""

import pytest

from turnstop.server.runtime import reservations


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
