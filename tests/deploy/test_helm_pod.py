"""The two containers of the chart's pod as plain processes, with the example's settings and a real Redis."""

import asyncio
import json
import os
import sys
from pathlib import Path

from tests.deploy.chart import rendered
from tests.deploy.manifests import expanded
from tests.deploy.parts import TURNSTOP, serving, started, until
from tests.support.agents import loopback_only
from tests.support.provider import Provider, Say
from tests.support.redis import PASSWORD, RedisServer
from tests.support.rig import TOKEN, Rig, busy, client, eventually

SECRETS = {"turnstop-valkey": PASSWORD, "turnstop-admin": TOKEN}
KEYS = {"anthropic-key": "the-held-key", "search-token": "token-of-search", "support-token": "token-of-support"}


class Pod:
    def __init__(self, folder, provider, redis):
        self._folder, self._provider, self._redis = folder, provider, redis
        self._mounted = folder / "mounted"
        self._mounted.mkdir()
        for name, key in KEYS.items():
            (self._mounted / name).write_text(key)

    def upgrade(self, **settings):
        """Does the work of Helm and the kubelet, and returns the containers."""
        providers = {name: {"url": self._provider.url} for name in ("anthropic", "openai", "gemini")}
        values = {"settings": settings | {"providers": providers}}
        values["valkeyUrl"] = f"redis://:$(VALKEY_PASSWORD)@127.0.0.1:{self._redis.port}/0"
        text = json.dumps({kind: found for (kind, _), found in rendered(self._folder, values).items()})
        by_kind = json.loads(text.replace("/etc/turnstop", str(self._mounted)))
        (self._folder / "next").write_text(by_kind["ConfigMap"]["data"]["turnstop.yaml"])
        (self._folder / "next").replace(self._mounted / "turnstop.yaml")
        return by_kind["Deployment"]["spec"]["template"]["spec"]["containers"]

    def environment(self, container):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        found = {"HOME": str(self._folder), "PATH": path, "TURNSTOP_ADMIN_LISTEN": "0.0.0.0:9787"}  # as in the image
        for variable in container["env"]:
            secret = variable.get("valueFrom", {}).get("secretKeyRef")
            found[variable["name"]] = SECRETS[secret["name"]] if secret else expanded(variable["value"], found)
        return found


async def test_new_limits_reach_the_proxy_without_dropping_a_stream_and_a_bad_file_changes_nothing(tmp_path):
    with loopback_only(), RedisServer(tmp_path) as redis:
        async with Provider() as provider, client() as http:
            pod, release = Pod(tmp_path, provider, redis), asyncio.Event()
            proxy, reloader = pod.upgrade(max_turns=1)
            async with (
                serving([*TURNSTOP, "serve"], tmp_path / "log", env=pod.environment(proxy)),
                started(*reloader["command"], env=pod.environment(reloader), cwd=tmp_path) as reloading,
            ):
                rig = Rig(http, "http://127.0.0.1:8787", "http://127.0.0.1:9787", [])

                def agent(run, **options):
                    return rig.agent("messages", f"/r/{run}", headers={"x-api-key": KEYS["search-token"]}, **options)

                async def reload_failed():
                    return await rig.metric("config_reload_success") == 0

                async def second_turn_passes():
                    probe = agent(os.urandom(4).hex())
                    return (await probe.turn()).ok and (await probe.turn()).ok

                provider.script = lambda seen: Say("A long answer.", midway=release)
                stream = asyncio.create_task(agent("long", stream=True).turn())
                await eventually(lambda: provider.open_streams)
                provider.script = busy()

                pod.upgrade(max_turns="many")
                assert await until(reload_failed) and not await second_turn_passes()
                pod.upgrade(max_turns=2)
                assert await until(second_turn_passes) and not await reload_failed()

                release.set()
                assert b"message_stop" in (await stream).body
                reloading.terminate()
                assert await reloading.wait() == 0
    assert {turn.headers["x-api-key"] for turn in provider.turns} == {KEYS["anthropic-key"]}
