"""The manual's recipes for budgets, word for word. Only the provider's address is added, to lead to a mock."""

import asyncio
import contextlib
import re
import sysconfig
from subprocess import PIPE

from ruamel.yaml import YAML

from tests.support.agent import Agent
from tests.support.agents import loopback_only
from tests.support.needs import ROOT
from tests.support.provider import Provider, Say
from tests.support.rig import client

MANUAL = (ROOT / "docs/control.md").read_text()


def recipe(heading):
    """Its text, and its blocks of code."""
    text = re.search(rf"^## {heading}\n(.*?)^## ", MANUAL, re.DOTALL | re.MULTILINE)[1]
    return text, re.findall(r"```\w+\n(.*?)```", text, re.DOTALL)


def save(folder, text, settings, provider, url):
    given = YAML().load(settings)
    given.setdefault("providers", {}).setdefault(provider, {})["url"] = url
    YAML().dump(given, folder / re.search(r"Save this as `(.*?)`", text)[1])


async def shell(folder, script):
    env = {"HOME": str(folder), "PATH": f"{sysconfig.get_path('scripts')}:/usr/bin:/bin", "ANTHROPIC_API_KEY": "held"}
    return await asyncio.create_subprocess_exec("sh", "-ec", script, cwd=folder, env=env, stdout=PIPE, stderr=PIPE)


@contextlib.asynccontextmanager
async def serving(folder, script):
    process = await shell(folder, script.replace("turnstop serve", "exec turnstop serve"))
    try:
        said = b""
        while b"listening on" not in said:
            said += (line := await process.stderr.readline())
            assert line, said
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await process.communicate()


async def test_a_daily_cap_for_each_developer(tmp_path):
    text, (settings, starting, deciding) = recipe("Give each developer a daily cap")
    with loopback_only():
        async with Provider(lambda seen: Say("Done.", output=60_000)) as provider, client() as http:
            save(tmp_path, text, settings, "anthropic", provider.url)

            async def ask(key):
                options = {"model": "claude-opus-4-1", "max_tokens": 60_000, "headers": {"x-api-key": key}}
                return await Agent(http, "http://127.0.0.1:8787", "messages", **options).turn()

            async with serving(tmp_path, starting):
                key = (tmp_path / "ada.key").read_text().strip()
                assert (await ask("a-stranger")).status == 401
                answers = [await ask(key) for _ in range(6)]
                assert [answer.ok for answer in answers[:4]] == [True] * 4 and "It refills in" in answers[-1].error
                commands = await shell(tmp_path, f"{starting.splitlines()[0]}\n{deciding}")
                said, complaint = await commands.communicate()
                assert (commands.returncode, complaint) == (0, b""), complaint
                assert b"of $20.00" in said and re.search(rb"^ada +[45] ", said, re.MULTILINE), said.decode()
                assert (await ask(key)).ok
    assert {seen.headers["x-api-key"] for seen in provider.turns} == {"held"}


async def test_a_cap_for_each_user_of_a_chat_application(tmp_path):
    text, (settings, application) = recipe("Cap each user of a chat application")
    asks = "\nfor user in ['ann'] * 8 + ['bob']:\n    print(answer(user, [{'role': 'user', 'content': 'Hello'}]))"
    (tmp_path / "application.py").write_text(application + asks)
    with loopback_only():
        async with Provider(lambda seen: Say("Hi.", output=40_000)) as provider:
            save(tmp_path, text, settings, "openai", f"{provider.url}/v1")
            async with serving(tmp_path, re.search(r"run `(.*?)`", text)[1]):
                said, complaint = await (
                    await shell(tmp_path, "OPENAI_API_KEY=sk-dummy python application.py")
                ).communicate()
    lines = said.decode().splitlines()
    assert (lines[:4], lines[-2:]) == (["Hi."] * 4, ["You have used this month's allowance.", "Hi."]), complaint
