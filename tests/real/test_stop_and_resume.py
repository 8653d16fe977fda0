"""A real agent that a person stops in mid-reply goes on with its conversation, once it is resumed."""

import asyncio
from dataclasses import replace

import pytest

from tests.real.trial import SIDE_ANSWER, Trial
from tests.support.agents import loopback_only, run
from tests.support.commands import turnstop
from tests.support.provider import Provider, Say
from tests.support.rig import Clock, eventually, in_process

# The program's own way to take up its last conversation, as words before the prompt.
CONTINUE = {"claude": ["--continue"], "codex": ["resume", "--last"]}


@pytest.mark.parametrize("name", CONTINUE)
async def test_an_agent_goes_on_after_stop_and_resume(name, tmp_path):
    trial, clock = Trial(name, tmp_path), Clock()
    replies = [trial.numbered_command(1), Say("Thinking it over.", midway=asyncio.Event())]
    replies += [trial.numbered_command(2), Say("All done.")]

    def script(seen):
        return replies.pop(0) if seen.json.get("tools") else Say(SIDE_ANSWER)

    with loopback_only():
        async with Provider(script) as provider, in_process(provider.url, clock) as rig:
            launch = trial.agent.launch(tmp_path, "Look around.", rig.url)
            program = asyncio.create_task(run(launch))
            await eventually(lambda: len(replies) == 2 and provider.open_streams, 60)
            stopped_run = (await turnstop(rig, "stop", "last")).stdout.split()[-1].rstrip(".")
            stopped = await program
            assert (stopped.status != 0, "an operator stopped it" in stopped.output) == (True, True), stopped.output

            clock.skip(3000)  # more than `max_duration`
            assert f"Resumed run {stopped_run}." in (await turnstop(rig, "resume", "last")).stdout
            at = launch.argv.index("Look around.")
            argv = [*launch.argv[:at], *CONTINUE[name], "Go on.", *launch.argv[at + 1 :]]
            result = await run(replace(launch, argv=argv))
            assert (result.status, "All done." in result.output) == (0, True), result.output
            assert (await rig.run(stopped_run))["state"] == "closed"
    assert trial.commands_run() == ["1", "2"]
