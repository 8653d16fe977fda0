"""What was confirmed outlasts the death of a primary whose replica lags."""

import asyncio
import signal

import pytest

from tests.support.provider import Say
from tests.support.redis import PASSWORD, RedisServer
from tests.support.rig import busy, eventually
from turnstop.stores import replication

KEEPS_ITS_DATA = {"masterauth": PASSWORD, "appendonly": "yes", "appendfsync": "no"}


@pytest.fixture(autouse=True)
def impatient(monkeypatch, provider):
    monkeypatch.setattr(replication, "WAIT_SECONDS", 0.5)
    provider.script = busy()


@pytest.fixture
def replica(tmp_path):
    (tmp_path / "replica").mkdir()
    with RedisServer(tmp_path / "replica", KEEPS_ITS_DATA) as server:
        yield server


async def attach(replica, primary):
    primary.client.config_set("repl-diskless-sync-delay", 0)
    replica.client.replicaof(primary.host, primary.port)
    for _ in range(2):  # the first may come with the full copy, up to a second before the stream begins
        await eventually(lambda: primary.client.pipeline(transaction=False).incr("mark").wait(1, 50).execute()[1])
    await eventually(lambda: not replica.client.info("persistence")["aof_rewrite_in_progress"])


def fail_over(primary, replica):
    """The replica is killed too, so that what waits in its socket is lost. It comes back at the primary's address."""
    primary.kill()
    replica.kill()
    replica.port, replica.client = primary.port, primary.client
    replica.start()


async def is_ready(rig):
    return (await rig.admin("GET", "/readyz")).status == 200


async def test_a_limit_and_a_confirmed_stop_outlast_a_failover(start, provider, redis, replica):
    rig = await start(store=redis.url, max_turns=5)
    await attach(replica, redis)  # after the proxy has started
    await (agent := rig.agent(at="/r/job")).turns(2)
    await rig.agent(at="/r/early").turns(1)
    await rig.agent(at="/r/late").turns(1)
    await rig.control("POST", "/runs/early/stop")
    replica.send_signal(signal.SIGSTOP)
    assert [(await agent.turn()).status for _ in range(3)] == [503] * 3
    refused = await rig.admin("POST", "/runs/late/stop")
    assert (refused.status, "nothing was changed" in refused.error) == (503, True)
    fail_over(redis, replica)
    await eventually(lambda: is_ready(rig))
    assert (await agent.until_stopped()).reason == "max_turns"
    assert (len(provider.turns), (await rig.agent(at="/r/early").turn()).reason) == (5 + 2, "operator")


@pytest.mark.parametrize("end", ["catches up", "fails over", "dies"])
async def test_a_paid_reply_is_delivered_and_counted_once_while_a_replica_lags(start, provider, redis, replica, end):
    await attach(replica, redis)
    rig, go_on = await start(store=redis.url), asyncio.Event()
    provider.script = lambda seen: Say("A long reply.", midway=go_on)
    turn = asyncio.create_task(rig.agent(at="/r/job", stream=True).turn())
    await eventually(lambda: provider.open_streams)
    replica.send_signal(signal.SIGSTOP)
    go_on.set()
    assert (await turn).body.endswith(b"[DONE]\n\n")
    assert not await is_ready(rig)
    ends = {"catches up": lambda: replica.send_signal(signal.SIGCONT), "dies": replica.kill}
    ends.get(end, lambda: fail_over(redis, replica))()
    await eventually(lambda: is_ready(rig))
    await rig.agent(at="/r/job").turns(1)
    run = await rig.run("job")
    assert (run["turns"], run["estimated_turns"], run["tokens"]["total"]) == (2, 0, 220)


async def test_an_admission_that_was_not_confirmed_uses_no_turn(start, provider, redis, replica):
    await attach(replica, redis)
    rig = await start(store=redis.url, max_turns=1)
    replica.send_signal(signal.SIGSTOP)
    assert (await rig.agent(at="/r/job").turn()).status == 503
    replica.send_signal(signal.SIGCONT)
    await eventually(lambda: is_ready(rig))
    assert [(await rig.agent(at="/r/job").turn()).status for _ in range(2)] == [200, 402]


async def test_nothing_waits_where_there_is_no_replica(start, redis):
    rig = await start(store=redis.url)
    redis.client.config_resetstat()
    await rig.agent().turns(2)
    assert "cmdstat_wait" not in redis.client.info("commandstats")


@pytest.mark.parametrize(("command", "at_start"), [("wait", True), ("wait", False), ("info", True)])
async def test_a_server_that_rejects_waiting_is_used_with_one_warning(start, redis, replica, caplog, command, at_start):
    await attach(replica, redis)
    rig = None if at_start else await start(store=redis.url)
    redis.client.execute_command("ACL", "SETUSER", "default", f"-{command}")
    await (rig or await start(store=redis.url)).agent().turns(3)
    assert (caplog.text.count("rejects WAIT"), PASSWORD in caplog.text) == (1, False)
