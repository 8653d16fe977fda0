"""The manifests' containers as plain processes, with their own settings and a scripted provider."""

import subprocess
from pathlib import Path

from aiohttp import ClientSession
from ruamel.yaml import YAML

from tests.deploy.manifests import POD_NAME, environment_of, expanded, main_container, sidecar_environment
from tests.deploy.parts import TURNSTOP, output_of, read_yaml, serving, started, system_tool
from tests.support.agents import loopback_only
from tests.support.provider import Provider

MESSAGE = {"model": "claude-sonnet-4-5", "max_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}


def pod_environment(name, folder, provider):
    folder.mkdir()
    environment = sidecar_environment(name, folder) | {"HOME": str(folder)}
    file = Path(environment["TURNSTOP_CONFIG"])
    settings = read_yaml(file)
    settings["providers"]["anthropic"]["url"] = provider.url
    YAML().dump(settings, file)
    return environment


async def agent_calls(name, base_url=None):
    agent = environment_of(main_container(name))
    url, key = base_url or agent["ANTHROPIC_BASE_URL"], {"x-api-key": agent["ANTHROPIC_API_KEY"]}
    async with ClientSession() as http, http.post(f"{url}/v1/messages", json=MESSAGE, headers=key) as reply:
        await reply.read()
        return reply.status, reply.headers.get("x-turnstop-reason")


async def test_a_job_is_one_run_across_a_restart_and_its_summary_is_logged_at_exit(tmp_path):
    with loopback_only():
        async with Provider() as provider:
            environment = pod_environment("agent-task", tmp_path / "pod", provider)
            async with serving([*TURNSTOP, "serve"], tmp_path / "killed.log", env=environment):
                assert await agent_calls("agent-task") == (200, None)
            async with serving([*TURNSTOP, "serve"], tmp_path / "log", env=environment) as proxy:
                assert await agent_calls("agent-task") == (200, None)
                proxy.process.terminate()
                assert await proxy.process.wait() == 0
    assert [turn.headers["x-api-key"] for turn in provider.turns] == [environment["PROVIDER_API_KEY"]] * 2
    (summary,) = proxy.events("run_end")
    assert (summary["run"], summary["turns"], summary["tokens"]["total"]) == (POD_NAME, 2, 220)


async def test_a_stop_in_one_pod_of_the_pool_applies_in_another(tmp_path):
    container = main_container("turnstop-valkey")
    arguments = [expanded(word, environment_of(container)) for word in container["args"]]
    server = [system_tool("redis-server"), *(str(tmp_path) if word == "/data" else word for word in arguments)]

    def environment(pod, port):
        found = pod_environment("agent-pool", tmp_path / pod, provider)
        store = found["TURNSTOP_STORE"].replace("@turnstop-valkey:", "@127.0.0.1:")
        return found | {"TURNSTOP_STORE": store, "TURNSTOP_LISTEN": "0", "TURNSTOP_ADMIN_LISTEN": port}

    with loopback_only():
        async with Provider() as provider, started(*server, stdout=subprocess.PIPE, env={}) as valkey:
            await valkey.stdout.readuntil(b"Ready to accept connections")
            first, second = environment("first", "9787"), environment("second", "9788")
            async with (
                serving([*TURNSTOP, "serve"], tmp_path / "first.log", env=first),
                serving([*TURNSTOP, "serve"], tmp_path / "second.log", env=second) as proxy,
            ):
                assert await agent_calls("agent-pool", proxy.url) == (200, None)
                output_of(*TURNSTOP, "stop", "--all", env=first)
                assert await agent_calls("agent-pool", proxy.url) == (402, "operator")
