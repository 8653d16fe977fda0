"""What whole proxies post. `test_webhook_delivery.py` has retries, queues and the signature's details."""

import asyncio

import pytest
from standardwebhooks import Webhook

from tests.support.provider import Say
from tests.support.receiver import SECRET, receivers
from tests.support.rig import as_process, busy, eventually, in_process


@pytest.fixture
async def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    async with receivers() as start:
        yield start


def kinds(hook):
    return [post.event["event"] for post in hook.posts]


async def test_a_warning_a_pause_and_a_stop_come_signed_with_the_command_that_grants(receiver, provider):
    provider.script, hook = busy(), await receiver()
    settings = {"max_turns": 5, "pause_for": "1h", "webhook_url": hook.url + "/", "webhook_secret": SECRET}
    async with in_process(provider.url, **settings) as rig:
        agent = asyncio.create_task(rig.agent(at="/r/job").until_stopped())
        await hook.received(2)
        assert await rig.metric("paused_runs") == 1
        await rig.control("POST", "/runs/job/stop")
        await agent
        assert await rig.metric("paused_runs") == 0
    assert kinds(hook) == ["warn", "pause", "stop", "decision"]
    for post in hook.posts[:3]:
        event = Webhook(SECRET).verify(post.body, post.headers)
        assert post.target == "/hook/" and "turnstop resume job" in event.pop("text") and event.pop("time")
        assert [event] == rig.logged(event["event"])


@pytest.mark.parametrize("limit", [{"max_turns": 5}, {"session_max_turns": 5}, {"window_max_tokens": 550}], ids=str)
async def test_two_replicas_send_each_event_once_however_many_are_refused(receiver, provider, shared_store, limit):
    provider.script, hook = busy(), await receiver()
    settings = {"store": shared_store, "webhook_url": hook.url} | limit
    async with in_process(provider.url, **settings) as one, in_process(provider.url, **settings) as two:
        for _ in range(4):
            agents = [rig.agent(at="/s/day/r/job", prompt=str(number)) for number, rig in enumerate([one, two] * 2)]
            answers = await asyncio.gather(*(agent.turn() for agent in agents))
        assert not any(answer.ok for answer in answers)
    assert sorted(kinds(hook)) == ["stop", "warn"]


async def test_two_replicas_send_one_pause(receiver, provider, shared_store):
    provider.script, hook = busy(), await receiver()
    settings = {"store": shared_store, "webhook_url": hook.url, "max_turns": 1, "pause_for": "1h"}
    async with in_process(provider.url, **settings) as one, in_process(provider.url, **settings) as two:
        await one.agent(at="/r/job").turn()
        waiting = [asyncio.create_task(rig.agent(at="/r/job").turn()) for rig in (one, two, one, two)]

        async def both_hold_requests():
            return [await rig.metric("paused_runs") for rig in (one, two)] == [1, 1]

        await eventually(both_hold_requests)
        await two.control("POST", "/runs/job/resume", json={"turns": 100})
        assert all(answer.ok for answer in await asyncio.gather(*waiting))
    assert kinds(hook).count("pause") == 1 and "stop" not in kinds(hook)


async def test_unlinked_turns_are_counted_and_announced_once(receiver, provider):
    hook = await receiver()
    async with in_process(provider.url, webhook_url=hook.url) as rig:
        assert await rig.metric("unlinked_turns_total") == 0
        for number in range(15):
            await rig.agent().say(f"Step {number} is done.", "assistant").say("Go on.").turn()
        assert await rig.metric("unlinked_turns_total") == sum(turn["unlinked"] for turn in rig.logged("turn")) >= 10
    assert kinds(hook) == ["unlinked"] and "/r/NAME" in hook.posts[0].event["text"]


async def test_a_tools_name_is_escaped(receiver, provider):
    provider.script, hook = lambda seen: Say(calls=[("<!channel>", {})]), await receiver()
    async with in_process(provider.url, webhook_url=hook.url) as rig:
        await rig.agent().until_stopped()
    assert "&lt;!channel&gt;" in hook.posts[-1].event["text"]


async def test_a_teams_events_go_to_its_own_receiver_and_to_the_top_level_one(receiver, provider):
    provider.script, everyone, own = busy(), await receiver(), await receiver()
    teams = {"search": {"webhook_url": own.url, "webhook_secret": SECRET}, "support": {}}
    async with in_process(provider.url, webhook_url=everyone.url, teams=teams, max_turns=1) as rig:
        for prefix in ("/t/search", "/t/support", ""):
            await rig.agent(at=f"{prefix}/r/job").until_stopped()
    assert [post.event["team"] for post in everyone.posts if post.event["event"] == "stop"] == [
        "search",
        "support",
        None,
    ]
    assert {Webhook(SECRET).verify(post.body, post.headers)["team"] for post in own.posts} == {"search"}
    assert not any("webhook-signature" in post.headers for post in everyone.posts)


async def test_a_failing_receiver_is_counted_and_its_url_is_never_shown(receiver, provider, tmp_path):
    provider.script, hook = busy(), await receiver(statuses=[500] * 100)
    async with as_process(provider.url, tmp_path, webhook_url=hook.url + "/SECRET", max_turns=1) as rig:
        await rig.agent().until_stopped()
        await eventually(lambda: rig.metric("webhook_failures_total"))
        shown = (await rig.admin("GET", "/metrics")).body
        rig.process.terminate()
        said = await rig.process.stderr.read()
        assert await rig.process.wait() == 0
    assert said.count(b"a webhook failed (the receiver answered 500)") == 1 and b"never delivered" in said
    assert b"SECRET" not in shown + said + str(rig.events).encode()
