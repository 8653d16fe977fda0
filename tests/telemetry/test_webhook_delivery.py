"""The webhook sink against real receivers. `test_webhooks.py` has what a whole proxy sends."""

import asyncio
import contextlib
import socket

import pytest
from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.receiver import SECRET, receivers
from tests.support.rig import eventually
from turnstop.events import RefusalEvent, StopEvent
from turnstop.settings.values import webhook_secret
from turnstop.telemetry import webhooks


def stop(run="job", message="turnstop: stopped. To go on: turnstop resume job"):
    return StopEvent(run=run, reason="max_turns", scope="run", mode="enforce", used=2, allowed=2, message=message)


@pytest.fixture
async def receiver():
    async with receivers() as start:
        yield start


@pytest.fixture
async def sink_to(monkeypatch, receiver):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(webhooks, "DELAYS", (0, 0.01, 0.01))
    monkeypatch.setattr(webhooks, "CLOSE_SECONDS", 0.05)

    def make(*urls, secret=None):
        sink = webhooks.Webhooks(lambda event: [(url, secret) for url in urls])
        sink.failures = []
        sink.on_failure = lambda: sink.failures.append(1)
        stack.push_async_callback(sink.close)
        return sink

    async with contextlib.AsyncExitStack() as stack:
        yield make


async def never(request):
    await asyncio.Event().wait()


@pytest.mark.parametrize("secret", [SECRET, SECRET.rstrip("="), SECRET.removeprefix("whsec_"), "plain-words"])
async def test_the_standard_library_verifies_the_signature(sink_to, receiver, secret):
    hook = await receiver()
    sink_to(hook.url, secret=secret)(stop(message="größer"))
    (post,) = await hook.received(1)
    assert Webhook(secret).verify(post.body, post.headers)["text"] == "größer"
    with pytest.raises(WebhookVerificationError):
        Webhook("whsec_b3RoZXI=").verify(post.body, post.headers)


@pytest.mark.parametrize("secret", ["whsec_", "whsec_abcde", "!!!"])
def test_a_secret_that_gives_no_key_is_refused(secret):
    with pytest.raises(ValueError, match="base64"):
        webhook_secret(secret)


async def test_events_come_in_order_and_once_to_a_url_that_is_named_twice(sink_to, receiver):
    hook = await receiver()
    sink = sink_to(*[hook.url + "/?sig=a%2Fb%3D"] * 2)
    sink(RefusalEvent(reason="max_turns"))
    for number in range(20):
        sink(stop(str(number)))
    posts = await hook.received(20)
    assert [post.event["run"] for post in posts] == [str(number) for number in range(20)]
    assert len({post.headers["webhook-id"] for post in posts}) == 20
    assert posts[0].target.endswith("/?sig=a%2Fb%3D") and "webhook-signature" not in posts[0].headers


async def test_a_name_from_a_client_cannot_mention_link_or_break_the_line(sink_to, receiver):
    hook, message = (
        await receiver(),
        "`<!channel> @here <https://a.example|x> &\n\u2028`. To go on: turnstop resume a~b",
    )
    sink_to(hook.url)(stop(message=message))
    (post,) = await hook.received(1)
    assert post.event["message"] == message
    assert post.event["text"] == (
        "`&lt;!channel&gt; @\u200bhere &lt;https:\u200b//a.example|x&gt; &amp;??`. To go on: turnstop resume a~b"
    )


@pytest.mark.parametrize("scheme", ["redis", "rediss"])
async def test_a_command_that_names_its_store_can_be_pasted(sink_to, receiver, scheme):
    hook, message = await receiver(), f"To go on: turnstop resume a --store {scheme}://cache:6379/0"
    sink_to(hook.url)(stop(message=message))
    (post,) = await hook.received(1)
    assert post.event["text"] == message


async def test_a_retry_keeps_its_id_and_body(sink_to, receiver):
    hook = await receiver(statuses=[500, 429])
    sink = sink_to(hook.url, secret=SECRET)
    sink(stop())
    posts = await hook.received(3)
    assert len({(post.headers["webhook-id"], post.body) for post in posts}) == 1
    assert Webhook(SECRET).verify(posts[-1].body, posts[-1].headers) and len(sink.failures) == 2


async def test_an_event_that_waits_for_its_retry_holds_up_no_later_one(sink_to, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "DELAYS", (0, 1000))
    hook = await receiver(statuses=[400])
    sink = sink_to(hook.url)
    sink(stop("refused"))
    sink(stop("later"))
    assert [post.event["run"] for post in await hook.received(2)] == ["refused", "later"]


async def test_a_redirect_is_a_failure_and_is_not_followed(sink_to, receiver):
    elsewhere = await receiver()

    async def redirect(request):
        return web.Response(status=307, headers={"Location": elsewhere.url})

    sink = sink_to((await receiver(redirect)).url)
    sink(stop())
    await eventually(lambda: len(sink.failures) == 3)
    assert elsewhere.posts == []


async def test_a_silent_receiver_fills_only_its_own_queue(sink_to, receiver, monkeypatch, caplog):
    monkeypatch.setattr(webhooks, "MOST_WAITING", 3)
    silent, sound = await receiver(never), await receiver()
    sink = sink_to(silent.url, sound.url)
    for number in range(1, 11):
        sink(stop())
        await sound.received(number)
    assert (len(silent.posts), len(sink.failures)) == (1, 7)
    await sink.close()
    assert caplog.messages[0] == "turnstop: a webhook failed (3 are waiting, so new ones are dropped)"
    assert "never delivered" in caplog.messages[1]


@pytest.mark.parametrize(("limit", "failures"), [("ANSWER_SECONDS", 3), ("GIVE_UP_SECONDS", 1)])
async def test_no_wait_is_for_ever(sink_to, receiver, monkeypatch, caplog, limit, failures):
    monkeypatch.setattr(webhooks, limit, 0.02)
    sink = sink_to((await receiver(never)).url)
    sink(stop())
    await eventually(lambda: len(sink.failures) == failures)
    await sink.close()
    assert "never delivered" not in caplog.text


async def test_a_dead_receiver_earns_one_line_without_its_url(sink_to, caplog):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        sink = sink_to(f"http://127.0.0.1:{closed.getsockname()[1]}/SECRET")
        sink(stop())
        await eventually(lambda: len(sink.failures) == 3)
    assert caplog.messages == ["turnstop: a webhook failed (ClientConnectorError)"]


@pytest.mark.parametrize("variable", ["http_proxy", "all_proxy"])
async def test_the_forward_proxy_of_the_environment_is_used(sink_to, receiver, monkeypatch, variable):
    forward, hook = await receiver(), await receiver()
    monkeypatch.setenv("http_proxy", "")
    monkeypatch.setenv(variable, forward.url.split("/")[2])
    monkeypatch.setenv("no_proxy", "")
    sink = sink_to(hook.url)
    sink(stop())
    assert (await forward.received(1))[0].target == hook.url
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    sink(stop())
    await hook.received(1)


async def test_closing_delivers_what_is_waiting(sink_to, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "CLOSE_SECONDS", 30)
    hook = await receiver()
    sink = sink_to(hook.url)
    sink(stop())
    await sink.close()
    assert len(hook.posts) == 1
